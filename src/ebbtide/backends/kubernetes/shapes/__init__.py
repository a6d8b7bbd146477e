"""The ways in which a group's pods come and go: one file for each kind of object."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from ebbtide.backends.kubernetes.manifest import PodManifest
from ebbtide.backends.kubernetes.pod import Pod
from ebbtide.kube.resources import Json
from ebbtide.kube.selection import Selection
from ebbtide.model.backend import Orders, Traits
from ebbtide.model.worker import DrainCause

ROLLING_OUT = "is rolling out, so it is not scaled in until that is over"


@dataclass(frozen=True, slots=True)
class Survey:
    synced: bool
    problems: Sequence[str] = ()
    requested: int | None = None
    pinned: bool = False


@dataclass(frozen=True, slots=True)
class PodOrders:
    """The loop's orders, with the pods that they are about."""

    orders: Orders
    manifest: PodManifest
    live: Sequence[Pod]
    """The pods that are not terminating, and not known by the loop to have finished."""
    spent: Sequence[Pod]
    """The pods that the loop knows to have finished."""
    drained: set[str]
    """The uids of the pods to stop. A name may have passed to another pod."""
    kubelet_lags: bool = False
    """Whether a stop is waiting for the kubelet, so that pods' statuses may be out of date."""

    @property
    def staying(self) -> list[Pod]:
        return [pod for pod in self.live if pod.uid not in self.drained]

    @property
    def uncounted(self) -> list[Pod]:
        """The pods that stay for their holds, although their controller's count leaves them out."""
        rolled_out = self.orders.draining_for(DrainCause.ROLLOUT)
        return [pod for pod in self.staying if pod.name in rolled_out]

    @property
    def leaving(self) -> list[Pod]:
        return [pod for pod in self.live if pod.uid in self.drained]

    @property
    def held(self) -> set[str]:
        return {pod.uid for pod in self.live if pod.name in self.orders.held}


class Manager(Protocol):
    @property
    def traits(self) -> Traits: ...

    @property
    def selection(self) -> Selection | None:
        """A watched set of pods that includes the group's."""

    @property
    def subject(self) -> Json | None:
        """A reference to the object that stands for the group."""

    def owns(self, pod: Pod) -> bool: ...

    def survey(self, live: Sequence[Pod]) -> Survey: ...

    async def apply(self, work: PodOrders) -> None: ...

    async def release(self) -> None: ...

    async def close(self) -> None: ...


def survey_of(*selections: Selection) -> Survey:
    problems = [selection.problem for selection in selections if selection.problem]
    return Survey(all(selection.in_sync for selection in selections), problems[:1])
