"""The routes for a shards pool's tenants, and the one for its workers."""

from collections import Counter
from typing import Any

from ebbtide.control.status import Reply, RuleStatus, rule_status
from ebbtide.kinds.shards.kind import Shards
from ebbtide.kinds.shards.messages import Assignment, Progress
from ebbtide.kinds.shards.ownership import Vreplica
from ebbtide.kinds.shards.tenant import TenantSettings
from ebbtide.kinds.shards.tenants import Tenant
from ebbtide.model.errors import BadInput
from ebbtide.model.job import check_label
from ebbtide.model.pacing import paced
from ebbtide.model.text import listing, plural
from ebbtide.scaling.reasons import reasons
from ebbtide.server.routes.table import Call, Input, route

_TENANT = "/v1/pools/{pool}/tenants/{name}"


class TenantStatus(Reply):
    name: str
    vreplicas: int
    """How many it wants at present."""
    config: dict[str, Any]
    """With its secrets hidden."""
    node_selector: dict[str, str]
    partitions: int | None
    rules: list[RuleStatus]
    in_file: bool
    placed: dict[str, int]
    """By worker."""
    zones: dict[str, int]
    """The same by zone."""
    pending: int
    reason: str | None
    """Why they are pending."""
    running: int
    """Those that a worker has acknowledged."""


class TenantList(Reply):
    tenants: list[TenantStatus]


@route("GET", "/v1/pools/{pool}/tenants")
async def list_tenants(call: Call[Input]) -> TenantList:
    """All of a pool's tenants."""
    shards = _shards(call)
    tenants = paced(sorted(shards.tenants.all.items()), 200)
    return TenantList(tenants=[_status(shards, tenant) async for _, tenant in tenants])


@route("GET", _TENANT)
async def get_tenant(call: Call[Input]) -> TenantStatus:
    """One tenant."""
    shards = _shards(call)
    return _status(shards, shards.tenants.find(call.path["name"]))


@route("PUT", _TENANT)
async def put_tenant(call: Call[TenantSettings]) -> TenantStatus:
    """Makes or replaces a tenant. Replies once it is stored and planned."""
    call.refuse_in_a_dry_run()
    shards = _shards(call)
    try:
        name = check_label(call.path["name"])
    except ValueError as error:
        raise BadInput(f"a tenant's name {error}") from None
    await shards.tenants.put(name, call.input)
    tenant = shards.tenants.all.get(name) or Tenant(name, call.input, 0)
    await shards.planned(name)
    return _status(shards, tenant)


@route("DELETE", _TENANT)
async def delete_tenant(call: Call[Input]) -> TenantStatus:
    """Removes a tenant, and replies with what it had."""
    shards, name = _shards(call), call.path["name"]
    status = _status(shards, shards.tenants.find(name))
    await shards.tenants.remove(name)
    return status


class TenantExplanation(Reply):
    reasons: list[str]


@route("GET", f"{_TENANT}/explain")
async def explain_tenant(call: Call[Input]) -> TenantExplanation:
    """Why it has this many vreplicas, why they are where they are, and what it waits for."""
    shards = _shards(call)
    tenant = shards.tenants.find(call.path["name"])
    await shards.planned(tenant.name)
    sentences = []
    if decision := tenant.decision:
        sentences += reasons(decision, call.controller.context.clock.now())
        sentences = [_in_vreplicas(sentence) for sentence in sentences]
    sentences += await shards.planning.explain(tenant.name)
    stopping, starting = Counter[str](), Counter[str]()
    for number, seats in shards.ownership.holders(tenant.name).items():
        vreplica = Vreplica(tenant.name, number)
        for seat in (seat for seat in seats if not seat.runs(vreplica)):
            (stopping if vreplica in seat.revoked else starting)[seat.name] += 1
    for verb, counts in (("stop", stopping), ("start", starting)):
        if counts:
            some = plural(counts.total(), "vreplica")
            sentences.append(f"It waits for {listing(counts)} to {verb} {some}.")
    return TenantExplanation(reasons=sentences)


@route("POST", "/v1/assignment", for_workers=True)
async def get_assignment(call: Call[Progress]) -> Assignment:
    """A worker acknowledges what it runs, renews its lease, and learns what it should run."""
    call.refuse_in_a_dry_run()
    worker = call.controller.workforce(call.worker).find(call.worker)
    return await _shards(call, call.worker.group.pool).membership.attend(worker, call.input)


def _shards(call: Call[Any], name: str | None = None) -> Shards:
    pool = call.controller.pool(name or call.path["pool"])
    if not isinstance(pool.kind, Shards):
        raise BadInput(f"pool {pool.spec.name} is not of kind shards")
    return pool.kind


def _in_vreplicas(sentence: str) -> str:
    """A decision's sentences are a pool's."""
    for theirs, ours in (
        ("min_replicas", "vreplicas"),
        ("max_replicas", "max_vreplicas"),
        (" worker", " vreplica"),
    ):
        sentence = sentence.replace(theirs, ours)
    return sentence


def _status(shards: Shards, tenant: Tenant) -> TenantStatus:
    name, settings, ownership = tenant.name, tenant.settings, shards.ownership
    placed = Counter(seat.name for seat in ownership.targets.get(name, ()) if seat)
    zones = Counter[str]()
    for worker, count in placed.items():
        member = shards.membership.present.get(worker)
        node = (
            shards.placement_inputs.node_of(member.worker.instance)
            if member and member.worker
            else None
        )
        if node and node.zone:
            zones[node.zone] += count
    pending = shards.answer.plan.pending.get(name) if shards.answer else None
    return TenantStatus(
        name=name,
        vreplicas=tenant.wanted,
        config=shards.tenants.redact.data(settings.config),
        node_selector=settings.node_selector,
        partitions=settings.partitions,
        rules=[rule_status(each) for each in tenant.subscriptions],
        in_file=name in shards.tenants.in_file,
        placed=placed,
        zones=zones,
        pending=max(0, tenant.wanted - placed.total()),
        reason=pending.reason if pending else None,
        running=sum(
            any(seat.runs(Vreplica(name, number)) for seat in seats)
            for number, seats in ownership.holders(name).items()
        ),
    )
