"""The file as a source of pools."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from ebbtide import config
from ebbtide.app import last_good
from ebbtide.app.process import ControllerProcess
from ebbtide.control.controller import Controller
from ebbtide.model.source import Listing


class FileSource:
    """Owns the version of the file that the controller runs. The file also sets the budget."""

    def __init__(self, process: ControllerProcess, controller: Controller) -> None:
        self.loaded = process.reloader.loaded
        self._process = process
        self._controller = controller

    def listing(self) -> Listing:
        return Listing(self.loaded.pools)

    @contextlib.asynccontextmanager
    async def watching(self, changed: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
        async def apply(loaded: config.Config) -> None:
            await self._process.admit(loaded, leads=True)
            self.loaded = loaded
            await changed()

        async with self._process.reloader.watching(apply, self._report):
            yield

    def _report(self, problem: str | None) -> None:
        context, process = self._controller.context, self._process
        self._controller.file_problem = problem
        if (content := process.reloader.content) and not problem:
            save = partial(last_good.remember, context.store, process.options, content, self.loaded)
            context.writes.start(last_good, save)
