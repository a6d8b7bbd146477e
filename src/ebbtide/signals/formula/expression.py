"""The language of formulas. Every value is a finite float, and nothing can loop or call out."""

import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from ebbtide.support.text import quoted, suggest

MAX_LENGTH = 2000
MAX_DEPTH = 32

Lookup = Callable[[str], float]
Evaluate = Callable[[Lookup], float]

_TOKEN = re.compile(
    r"""\s*+(?:
        (?P<number>(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?)
      | (?P<word>[A-Za-z_][A-Za-z0-9_]*+)
      | (?P<quoted>'[^']++'|"[^"]++")
      | (?P<symbol>[<>=!]=|&&|\|\||\S)
    )""",
    re.VERBOSE,
)
_SYNONYMS = {"&&": "and", "||": "or", "!": "not"}
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_SUMS = {"+": operator.add, "-": operator.sub}
_PRODUCTS = {"*": operator.mul, "/": operator.truediv, "%": operator.mod}
_OF_ONE: dict[str, Callable[[float], float]] = {"abs": abs, "ceil": math.ceil, "floor": math.floor}
_OF_MANY = {"min": min, "max": max}


class Expression(NamedTuple):
    names: frozenset[str]
    evaluate: Evaluate
    """Raises `ArithmeticError`, or what the lookup raises. A branch not taken looks nothing up."""


class _Token(NamedTuple):
    kind: str
    text: str
    column: int


def parse(text: str) -> Expression:
    """Parses a formula. A `ValueError`'s message is worded to follow the key's name."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"is longer than {MAX_LENGTH} characters; split it into two formulas")
    parser = _Parser(text)
    evaluate = parser.whole()
    return Expression(frozenset(parser.names), evaluate)


def _finite(value: float) -> float:
    if not math.isfinite(value):
        raise OverflowError
    # Round off float error: 0.1 + 0.2 is slightly above 0.3, which could cost a worker.
    return float(f"{value:.15g}") if abs(value) < 1e15 else float(value)


class _Parser:
    """A recursive-descent parser, which owns the remaining tokens and limits the nesting depth."""

    def __init__(self, text: str) -> None:
        self.names: set[str] = set()
        self._depth = 0
        self._tokens = [_Token("end", "", len(text) + 1)]
        for match in reversed(list(_TOKEN.finditer(text.rstrip()))):
            kind = match.lastgroup or ""
            word = _SYNONYMS.get(match[kind], match[kind])
            is_keyword = word in _SYNONYMS.values()
            self._tokens.append(
                _Token("symbol" if is_keyword else kind, word, match.start(kind) + 1)
            )

    def whole(self) -> Evaluate:
        evaluate = self._choice()
        self._expect("", "an operator")
        return evaluate

    def _choice(self) -> Evaluate:
        condition = self._logic("or", any, lambda: self._logic("and", all, self._negation))
        if not self._take("?"):
            return condition
        then = self._nested(self._choice)
        self._expect(":", "':'")
        otherwise = self._nested(self._choice)
        return lambda look: then(look) if condition(look) else otherwise(look)

    def _logic(
        self, word: str, combine: Callable[..., bool], operand: Callable[[], Evaluate]
    ) -> Evaluate:
        parts = [operand()]
        while self._take(word):
            parts.append(operand())
        if len(parts) == 1:
            return parts[0]
        return lambda look: float(combine(part(look) for part in parts))

    def _negation(self) -> Evaluate:
        if not self._take("not"):
            return self._comparison()
        inner = self._nested(self._negation)
        return lambda look: float(not inner(look))

    def _comparison(self) -> Evaluate:
        left = self._sum()
        if not (symbol := self._take(*_COMPARISONS)):
            return left
        right, compare = self._sum(), _COMPARISONS[symbol]
        if self._take(*_COMPARISONS):
            raise ValueError("has two comparisons in a row; join them with 'and'")
        return lambda look: float(compare(left(look), right(look)))

    def _sum(self) -> Evaluate:
        return self._chain(_SUMS, lambda: self._chain(_PRODUCTS, self._signed))

    def _chain(
        self,
        operators: Mapping[str, Callable[[float, float], float]],
        operand: Callable[[], Evaluate],
    ) -> Evaluate:
        first, rest = operand(), []
        while symbol := self._take(*operators):
            rest.append((operators[symbol], operand()))

        def evaluate(look: Lookup) -> float:
            value = first(look)
            for apply, each in rest:
                if not math.isfinite(value := apply(value, each(look))):
                    raise OverflowError
            return _finite(value)

        return evaluate if rest else first

    def _signed(self) -> Evaluate:
        if not self._take("-"):
            return self._atom()
        inner = self._nested(self._signed)
        return lambda look: -inner(look)

    def _atom(self) -> Evaluate:
        if self._take("("):
            inner = self._nested(self._choice)
            self._expect(")", "')'")
            return inner
        if self._tokens[-1].kind in ("symbol", "end"):
            raise self._unexpected("a number, a rule's name or '('")
        token = self._tokens.pop()
        if token.kind == "number":
            if not math.isfinite(number := float(token.text)):
                raise ValueError(f"has a number that is too large at column {token.column}")
            return lambda look: number
        if token.kind == "word" and self._take("("):
            return self._call(token.text)
        self.names.add(name := token.text if token.kind == "word" else token.text[1:-1])
        return lambda look: look(name)

    def _call(self, name: str) -> Evaluate:
        if name not in (known := [*_OF_MANY, *_OF_ONE]):
            raise ValueError(f"has an unknown function {quoted(name)}; {suggest(name, known)}")
        arguments = [self._nested(self._choice)]
        while self._take(","):
            arguments.append(self._nested(self._choice))
        self._expect(")", "',' or ')'")
        if name in _OF_MANY:
            return lambda look: _OF_MANY[name](each(look) for each in arguments)
        if arguments[1:]:
            raise ValueError(f"gives {name} several values; give it one")
        return lambda look: float(_OF_ONE[name](arguments[0](look)))

    def _nested(self, parse: Callable[[], Evaluate]) -> Evaluate:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise ValueError(f"is nested more than {MAX_DEPTH} deep; split it into two formulas")
        evaluate = parse()
        self._depth -= 1
        return evaluate

    def _take(self, *symbols: str) -> str | None:
        token = self._tokens[-1]
        return self._tokens.pop().text if token.kind == "symbol" and token.text in symbols else None

    def _expect(self, text: str, wanted: str) -> None:
        if self._tokens[-1].text != text:
            raise self._unexpected(wanted)
        self._tokens.pop()

    def _unexpected(self, wanted: str) -> ValueError:
        token = self._tokens[-1]
        found = f"has {quoted(token.text)} at column {token.column}" if token.text else "ends"
        return ValueError(f"{found} where it needs {wanted}")
