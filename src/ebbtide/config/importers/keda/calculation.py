"""A ScaledJob's `multipleScalersCalculation`, as a formula over the triggers' readings.

KEDA combines only the triggers that are active. An inactive or failing one reads 0 here.
"""

import re
from collections.abc import Sequence

from ebbtide.model.units import MAX_COUNT
from ebbtide.support.text import number

KEY = "multipleScalersCalculation"
MODES = ("max", "min", "avg", "sum")
_MOST_TRIGGERS = 25
_MOST_CHARACTERS = 2000


def differs(mode: str, targets: Sequence[float]) -> bool:
    """Whether KEDA's count can differ from the largest proposal."""
    return len(set(targets) if mode == "max" else targets) > 1


def fits(mode: str, rules: Sequence[str], targets: Sequence[float]) -> bool:
    """Whether the formula is within a rule's limits, even after duplicate names are numbered."""
    if len(rules) > _MOST_TRIGGERS:
        return False
    longest = expression(mode, [f"{name}-99" for name in rules], targets, MAX_COUNT)
    return len(longest) <= _MOST_CHARACTERS


def expression(mode: str, rules: Sequence[str], targets: Sequence[float], most: int) -> str:
    """`most` is the most jobs that KEDA lets one trigger ask for."""
    names = [_spelt(name) for name in rules]
    jobs = [f"{name} / {number(target)}" for name, target in zip(names, targets, strict=True)]
    if mode == "sum":
        return " + ".join(jobs)
    if mode == "avg":
        total = " + ".join(f"min({each}, {most})" for each in jobs)
        return f"({total}) / max(1, {' + '.join(f'({name} > 0)' for name in names)})"
    # KEDA follows the first trigger with the extreme reading, which need not ask for the most.
    choices = []
    for index, name in enumerate(names[:-1]):
        later = names[index + 1 :]
        if mode == "max":
            wins = " and ".join(f"{name} >= {each}" for each in later)
        else:
            wins = " and ".join([name, *(f"(not {each} or {name} <= {each})" for each in later)])
        choices.append(f"{wins} ? {jobs[index]}")
    return " : ".join([*choices, jobs[-1]])


def _spelt(name: str) -> str:
    is_word = re.fullmatch(r"[A-Za-z_]\w*", name) and name not in ("and", "or", "not")
    return name if is_word else f"'{name}'"
