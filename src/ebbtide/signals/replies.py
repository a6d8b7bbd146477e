"""Finding numbers in a reply: by a path in JSON, or by a selector in Prometheus's text format."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Annotated, Any

from pydantic import AfterValidator

from ebbtide.kube.quantity import parse_quantity
from ebbtide.model.errors import EbbtideError
from ebbtide.model.settings import Texts
from ebbtide.model.units import parse_decimal
from ebbtide.signals._common.patterns import check_patterns
from ebbtide.support.text import number, quoted, suggest

MAX_SERIES = 1000
"""The most series that one worker may have of a gauge that is read, whatever their labels."""

_STEP = re.compile(r"((?:\\.|[^.\\\[\]])*)(?:\[([^=\]]+)=([^\]]*)\])?(\.|\Z)")
_SELECTOR = re.compile(r"\s*([A-Za-z_:][\w:]*)\s*+(?:\{(.*)\})?\s*+", re.ASCII | re.DOTALL)
_MATCHER = re.compile(r"""\s*(\w+)\s*(=~|!~|!=|=)\s*("(?:\\.|[^"\\])*"|'[^']*')\s*(?:,\s*|\Z)""")


def amount(value: object, where: str) -> float:
    """Parses one amount. Each is checked before summing, or a -1 would pass for less work."""
    try:
        has_unit = isinstance(value, str) and value[-1:].isalpha()
        found = parse_quantity(value) if has_unit else float(parse_decimal(value))
    except ValueError:
        raise EbbtideError(f"{where} is {_kind(value)}, not a number") from None
    if not 0 <= found < math.inf:
        raise EbbtideError(f"{where} is {number(found)}, but must be finite and not negative")
    return found


class JsonPath:
    """A path such as queues.mail.depth, queues.0.depth, queues.*.depth, jobs[id=7].size, jobs.#"""

    def __init__(self, text: str) -> None:
        self._name = quoted(text)
        self._steps: list[str | tuple[str, str]] = []
        at, more = 0, True
        while more:
            step = _STEP.match(text, at)
            if not step or not (step[1] or step[2]):
                raise ValueError("is not a path; write one such as queues.mail.depth")
            self._steps += [step[1]] if step[1] else []
            self._steps += [(step[2], step[3])] if step[2] else []
            at, more = step.end(), bool(step[4])

    def total(self, document: Any, source: str = "the reply") -> float:
        """Sums the numbers at the path. `source` is the document's name in errors."""
        found = [document]
        for step in self._steps:
            found = [child for value in found for child in self._children(value, step, source)]
        if not found:
            raise EbbtideError(f"nothing in {source} matches {self._name}")
        return _total([amount(value, self._name) for value in found], self._name)

    def _children(self, value: Any, step: str | tuple[str, str], source: str) -> list[Any]:
        if not isinstance(value, dict | list):
            raise EbbtideError(f"{self._name} leads into {_kind(value)}, which has no parts")
        items = list(value.values()) if isinstance(value, dict) else value
        if isinstance(step, tuple):
            key, wanted = step
            named = (item for item in items if isinstance(item, dict) and key in item)
            return [item for item in named if _spelt(item[key]) == wanted]
        if step in ("*", "#"):
            return items if step == "*" else [len(items)]
        key = re.sub(r"\\(.)", r"\1", step)
        if isinstance(value, list):
            if key.isdecimal() and len(key) < 20 and int(key) < len(value):
                return [value[int(key)]]
            hint = f"it meets a list of {len(value)}"
        elif key in value:
            return [value[key]]
        else:
            hint = suggest(key, [name for name in list(value)[:100] if _is_plain(name)])
        raise EbbtideError(f"{source} has no {quoted(key)} for {self._name}; {hint}")


