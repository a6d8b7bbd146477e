"""What each version's workers have and how their holds are found, kept for the next controller.

A new version's probe may ask the wrong place, and so find a busy worker of the old one idle.
"""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple, Self

from ebbtide.control.context import Context
from ebbtide.model.backend import Fleet
from ebbtide.model.budget import Amounts
from ebbtide.model.errors import EbbtideError
from ebbtide.model.kind import PoolSpec
from ebbtide.model.signal import Activity, HoldProbe
from ebbtide.model.template import fingerprint
from ebbtide.model.worker import Instance


class Probing(NamedTuple):
    probes: Sequence[HoldProbe]
    finishes_on_sigterm: bool


@dataclass
class _LostProbe:
    """Stands in for an old version's probe whose settings came from a variable that changed."""

    name: str
    finishes_on_sigterm: bool
    source: str = ""
    interval: float = 60.0
    timeout: float = 5.0

    async def poll(self, workers: Sequence[Instance], fleet: Fleet) -> Mapping[str, Activity]:
        raise EbbtideError("its settings changed while no controller ran")

    async def close(self) -> None:
        """Does nothing, since nothing is open."""


class Versions:
    """Owns a pool's stored notes on each version: its probes, and its workers' resources."""

    def __init__(self, context: Context, pool: str, stored: dict[str, Any]) -> None:
        self._context = context
        self._records = context.store.records(_owner(pool))
        self._notes: dict[str, dict[str, Any]] = {}
        """The notes by group and then by revision, since a pool may have thousands of groups."""
        for note in stored.values():
            self._notes.setdefault(note["group"], {})[note["revision"]] = note

    @classmethod
    async def load(cls, context: Context, pools: Sequence[str]) -> list[Self]:
        stored = await context.store.load_records([_owner(pool) for pool in pools])
        return [cls(context, pool, stored[_owner(pool)]) for pool in pools]

    def earlier(self, group: str, current: str | None) -> dict[str, Probing]:
        notes = self._notes.get(group, {})
        return {old: self._reopen(note) for old, note in notes.items() if old != current}

    def amounts(self, group: str) -> dict[str, Amounts]:
        """By revision, the resources of one worker."""
        notes = self._notes.get(group, {}).items()
        return {old: {n: Decimal(x) for n, x in note["amounts"].items()} for old, note in notes}

    def remember(
        self, group: str, revision: str, spec: PoolSpec, probing: Probing, amounts: Amounts
    ) -> None:
        note = {
            "amounts": {name: str(amount) for name, amount in amounts.items()},
            "group": group,
            "revision": revision,
            "source": spec.source if probing.probes else "",
            "finishes_on_sigterm": probing.finishes_on_sigterm,
            "probes": [
                [probe.name, probe.finishes_on_sigterm, fingerprint(probe.source)]
                for probe in probing.probes
            ],
        }
        notes, key = self._notes.setdefault(group, {}), f"{group}/{revision}"
        if notes.get(revision) != note:
            notes[revision] = note
            self._context.writes.start((self, key), lambda: self._records.save({key: note}))

    def forget(self, group: str, revision: str) -> None:
        notes, key = self._notes.get(group, {}), f"{group}/{revision}"
        if notes.pop(revision, None):
            if not notes:
                del self._notes[group]
            self._context.writes.cancel((self, key))
            self._records.delete([key])

    def _reopen(self, note: Mapping[str, Any]) -> Probing:
        found = {}
        if note["probes"]:
            with contextlib.suppress(EbbtideError):
                probes = self._context.recall(note["source"]).open_probes(
                    self._context.credentials.probe
                )
                found = {(probe.name, fingerprint(probe.source)): probe for probe in probes}
        return Probing(
            [
                found.get((name, source)) or _LostProbe(name, graceful)
                for name, graceful, source in note["probes"]
            ],
            note["finishes_on_sigterm"],
        )


def _owner(pool: str) -> str:
    return f"pool/{pool}/versions"
