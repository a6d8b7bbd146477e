"""From a file's bytes to its text."""

import gzip
import io
import zlib
from typing import IO

from ebbtide.model.encoding import encoding_of, tidy
from ebbtide.simulate.traces.values import MAX_BYTES, MAX_LINE, MAX_ROWS, Unreadable

_OTHER_FORMATS = {
    b"PK\3\4": "a zip archive or an Excel workbook; unpack it, or save it as CSV",
    b"PAR1": "a Parquet file; save it as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; pipe it through zstdcat to --trace -",
    b"\xfd7zXZ": "compressed with xz; pipe it through xzcat to --trace -",
    b"BZh9": "compressed with bzip2; pipe it through bzcat to --trace -",
}
_SHORTEN = "take a part of it"


def text_of(file: IO[bytes]) -> str:
    data = _limited(file)
    if data.startswith(b"\x1f\x8b"):
        try:
            data = _limited(gzip.GzipFile(fileobj=io.BytesIO(data)))
        except (OSError, EOFError, zlib.error):
            raise Unreadable("its gzip data is damaged or cut short; copy it again") from None
    for mark, what in _OTHER_FORMATS.items():
        if data.startswith(mark):
            raise Unreadable(f"it is {what}")
    # Stray bytes in a title or a user agent do no harm, and in a number they are refused later.
    text = tidy(data.decode(encoding_of(data), "replace"))
    if "\0" in text[:4096]:
        raise Unreadable("it is not text; give CSV, JSON Lines or an access log")
    if not text or text.isspace():
        raise Unreadable("it is empty")
    check_rows(text.count("\n") - 1)
    return text


def lines_of(text: str) -> list[str]:
    lines = text.split("\n")
    if max(map(len, lines)) > MAX_LINE:
        number = next(n for n, line in enumerate(lines, 1) if len(line) > MAX_LINE)
        raise Unreadable(f"line {number} is longer than {MAX_LINE:,} characters; check the file")
    return lines


def check_rows(rows: int) -> None:
    if rows > MAX_ROWS:
        raise Unreadable(f"it has more than {MAX_ROWS:,} rows; {_SHORTEN}")


def _limited(file: IO[bytes] | gzip.GzipFile) -> bytes:
    parts, size = [], 0
    while part := file.read(2**24):
        if (size := size + len(part)) > MAX_BYTES:
            raise Unreadable(f"it holds more than {MAX_BYTES >> 20} MiB; {_SHORTEN}")
        parts.append(part)
    return b"".join(parts)
