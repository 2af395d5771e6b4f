"""`rowcall schema`."""

import json

import click

from rowcall.flow.schema import flow_schema


@click.command()
def schema() -> None:
    """Print the JSON Schema of flow files.

    Save it, and start a flow with `# yaml-language-server: $schema=flow.schema.json` for completion in editors.
    """
    click.echo(json.dumps(flow_schema(), indent=2))
