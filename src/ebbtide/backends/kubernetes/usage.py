"""What pods use, as the metrics API has it, and what they have requested."""

import asyncio
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ebbtide.backends.kubernetes.pod import Pod, seconds
from ebbtide.backends.kubernetes.site import Site
from ebbtide.kube.api import KubeError
from ebbtide.kube.quantity import parse_quantity
from ebbtide.kube.resources import ApiResource, Json
from ebbtide.kube.selector import Selector
from ebbtide.model.errors import EbbtideError
from ebbtide.model.reading import Unavailable
from ebbtide.model.units import parse_duration
from ebbtide.model.usage import Consumable, Usage, Use
from ebbtide.model.worker import Instance
from ebbtide.support.text import duration, quoted

_POD_METRICS = ApiResource("metrics.k8s.io/v1beta1", "PodMetrics", "pods")
_STALE_AFTER = 300.0
_UNITS = {"cpu": 1, "memory": 2**20}
_ADVICE = {404: "; is metrics-server installed?"}


class MeteredPods(NamedTuple):
    selector: Selector
    pods: Mapping[str, Pod]
    replicas: int | None


class PodMeter:
    """Reads one resource's use by a group's pods from the metrics API."""

    def __init__(
        self,
        site: Site,
        metered: Callable[[], MeteredPods],
        resource: Consumable,
        container: str | None,
    ) -> None:
        self._site = site
        self._metered_pods = metered
        self._resource = resource
        self._container = container

    async def read(self, workers: Sequence[Instance]) -> Usage:
        site, metered = self._site, self._metered_pods()
        query = {"labelSelector": str(metered.selector)}
        try:
            reply = await site.cluster.api.request(
                "GET", _POD_METRICS.path(site.namespace), query=query
            )
        except KubeError as error:
            advice = _ADVICE.get(error.status, "")
            raise EbbtideError(f"the metrics API failed: {error}{advice}") from None
        pods = [metered.pods[each.name] for each in workers if each.name in metered.pods]
        try:
            return Usage(await asyncio.to_thread(self._uses, pods, reply), metered.replicas)
        except (LookupError, TypeError, ValueError, AttributeError):
            raise EbbtideError("the metrics API did not answer with pods' metrics") from None

    def _uses(self, pods: Sequence[Pod], reply: Json) -> dict[str, Use | Unavailable]:
        metrics = {item["metadata"]["name"]: item for item in reply["items"] or ()}
        return {pod.name: use for pod in pods if (use := self._use(pod, metrics.get(pod.name)))}

    def _use(self, pod: Pod, metrics: Json | None) -> Use | Unavailable | None:
        containers = self._containers(pod)
        usage = {each["name"]: each["usage"] for each in (metrics or {}).get("containers") or ()}
        amounts = [usage.get(each["name"], {}).get(self._resource) for each in containers]
        if metrics is None or None in amounts:
            return Unavailable(f"the metrics API has no {self._resource} for pod {pod.name}")
        until = seconds(metrics["timestamp"])
        if (age := self._site.clock.wall() - until) > _STALE_AFTER:
            return Unavailable(f"the metrics of pod {pod.name} are {duration(age)} old")
        since = until - _window(metrics["window"]) if self._resource == "cpu" else until
        # The sample covers the pod's start-up, or an earlier pod that had its name.
        if since < (pod.ready_since or 0):
            return None
        return Use(self._sum(amounts), since, self._requested(pod, containers))

    def _containers(self, pod: Pod) -> list[Json]:
        chosen = [each for each in pod.containers if self._container in (None, each["name"])]
        if not chosen:
            raise EbbtideError(f"pod {pod.name} has no container {quoted(self._container or '')}")
        return chosen

    def _requested(self, pod: Pod, containers: Sequence[Json]) -> float | Unavailable:
        def request(holder: Json) -> object:
            return holder.get("resources", {}).get("requests", {}).get(self._resource, 0)

        if self._container is None and (whole := self._sum([request(pod.json["spec"])])):
            return whole
        for each in containers:
            if not parse_quantity(request(each)):
                where = f"container {each['name']} of pod {pod.name}"
                return Unavailable(f"{where} requests no {self._resource}")
        return self._sum([request(each) for each in containers])

    def _sum(self, quantities: Sequence[object]) -> float:
        return sum(map(parse_quantity, quantities)) / _UNITS[self._resource]


def _window(text: str) -> float:
    """Parses a Go duration, which has units of its own below a millisecond."""
    return 0.0 if re.fullmatch(r"[0-9.]+[nuµ]s", text) else parse_duration(text)
