"""What a running controller shows: a live table on a terminal, and otherwise lines."""

import asyncio
import contextlib
import json
import logging
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from ebbtide.cli._output import printable
from ebbtide.control import status
from ebbtide.control.controller import Controller
from ebbtide.support.secrets import Redactor

if TYPE_CHECKING:
    from rich.live import Live

log = logging.getLogger(__name__)

_REFRESH_INTERVAL = 0.25
_MAX_WAITING_LINES = 10_000
_FIELDS = ("pool", "worker", "desired")


def _live_view() -> "Live":
    from rich.live import Live

    return Live(auto_refresh=False, transient=True)


class Console(logging.Handler):
    """Owns the log queue and its writer thread, so that blocked output never stalls the loop."""

    def __init__(self, redact: Redactor, *, as_json: bool, live: bool) -> None:
        super().__init__()
        self._redact = redact
        self._as_json = as_json
        self._waiting: queue.Queue[Callable[[], object] | None] = queue.Queue(_MAX_WAITING_LINES)
        self._skipped = 0
        self._live = _live_view() if live else None

    @contextlib.contextmanager
    def attached(self, level: int = logging.INFO) -> Iterator[None]:
        writer = threading.Thread(target=self._write, name="console", daemon=True)
        writer.start()
        logging.getLogger().addHandler(self)
        logging.getLogger("ebbtide").setLevel(level)
        # aiohttp logs a malformed request by quoting it, token included.
        logging.getLogger("aiohttp.server").setLevel(logging.CRITICAL)
        try:
            with self._live or contextlib.nullcontext():
                try:
                    yield
                finally:
                    self._later(None)
                    writer.join(timeout=2)
        finally:
            logging.getLogger().removeHandler(self)

    async def show(self, controller: Controller) -> None:
        """Keeps the live table current, if there is one."""
        while self._live:
            if self._waiting.empty():
                self._draw(self._live, await status.overview(controller))
            await asyncio.sleep(_REFRESH_INTERVAL * (1 + len(controller.pools) / 25))

    def emit(self, record: logging.LogRecord) -> None:
        message = self._redact(self.format(record))
        time = datetime.fromtimestamp(record.created, UTC)
        fields = {name: getattr(record, name) for name in _FIELDS if hasattr(record, name)}
        if self._as_json:
            stamp, level = time.isoformat(timespec="milliseconds"), record.levelname.lower()
            line = json.dumps({"time": stamp, "level": level, "message": message, **fields})
        else:
            stamp = f"{time.astimezone():%X}" if self._live else f"{time:%FT%T}Z"
            level = "" if record.levelno == logging.INFO else f"{record.levelname.lower()}: "
            pool = f"[{fields['pool']}] " if "pool" in fields else ""
            line = printable(f"{stamp} {level}{pool}{message}").replace("\n", "\n  ")
        self._later(lambda: self._print(line))

    def _draw(self, live: "Live", overview: status.Overview) -> None:
        from ebbtide.cli import _overview

        def draw() -> None:
            live.update(_overview.overview(overview.model_dump(), is_live=True), refresh=True)

        self._later(draw)

    def _print(self, line: str) -> None:
        if self._live:
            self._live.console.print(line, markup=False, highlight=False, emoji=False)
        else:
            # Bypass sys.stdout, whose lock a blocked daemon thread would still hold at exit.
            with open(sys.stdout.fileno(), "wb", closefd=False) as output:
                output.write(f"{line}\n".encode())

    def _later(self, action: Callable[[], object] | None) -> None:
        try:
            self._waiting.put_nowait(action)
        except queue.Full:
            self._skipped += 1

    def _write(self) -> None:
        while action := self._waiting.get():
            with contextlib.suppress(OSError, SystemExit):  # Keep running if the pipe closes.
                action()
            if self._skipped and self._waiting.empty():
                skipped, self._skipped = self._skipped, 0
                log.warning("skipped %d lines, since nobody was reading this output", skipped)
