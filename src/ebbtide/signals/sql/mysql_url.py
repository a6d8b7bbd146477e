"""The two ways to write where a MySQL database is: as a URL, and as Go's driver and KEDA do."""

import re
from typing import Literal, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

TlsMode = Literal["disabled", "preferred", "required", "verify_ca", "verify_identity"]

_URL = re.compile(r"(?:mysql|mariadb)(?:\+\w+)?://[^@/]*(?:@[^@/?]*)?(?:/[^@?]*)?(?:\?.*)?")
_DSN = re.compile(
    r"(?:(?P<login>.*)@)?(?P<network>tcp|unix)\((?P<address>[^()]+)\)"
    r"/(?P<database>[^/?]*)(?:\?(?P<options>[^/]*))?"
)
_MODES: dict[str, TlsMode] = {
    mode: mode for mode in ("disabled", "preferred", "required", "verify_ca", "verify_identity")
}
# Any other value of Go's `tls` means true, or names settings that a program has registered.
_GOS_MODES: dict[str, TlsMode] = {
    **dict.fromkeys(("false", "0"), _MODES["disabled"]),
    "preferred": "preferred",
    "skip-verify": "required",
}
_LONGEST = 8192


class MysqlUrl(NamedTuple):
    host: str
    port: int
    socket_file: str | None
    username: str
    password: str
    database: str
    tls_mode: TlsMode


def parse_mysql_url(text: str) -> MysqlUrl | None:
    """None if the text has neither form. A `ValueError` never quotes it, as it has a password."""
    if len(text) > _LONGEST:
        return None
    if _URL.fullmatch(text):
        return _from_url(text)
    if dsn := _DSN.fullmatch(text):
        return _from_dsn(dsn)
    return None


def _from_url(text: str) -> MysqlUrl:
    host, port = _address(text)
    parts = urlsplit(text)
    options = dict(parse_qsl(parts.query, keep_blank_values=True))
    # An option that was ignored might be one that asks for TLS.
    if options.keys() - {"ssl-mode", "unix_socket", "charset"}:
        raise ValueError("has an unknown option; use ssl-mode or unix_socket, or the key 'tls'")
    if not (mode := _MODES.get(options.get("ssl-mode", "preferred").lower())):
        raise ValueError(f"has an unknown ssl-mode; use one of {', '.join(_MODES)}")
    username, password = unquote(parts.username or ""), unquote(parts.password or "")
    database = unquote(parts.path[1:])
    return MysqlUrl(host, port, options.get("unix_socket"), username, password, database, mode)


def _from_dsn(dsn: re.Match[str]) -> MysqlUrl:
    socket_file = dsn["address"] if dsn["network"] == "unix" else None
    host, port = _address("" if socket_file else f"//{dsn['address']}")
    username, _, password = (dsn["login"] or "").partition(":")
    tls = dict(parse_qsl(dsn["options"] or "")).get("tls", "preferred").lower()
    mode = _GOS_MODES.get(tls, "verify_identity")
    return MysqlUrl(host, port, socket_file, username, password, unquote(dsn["database"]), mode)


def _address(url: str) -> tuple[str, int]:
    try:
        parts = urlsplit(url)
        return parts.hostname or "localhost", parts.port or 3306
    except ValueError:
        raise ValueError("has no valid HOST:PORT; percent-encode the password") from None
