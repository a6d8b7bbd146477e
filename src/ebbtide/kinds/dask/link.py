"""How the scheduler, the workers and programs are admitted to the pool."""

import ssl
from typing import Any, cast

from distributed import Security

from ebbtide.kinds.dask import releases
from ebbtide.kinds.dask.messages import Admission, Applicant
from ebbtide.kinds.engines.link import Link
from ebbtide.support.certificates import Key

CONTROLLER = "the controller"
"""The name in the controller's certificate. No worker or token can have a space in its name."""

# Controllers, programs and a pool's processes all import this before any undocumented part of Dask.
releases.check_core()


def join() -> tuple[Admission, Security]:
    """Blocks until the controller has admitted this process to the pool."""
    key = Key()
    reply = Link("dask").send("admission", lambda: Applicant(public_key=key.public))
    admission = Admission.model_validate(reply)
    return admission, security(admission, key)


def client_context(admission: Admission, key: Key) -> ssl.SSLContext:
    arguments = security(admission, key).get_connection_args("client")  # type: ignore[no-untyped-call]
    return cast(ssl.SSLContext, arguments["ssl_context"])


def peer_name(connection: ssl.SSLSocket) -> str:
    """The name in the certificate that the pool's authority gave the other end."""
    certificate: Any = connection.getpeercert()
    [[(_, name)]] = certificate["subject"]
    return str(name)


def security(admission: Admission, key: Key) -> Security:
    own = {"cert": admission.certificate, "key": key.private}
    roles = ("client", "scheduler", "worker")
    settings = {f"tls_{role}_{part}": pem for role in roles for part, pem in own.items()}
    settings["tls_ca_file"] = admission.authority
    return Security(require_encryption=True, **settings)  # type: ignore[no-untyped-call]
