"""One worker's processes: a main process and everything in its session."""

import asyncio
import contextlib
import signal
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from ebbtide.backends.processes import spawn, system
from ebbtide.model.errors import EbbtideError

LEFTOVER_GRACE = 5.0
"""How long the children of a worker that died have between SIGTERM and SIGKILL."""


@dataclass(slots=True, kw_only=True)
class SessionRecord:
    """What identifies a worker's session, and which of its processes have been signalled."""

    name: str
    pid: int = 0
    birth: str = ""
    stop_signal: str = "SIGTERM"
    signalled: bool = False
    survivors_signalled: list[int] = field(default_factory=list)
    """The processes that were signalled after the main one had gone. They must not be signalled
    again: to RQ, a second signal means "quit now"."""


R = TypeVar("R", bound=SessionRecord)


class Session(Generic[R]):
    """Owns a worker's record, and signals the processes of its session."""

    def __init__(self, record: R, child: spawn.Child | None = None) -> None:
        """`child` is None for an adopted process, whose exit code cannot be known."""
        self.record = record
        self.killed = False
        self._child = child
        # Pids are reused. Once the main process is gone, the session's number is ours only for
        # as long as someone has been watching.
        self._session_is_ours = child is not None or self.main_is_alive()

    @property
    def _stop_signal(self) -> signal.Signals:
        return signal.Signals[self.record.stop_signal]

    def main_is_alive(self) -> bool:
        return system.birth(self.record.pid) == self.record.birth

    def members(self) -> list[int]:
        """Blocks."""
        pids = system.members(self.record.pid)
        if not self._session_is_ours:
            name = self.record.name
            self._session_is_ours = any(
                system.variables_of(p).get("EBBTIDE_WORKER") == name for p in pids
            )
        return pids if self._session_is_ours else []

    def terminate(self) -> None:
        """Signals only the main process, which knows best how to end its children's work."""
        if self.main_is_alive():
            # A shell would sit out SIGINT and pass nothing on. Once SIGTERM has ended it, the
            # programs that it leaves get the stop signal.
            is_shell = spawn.is_plain_shell(system.command_of(self.record.pid))
            system.send([self.record.pid], signal.SIGTERM if is_shell else self._stop_signal)
        self.record.signalled = True

    async def kill(self) -> None:
        await asyncio.to_thread(self._kill_members)
        self.killed = True

    async def wait(self, save: Callable[[R], Awaitable[None]] | None) -> int | None:
        """Returns the main process's exit code, once the whole session is gone.

        Without `save` it only watches, and signals nobody.
        """
        while True:
            # Retry after an error such as a lack of descriptors. Giving up would leave the worker
            # listed for ever.
            with contextlib.suppress(OSError):
                return await self._wait(save)
            await asyncio.sleep(system.POLL_INTERVAL)

    async def _wait(self, save: Callable[[R], Awaitable[None]] | None) -> int | None:
        await system.exit_of(self.record.pid, self.record.birth)
        code = await asyncio.to_thread(self._child.wait) if self._child else None
        time = asyncio.get_running_loop().time
        began = time()
        while left := await asyncio.to_thread(self.members):
            waited = time() - began
            if save:
                # After an ordered stop, holds and stop_timeout decide when to kill. After a crash,
                # LEFTOVER_GRACE does.
                if self.killed or (waited > LEFTOVER_GRACE and not self.record.signalled):
                    await self.kill()
                else:
                    await self._terminate_survivors(left, save)
            await asyncio.sleep(min(0.01 + waited / 4, system.POLL_INTERVAL))
        return code

    async def _terminate_survivors(
        self, left: list[int], save: Callable[[R], Awaitable[None]]
    ) -> None:
        """Signals each process once as it is orphaned, since nested shells end one at a time."""
        told = self.record.survivors_signalled
        leaders = await asyncio.to_thread(system.leaders, left, at_least_one=not told)
        if new := [pid for pid in leaders if pid not in told]:
            system.send(new, self._stop_signal)
            told.extend(new)
            with contextlib.suppress(EbbtideError):  # The store reports its own failures.
                await save(self.record)

    def _kill_members(self) -> None:
        system.send(system.with_descendants(self.members()), signal.SIGKILL)
