"""The connection settings of the rules that read Redis."""

import re
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self
from urllib.parse import SplitResult, parse_qs, urlsplit

from pydantic import AfterValidator, Field, model_validator

from ebbtide.model.confinement import WITHHELD
from ebbtide.model.credentials import Credential, Referable, Reference
from ebbtide.model.plugins import Extra
from ebbtide.model.settings import SettingError, Settings, Text
from ebbtide.signals._common.redis_tls import present_certificate, with_certificate
from ebbtide.signals._common.server import ServerSource
from ebbtide.support.text import quoted

if TYPE_CHECKING:
    from redis.asyncio import Redis, RedisCluster

PORT = 6379
_SENTINEL_PORT = 26379
_SAFE_OPTIONS = {"db", "username", "password", "ssl_cert_reqs", "ssl_check_hostname"}
"""redis-py takes any of its arguments from a URL, and some of the others name files."""

_HOSTS = re.compile(r"(?s)(rediss?://(?:[^/?#]*@)?)([^/?#]*)(.*)")


def _each_host(url: str) -> list[str]:
    """Splits a URL that lists several hosts into one URL for each."""
    match = _HOSTS.fullmatch(url)
    return [match[1] + host.strip() + match[3] for host in match[2].split(",")] if match else [url]


def _database(url: SplitResult) -> str:
    """The database, as redis-py picks it. The path of a unix:// URL names the socket instead."""
    in_path = "" if url.scheme == "unix" else url.path.strip("/")
    return parse_qs(url.query).get("db", [in_path or "0"])[0]


def _is_valid(url: str) -> bool:
    try:
        parts = urlsplit(url)
        if parts.scheme == "unix":
            valid = bool(parts.path)
        else:
            valid = parts.scheme in ("redis", "rediss") and bool(parts.hostname) and parts.port != 0
        # redis-py would silently use database 0 for a path that is not a number.
        return valid and _database(parts).isdecimal()
    except ValueError:
        return False


def _redis_url(url: str) -> str:
    if all(map(_is_valid, _each_host(url))):
        return url
    raise ValueError(
        "is not a Redis URL; write redis://HOST:PORT/DATABASE, rediss://... or unix:///PATH, "
        "with special characters in a password percent-encoded"
    )


class Sentinel(Settings):
    safe_keys = "master username password"

    master: Text
    """The sentinels know the master by this name."""
    username: Credential | None = None
    """Ebbtide logs in to the sentinels themselves with this username."""
    password: Credential | None = Field(None, repr=False)
    """Ebbtide logs in to the sentinels themselves with this password."""


