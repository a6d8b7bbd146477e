"""The `sql` rule: one number from a read-only query."""

import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, ClassVar, Self
from urllib.parse import quote

from pydantic import AfterValidator, Field, model_validator

from ebbtide.model.confinement import WITHHELD
from ebbtide.model.credentials import Referable, Reference
from ebbtide.model.reading import Reading, Unavailable, Value
from ebbtide.model.settings import SettingError, Text
from ebbtide.model.signal import Signal, SignalContext
from ebbtide.model.trigger import UNSET, Origin, Trigger, Unsupported, is_variable
from ebbtide.model.units import Period, parse_decimal
from ebbtide.signals._common.blocking import BlockingSource, OneThread
from ebbtide.signals._common.server import ServerSource
from ebbtide.signals._common.tls import ClientTls
from ebbtide.signals._triggers import AUTH_BEFORE_ENV, OR_AUTH
from ebbtide.signals.sql.databases import Postgres, SqlDatabase, Sqlite
from ebbtide.signals.sql.mysql import Mysql
from ebbtide.signals.sql.mysql_url import parse_mysql_url

_SQLITE = "sqlite:///"
_POSTGRES = re.compile(r"postgres(?:ql)?://[^@/]*(?:@[^@/?]*)?(?:/[^@?]*)?(?:\?.*)?")
_KEYWORDS = re.compile(r"\s*[a-z_]+\s*=")
_AUTH_FIRST: Sequence[Origin] = ("auth", "metadata")


def _database_url(url: str) -> str:
    if _POSTGRES.fullmatch(url) or parse_mysql_url(url) or _KEYWORDS.match(url):
        return url
    if url.startswith(_SQLITE) and url.removeprefix(_SQLITE).strip("/"):
        return url
    raise ValueError(
        "is not a database's URL; write postgresql://USER:PASSWORD@HOST:PORT/DATABASE or "
        "mysql://..., with special characters percent-encoded, or sqlite:///RELATIVE.db or "
        "sqlite:////ABSOLUTE.db"
    )


class SqlRule(BlockingSource, ServerSource):
    """Reads one number from PostgreSQL, MySQL, MariaDB or SQLite."""

    keda_triggers: ClassVar[tuple[str, ...]] = ("postgresql", "mysql")
    safe_keys = "url query tls interval"

    url: Annotated[Text, AfterValidator(_database_url), Referable] = Field(repr=False)
    """The database is written as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, as mysql://..., or
    as sqlite:///PATH. The forms of libpq and of Go's MySQL driver work too."""
    query: Text
    """This SELECT must give one row of one column."""
    tls: ClientTls | None = None
    """These certificates make TLS required. Without them, the URL's options decide."""
    interval: Period = 5.0
    """This much time passes between two reads."""

    @model_validator(mode="after")
    def _fits_the_url(self) -> Self:
        if not self.query.strip():
            raise SettingError("is empty; write a query such as SELECT count(*) FROM jobs", "query")
        if not isinstance(self.url, Reference) and self.url.startswith(_SQLITE):
            for key in ("username", "password", "tls"):
                if getattr(self, key):
                    raise SettingError("would not be used with SQLite; remove it", key)
        return self

    @classmethod
    def from_keda(cls, trigger: Trigger) -> Mapping[str, object]:
        if trigger.pod_identity():
            raise Unsupported("it logs in with a pod identity, and the rule needs a password")
        if trigger.type == "mysql":
            return _mysql_keys(trigger)
        url = trigger.text("connection", order=["auth", "env"], unset=f"postgresql://{UNSET}")
        return {
            **({"url": url} if url else _connection(trigger)),
            "query": trigger.required("query"),
            "target": trigger.target("targetQueryValue"),
            "activation": trigger.activation("activationTargetQueryValue"),
        }

    def check_confined(self) -> None:
        super().check_confined()
        if isinstance(self.url, Reference):
            return
        mysql = parse_mysql_url(self.url)
        if self.url.startswith(_SQLITE) or (mysql and mysql.socket_file):
            raise SettingError(f"names a file, which {WITHHELD}", "url")

    def open(self, context: SignalContext) -> Signal:
        self.require_variables()
        # Time out a little before the read does, so that the database's own error is reported.
        timeout = self.timeout * 0.9
        if self.url.startswith(_SQLITE):
            path = context.directory / self.url.removeprefix(_SQLITE)
            return _SqlSignal(Sqlite(path, timeout), self.query)
        if mysql := parse_mysql_url(self.url):
            return _SqlSignal(Mysql(self, mysql, timeout), self.query)
        return _SqlSignal(Postgres(self, timeout), self.query)


def _mysql_keys(trigger: Trigger) -> dict[str, object]:
    url = trigger.text("connectionString", order=["auth", "env"], unset=f"mysql://{UNSET}")
    keys: dict[str, object] = {"url": url}
    if not url:
        host, name = (_url_part(trigger, key, OR_AUTH) for key in ("host", "dbName"))
        port = trigger.text("port", order=OR_AUTH, unset="3306") or "3306"
        keys = {
            "url": f"mysql://{host}:{port}/{name}",
            "username": trigger.required("username", order=AUTH_BEFORE_ENV),
            "password": trigger.secret("password", order=["auth", "env"]),
        }
    trigger.text("metricName")  # This key only names KEDA's own metric.
    return {
        **keys,
        "query": trigger.required("query"),
        "target": trigger.target("queryValue"),
        "activation": trigger.activation("activationQueryValue"),
    }


def _url_part(trigger: Trigger, key: str, order: Sequence[Origin]) -> str:
    text = trigger.required(key, order=order)
    return text if is_variable(text) else quote(text, safe=",")


def _connection(trigger: Trigger) -> dict[str, object]:
    host, port, name = (_url_part(trigger, key, _AUTH_FIRST) for key in ("host", "port", "dbName"))
    mode = trigger.required("sslmode", order=_AUTH_FIRST)
    return {
        "url": f"postgresql://{host}:{port}/{name}?sslmode={mode}",
        "username": trigger.required("userName", order=_AUTH_FIRST),
        "password": trigger.secret("password", order=["auth", "env"]),
    }


class _SqlSignal:
    """Owns the database's connection, and the thread that queries it."""

    def __init__(self, database: SqlDatabase, query: str) -> None:
        self._database = database
        self._query = query
        self._thread = OneThread()

    async def read(self) -> Reading:
        rows = await self._thread.run(
            lambda: self._database.first_rows(self._query), abandon=self._database.interrupt
        )
        match rows:
            case []:
                return Unavailable("the query gives no row; count(*) always gives one")
            case [[None]]:
                return Unavailable("the query gives NULL; if that means 0, use coalesce(..., 0)")
            case [[value]]:
                return _reading(value)
            case [row]:
                return Unavailable(f"the query gives {len(row)} columns, not one")
        return Unavailable("the query gives several rows, not one; use sum() or count()")

    async def close(self) -> None:
        await self._thread.finish(self._database.close)


def _reading(value: object) -> Reading:
    if isinstance(value, timedelta):
        return Value(value.total_seconds())
    try:
        return Value(float(parse_decimal(float(value) if isinstance(value, Decimal) else value)))
    except ValueError:
        # Report only the value's type, since text from a table may be confidential.
        kind = "text" if isinstance(value, str) else f"a value of type {type(value).__name__}"
        what = value if isinstance(value, float | Decimal) else kind
        return Unavailable(f"the query gives {what}, not a number")
