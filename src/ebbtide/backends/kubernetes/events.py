"""Kubernetes Events: writing changes of the count and warnings, and reading when pods stopped."""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import Collection
from datetime import UTC, datetime

from ebbtide.backends.kubernetes.pod import seconds
from ebbtide.backends.kubernetes.site import Site
from ebbtide.kube.api import KubeError
from ebbtide.kube.listing import pages
from ebbtide.kube.resources import EVENTS, Json
from ebbtide.model.decision import Decision
from ebbtide.scaling.reasons import reasons
from ebbtide.support.waker import Waker

log = logging.getLogger(__name__)

_MAX_WAITING = 100
_LISTING_TIMEOUT = 10.0


async def stop_times(site: Site, uids: Collection[str]) -> dict[str, float]:
    """When the kubelets stopped these pods. Events outlast a pod, by an hour in most clusters."""
    times: dict[str, float] = {}
    wanted, query = set(uids), {"fieldSelector": "reason=Killing"}
    with contextlib.suppress(KubeError, TimeoutError):
        async with asyncio.timeout(_LISTING_TIMEOUT):
            async for events, _ in pages(site.cluster.api, EVENTS, site.namespace, query):
                for event in events:
                    if (uid := event["involvedObject"].get("uid")) in wanted:
                        stamp = event.get("lastTimestamp") or event["metadata"]["creationTimestamp"]
                        # The timestamp is rounded down, and the pod needs a moment to exit.
                        times[uid] = max(seconds(stamp) + 1, times.get(uid, 0))
    return times


class EventRecorder:
    """Owns a group's queue of Events to write, and the last count that it recorded."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._desired: int | None = None
        self._waiting: list[Json] = []
        self._failed = False
        self._waker = Waker(site.clock, self._send)

    def record_count(self, decision: Decision, subject: Json, running: int) -> None:
        before = running if self._desired is None else self._desired
        self._desired = decision.desired
        if decision.desired == before:
            return
        site = self._site
        why = " ".join(reasons(decision, site.clock.now()))
        reason = "ScaleOut" if decision.desired > before else "ScaleIn"
        message = f"Pool {site.group.pool}: {before} to {decision.desired}. {why}"
        self._queue(subject, "Normal", reason, message)

    def warn(self, subject: Json, reason: str, message: str) -> None:
        self._queue(subject, "Warning", reason, message)

    def _queue(self, subject: Json, type: str, reason: str, message: str) -> None:
        site = self._site
        time = f"{datetime.fromtimestamp(site.clock.wall(), UTC):%FT%TZ}"
        event = {
            "involvedObject": {**subject, "namespace": site.namespace},
            "type": type,
            "reason": reason,
            "message": message[:1000],
            "source": {"component": "ebbtide"},
            "firstTimestamp": time,
            "lastTimestamp": time,
            "count": 1,
        }
        self._waiting = [*self._waiting, event][-_MAX_WAITING:]
        self._waker.wake()

    async def close(self) -> None:
        await self._waker.close(timeout=1)

    async def _send(self) -> None:
        while self._waiting:
            event = self._waiting.pop(0)
            name = f"{self._site.name}.{secrets.token_hex(8)}"
            try:
                await self._site.create(EVENTS, name, None, event)
            except KubeError as error:
                if not self._failed:
                    log.warning(
                        "cannot write an Event: %s", error, extra={"pool": self._site.group.pool}
                    )
                self._failed = True
