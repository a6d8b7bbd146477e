"""A program that notes how long local workers run, once their controller has gone.

It touches each worker's file for as long as the worker lives, so the file's time says when the
worker ended, even after a power cut. It exits when it has no file left to touch.
"""

import contextlib
import json
import os
import sys
import time
from pathlib import Path

from ebbtide.backends.processes import system

_SHORTEST_PAUSE = 0.1
_WORKERS_IN_A_SECOND = 500


def _touch_while_alive(path: Path, pid: int, birth: str) -> bool:
    """Returns whether to keep watching. A new controller ends the watch by replacing the file."""
    try:
        is_alive = system.birth(pid) == birth
        os.utime(path)  # A worker that has just ended gets a last touch too.
    except OSError:
        return False
    return is_alive


def main(directory: Path, suffix: str) -> None:
    watched = {}
    for path in directory.glob(f"*{suffix}"):
        with contextlib.suppress(OSError, ValueError):
            worker = json.loads(path.read_text())
            watched[path] = worker["pid"], worker["birth"]
    while watched := {path: who for path, who in watched.items() if _touch_while_alive(path, *who)}:
        time.sleep(max(_SHORTEST_PAUSE, len(watched) / _WORKERS_IN_A_SECOND))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
