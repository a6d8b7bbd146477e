"""What a group's probes have noted about its workers, kept for the next controller."""

import copy
import logging
from collections.abc import Callable, Collection, Mapping
from typing import Any

from ebbtide.model.backend import Records
from ebbtide.model.errors import describe
from ebbtide.model.signal import Notes
from ebbtide.model.worker import Instance

log = logging.getLogger(__name__)


class ProbeNotes:
    """Owns one group's notes, and knows which of them the store has yet to get.

    A note carries its worker's revision, so that it finds its probe when the worker has gone.
    """

    def __init__(self, records: Records) -> None:
        self._records = records
        self._entries: dict[str, Any] = {}
        self._is_loaded = False
        self._unsaved: set[str] = set()

    async def read(self, probe: str, has_revision: Callable[[str], bool]) -> Notes:
        if not self._is_loaded:
            stored = await self._records.load()
            # Another probe may have loaded and changed the notes meanwhile.
            if not self._is_loaded:
                self._entries, self._is_loaded = stored, True
        return {
            entry["uid"]: copy.deepcopy(entry["note"])
            for entry in self._entries.values()
            if entry["probe"] == probe and has_revision(entry["revision"])
        }

    def change(
        self, probe: str, before: Notes, after: Notes, workers: Mapping[str, Instance]
    ) -> None:
        """Records how a probe has changed its notes. `workers` is keyed by uid."""
        for uid in before.keys() | after.keys():
            key = f"{probe}/{uid}"
            if uid not in after:
                self._entries.pop(key, None)
            elif after[uid] == before.get(uid):
                continue
            elif uid in workers:
                about = {"probe": probe, "uid": uid, "revision": workers[uid].revision}
                self._entries[key] = {**about, "note": after[uid]}
            elif key in self._entries:
                self._entries[key] = {**self._entries[key], "note": after[uid]}
            self._unsaved.add(key)

    async def save(self) -> None:
        """What cannot be saved stays in memory, and is tried again at the next call."""
        if not (written := {key: self._entries.get(key) for key in self._unsaved}):
            return
        try:
            if kept := {key: entry for key, entry in written.items() if entry}:
                await self._records.save(kept)
            if deleted := [key for key in written.keys() - kept if key not in self._entries]:
                await self._records.delete(deleted)
        except Exception as error:
            log.debug("cannot save the notes of probes: %s", describe(error))
            return
        self._unsaved -= {key for key, entry in written.items() if self._entries.get(key) is entry}

    def forget_others(self, probes: Collection[str]) -> None:
        """Deletes the notes of probes that the group no longer has."""
        if keys := [key for key, entry in self._entries.items() if entry["probe"] not in probes]:
            for key in keys:
                del self._entries[key]
            self._records.delete(keys)
