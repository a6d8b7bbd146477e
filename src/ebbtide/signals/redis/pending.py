"""Which workers have the pending entries of a Redis stream's group.

Redis does not say which connection a consumer uses. A consumer is a worker's for certain only if
its name has the worker's name or pid in it.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ebbtide.model.abilities import FindsProcesses
from ebbtide.model.backend import Fleet
from ebbtide.model.signal import Activity, Taken, Unsure
from ebbtide.model.worker import Instance
from ebbtide.support.text import plural

LOST_PENDING_TIMEOUT = 3600.0
"""For this long after its delivery, a consumer may still be working on an entry."""
_UNNAMED = (
    "an entry is pending for a consumer that may be its own; "
    "put the worker's name or pid in its consumer's name"
)


class StreamConsumer(NamedTuple):
    name: str
    pending: int
    last_read_at: float


class PendingEntries:
    """Owns the count of consumers whose worker ended before it acknowledged their entries."""

    def __init__(self) -> None:
        self._reading: set[str] = set()
        self._abandoned = 0

    def judge(
        self,
        workers: Sequence[Instance],
        by_connections: Mapping[str, Activity],
        waits: Callable[[Instance], bool],
        consumers: Mapping[str | None, Sequence[StreamConsumer]],
        others_at_work: int,
        now: float,
    ) -> dict[str, Activity]:
        """`consumers` are by their worker's name, and under None if that is not known."""
        unnamed = [w for w in workers if w.name not in consumers]
        strays = [each for each in consumers.get(None, ()) if each.pending]
        reading = {w.uid for w in unnamed if by_connections[w.name]}
        ended = self._reading - {worker.uid for worker in workers}
        unexplained = max(self._abandoned, len(strays) - len(reading))
        self._abandoned = min(self._abandoned + len(ended), unexplained, len(strays))
        self._reading = reading

        activities: dict[str, Activity] = {}
        for worker in workers:
            seen = by_connections[worker.name]
            is_blocked = waits(worker) and seen is None
            # A worker that waits for more has most likely given up on an old entry.
            since = max(worker.started_at - 1, now - LOST_PENDING_TIMEOUT if is_blocked else 0)
            own = (each for each in consumers.get(worker.name, ()) if each.last_read_at >= since)
            recent = sum(each.last_read_at >= since for each in strays)
            theirs = min(recent, len(strays) - self._abandoned)
            if pending := sum(each.pending for each in own):
                activities[worker.name] = Taken(f"it has {plural(pending, 'pending task')}")
            elif waits(worker) and not is_blocked:
                activities[worker.name] = seen
            elif worker.name in consumers:
                activities[worker.name] = None
            elif is_blocked:
                # Each reader that is not blocked accounts for one consumer with pending entries.
                is_in_doubt = theirs > len(reading) + others_at_work
                activities[worker.name] = Unsure(_UNNAMED, seems_idle=True) if is_in_doubt else None
            else:
                activities[worker.name] = Unsure(_UNNAMED) if theirs > 0 and seen else None
        return activities


def by_name(
    consumers: Sequence[StreamConsumer], workers: Sequence[Instance], fleet: Fleet
) -> dict[str | None, list[StreamConsumer]]:
    """Sorts the consumers by the worker that their names mention."""
    names = sorted((worker.name for worker in workers), key=len, reverse=True)
    mention = re.compile(rf"(?<![^\W_])({'|'.join(map(re.escape, names))})(?![^\W_])")
    found = defaultdict(list)
    for consumer in consumers:
        named = mention.search(consumer.name)
        pids = re.findall(r"(?<![^\W_])[0-9]{2,7}(?![^\W_])", consumer.name[:200])
        owners = (fleet.owner(None, int(pid)) for pid in pids if isinstance(fleet, FindsProcesses))
        found[named[1] if named else next(filter(None, owners), None)].append(consumer)
    return dict(found)