class MetricSelector:
    """A selector of Prometheus series, such as jobs_waiting{queue="mail",state!="done"}."""

    def __init__(self, text: str) -> None:
        self._name = quoted(text)
        problem = ValueError('is not a selector; write one such as jobs_waiting{queue="mail"}')
        if not (whole := _SELECTOR.fullmatch(text)):
            raise problem
        self._lines = re.compile(rf"^[ \t]*{whole[1]}[{{ \t].*", re.MULTILINE)
        family = re.sub("_(total|count|sum|bucket)$", "", whole[1])
        self._types = re.compile(rf"# TYPE ({whole[1]}|{family}) (\w+)")
        self._metric = whole[1]
        self._matchers: list[tuple[str, re.Pattern[str], bool]] = []
        at, inside = 0, (whole[2] or "").strip()
        while at < len(inside):
            if not (matcher := _MATCHER.match(inside, at)):
                raise problem
            label, operator, literal = matcher.groups()
            try:
                value = json.loads(literal) if literal[0] == '"' else literal[1:-1]
                pattern = re.compile(value if "~" in operator else re.escape(value), re.DOTALL)
            except (ValueError, re.error, OverflowError, RecursionError):
                raise ValueError(f"has a wrong escape or pattern for {quoted(label)}") from None
            self._matchers.append((label, pattern, operator[0] == "="))
            at = matcher.end()

    @property
    def patterns(self) -> list[str]:
        return [each.pattern for _, each, _ in self._matchers]

    def total(self, text: str) -> float:
        # Parse only this metric's lines: the parser is slow, and a page may have 100,000 others.
        return _total(self._amounts(self._lines.findall(text)), self._name)

    def gauges(self, text: str) -> list[float]:
        """The value of each series that matches. A gauge that only has a TYPE line has none."""
        types = dict(self._types.findall(text))
        own = types.pop(self._metric, None)
        if own == "counter" or (
            not own and {"counter", "histogram", "summary"} & {*types.values()}
        ):
            raise EbbtideError(f"{self._name} is a counter, which only grows; choose a gauge")
        lines = [line[0] for line in islice(self._lines.finditer(text), MAX_SERIES + 1)]
        if len(lines) > MAX_SERIES:
            raise EbbtideError(f"{quoted(self._metric)} has more than {MAX_SERIES:,} series")
        # A gauge with labels has no series until the worker first sets one.
        return [] if own == "gauge" and not lines else self._amounts(lines)

    def _amounts(self, lines: Sequence[str]) -> list[float]:
        from prometheus_client.parser import text_string_to_metric_families

        amounts = []
        for line in lines:
            try:
                (family,) = text_string_to_metric_families(line)
            except (ValueError, IndexError, OverflowError):
                raise EbbtideError(f"{quoted(line)} is not in Prometheus's format") from None
            sample = family.samples[0]
            if all(
                bool(pattern.fullmatch(sample.labels.get(label, ""))) == is_wanted
                for label, pattern, is_wanted in self._matchers
            ):
                # A summary's quantile is NaN while it has no recent observation.
                is_idle = "quantile" in sample.labels and str(sample.value) == "nan"
                amounts.append(0.0 if is_idle else amount(sample.value, self._name))
        if not amounts:
            lacks = "those labels" if lines else "that name"
            raise EbbtideError(f"nothing matches {self._name}: no series has {lacks}")
        return amounts


def _selectors(texts: tuple[str, ...]) -> tuple[str, ...]:
    for text in texts:
        MetricSelector(text)
    return texts


Selectors = Annotated[Texts, AfterValidator(_selectors)]


def check_simple(selectors: Iterable[str], key: str) -> None:
    """Refuses a selector with a pattern that a `Pool` resource may not have."""
    for text in selectors:
        check_patterns(MetricSelector(text).patterns, key)


def _total(amounts: list[float], where: str) -> float:
    if math.isinf(total := sum(amounts)):
        raise EbbtideError(f"the sum of {where} is too large")
    return total


def _spelt(value: object) -> str | None:
    if isinstance(value, dict | list):
        return None
    return value if isinstance(value, str) else json.dumps(value)


def _is_plain(name: str) -> bool:
    return len(name) <= 40 and name.isprintable()


def _kind(value: object) -> str:
    if isinstance(value, dict | list):
        return "a map" if isinstance(value, dict) else "a list"
    # Never truncate the text, since part of a secret would escape redaction.
    if isinstance(value, str):
        return quoted(value) if len(value) <= 60 else "a long text"
    return json.dumps(value)[:60]
