import click

from ebbtide.cli import _options
from ebbtide.cli._output import new_console, say_json
from ebbtide.client import Client


@click.command()
@click.argument("pool", required=False)
@_options.json
@_options.client
def status(client: Client, pool: str | None, as_json: bool) -> None:
    """Show the pools and their workers.

    With POOL, also show the pool's workers that ended recently.
    """
    if pool and as_json:
        say_json(client.pool(pool))
        return
    reply = client.status()
    if as_json:
        say_json(reply)
        return

    from ebbtide.cli import _overview

    if pool:
        reply["pools"] = [client.pool(pool)]
    console = new_console()
    console.print(_overview.overview(reply))
    if workers := _overview.workers(reply["pools"], ended=bool(pool)):
        console.print()
        console.print(workers)
