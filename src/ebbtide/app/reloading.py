"""The file, and following its changes."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Self

from ebbtide import config
from ebbtide.app import last_good
from ebbtide.app.options import Options
from ebbtide.model.errors import BadInput, EbbtideError
from ebbtide.support.tasks import background

log = logging.getLogger(__name__)

_FILE_CHECK_INTERVAL = 0.5

Apply = Callable[[config.Config], Awaitable[None]]
Report = Callable[[str | None], None]


class Reloader:
    """Owns the last good file, and the reason why the file on disk is not in use."""

    def __init__(self, options: Options, content: bytes, loaded: config.Config) -> None:
        self.loaded = loaded
        self.content: bytes | None = content
        """The text of `loaded`. None if it came from the store."""
        self._options = options
        self._path = options.file
        self._tried: bytes | str | None = content
        self._problem: str | None = None

    @classmethod
    async def open(cls, options: Options) -> Self:
        content = options.content or config.read(options.file)
        try:
            return cls(options, content, _parse(content, options))
        except config.ConfigError as error:
            may_recall = options.file.is_file() and not (options.content or options.dry_run)
            if not (loaded := await last_good.recall(options, content) if may_recall else None):
                raise
            reloader = cls(options, content, loaded)
            reloader.content = None
            reloader._report_broken(error)
            return reloader

    def force_reload(self) -> None:
        """Loads the file again although it has not changed."""
        self._tried = None

    @contextlib.asynccontextmanager
    async def watching(self, apply: Apply, report: Report = lambda _: None) -> AsyncIterator[None]:
        report(self._problem)
        async with contextlib.AsyncExitStack() as stack:
            if self._path.is_file():  # A pipe can be read only once.
                await stack.enter_async_context(background(self._watch(apply, report)))
            yield

    async def _watch(self, apply: Apply, report: Report) -> None:
        # Compare content: times and inodes miss quick edits, and a mounted file's swapped link.
        last = self._tried
        while True:
            await asyncio.sleep(_FILE_CHECK_INTERVAL)
            before, last = last, await asyncio.to_thread(self._read)
            # Wait until the file stops changing. Half a file can be valid, and lack half the pools.
            if last == before and last != self._tried:
                self._tried = last
                await self._load(last, apply)
                report(self._problem)

    def _read(self) -> bytes | str:
        """The content, or why there is none."""
        if self._path.is_fifo():
            return f"{self._path} has become a pipe"
        try:
            return config.read(self._path)
        except EbbtideError as error:
            return str(error)

    async def _load(self, content: bytes | str, apply: Apply) -> None:
        try:
            if isinstance(content, str):
                raise BadInput(content)
            loaded = await asyncio.to_thread(_parse, content, self._options)
            self._options.redact.add(loaded.secrets)
            if loaded.controller.store != self.loaded.controller.store:
                raise BadInput("'store' cannot change while the controller runs; restart it")
            await apply(loaded)
        except asyncio.CancelledError:  # The leader is changing, so load the file again later.
            self.force_reload()
            raise
        except Exception as error:
            self._report_broken(error)
        else:
            self.loaded, self.content, self._problem = loaded, content, None
            log.info("reloaded %s", self._path)

    def _report_broken(self, error: Exception) -> None:
        self._problem = f"The file is broken, so the last good one stays:\n{error}"
        log.error("%s", self._problem, exc_info=not isinstance(error, EbbtideError))


def _parse(content: bytes, options: Options) -> config.Config:
    loaded = config.parse(content, options.file, backend=options.backend)
    for warning in loaded.warnings:
        log.warning("%s:%d:%d: %s", warning.path, warning.line, warning.column, warning.message)
    return loaded
