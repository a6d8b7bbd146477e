"""Why Kubernetes does not create the pods that a workload asks for."""

from ebbtide.backends.kubernetes.pod import seconds
from ebbtide.backends.kubernetes.site import Site
from ebbtide.kube.resources import EVENTS
from ebbtide.kube.selector import Selector

_REFUSAL_LASTS = 20 * 60.0
"""Kubernetes' controllers retry a refused pod at least this often."""


class Refusals:
    """Owns the watch on FailedCreate Events, the only trace of a pod that a quota refused."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._events = site.watch(EVENTS, Selector(), fields="reason=FailedCreate")

    def latest(self, prefix: str) -> str | None:
        """The last recent refusal for the object with this name, or for one named after it."""
        found = [
            (
                seconds(event.get("lastTimestamp") or event["metadata"]["creationTimestamp"]),
                event.get("message", ""),
            )
            for event in self._events.items.values()
            if prefix in (name := event["involvedObject"].get("name", ""), name.rpartition("-")[0])
        ]
        time, message = max(found, default=(0.0, ""))
        recent = self._site.clock.wall() - time < _REFUSAL_LASTS
        return f"Kubernetes refuses new pods: {message[:500]}" if recent else None
