"""`service.replicas` and `service.replica_policy`."""

from typing import NamedTuple

from ebbtide.config.importers.building import Value, seconds
from ebbtide.config.importers.skypilot import keys, values
from ebbtide.config.importers.skypilot.rules import WrittenRule, read_rules
from ebbtide.config.importers.skypilot.section import Section, read_value
from ebbtide.config.importers.skypilot.values import Accelerator
from ebbtide.config.rules import MAX_RULES
from ebbtide.config.tree import Map, Part, to_data
from ebbtide.model.units import MAX_COUNT, parse_count, parse_duration
from ebbtide.support.text import number

_UPSCALE_DELAY = 300.0
_DOWNSCALE_DELAY = 1200.0
_QPS_WINDOW = 60.0

_TARGET = "target_qps_per_replica"


class Policy(NamedTuple):
    keys: dict[str, Value]
    most: int
    """The most replicas at any time of day."""


def read_policy(service: Section, accelerator: Accelerator | None) -> Policy:
    given = [key for key in ("replica_policy", "replicas", "workers") if service.has(key)]
    for key in given[1:]:
        service.report(key, f"cannot go with {given[0]!r}; keep one of them")
    policy = service.section("replica_policy", keys.POLICY, keys.POLICY_IGNORED)
    rules = read_rules(policy)
    if len(rules) > MAX_RULES:
        policy.report("autoscaling_rules", f"has more than {MAX_RULES} rules; remove some")
        rules = []
    if service.has("replica_policy"):
        minimum, maximum = _bounds(policy, rules)
    else:
        minimum = maximum = service.value(given[0], parse_count, 1) if given else 1

    # SkyPilot adds these after its bounds, and Ebbtide its spares before them.
    extra = policy.value("num_overprovision", parse_count, 0)
    if maximum + extra > MAX_COUNT:
        policy.report("num_overprovision", f"makes more than {MAX_COUNT} replicas; lower it")
        extra = 0
    most = max([maximum, *(rule.maximum or 0 for rule in rules)]) + extra
    if most == 0:
        service.warn(given[0], "allows no replica, so every request will fail; raise the count")
    return Policy(
        {
            "min_replicas": minimum + extra,
            "max_replicas": maximum + extra,
            "spare_replicas": extra or None,
            _TARGET: _target(policy, accelerator),
            "qps_window": seconds(_QPS_WINDOW),
            "upscale_delay": _delay(policy, "upscale_delay_seconds", _UPSCALE_DELAY),
            "downscale_delay": _delay(policy, "downscale_delay_seconds", _DOWNSCALE_DELAY),
            "rules": [rule.raised(extra) for rule in rules] or None,
        },
        most,
    )


def _delay(policy: Section, key: str, default: float) -> str:
    return seconds(policy.value(key, parse_duration, default))


def _bounds(policy: Section, rules: list[WrittenRule]) -> tuple[int, int]:
    minimum = policy.value("min_replicas", parse_count, None) if policy.has("min_replicas") else 0
    maximum = policy.value("max_replicas", parse_count, None)
    # A rule with a maximum of its own does not need the pool's.
    scheduled = [rule for rule in rules if rule.minimum and rule.maximum is None]
    if not policy.has("max_replicas"):
        if policy.has(_TARGET):
            policy.missing("max_replicas", f"add it, since {_TARGET!r} sets no limit")
        elif any(rule.type not in ("cron", None) for rule in rules):
            policy.missing("max_replicas", "add it, since only cron rules set a limit themselves")
        return minimum or 0, max([minimum or 0, *(rule.minimum or 0 for rule in scheduled)])
    if minimum is None or maximum is None:
        return 0, maximum or 1
    if maximum < minimum:
        policy.report("max_replicas", "is below 'min_replicas'; raise it, or lower the minimum")
        return minimum, minimum
    listed = policy.get("autoscaling_rules")
    can_scale = policy.has(_TARGET) or (listed and to_data(listed.node) != [])
    if maximum != minimum and not can_scale and policy.is_sound():
        fix = f"add {_TARGET!r} or 'autoscaling_rules', or make them equal"
        policy.report("max_replicas", f"differs from 'min_replicas', but nothing scales; {fix}")
    for rule in scheduled:
        if (rule.minimum or 0) > maximum:
            message = f"'min_replicas' is above the policy's 'max_replicas', so {maximum} will run"
            policy.context.problems.warn(rule.node.entries["min_replicas"].at, message)
    return minimum, maximum


def _target(policy: Section, accelerator: Accelerator | None) -> float | None:
    part = policy.get(_TARGET)
    if part is None or not isinstance(part.node, Map):
        return policy.value(_TARGET, values.rate, None)
    if not part.node.entries:
        policy.report(_TARGET, "is empty; write a number")
    rates = {
        name.upper(): rate
        for name, entry in part.node.entries.items()
        if (rate := read_value(Part.under(name, entry), values.rate, policy.context))
    }
    if not rates:
        return None
    names = [str(accelerator).upper(), accelerator.name.upper()] if accelerator else []
    name = next((name for name in names if name in rates), None)
    rate = rates[name] if name else min(rates.values())
    if len(rates) > 1 or not name:
        which = f"the one for {name}" if name else "the lowest"
        policy.warn(_TARGET, f"is one number for all replicas here: {number(rate)}, {which}")
    return rate
