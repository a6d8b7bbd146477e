"""The input of `ebbtide place`: a whole pool at one moment."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Annotated

from pydantic import AfterValidator

from ebbtide.model.settings import Flag, Frozen, FrozenDict, SettingError, Settings
from ebbtide.model.units import Count, PositiveCount
from ebbtide.placement.policy import Descheduler, Scheduler
from ebbtide.placement.values import Availability, CandidateNode, Cluster, Tenant, Worker
from ebbtide.support.text import quoted

MAX_WORKERS = 100_000
MAX_TENANTS = 200_000
MAX_VREPLICAS = 2_000_000
MAX_ZONES = 50
MAX_SELECTORS = 200
_DEFAULT_CAPACITY = 20
_AVAILABILITY = {True: Availability.SCHEDULABLE, False: Availability.UNSCHEDULABLE}


def _label(text: str) -> str:
    if not 0 < len(text) <= 253 or not text.isprintable() or text != text.strip():
        raise ValueError("must be 1 to 253 printable characters, with no space at either end")
    return text


_Label = Annotated[str, AfterValidator(_label)]
_Labels = Frozen[_Label, str]
_Optional = Annotated[str, AfterValidator(lambda text: text and _label(text))]


class _Node(Settings):
    name: _Label
    zone: _Optional = ""
    labels: _Labels = FrozenDict()


class _Worker(Settings):
    name: _Label
    ordinal: Count | None = None
    node: _Optional = ""
    zone: _Optional = ""
    labels: _Labels = FrozenDict()
    capacity: Count
    schedulable: Flag = True


class _Tenant(Settings):
    name: _Label
    vreplicas: Count
    placed: Frozen[_Label, Count] = FrozenDict()
    node_selector: _Labels = FrozenDict()
    partitions: PositiveCount | None = None


class Scenario(Settings):
    scheduler: Scheduler = "spread"
    descheduler: Descheduler | None = None
    workers: tuple[_Worker, ...]
    tenants: tuple[_Tenant, ...]
    nodes: tuple[_Node, ...] = ()
    capacity: PositiveCount | None = None
    scale_step: PositiveCount | None = None

    def mistakes(self) -> Iterator[SettingError]:
        """The mistakes that involve more than one value."""
        workers, tenants = self.to_workers(), self.tenants
        yield from _repeats("workers", "name", (each.name for each in workers))
        yield from _repeats("workers", "ordinal", (each.ordinal for each in workers))
        yield from _repeats("tenants", "name", (each.name for each in tenants))
        yield from _repeats("nodes", "name", (each.name for each in self.nodes))
        zones = {node.name: node.zone for node in self.nodes}
        for index, worker in enumerate(self.workers):
            if worker.node and (zone := zones.setdefault(worker.node, worker.zone)) != worker.zone:
                where = f"zone {quoted(zone)}" if zone else "no zone"
                message = f"is in {where} elsewhere in the file; give a node one zone"
                yield SettingError(message, "workers", index, "node")
        vreplicas = sum(max(each.vreplicas, sum(each.placed.values())) for each in tenants)
        for key, count, most, noun in (
            ("workers", len(workers), MAX_WORKERS, "workers"),
            ("workers", len({each.zone for each in workers}), MAX_ZONES, "zones"),
            ("tenants", len(tenants), MAX_TENANTS, "tenants"),
            ("tenants", vreplicas, MAX_VREPLICAS, "vreplicas"),
            ("tenants", len({each.node_selector for each in tenants}), MAX_SELECTORS, "selectors"),
        ):
            if count > most:
                yield SettingError(f"has {count} {noun}; write at most {most}", key)

    def to_workers(self) -> list[Worker]:
        labels = {node.name: node.labels for node in self.nodes}
        return [
            Worker(
                name=each.name,
                ordinal=position if each.ordinal is None else each.ordinal,
                capacity=each.capacity,
                node=each.node or None,
                zone=each.zone or None,
                labels={**labels.get(each.node, {}), **each.labels},
                availability=_AVAILABILITY[each.schedulable],
            )
            for position, each in enumerate(self.workers)
        ]

    def to_tenants(self) -> Iterator[tuple[Tenant, Mapping[str, int]]]:
        for each in self.tenants:
            tenant = Tenant(
                name=each.name,
                vreplicas=each.vreplicas,
                node_selector=each.node_selector,
                partitions=each.partitions,
            )
            yield tenant, each.placed

    def to_cluster(self) -> Cluster:
        largest = max((each.capacity for each in self.workers), default=0)
        return Cluster(
            capacity=self.capacity or largest or _DEFAULT_CAPACITY,
            nodes=[
                CandidateNode(name=n.name, zone=n.zone or None, labels=n.labels) for n in self.nodes
            ],
            scale_step=self.scale_step,
        )


def _repeats(key: str, field: str, values: Iterable[Hashable]) -> Iterator[SettingError]:
    first: dict[Hashable, int] = {}
    for index, value in enumerate(values):
        if (earlier := first.setdefault(value, index)) != index:
            message = f"is the same as that of item {earlier + 1}; make them differ"
            yield SettingError(message, key, index, field)
