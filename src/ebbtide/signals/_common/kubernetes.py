"""What the rules that count Kubernetes objects share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import AfterValidator

from ebbtide.kube.resources import ApiResource, Json
from ebbtide.kube.selector import Selector
from ebbtide.model.abilities import InCluster
from ebbtide.model.backend import BackendSettings
from ebbtide.model.reading import Reading, Unavailable, Value
from ebbtide.model.settings import Text
from ebbtide.model.signal import SignalContext, SignalRule

if TYPE_CHECKING:
    from ebbtide.kube.selection import Selection

LabelSelector = Annotated[Text, AfterValidator(lambda text: str(Selector.parse(text)))]


def namespace_of(backend: BackendSettings) -> str | None:
    """The namespace of the pool's pods, if the pool names one."""
    return backend.pod_namespace if isinstance(backend, InCluster) else None


class ClusterRule(SignalRule):
    context: Text | None = None
    """The rule uses this context of the kubeconfig. The default is the pool's."""

    def on(self, backend: BackendSettings) -> Self:
        default = backend.context if isinstance(backend, InCluster) else None
        return self.model_copy(update={"context": self.context or default})

    def read_timeout(self) -> float:
        return 60.0  # Only the first list takes any time.


class CountingSignal:
    """Owns a selection on the cluster's shared watch, and counts the objects in it."""

    def __init__(
        self,
        signals: SignalContext,
        resource: ApiResource,
        counts: Callable[[Json], bool],
        *,
        context: str | None,
        selector: str,
        namespace: str | None = None,
        without_cluster: Value | None = None,
    ) -> None:
        self._signals = signals
        self._resource = resource
        self._counts = counts
        self._context = context
        self._selector = Selector.parse(selector)
        self._namespace = namespace
        self._without_cluster = without_cluster
        self._selection: Selection | None = None

    async def read(self) -> Reading:
        from ebbtide.kube.cluster import Clusters
        from ebbtide.kube.kubeconfig import NoCluster

        if self._selection is None:
            try:
                cluster = await self._signals.shared.get(Clusters).get(self._context)
            except NoCluster as error:
                return self._without_cluster or Unavailable(str(error))
            namespace = self._namespace or cluster.namespace
            self._selection = cluster.select(
                self._resource,
                namespace,
                self._selector,
                self._signals.changed,
            )
        await self._selection.synced()
        if not self._selection.in_sync:
            return Unavailable(self._selection.problem or "the watch is starting again")
        return Value(sum(map(self._counts, self._selection.items.values())))

    async def close(self) -> None:
        if self._selection:
            self._selection.close()
