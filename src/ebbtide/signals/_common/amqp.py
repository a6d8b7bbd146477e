"""A connection to RabbitMQ over AMQP."""

import asyncio
import contextlib
import logging
import ssl
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Annotated, NamedTuple
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator

from ebbtide.model.errors import EbbtideError, describe
from ebbtide.model.plugins import Extra
from ebbtide.model.settings import Texts
from ebbtide.signals._common.server import ServerSource
from ebbtide.signals._common.tls import ClientTls
from ebbtide.support.text import quoted

if TYPE_CHECKING:
    from aiormq import Connection
    from aiormq.abc import AbstractChannel

AMQP = Extra("aiormq", "rabbitmq")
SCHEMES = ("amqp", "amqps")


def has_one_host(url: str, schemes: tuple[str, ...]) -> bool:
    try:
        parts = urlsplit(url)
        is_one = parts.hostname and not {",", ";"} & {*parts.hostname, *parts.path}
        return bool(parts.scheme in schemes and is_one and parts.port != 0)
    except ValueError:
        return False


def _queues(names: tuple[str, ...]) -> tuple[str, ...]:
    # To AMQP, an empty name means the queue that was last declared.
    if not all(0 < len(name.encode(errors="replace")) < 256 for name in names):
        raise ValueError("is not a queue's name; write 1 to 255 bytes")
    return tuple(dict.fromkeys(names))


Queues = Annotated[Texts, AfterValidator(_queues)]


class Depth(NamedTuple):
    ready: int
    consumers: int


class Amqp:
    """Owns one connection and one channel, which it opens on first use and after a failure."""

    def __init__(
        self, source: ServerSource, *, vhost: str | None = None, token: str | None = None
    ) -> None:
        self._url = parts = urlsplit(source.url)
        self._username = source.username or unquote(parts.username or "")
        self._password = token or source.password or unquote(parts.password or "")
        self._tls = (source.tls or ClientTls()) if parts.scheme == "amqps" else None
        self._port = parts.port or (5671 if self._tls else 5672)
        self._vhost = vhost or unquote(parts.path[1:]) or "/"
        self._connection: Connection | None = None
        self._channel: AbstractChannel | None = None
        # aiormq logs every failure, and the reading already reports them.
        logging.getLogger("aiormq").setLevel(logging.CRITICAL)

    @contextlib.asynccontextmanager
    async def channel(self) -> AsyncIterator["AbstractChannel"]:
        """Yields the channel, reopening it if needed. Failures become `EbbtideError`."""
        try:
            if not self._connection or self._connection.is_closed:
                await self._connect()
            assert self._connection
            if not self._channel or self._channel.is_closed:
                self._channel = await self._connection.channel(publisher_confirms=False)
            yield self._channel
        except EbbtideError:
            raise
        except asyncio.CancelledError:
            await self.close()  # After a timeout, the peer may have vanished.
            task = asyncio.current_task()
            if task and task.cancelling():
                raise
            # The library cancels its own calls when their connection ends.
            raise EbbtideError(self._cause(ConnectionError("it was closed"))) from None
        except Exception as error:
            await self.close()
            raise EbbtideError(self._cause(error)) from None

    async def depth(self, queue: str) -> Depth:
        from aiormq import ChannelNotFoundEntity

        async with self.channel() as channel:
            try:
                found = await channel.queue_declare(queue, passive=True)
            except ValueError:
                rule = "letters, digits, spaces and -_.:@#,/+"
                raise EbbtideError(f"over AMQP, {quoted(queue)} may have only {rule}") from None
            except ChannelNotFoundEntity as error:
                # RabbitMQ also answers NOT_FOUND if the queue's node is down, so keep its reason.
                cause = describe(error).removeprefix("NOT_FOUND - ")
                raise EbbtideError(f"cannot read the queue {quoted(queue)}: {cause}") from None
        return Depth(found.message_count or 0, found.consumer_count or 0)

    async def close(self) -> None:
        connection, self._connection, self._channel = self._connection, None, None
        if connection:
            with contextlib.suppress(Exception):
                await connection.close(timeout=0.5)

    async def _connect(self) -> None:
        import aiormq
        from yarl import URL

        await self.close()
        by_certificate = self._tls and self._tls.cert_file and not self._password
        url = URL.build(
            scheme=self._url.scheme,
            host=self._url.hostname or "",
            port=self._port,
            user=self._username or "guest",
            password=self._password or None,
            path=f"/{self._vhost}",
            query={"name": "ebbtide", "auth": "external" if by_certificate else "plain"},
        )
        context = await asyncio.to_thread(self._tls.context) if self._tls else None
        self._connection = connection = aiormq.Connection(url, context=context)
        connection.vhost = self._vhost  # aiormq decodes the URL's path only in part.
        await connection.connect()

    def _cause(self, error: Exception) -> str:
        server = f"{self._url.hostname}:{self._port}"
        match error.__cause__ or error:
            case ssl.SSLCertVerificationError() as invalid:
                why = invalid.verify_message.rstrip(".")
                return f"the certificate of {server} is not trusted: {why}; check 'tls.ca_file'"
        if "Connection.OpenOk" in (text := describe(error)):
            return f"{server} has no vhost {quoted(self._vhost)}, or none that this user may use"
        return f"AMQP with {server} failed: {text}"
