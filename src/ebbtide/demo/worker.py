"""The demo's worker. It does not handle SIGTERM, so only its holds keep it from losing a task."""

import contextlib
import time
from pathlib import Path

from ebbtide.worker import Draining, hold


def work() -> None:
    while True:
        if not (waiting := sorted(Path("waiting").iterdir())):
            time.sleep(0.05)
            continue
        # The hold comes before the task is taken. Another worker may be quicker to take it.
        with hold(waiting[0].name), contextlib.suppress(FileNotFoundError):
            task = waiting[0].rename(Path("running", waiting[0].name))
            time.sleep(float(task.read_text()))
            task.rename(Path("done", task.name))
            print("finished", task.name)


if __name__ == "__main__":
    with contextlib.suppress(Draining):
        work()
