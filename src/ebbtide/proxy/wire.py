"""The bytes that the proxy sends: heads without their hop-by-hop fields, and its own replies."""

import asyncio
import re
from collections.abc import Iterable
from functools import lru_cache
from http import HTTPStatus
from typing import NamedTuple, Self

MAX_HEAD = 64 * 1024
VIA_HTTP_10, VIA_HTTP_11, VIA_HTTP_2 = (b"Via: %b ebbtide\r\n" % v for v in (b"1.0", b"1.1", b"2"))
BODILESS = (204, 304)
Field = tuple[bytes, bytes]

_HOP_BY_HOP = frozenset(
    {
        b"connection",
        b"keep-alive",
        b"proxy-authenticate",
        b"proxy-authorization",
        b"proxy-connection",
        b"te",
        b"transfer-encoding",
        b"upgrade",
    }
)
# Were a sender able to have these removed, the two ends would disagree about where a body ends.
_INDISPENSABLE = {b"content-length", b"host"}
_OF_RESPONSES = _HOP_BY_HOP | {b"content-length"}
_OF_REQUESTS = _OF_RESPONSES | {b"host", b"expect", b"forwarded"}
# WSGI and CGI servers give `X_Real_IP` and `X.Real.IP` the same name as `X-Real-IP`.
_is_about_the_client = re.compile(rb"x[\W_](forwarded([\W_].*)?|real[\W_]ip)").fullmatch
_is_plainly_spelt = re.compile(rb"[a-z0-9-]+").fullmatch
_HOST = re.compile(rb"(\[[\w:.%~-]{1,255}\]|[\w.~%!$&'()*+;=-]{0,255})(:\d{0,5})?")
_PLAIN = (b"keep-alive", b"close")
_X = ord("x")
_PHRASES = {each.value: each.phrase.encode() for each in HTTPStatus}


@lru_cache(maxsize=64)
def _is_host(text: bytes) -> bool:
    return _HOST.fullmatch(text) is not None


class Refused(Exception):
    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


class RequestOrigin(NamedTuple):
    """Where a request came in."""

    address: bytes
    scheme: bytes
    port: bytes

    @classmethod
    def of(cls, transport: asyncio.BaseTransport) -> Self:
        peer, ours = (transport.get_extra_info(key) or ("", 0) for key in ("peername", "sockname"))
        scheme = b"https" if transport.get_extra_info("sslcontext") else b"http"
        return cls(peer[0].encode(), scheme, b"%d" % ours[1])


class HeaderFields:
    """A head's fields, sorted into those that pass untouched and those that the proxy reads."""

    __slots__ = ("given", "lines", "read")

    def __init__(self, fields: list[Field], of_request: bool) -> None:
        lines: list[bytes] = []
        read: dict[bytes, bytes] = {}
        self.given, self.lines, self.read = fields, lines, read
        special = _OF_REQUESTS if of_request else _OF_RESPONSES
        for name, value in fields:
            key = name.lower()
            if key in special or (key[0] == _X and of_request and _is_about_the_client(key)):
                read[key] = b"%b, %b" % (read[key], value) if key in read else value
            else:
                lines.append(b"%b: %b\r\n" % (name, value))
        if b"connection" in read and (connection := read[b"connection"].lower()) not in _PLAIN:
            named = {word.strip() for word in connection.split(b",")} - _INDISPENSABLE
            lines[:] = [line for line in lines if line.partition(b":")[0].lower() not in named]
        if (length := read.get(b"content-length")) is not None:
            lines.append(b"Content-Length: %b\r\n" % length)

    def get(self, key: bytes) -> bytes | None:
        """The value of any field, by its name in lower case. Repeated fields are joined."""
        values = [value.strip() for name, value in self.given if name.lower() == key]
        return b", ".join(values) if values else None

    def is_chunked(self) -> bool:
        if (coding := self.read.get(b"transfer-encoding")) is None:
            return False
        if coding.strip().lower() != b"chunked":
            raise Refused(501, "the only transfer coding is chunked")
        return True


