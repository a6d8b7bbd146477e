"""The `event` rule: a number that is pushed to the controller."""

from ebbtide.model.reading import Reading, Value
from ebbtide.model.signal import Signal, SignalContext, TargetRule
from ebbtide.model.units import Period


class EventRule(TargetRule):
    """Reads the value last pushed to the event that has the rule's name."""

    ttl: Period | None = None
    """The reading returns to 0 this long after the last push."""

    def open(self, context: SignalContext) -> Signal:
        return _EventSignal(self, context)

    def source(self) -> str:
        return self.model_dump_json(include={"type", "name", "ttl"})


class _EventSignal:
    def __init__(self, rule: EventRule, context: SignalContext) -> None:
        self._rule = rule
        self._context = context
        self._stop_listening = context.events.listen(rule.name, rule.ttl, context.changed)

    async def read(self) -> Reading:
        event = self._context.events.latest(self._rule.name)
        if event is None or self._rule.ttl is None:
            return Value(event.value if event else 0)
        left = event.at + self._rule.ttl - self._context.clock.wall()
        return Value(event.value, valid_for=left) if left > 0 else Value(0)

    async def close(self) -> None:
        self._stop_listening()
