"""What a pool's placement depends on besides its file: nodes, and policies that are read live."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

from ebbtide.kinds.shards.settings import ConfigMap, ShardsSettings
from ebbtide.kube.cluster import Clusters, KubeCluster
from ebbtide.kube.resources import ApiResource
from ebbtide.kube.selector import Selector
from ebbtide.model.abilities import InCluster
from ebbtide.model.backend import BackendSettings
from ebbtide.model.errors import EbbtideError
from ebbtide.model.nodes import ZONE_LABEL, HasNodes, Node, Topology
from ebbtide.model.settings import SettingError
from ebbtide.model.shared import Shared
from ebbtide.model.worker import Instance
from ebbtide.placement import (
    Descheduler,
    Scheduler,
    descheduler_from_config_map,
    scheduler_from_config_map,
)

T = TypeVar("T")

_CONFIG_MAPS = ApiResource("v1", "ConfigMap", "configmaps")
_PARSERS: dict[str, Callable[[Mapping[str, str]], Any]] = {
    "scheduler": scheduler_from_config_map,
    "descheduler": descheduler_from_config_map,
}


class LivePolicy(Generic[T]):
    """Owns a ConfigMap's watch and last good policy, which stays if the map breaks or goes."""

    def __init__(
        self,
        cluster: KubeCluster,
        where: ConfigMap,
        parse: Callable[[Mapping[str, str]], T],
        changed: Callable[[], None],
    ) -> None:
        self.policy: T | None = None
        self.problem: str | None = None
        self.is_settled = False
        self._name = where.name
        self._parse = parse
        self._changed = changed
        self._selection = cluster.select(
            _CONFIG_MAPS,
            where.namespace or cluster.namespace,
            Selector(),
            self._follow,
            fields=f"metadata.name={where.name}",
        )
        self._follow()

    def close(self) -> None:
        self._selection.close()

    def _follow(self) -> None:
        selection = self._selection
        problem = selection.problem
        if found := selection.items.get(self._name):
            try:
                self.policy = self._parse(found.get("data") or {})
            except SettingError as error:
                problem = f"{'.'.join(map(str, error.path))} {error}"
        elif selection.in_sync:
            problem = "it does not exist"
        self.problem = problem and f"the policy in ConfigMap {self._name} is not in use: {problem}"
        self.is_settled |= selection.in_sync or bool(problem)
        self._changed()


class PlacementInputs:
    """Owns the watches on the cluster's nodes and on the policies' ConfigMaps."""

    def __init__(self, settings: ShardsSettings) -> None:
        self._settings = settings
        self._topology: Topology | None = None
        self._live: dict[str, LivePolicy[Any]] = {}
        self._failures: list[str] = []
        self._pretend = {zone: Node(zone, {ZONE_LABEL: zone}) for zone in settings.zones}

    async def open(
        self, backend: BackendSettings, shared: Shared, changed: Callable[[], None]
    ) -> None:
        if isinstance(backend, HasNodes):
            self._topology = await backend.topology(shared, changed)
        context = namespace = None
        if isinstance(backend, InCluster):
            context, namespace = backend.context, backend.namespace
        for key, parse in _PARSERS.items():
            if (where := getattr(self._settings, f"{key}_config_map")) is None:
                continue
            where = where.model_copy(update={"namespace": where.namespace or namespace})
            try:
                cluster = await shared.get(Clusters).get(context)
            except EbbtideError as error:
                self._failures.append(f"ConfigMap {where.name} cannot be read: {error}")
            else:
                self._live[key] = LivePolicy(cluster, where, parse, changed)

    def close(self) -> None:
        for part in self._parts():
            part.close()

    @property
    def is_settled(self) -> bool:
        """Whether every watch has first answered. An earlier plan might have to be undone."""
        return all(part.is_settled for part in self._parts())

    @property
    def problems(self) -> list[str]:
        return [*self._failures, *filter(None, (part.problem for part in self._parts()))]

    @property
    def has_real_nodes(self) -> bool:
        return self._topology is not None

    @property
    def nodes(self) -> Mapping[str, Node]:
        return self._topology.nodes if self._topology else self._pretend

    @property
    def policies(self) -> tuple[Scheduler, Descheduler | None]:
        live = {key: each.policy for key, each in self._live.items() if each.policy}
        settings = self._settings
        return live.get("scheduler", settings.scheduler), live.get(
            "descheduler", settings.descheduler
        )

    def node_of(self, instance: Instance) -> Node | None:
        if self._topology or not (zones := self._settings.zones):
            return self.nodes.get(instance.node or "")
        return self._pretend[zones[(instance.ordinal or 0) % len(zones)]]

    def _parts(self) -> list[Topology | LivePolicy[Any]]:
        return [*filter(None, [self._topology]), *self._live.values()]
