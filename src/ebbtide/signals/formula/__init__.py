"""The `formula` rule: arithmetic over the readings of other rules."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator

from ebbtide.model.reading import UNREAD, Reading, Unavailable, Value
from ebbtide.model.settings import SettingError, Text
from ebbtide.model.signal import DerivedRule
from ebbtide.model.trigger import FORMULA, Trigger
from ebbtide.signals.formula.expr_lang import translated
from ebbtide.signals.formula.expression import parse
from ebbtide.support.text import quoted, suggest

_parsed = lru_cache(maxsize=16_384)(parse)


def _expression(text: str) -> str:
    _parsed(text)
    return text


class _Missing(Exception):
    """Carries the formula's reading out of the evaluation."""


class FormulaRule(DerivedRule):
    """Computes a reading from the pool's other rules."""

    keda_triggers = (FORMULA,)
    safe_keys = "expression"

    expression: Annotated[Text, AfterValidator(_expression)]
    """This formula gives the reading. In "max(a, b) / 2", a and b are the names of other rules."""

    @classmethod
    def from_keda(cls, trigger: Trigger) -> Mapping[str, object]:
        return {
            "expression": translated(trigger.required("formula")),
            "target": trigger.target("target"),
            "activation": trigger.activation("activationTarget"),
        }

    def inputs(self) -> Collection[str]:
        return _parsed(self.expression).names

    def check_inputs(self, names: Collection[str]) -> None:
        bare = re.sub(r"'[^']*'|\"[^\"]*\"", " ", self.expression)
        for name in names:  # `redis-2` would quietly be two less than `redis`.
            if "-" in name and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", bare):
                message = f"may mean the rule {name} or a subtraction; write '{name}' in quotes"
                raise SettingError(f"{message}, or put spaces around the minus", "expression")
        for name in sorted(set(self.inputs()).difference(names)):
            advice = suggest(name, set(names) - {self.name})
            message = f"reads {quoted(name)}, and no rule with a reading has that name; {advice}"
            raise SettingError(message, "expression")

    def derive(self, readings: Mapping[str, Reading]) -> Reading:
        def look_up(name: str) -> float:
            if isinstance(reading := readings[name], Value):
                return reading.value
            raise _Missing(reading if reading is UNREAD else Unavailable(f"it needs rule {name}"))

        try:
            return Value(max(0.0, _parsed(self.expression).evaluate(look_up)))
        except _Missing as missing:
            result: Unavailable = missing.args[0]
            return result
        except ZeroDivisionError:
            return Unavailable("it divides by zero")
        except OverflowError:
            return Unavailable("its value is too large")
