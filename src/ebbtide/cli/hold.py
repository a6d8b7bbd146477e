import signal
import sys

import click

from ebbtide import worker
from ebbtide.model.errors import BadInput
from ebbtide.model.text import quoted


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--name", default="work", show_default=True, help="The hold's name in status.")
@click.argument("command", nargs=-1, required=True)
def hold(name: str, command: tuple[str, ...]) -> None:
    """Inside a worker: run a command under a hold, and exit as it does.

    If the worker is draining, the command is not run, and the exit code is 1.
    """
    import subprocess

    with worker.hold(name):
        try:
            child = subprocess.Popen(command, close_fds=False)
        except OSError as error:
            raise BadInput(f"cannot run {quoted(command[0])}: {error.strerror}") from None
        # We must outlive the command, or its hold would end before it does.
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda number, _: child.send_signal(number))
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # A terminal sends it to the command too.
        code = child.wait()
    sys.exit(code if code >= 0 else 128 - code)
