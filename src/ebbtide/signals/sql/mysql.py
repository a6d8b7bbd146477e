"""Blocking, read-only queries of MySQL and MariaDB."""

import contextlib
import math
import socket
import ssl
from typing import TYPE_CHECKING, Any

from ebbtide.model.errors import EbbtideError, describe
from ebbtide.model.plugins import Extra
from ebbtide.signals._common.server import ServerSource
from ebbtide.signals._common.tls import ClientTls
from ebbtide.signals.sql.databases import ConnectionLost, Rows, ServerDatabase
from ebbtide.signals.sql.mysql_url import MysqlUrl

if TYPE_CHECKING:
    from pymysql.connections import Connection

_PYMYSQL = Extra("pymysql", "mysql")
_LONGEST_LIMIT = 86400
_BY_ERROR_CODE = {
    1241: "the query gives several columns, not one",
    1242: "the query gives several rows, not one; use sum() or count()",
}


class Mysql(ServerDatabase["Connection[Any]"]):
    """Queries MySQL or MariaDB in a read-only transaction."""

    def __init__(self, source: ServerSource, url: MysqlUrl, timeout: float) -> None:
        super().__init__()
        self._url = url
        self._username = source.username or url.username
        self._password = source.password or url.password
        self._tls = source.tls
        self._timeout = min(timeout, _LONGEST_LIMIT)

    def _ask(self, connection: "Connection[Any]", query: str) -> Rows:
        import pymysql

        try:
            with connection.cursor() as cursor:
                cursor.execute("START TRANSACTION READ ONLY")
                try:
                    cursor.execute(self._statement(query))
                    rows: Rows = cursor.fetchmany(2)
                finally:
                    if connection.open:  # An open transaction would block changes to the table.
                        connection.rollback()
        except pymysql.Error as error:
            if not connection.open:
                raise ConnectionLost(_message(error)) from None
            cause = _BY_ERROR_CODE.get(error.args[0], f"the query failed: {_message(error)}")
            raise EbbtideError(cause) from None
        if rows == ((None,),):
            raise EbbtideError("the query gives NULL or no row; count(*) always gives a number")
        return rows

    def _statement(self, query: str) -> str:
        """The query as a subquery, which can only be a SELECT of one value.

        A read-only transaction alone would not do: DROP TABLE ends it, and then runs. Each server
        heeds its own comment with the time limit, so nothing is set for a pooler's session.
        """
        milliseconds = math.ceil(self._timeout * 1000)
        select = query.strip().rstrip(";")
        return (
            f"/*M! SET STATEMENT max_statement_time = {milliseconds / 1000} FOR */ "
            f"SELECT /*+ MAX_EXECUTION_TIME({milliseconds}) */ ({select}\n)"
        )

    def _connect(self) -> "Connection[Any]":
        _PYMYSQL.load("a MySQL query")
        import pymysql

        url = self._url
        connection = pymysql.connect(
            host=url.host,
            user=self._username or None,
            password=self._password.encode(),  # The driver would encode text as Latin-1.
            database=url.database or None,
            program_name="ebbtide",
            autocommit=None,
            ssl=self._tls_context(),
            ssl_disabled=url.tls_mode == "disabled" and not self._tls,
            defer_connect=True,
        )
        try:
            with self._open_socket() as opened:
                self._watch(opened.fileno())
                if self._interrupted:  # The interrupt came too early to reach this socket.
                    raise TimeoutError("it took too long")
                connection.connect(opened.dup())
        except Exception as error:  # Another protocol's greeting can raise anything.
            self.close()
            server = url.socket_file or f"{url.host}:{url.port}"
            raise EbbtideError(f"cannot connect to {server}: {_message(error)}") from None
        return connection

    def _open_socket(self) -> socket.socket:
        """Opens the socket here, so that `interrupt` can also end a login that hangs."""
        if not self._url.socket_file:
            return socket.create_connection((self._url.host, self._url.port), self._timeout)
        with contextlib.ExitStack() as on_failure:
            opened = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            opened.settimeout(self._timeout)
            opened.connect(self._url.socket_file)
            on_failure.pop_all()
        return opened

    def _tls_context(self) -> ssl.SSLContext | None:
        """With None, the driver uses TLS if the server offers it, and checks no certificate."""
        mode = self._url.tls_mode
        if not self._tls and mode in ("disabled", "preferred"):
            return None
        context = (self._tls or ClientTls(verify=mode != "required")).context()
        if mode == "verify_ca":
            context.check_hostname = False
        return context


def _message(error: Exception) -> str:
    match getattr(error, "original_exception", error):
        case ssl.SSLCertVerificationError() as invalid:
            why = invalid.verify_message.rstrip(".")
            return f"its certificate is not trusted: {why}; check 'tls.ca_file'"
        case OSError(strerror=str(reason)):
            return reason
        case Exception(args=(int(), str(text))) if text:
            return " ".join(text.split())[:400]
    return describe(error)
