"""`rowcall test` and `rowcall login`."""

import io
import threading
import webbrowser
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from rowcall.cli.running import flags, log, pairs
from rowcall.cli.show import harmless, say
from rowcall.engine.login import BrowserLogin, begin_login, log_out
from rowcall.engine.probe import find_connection, test_connection
from rowcall.flow.load import Job

_connection: Callable[[Any], Any] = flags(
    click.argument("name"),
    click.option(
        "--flow",
        type=click.Path(dir_okay=False),
        help="The flow that has the connection. Default: the flows in this folder, then the shared connections.",
    ),
    click.option("--param", "params", multiple=True, metavar="NAME=VALUE", help="A value for ${param:NAME}."),
    click.option("-v", "--verbose", is_flag=True, help="Log each request and reply, with secrets masked."),
)


def _job(name: str, given: dict[str, Any]) -> Job:
    return find_connection(name, given["flow"], dict(pairs(given["params"], "--param")))


@click.command()
@_connection
def test(name: str, **given: Any) -> None:
    """Make the test call of the connection NAME. If it fails, say whether DNS, TLS, the proxy, the credentials
    or the endpoint is at fault, and exit with 1."""
    result = test_connection(name, _job(name, given), observe=log if given["verbose"] else None)
    click.echo(harmless(f"{name}: {result.message}"), err=not result.ok)
    click.get_current_context().exit(0 if result.ok else 1)


@click.command()
@_connection
@click.option("--no-browser", is_flag=True, help="Only print the address to open.")
@click.option("--forget", is_flag=True, help="Delete the connection's stored tokens instead.")
def login(name: str, no_browser: bool, forget: bool, **given: Any) -> None:
    """Log the OAuth 2 connection NAME in through a browser, and store its tokens."""
    job = _job(name, given)
    if forget:
        log_out(name, job)
        return say(f"No tokens are stored for {name} now.")
    with begin_login(name, job, observe=log if given["verbose"] else None) as pending:
        say("Open this address in a browser, and agree:")
        click.echo(pending.url)
        if pending.listening:
            say("If the browser is on another machine, paste the address that it ends at here.")
        else:
            say(
                f"rowcall cannot listen at {pending.redirect_uri}. Paste the address that the browser ends at here."
            )
        threading.Thread(target=_read_pasted, args=(pending,), daemon=True).start()
        if not no_browser:
            threading.Thread(target=webbrowser.open, args=(pending.url,), daemon=True).start()
        pending.wait()
    return say(f"Logged in. The tokens of {name} are stored.")


def _read_pasted(pending: BrowserLogin) -> None:
    # Unbuffered, since Python cannot exit while a thread holds the lock of sys.stdin.
    with suppress(OSError), io.FileIO(0, closefd=False) as keys:
        for line in keys:
            if line.strip():
                return pending.paste(line.decode(errors="replace"))
    return None if pending.listening else pending.cancel()
