"""Keeping the curves in the store, so that they outlast a restart and a takeover."""

import asyncio
import json
import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from ebbtide.model.clock import Clock
from ebbtide.model.errors import NotReady
from ebbtide.server.page.curve import Curve
from ebbtide.store import charts
from ebbtide.store.state import Store
from ebbtide.support.pacing import paced
from ebbtide.support.waker import Waker

CurveKey = tuple[str, ...]

_WRITE_INTERVAL = 5.0
"""How often changes are written, and so the most that a killed controller loses."""
_HEARTBEAT = 30.0
"""While workers run, the store learns this often that the curves are still true."""
_CURVES_IN_A_WRITE = 200


class Archive:
    """Owns the curves, the list of those that the store lacks, and the timer that writes them."""

    def __init__(self, clock: Clock, store: Store, has_workers: Callable[[], bool]) -> None:
        self.curves: dict[str, dict[CurveKey, Curve]] = {}
        """By pool, or by the key of a total."""
        self.began_at = int(clock.now())
        """When the first controller began to keep curves."""
        self.is_loaded = False
        self._clock = clock
        self._database = store.database
        self._records = store.records("charts")
        self._has_workers = has_workers
        self._unstored: dict[tuple[str, CurveKey], bool] = {}
        """The curves to write, and whether each must be written whole."""
        self._loading = asyncio.Lock()
        self._waker = Waker(clock, self._step)

    async def load(self, fineness: Callable[[str], int]) -> None:
        """Does nothing once it has worked. No curve may change before then."""
        async with self._loading:
            if self.is_loaded:
                return
            times = (await self._records.load()).get("times")
            curves: dict[str, dict[CurveKey, Curve]] = {}
            pieces: list[charts.Piece] = []
            # Read in pages, so that a large archive does not keep holds from being stored.
            while pieces := await self._database.read(partial(charts.page, after=_last(pieces))):
                for owner, name, _, points in pieces:
                    own = curves.setdefault(owner, {})
                    own.setdefault(tuple(json.loads(name)), Curve()).load(points)
            self.curves.update(curves)
            self.is_loaded = True
            if times:
                self.began_at = min(times["began_at"], self.began_at)
                until = min(times["until"] + 1, int(self._clock.now()))
                for owner, own in curves.items():
                    # A figure that was not zero is unknown for the time in which no controller ran.
                    unknown = {key: math.nan for key, curve in own.items() if curve.last}
                    self.note(owner, unknown, until, fineness(owner))

    def note(self, owner: str, figures: Mapping[CurveKey, float], at: int, fineness: int) -> None:
        """The owner's other curves fall to zero. One that was always zero is not kept."""
        curves = self.curves.get(owner, {})
        curves |= {key: Curve() for key, value in figures.items() if value and key not in curves}
        for key, curve in curves.items():
            if curve.note(at, figures.get(key, 0.0), fineness):
                self._unstored.setdefault((owner, key), False)
                self._waker.wake()
        if curves:
            self.curves[owner] = curves

    def drop(self, owner: str, keys: Iterable[CurveKey]) -> None:
        curves = self.curves.get(owner, {})
        for key in curves.keys() & keys:
            del curves[key]
            self._unstored[owner, key] = True
            self._waker.wake()
        if not curves:
            self.curves.pop(owner, None)

    async def close(self) -> None:
        """Queues a last write, which the store carries out before it closes."""
        await self._waker.close()
        if self._unstored or self._has_workers():
            self._write(list(self._unstored))
            self._write_times()

    async def _step(self) -> float | None:
        await asyncio.sleep(_WRITE_INTERVAL)
        due = list(self._unstored)
        async for start in paced(range(0, len(due), _CURVES_IN_A_WRITE), 1):
            some = due[start : start + _CURVES_IN_A_WRITE]
            try:
                await asyncio.shield(self._write(some))
            except NotReady:
                self._unstored |= dict.fromkeys(some, True)
                return self._clock.now()
        self._write_times()
        return self._clock.now() + _HEARTBEAT - _WRITE_INTERVAL if self._has_workers() else None

    def _write(self, keys: Iterable[tuple[str, CurveKey]]) -> asyncio.Future[None]:
        cleared, pieces = [], []
        for owner, key in keys:
            curve, name = self.curves.get(owner, {}).get(key), json.dumps(key)
            whole = self._unstored.pop((owner, key))
            changed = curve.take_unstored(whole=whole) if curve else {}
            if whole or 0 in changed:  # Thinning leaves fewer pieces than there were.
                cleared.append((owner, name))
            pieces += [charts.Piece(owner, name, *each) for each in changed.items()]
        return self._database.run(partial(charts.save, cleared=cleared, pieces=pieces))

    def _write_times(self) -> None:
        self._records.save({"times": {"began_at": self.began_at, "until": int(self._clock.now())}})


def _last(pieces: list[charts.Piece]) -> charts.Piece | None:
    return pieces[-1] if pieces else None
