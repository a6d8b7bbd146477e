"""Kubernetes Events: writing decisions, and reading why pods were refused."""

import logging
import secrets
from datetime import UTC, datetime

from ebbtide.backends.kubernetes.pod import seconds
from ebbtide.backends.kubernetes.site import Site
from ebbtide.kube.api import KubeError
from ebbtide.kube.resources import EVENTS, Json
from ebbtide.kube.selector import Selector
from ebbtide.model.decision import Decision
from ebbtide.model.waker import Waker
from ebbtide.scaling.reasons import reasons

log = logging.getLogger(__name__)

MAX_WAITING = 10
REFUSAL_LASTS = 20 * 60.0
"""Controllers try again at least this often."""


class Announcer:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._desired: int | None = None
        self._waiting: list[Json] = []
        self._failed = False
        self._waker = Waker(site.clock, self._send)

    def announce(self, decision: Decision, subject: Json, running: int) -> None:
        before = running if self._desired is None else self._desired
        self._desired = decision.desired
        if decision.desired == before:
            return
        site = self._site
        why = " ".join(reasons(decision, site.clock.now()))
        time = f"{datetime.fromtimestamp(site.clock.wall(), UTC):%FT%TZ}"
        event = {
            "involvedObject": {**subject, "namespace": site.namespace},
            "type": "Normal",
            "reason": "ScaleOut" if decision.desired > before else "ScaleIn",
            "message": f"Pool {site.group.pool}: {before} to {decision.desired}. {why}"[:1000],
            "source": {"component": "ebbtide"},
            "firstTimestamp": time,
            "lastTimestamp": time,
            "count": 1,
        }
        self._waiting = [*self._waiting, event][-MAX_WAITING:]
        self._waker.wake()

    async def close(self) -> None:
        await self._waker.close(patience=1)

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


class Refusals:
    """When a quota or a policy refuses a controller's pod, an Event is the only trace."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._events = site.watch(EVENTS, Selector(), fields="reason=FailedCreate")

    def latest(self, prefix: str) -> str | None:
        """Of the object with this name, or of one that is named after it."""
        found = [
            (
                seconds(event.get("lastTimestamp") or event["metadata"]["creationTimestamp"]),
                event.get("message", ""),
            )
            for event in self._events.items.values()
            if prefix in (name := event["involvedObject"].get("name", ""), name.rpartition("-")[0])
        ]
        time, message = max(found, default=(0.0, ""))
        recent = self._site.clock.wall() - time < REFUSAL_LASTS
        return f"Kubernetes refuses new pods: {message[:500]}" if recent else None
