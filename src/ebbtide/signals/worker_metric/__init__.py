"""The `worker_metric` rule: a gauge that each of the pool's own workers publishes."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import ClassVar, Literal, Self

from pydantic import model_validator

from ebbtide.model.backend import Fleet, PoolOutline
from ebbtide.model.reading import UNREAD, Reading, Unavailable, Value
from ebbtide.model.settings import SettingError
from ebbtide.model.signal import Activity, HoldProbe, Signal, SignalContext
from ebbtide.model.worker import Instance
from ebbtide.signals._common.usage import check_wakes
from ebbtide.signals.replies import MetricSelector, Selectors, check_simple
from ebbtide.signals.worker_metric.scraping import NotListening, ScrapedSource, Scraper
from ebbtide.support.text import plural

_STARTUP = 180.0
"""For this long after its start, a worker whose port has never been open is still starting."""
_DIGITS = 9
"""A sum is rounded, or three workers at a target of 0.8 would propose a fourth."""
_COMBINE: Mapping[str, Callable[[Sequence[float]], float]] = {"sum": sum, "mean": fmean, "max": max}


class WorkerMetricRule(ScrapedSource):
    """Reads the sum of a gauge over the ready workers, from their own Prometheus endpoints."""

    reads_workers: ClassVar[bool] = True
    safe_keys = "metric combine busy"

    metric: Selectors = ()
    """The rule reads the series that match this selector, such as jobs{queue="mail"}, or a list."""
    combine: Literal["sum", "mean", "max"] = "sum"
    """This combines one worker's series into one value. The workers' values are always summed."""
    busy: Selectors = ()
    """A worker has a hold while a series that matches this selector, or list, is above 0."""

    @model_validator(mode="after")
    def _reads_something(self) -> Self:
        if not self.metric and (self.target or not self.busy):
            raise ValueError("has no 'metric'; add a selector such as jobs_waiting")
        if {"true", "false"} & set(map(str.lower, self.busy)):
            raise SettingError(
                "must name the gauge of work in progress, as in jobs_running", "busy"
            )
        return self

    def check_confined(self) -> None:
        super().check_confined()
        check_simple(self.metric, "metric")
        check_simple(self.busy, "busy")

    def check_pool(self, pool: PoolOutline) -> None:
        check_wakes(pool)

    def only_finds_holds(self) -> bool:
        return not self.metric

    def source(self) -> str:
        # A worker that does not answer is given the target, and each has the timeout.
        return f"{super().source()} {self.target} {self.timeout}"

    def open(self, context: SignalContext) -> Signal:
        return _MetricSignal(self, context)

    def open_probe(self) -> HoldProbe | None:
        return _MetricProbe(self) if self.busy else None


def _scraper(rule: WorkerMetricRule, texts: Sequence[str], combine: str) -> Scraper:
    selectors = [MetricSelector(text) for text in texts]

    def parse(page: str) -> float:
        return _COMBINE[combine](
            [value for each in selectors for value in each.gauges(page)] or [0]
        )

    return Scraper(rule, parse)


class _MetricSignal:
    """Owns the last value of each ready worker that has ever given one."""

    def __init__(self, rule: WorkerMetricRule, context: SignalContext) -> None:
        self._rule = rule
        self._context = context
        self._scraper = _scraper(rule, rule.metric, rule.combine)
        self._last: dict[str, float] = {}

    async def read(self) -> Reading:
        if self._context.pool_workers is None:
            return Unavailable("only a pool's own rules can measure its workers")
        pool = self._context.pool_workers()
        if not self._rule.metric or not (pool.ready or pool.desired):
            self._last = {}
            return Value(0)
        if not pool.ready:
            return Unavailable("no worker is ready") if self._last else UNREAD

        answers = await self._scraper.scrape(pool.ready)
        self._last = {w.uid: self._last[w.uid] for w in pool.ready if w.uid in self._last}
        values: list[float] = []
        silent: dict[Instance, Unavailable] = {}
        for worker, answer in zip(pool.ready, answers, strict=True):
            if not isinstance(answer, Unavailable):
                values.append(answer)
                self._last[worker.uid] = answer
            elif not self._is_starting(worker, answer):
                silent[worker] = Unavailable(f"{worker.name}: {answer.cause}")
        if not silent:
            return Value(round(sum(values), _DIGITS)) if values else UNREAD
        failure, target = next(iter(silent.values())), self._rule.target
        if not values or target is None:
            return failure

        # A worker may be silent because it is overloaded, so it counts as at least fully used.
        # That is only a guess, so it can keep workers but never add one.
        guessed = sum(max(target, self._last.get(worker.uid, 0)) for worker in silent)
        total = max(sum(values), min(sum(values) + guessed, pool.desired * target))
        note = f"it keeps a place for {plural(len(silent), 'worker')} not measured"
        return Value(round(total, _DIGITS), f"{note} ({failure.cause})")

    async def close(self) -> None:
        """Nothing stays open between reads."""

    def _is_starting(self, worker: Instance, failure: Unavailable) -> bool:
        """A worker without a readiness probe is ready at once, before it has opened its port."""
        age = self._context.clock.now() - (worker.restarted_at or worker.launched_at)
        return isinstance(failure, NotListening) and worker.uid not in self._last and age < _STARTUP


class _MetricProbe:
    """Only a worker that answers with 0 in every series is idle."""

    finishes_on_sigterm = False

    def __init__(self, rule: WorkerMetricRule) -> None:
        self.name = rule.name
        self.source = rule.model_dump_json(include={"busy", "path", "port", "token", "headers"})
        self.interval = rule.interval
        self.timeout = rule.read_timeout()
        self._scraper = _scraper(rule, rule.busy, "max")
        self._detail = f"{' or '.join(rule.busy)} is above 0"

    async def poll(self, workers: Sequence[Instance], fleet: Fleet) -> Mapping[str, Activity]:
        answers = await self._scraper.scrape(workers)
        return {each.name: self._activity(a) for each, a in zip(workers, answers, strict=True)}

    async def close(self) -> None:
        """Nothing stays open between polls."""

    def _activity(self, answer: float | Unavailable) -> Activity:
        if isinstance(answer, Unavailable):
            return answer
        return self._detail if answer else None
