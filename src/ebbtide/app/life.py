"""A controller's life: following, leading, and stopping."""

import asyncio
import contextlib
import logging
import signal
from collections.abc import AsyncIterator, Callable, Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ebbtide._transport import STATE_DIRECTORY
from ebbtide.app.following import Follower
from ebbtide.app.options import Options
from ebbtide.app.post import Post, occupied
from ebbtide.app.system import System, assembled
from ebbtide.app.tasks import background, unless
from ebbtide.control.controller import Controller
from ebbtide.model.errors import NotReady
from ebbtide.model.leadership import Term

if TYPE_CHECKING:
    from ebbtide.store.election import Election

log = logging.getLogger(__name__)

HANDOVER = 0.5
"""The longest that a follower is kept waiting while a leader that has stopped serving tidies up."""
AFTER_A_FALSE_START = 1.0

Show = Callable[[Controller], Coroutine[Any, Any, None]]


@contextlib.asynccontextmanager
async def running(options: Options) -> AsyncIterator[System]:
    """For one term, inside another program. Leaving it does not stop the workers."""
    async with occupied(options) as post, contextlib.AsyncExitStack() as stack:
        term = None
        if post.election:
            term = await post.election.win()
            await stack.enter_async_context(background(post.election.keep(term)))
        yield await stack.enter_async_context(assembled(post, term))


async def serve(options: Options, show: Show, *, keep_workers: bool) -> None:
    """Until SIGINT or SIGTERM. `show` runs for as long as this controller leads."""
    async with occupied(options) as post:
        with post.state.signposted(Path(STATE_DIRECTORY)):
            life = _Life(post, show, keep_workers)
            if post.election:
                await life.take_turns(post.election)
            else:
                async with assembled(post, None) as system:
                    await life.lead(system)


class _Life:
    def __init__(self, post: Post, show: Show, keep_workers: bool) -> None:
        self._post = post
        self._show = show
        self._keep_workers = keep_workers
        self._stopping, self._forced = asyncio.Event(), asyncio.Event()

    async def take_turns(self, election: "Election") -> None:
        async with contextlib.aclosing(Follower(self._post, election, self._listen)) as follower:
            while term := await unless(self._stopping, follower.campaign()):
                log.info("leading as %s, in epoch %d", term.name, term.epoch)
                try:
                    async with background(election.keep(term)):
                        await self._serve_term(election, term, follower)
                except NotReady as error:
                    log.error("cannot take over: %s", error)
                    await election.resign(for_good=False)
                    await asyncio.sleep(AFTER_A_FALSE_START)
                if self._stopping.is_set():
                    return

    async def lead(self, system: System) -> bool:
        """Returns once it has been asked to stop, and may."""
        self._listen()
        async with background(self._show(controller := system.controller)):
            await self._stopping.wait()
            if self._keep_workers:
                log.info("stopping; the workers stay for the next start")
                return True

            async def force_on_second_signal() -> None:
                await self._forced.wait()
                log.warning("killing the workers")
                controller.shut_down(force=True)

            log.info("stopping once the local workers have drained; a second signal kills them")
            controller.shut_down()
            async with background(force_on_second_signal()):
                await controller.drained()
        return True

    async def _serve_term(self, election: "Election", term: Term, follower: Follower) -> None:
        async def hand_over() -> None:
            await asyncio.sleep(HANDOVER)
            if term.followers:
                term.ended.set()
                await election.resign(for_good=True)

        async with contextlib.AsyncExitStack() as later, assembled(self._post, term) as system:
            if await unless(term.ended, self.lead(system)):
                # Refused, a client knows that it may ask another. Left in the queue, it would not.
                self._post.listener.close()
                await later.enter_async_context(background(hand_over()))
                await system.stop_serving()
            else:
                log.warning("no longer leading, since the lease has run out or been taken")
                await system.stop_serving()
                # The rest may be slow to close, and requests must reach the successor meanwhile.
                watching = election.win(follower.follow, stands=False)
                await later.enter_async_context(background(watching))

    def _listen(self) -> None:
        """Until now a signal ends the process at once, which a start that hangs may need."""
        loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, self._signalled)
        loop.add_signal_handler(signal.SIGHUP, self._post.reloader.insist)

    def _signalled(self) -> None:
        (self._forced if self._stopping.is_set() else self._stopping).set()
