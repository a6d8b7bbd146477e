"""Which workers have unacknowledged messages, judged by RabbitMQ's statistics. This does no I/O.

Each node collects its channels' counts of deliveries and acknowledgements every five seconds. So
they prove a worker idle only just after they have changed, or once they have stood still for
longer than that. A queue's own count can be live, but does not say who has the messages.
"""

import math
from collections import deque
from collections.abc import Collection, Mapping, Sequence

from ebbtide.model.signal import Activity, Taken, Unrecognised, Unsure
from ebbtide.signals.rabbitmq.api import Channel, Queue
from ebbtide.support.text import plural

COLLECTED_WITHIN = 6.0
"""The longest time from a delivery until the statistics count it."""
_REPORTED_WITHIN = 20.0
"""The longest time until they also have it among the channel's unacknowledged messages."""
_FRESH = 0.8
"""Counts are fresh if they have changed since a poll that began this recently."""

_NO_MATCH = (
    "none of RabbitMQ's channels can be matched to it, as behind a proxy or NAT, or for a user "
    "without the tag 'monitoring'"
)
_NO_ACKS = "it takes messages without acknowledging them, so RabbitMQ cannot show that it is busy"
_STALE = "RabbitMQ's statistics show it idle, but may be out of date"


class Channels:
    """Owns each channel's recent counts, and the time at which each node's last changed."""

    def __init__(self) -> None:
        self._last: dict[str, Channel] = {}
        self._balances: dict[str, deque[tuple[float, int]]] = {}
        self._changed_at: dict[str, float] = {}
        self._collected_after: dict[str, float] = {}
        self._last_total: int | None = None
        self._last_began = -math.inf

    def judge(
        self,
        channels: Sequence[Channel],
        own: Mapping[str, Sequence[Channel]],
        queues: Collection[Queue],
        began: float,
        now: float,
    ) -> dict[str, Activity]:
        """`began` is when the poll began, and `now` when it had all its answers."""
        fresh = self._fresh_nodes(channels, queues, began, now)
        outstanding = self._outstanding(channels, now)
        unacknowledged = sum(queue.unacknowledged for queue in queues)
        is_idle = not unacknowledged and all(queue.is_live for queue in queues)
        ours = sum(outstanding[channel.name] for theirs in own.values() for channel in theirs)
        explained = sum(outstanding.values())

        def activity(theirs: Sequence[Channel]) -> Activity:
            if count := sum(outstanding[channel.name] for channel in theirs):
                # The statistics may only be late, but the messages may also be another queue's.
                detail = f"it has {plural(count, 'unacknowledged message')}"
                return Unsure(detail) if is_idle else Taken(detail)
            if any(channel.delivered_without_ack for channel in theirs):
                return Unrecognised(_NO_ACKS)
            if is_idle:
                return None if theirs else Unrecognised(_NO_MATCH)
            if not theirs:
                if unacknowledged > ours:
                    return Unsure(f"{_NO_MATCH}, and some messages are unacknowledged")
                return Unsure(_NO_MATCH, seems_idle=True, lasts=2 * COLLECTED_WITHIN)
            if unacknowledged > explained:
                return Unsure(_STALE, seems_idle=True)
            nodes = {channel.node for channel in theirs}
            if nodes <= fresh:
                return None
            is_still = all(self._changed_at[node] + COLLECTED_WITHIN <= now for node in nodes)
            return Unsure(_STALE, seems_idle=True, lasts=COLLECTED_WITHIN if is_still else math.inf)

        return {name: activity(theirs) for name, theirs in own.items()}

    def _fresh_nodes(
        self, channels: Sequence[Channel], queues: Collection[Queue], began: float, now: float
    ) -> set[str]:
        """The nodes that have just collected their channels' counts."""
        moved = set()
        for channel in channels:
            self._changed_at.setdefault(channel.node, now)
            if (last := self._last.get(channel.name)) and _counts(last) != _counts(channel):
                moved.add(channel.node)
        # The statistics will show a change in the queues on the nodes that had the messages.
        total = sum(queue.unacknowledged for queue in queues)
        has_changed = self._last_total not in (None, total)
        awaited = {c.node for c in channels if c.unacknowledged and has_changed}
        self._changed_at |= dict.fromkeys(moved | awaited, now)
        self._collected_after |= dict.fromkeys(moved, self._last_began)
        self._last = {channel.name: channel for channel in channels}
        self._last_total, self._last_began = total, began
        return {node for node, time in self._collected_after.items() if now <= time + _FRESH}

    def _outstanding(self, channels: Sequence[Channel], now: float) -> dict[str, int]:
        """By channel, the messages that it has yet to settle.

        A rejection is not counted, and leaves the deliveries ahead for good. So only a recent
        rise in their lead counts, until the channel's own figure has caught up.
        """
        self._balances = {
            each.name: self._balances.get(each.name) or deque([(now, 0)]) for each in channels
        }
        outstanding = {}
        for channel in channels:
            lead, recent = channel.delivered - channel.acknowledged, self._balances[channel.name]
            # Keep the leads in rising order, so that the first is the least of the recent ones.
            while recent and recent[-1][1] >= lead:
                recent.pop()
            recent.append((now, lead))
            while recent[0][0] < now - _REPORTED_WITHIN:
                recent.popleft()
            count = max(channel.unacknowledged, lead - max(0, recent[0][1]))
            outstanding[channel.name] = min(count, max(0, lead)) if channel.delivered else count
        return outstanding


def _counts(channel: Channel) -> tuple[int, int, int]:
    return channel.delivered, channel.acknowledged, channel.delivered_without_ack
