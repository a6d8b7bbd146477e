"""An HPA's `behavior`, and KEDA's cooldown, as delays and steps."""

from typing import NamedTuple

from ebbtide.config.importers.building import Value, seconds
from ebbtide.config.importers.fields import ObjectFields
from ebbtide.model.units import MAX_SECONDS, parse_count, parse_number

_COOLDOWN = 300.0
_DOWNSCALE_WINDOW = 300.0

# The API server writes these into every `behavior` that has none of its own.
_USUAL_RISE = {("Pods", "4", "15"), ("Percent", "100", "15")}
_USUAL_FALL = {("Percent", "100", "15")}

_WINDOW = "stabilizationWindowSeconds"


def parse_seconds(text: str) -> float:
    if (count := parse_number(text)) > MAX_SECONDS:
        raise ValueError(f"is too large; write at most {MAX_SECONDS}")
    return count


class _Step(NamedTuple):
    workers: int
    period: float


class Pace(NamedTuple):
    keys: dict[str, Value]
    may_shrink: bool


class Cooldown(NamedTuple):
    """Where KEDA's wait before zero is written, and the counts that it may apply to."""

    spec: ObjectFields
    key: str
    minimum: int
    maximum: int
    """The most that readings can ask for, since no delay applies to a schedule."""


def read_pace(behavior: ObjectFields, cooldown: Cooldown | None = None) -> Pace:
    up, down = behavior.map("scaleUp"), behavior.map("scaleDown")
    choices = [
        each.choice("selectPolicy", ("Max", "Min", "Disabled"), "Max") for each in (up, down)
    ]
    if choices[0] == "Disabled":
        up.warn("selectPolicy", "is ignored: the pool may grow; lower 'max_replicas' to stop that")
    if choices[1] == "Disabled":
        down.warn("selectPolicy", "becomes a rule that is always unavailable, to keep the count")
    rise, fall = _step(up, choices[0], _USUAL_RISE), _step(down, choices[1], _USUAL_FALL)
    period = max((step.period for step in (rise, fall) if step), default=0)
    if period and not (rise and fall and rise.period == fall.period):
        slowest = up if rise and rise.period == period else down
        slowest.warn("policies", f"now keeps changes in both directions {seconds(period)} apart")
    delay = up.value(_WINDOW, parse_seconds, 0.0)
    window = down.value(_WINDOW, parse_seconds, _DOWNSCALE_WINDOW)
    keys: dict[str, Value] = {
        "upscale_delay": seconds(delay) if delay else None,
        "downscale_delay": seconds(_with_cooldown(window, down, cooldown) if cooldown else window),
        "max_upscale_step": rise.workers if rise else None,
        "max_downscale_step": fall.workers if fall else None,
        "step_interval": seconds(period) if period else None,
    }
    return Pace(keys, may_shrink=choices[1] != "Disabled")


def _with_cooldown(window: float, down: ObjectFields, cooldown: Cooldown) -> float:
    """KEDA's cooldown governs the step to zero, and the HPA's window all the others."""
    spec, key, minimum, maximum = cooldown
    wait = spec.value(key, parse_seconds, _COOLDOWN)
    delay = window if minimum else max(wait, window if maximum > 1 else 0)
    becomes = f"'downscale_delay' is {seconds(delay)}"
    if spec.get(key) and wait != delay:
        if minimum:
            spec.warn(key, f"is only for going to zero; {becomes}, the HPA's window")
        else:
            spec.warn(key, f"is shorter than the HPA's window, so {becomes}")
    if down.get(_WINDOW) and window != delay:
        down.warn(_WINDOW, f"gives way to the cooldown, so {becomes}")
    return delay


def _step(direction: ObjectFields, choice: str, usual: set[tuple[str, str, str]]) -> _Step | None:
    direction.ignore({"tolerance": "there is no tolerance band"})
    policies = direction.maps("policies")
    written = {tuple(map(each.required, ("type", "value", "periodSeconds"))) for each in policies}
    if written == usual and choice != "Min":
        return None
    steps = []
    for policy in policies:
        step = _Step(
            policy.value("value", parse_count, 1), policy.value("periodSeconds", parse_seconds, 1.0)
        )
        if policy.choice("type", ("Pods", "Percent"), "Pods") == "Pods":
            steps.append(step)
        else:
            policy.checker.problems.warn(
                policy.part.at, "this policy is ignored: a step is a count here, not a percentage"
            )
    if choice == "Disabled" or not steps:
        return None
    if choice == "Max" and len(steps) < len(policies):
        direction.warn("policies", "sets no limit here, as its percentage could exceed its count")
        return None
    pick = min if choice == "Min" else max
    return pick(steps, key=lambda step: step.workers / (step.period or 1))
