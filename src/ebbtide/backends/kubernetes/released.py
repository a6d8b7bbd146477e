"""The pods that a removed pool left running in an existing workload."""

from collections.abc import Iterable
from typing import NamedTuple

from ebbtide.kube.resources import Json
from ebbtide.model.backend import Records
from ebbtide.model.worker import GroupId

_PREFIX = "released/"
_KEPT_FOR = 30 * 86400.0


class Origin(NamedTuple):
    context: str | None
    group: GroupId


class ReleasedPods:
    """Owns the record of these pods, so that they can still take and drop their holds."""

    def __init__(self, records: Records, stored: Json, now: float) -> None:
        self._records = records
        self._origins: dict[str, Origin] = {}
        notes = {key: note for key, note in stored.items() if key.startswith(_PREFIX)}
        self.expired = [key for key, note in notes.items() if note["at"] + _KEPT_FOR < now]
        for key in notes.keys() - self.expired:
            note = notes[key]
            self._origins[key.removeprefix(_PREFIX)] = Origin(note["context"], GroupId(*note["id"]))

    def origin(self, uid: str) -> Origin | None:
        return self._origins.get(uid)

    async def add(self, uids: Iterable[str], origin: Origin, now: float) -> None:
        origins = dict.fromkeys(uids, origin)
        self._origins |= origins
        note = {"context": origin.context, "id": origin.group, "at": now}
        if origins:
            await self._records.save({_PREFIX + uid: note for uid in origins})
