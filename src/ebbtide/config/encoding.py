"""From bytes to text, however an editor or a shell saved them."""

import re

from ebbtide.config.problems import Place, Problems

# A byte order mark, or else the zeros around a first character that is ASCII.
_WIDE = {
    "utf-32-be": re.compile(rb"\0\0\xfe\xff|\0\0\0[^\0]"),
    "utf-32-le": re.compile(rb"\xff\xfe\0\0|[^\0]\0\0\0"),
    "utf-16-be": re.compile(rb"\xfe\xff|\0[^\0]"),
    "utf-16-le": re.compile(rb"\xff\xfe|[^\0]\0"),
}
_NOT_TEXT = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def decode(data: bytes | str, problems: Problems) -> str:
    text = _tidy(data if isinstance(data, str) else _decode(data, problems))
    if match := _NOT_TEXT.search(text):
        problems.stop(
            Place.of(text, match.start()),
            f"the character U+{ord(match[0]):04X} is not text; remove it",
        )
    return text


def _decode(data: bytes, problems: Problems) -> str:
    encoding = next((name for name, start in _WIDE.items() if start.match(data)), "utf-8")
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        before = _tidy(data[: error.start].decode(encoding, "replace"))
        # No guess: the wrong code page would silently change a path or a password.
        cause = " (Windows-1252 or Latin-1, perhaps)" if encoding == "utf-8" else ""
        problems.stop(
            Place.of(before, len(before)),
            f"this is not {encoding.upper()} text{cause}; save the file as UTF-8",
        )


def _tidy(text: str) -> str:
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
