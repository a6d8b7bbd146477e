"""The routes for a shards pool's tenants, and the one for its workers."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field, WithJsonSchema

from ebbtide.api.callers import Owner, Permission
from ebbtide.api.plugin import PluginContext
from ebbtide.api.routes import Call, Input, PartialUpdate, Reply, Routes, checking
from ebbtide.api.rules import RuleStatus, rule_status
from ebbtide.kinds.shards.kind import Shards
from ebbtide.kinds.shards.messages import Assignment, Progress
from ebbtide.kinds.shards.ownership import Vreplica
from ebbtide.kinds.shards.tenant import MAX_RULES, TenantSettings
from ebbtide.kinds.shards.tenants import LiveTenant
from ebbtide.model.errors import BadInput
from ebbtide.model.units import Count, Duration, PositiveCount, check_label
from ebbtide.scaling.reasons import Wording, reasons
from ebbtide.support.masking import masked, unmasked
from ebbtide.support.pacing import paced
from ebbtide.support.secrets import Redactor
from ebbtide.support.text import listing, plural, quoted

routes = Routes[PluginContext[Shards]]()

_TENANT = "/v1/pools/{pool}/tenants/{name}"
_RULES_FOR_TEAMS = ("event", "cron", "formula")
_WORDING = Wording("vreplica", minimum="vreplicas", maximum="max_vreplicas")


class TenantStatus(Reply):
    name: str
    vreplicas: int
    """The count that was set. With rules, the fewest."""
    desired: int
    """How many vreplicas the tenant wants at present."""
    config: dict[str, Any]
    """The tenant's config, with its secrets masked."""
    node_selector: dict[str, str]
    """The labels that the nodes of the tenant's workers must have."""
    partitions: int | None
    """The most workers that the tenant may be on."""
    rules: list[RuleStatus]
    """The rules without their settings. A rule that is sent back stands for the stored one."""
    max_vreplicas: int | None
    """The most vreplicas that the rules may ask for."""
    downscale_delay: float
    """How long the rules wait before they lower the count."""
    in_file: bool
    """The tenant is declared in the file."""
    placed: dict[str, int]
    """The number of placed vreplicas, by worker."""
    zones: dict[str, int]
    """The number of placed vreplicas, by zone."""
    leaving: dict[str, int]
    """By worker, the vreplicas that it may still run although they are no longer placed there."""
    pending: int
    """This many of the tenant's vreplicas have no worker."""
    reason: str | None
    """Why some vreplicas are pending."""
    running: int
    """The number of vreplicas that a worker has acknowledged."""


class TenantList(Reply):
    tenants: list[TenantStatus]


@routes.add("GET", "/v1/pools/{pool}/tenants", needs=Permission.READ, touches=Owner.POOL)
async def list_tenants(context: PluginContext[Shards], call: Call[Input]) -> TenantList:
    """All of a pool's tenants."""
    shards = context.pool(call.path["pool"])
    await shards.planned()
    tenants = paced(sorted(shards.tenants.all.items()), 200)
    return TenantList(tenants=[_status(shards, tenant) async for _, tenant in tenants])


@routes.add("GET", _TENANT, needs=Permission.READ, touches=Owner.POOL)
async def get_tenant(context: PluginContext[Shards], call: Call[Input]) -> TenantStatus:
    """One tenant."""
    shards = context.pool(call.path["pool"])
    await shards.planned(call.path["name"])
    return _status(shards, shards.tenants.find(call.path["name"]))


class TenantChange(PartialUpdate):
    read_only = frozenset({"pool", *TenantStatus.model_fields} - {*TenantSettings.model_fields})

    vreplicas: Count | None = None
    """How many vreplicas the tenant wants. With `rules`, the fewest."""
    config: Annotated[Any, WithJsonSchema({"type": ["object", "null"]})] = None
    """Data for the tenant's workers. A secret that is sent back masked keeps its value."""
    node_selector: dict[str, Any] | None = None
    """The tenant runs only on workers whose nodes have these labels."""
    partitions: PositiveCount | None = None
    """The tenant may be on at most this many workers."""
    rules: Annotated[list[dict[str, Any]], Field(max_length=MAX_RULES, fail_fast=True)] | None = (
        None
    )
    """The tenant's rules, each as in the file or as it was read."""
    max_vreplicas: Count | None = None
    """The rules may ask for at most this many vreplicas."""
    downscale_delay: Duration | None = None
    """The rules wait this long before they lower the count."""


@routes.add("PUT", _TENANT, needs=Permission.MANAGE, touches=Owner.POOL, needs_store=True)
async def put_tenant(context: PluginContext[Shards], call: Call[TenantChange]) -> TenantStatus:
    """Makes or changes a tenant. A key that is left out stays as it is, and null clears one.

    The reply comes once the change is stored. In a burst of changes to a large pool, the reply may
    not show the new placement yet.
    """
    shards = context.pool(call.path["pool"])
    try:
        name = check_label(call.path["name"])
    except ValueError as error:
        raise BadInput(f"a tenant's name {error}") from None
    shards.tenants.check_not_in_file(name)
    async with shards.tenants.turn(name):
        if not call.caller.may(Permission.ADMINISTER):
            _check_for_a_team(call.input.rules or ())
        await shards.tenants.put(name, _changed(shards.tenants.record(name), call.input))
        tenant = shards.tenants.all[name]
    await shards.planned_unless_in_a_burst(name)
    return _status(shards, tenant)


