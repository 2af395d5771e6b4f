"""`rowcall new`."""

import re
import sys
from pathlib import Path

import click

from rowcall.auth.store import find_secret
from rowcall.cli.save import write_flow
from rowcall.cli.show import harmless, say
from rowcall.errors import UsageError
from rowcall.flow.load import read_text
from rowcall.importers import from_curl, from_openapi, openapi_operations
from rowcall.importers.openapi import NO_SERVER


@click.command()
@click.argument("subject", metavar="[COMMAND | OPERATION]", required=False)
@click.option(
    "--from-curl",
    "curl",
    is_flag=True,
    help="Read a curl command: COMMAND, a file that holds it, or standard input.",
)
@click.option(
    "--from-openapi",
    "openapi",
    metavar="FILE",
    help="Read an OpenAPI or Swagger file. With no OPERATION, list its operations.",
)
@click.option("--base-url", metavar="URL", help="The server, instead of the one that the OpenAPI file names.")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    default="flow.yaml",
    show_default=True,
    help="The flow file to write, or - for standard output.",
)
@click.option("--force", is_flag=True, help="Replace that file if it exists.")
def new(
    subject: str | None, curl: bool, openapi: str | None, base_url: str | None, output: Path, force: bool
) -> None:
    """Write a flow from a curl command or an OpenAPI operation. Credentials go to the secret store.

    \b
      rowcall new --from-curl -o shop.yaml < copied.txt
      rowcall new --from-openapi petstore.yaml listPets -o pets.yaml
    """
    if curl == bool(openapi) or (curl and base_url):
        raise UsageError("give either --from-curl, or --from-openapi FILE")
    if openapi and not subject:
        for each in openapi_operations(openapi):
            click.echo(harmless(f"{each.id}\t{each.method} {each.path}\t{each.summary}"))
        return
    if output.exists() and not force:
        raise UsageError(f"{output} exists already. Choose another name with -o, or add --force")
    if not (openapi and subject):
        write_flow(*from_curl(_command(subject), "api" if output.stem == "flow" else output.stem), output)
        return
    data, secrets = from_openapi(openapi, subject, base_url)
    write_flow(data, {}, output)
    if any(each["base_url"].startswith(NO_SERVER) for each in data["connections"].values()):
        say(f"{openapi} names no server, so set `base_url` in the flow.")
    if "params" in data or data["steps"][0].keys() & {"json", "form", "multipart", "text"}:
        say("Its values are examples: put in your own before you run it.")
    for name in secrets:
        if find_secret(name) is None:
            say(f"It needs a secret: run `rowcall secret set {name}`.")


def _command(subject: str | None) -> str:
    if subject and subject != "-":
        return subject if re.search(r"(?m)^[\s$]*curl(\.exe)?\s", subject) else _file(subject)
    if sys.stdin.isatty():
        say("Paste the curl command, then press Ctrl-D (on Windows, Ctrl-Z and Enter).")
    return sys.stdin.buffer.read().decode("utf-8-sig", errors="surrogateescape")


def _file(name: str) -> str:
    try:
        return read_text(Path(name))
    except UsageError:  # Its message would repeat what may be a command with credentials.
        raise UsageError(
            "--from-curl takes a command that starts with `curl`, or a text file that holds one"
        ) from None
