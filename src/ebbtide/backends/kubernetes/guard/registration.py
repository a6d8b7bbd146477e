"""Keeping the guard's webhooks in one cluster, and checking that the API server calls them."""

import logging
import math
import secrets
from collections.abc import Callable, Mapping

from ebbtide.backends.kubernetes.guard.fleet import GuardedFleet
from ebbtide.backends.kubernetes.guard.webhooks import MUTATING, VALIDATING, PodScope
from ebbtide.backends.kubernetes.requests import together
from ebbtide.kube.api import KubeError
from ebbtide.kube.cluster import KubeCluster
from ebbtide.kube.objects import spec_version
from ebbtide.kube.resources import PODS, ApiResource, Json
from ebbtide.kube.selector import Selector
from ebbtide.model.clock import Clock
from ebbtide.support.backoff import retry_delay
from ebbtide.support.waker import Waker

log = logging.getLogger(__name__)

TIME_TO_REGISTER = 30.0
"""How long a pool's new pods wait for the guard, whose Service may not lead anywhere yet."""
_REPAIR_DELAY = 3.0
"""An uninstallation deletes the webhooks just before the rights to make them again."""
_FIRST_RETRY, _LONGEST_RETRY = 0.05, 60.0
_CHECK_TIMEOUT = 3.0
_CHECK_INTERVAL = 60.0
"""A firewall or a NetworkPolicy can cut the guard off at any time."""
_FAILURES_TO_DOUBT = 5
"""How many checks in a row must fail before a guard that has worked counts as unreachable."""
_UNREACHED = "the API server does not reach the guard; check its address, and any firewall"


