"""Translating KEDA's formulas from expr-lang, whose arithmetic and logic are spelt as ours are."""

import re

from ebbtide.model.trigger import Unsupported
from ebbtide.signals.formula.expression import MAX_LENGTH, parse
from ebbtide.support.text import quoted

_BY_KEY = re.compile(r"""\$env\[ ?(?:"([\w.-]+)"|'([\w.-]+)') ?\]""")
_ITEM = r"(?:[\w.]++|'[\w.-]++')"
_LIST = rf"\( ?\[ ?(?P<items>{_ITEM}(?: ?, ?{_ITEM})*+) ?\] ?"
_OF_A_LIST = re.compile(rf"\b(?P<function>sum|mean|min|max){_LIST}\)")
_COUNT = re.compile(rf"\bcount{_LIST}, ?(?:\{{(?P<braced>[^{{}}]*+)\}} ?|(?P<bare>[^(){{}}]*+))\)")
_FOREIGN = re.compile(r"""\?\?|\*\*|\^|\.\.|["'`]|\b(?:let|nil|in|if)\b""")


def translated(formula: str) -> str:
    text = " ".join(formula.split())
    if len(text) > MAX_LENGTH:
        raise Unsupported(f"its 'formula' is longer than {MAX_LENGTH} characters")
    # Quoted text is refused too, since our language would read it as a rule's name.
    if foreign := _FOREIGN.search(_BY_KEY.sub("name", text)):
        raise Unsupported(f"its 'formula' uses {quoted(foreign[0])}")
    text = _BY_KEY.sub(lambda found: f"'{found[1] or found[2]}'", text)
    text = _COUNT.sub(_counted, _OF_A_LIST.sub(_spread, text))
    text = re.sub(r"\bfloat ?\(", "(", text)
    try:
        parse(text)
    except ValueError as error:
        problem = re.sub(r" at column [0-9]+|;.*", "", str(error))
        raise Unsupported(f"its 'formula' {problem}") from None
    return text


def _items(call: re.Match[str]) -> list[str]:
    return [item.strip() for item in call["items"].split(",")]


def _spread(call: re.Match[str]) -> str:
    function, items = call["function"], _items(call)
    if function in ("min", "max"):
        return f"{function}({', '.join(items)})"
    total = f"({' + '.join(items)})"
    return total if function == "sum" else f"({total} / {len(items)})"


def _counted(call: re.Match[str]) -> str:
    """Rewrites count() as a sum of comparisons, each of which is 1 or 0."""
    condition = (call["braced"] or call["bare"] or "").strip()
    return f"({' + '.join(f'({condition})'.replace('#', item) for item in _items(call))})"
