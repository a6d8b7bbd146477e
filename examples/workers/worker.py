"""Takes files from inbox/, pretends to print them, and moves them to done/."""

import contextlib
import time
from pathlib import Path

from ebbtide.worker import Draining, hold


def take() -> Path | None:
    """The file stays in the inbox under another name, so it still counts as demand."""
    for path in Path("inbox").glob("*.txt"):
        with contextlib.suppress(FileNotFoundError):  # Another worker was quicker.
            return path.rename(path.with_suffix(".taken"))
    return None


def work(path: Path) -> None:
    print(f"printing {path.stem}")
    time.sleep(1)
    while Path("jam").exists():
        time.sleep(0.1)
    path.rename(f"done/{path.stem}.txt")


with contextlib.suppress(Draining):
    while True:
        with hold("printing"):
            if path := take():
                work(path)
        time.sleep(0.2)
