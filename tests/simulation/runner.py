"""Running one seed, with all that could differ between two runs of it held still."""

import contextlib
import functools
import gc
import hashlib
import importlib
import logging
import random
import sys
import traceback
from typing import NamedTuple
from unittest import mock

from ebbtide.config import plugins
from ebbtide.kinds.dask.settings import DaskSettings
from tests.simulation import backend, bugs, steering
from tests.simulation.kinds.workers import Gauge
from tests.simulation.loop import Violation
from tests.simulation.world import World

_LOADED_LATE = ("kinds.jobs.kind", "kinds.shards.kind", "kinds.dask.kind", "placement.planner")
_serials = {}


class Outcome(NamedTuple):
    seed: int
    invariant: str | None
    """The one that was broken."""
    failure: str
    digest: str
    steps: int
    seconds: float
    timeline: str


def run(seed, seconds, bug=None, *, with_timeline=False):
    _prepare()
    _serials.clear()
    world, dice = World(seed, seconds), random.Random(seed)
    log = logging.getLogger("ebbtide")
    log.handlers, log.propagate = [listener := _Listener(world)], False
    log.setLevel(logging.INFO if with_timeline else logging.ERROR)
    with (
        mock.patch("secrets.token_hex", lambda size: dice.randbytes(size).hex()),
        mock.patch("ebbtide.model.leadership.uptime", world.loop.time),
        mock.patch("secrets.randbits", dice.getrandbits),
        bugs.BUGS[bug].plant() if bug else contextlib.nullcontext(),
    ):
        error = world.run()

    invariant, failure = None, ""
    if isinstance(error, Violation):
        invariant, failure = error.invariant, str(error)
    elif error:
        invariant, failure = "exception", "".join(traceback.format_exception(error))
    digest = hashlib.sha256(repr([world.history, world.loop.steps]).encode()).hexdigest()[:16]
    lines = sorted([*world.history, *listener.lines], key=lambda line: line[0])
    timeline = "".join(f"{at:9.3f}  {text}\n" for at, text in lines) if with_timeline else ""
    return Outcome(seed, invariant, failure, digest, world.loop.steps, world.loop.now, timeline)


class _Listener(logging.Handler):
    def __init__(self, world):
        super().__init__()
        self.lines, self._loop = [], world.loop

    def emit(self, record):
        if not self._loop.failure:
            pool = getattr(record, "pool", "")
            self.lines.append((self._loop.now, f"    log {pool}: {record.getMessage()}"))
        if record.exc_info:  # The loop survives its own bugs, but they are bugs.
            self._loop.fail(record.exc_info[1])


@functools.cache
def _prepare():
    """For good, so only in a process of the simulation's own."""
    plugins.BACKENDS._loaded |= backend.BACKENDS | steering.BACKENDS
    plugins.RULES._loaded["gauge"] = Gauge
    DaskSettings.needs = None  # Dask itself is modelled, and slow to import.
    for name in _LOADED_LATE:
        importlib.import_module(f"ebbtide.{name}")
    # A set of objects is in the order of their addresses, which differ from run to run.
    for name, module in list(sys.modules.items()):
        for each in list(vars(module).values()) if name.startswith("ebbtide.") else ():
            is_own = isinstance(each, type) and each.__module__ == name
            if is_own and each.__hash__ is object.__hash__:
                each.__hash__ = _serial
    gc.freeze()
    gc.set_threshold(100_000)


def _serial(thing):
    # It is kept alive, or another might get its address.
    return _serials.setdefault(id(thing), (len(_serials), thing))[0]
