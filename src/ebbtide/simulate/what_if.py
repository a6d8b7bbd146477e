"""A program that replays a pool's history twice: with its own settings, and with changed ones.

The controller starts it, and sends pickles on its input: a `Question`, and then lists of `Second`.
It prints the pickle of an `Answer`, or of a sentence that says why there is none.
"""

import contextlib
import io
import os
import pickle
import resource
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import IO

from ebbtide.kinds.target_wait import WaitSettings
from ebbtide.kinds.workers.settings import WorkersSettings
from ebbtide.model.errors import BadInput
from ebbtide.model.history import Second
from ebbtide.model.kind import PoolSpec
from ebbtide.model.what_if import (
    CPU_SECONDS,
    MAX_REQUESTS,
    MEMORY_BYTES,
    TOO_MUCH,
    Answer,
    Question,
    Score,
)
from ebbtide.simulate import traces
from ebbtide.simulate.replay import replay

_NICENESS = 10


def answer(question: Question, history: Iterable[Second]) -> Answer:
    if isinstance(settings := question.spec.settings, WorkersSettings) and question.concurrency:
        settings = settings.model_copy(update={"concurrency": question.concurrency})
        question = question._replace(spec=replace(question.spec, settings=settings))
    changed = _changed(question)
    seconds, is_cut = _latest(history)
    trace = _trace(seconds)
    results, wait_bound = [], None
    # Replay the change first, since both are judged by its target.
    for spec in (changed, question.spec):
        result = replay(
            spec,
            trace.start + trace.arrivals,
            trace.durations,
            start_delay=question.start_delay,
            wait_bound=wait_bound,
            start=trace.start,
            end=question.until,
        )
        wait_bound = result.wait_bound
        results.append(Score(*(getattr(result, name) for name in Score._fields)))
    return Answer(trace.start, result.requests, is_cut, result.wait_bound, results[1], results[0])


def _changed(question: Question) -> PoolSpec:
    settings, changes = question.spec.settings, dict[str, object]()
    if (maximum := question.max_replicas) is not None:
        if maximum < settings.min_replicas:
            raise BadInput(f"the maximum is below the pool's minimum of {settings.min_replicas}")
        changes["max_replicas"] = maximum
    if question.target_wait is not None:
        if not isinstance(settings, WaitSettings) or settings.scale == "on_off":
            raise BadInput("this pool cannot have a target_wait")
        defaults, written = settings.with_target_wait, settings.model_fields_set
        changes |= {key: value for key, value in defaults.items() if key not in written}
        changes["target_wait"] = question.target_wait
    return replace(question.spec, settings=settings.model_copy(update=changes))


def _latest(history: Iterable[Second]) -> tuple[Sequence[Second], bool]:
    """Returns as much of the history's end as may be replayed, and whether there was more."""
    kept, count, is_cut = deque[Second](), 0, False
    for second in history:
        kept.append(second)
        count += _count(second)
        while count > MAX_REQUESTS:
            count, is_cut = count - _count(kept.popleft()), True
    return kept, is_cut


def _count(second: Second) -> int:
    return max(second.arrived, second.finished)


def _trace(seconds: Sequence[Second]) -> traces.Trace:
    """The trace that `ebbtide export` would print, as `ebbtide simulate` reads it."""
    if not (finished := sum(second.finished for second in seconds)):
        raise BadInput("no work has come and ended in that time, so there is nothing to replay")
    mean = sum(second.work for second in seconds) / finished
    lines = ["timestamp,count,duration,period"]
    for second in seconds:
        duration = second.work / second.finished if second.finished else mean
        lines.append(f"{second.at},{_count(second)},{duration:.6f},1")
    hints = traces.Hints(duration_unit="s", decimal=".")
    return traces.read(io.BytesIO("\n".join(lines).encode()), "the history", hints)


def _history_on(stream: IO[bytes]) -> Iterator[Second]:
    with contextlib.suppress(EOFError):
        while True:
            yield from pickle.load(stream)


def main() -> None:
    os.nice(_NICENESS)
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    with contextlib.suppress(ValueError):  # A lower limit may be in force, and macOS refuses any.
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    reply: Answer | str
    try:
        reply = answer(pickle.load(sys.stdin.buffer), _history_on(sys.stdin.buffer))
    except BadInput as error:
        reply = str(error)
    except MemoryError:
        reply = TOO_MUCH
    pickle.dump(reply, sys.stdout.buffer)


if __name__ == "__main__":
    main()
