"""Noticing that something else sets a workload's count, and then leaving the count alone."""

import math

from ebbtide.backends.kubernetes.site import Site
from ebbtide.kube.objects import is_terminating
from ebbtide.kube.resources import AUTOSCALERS, SCALED_OBJECTS, Json
from ebbtide.kube.selector import Selector
from ebbtide.model.backend import Records
from ebbtide.support.text import duration

PAUSE_AFTER_WRITE = 300.0
FORGOTTEN_AFTER = 86400.0


class OtherScalers:
    """Owns the watches on autoscalers, and the record of the last outside write to the count."""

    def __init__(
        self,
        site: Site,
        kind: str,
        name: str,
        records: Records,
        stored: Json,
        of_all_pools: list["OtherScalers"],
    ) -> None:
        self._site = site
        self._of_all_pools = of_all_pools
        self._target = kind.lower(), name
        self._title = f"{kind} {name}"
        self._records = records
        self._record = f"rival/{site.key}"
        self._last: Json | None = stored.pop(self._record, None)
        self._found: str | None = None
        self._autoscalers = site.watch(AUTOSCALERS, Selector(), self._autoscalers_changed)
        # KEDA deletes the HPA of a ScaledObject that is paused, so watching HPAs is not enough.
        self._scaled_objects = site.watch(SCALED_OBJECTS, Selector(), self._autoscalers_changed)
        of_all_pools.append(self)
        self._wake_duplicates()

    @property
    def known(self) -> bool:
        watches = self._autoscalers, self._scaled_objects
        return all(each.in_sync or each.problem is not None for each in watches)

    def overwritten(self, writer: str | None, before: int, after: int) -> None:
        if self._autoscaler():
            return  # The autoscaler is reported separately, and deleting it must be enough.
        now, last = self._site.clock.wall(), self._last
        # Several manual changes in a row count as one. A change after the pause suggests a tool.
        again = last is not None and PAUSE_AFTER_WRITE <= now - last["at"] < FORGOTTEN_AFTER
        repeated = again or (last is not None and last["repeated"])
        self._last = {
            "at": now,
            "repeated": repeated,
            "writer": writer,
            "from": before,
            "to": after,
        }
        self._records.save({self._record: self._last})

    async def reset(self) -> None:
        if self._last:
            await self._records.delete([self._record])
            self._last = None
            self._site.changed()

    def close(self) -> None:
        if self in self._of_all_pools:
            self._of_all_pools.remove(self)
            self._wake_duplicates()

    def conflict(self) -> str | None:
        """Why the count must be left alone, and what to do about it."""
        if duplicates := self._duplicates():
            return (
                f"pool {duplicates[0].group.pool} also scales {self._title}, so both leave the "
                "count alone; put their rules into one pool"
            )
        if autoscaler := self._autoscaler():
            return (
                f"{autoscaler} also scales {self._title}, so Ebbtide leaves the count alone; "
                "delete it, or this pool"
            )
        if not self._last or not (wait := self._wait()):
            return None
        if wait < math.inf:
            self._site.wake_at(self._site.clock.now() + wait)
        last, resume = self._last, f"'ebbtide resume {self._site.group.pool}'"
        until = (
            f"until {resume}" if wait == math.inf else f"for {duration(wait)}, or until {resume}"
        )
        return (
            f"another writer ({last['writer'] or 'unknown'}) changed the count of {self._title} "
            f"from {last['from']} to {last['to']}, so Ebbtide leaves it alone {until}; if that is "
            "a GitOps tool, remove 'replicas' from the manifest, or have the tool ignore it"
        )

    def _wait(self) -> float:
        assert self._last
        if self._last["repeated"]:
            return math.inf
        return max(0.0, float(self._last["at"]) + PAUSE_AFTER_WRITE - self._site.clock.wall())

    def _duplicates(self) -> list[Site]:
        """Other pools with this workload. Each would remove pods whose holds the other has."""
        place = self._site.cluster, self._site.namespace
        return [
            other._site
            for other in self._of_all_pools
            if other is not self and other._target == self._target
            if (other._site.cluster, other._site.namespace) == place
        ]

    def _wake_duplicates(self) -> None:
        for site in self._duplicates():
            site.changed()

    def _autoscaler(self) -> str | None:
        for name, autoscaler in self._autoscalers.items.items():
            if not self._is_scaled_by(autoscaler):
                continue
            owners = autoscaler["metadata"].get("ownerReferences", ())
            scaled = next((each["name"] for each in owners if each["kind"] == "ScaledObject"), None)
            if scaled is None:
                return f"the HorizontalPodAutoscaler {name}"
            if not self._is_own(scaled):
                return f"KEDA's ScaledObject {scaled}"
        for name, each in self._scaled_objects.items.items():
            if self._is_scaled_by(each) and not (self._is_own(name) or is_terminating(each)):
                return f"KEDA's ScaledObject {name}"
        return None

    def _is_scaled_by(self, scaler: Json) -> bool:
        target = scaler.get("spec", {}).get("scaleTargetRef", {})
        return ((target.get("kind") or "Deployment").lower(), target.get("name")) == self._target

    def _is_own(self, scaled_object: str) -> bool:
        return False

    def _autoscalers_changed(self) -> None:
        # Other autoscalers write their status all the time, so wake only on a real change.
        if (found := f"{self.known} {self._autoscaler()}") != self._found:
            self._found = found
            self._site.changed()


def writer_of_count(workload: Json) -> str | None:
    """The field manager that set the count last."""
    entries = [
        entry
        for entry in workload["metadata"].get("managedFields", ())
        if "f:replicas" in entry.get("fieldsV1", {}).get("f:spec", {})
        and entry.get("manager") != "ebbtide"
    ]
    return (
        str(max(entries, key=lambda entry: entry.get("time", ""))["manager"]) if entries else None
    )
