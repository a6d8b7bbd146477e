"""What a proxy needs of gRPC: its statuses and its deadlines."""

import math
import re
from collections.abc import Iterable
from urllib.parse import quote

from ebbtide.proxy.wire import Field

CONTENT_TYPE = b"application/grpc"
TIMEOUT = b"grpc-timeout"
OK, DEADLINE_EXCEEDED, UNAVAILABLE = 0, 4, 14

_HTTP_STATUSES = (
    200,
    499,
    500,
    400,
    504,
    404,
    409,
    403,
    429,
    400,
    409,
    400,
    501,
    500,
    503,
    500,
    401,
)
"""For each gRPC status in turn, the HTTP status that means the same."""
_BY_CODE = {b"%d" % code: status for code, status in enumerate(_HTTP_STATUSES)}
_OF_OWN_REPLIES = {400: 13, 404: 12, 413: 8, 431: 8, 504: DEADLINE_EXCEEDED}
_SECONDS = {b"H": 3600, b"M": 60, b"S": 1, b"m": 1e-3, b"u": 1e-6, b"n": 1e-9}
_timeout_in = re.compile(rb"(\d{1,8})([HMSmun])").fullmatch
_is_grpc = re.compile(rb"application/grpc($|[+;])").match


def is_call(content_type: bytes | None) -> bool:
    return bool(content_type and _is_grpc(content_type))


def http_status(fields: Iterable[Field]) -> int | None:
    """The equivalent of the call's status, if these fields have it."""
    return next(
        (_BY_CODE.get(value, 500) for name, value in fields if name == b"grpc-status"), None
    )


def code_for(status: int) -> int:
    """The gRPC status for a reply of the proxy's own."""
    return _OF_OWN_REPLIES.get(status, UNAVAILABLE)


def outcome(code: int, message: str) -> list[Field]:
    text = quote(message.strip(), safe=" ':;,").encode()
    return [(b"grpc-status", b"%d" % code), (b"grpc-message", text)]


def parse_timeout(value: bytes | None) -> float | None:
    found = _timeout_in(value or b"")
    return int(found[1]) * _SECONDS[found[2]] if found else None


def format_timeout(seconds: float) -> bytes:
    """Rounds up, so that the worker does not give up before the client does."""
    counts = ((max(1, math.ceil(seconds / _SECONDS[unit])), unit) for unit in (b"m", b"S", b"H"))
    return b"%d%b" % next((each for each in counts if each[0] < 10**8), (10**8 - 1, b"H"))