class Registration:
    """Owns one cluster's webhook configurations, and knows for which fleets they are in force."""

    def __init__(
        self,
        cluster: KubeCluster,
        clock: Clock,
        name: str,
        webhooks: Callable[[frozenset[PodScope]], Mapping[ApiResource, list[Json]]],
    ) -> None:
        self.fleets: dict[GuardedFleet, float] = {}
        """The fleets, and when each joined."""
        self._cluster = cluster
        self._clock = clock
        self._name = name
        self._webhooks = webhooks
        self._is_started = False
        self._confirmed: set[PodScope] = set()
        self._problems: dict[str, str] = {}
        """By namespace, why its pods are not guarded."""
        self._is_forbidden = False
        self._failures = 0
        self._written: dict[ApiResource, tuple[list[Json], object]] = {}
        self._repair_at = self._check_at = -math.inf
        self._checks: dict[str, bool] = {}
        """By the name of a pod that does not exist, whether the guard was asked about it."""
        self._waker = Waker(clock, self._step)
        self._objects = {
            resource: cluster.select(
                resource, None, Selector(), self.wake, fields=f"metadata.name={name}"
            )
            for resource in (MUTATING, VALIDATING)
        }

    def start(self) -> None:
        self._is_started = True
        self.wake()

    def wake(self) -> None:
        if self._is_started:
            self._waker.wake()

    def join(self, fleet: GuardedFleet) -> None:
        self.fleets[fleet] = self._clock.now()
        self._failures = 0
        self.wake()

    def leave(self, fleet: GuardedFleet) -> None:
        del self.fleets[fleet]
        self.wake()

    def awaited_until(self, fleet: GuardedFleet) -> float:
        """Until when the fleet should start no pod, which would not be wired."""
        is_settled = fleet.site.is_guarded or self._is_forbidden
        return -math.inf if is_settled else self.fleets[fleet] + TIME_TO_REGISTER

    def problem(self, fleet: GuardedFleet) -> str | None:
        if fleet.site.is_guarded or self._clock.now() < self.awaited_until(fleet):
            return None
        return self._problems.get(fleet.site.namespace)

    def notice(self, pod_name: str) -> bool:
        """Whether the request is one of our own checks."""
        if is_check := pod_name in self._checks:
            self._checks[pod_name] = True
        return is_check

    async def close(self) -> None:
        await self._waker.close()
        for selection in self._objects.values():
            selection.close()

    async def _step(self) -> float | None:
        await together(selection.synced() for selection in self._objects.values())
        scopes = frozenset(fleet.scope for fleet in self.fleets)
        self._confirmed &= scopes
        if any(map(self._is_damaged, self._written)):
            log.warning("the webhooks %s were changed or deleted, and will be restored", self._name)
            self._written, self._confirmed = {}, set()
            self._repair_at = self._clock.now() + _REPAIR_DELAY
        self._publish()
        if self._clock.now() < self._repair_at:
            return self._repair_at
        try:
            for resource, hooks in self._webhooks(scopes).items():
                await self._keep(resource, hooks)
        except KubeError as error:
            self._is_forbidden = 400 <= error.status < 500
            problem = f"its webhooks cannot be written: {error}"
            self._problems = dict.fromkeys((scope.namespace for scope in scopes), problem)
            has_failed = True
        else:
            self._is_forbidden = False
            await self._confirm(scopes)
            has_failed = bool(self._problems)
        self._publish()
        self._failures = self._failures + 1 if has_failed else 0
        now = self._clock.now()
        longest = 1.0 if any(now < self.awaited_until(f) for f in self.fleets) else _LONGEST_RETRY
        if has_failed:
            return now + retry_delay(self._failures, _FIRST_RETRY, longest)
        return self._check_at if scopes else None

    async def _confirm(self, scopes: frozenset[PodScope]) -> None:
        """Checks each namespace that has a new scope, and from time to time one with held pods.

        A controller whose pools are idle thus sends the API server nothing that looks like a write.
        """
        now, self._problems = self._clock.now(), {}
        unconfirmed = {scope.namespace: scope for scope in scopes - self._confirmed}
        at_stake = [fleet.scope for fleet in self.fleets if fleet.removals.has_held_pods]
        if at_stake and not unconfirmed and now >= self._check_at:
            await self._check(min(at_stake))
            if self._problems and self._failures >= _FAILURES_TO_DOUBT:
                self._confirmed = set()
        else:
            await together(map(self._check, unconfirmed.values()))
            self._confirmed |= {s for s in scopes if s.namespace not in self._problems}
        if not self._problems and now >= self._check_at:
            self._check_at = now + _CHECK_INTERVAL

    def _is_damaged(self, resource: ApiResource) -> bool:
        selection = self._objects[resource]
        present = selection.items.get(self._name)
        return selection.in_sync and self._written[resource][1] != (
            present and spec_version(present)
        )

    async def _keep(self, resource: ApiResource, hooks: list[Json]) -> None:
        present = self._objects[resource].items.get(self._name)
        is_as_written = resource in self._written and self._written[resource][0] == hooks
        if not is_as_written:
            if (present or {}).get("webhooks", []) != hooks:
                present = await self._cluster.apply(resource, None, self._object(resource, hooks))
            self._written[resource] = hooks, present and spec_version(present)

    def _object(self, resource: ApiResource, hooks: list[Json]) -> Json:
        # Without this annotation, AKS would keep adding a selector of its own.
        head = {"name": self._name, "annotations": {"admissions.enforcer/disabled": "true"}}
        sort = {"apiVersion": resource.api_version, "kind": resource.kind}
        return {**sort, "metadata": head, "webhooks": hooks}

    async def _check(self, scope: PodScope) -> None:
        """Evicts a pod that does not exist, as a dry run, to see whether the guard is asked."""
        name, problem = f"{scope.prefix}check-{secrets.token_hex(4)}", _UNREACHED
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        path, self._checks[name] = PODS.path(scope.namespace, name, "eviction"), False
        try:
            await self._cluster.api.request(
                "POST", path, body, query={"dryRun": "All"}, timeout=_CHECK_TIMEOUT
            )
        except KubeError as error:
            if error.status and not (error.status == 404 and name in str(error)):
                problem = f"it cannot be checked: {error}"
        if not self._checks.pop(name):
            self._problems[scope.namespace] = problem

    def _publish(self) -> None:
        for fleet in self.fleets:
            is_guarded = fleet.scope in self._confirmed
            if is_guarded != fleet.site.is_guarded or self.problem(fleet):
                fleet.site.is_guarded = is_guarded
                fleet.site.changed()
