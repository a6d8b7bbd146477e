"""The controller's end of one launcher's connection."""

import asyncio
import contextlib
import secrets
from collections.abc import Callable

from ebbtide.api.launchers import CommandOrder, CommandResult, LauncherOrders, LauncherReport
from ebbtide.backends.remote.ticket import POLL
from ebbtide.model.backend import Completed
from ebbtide.model.errors import EbbtideError
from ebbtide.model.settings import Command
from ebbtide.support.text import duration

SILENT_AFTER = 2 * POLL
_ROUND_TRIP = 3.0


class LauncherLink:
    """Owns a launcher's last report, the orders that wait for it, and the timer for its silence."""

    def __init__(self) -> None:
        self.fell_silent: Callable[[], None] = lambda: None
        self.report: LauncherReport | None = None
        self.is_in_touch = False
        self.stop_signal: str | None = None
        self._kill = False
        self._commands: dict[str, tuple[CommandOrder, asyncio.Future[CommandResult]]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._changed = asyncio.Event()

    def take(self, report: LauncherReport) -> bool:
        """Returns False for a report that a later one has overtaken."""
        if self.report and report.sequence <= self.report.sequence:
            return False
        self._hang_up()
        self.report, self.is_in_touch = report, True
        self._timer = asyncio.get_running_loop().call_later(SILENT_AFTER, self._lose_touch)
        for id in report.results.keys() & self._commands.keys():
            if not (result := self._commands.pop(id)[1]).done():
                result.set_result(report.results[id])
        return True

    async def orders(self, report: LauncherReport) -> LauncherOrders:
        """Waits until there is something that the report does not show as done."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(POLL):
                while self.is_in_touch and self.report is report and not self._is_due(report):
                    await self._changed.wait()
        commands = {id: order for id, (order, _) in self._commands.items()}
        return LauncherOrders(stop_signal=self.stop_signal, kill=self._kill, commands=commands)

    def stop(self, signal: str) -> None:
        self.stop_signal = signal
        self._notify()

    def kill(self) -> None:
        self._kill = True
        self._notify()

    async def execute(self, command: Command, timeout: float) -> Completed:
        id, future = secrets.token_hex(8), asyncio.Future[CommandResult]()
        self._commands[id] = CommandOrder(command=command, timeout=timeout), future
        self._notify()
        try:
            result = await asyncio.wait_for(future, timeout + _ROUND_TRIP)
        except TimeoutError:
            raise EbbtideError(f"no answer from its node within {duration(timeout)}") from None
        finally:
            self._commands.pop(id, None)
        if result.error is not None:
            raise EbbtideError(result.error)
        return Completed(result.code, result.stdout, result.stderr)

    def close(self) -> None:
        """Fails the commands that are running. One probe waits for all workers' answers."""
        for _, future in self._commands.values():
            if not future.done():
                future.set_result(CommandResult(error="the worker has ended"))
        self._hang_up()

    def _hang_up(self) -> None:
        """Answers the request that is waiting, and stops timing the launcher's silence."""
        if self._timer:
            self._timer.cancel()
        self.is_in_touch = False
        self._notify()

    def _is_due(self, report: LauncherReport) -> bool:
        return bool(
            report.results
            or self._commands.keys() - report.running
            or (self.stop_signal and not report.is_signalled)
            or (self._kill and not report.is_killed)
        )

    def _lose_touch(self) -> None:
        # The worker may take work before it is heard again, so the loop must decide anew.
        self.stop_signal, self._kill = None, False
        self._hang_up()
        self.fell_silent()

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
