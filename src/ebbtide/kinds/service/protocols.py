"""Which protocol each worker speaks. During an update, the old ones may speak another."""

from collections.abc import Collection

from ebbtide.model.history import Journal
from ebbtide.model.worker import Instance, Worker
from ebbtide.proxy.settings import WorkerProtocol

_KEY = "protocols"
_Version = tuple[str, WorkerProtocol]


class Protocols:
    """Owns the stored note of the pool's present version and of those that workers still run."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._present: _Version | None = None
        self._earlier: dict[str, _Version] = {}
        """By the revision that the backend gives to its workers."""

    async def load(self) -> None:
        if self._present is None and (note := (await self._journal.load()).get(_KEY)):
            self._present = tuple(note["present"])
            self._earlier = {revision: tuple(each) for revision, each in note["earlier"].items()}

    def follow(self, version: str, protocol: WorkerProtocol, workers: Collection[Worker]) -> None:
        """Call this when the workers are known, and before any of this version has started."""
        before, self._present = self._present, (version, protocol)
        if before == self._present:
            return
        revisions = {worker.instance.revision for worker in workers} - {""}
        self._earlier = {
            revision: earlier
            for revision in revisions
            if (earlier := self._earlier.get(revision, before)) and earlier[0] != version
        }
        self._journal.save({_KEY: {"present": self._present, "earlier": self._earlier}})

    def of(self, worker: Instance) -> WorkerProtocol:
        version = self._earlier.get(worker.revision, self._present)
        return version[1] if version else "http1"
