"""Replays of a pool's history under other settings: their figures, and their bounds."""

import asyncio
import sys
from pathlib import Path

import pytest

from ebbtide import config
from ebbtide.model.clock import Clock
from ebbtide.model.errors import BadInput
from ebbtide.model.history import Second
from ebbtide.model.what_if import TOO_MUCH, Question
from ebbtide.server.page import replays
from ebbtide.simulate import what_if
from tests.support.virtual import MONDAY

START = int(MONDAY)
BURSTS = [Second(START + 600 * number, 8, 8, 8 * 30.0) for number in range(6)]


def question(keys="", target_wait=None, max_replicas=None):
    text = f"pools: {{p: {{kind: jobs, max_replicas: 8, {keys}}}}}"
    spec = config.parse(text, Path("ebbtide.yaml")).pools["p"]
    return Question(spec, target_wait, max_replicas, 10, START + 3600)


def test_a_lower_maximum_and_a_longer_target_trade_waits_for_workers():
    answer = what_if.answer(question(max_replicas=2), BURSTS)
    present, changed = answer.present, answer.changed
    assert (answer.requests, present.peak_replicas, changed.peak_replicas) == (48, 8, 2)
    assert (present.wait_p99, changed.wait_p99) == pytest.approx((10, 100), abs=2)
    assert (present.worker_seconds, changed.worker_seconds) == pytest.approx((1920, 1560), rel=0.02)

    answer = what_if.answer(question("target_wait: 15s", target_wait=300), BURSTS)
    assert answer.wait_bound == 300
    assert answer.changed.peak_replicas < answer.present.peak_replicas
    assert answer.present.wait_p99 < answer.changed.wait_p99 <= 300


def test_a_workers_pool_is_replayed_with_the_concurrency_that_it_has_learnt():
    rule = "{type: redis, url: 'redis://127.0.0.1', key: q}"
    text = f"pools: {{p: {{run: x, max_replicas: 8, target_wait: 20s, rules: [{rule}]}}}}"
    spec = config.parse(text, Path("ebbtide.yaml")).pools["p"]
    asked = Question(spec, None, 1, 10, START + 3600)
    assert what_if.answer(asked, BURSTS).changed.wait_p99 > 200
    assert what_if.answer(asked._replace(concurrency=8), BURSTS).changed.wait_p99 < 20


def test_only_the_end_of_a_long_history_is_replayed(monkeypatch):
    monkeypatch.setattr(what_if, "MAX_REQUESTS", 20)
    answer = what_if.answer(question(), BURSTS)
    assert (answer.requests, answer.is_cut, answer.since) == (16, True, BURSTS[-2].at)


@pytest.mark.parametrize(
    ("asked", "history", "refusal"),
    [
        (question(), [], "nothing to replay"),
        (question(), [Second(START, 3)], "nothing to replay"),
        (
            question("mode: deployment, application: x, min_replicas: 3", max_replicas=2),
            BURSTS,
            "below the pool's minimum of 3",
        ),
    ],
)
def test_what_cannot_be_replayed_is_refused(asked, history, refusal):
    with pytest.raises(BadInput, match=refusal):
        what_if.answer(asked, history)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
async def test_a_replay_that_needs_too_much_memory_says_so(monkeypatch):
    class NoHistory:
        async def read(self, start):
            return [], None

    program = "import ebbtide.simulate.what_if as w; w.answer = lambda *_: bytes(2**30); w.main()"
    monkeypatch.setattr(replays, "_PROGRAM", (sys.executable, "-c", program))
    assert await replays._in_a_process(question(), NoHistory(), 0) == TOO_MUCH


@pytest.mark.looptime
async def test_replays_take_turns_and_end_when_nobody_asks(monkeypatch):
    running = []

    async def for_ever(question, history, since):
        running.append(question)
        try:
            await asyncio.Event().wait()
        finally:
            running.remove(question)

    monkeypatch.setattr(replays, "_in_a_process", for_ever)
    queue = replays.Replays(Clock())
    for number in range(100):
        assert queue.ask(number, "greedy", f"greedy {number}", None, 0) is None
    assert len(queue._replays) == replays.UNFINISHED_PER_TEAM
    for expected in ("greedy 0", "other"):
        queue.ask("other", "other", "other", None, 0)
        await asyncio.sleep(replays.ABANDONED_AFTER * 0.6)
        assert running == [expected]
    await asyncio.sleep(replays.ABANDONED_AFTER)
    assert running == []
    await queue.close()
