"""From bytes to text, however an editor or a shell saved them."""

import re

from ebbtide.config.problems import Place, Problems
from ebbtide.model.encoding import encoding_of, tidy

_NOT_TEXT = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def decode(data: bytes | str, problems: Problems) -> str:
    text = tidy(data if isinstance(data, str) else _decode(data, problems))
    if match := _NOT_TEXT.search(text):
        problems.stop(
            Place.of(text, match.start()),
            f"the character U+{ord(match[0]):04X} is not text; remove it",
        )
    return text


def _decode(data: bytes, problems: Problems) -> str:
    encoding = encoding_of(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        before = tidy(data[: error.start].decode(encoding, "replace"))
        # No guess: the wrong code page would silently change a path or a password.
        cause = " (Windows-1252 or Latin-1, perhaps)" if encoding == "utf-8" else ""
        problems.stop(
            Place.of(before, len(before)),
            f"this is not {encoding.upper()} text{cause}; save the file as UTF-8",
        )
