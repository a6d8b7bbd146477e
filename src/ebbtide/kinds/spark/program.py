"""The entry point of a pool's processes: `master`, `default PROFILE` or `worker PROFILE`."""

import os
import sys

from ebbtide.kinds.engines.lanes import decode
from ebbtide.kinds.spark import runtime, worker
from ebbtide.model.errors import EbbtideError


def warm_up() -> None:
    """The fork server calls this. Importing this module has already loaded all that is needed."""


def main(arguments: list[str]) -> None:
    try:
        runtime.check()
        match arguments:
            case ["master"]:
                from ebbtide.kinds.spark import watcher  # This module needs PySpark's py4j.

                watcher.run()
            case ["default" | "worker" as role, profile]:
                worker.run(role, decode(profile))
            case _:
                sys.exit("this program is started by a pool of kind spark")
    except EbbtideError as error:
        sys.exit(str(error))
    os._exit(0)  # A thread that waits for a driver would hold up an ordinary exit.


if __name__ == "__main__":
    main(sys.argv[1:])
