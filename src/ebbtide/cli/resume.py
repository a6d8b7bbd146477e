import click

from ebbtide.cli import _options
from ebbtide.cli._output import say_result
from ebbtide.client import Client


@click.command()
@click.argument("pool")
@_options.json
@_options.client
def resume(client: Client, pool: str, as_json: bool) -> None:
    """Let the rules decide a paused pool's count again."""
    reply = client.resume(pool)
    say_result(reply, f"{pool} follows its rules again", as_json)
