"""The connection settings of the rules that read Redis."""

from typing import TYPE_CHECKING, Annotated, ClassVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from ebbtide.model.plugins import Extra
from ebbtide.model.signal import PolledRule

if TYPE_CHECKING:
    from redis.asyncio import Redis


def _redis_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("redis", "rediss") and parts.hostname and parts.port != 0
        # redis-py would silently use database 0 for a path that is not a number.
        valid = valid and (parts.path.strip("/") or "0").isdigit()
        if valid or (parts.scheme == "unix" and parts.path):
            return url
    except ValueError:
        pass
    raise ValueError(
        "is not a Redis URL; write redis://HOST:PORT/DATABASE, rediss://... or unix:///PATH, "
        "with special characters in a password percent-encoded"
    )


class RedisSource(PolledRule):
    needs: ClassVar[Extra | None] = Extra("redis.asyncio", "redis")

    url: Annotated[str, AfterValidator(_redis_url)] = Field("redis://127.0.0.1:6379", repr=False)
    """redis://USER:PASSWORD@HOST:PORT/DATABASE, or rediss:// for TLS, or unix://PATH."""

    def client(self) -> "Redis":
        """It connects on first use, and again after a failure."""
        from redis.asyncio import Redis
        from redis.asyncio.retry import Retry
        from redis.backoff import NoBackoff

        client: Redis = Redis.from_url(
            self.url,
            protocol=2,  # what every server and proxy speaks
            socket_timeout=None,  # the poll has its own
            socket_connect_timeout=None,
            # Once, for a connection that went stale. More would hide the cause behind a timeout.
            retry=Retry(NoBackoff(), 1),
            decode_responses=True,
            encoding_errors="surrogateescape",
        )
        return client
