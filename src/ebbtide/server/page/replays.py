"""Running the page's replays, one at a time, each in a process of its own."""

import asyncio
import contextlib
import logging
import os
import pickle
import signal
import sys
from collections.abc import Hashable
from dataclasses import dataclass, replace
from subprocess import PIPE

from ebbtide.model.abilities import HistoryReader
from ebbtide.model.backend import BackendSettings
from ebbtide.model.clock import Clock
from ebbtide.model.errors import NotReady
from ebbtide.model.what_if import TOO_MUCH, Answer, Question
from ebbtide.support.waker import Waker

log = logging.getLogger(__name__)

_PROGRAM = sys.executable, "-P", "-m", "ebbtide.simulate.what_if"
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}
ABANDONED_AFTER = 15.0
"""A replay is ended once no page has asked about it for this long."""
UNFINISHED_PER_TEAM = 3
_RESULTS_KEPT = 100


@dataclass(slots=True)
class Replay:
    team: str | None
    task: "asyncio.Task[Answer | str]"
    """Gives the answer, or a clause that says why there is none."""
    asked_at: float


class Replays:
    """Owns the replays that wait or run, and the latest results."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._replays: dict[Hashable, Replay] = {}
        self._turn = asyncio.Lock()
        self._waker = Waker(clock, self._end_abandoned)

    def ask(
        self,
        key: Hashable,
        team: str | None,
        question: Question,
        history: HistoryReader,
        since: float,
    ) -> Answer | str | None:
        """Starts the replay, unless the key is known. Returns None until it has ended."""
        if (replay := self._replays.pop(key, None)) is None:
            unfinished = (each for each in self._replays.values() if not each.task.done())
            if sum(each.team == team for each in unfinished) >= UNFINISHED_PER_TEAM:
                return None  # The page asks again, and gets its place when one of them ends.
            replay = Replay(team, asyncio.create_task(self._run(question, history, since)), 0)
            self._waker.wake()
        self._replays[key], replay.asked_at = replay, self._clock.now()
        finished = [key for key, each in self._replays.items() if each.task.done()]
        for old in finished[:-_RESULTS_KEPT]:
            del self._replays[old]
        return replay.task.result() if replay.task.done() else None

    async def close(self) -> None:
        await self._waker.close()
        for replay in self._replays.values():
            replay.task.cancel()
        await asyncio.gather(
            *(each.task for each in self._replays.values()), return_exceptions=True
        )

    async def _end_abandoned(self) -> float | None:
        due = []
        for key, replay in list(self._replays.items()):
            if replay.task.done():
                continue
            if (deadline := replay.asked_at + ABANDONED_AFTER) > self._clock.now():
                due.append(deadline)
            else:
                self._replays.pop(key).task.cancel()
        return min(due, default=None)

    async def _run(self, question: Question, history: HistoryReader, since: float) -> Answer | str:
        async with self._turn:
            try:
                return await _in_a_process(question, history, since)
            except (NotReady, OSError) as error:
                log.warning("cannot replay: %s", error, extra={"pool": question.spec.name})
                return "the replay could not run; see the controller's log"


async def _in_a_process(question: Question, history: HistoryReader, since: float) -> Answer | str:
    # A replay has no backend, and so need not import the pool's.
    spec = replace(question.spec, backend_settings=BackendSettings())
    process = await asyncio.create_subprocess_exec(
        *_PROGRAM,
        stdin=PIPE,
        stdout=PIPE,
        stderr=PIPE,
        env=os.environ | _ONE_THREAD,
        start_new_session=True,
    )
    try:
        assert process.stdin
        with contextlib.suppress(ConnectionError):  # The program may refuse the question at once.
            process.stdin.write(pickle.dumps(question._replace(spec=spec)))
            start: float | None = since
            while start is not None:
                seconds, start = await history.read(start)
                process.stdin.write(pickle.dumps(seconds))
                await process.stdin.drain()
        process.stdin.close()
        output, errors = await process.communicate()
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.communicate()
    if process.returncode in (-signal.SIGKILL, -signal.SIGXCPU):
        return TOO_MUCH
    if process.returncode:
        raise OSError("".join(errors.decode(errors="replace").splitlines()[-1:]))
    reply: Answer | str = pickle.loads(output)
    return reply