class RedisSource(ServerSource):
    needs: ClassVar[Extra | None] = Extra("redis.asyncio", "redis")
    safe_keys = "url sentinel"

    url: Annotated[str, AfterValidator(_redis_url), Referable] = Field(
        "redis://127.0.0.1:6379", repr=False
    )
    """The server is at redis://USER:PASSWORD@HOST:PORT/DATABASE. Use rediss:// for TLS, or
    unix:///PATH for a socket."""
    sentinel: Sentinel | None = None
    """The URL's hosts, with commas between them, are sentinels, which Ebbtide asks for the
    master."""

    @model_validator(mode="after")
    def _fits_the_url(self) -> Self:
        if isinstance(self.url, Reference):
            return self
        scheme = urlsplit(_each_host(self.url)[0]).scheme
        self._check_tls("rediss")
        if self.has_nodes() and scheme == "unix":
            raise SettingError("must name the nodes; write redis://HOST:PORT,HOST:PORT", "url")
        if _each_host(self.url)[1:] and not self.has_nodes():
            layouts = [f"'{key}'" for key in ("sentinel", "cluster") if hasattr(self, key)]
            raise SettingError(f"has several hosts; keep one, or add {' or '.join(layouts)}", "url")
        return self

    def check_confined(self) -> None:
        super().check_confined()
        if isinstance(self.url, Reference):
            return
        for parts in map(urlsplit, _each_host(self.url)):
            if parts.scheme == "unix":
                raise SettingError(f"names a socket file, which {WITHHELD}", "url")
            for option in sorted(parse_qs(parts.query).keys() - _SAFE_OPTIONS):
                raise SettingError(f"has the option {quoted(option)}, which {WITHHELD}", "url")

    def has_nodes(self) -> bool:
        return self.sentinel is not None

    def database(self) -> int:
        return int(_database(urlsplit(_each_host(self.url)[0])))

    def server(self) -> str:
        """A key that is equal for rules with the same connection. It contains secrets."""
        return self.model_dump_json(include={"url", "username", "password", "tls", "sentinel"})

    def client(self) -> "Redis":
        """A client that connects on first use, and again after a failure."""
        from redis.asyncio import ConnectionPool, Redis

        self.require_variables()
        if self.sentinel:
            return self._master(self.sentinel)
        pool = ConnectionPool(**self._options())
        present_certificate(self.tls, pool)
        return Redis.from_pool(pool)

    def cluster_client(self) -> "RedisCluster":
        from redis.asyncio.cluster import ClusterNode, RedisCluster

        self.require_variables()
        nodes = [ClusterNode(host, port) for host, port in self._nodes(PORT)]
        client = RedisCluster(startup_nodes=nodes, **self._node_options("db"))
        present_certificate(self.tls, *client.nodes_manager.startup_nodes.values())
        # The client makes the nodes that it discovers from these options.
        options = client.connection_kwargs
        options["connection_class"] = with_certificate(self.tls, options["connection_class"])
        return client

    def node_client(self, host: str, port: int) -> "Redis":
        from redis.asyncio import Redis

        client = Redis(host=host, port=port, **self._node_options("db"))
        present_certificate(self.tls, client.connection_pool)
        return client

    def _master(self, sentinel: Sentinel) -> "Redis":
        from ebbtide.signals._common.sentinel import master_client

        nodes = self._nodes(_SENTINEL_PORT)
        own = {
            **self._node_options("db"),
            "username": sentinel.username,
            "password": sentinel.password,
            # A sentinel that hangs must leave time to ask the next.
            "socket_timeout": self.timeout / (len(nodes) + 1),
            "socket_connect_timeout": self.timeout / (len(nodes) + 1),
            "retry": _retry(0),
        }
        return master_client(nodes, own, sentinel.master, self._node_options(), self.tls)

    def _nodes(self, default_port: int) -> list[tuple[str, int]]:
        urls = map(urlsplit, _each_host(self.url))
        return [(url.hostname or "", url.port or default_port) for url in urls]

    def _node_options(self, *without: str) -> dict[str, Any]:
        """The options without an address, for a client that discovers its servers."""
        options = self._options()
        options["ssl"] = options.pop("connection_class", None) is not None
        return {key: options[key] for key in options.keys() - {"host", "port", *without}}

    def _options(self) -> dict[str, Any]:
        from redis import exceptions
        from redis.asyncio.connection import parse_url

        given: dict[str, object] = {"username": self.username, "password": self.password}
        if tls := self.tls:
            given |= {
                "ssl_ca_certs": tls.ca_file and str(tls.ca_file),
                "ssl_cert_reqs": None if tls.verify else "none",
            }
        options: dict[str, Any] = {
            "protocol": 2,  # Every server and proxy speaks RESP2.
            "socket_timeout": None,  # The poll has its own timeout.
            "socket_connect_timeout": None,
            # Retry once for a stale connection. More tries would hide the cause behind a timeout.
            "retry": _retry(1),
            "retry_on_error": [exceptions.ConnectionError],
            "decode_responses": True,
            "encoding_errors": "surrogateescape",
            **parse_url(_each_host(self.url)[0]),
            **{key: value for key, value in given.items() if value is not None},
        }
        if self.url.startswith("rediss:"):
            # Before version 6, redis-py would accept a certificate for any other host.
            options.setdefault("ssl_check_hostname", options.get("ssl_cert_reqs") != "none")
        return options


def _retry(times: int) -> object:
    from redis.asyncio.retry import Retry
    from redis.backoff import NoBackoff

    return Retry(NoBackoff(), times)
