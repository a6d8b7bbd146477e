"""Asking a Kafka cluster for a consumer group's offsets."""

import errno
import os
import re
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from ebbtide.model.errors import EbbtideError
from ebbtide.signals._common.blocking import OneThread
from ebbtide.signals.kafka.connection import KafkaSource, Partition
from ebbtide.support import egress
from ebbtide.support.text import quoted

if TYPE_CHECKING:
    from confluent_kafka import KafkaError

T = TypeVar("T")

_PASSING_ERRORS = (
    *("_TRANSPORT", "_TIMED_OUT", "_WAIT_COORD"),
    *("NOT_COORDINATOR", "COORDINATOR_NOT_AVAILABLE", "COORDINATOR_LOAD_IN_PROGRESS"),
)
_RETRY_PAUSE = 0.05
_SEARCHED_IN_A_SECOND = 1000
_NEVER = 3600.0
"""The longest timeout that librdkafka allows. It aborts the whole process if a request to a group's
coordinator times out and the coordinator is found afterwards, so the client is closed instead."""
_NOISE = re.compile(r" \(after \d+ms in state [^)]*\)")


class Offsets(NamedTuple):
    start: int
    committed: int
    """The committed offset, which is negative if there is no commit."""
    stable_end: int
    """Where the oldest open transaction begins, or else the end."""
    end: int

    @property
    def resumes(self) -> bool:
        """Whether consumers resume at the commit. Kafka resets one that is outside the log."""
        return self.start <= self.committed <= self.end


class OffsetReader:
    """Owns the Kafka client and its thread, and the topics that the group is known to read.

    It replaces the client after a failure.
    """

    def __init__(
        self, source: KafkaSource, group: str, topics: Sequence[str], ranges: Sequence[range]
    ) -> None:
        self._source = source
        self._group = group
        self._named_topics = topics
        self._ranges = ranges
        self._found_topics: set[str] = set()
        self._thread = OneThread()
        self._client: _Client | None = None

    async def offsets(self, deadline: float) -> dict[Partition, Offsets]:
        """The result is empty if no topic is named, and none is known to be the group's."""
        return await self._thread.run(lambda: self._offsets(deadline))

    async def close(self) -> None:
        await self._thread.run(self._disconnect)

    def _offsets(self, deadline: float) -> dict[Partition, Offsets]:
        from confluent_kafka import KafkaException

        while True:
            is_new = self._client is None
            try:
                self._client = self._client or _Client(self._source, self._group)
                self._client.deadline = deadline
                partitions = self._partitions(self._client)
                return self._client.offsets(partitions) if partitions else {}
            except KafkaException as error:
                cause = _text(error.args[0])
            # Replace the client, since it backs off and reports each error only once in 30s.
            self._disconnect()
            # Try a new client once: the broker may only have closed an idle connection.
            if is_new or time.monotonic() >= deadline:
                raise EbbtideError(cause)

    def _partitions(self, client: "_Client") -> list[Partition]:
        if not self._named_topics:
            # Remember the topics until running consumers show others, since Kafka drops the commits
            # of a group that has slept for long.
            topics = client.assigned_topics() or self._found_topics
            topics = topics | client.committed_topics()
            found = [
                (topic, number) for topic in sorted(topics) for number in client.numbers(topic)
            ]
            self._found_topics = {topic for topic, _ in found}
            return found
        partitions = []
        for topic in self._named_topics:
            if not (numbers := client.numbers(topic)):
                raise EbbtideError(f"the topic {quoted(topic)} does not exist")
            if self._ranges:
                numbers = [n for n in numbers if any(n in each for each in self._ranges)]
            if not numbers:
                raise EbbtideError(f"the topic {quoted(topic)} has no such partitions")
            partitions += [(topic, number) for number in numbers]
        return partitions

    def _disconnect(self) -> None:
        if client := self._client:
            self._client = None
            # Deleting the client joins its threads, so this must not run on the event loop.
            del client.admin
            client.consumer.close()


