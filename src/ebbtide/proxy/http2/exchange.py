"""A request from an HTTP/2 client, and the frames of its reply."""

import asyncio
import re
from collections.abc import Sequence
from typing import Protocol

from h2.errors import ErrorCodes

from ebbtide.model.probe import HEALTH_CHECK, SERVING
from ebbtide.proxy import wire
from ebbtide.proxy.exchange import TEXT, Exchange
from ebbtide.proxy.http2 import fields, grpc
from ebbtide.proxy.roles import ProxiedClient

_is_method = re.compile(rb"[\w!#$%&'*+.^`|~-]{1,64}").fullmatch
_is_path = re.compile(rb"/[!-~]*|\*").fullmatch
_EARLY = 0.005
"""Timers are this coarse, so a worker may give up this long before the proxy sees the deadline."""


class _Client(ProxiedClient, Protocol):
    """What a request needs of the `ClientStream` on which it came."""

    def queue_head(self, fields: list[wire.Field], *, is_last: bool) -> None: ...
    def queue_data(self, data: bytes) -> None: ...
    def queue_end(self, trailers: list[wire.Field]) -> None: ...
    def pump(self) -> None: ...
    def release(self, code: ErrorCodes) -> None: ...
    def settle(self) -> None: ...


class Http2Exchange(Exchange):
    """Also owns the deadline of a gRPC call."""

    client: _Client
    is_grpc = False
    has_ended = False
    """Neither the client nor a worker is on the request any more."""
    _expiry: asyncio.TimerHandle | None = None

    def __init__(self, client: _Client, received: list[wire.Field]) -> None:
        """Raises `Refused` if the head is malformed."""
        pseudo, given = fields.split(received)
        method, path = pseudo.get(b":method", b""), pseudo.get(b":path", b"")
        if method == b"CONNECT":
            raise wire.Refused(405, "this is not a forward proxy")
        if not _is_method(method) or not _is_path(path):
            raise wire.Refused(400, "the method or the path is malformed")
        head = wire.HeaderFields(given, of_request=True)
        if b":authority" in pseudo:
            head.read[b"host"] = pseudo[b":authority"]
        if not head.read.get(b"content-length", b"0").isdigit():
            raise wire.Refused(400, "there must be one Content-Length")
        super().__init__(client, method, *wire.locate(path, head), head, wire.VIA_HTTP_2)
        self.expects_continue = head.read.get(b"expect", b"").lower() == b"100-continue"
        named = dict(given)
        self.is_grpc = grpc.is_call(named.get(b"content-type"))
        if self.is_grpc and (timeout := grpc.parse_timeout(named.get(grpc.TIMEOUT))) is not None:
            self.deadline = client.now() + timeout
            self._expiry = asyncio.get_running_loop().call_later(timeout, self._expire)

    def inform(self, status: int, reason: bytes, lines: list[bytes]) -> None:
        if not self.is_over:
            head = [(b":status", b"%d" % status), *fields.from_lines(lines)]
            self.client.queue_head(head, is_last=False)

    def answer(
        self, status: int, reason: bytes, lines: list[bytes], has_body: bool, has_length: bool
    ) -> None:
        if not self.is_over:
            head = [(b":status", b"%d" % status), *fields.from_lines(lines)]
            self.status, self.was_answered = status, True
            if self.is_grpc and not has_body:
                self.status = grpc.http_status(head) or status
            self.client.queue_head(head, is_last=not has_body)

    def relay(self, data: bytes) -> None:
        if not self.is_over:
            self.client.queue_data(data)

    def conclude(self, trailers: Sequence[wire.Field]) -> None:
        if not self.is_over:
            allowed = fields.from_trailers(trailers)
            if self.is_grpc:
                self.status = grpc.http_status(allowed) or self.status
            self.client.queue_end(allowed)

    def deliver(self) -> None:
        if not self.is_over:
            self.client.pump()

    def reply(self, status: int, body: str, content_type: str = TEXT) -> None:
        """A gRPC client ignores the body of an error, so the cause goes in the call's status."""
        if not self.is_grpc:
            super().reply(status, body, content_type)
            return
        if self.deadline is not None and self.client.now() > self.deadline - _EARLY:
            status, body = 504, "the deadline has passed"
        client, outcome = self.client, grpc.outcome(grpc.code_for(status), body)
        head = [(b":status", b"200"), (b"content-type", grpc.CONTENT_TYPE)]
        if self.was_answered:
            client.queue_end(outcome)
        elif status == 200 and self.path == HEALTH_CHECK:  # The call's path is an uncounted one.
            client.queue_head(head, is_last=False)
            client.queue_data(SERVING)
            client.queue_end(grpc.outcome(grpc.OK, ""))
        else:
            client.queue_head(head + outcome, is_last=True)
        self.status, self.was_answered = status, True
        self.deliver()
        self.finish()

    def cut_off(self) -> None:
        self.client.release(ErrorCodes.INTERNAL_ERROR)
        self.abandon()

    def finish(self) -> None:
        self.abandon()

    def abandon(self) -> None:
        if self._expiry:
            self._expiry.cancel()
        super().abandon()

    def end(self) -> None:
        super().end()
        self.has_ended = True
        self.client.settle()

    def _expire(self) -> None:
        self.reply(504, "the deadline has passed")
