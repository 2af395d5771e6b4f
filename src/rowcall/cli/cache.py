"""`rowcall cache`."""

import time

import click

from rowcall.engine import cache as answers
from rowcall.engine.progress import duration
from rowcall.engine.summary import count


@click.group()
def cache() -> None:
    """The answers that steps with `cache` keep for this working folder."""


@cache.command()
def info() -> None:
    """Show how many answers are kept."""
    number, size, oldest = answers.info()
    age = f"; the oldest is from {duration(time.time() - oldest)} ago" if oldest else ""
    click.echo(f"{count(number, 'answer')}, {size / 1e6:,.1f} MB{age}.")


@cache.command()
def clear() -> None:
    """Delete all kept answers."""
    answers.clear()
    click.echo("The cache is empty.")
