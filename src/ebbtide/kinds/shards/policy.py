"""A policy that is read live from a ConfigMap."""

from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from ebbtide.kinds.shards.settings import ConfigMap
from ebbtide.kube.cluster import KubeCluster
from ebbtide.kube.resources import ApiResource
from ebbtide.kube.selector import Selector
from ebbtide.model.settings import SettingError

T = TypeVar("T")

_CONFIG_MAPS = ApiResource("v1", "ConfigMap", "configmaps")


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
