"""Which of Unicode's encodings an editor, a shell or a spreadsheet saved a file in."""

import re

# A byte order mark, or else the zeros around a first character that is ASCII.
_WIDE = {
    "utf-32-be": re.compile(rb"\0\0\xfe\xff|\0\0\0[^\0]"),
    "utf-32-le": re.compile(rb"\xff\xfe\0\0|[^\0]\0\0\0"),
    "utf-16-be": re.compile(rb"\xfe\xff|\0[^\0]"),
    "utf-16-le": re.compile(rb"\xff\xfe|[^\0]\0"),
}


def encoding_of(data: bytes) -> str:
    """Decoding with it leaves a byte order mark in the text."""
    return next((name for name, start in _WIDE.items() if start.match(data)), "utf-8")


def tidy(text: str) -> str:
    """Without a byte order mark, and with one kind of line end."""
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
