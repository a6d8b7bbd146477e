import click

from ebbtide.cli import _options
from ebbtide.cli._output import say_result
from ebbtide.client import Client
from ebbtide.support.text import plural


@click.command()
@click.argument("pool")
@click.option(
    "--replicas",
    type=click.IntRange(0),
    help="Keep this many workers, even outside the bounds. The default is the present count.",
)
@_options.json
@_options.client
def pause(client: Client, pool: str, replicas: int | None, as_json: bool) -> None:
    """Fix a pool's count until it is resumed.

    The pause outlasts a restart of the controller. Holds are still honoured.
    """
    reply = client.pause(pool, replicas)
    text = f"{pool} is paused at {plural(reply['desired'], 'worker')}"
    if (most := reply.get("capped_at")) is not None:
        text = f"{pool} may have at most {plural(most, 'worker')}, started as work arrives"
    say_result(reply, text, as_json)
