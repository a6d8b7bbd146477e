"""A pool's own `port` on a machine where only one worker can have it."""

from collections.abc import Collection, Sequence

from ebbtide.backends.local.claims import Claims
from ebbtide.model.template import Template
from ebbtide.model.worker import Instance


class Ports:
    """Owns whether the command obeys $PORT, which shows once a worker is given another port."""

    def __init__(self, claims: Claims) -> None:
        self._claims = claims
        self._obeys_port: bool | None = None

    def choose(self, template: Template) -> int:
        port = template.port
        return port if port and self._claims.is_free(port) else self._claims.free_port()

    def must_wait(self, template: Template, starting: Collection[int]) -> bool:
        """Whether to delay a start, since a second worker might take the first one's port."""
        return (
            template.port in starting and not self._obeys_port and "PORT" not in str(template.run)
        )

    def note(
        self, template: Template, instances: Sequence[Instance], ended: Sequence[Instance]
    ) -> str | None:
        """Returns advice while workers on other ports fail."""

        def is_elsewhere(instance: Instance) -> bool:
            return instance.port != template.port and instance.revision == template.revision

        if template.port is None:
            return None
        if any(instance.ready for instance in instances if is_elsewhere(instance)):
            self._obeys_port = True
        elif self._obeys_port is None and any(is_elsewhere(i) and not i.stopping for i in ended):
            self._obeys_port = False
        if self._obeys_port is not False:
            return None
        return (
            f"port {template.port} is taken, and a worker that was given another has failed; "
            "several replicas here, or an update with surge, need `run` to listen on $PORT"
        )
