"""Syntax errors in the user's terms. None quotes the file: the line may hold a secret."""

import re
import unicodedata
from collections.abc import Iterable

from ebbtide.model.text import closest

STRAY_IN_BRACES = (
    "this is not 'key: value'; inside { }, quote a value that has a comma, and put a space "
    "after each ':'"
)
NO_TAGS = "tags are not supported; remove it, or put the value in quotes"

_STAR = 'a value that starts with * is an alias; put it in quotes, as in "*/5 * * * *"'
_CURLY = "curly quotes do not quote; write straight ones (\" or ')"
_INDENT = "line it up with the keys beside it"
_CURLY_QUOTE = re.compile("[\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb]")
_DASHES = ("\u2013 ", "\u2014 ", "\u2022 ")
_INVISIBLE = re.compile("[\u00a0\u00ad\u2000-\u200b\u200e\u200f\u2028-\u202f\u2060\u3000\ufeff]")
_STARRED_VALUE = re.compile(r"(?<=[:,-] )\*(?![A-Za-z_])")
_UNSPACED_KEY = re.compile(f":{_INVISIBLE.pattern}")
_FOREIGN_LINES = (
    (re.compile(r"(?m)^[ \t]*+(//|/\*)"), "this is not a comment; start one with '#'"),
    (re.compile(r"(?m)^(```)"), "this is a Markdown fence; remove it, and the closing one"),
    (re.compile(r"(?m)^(<<<<<<<) "), "this marks a merge conflict; resolve it"),
)

# By a phrase of the parser's own message. The first that matches is used.
_CAUSES = {
    "escape": "this is not a valid escape; double the backslash, or use single quotes",
    "cannot start any token": "a value cannot start with this character; put it in quotes",
    "mapping values are not allowed": (
        f"unexpected ':'; quote a value that contains ': ', or if this is a key, {_INDENT}"
    ),
    "sequence entries are not allowed": "a list cannot start here; begin it on a new line",
    "scanning an alias": _STAR,
    "scanning an anchor": "a value that starts with & is an anchor; put it in quotes",
    " tag": NO_TAGS,
    "block scalar": "text after | or > starts on the next line, evenly indented; or use quotes",
    "directive": "this directive is not supported; remove the line",
    "<block end>": (
        f"this does not fit what is above it; {_INDENT}, or if it is part of a value, "
        "quote the whole value"
    ),
    "node content": "a value is missing here; write one, or remove the extra ',' or bracket",
    "document start": "this is outside the map that begins the file; check indents and brackets",
}


def for_syntax(error: Exception, text: str, reached: int) -> tuple[int, str]:
    """The index of the mistake in the text, and the message."""
    said = f"{getattr(error, 'context', '')} {getattr(error, 'problem', '')}"
    index = min(getattr(getattr(error, "problem_mark", None), "index", reached), len(text))
    opened = getattr(getattr(error, "context_mark", None), "index", index)
    if "quoted scalar" in said and "escape" not in said:
        return opened, "this quote is never closed; add the closing one"
    if "simple key" in said:
        found = _in_line(text, opened) or _in_lines_above(text, opened)
        return found or (opened, "this is not 'key: value'; add ': ' after a key")
    if text[index - 1 : index + 1] == "${":
        return index - 1, 'inside { } or [ ] a variable needs quotes; write "${NAME}"'
    if found := _in_line(text, index) or _in_lines_above(text, index):
        return found
    if "expected ',' or" in said:
        closing = "}" if "flow mapping" in said else "]"
        if index == len(text):
            return opened, f"this bracket is never closed; add the '{closing}'"
        line = text.count("\n", 0, opened) + 1
        return index, (
            f"expected ',' or the '{closing}' for the bracket on line {line}; add it, or quote "
            "the value"
        )
    cause = next((cause for phrase, cause in _CAUSES.items() if phrase in said), None)
    return index, cause or "this is not valid YAML or JSON; check its quotes and brackets"


def _in_line(text: str, index: int) -> tuple[int, str] | None:
    """The parser often stumbles a few characters after the real mistake."""
    start = text.rfind("\n", 0, index) + 1
    line = text[start : index + 1]
    if match := _INVISIBLE.search(line):
        return start + match.start(), _invisible(match[0])
    if match := _CURLY_QUOTE.search(line):
        return start + match.start(), _CURLY
    if match := _STARRED_VALUE.search(line):
        return start + match.start(), _STAR
    # Within brackets, as in JSON, tabs are allowed.
    if "\t" in line and not text.lstrip().startswith("{"):
        return start + line.index("\t"), "YAML does not allow a tab here; use spaces"
    return None


def _in_lines_above(text: str, index: int) -> tuple[int, str] | None:
    """A line that fails to be 'key: value' is read as text, which runs on into the next."""
    above = text[: text.rfind("\n", 0, index) + 1].rstrip().rfind("\n") + 1
    if match := _UNSPACED_KEY.search(text, above, index):
        return match.end() - 1, _invisible(match[0][-1])
    for pattern, message in _FOREIGN_LINES:
        if match := pattern.search(text, above, index + 8):
            return match.start(1), message
    return None


def for_alias(name: str, anchors: Iterable[str]) -> str:
    if not name[:1].isalpha():
        return _STAR
    close = closest(name, anchors)
    fix = f"did you mean {'*' + close!r}?" if close else "define it above, or quote the value"
    return f"this alias has no anchor before it; {fix}"


def for_lookalikes(unquoted: str) -> tuple[int, str] | None:
    """Text pasted from a page or a document parses, but not as it looks."""
    if match := _INVISIBLE.search(unquoted):
        return match.start(), _invisible(match[0])
    if _CURLY_QUOTE.match(unquoted):
        return 0, _CURLY
    if unquoted.startswith(_DASHES):
        return 0, "this is a typographic dash or bullet; start a list item with a plain '-'"
    return None


def _invisible(character: str) -> str:
    name = unicodedata.name(character).lower()
    return (
        f"there is an invisible character here (U+{ord(character):04X}, {name}); "
        "remove it, or type a plain space"
    )
