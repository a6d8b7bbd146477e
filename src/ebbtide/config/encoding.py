"""From bytes to text, however an editor or a shell saved them."""

import re

from ebbtide.config.problems import Place, Problems
from ebbtide.support.decoding import unicode_text, with_newlines

_NOT_TEXT = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufdd0-\ufdef\ufffe\uffff]")


def decode(data: bytes | str, problems: Problems) -> str:
    data = data.encode(errors="surrogatepass") if isinstance(data, str) else data
    try:
        text = with_newlines(unicode_text(data))
    except UnicodeDecodeError as error:
        # No code page is guessed, since the wrong one would silently change a path or a password.
        before = with_newlines(unicode_text(error.object[: error.start], "replace"))
        cause = " (Windows-1252 or Latin-1, perhaps)" if error.encoding == "utf-8" else ""
        problems.stop(
            Place.of(before, len(before)),
            f"this is not {error.encoding.upper()} text{cause}; save the file as UTF-8",
        )
    if match := _NOT_TEXT.search(text):
        problems.stop(
            Place.of(text, match.start()),
            f"the character U+{ord(match[0]):04X} is not text; remove it",
        )
    return text