def size_of(target: bytes, fields: list[Field]) -> int:
    return len(target) + sum(len(name) + len(value) + len(": \r\n") for name, value in fields)


def locate(target: bytes, fields: HeaderFields) -> tuple[bytes, bytes]:
    """The request's host, and its path with the query."""
    host = fields.read.get(b"host", b"").rstrip()
    if not _is_host(host):
        raise Refused(400, "there must be one Host, with a name or an address")
    if not target.startswith(b"/") and target != b"*":
        scheme, _, rest = target.partition(b"://")
        if scheme.lower() not in (b"http", b"https"):
            raise Refused(405, "this is not a forward proxy")
        authority = rest.partition(b"/")[0].partition(b"?")[0]
        host, target = (
            authority.rpartition(b"@")[2],
            b"/" + rest[len(authority) :].removeprefix(b"/"),
        )
        if not _is_host(host):
            raise Refused(400, "the target has no valid host")
    return host, target


@lru_cache(maxsize=1024)
def forwarded(origin: RequestOrigin, host: bytes) -> tuple[bytes, ...]:
    """The lines that say who the client is. They are the same for each of its requests."""
    return (
        b"X-Forwarded-For: %b\r\n" % origin.address,
        b"X-Forwarded-Proto: %b\r\n" % origin.scheme,
        b"X-Forwarded-Host: %b\r\n" % host,
        b"X-Forwarded-Port: %b\r\n" % origin.port,
    )


def passed_on(read: dict[bytes, bytes], origin: RequestOrigin, host: bytes) -> list[bytes]:
    """What a trusted proxy says of the client, with this hop added."""
    # That proxy sets only the usual spellings, and may have let a client's other ones through.
    given = {k: v for k, v in read.items() if _is_about_the_client(k) and _is_plainly_spelt(k)}
    if b"x-forwarded-proto" not in given:
        given.setdefault(b"x-forwarded-port", origin.port)
    given.setdefault(b"x-forwarded-proto", origin.scheme)
    given.setdefault(b"x-forwarded-host", host)
    chain = given.get(b"x-forwarded-for")
    given[b"x-forwarded-for"] = b"%b, %b" % (chain, origin.address) if chain else origin.address
    if b"forwarded" in read:
        node = b'"[%b]"' % origin.address if b":" in origin.address else origin.address
        given[b"forwarded"] = b"%b, for=%b" % (read[b"forwarded"], node)
    return [b"%b: %b\r\n" % (name.title(), value) for name, value in given.items()]


def upgrade_to(protocol: bytes) -> bytes:
    return b"Connection: Upgrade\r\nUpgrade: %b\r\n" % protocol


def chunk(data: bytes | bytearray) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), bytes(data))


def allowed_trailers(trailers: Iterable[Field]) -> list[Field]:
    return [
        (name, value)
        for name, value in trailers
        if (key := name.lower()) not in _OF_REQUESTS and not _is_about_the_client(key)
    ]


def last_chunk(trailers: Iterable[Field]) -> bytes:
    return b"0\r\n%b\r\n" % b"".join(b"%b: %b\r\n" % each for each in allowed_trailers(trailers))


def phrase(status: int) -> bytes:
    return _PHRASES.get(status, b"")


def own_reply(status: int, body: str, content_type: str) -> tuple[list[bytes], bytes]:
    """The lines of the reply's fields, and its body."""
    lines = [b"Cache-Control: no-store\r\n"]
    if status in BODILESS:
        return lines, b""
    content = body.encode()
    lines.append(b"Content-Type: %b\r\n" % content_type.encode())
    lines.append(b"Content-Length: %d\r\n" % len(content))
    if status == 503:
        lines.append(b"Retry-After: 5\r\n")
    return lines, content
