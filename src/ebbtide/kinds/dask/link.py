"""How the scheduler, the workers and programs are admitted to the pool."""

from distributed import Security

from ebbtide.kinds.dask.messages import Admission, Applicant
from ebbtide.kinds.engines.link import Link
from ebbtide.support.certificates import Key


def join() -> tuple[Admission, Security]:
    """Blocks until the controller has admitted this process to the pool."""
    key = Key()
    reply = Link("dask").send("admission", lambda: Applicant(public_key=key.public))
    admission = Admission.model_validate(reply)
    return admission, security(admission, key)


def security(admission: Admission, key: Key) -> Security:
    own = {"cert": admission.certificate, "key": key.private}
    roles = ("client", "scheduler", "worker")
    settings = {f"tls_{role}_{part}": pem for role in roles for part, pem in own.items()}
    settings["tls_ca_file"] = admission.authority
    return Security(require_encryption=True, **settings)  # type: ignore[no-untyped-call]
