"""Between the fields of HTTP/2 and the lines of HTTP/1.1."""

import re
from collections.abc import Iterable

from ebbtide.proxy.wire import Field, Refused, allowed_trailers

_ONLY_OF_HTTP1 = frozenset({b"connection", b"transfer-encoding", b"upgrade"})
_is_name = re.compile(rb"[a-z0-9_!#$%&'*+.^`|~-]+").fullmatch
_has_control = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]").search


def split(received: Iterable[Field]) -> tuple[dict[bytes, bytes], list[Field]]:
    """The pseudo-fields and the others. Raises `Refused` for one that could forge a line."""
    pseudo: dict[bytes, bytes] = {}
    fields: list[Field] = []
    for name, value in received:
        if _has_control(value):
            raise Refused(400, "a header has a control character")
        if _is_name(name):
            fields.append((name, value))
        elif name.startswith(b":") and name not in pseudo and not fields:
            pseudo[name] = value
        else:
            raise Refused(400, "a header has a malformed name")
    return pseudo, fields


def from_lines(lines: Iterable[bytes]) -> list[Field]:
    parts = (line.partition(b":") for block in lines for line in block.splitlines())
    return [
        (key, value.strip())
        for name, _, value in parts
        if name and (key := name.lower()) not in _ONLY_OF_HTTP1
    ]


def from_trailers(trailers: Iterable[Field]) -> list[Field]:
    return [(name.lower(), value.strip()) for name, value in allowed_trailers(trailers)]
