import click

from ebbtide.cli import _options
from ebbtide.cli._output import say
from ebbtide.client import Client


@click.command()
@click.argument("pool")
@_options.client
def forget(client: Client, pool: str) -> None:
    """Delete what is kept of a pool that has been removed."""
    client.forget(pool)
    say(f"{pool} is forgotten")
