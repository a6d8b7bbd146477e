"""Explains syntax errors. No message quotes the file, since the line may hold a secret."""

import re
import unicodedata
from collections.abc import Iterable

import yaml

from ebbtide.support.text import closest

STRAY_IN_BRACES = (
    "this is not 'key: value'; inside { }, quote a value that has a comma, and put a space "
    "after each ':'"
)
MAX_DEPTH = 32
TOO_DEEP = f"this is nested more than {MAX_DEPTH} levels deep; flatten it"
NO_TAGS = "tags are not supported; remove it, or put the value in quotes"

_STAR = 'a value that starts with * is an alias; put it in quotes, as in "*/5 * * * *"'
_CURLY = "curly quotes do not quote; write straight ones (\" or ')"
_INDENT = "line it up with the keys beside it"
_CURLY_QUOTE = re.compile("[\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb]")
_DASHES = ("\u2013 ", "\u2014 ", "\u2022 ")
_INVISIBLE = re.compile("[\u00a0\u00ad\u2000-\u200b\u200e\u200f\u2028-\u202f\u2060\u3000\ufeff]")
_STARRED_VALUE = re.compile(r"(?<=[:,-] )\*(?![A-Za-z_])")
_QUOTED = re.compile(r"""'(?:[^']|'')*+'|"(?:[^"\\]|\\.)*+["]""", re.DOTALL)
_DEEP = re.compile(r"[\[{]{8}")
_UNSPACED_KEY = re.compile(f":{_INVISIBLE.pattern}")
_FOREIGN_LINES = (
    (re.compile(r"(?m)^[ \t]*+(//|/\*)"), "this is not a comment; start one with '#'"),
    (re.compile(r"(?m)^(```)"), "this is a Markdown fence; remove it, and the closing one"),
    (re.compile(r"(?m)^(<<<<<<<) "), "this marks a merge conflict; resolve it"),
)

_NOT_A_PAIR = "this is not 'key: value'; add ': ' after a key"
_BLOCK = "text after | or > starts on the next line, evenly indented; or use quotes"
_RESERVED = "a value cannot start with this character; put it in quotes"
# The messages are keyed by the first character that the parser could not read.
_BAD_TOKENS = {
    ":": f"unexpected ':'; quote a value that contains ': ', or if this is a key, {_INDENT}",
    "-": "a list cannot start here; begin it on a new line",
    "*": _STAR,
    "&": "a value that starts with & is an anchor; put it in quotes",
    "!": NO_TAGS,
    "|": _BLOCK,
    ">": _BLOCK,
}


def for_syntax(error: yaml.MarkedYAMLError, text: str) -> tuple[int, str]:
    """Gives the index of the mistake in the text, and the message.

    The error has two marks: where the parser failed, and where what it was reading began.
    """
    index = min(error.problem_mark.index if error.problem_mark else 0, len(text))
    opened = error.context_mark.index if error.context_mark else index
    first, here = text[opened : opened + 1], text[index : index + 1]
    in_token = isinstance(error, yaml.scanner.ScannerError)
    # libyaml looks ahead, and gives up on a long run of brackets before it yields the first.
    if in_token and here in ("[", "{") and _DEEP.match(text, max(index - 8, 0)):
        return index, TOO_DEEP
    if in_token and first in ("'", '"') and not _QUOTED.match(text, opened, index):
        if "\\" not in text[max(opened, index - 2) : index + 1] or not here:
            return opened, "this quote is never closed; add the closing one"
        message = "this is not a valid escape; double the backslash, or use single quotes"
        return index + (here == "\\"), message
    # The parser looks for a key's colon until the line ends.
    if in_token and first not in "|>" and "\n" in text[opened:index] and here != "\t":
        return _in_line(text, opened) or _in_lines_above(text, opened) or (opened, _NOT_A_PAIR)
    if text[index - 1 : index + 1] == "${":
        return index - 1, 'inside { } or [ ] a variable needs quotes; write "${NAME}"'
    if found := _in_line(text, index) or _in_lines_above(text, index):
        return found
    if first == "%" and text[opened - 1 : opened] in "\n":
        return opened, "this directive is not supported; remove the line"
    if in_token:
        if opened < index and first not in _BAD_TOKENS:
            return opened, _NOT_A_PAIR
        in_brackets = opened == index and first in "|>"
        return index, _RESERVED if in_brackets else _BAD_TOKENS.get(first, _RESERVED)
    if first == "!":
        return opened, NO_TAGS
    if not error.context_mark:
        return index, "this is outside the map that begins the file; check indents and brackets"
    if opened == index:
        return index, "a value is missing here; write one, or remove the extra ',' or bracket"
    if closing := {"{": "}", "[": "]"}.get(first):
        if index == len(text):
            return opened, f"this bracket is never closed; add the '{closing}'"
        line = text.count("\n", 0, opened) + 1
        return index, (
            f"expected ',' or the '{closing}' for the bracket on line {line}; add it, or quote "
            "the value"
        )
    return index, (
        f"this does not fit what is above it; {_INDENT}, or if it is part of a value, "
        "quote the whole value"
    )


def _in_line(text: str, index: int) -> tuple[int, str] | None:
    """Looks for the mistake earlier in the line, since the parser often fails just after it."""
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
    """Looks in the line above. YAML reads a broken 'key: value' as text, and fails later."""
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
    """Finds characters in pasted text that parse, but do not mean what they look like."""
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
