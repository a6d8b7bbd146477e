"""Blocking, read-only SQL queries, with a timeout that the database itself enforces."""

import contextlib
import math
import os
import socket
import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from ebbtide.model.errors import EbbtideError, describe
from ebbtide.model.plugins import Extra
from ebbtide.signals._common.server import ServerSource
from ebbtide.signals.sql.libpq import confined_options
from ebbtide.support import egress
from ebbtide.support.text import duration

if TYPE_CHECKING:
    from psycopg import Connection

Rows = Sequence[Sequence[object]]

_PSYCOPG = Extra("psycopg", "postgres")
_STEPS_BETWEEN_CHECKS = 10_000


class SqlDatabase(Protocol):
    def first_rows(self, query: str) -> Rows:
        """Runs the query, and returns at most two rows."""

    def interrupt(self) -> None:
        """Aborts the running query from another thread, without blocking."""

    def close(self) -> None: ...


class Sqlite:
    """Opens the file for each query, because it may have been replaced or deleted."""

    def __init__(self, path: Path, timeout: float) -> None:
        self._path = path.absolute()
        self._timeout = timeout
        self._deadline = 0.0

    def first_rows(self, query: str) -> Rows:
        self._deadline = time.monotonic() + self._timeout
        if not self._path.is_file():
            raise EbbtideError(f"there is no file {self._path}")
        try:
            uri = f"{self._path.as_uri()}?mode=ro"
            opened = sqlite3.connect(uri, timeout=self._timeout, uri=True)
            with contextlib.closing(opened) as connection:
                connection.execute("PRAGMA query_only = ON")
                connection.set_authorizer(_permit)
                connection.set_progress_handler(self._is_late, _STEPS_BETWEEN_CHECKS)
                return connection.execute(query).fetchmany(2)
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", None)
            if code == sqlite3.SQLITE_INTERRUPT:
                raise EbbtideError(f"the query took more than {duration(self._timeout)}") from None
            cause = "it may only read" if code == sqlite3.SQLITE_AUTH else describe(error)
            raise EbbtideError(f"the query failed: {cause}") from None

    def interrupt(self) -> None:
        self._deadline = 0

    def close(self) -> None:
        """Nothing stays open between queries."""

    def _is_late(self) -> bool:
        return time.monotonic() > self._deadline


def _permit(action: int, first: str | None, second: str | None, *_: object) -> int:
    """Denies ATTACH and setting pragmas, which can create files or set process-wide limits."""
    sets_pragma = action == sqlite3.SQLITE_PRAGMA and second is not None
    refused = sets_pragma or action == sqlite3.SQLITE_ATTACH
    return sqlite3.SQLITE_DENY if refused else sqlite3.SQLITE_OK


class ConnectionLost(EbbtideError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"the connection was lost: {cause}")


class _Closable(Protocol):
    def close(self) -> None: ...


C = TypeVar("C", bound=_Closable)


class ServerDatabase(ABC, Generic[C]):
    """Owns one connection to a server, which it reopens after a failure."""

    def __init__(self) -> None:
        self._connection: C | None = None
        self._socket: socket.socket | None = None
        self._interrupted = False

    def first_rows(self, query: str) -> Rows:
        self._interrupted = False
        while True:
            is_fresh = self._connection is None
            self._connection = connection = self._connection or self._connect()
            if self._interrupted:
                raise EbbtideError("connecting took too long")
            try:
                return self._ask(connection, query)
            except ConnectionLost:
                self.close()
                # A reused connection may only have gone stale, so try once with a new one.
                if is_fresh or self._interrupted:
                    raise

    def interrupt(self) -> None:
        """Shuts the socket down, or a hung server or pooler would block the query for ever."""
        self._interrupted = True
        if duplicate := self._socket:
            with contextlib.suppress(OSError):
                duplicate.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        for each in (self._connection, self._socket):
            if each:
                each.close()
        self._connection = self._socket = None

    def _watch(self, descriptor: int) -> None:
        # Keep a duplicate descriptor: the driver may close its own, and the number is then reused.
        self._socket = socket.socket(fileno=os.dup(descriptor))

    @abstractmethod
    def _connect(self) -> C:
        """Connects, and gives the socket to `_watch`."""

    @abstractmethod
    def _ask(self, connection: C, query: str) -> Rows:
        """Runs the query. Raises `ConnectionLost` if the connection cannot be used again."""


class Postgres(ServerDatabase["Connection[Any]"]):
    """Queries PostgreSQL in a read-only transaction."""

    def __init__(self, source: ServerSource, timeout: float) -> None:
        super().__init__()
        self._url = source.url
        self._login = {"user": source.username, "password": source.password}
        self._tls = source.tls
        self._timeout = timeout

    def _ask(self, connection: "Connection[Any]", query: str) -> Rows:
        import psycopg

        milliseconds = str(min(math.ceil(self._timeout * 1000), 2**31 - 1))
        limit = "SELECT set_config('statement_timeout', %s, true)"
        try:
            # Nothing is set for the session, which a pooler may hand to someone else.
            with connection.transaction(force_rollback=True):
                connection.execute(limit, [milliseconds])
                # A cursor takes only one SELECT, so no COMMIT can end the read-only part.
                with connection.cursor("ebbtide") as cursor:
                    return cursor.execute(query.encode()).fetchmany(2)
        except psycopg.Error as error:
            if connection.closed:
                raise ConnectionLost(describe(error)) from None
            cause = error.diag.message_primary or describe(error)
            raise EbbtideError(f"the query failed: {cause}") from None

    def _connect(self) -> "Connection[Any]":
        _PSYCOPG.load("a PostgreSQL query")
        import psycopg
        from psycopg.conninfo import conninfo_to_dict

        try:
            given = conninfo_to_dict(self._url)
        except psycopg.ProgrammingError:  # The driver's message may quote the password.
            raise EbbtideError("'url' is not one that libpq accepts") from None
        # Divide the timeout among the hosts, so that one that hangs leaves time for the next.
        hosts = str(given.get("host")).count(",") + 1
        ours = {**self._login, **self._tls_options(given.get("sslmode"))}
        if egress.is_restricted():
            given = confined_options(given)
            if ours.get("sslcert"):  # The certificate is the rule's own.
                given["sslcertmode"] = "allow"
        options: dict[str, Any] = {
            "application_name": "ebbtide",
            "connect_timeout": max(int(self._timeout / hosts), 2),
            **given,
            **{key: str(value) for key, value in ours.items() if value is not None},
            "client_encoding": "utf8",
        }
        try:
            connection = psycopg.connect(prepare_threshold=None, **options)
        except psycopg.Error as error:
            cause = str(error).strip().splitlines()[0].removeprefix("connection failed: ")
            raise EbbtideError(f"cannot connect: {cause}") from None
        connection.read_only = True
        self._watch(connection.fileno())
        return connection

    def _tls_options(self, mode: object) -> dict[str, object]:
        import ssl

        if not (tls := self._tls):
            return {}
        checked = "verify-ca" if mode == "verify-ca" else "verify-full"
        # The driver's bundled OpenSSL does not know where this system keeps its authorities.
        authorities = tls.ca_file or ssl.get_default_verify_paths().cafile
        return {
            "sslmode": checked if tls.verify else "require",
            "sslrootcert": authorities if tls.verify else None,
            "sslcert": tls.cert_file,
            "sslkey": tls.key_file or tls.cert_file,
            # Without a password, OpenSSL would prompt for one.
            "sslpassword": tls.key_password or "none",
        }
