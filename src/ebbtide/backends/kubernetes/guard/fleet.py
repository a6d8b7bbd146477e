"""The guard's view of one group's pods."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence

from ebbtide.backends.kubernetes.guard.removals import Removals
from ebbtide.backends.kubernetes.guard.webhooks import PodScope
from ebbtide.backends.kubernetes.guard.wiring import Wiring, is_wired, wired
from ebbtide.backends.kubernetes.pod import Pod
from ebbtide.backends.kubernetes.shapes import Manager
from ebbtide.backends.kubernetes.shapes.existing import Existing
from ebbtide.backends.kubernetes.site import Site
from ebbtide.kube.names import slug
from ebbtide.kube.resources import Json
from ebbtide.model.backend import Orders, StopTerms
from ebbtide.support.text import listing

_ORDERS_TIMEOUT = 2.0
"""How long a new pod waits for the fleet's first orders, which say what it is to be given."""


class GuardedFleet:
    """Owns what the guard knows of a fleet: which pods are its own, and what new ones are given."""

    def __init__(
        self, site: Site, manager: Manager, removals: Removals, pod: Callable[[str], Pod | None]
    ) -> None:
        self.site = site
        self.removals = removals
        self.pod = pod
        """Finds one of the fleet's pods by its name."""
        self.is_leaving = False
        self.wiring = Wiring(site.group.pool, None, None, StopTerms())
        self._manager = manager
        self._has_orders = asyncio.Event()

    @property
    def scope(self) -> PodScope:
        site, manager = self.site, self._manager
        if not isinstance(manager, Existing):
            return PodScope(site.namespace, f"{slug(site.group.pool, 32)}-")
        # Nothing says how an unknown operator names its pods.
        prefix = f"{manager.workload.name}-" if manager.workload.resource else ""
        return PodScope(site.namespace, prefix, needs_wiring=True)

    def recognise(self, pod: Json) -> Pod | None:
        """The pod, if it is one of the fleet's. The watch may not have shown it yet."""
        manager, selection = self._manager, self._manager.selection
        found = Pod(pod, manager.workload.container if isinstance(manager, Existing) else None)
        # The pods of an unknown operator can be told only by its selector.
        is_selected = selection and selection.selector.matches(pod["metadata"].get("labels"))
        return found if (self.scope.prefix or is_selected) and manager.owns(found) else None

    def follow(self, orders: Orders, pods: Sequence[Pod], stopped: set[str]) -> None:
        """`pods` are those that the loop has seen, and `stopped` has the uids of those to stop."""
        self.removals.follow(orders, pods, stopped)
        self.wiring = self.wiring._replace(terms=orders.usual_terms)
        self._has_orders.set()

    async def wire(self, pod: Pod) -> list[Json]:
        """Returns a JSON patch for a pod that is being created."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._has_orders.wait(), _ORDERS_TIMEOUT)
        return wired(pod, self.wiring) if self.scope.needs_wiring else []

    def warnings(self, live: Sequence[Pod]) -> list[str]:
        unwired = [pod.name for pod in live if not is_wired(pod)] if self.scope.needs_wiring else []
        if not unwired:
            return []
        return [
            f"the pod{'s' * (len(unwired) > 1)} {listing(unwired, 3)} started without the guard, "
            "so hold() does nothing there; a rollout replaces such pods"
        ]
