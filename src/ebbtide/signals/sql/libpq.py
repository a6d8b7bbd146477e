"""The options with which libpq connects for a `Pool` resource."""

import os
from collections.abc import Mapping
from typing import Any

from ebbtide.model.confinement import WITHHELD
from ebbtide.model.errors import EbbtideError
from ebbtide.support import egress
from ebbtide.support.text import quoted

_DEFAULTS = {
    "port": "5432",
    "user": "postgres",
    "password": "",
    "dbname": "",
    "options": "",
    "sslmode": "prefer",
    "target_session_attrs": "any",
}
"""libpq would take each of these that is left out from a PG* variable, or from a service file."""
_SAFE = {*_DEFAULTS, "host", "application_name", "connect_timeout", "channel_binding"}
_NO_OWN_LOGIN = {
    "passfile": f"{os.devnull}/none",
    "sslcertmode": "disable",
    "gssencmode": "disable",
    "require_auth": "!gss,!sspi",
}


def confined_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """The URL's options, with checked addresses and no login of the controller's. This blocks."""
    for option in sorted(given.keys() - _SAFE):
        raise EbbtideError(f"'url' has the option {quoted(option)}, which {WITHHELD}")
    hosts = str(given.get("host", "")).split(",")
    if not all(hosts) or any(host.startswith(("/", "@")) for host in hosts):
        raise egress.ForbiddenAddress("a socket file")
    options = {**_DEFAULTS, **given, **_NO_OWN_LOGIN}
    ports = str(options["port"]).split(",")
    if len(ports) not in (1, len(hosts)):
        raise EbbtideError("'url' must have one port, or one for each host")
    # With `hostaddr`, libpq looks no name up, and uses `host` only to check the certificate.
    places = [
        (host, address, ports[index % len(ports)])
        for index, host in enumerate(hosts)
        for address in egress.resolve(host)
    ]
    columns = map(",".join, zip(*places, strict=True))
    return options | dict(zip(("host", "hostaddr", "port"), columns, strict=True))
