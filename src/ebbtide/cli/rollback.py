import click

from ebbtide.cli import _options
from ebbtide.cli._output import say_result
from ebbtide.client import Client


@click.command()
@click.argument("pool")
@_options.json
@_options.client
def rollback(client: Client, pool: str, as_json: bool) -> None:
    """Take a pool back to its last good version.

    It stays there until its settings next change. Workers finish their work before they go.
    """
    reply = client.rollback(pool)
    text = f"{pool} goes back to its last good version, until its settings next change"
    say_result(reply, text, as_json)
