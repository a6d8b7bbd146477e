"""What the `cpu` and `memory` rules share: the ready workers' usage, where 1 is one worker."""

from abc import abstractmethod
from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, ClassVar, Self

from pydantic import BeforeValidator, Field, WithJsonSchema

from ebbtide.kube.names import ObjectName
from ebbtide.kube.quantity import parse_quantity
from ebbtide.model.abilities import Metered
from ebbtide.model.backend import BackendSettings, Fleet, PoolOutline
from ebbtide.model.errors import EbbtideError
from ebbtide.model.profile import Profile
from ebbtide.model.reading import UNREAD, Reading, Unavailable, Value
from ebbtide.model.settings import SettingError
from ebbtide.model.signal import PolledRule, PoolWorkers, Signal, SignalContext
from ebbtide.model.trigger import Trigger, Unsupported
from ebbtide.model.units import Duration, Period, parse_decimal
from ebbtide.model.usage import Consumable, Meter, Usage, Use
from ebbtide.model.worker import Instance
from ebbtide.support.text import plural

_FIRST_MEASUREMENT = 180.0
"""The metrics API needs two of its rounds for a new pod. Until then, silence is no failure."""
_STEP = Decimal("0.0001")


def _share(value: object) -> float:
    text = str(value).strip()
    try:
        share = parse_decimal(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise ValueError("must be a share, such as 70% or 0.7") from None
    if share > 1 and not text.endswith("%"):
        raise ValueError(f"is a share; write {text}%, and any amount under 'of'")
    if not 0 <= share <= 1000:
        raise ValueError("must be from 0% to 100000%")
    return float(share.quantize(_STEP))


def _target(value: object) -> float:
    if not (share := _share(value)):
        raise ValueError("must be at least 0.01%")
    return share


_NUMBER_OR_TEXT = WithJsonSchema({"type": ["number", "string"], "minimum": 0})


def check_wakes(pool: PoolOutline) -> None:
    """Refuses a pool that only a measurement of its own workers could wake."""
    if pool.stays_at_zero:
        raise SettingError(
            "cannot wake the pool from zero, where there is nothing to measure; "
            "add 'min_replicas: 1', or a rule that sees work arrive"
        )


class UsageRule(PolledRule):
    resource: ClassVar[Consumable]
    reads_workers: ClassVar[bool] = True
    connects = False
    safe_keys = "target activation interval warmup container"

    target: Annotated[float, BeforeValidator(_target), _NUMBER_OR_TEXT] | None = None
    """Each worker should use this share of what it has, such as 70% or 0.7."""
    # `on` sets the real default. With a factory, the schema and the manual do not claim it is 0.
    activation: Annotated[float, BeforeValidator(_share), _NUMBER_OR_TEXT] = Field(
        default_factory=float
    )
    """The rule proposes no workers while all of them together use no more than this share. The
    default is the target."""
    interval: Period = 5.0
    """This much time passes between two reads."""
    warmup: Duration = 10.0
    """A worker is not measured for this long after it starts."""
    container: ObjectName | None = None
    """In a pod, only this container is measured. By default all of them are."""

    @abstractmethod
    def stated(self) -> float | None:
        """The cores or mebibytes that the rule itself takes as 100%."""

    @abstractmethod
    def allotted(self, profile: Profile | None) -> float | None:
        """The cores or mebibytes that count as 100% when the backend does not say."""

    @classmethod
    @abstractmethod
    def spelt(cls, quantity: float) -> object:
        """Formats cores or bytes as a value for `of`."""

    @classmethod
    def from_keda(cls, trigger: Trigger) -> Mapping[str, object]:
        # Before KEDA 2.18 the type could be in the metadata, and then came first.
        metric_type = trigger.metric_type()
        metric_type = trigger.text("type") or metric_type
        if metric_type == "Utilization":
            keys: dict[str, object] = {"target": f"{trigger.target('value'):g}%"}
        elif metric_type == "AverageValue":
            try:
                amount = parse_quantity(trigger.required("value"))
            except SettingError:
                raise
            except ValueError as error:
                raise SettingError(str(error), "value") from None
            keys = {"target": "100%", "of": cls.spelt(amount)}
        else:
            raise Unsupported("its 'metricType' is neither Utilization nor AverageValue")
        if not trigger.min_replicas:
            trigger.warn("value", "can keep several workers from zero while no trigger is active")
        # In KEDA, the HPA reads these triggers, at its own pace and with no fallback.
        return {
            **keys,
            "container": trigger.text("containerName"),
            "interval": "15s",
            "fallback": None,
        }

    def check_pool(self, pool: PoolOutline) -> None:
        check_wakes(pool)

    def on(self, backend: BackendSettings) -> Self:
        # Even an idle worker uses something, so an activation of 0 would never reach zero workers.
        if "activation" in self.model_fields_set or self.target is None:
            return self
        return self.model_copy(update={"activation": self.target})

    def source(self) -> str:
        return self.model_dump_json(exclude={"name", "activation", "fallback", "add_holds"})

    def open(self, context: SignalContext) -> Signal:
        return _UsageSignal(self, context)


class _UsageSignal:
    """Owns the meter of the pool's fleet, and remembers whether a worker has been ready."""

    def __init__(self, rule: UsageRule, context: SignalContext) -> None:
        self._rule = rule
        self._context = context
        self._meter: tuple[Fleet, Meter] | None = None
        self._was_ready = False

    async def read(self) -> Reading:
        if self._context.pool_workers is None:
            return Unavailable("only a pool's own rules can measure its workers")
        pool_workers = self._context.pool_workers()
        meter = self._meter_of(pool_workers.fleet)
        if pool_workers.ready:
            self._was_ready = True
            return self._reading(pool_workers, await meter.read(pool_workers.ready))
        if not pool_workers.desired:
            self._was_ready = False
            return Value(0)
        return Unavailable("no worker is ready") if self._was_ready else UNREAD

    async def close(self) -> None:
        """A meter keeps nothing open."""

    def _meter_of(self, fleet: Fleet) -> Meter:
        if self._meter is None or self._meter[0] is not fleet:
            if not isinstance(fleet, Metered):
                raise EbbtideError("the pool's backend has no workers that it can measure")
            self._meter = fleet, fleet.meter(self._rule.resource, self._rule.container)
        return self._meter[1]

    def _reading(self, pool_workers: PoolWorkers, usage: Usage) -> Reading:
        every = [
            self._share(each, usage.workers.get(each.name), pool_workers)
            for each in pool_workers.ready
        ]
        shares = [each for each in every if not isinstance(each, Unavailable)]
        failure = next((e for e in every if isinstance(e, Unavailable) and e is not UNREAD), None)
        target, missing = self._rule.target, len(every) - len(shares)
        if not shares or (missing and target is None):
            return failure or UNREAD

        # Leave out a rollout's extra workers, which would raise the count and so the surge.
        size = min(len(every), _without_surge(pool_workers, usage) or len(every))
        total = round(sum(shares) * min(1, size / len(shares)), 3)
        if missing and target:
            # An unmeasured worker keeps its place but adds no more: others may still carry its
            # load.
            total = max(total, round(min(total + missing * target, size * target), 4))
        why = f", as {failure.cause}" if failure else " yet"
        note = f"it keeps a place for {plural(missing, 'worker')} not measured{why}"
        return Value(total, note if missing else None)

    def _share(
        self, worker: Instance, use: Use | Unavailable | None, pool_workers: PoolWorkers
    ) -> float | Unavailable:
        rule, started = self._rule, worker.restarted_at or worker.started_at
        if isinstance(use, Unavailable):
            return use if self._context.clock.now() > started + _FIRST_MEASUREMENT else UNREAD
        if use is None:
            return UNREAD
        whole = rule.stated() or use.allotted or rule.allotted(pool_workers.profile)
        if not isinstance(whole, float | int):
            cause = whole.cause if whole else f"no profile gives the workers' {rule.resource}"
            raise EbbtideError(f"{cause}; add that, or give the rule 'of'")
        return use.amount / whole if use.since >= started + rule.warmup else UNREAD


def _without_surge(pool_workers: PoolWorkers, usage: Usage) -> int | None:
    updating = len({each.revision for each in pool_workers.ready}) > 1
    return usage.replicas or (pool_workers.desired if updating else None)
