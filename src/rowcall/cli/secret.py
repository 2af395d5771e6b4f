"""`rowcall secret`."""

import os
import sys

import click

from rowcall.auth import store, vault
from rowcall.cli.show import say
from rowcall.errors import UsageError
from rowcall.flow.load import home


@click.group()
def secret() -> None:
    """The values of ${secret:NAME}. They are stored encrypted, and never shown."""


@secret.command("set", context_settings={"ignore_unknown_options": True})
@click.argument("name")
@click.argument("extra", nargs=-1, metavar="")
def set_(name: str, extra: tuple[str, ...]) -> None:
    """Store a secret. Its value is asked for, or read from standard input."""
    if extra:
        raise UsageError(
            "a value on the command line stays in the shell's history. Leave it out to be asked, or pipe it in"
        )
    store.check_name(name)
    if sys.stdin.isatty():
        value = click.prompt(f"The value of {name}", hide_input=True, err=True)
    else:
        try:
            value = sys.stdin.buffer.read(4 * store.MAX_SECRET + 8).decode("utf-8-sig").rstrip("\r\n")
        except UnicodeError:
            raise UsageError("the value is not UTF-8 text") from None
    store.set_secret(name, value)
    keepers = {
        "keyring": "in the system keyring",
        "passphrase": f"made from {vault.PASSPHRASE}",
        "file": f"in {home() / 'secrets.key'}, as there is no system keyring",
    }
    say(f"Stored {name}, encrypted. The key is {keepers[vault.keeper() or 'file']}.")
    if os.environ.get(store.variable_of(name)):
        say(f"{store.variable_of(name)} is set, and is used instead.")


@secret.command("list")
def list_() -> None:
    """Print the names of the stored secrets."""
    for name in store.list_secrets():
        click.echo(name)


@secret.command()
@click.argument("name")
def delete(name: str) -> None:
    """Delete a stored secret."""
    store.delete_secret(name)
    say(f"Deleted {name}.")
