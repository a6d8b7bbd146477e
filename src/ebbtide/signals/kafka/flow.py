"""A consumer group's backlog as `target_wait` needs it. This does no I/O.

Consumers commit only every few seconds, so a group that keeps up still has a lag, which grows until
its next commit. Taken for a backlog, that would make any number of workers seem too few.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ebbtide.model.flow import Flow, Totals
from ebbtide.signals.kafka.connection import Partition

COMMIT_INTERVAL = 5.0
"""This is the default of auto.commit.interval.ms."""


@dataclass(slots=True)
class _Progress:
    position: int
    due: int
    """The messages before this offset had arrived by the time of a commit, made or missed."""
    done: float = 0.0
    density: float = 1.0
    """The share of the offsets that are messages, and not a transaction's marker or a gap."""


class GroupProgress:
    """Owns the end offsets of the last few seconds, and each partition's progress."""

    def __init__(self, group: str) -> None:
        self._group = group
        self._ends: deque[tuple[float, dict[Partition, int]]] = deque()
        self._partitions: dict[Partition, _Progress] = {}

    def flow(
        self, unread: Mapping[Partition, range], lags: Sequence[int], most: int | None, now: float
    ) -> Flow:
        """`lags` has the number of messages in each of the ranges of `unread`."""
        last_ends = self._ends[-1][1] if self._ends else {}
        self._ends.append((now, {partition: each.stop for partition, each in unread.items()}))
        old_ends: dict[Partition, int] = {}
        while self._ends[0][0] <= now - COMMIT_INTERVAL:
            old_ends = self._ends.popleft()[1]

        known, self._partitions, backlog, totals = self._partitions, {}, 0, {}
        for (partition, offsets), lag in zip(unread.items(), lags, strict=True):
            progress = known.get(partition) or _Progress(offsets.start, offsets.stop)
            if offsets.start > progress.position:
                progress.done += (offsets.start - progress.position) * progress.density
                progress.due = max(progress.due, last_ends.get(partition, 0))
            progress.position = offsets.start
            progress.due = min(max(progress.due, old_ends.get(partition, 0)), offsets.stop)
            if lag:
                progress.density = min(lag / len(offsets), 1.0)
            backlog += max(lag - round((offsets.stop - progress.due) * progress.density), 0)
            totals[f"kafka {self._group} {partition}"] = Totals(finished=int(progress.done))
            self._partitions[partition] = progress
        # Offsets do not show which messages consumers have fetched, so any of them may be running.
        return Flow(
            0, backlog, totals=totals, counts_all=True, lag=COMMIT_INTERVAL, most_workers=most
        )
