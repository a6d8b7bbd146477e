"""The entry point of a pool's processes: `master`, `default PROFILE` or `worker PROFILE`."""

import os
import sys
import threading
import traceback

from ebbtide.kinds.engines.lanes import decode
from ebbtide.kinds.spark import runtime, worker
from ebbtide.model.errors import EbbtideError


def warm_up() -> None:
    """The fork server calls this. Importing this module has already loaded all that is needed."""


def main(arguments: list[str]) -> None:
    threading.excepthook = _crash
    try:
        runtime.check()
        match arguments:
            case ["master"]:
                from ebbtide.kinds.spark import watcher  # It needs PySpark's py4j.

                watcher.run()
            case ["default" | "worker" as role, profile]:
                worker.run(role, decode(profile))
            case _:
                sys.exit("this program is started by a pool of kind spark")
    except EbbtideError as error:
        sys.exit(str(error))
    os._exit(0)  # A thread that waits for a driver would hold up an ordinary exit.


def _crash(failure: threading.ExceptHookArgs) -> None:
    """A process whose reporting thread has died must be replaced, or it would seem healthy."""
    traceback.print_exception(failure.exc_value)
    os._exit(1)


if __name__ == "__main__":
    main(sys.argv[1:])
