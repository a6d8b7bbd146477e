"""Telling which of a lag's offsets hold a message.

A transaction's marker, an aborted message and a message that compaction has removed each leave an
offset that no consumer is given. Many consumers never commit past those, so a lag that counted them
would never reach 0. Only a fetch shows which offsets are messages.
"""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ebbtide.signals._common.blocking import OneThread
from ebbtide.signals.kafka.connection import KafkaSource, Partition

if TYPE_CHECKING:
    from confluent_kafka import Consumer

MAX_COUNTED = 100
"""A partition's messages are counted if they lie within this many offsets of the first."""
_BUSY_READS = 3
"""A partition that has lagged and grown at this many reads in a row is not fetched from."""
_REFUSAL_LASTS = 60.0
"""The wait after a refused fetch, since the broker logs each one."""
_OPTIONS = {
    # The consumer is given its partitions and never commits, so the group does not notice it.
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
    # By default the client would fetch 64 MiB ahead, and wait half a second at a partition's end.
    "max.partition.fetch.bytes": 2**16,
    "queued.max.messages.kbytes": 1024,
    "queued.min.messages": MAX_COUNTED,
    "fetch.queue.backoff.ms": 10,
    "fetch.wait.max.ms": 10,
}


@dataclass(frozen=True, slots=True)
class _Backlog:
    """What is known of one partition's lag: its offsets, and which of them hold messages."""

    offsets: range
    known_until: int
    messages: tuple[int, ...] = ()
    """The offsets of all the messages before `known_until`."""
    busy_reads: int = 0

    @property
    def unknown(self) -> range:
        return range(self.known_until, self.offsets.stop)

    @property
    def size(self) -> int:
        """An offset that has not been fetched counts as a message, so this is never too low."""
        return len(self.messages) + len(self.unknown)

    @property
    def needs_fetch(self) -> bool:
        is_large = self.messages and self.size > MAX_COUNTED
        return bool(self.unknown) and not is_large and self.busy_reads < _BUSY_READS

    def moved_to(self, offsets: range) -> "_Backlog":
        # The group has been rewound, or the log truncated, so what was known may be wrong.
        if offsets.start < self.offsets.start or offsets.stop < self.known_until:
            return _Backlog(offsets, offsets.start)
        is_busy = self.size > 0 and offsets.stop > self.offsets.stop
        return _Backlog(
            offsets,
            max(self.known_until, offsets.start),
            tuple(offset for offset in self.messages if offset >= offsets.start),
            self.busy_reads + 1 if is_busy else 0,
        )

    def fetched_to(self, offset: int, *, is_message: bool) -> "_Backlog":
        """The backlog once a fetch has found nothing before a message, or before the log's end."""
        if is_message and offset in self.unknown:
            return replace(self, known_until=offset + 1, messages=(*self.messages, offset))
        return replace(self, known_until=max(self.known_until, min(offset, self.offsets.stop)))


class MessageCounter:
    """Owns each partition's backlog, and the consumer that fetches from it, with its thread."""

    def __init__(self, source: KafkaSource, group: str, isolation_level: str) -> None:
        self._source = source
        # The client insists on a group, and this is one that the login may describe.
        self._options = {**_OPTIONS, "group.id": group, "isolation.level": isolation_level}
        self._thread = OneThread()
        self._consumer: Consumer | None = None
        self._backlogs: dict[Partition, _Backlog] = {}
        self._refused_at: dict[str, float] = {}

    async def count(self, lags: Mapping[Partition, range], deadline: float) -> list[int]:
        """The number of messages in each range of offsets, or more if that cannot be found out."""
        self._backlogs = {
            partition: self._backlogs[partition].moved_to(offsets)
            if partition in self._backlogs
            else _Backlog(offsets, offsets.start)
            for partition, offsets in lags.items()
        }
        wanted = {
            partition: backlog
            for partition, backlog in self._backlogs.items()
            if backlog.needs_fetch and not self._is_refused(partition[0])
        }
        if wanted:
            self._backlogs |= await self._thread.run(lambda: self._fetch(wanted, deadline))
        return [backlog.size for backlog in self._backlogs.values()]

    def refused_topic(self) -> str | None:
        """A topic that lags, and whose messages the login may not read."""
        lagging = (topic for (topic, _), backlog in self._backlogs.items() if backlog.unknown)
        return next(filter(self._is_refused, lagging), None)

    async def close(self) -> None:
        await self._thread.finish(self._disconnect)

    def _is_refused(self, topic: str) -> bool:
        return time.monotonic() < self._refused_at.get(topic, -math.inf) + _REFUSAL_LASTS

    def _fetch(
        self, wanted: Mapping[Partition, _Backlog], deadline: float
    ) -> dict[Partition, _Backlog]:
        """Fetches as far as it can by the deadline. A broker's failure leaves offsets unknown."""
        from confluent_kafka import Consumer, KafkaError, TopicPartition

        if self._consumer is None:
            self._consumer = self._source.client(Consumer, self._options)
        consumer, backlogs, pending = self._consumer, dict(wanted), set(wanted)
        try:
            consumer.assign([TopicPartition(*each, wanted[each].known_until) for each in wanted])
            while pending and (left := deadline - time.monotonic()) > 0:
                event = consumer.poll(left)
                if event is None or (at := (event.topic(), event.partition())) not in pending:
                    continue
                error, offset = event.error(), event.offset() or 0
                if error is None or error.code() == KafkaError._PARTITION_EOF:
                    backlogs[at] = backlogs[at].fetched_to(offset, is_message=error is None)
                elif error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                    self._refused_at[at[0]] = time.monotonic()
                if error is not None or not backlogs[at].needs_fetch:
                    pending.remove(at)
                    consumer.incremental_unassign([TopicPartition(*at)])
        finally:
            # Replace a client that has failed, since it backs off and reports an error only once.
            if any(backlog.needs_fetch for backlog in backlogs.values()):
                self._disconnect()
        return backlogs

    def _disconnect(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer is not None:
            consumer.close()
