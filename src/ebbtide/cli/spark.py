import os
import signal

import click

from ebbtide.cli import _options
from ebbtide.client import Client
from ebbtide.model.errors import BadInput
from ebbtide.support.text import quoted


@click.command()
@click.argument("pool")
@click.argument("command", nargs=-1, required=True)
@_options.client
def spark(client: Client, pool: str, command: tuple[str, ...]) -> None:
    """Run a Spark program on a spark pool, and exit as it does.

    For example: ebbtide spark etl -- spark-submit job.py
    """
    import subprocess

    from ebbtide.embedded.cluster import CONNECT_TIMEOUT
    from ebbtide.spark import Cluster

    with Cluster._connect(client, pool, CONNECT_TIMEOUT) as cluster:
        try:
            child = subprocess.Popen(command, env={**os.environ, "MASTER": cluster.master_url})
        except OSError as error:
            raise BadInput(f"cannot run {quoted(command[0])}: {error.strerror}") from None
        # The terminal sends Ctrl-C to the program too.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: child.terminate())
        code = child.wait()
    raise SystemExit(code if code >= 0 else 128 - code)
