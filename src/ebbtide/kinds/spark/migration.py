"""Pure: how much of a program's data is about to move, and how much room there is for it.

The totals are kept up to date as workers are chosen to close. Adding them up again for each worker
would make a large scale-in quadratic.
"""

from collections import Counter, OrderedDict
from collections.abc import Iterable
from typing import NamedTuple

from ebbtide.kinds.spark.census import Placed, SparkWorker

_DISK_SHARE = 0.5
"""How much of a worker's free disk other workers' data may fill."""


class Migration:
    """Owns one program's leaving executors, and the totals of its peers, which take their data."""

    def __init__(self, executors: Iterable[Placed]) -> None:
        self.leaving: list[Placed] = []
        self.may_have_data = False
        """Whether any of the leaving executors has data, or may make some."""
        self._memory = self._disk = 0
        self._peers: OrderedDict[str, list[Placed]] = OrderedDict()
        """The peers by the name of their worker, the one with the least free disk first."""
        for each in sorted(executors, key=lambda each: each.worker.status.free_disk):
            if each.use and each.worker.is_open:
                self._peers.setdefault(each.worker.name, []).append(each)
        self._total = _Capacity.of([each for own in self._peers.values() for each in own])
        self._hosts = Counter(own[0].worker.status.host for own in self._peers.values())

    def leave(self, executor: Placed) -> None:
        """Records that the executor's worker closes, and so takes no data either."""
        self.leaving.append(executor)
        self.may_have_data |= executor.may_have_data
        self._memory, self._disk = self._bytes_with(executor)
        if (worker := executor.worker).name in self._peers:
            self._total = self._besides(worker)
            del self._peers[worker.name]
            self._hosts[host := worker.status.host] -= 1
            if not self._hosts[host]:
                del self._hosts[host]

    def has_lasting_peer(self, worker: SparkWorker) -> bool:
        """Whether another worker has a peer that the driver is not about to remove."""
        return self._besides(worker).lasting > 0

    def has_peer_on_host(self, worker: SparkWorker) -> bool:
        return self._hosts[worker.status.host] > (worker.name in self._peers)

    def has_room_for(self, executor: Placed) -> bool:
        """Spark spreads shuffle data evenly, and drops what a peer's disk refuses."""
        worker, (memory, disk) = executor.worker, self._bytes_with(executor)
        others = (own[0].worker for name, own in self._peers.items() if name != worker.name)
        least_disk = next((other.status.free_disk for other in others), 0)
        hosts = len(self._hosts) - (
            worker.name in self._peers and not self.has_peer_on_host(worker)
        )
        free_memory = self._besides(worker).free_memory
        return memory <= free_memory and disk <= _DISK_SHARE * hosts * least_disk

    def _bytes_with(self, executor: Placed) -> tuple[int, int]:
        """Returns the bytes in memory and on disk that must move if this executor leaves too."""
        memory, disk = self._memory, self._disk + executor.process.shuffle_bytes
        if use := executor.use:
            return memory + use.cached_in_memory, disk + use.cached_on_disk
        return memory, disk

    def _besides(self, worker: SparkWorker) -> "_Capacity":
        total, own = self._total, _Capacity.of(self._peers.get(worker.name, []))
        return _Capacity(total.lasting - own.lasting, total.free_memory - own.free_memory)


class _Capacity(NamedTuple):
    lasting: int
    """The number of executors that their driver will not remove for being idle."""
    free_memory: int

    @classmethod
    def of(cls, peers: list[Placed]) -> "_Capacity":
        lasting = sum(each.has_data or not each.use.may_expire for each in peers if each.use)
        return cls(lasting, sum(each.use.free_memory for each in peers if each.use))
