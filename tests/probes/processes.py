"""Looking at processes that a test has started."""

import psutil

from tests.support.waiting import eventually


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def pid_in(path):
    """Waits for a shell to have done `echo $! > PATH`."""
    await eventually(lambda: path.exists() and path.read_text().endswith("\n"))
    return int(path.read_text())
