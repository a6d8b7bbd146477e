"""The `cpu` and `memory` rules."""

import sys
from types import SimpleNamespace

import pytest

from ebbtide.model.errors import EbbtideError
from ebbtide.model.reading import UNREAD, Unavailable, Value
from ebbtide.model.signal import PoolWorkers, SignalContext
from ebbtide.model.usage import Usage, Use
from ebbtide.model.worker import Instance
from ebbtide.scaling.decide import propose
from tests.config.files import errors, loaded, pool_with
from tests.signals.scaling import scaled

NOW = 10_000
LOST = Unavailable("it is lost")


def file(rule):
    return pool_with("min_replicas: 1", f"rules: [{rule}]")


class Measured:
    """A fleet whose workers use the given shares of one core."""

    def __init__(self, keys="target: 70%"):
        self.rule = loaded(file(f"{{type: cpu, {keys}}}")).pools["web"].rules[0]
        clock = SimpleNamespace(now=lambda: NOW)
        self.signal = self.rule.open(
            SignalContext(clock, None, None, None, pool_workers=lambda: self.pool_workers)
        )

    def meter(self, resource, container):
        return self

    async def read(self, workers):
        return self.usage

    async def reading(self, *shares, young=0, new=0, desired=None, replicas=None):
        """The last `young` workers have only just started, and the last `new` are a new version."""
        ready = [
            Instance(str(n), str(n), NOW - (5 if n < young else 1000), "new" if n < new else "old")
            for n in reversed(range(len(shares)))
        ]
        uses = [each if each is LOST else Use(each, NOW - 1) for each in shares]
        self.usage = Usage({w.name: use for w, use in zip(ready, uses, strict=True)}, replicas)
        self.pool_workers = PoolWorkers(
            self, ready, None, len(ready) if desired is None else desired
        )
        return await self.signal.read()

    async def proposes(self, *shares, **state):
        return propose(self.rule, await self.reading(*shares, **state)).replicas


async def test_real_processes_are_scaled_on_the_cpu_of_their_short_lived_children(tmp_path):
    (busy := tmp_path / "busy").touch()
    run = "while [ -e busy ] && [ $EBBTIDE_ORDINAL = 0 ]; do seq 99999 >/dev/null; done; sleep 600"
    rule = "{type: cpu, target: 50%, of: 0.02, interval: 100ms, warmup: 0s}"
    async with scaled(tmp_path, rule, run=run, min_replicas=1, max_replicas=3) as pool:
        await pool.reaches(3)
        busy.unlink()
        await pool.reaches(1)


async def test_real_processes_are_scaled_on_their_memory(tmp_path):
    hog = (
        "import os, time\nheld = b'x' * (100 << 20)\nwhile os.path.exists('hold'): time.sleep(.05)"
    )
    (tmp_path / "hog.py").write_text(hog)
    (hold := tmp_path / "hold").touch()
    run = f"[ $EBBTIDE_ORDINAL = 0 ] && {sys.executable} -IS hog.py; sleep 600"
    rule = "{type: memory, target: 50%, of: 90m, interval: 50ms, warmup: 0s}"
    async with scaled(tmp_path, rule, run=run, min_replicas=1) as pool:
        await pool.reaches(3)
        hold.unlink()
        await pool.reaches(1)


async def test_the_count_brings_the_average_to_the_target():
    pool = Measured()
    assert await pool.reading(0.9, 0.8, 0.4) == Value(2.1)
    assert await pool.proposes(0.9, 0.8, 0.4) == 3
    assert await pool.proposes(1, 1, 1) == 5
    assert await pool.proposes(0.3, 0.3, 0.3) == 2


async def test_an_idle_worker_is_no_reason_to_keep_one():
    assert await Measured().proposes(0.02) == 0
    assert await Measured("target: 0.7, activation: 1%").proposes(0.02) == 1


async def test_what_a_worker_uses_while_it_starts_neither_grows_nor_shrinks_the_pool():
    pool = Measured()
    assert await pool.proposes(0.5, 0.5, 4, 4, young=2) == 4
    assert await pool.proposes(1, 1, 4, young=1) == 3
    assert await pool.proposes(1, 1, desired=3) == 3
    assert await pool.reading(4, young=1) is UNREAD


@pytest.mark.parametrize("surge", [{"new": 2, "desired": 8}, {"replicas": 8}])
async def test_surge_does_not_raise_the_count(surge):
    pool = Measured()
    assert await pool.proposes(*[0.68] * 10, **surge) == 8
    assert await pool.proposes(*[0.68] * 10, young=2, **surge) == 8
    assert await pool.proposes(*[0.68] * 10, desired=8) == 10


async def test_a_missing_measurement_is_never_zero():
    pool = Measured()
    note = "it keeps a place for 2 workers not measured, as it is lost"
    assert await pool.reading(0.1, 0.1, LOST, LOST) == Value(1.6, note)
    assert await pool.reading(LOST, LOST) == LOST
    assert await pool.reading(LOST, young=1) is UNREAD

    pool.rule = pool.signal._rule = pool.rule.model_copy(update={"target": None})
    assert await pool.reading(0.1, LOST) == LOST


async def test_without_ready_workers_it_reads_zero_only_if_none_is_wanted():
    pool = Measured()
    assert await pool.reading(desired=0) == Value(0)
    assert await pool.reading(desired=2) is UNREAD
    await pool.reading(1, 1)
    assert await pool.reading(desired=2) == Unavailable("no worker is ready")


async def test_a_backend_that_cannot_measure_says_so():
    pool = Measured()
    pool.pool_workers = PoolWorkers(object(), [], None, 0)
    with pytest.raises(EbbtideError, match="no workers that it can measure"):
        await pool.signal.read()


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("{type: cpu, target: 70}", "'target' is a share; write 70%"),
        ("{type: cpu, target: 500m}", "'target' must be a share, such as 70% or 0.7"),
        ("{type: cpu, target: 0%}", "'target' must be at least 0.01%"),
        ("{type: cpu, target: -5%}", "'target' must be from 0%"),
        ("{type: memory, target: 80%}", "has nothing to take a share of"),
        ("{type: memory, target: 80%, of: 1k}", "'of' must be at least 1m"),
    ],
)
def test_mistakes(rule, message):
    [error] = errors(file(rule))
    assert message in error


def test_a_pool_that_nothing_could_wake_is_an_error():
    cpu = "{type: cpu, target: 70%}"
    formula = "{type: cpu}, {type: formula, expression: cpu * 2, target: 1}"
    for alone in (cpu, formula):
        [error] = errors(pool_with(f"rules: [{alone}]"))
        assert "this cpu rule cannot wake the pool from zero" in error
    window = "{type: cron, start: 0 9 * * *, end: 0 17 * * *, min_replicas: 1}"
    for other in ("{type: event, target: 1}", window):
        assert loaded(pool_with(f"rules: [{cpu}, {other}]"))
    for keys in (["spare_replicas: 1"], ["kind: shards", "capacity: 1"]):
        assert loaded(pool_with(*keys, f"rules: [{cpu}]"))
