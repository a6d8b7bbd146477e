"""How a backend whose workers are on a shared network has the controller serve TLS."""

from collections.abc import Awaitable, Callable, Mapping


class WorkerTls:
    """Lets a backend turn on the controller's TLS. The backend finds it in `Shared`."""

    def __init__(self) -> None:
        self.require: Callable[[], Awaitable[Mapping[str, str]]] | None = None
        """Turns TLS on, and returns the variables with which a worker finds and verifies the
        controller. It is None in a dry run, and if the user has given `--tls-cert`."""

    async def close(self) -> None:
        """The certificate belongs to the process, which outlasts a term as the leader."""
