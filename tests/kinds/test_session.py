"""The long poll and the silence timer that the kinds share."""

import asyncio

import pytest

from ebbtide.kinds.session import LongPoll, SilenceTimer


@pytest.mark.looptime
async def test_a_poll_ends_at_the_change_that_it_waits_for_or_at_its_timeout():
    poll, loop = LongPoll(), asyncio.get_running_loop()
    began = loop.time()
    for delay in (1, 2, 3):
        loop.call_later(delay, poll.notify)
    assert await poll.until(lambda: poll.version == 2, timeout=10)
    assert loop.time() - began == pytest.approx(2)
    assert not await poll.until(lambda: poll.version == 9, timeout=10)
    assert loop.time() - began == pytest.approx(12)


def test_a_controller_that_looks_late_still_allows_the_whole_margin():
    timer = SilenceTimer(since=100)
    assert timer.due_at(timeout=30, now=110, margin=3) == 130
    assert timer.due_at(timeout=30, now=500, margin=3) == 503
    assert timer.due_at(timeout=30, now=502, margin=3) == 503


def test_excused_time_is_no_silence_and_earns_no_credit():
    timer = SilenceTimer(since=100)
    timer.excuse(5, now=110)
    assert timer.due_at(timeout=30, now=110) == 135
    timer.excuse(60, now=120)
    assert timer.due_at(timeout=30, now=120) == 150
