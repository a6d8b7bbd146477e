import json
import time

import click

from ebbtide.cli import _options
from ebbtide.cli._output import say
from ebbtide.client import Client
from ebbtide.model.errors import NotFound

_FOLLOW_INTERVAL = 0.5


@click.command()
@click.argument("pool")
@click.argument("worker", required=False)
@click.option(
    "-n",
    "--lines",
    type=click.IntRange(0),
    default=20,
    show_default=True,
    help="Start with this many of the last lines.",
)
@click.option("-f", "--follow", is_flag=True, help="Keep printing what is written.")
@_options.json_lines
@_options.client
def logs(
    client: Client, pool: str, worker: str | None, lines: int, follow: bool, as_json: bool
) -> None:
    """Print the output of a pool's workers, including those that ended recently."""
    cursors: dict[str, str] = {}
    while True:
        for name in [worker] if worker else _workers(client, pool):
            try:
                chunk = client.logs(pool, name, lines=lines, cursor=cursors.get(name))
            except NotFound:
                if worker:
                    raise
                continue
            cursors[name] = chunk["cursor"]
            for line in chunk["text"].splitlines():
                if as_json:
                    click.echo(json.dumps({"worker": name, "line": line}))
                else:
                    say(line if worker else f"{name} | {line}")
        if not follow:
            return
        lines = 10_000  # A worker that is new from here on is shown from its start.
        time.sleep(_FOLLOW_INTERVAL)


def _workers(client: Client, pool: str) -> list[str]:
    reply = client.pool(pool)
    return list(
        dict.fromkeys(each["id"] for each in (*reversed(reply["ended"]), *reply["workers"]))
    )
