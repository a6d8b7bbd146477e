"""Label selectors, and the field selectors that a write is checked against."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from ebbtide.kube.resources import Json
from ebbtide.support.text import quoted

_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = r"[a-z0-9](?:[a-z0-9-]*[a-z0-9])?"
_KEY = re.compile(rf"(?:(?=[^/]{{1,253}}/){_DNS_LABEL}(?:\.{_DNS_LABEL})*/)?{_NAME}")
_VALUE = re.compile(f"(?:{_NAME})?")
_INTEGER = re.compile("[0-9]{1,18}")
_WORD = r"[^ !=<>(),]"
_TERM = re.compile(
    rf"! ?(?P<absent>{_WORD}+)"
    rf"|(?P<key>{_WORD}+)(?: ?(?P<sign>==|!=|[=<>]) ?(?P<value>{_WORD}*)"
    r"| (?P<word>in|notin) ?\((?P<values>[^()]*)\))?"
)
_COMMA = re.compile(r",(?![^()]*\))")
_SIGNS = {"=": "In", "==": "In", "!=": "NotIn", ">": "Gt", "<": "Lt"}
_FIELD = re.compile(r"([^!=,]+)(!=|==|=)((?:\\.|[^,])*)")
_LONGEST = 8192


class Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        if value is None or not _INTEGER.fullmatch(value):
            return False
        bound = int(self.values[0])
        return int(value) > bound if self.operator == "Gt" else int(value) < bound

    def __str__(self) -> str:
        if not self.values:
            return self.key if self.operator == "Exists" else f"!{self.key}"
        if len(self.values) > 1:
            return f"{self.key} {self.operator.lower()} ({','.join(self.values)})"
        sign = next(sign for sign, operator in _SIGNS.items() if operator == self.operator)
        return f"{self.key}{sign}{self.values[0]}"


@dataclass(frozen=True, slots=True)
class Selector:
    requirements: tuple[Requirement, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        if len(text) > _LONGEST:
            raise ValueError(f"is too long; write at most {_LONGEST} characters")
        text = " ".join(text.split())
        return cls._sorted(_parse(term.strip()) for term in _COMMA.split(text)) if text else cls()

    @classmethod
    def of(cls, labels: Mapping[str, str]) -> Self:
        return cls.from_spec({"matchLabels": labels})

    @classmethod
    def from_spec(cls, spec: Mapping[str, Any]) -> Self:
        """Builds a selector from the `matchLabels` and `matchExpressions` of a workload."""
        labels = spec.get("matchLabels") or {}
        found = [Requirement(key, "In", (value,)) for key, value in labels.items()]
        for each in spec.get("matchExpressions") or ():
            operator, values = each.get("operator"), tuple(sorted(set(each.get("values") or ())))
            allowed = ("In", "NotIn") if values else ("Exists", "DoesNotExist")
            if not each.get("key") or operator not in allowed:
                raise ValueError(
                    "needs a key in each expression, and In or NotIn with values,"
                    " or Exists or DoesNotExist without"
                )
            found.append(Requirement(each["key"], operator, values))
        return cls._sorted(found)

    @classmethod
    def _sorted(cls, requirements: Iterable[Requirement]) -> Self:
        return cls(tuple(sorted(set(requirements))))

    def matches(self, labels: Mapping[str, str] | None) -> bool:
        return all(each.matches(labels or {}) for each in self.requirements)

    def __str__(self) -> str:
        return ",".join(map(str, self.requirements))


def _parse(term: str) -> Requirement:
    match = _TERM.fullmatch(term)
    if not match:
        raise ValueError("must be a label selector, such as app=web,tier in (gpu,cpu),!canary")
    key = match["absent"] or match["key"]
    if match["sign"]:
        operator, values = _SIGNS[match["sign"]], {match["value"]}
    elif match["word"]:
        operator = "In" if match["word"] == "in" else "NotIn"
        values = {value.strip() for value in match["values"].split(",")}
    else:
        operator, values = "DoesNotExist" if match["absent"] else "Exists", set()

    if not _KEY.fullmatch(key):
        raise ValueError(f"has the label {quoted(key)}; write one such as app or example.com/tier")
    for value in sorted(values):
        if operator in ("Gt", "Lt") and not _INTEGER.fullmatch(value):
            raise ValueError(f"compares with {quoted(value)}; write a whole number, such as 4")
        if not _VALUE.fullmatch(value):
            raise ValueError(
                f"has the value {quoted(value)}; write up to 63 letters and digits,"
                " with -, _ or . only between them"
            )
    return Requirement(key, operator, tuple(sorted(values)))


def has_fields(item: Json, fields: str | None) -> bool:
    """Whether an object satisfies a field selector, such as `status.phase!=Failed`."""
    for path, sign, wanted in _FIELD.findall(fields or ""):
        value: Any = item
        for key in path.strip().split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if value is None:
            spellings = ["", "false", "0"]  # The server leaves out a field at its zero value.
        else:
            spellings = [str(value).lower() if isinstance(value, bool) else str(value)]
        if (re.sub(r"\\(.)", r"\1", wanted) in spellings) == (sign == "!="):
            return False
    return True
