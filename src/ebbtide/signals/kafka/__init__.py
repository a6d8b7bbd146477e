"""The `kafka` rule: a consumer group's lag."""

import math
import re
import time
from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, model_validator

from ebbtide.model.flow import Flow
from ebbtide.model.reading import Reading, Value
from ebbtide.model.settings import Flag, SettingError, Text, Texts
from ebbtide.model.signal import Signal, SignalContext
from ebbtide.model.trigger import Trigger
from ebbtide.signals._triggers.kafka import kafka_keys
from ebbtide.signals.kafka.connection import KafkaSource, Partition, split
from ebbtide.signals.kafka.flow import GroupProgress
from ebbtide.signals.kafka.messages import MessageCounter
from ebbtide.signals.kafka.offsets import OffsetReader, Offsets
from ebbtide.support.text import plural, quoted

_TOPIC = re.compile(r"[A-Za-z0-9._-]{1,249}")
_RANGE = re.compile(r"([0-9]{1,9})(?: *- *([0-9]{1,9}))?")


def _topics(texts: tuple[str, ...]) -> tuple[str, ...]:
    if not all(map(_TOPIC.fullmatch, names := split(texts))):
        raise ValueError("is not a topic's name; use letters, digits, '.', '_' and '-'")
    return names


def _range(text: str) -> range:
    match = _RANGE.fullmatch(text)
    if not (numbers := match and range(int(match[1]), int(match[2] or match[1]) + 1)):
        raise ValueError("must be numbers or ranges, such as [0, 4-7]")
    return numbers


def _ranges(texts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(text for text in split(texts) if _range(text))


class KafkaRule(KafkaSource):
    """Reads the messages that a Kafka consumer group has yet to commit."""

    keda_triggers: ClassVar[tuple[str, ...]] = ("kafka", "apache-kafka")
    shows_flow: ClassVar[bool] = True
    safe_keys = "group topic partitions offset_reset isolation_level await_commit cap"

    group: Text
    """The rule reads the lag of this consumer group."""
    topic: Annotated[Texts, AfterValidator(_topics)] = ()
    """The lag is summed over these topics. By default they are those that the group reads."""
    partitions: Annotated[Texts, AfterValidator(_ranges)] = ()
    """Only these partitions count, such as [0, 4-7]. By default all do."""
    offset_reset: Literal["latest", "earliest"] = "latest"
    """The consumers begin here in a partition without a commit. It is their auto.offset.reset."""
    isolation_level: Literal["read_committed", "read_uncommitted"] = "read_committed"
    """With 'read_uncommitted', the messages of open and aborted transactions count too."""
    await_commit: Flag = True
    """With 'latest', a consumer stays until every partition has a commit, so nothing is skipped."""
    cap: Literal["partitions", "lagging", "none"] = "partitions"
    """The rule proposes no more workers than there are partitions, or partitions with a lag."""

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not self.group.strip():
            raise SettingError("is empty; write the consumers' group.id", "group")
        if self.partitions and not self.topic:
            raise SettingError("needs to know of what; add 'topic'", "partitions")
        return self

    @classmethod
    def from_keda(cls, trigger: Trigger) -> Mapping[str, object]:
        return kafka_keys(trigger)

    def source(self) -> str:
        # The cap depends on the target and activation, and the client's deadline on the timeout.
        return f"{super().source()} {self.target} {self.activation} {self.timeout}"

    def open(self, context: SignalContext) -> Signal:
        self.require_variables()
        return _KafkaSignal(self, context)


class _KafkaSignal:
    """Owns the two clients, and the first end offset seen in each partition without a commit."""

    def __init__(self, rule: KafkaRule, context: SignalContext) -> None:
        self._rule = rule
        self._context = context
        self._progress = GroupProgress(rule.group)
        ranges = [_range(text) for text in rule.partitions]
        self._reader = OffsetReader(rule, rule.group, rule.topic, ranges)
        self._counter = MessageCounter(rule, rule.group, rule.isolation_level)
        self._first_ends: dict[Partition, int] = {}

    async def read(self) -> Reading:
        rule = self._rule
        # Give up before the read as a whole times out, so that the cause can be reported.
        deadline = time.monotonic() + rule.timeout * 0.8
        least_active = math.floor(rule.activation) + 1
        if not (offsets := await self._reader.offsets(deadline)):
            return Value(
                least_active,
                f"the group {quoted(rule.group)} has no commits, so a consumer runs to show which "
                "topics it reads; if this lasts, check 'group' or add 'topic'",
                flow=self._flow({}, [], None),
            )
        self._first_ends = {
            partition: min(self._end(each), self._first_ends.get(partition, each.end))
            for partition, each in offsets.items()
            if not each.resumes
        }
        unread = {
            partition: range(self._position(partition, each), self._end(each))
            for partition, each in offsets.items()
        }
        lags = await self._counter.count(unread, deadline)
        lag: float = sum(lags)
        notes = []
        if self._first_ends:
            note = f"the group has no usable commit in {plural(len(self._first_ends), 'partition')}"
            if rule.offset_reset == "earliest":
                notes.append(f"{note}, so all that is kept there counts")
            elif rule.await_commit:
                lag = max(lag, least_active)
                notes.append(f"{note}, so a consumer stays")
            else:
                notes.append(f"{note}, so what arrives there while no consumer runs is skipped")
        if not lag and any(self._end(each) < each.end for each in offsets.values()):
            notes.append("the messages from an open transaction onwards count once it has ended")
        if topic := self._counter.refused_topic():
            notes.append(
                f"the login may not read {quoted(topic)}, so transactions' markers count as "
                "messages; if it has transactions, grant Read on it"
            )

        most = max(sum(map(bool, lags)), 1) if rule.cap == "lagging" else len(lags)
        if rule.cap != "none" and (share := rule.per_worker()):
            limit = float(most * share)
            if limit <= rule.activation:  # Such a cap would keep the pool at zero whatever the lag.
                limit = rule.activation + 1
            if lag > limit:
                notes.append(f"the lag is {lag}, but is capped for {plural(most, 'partition')}")
                lag = limit
        flow = self._flow(unread, lags, None if rule.cap == "none" else most)
        return Value(lag, "; ".join(notes) or None, flow=flow)

    async def close(self) -> None:
        await self._counter.close()
        await self._reader.close()

    def _flow(
        self, unread: Mapping[Partition, range], lags: Sequence[int], most: int | None
    ) -> Flow | None:
        if not self._context.wants_flow():
            return None
        return self._progress.flow(unread, lags, most, self._context.clock.now())

    def _end(self, offsets: Offsets) -> int:
        """The offset up to which consumers are given messages."""
        return offsets.stable_end if self._rule.isolation_level == "read_committed" else offsets.end

    def _position(self, partition: Partition, offsets: Offsets) -> int:
        """The offset from which a partition's lag is counted."""
        if offsets.resumes:
            return offsets.committed
        if self._rule.offset_reset == "earliest":
            return offsets.start
        # New messages must wake a consumer, or the group would never get its first commit.
        return max(self._first_ends[partition], offsets.start)
