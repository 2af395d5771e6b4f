"""`rowcall ui`: the local web page."""

import webbrowser
from importlib.util import find_spec

import click

from rowcall.errors import MissingExtra


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="The port. Default: any free one.")
@click.option("--browser/--no-browser", default=True, help="Open the page in a browser. Default: yes.")
def ui(port: int, browser: bool) -> None:
    """Build, preview and run the flows of this folder in a browser. Only this machine can reach the page."""
    if not find_spec("nicegui"):
        raise MissingExtra("the web page", "ui")
    from rowcall.ui.server import serve

    def ready(address: str, once: str) -> None:
        click.echo(f"rowcall is at {address}\nPress Ctrl-C to stop. Runs that were started go on.")
        if browser:
            webbrowser.open(once)

    serve(port, ready)