@routes.add("DELETE", _TENANT, needs=Permission.MANAGE, touches=Owner.POOL)
async def delete_tenant(context: PluginContext[Shards], call: Call[Input]) -> TenantStatus:
    """Removes a tenant, and replies with what it had."""
    shards, name = context.pool(call.path["pool"]), call.path["name"]
    async with shards.tenants.turn(name):
        status = _status(shards, shards.tenants.find(name))
        await shards.tenants.remove(name)
    return status


class TenantExplanation(Reply):
    reasons: list[str]
    """The explanation, as sentences."""


@routes.add("GET", f"{_TENANT}/explain", needs=Permission.READ, touches=Owner.POOL)
async def explain_tenant(context: PluginContext[Shards], call: Call[Input]) -> TenantExplanation:
    """Why a tenant has this many vreplicas, why they are where they are, and what it waits for."""
    shards = context.pool(call.path["pool"])
    tenant = shards.tenants.find(call.path["name"])
    await shards.planned(tenant.name)
    sentences = []
    if decision := tenant.decision:
        sentences += reasons(decision, context.clock.now(), _WORDING)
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


@routes.add("POST", "/v1/assignment", needs=Permission.WORK, touches=Owner.CALLER, needs_store=True)
async def get_assignment(context: PluginContext[Shards], call: Call[Progress]) -> Assignment:
    """A worker acknowledges what it runs, renews its lease, and learns what it should run."""
    worker = context.worker(call.worker)
    return await context.pool(call.worker.group.pool).membership.poll(worker, call.input)


def _check_for_a_team(rules: Sequence[Mapping[str, Any]]) -> None:
    """Other rules would run commands, read files or open connections as the controller."""
    for index, rule in enumerate(rules):
        if rule.get("type") not in _RULES_FOR_TEAMS and not _is_as_read(rule):
            raise BadInput(
                f"rules.{index}: a team's token can give a tenant only rules of the types "
                f"{listing(_RULES_FOR_TEAMS)}; write any other in the pool's own 'tenants'"
            )


def _is_as_read(rule: Mapping[str, Any]) -> bool:
    return "unavailable" in rule


def _changed(stored: Mapping[str, Any], change: TenantChange) -> TenantSettings:
    record = {**stored, **change.given()}
    with checking(TenantSettings):
        if change.config:
            # Validate first, so that only a config of a sensible size is searched for masks.
            TenantSettings.model_validate({"vreplicas": 0, "config": change.config})
            record["config"] = unmasked(change.config, stored.get("config"), "config")
        if change.rules:
            record["rules"] = _stored_rules(change.rules, stored.get("rules", ()))
        return TenantSettings.model_validate(record)


def _stored_rules(given: Sequence[dict[str, Any]], stored: Sequence[Any]) -> list[dict[str, Any]]:
    """Replaces each rule that was sent back as a status with the stored rule."""
    left, rules = list(stored), []
    for index, rule in enumerate(given):
        if not _is_as_read(rule):
            rules.append(unmasked(rule, None, f"rules.{index}"))
            continue
        same = [e for e in left if (e["name"], e["type"]) == (rule.get("name"), rule.get("type"))]
        if not same or rule.keys() - RuleStatus.model_fields.keys():
            raise BadInput(
                f"rules.{index}: {quoted(str(rule.get('name')))} is not one of this tenant's rules "
                "as it was read; write the rule in full"
            )
        left.remove(same[0])
        rules.append(same[0])
    return rules


def _rules(tenant: LiveTenant, record: Mapping[str, Any]) -> list[RuleStatus]:
    """Lists every rule, even cron rules with no reading, so that sending it back loses none."""
    read = {each.rule.name: rule_status(each) for each in tenant.subscriptions}
    return [
        status
        if (status := read.get(rule["name"])) and status.type == rule["type"]
        else RuleStatus(name=rule["name"], type=rule["type"], value=None, unavailable=None)
        for rule in record.get("rules", ())
    ]


def _redacted(value: Any, redact: Redactor) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(item, redact) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item, redact) for item in value]
    return redact(value) if isinstance(value, str) else value


def _status(shards: Shards, tenant: LiveTenant) -> TenantStatus:
    name, settings, ownership = tenant.name, tenant.settings, shards.ownership
    placed = Counter(seat.name for seat in ownership.targets.get(name, ()) if seat)
    zones, present = Counter[str](), shards.membership.present
    for worker, count in placed.items():
        member = present.get(worker)
        if member and member.worker and (zone := shards.zone_of(member.worker.instance)):
            zones[zone] += count
    targets = ownership.targets.get(name, ())
    leaving = Counter(
        seat.name
        for number, seats in ownership.holders(name).items()
        for seat in seats
        if number >= len(targets) or seat is not targets[number]
    )
    pending = shards.latest.plan.pending.get(name) if shards.latest else None
    record = shards.tenants.record(name)
    config = masked(record.get("config", {}))
    if name in shards.tenants.in_file:  # The file may have filled in a secret under any key.
        config = _redacted(config, shards.redact)
    return TenantStatus(
        name=name,
        vreplicas=settings.vreplicas,
        desired=tenant.wanted,
        config=config,
        node_selector=settings.node_selector,
        partitions=settings.partitions,
        rules=_rules(tenant, record),
        max_vreplicas=settings.max_vreplicas,
        downscale_delay=settings.downscale_delay,
        in_file=name in shards.tenants.in_file,
        placed=placed,
        zones=zones,
        leaving=leaving,
        pending=max(0, tenant.wanted - placed.total()),
        reason=pending.reason if pending else None,
        running=sum(
            any(seat.runs(Vreplica(name, number)) for seat in seats)
            for number, seats in ownership.holders(name).items()
        ),
    )
