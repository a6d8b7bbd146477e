"""Asking a Kafka cluster for a consumer group's offsets."""

import errno
import os
import re
import time
from collections.abc import Sequence
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from ebbtide.model.errors import EbbtideError
from ebbtide.signals._blocking import OneThread
from ebbtide.signals._kafka import KafkaSource
from ebbtide.support import egress
from ebbtide.support.text import quoted

if TYPE_CHECKING:
    from confluent_kafka import KafkaError

T = TypeVar("T")

Partition = tuple[str, int]

_NOISE = re.compile(r" \(after \d+ms in state [^)]*\)")


class Offsets(NamedTuple):
    start: int
    committed: int
    """The committed offset, which is negative if there is no commit."""
    end: int

    @property
    def resumes(self) -> bool:
        """Whether consumers resume at the commit. Kafka resets one that is outside the log."""
        return self.start <= self.committed <= self.end


class OffsetReader:
    """Owns the Kafka client and its thread, and replaces the client after a failure."""

    def __init__(self, source: KafkaSource) -> None:
        self._source = source
        self._thread = OneThread()
        self._client: _Client | None = None

    async def offsets(
        self, group: str, topics: Sequence[str], ranges: Sequence[range]
    ) -> dict[Partition, Offsets]:
        # Give up before the read as a whole times out, so that the cause can be reported.
        deadline = time.monotonic() + self._source.timeout * 0.8
        return await self._thread.run(lambda: self._offsets(group, topics, ranges, deadline))

    async def close(self) -> None:
        await self._thread.run(self._disconnect)

    def _offsets(
        self, group: str, topics: Sequence[str], ranges: Sequence[range], deadline: float
    ) -> dict[Partition, Offsets]:
        from confluent_kafka import KafkaException

        while True:
            is_new = self._client is None
            try:
                self._client = self._client or _Client(self._source)
                return self._client.offsets(group, topics, ranges, deadline)
            except KafkaException as error:
                cause = _text(error.args[0])
            # Replace the client, since it backs off and reports each error only once in 30s.
            self._disconnect()
            # Try a new client once: the broker may only have closed an idle connection.
            if is_new or time.monotonic() >= deadline:
                raise EbbtideError(cause)

    def _disconnect(self) -> None:
        if client := self._client:
            self._client = None
            # Deleting the client joins its threads, so this must not run on the event loop.
            del client.admin


class _Client:
    """Owns a blocking admin client and its errors. A failed connection raises `KafkaException`."""

    def __init__(self, source: KafkaSource) -> None:
        from confluent_kafka.admin import AdminClient

        # A failed request only reports a timeout. The cause goes to the error callback.
        self._errors: list[KafkaError] = []
        self._deadline = 0.0
        options: dict[str, Any] = {**source.options(), "error_cb": self._errors.append}
        if egress.is_restricted():
            from ebbtide.signals._rdkafka import checking_client

            self.admin = checking_client(options)
        else:
            self.admin = AdminClient(options)

    def offsets(
        self, group: str, topics: Sequence[str], ranges: Sequence[range], deadline: float
    ) -> dict[Partition, Offsets]:
        self._deadline = deadline
        topics = topics or sorted({topic for topic, _ in self._commits(group, None)})
        if not topics:
            raise EbbtideError(
                f"the group {quoted(group)} has no commits; check it, or add 'topic'"
            )
        partitions = [each for topic in topics for each in self._partitions(topic, ranges)]
        # Read in this order, or a busy group's commit could seem to lie outside the log.
        starts = self._bounds(partitions, "earliest")
        commits = self._commits(group, partitions)
        ends = self._bounds(partitions, "latest")
        if unanswered := set(partitions) - commits.keys():
            raise EbbtideError(f"the broker says nothing of the group in {_name(min(unanswered))}")
        return {each: Offsets(starts[each], commits[each], ends[each]) for each in partitions}

    def _partitions(self, topic: str, ranges: Sequence[range]) -> list[Partition]:
        from confluent_kafka import KafkaError, KafkaException

        attempt_timeout = 0.25
        while True:
            timeout = min(attempt_timeout, self._left())
            try:
                found = self.admin.list_topics(topic, timeout).topics[topic]
                break
            except KafkaException as error:
                if error.args[0].code() not in (KafkaError._TRANSPORT, KafkaError._TIMED_OUT):
                    raise
                attempt_timeout *= 2
        if found.error:
            raise EbbtideError(f"cannot read the topic {quoted(topic)}: {_text(found.error)}")
        numbers = [n for n in found.partitions if not ranges or any(n in each for each in ranges)]
        if not numbers:
            raise EbbtideError(f"the topic {quoted(topic)} has no such partitions")
        return [(topic, number) for number in numbers]

    def _commits(self, group: str, partitions: list[Partition] | None) -> dict[Partition, int]:
        from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

        named = [TopicPartition(*each) for each in partitions] if partitions else None
        futures = self.admin.list_consumer_group_offsets(
            [ConsumerGroupTopicPartitions(group, named)], request_timeout=self._left() + 1
        )
        commits = {}
        for each in self._result(futures[group]).topic_partitions:
            partition = each.topic, each.partition
            if each.error:
                raise EbbtideError(f"no commit for {_name(partition)}: {_text(each.error)}")
            commits[partition] = each.offset
        return commits

    def _bounds(self, partitions: list[Partition], which: str) -> dict[Partition, int]:
        from confluent_kafka import TopicPartition
        from confluent_kafka.admin import OffsetSpec  # type: ignore[attr-defined]

        asked = {TopicPartition(*each): getattr(OffsetSpec, which)() for each in partitions}
        futures = self.admin.list_offsets(asked, request_timeout=self._left() + 1)
        bounds = {}
        for each, future in futures.items():
            bounds[each.topic, each.partition] = offset = self._result(future).offset
            if offset < 0:
                raise EbbtideError(f"{_name((each.topic, each.partition))} has no {which} offset")
        return bounds

    def _result(self, future: Future[T]) -> T:
        while not future.done():
            wait([future], min(self._left(), 0.05))
        return future.result()

    def _left(self) -> float:
        """The time until the deadline. Raises if it has passed, or if no broker can be used."""
        from confluent_kafka import KafkaError, KafkaException

        self.admin.poll(0)
        left = self._deadline - time.monotonic()
        down = KafkaError._ALL_BROKERS_DOWN
        all_down = any(error.code() == down for error in self._errors)
        refused = any(error.code() == KafkaError._AUTHENTICATION for error in self._errors)
        if left > 0 and not all_down and not refused:
            return left
        causes = [error for error in self._errors if error.code() != down]
        # Prefer a broker's refusal to a connection error, since it explains more.
        causes.sort(key=lambda error: error.code() in (KafkaError._TRANSPORT, KafkaError._RESOLVE))
        guess = (
            "close the connection; check 'tls' and 'sasl'" if all_down else "do not answer in time"
        )
        causes.append(KafkaError(KafkaError._TIMED_OUT, f"the brokers {guess}"))
        raise KafkaException(causes[0])


def _name(partition: Partition) -> str:
    return f"partition {partition[1]} of {quoted(partition[0])}"


def _text(error: "KafkaError") -> str:
    text = _NOISE.sub("", error.str()).removeprefix("Broker: ")
    if egress.is_restricted():  # The check on addresses can give librdkafka only an errno.
        return text.replace(os.strerror(errno.EACCES), str(egress.ForbiddenAddress("it")))
    return text
