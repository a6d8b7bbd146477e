"""Rules that are worked out from other rules."""

import math
from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from ebbtide.model.reading import Reading
from ebbtide.model.settings import SettingError
from ebbtide.model.signal import DerivedRule, Rule, SignalRule
from ebbtide.model.text import quoted


def with_derived(
    rules: Sequence[SignalRule], readings: Mapping[str, Reading]
) -> dict[str, Reading]:
    """Adds the reading of each derived rule that has none."""
    known = dict(readings)
    for rule in _in_order(rules):
        if rule.name not in known:
            known[rule.name] = rule.derive(known)
    return known


def enough(rule: SignalRule, rules: Sequence[SignalRule], maximum: int) -> float:
    """The reading beyond which the rule's proposal makes no difference."""
    target = rule.per_worker()
    if target is None or rule.name in _inputs(rules):
        return math.inf
    return max(float(target) * maximum, math.nextafter(rule.activation, math.inf))


def check_together(rules: Sequence[Rule]) -> None:
    """Raises `SettingError`, whose path starts at the key `rules`."""
    signals = [rule for rule in rules if isinstance(rule, SignalRule)]
    names, read = [rule.name for rule in signals], _inputs(signals)
    for index, rule in enumerate(rules):
        try:
            if isinstance(rule, DerivedRule):
                rule.check_inputs(names)
        except SettingError as error:
            raise SettingError(str(error), "rules", index, *error.path) from None
    for index, rule in enumerate(rules):
        if not isinstance(rule, SignalRule) or rule.per_worker() is not None:
            continue
        if rule.name not in read:  # Or a forgotten target would leave the pool at zero for ever.
            raise SettingError(
                "has no 'target'; add it, or read the rule in a formula", "rules", index
            )
        for key in ("activation", "fallback", "add_holds"):
            if key in rule.model_fields_set:
                raise SettingError(
                    "has no effect without 'target'; give it to the formula", "rules", index, key
                )
    try:
        _in_order(signals)
    except CycleError as error:
        circle = error.args[1][::-1]
        index = [rule.name for rule in rules].index(circle[0])
        raise SettingError(
            f"reads itself: {' reads '.join(map(quoted, circle))}", "rules", index
        ) from None


def _inputs(rules: Sequence[SignalRule]) -> set[str]:
    return {name for rule in rules if isinstance(rule, DerivedRule) for name in rule.inputs()}


def _in_order(rules: Sequence[SignalRule]) -> list[DerivedRule]:
    derived = {rule.name: rule for rule in rules if isinstance(rule, DerivedRule)}
    if not derived:
        return []
    order = TopologicalSorter({name: sorted(rule.inputs()) for name, rule in derived.items()})
    return [derived[name] for name in order.static_order() if name in derived]
