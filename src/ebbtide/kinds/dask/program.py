"""The entry point of a pool's processes: `scheduler`, `default PROFILE` or `worker PROFILE`."""

import asyncio
import contextlib
import gc
import importlib
import os
import sys
from collections.abc import Coroutine
from typing import Any, NoReturn

from distributed.versions import get_versions

from ebbtide.kinds.dask import releases
from ebbtide.kinds.dask.messages import Admission, Applicant
from ebbtide.kinds.engines.lanes import DEFAULT_LANE, decode
from ebbtide.model.errors import EbbtideError
from ebbtide.model.profile import Profile

_LIBRARIES = (
    "dask.array",
    "dask.bag",
    "dask.dataframe",
    "distributed.http.health",
    "distributed.protocol.numpy",
    "ebbtide.dask",
    "ebbtide.kinds.dask.scheduler",
    "ebbtide.kinds.dask.worker",
    "tornado.platform.asyncio",
)


def warm_up() -> None:
    """Preloads libraries in the fork server, but no user code, which must be fresh in a worker."""
    for name in _LIBRARIES:
        with contextlib.suppress(ImportError, EbbtideError):  # `main` refuses an unfit release.
            importlib.import_module(name)
    get_versions()
    for model in (Admission, Applicant, Profile):  # Pydantic would build each in every fork.
        model.model_rebuild()
    gc.freeze()  # A collection would copy every page that the workers share.


def main(arguments: list[str]) -> None:
    if numpy := sys.modules.get("numpy.random"):
        numpy.seed()  # Forks would all draw the same numbers.
    try:
        asyncio.run(_then_exit(_work(arguments)))
    except EbbtideError as error:
        sys.exit(str(error))


def _work(arguments: list[str]) -> Coroutine[Any, Any, None]:
    releases.check_core()  # With a release that does not fit, the next line might fail obscurely.
    from ebbtide.kinds.dask import scheduler, worker

    match arguments:
        case ["scheduler"]:
            releases.check_dataframes()
            return scheduler.run()
        case ["default", profile]:
            return worker.run(DEFAULT_LANE, decode(profile))
        case ["worker", profile]:
            return worker.run(profile, decode(profile))
    raise EbbtideError("this program is started by a pool of kind dask")


async def _then_exit(work: Coroutine[Any, Any, None]) -> NoReturn:
    await work
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # The thread of a cancelled task would hold up an ordinary exit.


if __name__ == "__main__":
    main(sys.argv[1:])