class _Client:
    """Owns two blocking clients and their errors. A failed connection raises `KafkaException`.

    Commits are read by a consumer that never joins the group. The admin client's call for that
    crashes the whole process if the group's coordinator has moved.
    """

    def __init__(self, source: KafkaSource, group: str) -> None:
        from confluent_kafka import Consumer
        from confluent_kafka.admin import AdminClient

        # A failed request only reports a timeout. The cause goes to the error callback.
        self._errors: list[KafkaError] = []
        self._group = group
        self._committed_topics: set[str] = set()
        self._search_at = 0.0
        self.deadline = 0.0
        self.admin = source.client(AdminClient, {"error_cb": self._errors.append})
        # With read_committed, a read of the commits would wait for open transactions.
        options = {"enable.auto.commit": False, "isolation.level": "read_uncommitted"}
        self.consumer = source.client(Consumer, {"group.id": group, **options})

    def offsets(self, partitions: list[Partition]) -> dict[Partition, Offsets]:
        # Read in this order, or a busy group's commit could seem to lie outside the log.
        starts = self._bounds(partitions, "earliest")
        commits = self._commits(partitions)
        stable_ends = self._bounds(partitions, "latest", "READ_COMMITTED")
        ends = self._bounds(partitions, "latest")
        if unanswered := set(partitions) - commits.keys():
            raise EbbtideError(f"the broker says nothing of the group in {_name(min(unanswered))}")
        return {
            each: Offsets(starts[each], commits[each], stable_ends[each], ends[each])
            for each in partitions
        }

    def committed_topics(self) -> set[str]:
        """This asks about every partition in the cluster, so a large one is searched less often."""
        if time.monotonic() >= self._search_at:
            topics = self._patiently(lambda timeout: self.admin.list_topics(None, timeout)).topics
            every = [(name, number) for name in topics for number in topics[name].partitions]
            commits = self._commits(every) if every else {}
            self._committed_topics = {topic for (topic, _), at in commits.items() if at >= 0}
            self._search_at = time.monotonic() + len(every) // _SEARCHED_IN_A_SECOND
        return self._committed_topics

    def assigned_topics(self) -> set[str]:
        """The topics of the group's running consumers. During a rebalance there are none."""
        from confluent_kafka import ConsumerGroupState, KafkaError, KafkaException

        group = self._group
        futures = self.admin.describe_consumer_groups([group], request_timeout=_NEVER)
        try:
            described = self._result(futures[group])
        except KafkaException as error:
            if error.args[0].code() != KafkaError.GROUP_ID_NOT_FOUND:
                raise
            return set()
        members = described.members if described.state == ConsumerGroupState.STABLE else ()
        return {each.topic for member in members for each in member.assignment.topic_partitions}

    def numbers(self, topic: str) -> Collection[int]:
        """The numbers of the topic's partitions. A topic that does not exist has none."""
        from confluent_kafka import KafkaError

        found = self._patiently(partial(self.admin.list_topics, topic)).topics[topic]
        if found.error and found.error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
            raise EbbtideError(f"cannot read the topic {quoted(topic)}: {_text(found.error)}")
        return list(found.partitions)

    def _patiently(self, ask: Callable[[float], T]) -> T:
        """Repeats a call with ever longer timeouts, so that an error is noticed in between."""
        from confluent_kafka import KafkaException

        timeout = 0.25
        while True:
            left = self._left()
            try:
                return ask(min(timeout, left))
            except KafkaException as error:
                if error.args[0].name() not in _PASSING_ERRORS:
                    raise
            time.sleep(_RETRY_PAUSE)
            timeout = min(2 * timeout, left)

    def _commits(self, partitions: list[Partition]) -> dict[Partition, int]:
        from confluent_kafka import KafkaException, TopicPartition

        def ask(timeout: float) -> list[TopicPartition]:
            # A refusal to name the group's coordinator comes only as an event.
            if (event := self.consumer.poll(0)) is not None:
                raise KafkaException(event.error())
            return self.consumer.committed([TopicPartition(*each) for each in partitions], timeout)

        commits = {}
        for each in self._patiently(ask):
            partition = each.topic, each.partition
            if each.error:
                raise EbbtideError(f"no commit for {_name(partition)}: {_text(each.error)}")
            commits[partition] = each.offset
        return commits

    def _bounds(
        self, partitions: list[Partition], which: str, isolation: str = "READ_UNCOMMITTED"
    ) -> dict[Partition, int]:
        from confluent_kafka import IsolationLevel, TopicPartition
        from confluent_kafka.admin import OffsetSpec  # type: ignore[attr-defined]

        asked = {TopicPartition(*each): getattr(OffsetSpec, which)() for each in partitions}
        futures = self.admin.list_offsets(
            asked, isolation_level=IsolationLevel[isolation], request_timeout=self._left() + 1
        )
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
        left = self.deadline - time.monotonic()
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
