"""A controller's lifecycle: following, leading, and stopping."""

import asyncio
import contextlib
import logging
import signal
from collections.abc import AsyncIterator, Callable, Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ebbtide.app.following import Standby
from ebbtide.app.interrupts import second_ctrl_c
from ebbtide.app.options import Options
from ebbtide.app.process import ControllerProcess, open_process
from ebbtide.app.system import System, open_system
from ebbtide.client._state import POINTER
from ebbtide.control.controller import Controller
from ebbtide.model.errors import NotReady
from ebbtide.model.leadership import Term
from ebbtide.support.tasks import background, unless

if TYPE_CHECKING:
    from ebbtide.store.election import Election

log = logging.getLogger(__name__)

_HANDOVER_TIMEOUT = 0.5
"""The longest that a follower is kept waiting while a leader that has stopped serving tidies up."""
_RETRY_DELAY = 1.0
"""The pause after winning the lease and then failing to take over."""

Show = Callable[[Controller], Coroutine[Any, Any, None]]


@contextlib.asynccontextmanager
async def running(options: Options) -> AsyncIterator[System]:
    """Runs one term inside another program. Leaving the context does not stop the workers."""
    async with open_process(options) as process, contextlib.AsyncExitStack() as stack:
        term = None
        if process.election:
            term = await process.election.win()
            await stack.enter_async_context(background(process.election.keep(term)))
        yield await stack.enter_async_context(open_system(process, term))


async def serve(options: Options, show: Show, *, keep_workers: bool) -> None:
    """Runs until SIGINT or SIGTERM. `show` runs for as long as this controller leads."""
    async with open_process(options) as process:
        with process.state.signposted(Path(POINTER)):
            lifecycle = _Lifecycle(process, show, keep_workers)
            if process.election:
                await lifecycle.take_turns(process.election)
            else:
                async with open_system(process, None) as system:
                    await lifecycle.lead(system)


class _Lifecycle:
    """Owns the request to stop, and switches the process between following and leading."""

    def __init__(self, process: ControllerProcess, show: Show, keep_workers: bool) -> None:
        self._process = process
        self._show = show
        self._keep_workers = keep_workers
        self._stopping = asyncio.Event()

    async def take_turns(self, election: "Election") -> None:
        async with contextlib.aclosing(
            Standby(self._process, election, self._handle_signals)
        ) as follower:
            while term := await unless(self._stopping, follower.campaign()):
                log.info("leading as %s, in epoch %d", term.name, term.epoch)
                try:
                    async with background(election.keep(term)):
                        await self._serve_term(election, term, follower)
                except NotReady as error:
                    log.error("cannot take over: %s", error)
                    await election.resign(for_good=False)
                    await asyncio.sleep(_RETRY_DELAY)
                if self._stopping.is_set():
                    return

    async def lead(self, system: System) -> bool:
        """Leads until a signal asks it to stop, and any workers that must stop have drained."""
        self._handle_signals()
        async with background(self._show(controller := system.controller)):
            await self._stopping.wait()
            if self._keep_workers:
                log.info("stopping; the workers stay for the next start")
                return True

            async def force_on_request() -> None:
                await second_ctrl_c("press Ctrl-C again to kill the workers, and lose their work")
                log.warning("killing the workers")
                controller.shut_down(force=True)

            log.info(
                "stopping once the local workers have drained; "
                "'ebbtide drain POOL WORKER --force' stops one that is held"
            )
            controller.shut_down()
            async with background(force_on_request()):
                await controller.drained()
        return True

    async def _serve_term(self, election: "Election", term: Term, follower: Standby) -> None:
        async def hand_over() -> None:
            await asyncio.sleep(_HANDOVER_TIMEOUT)
            if term.followers:
                term.ended.set()
                await election.resign(for_good=True)

        async with contextlib.AsyncExitStack() as later, open_system(self._process, term) as system:
            if await unless(term.ended, self.lead(system)):
                # Close the socket: a refused client tries another controller; a queued one waits.
                self._process.listener.close()
                if self._process.guard:
                    self._process.guard.listener.close()
                await later.enter_async_context(background(hand_over()))
                await system.stop_serving()
            else:
                log.warning("no longer leading, since the lease has run out or been taken")
                await system.stop_serving()
                # The rest may be slow to close, and requests must reach the successor meanwhile.
                watching = election.win(follower.follow, stands=False)
                await later.enter_async_context(background(watching))

    def _handle_signals(self) -> None:
        """Installs the handlers. Until then a signal ends the process, even if its start hangs."""
        loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, self._stopping.set)
        loop.add_signal_handler(signal.SIGHUP, self._process.reloader.force_reload)
