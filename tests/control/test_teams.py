"""Teams in the real loop, on virtual time."""

import json
import random
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest

from ebbtide.api.callers import Anonymous
from ebbtide.app import resource_source
from ebbtide.config.resources import Grant, read_resource
from ebbtide.control import status
from ebbtide.control.roster import Roster
from ebbtide.kinds.jobs.queries import definitions
from ebbtide.kinds.jobs.queries.managing import Which, prune
from ebbtide.kinds.jobs.values import Definition, DefinitionId, NewJob
from ebbtide.model.errors import BadInput
from ebbtide.model.source import Listing
from ebbtide.model.team import Scope, Teams, TeamSettings, qualified
from ebbtide.server.tokens import NewToken, Tokens
from ebbtide.store.database import StoreError
from tests.control import test_budget
from tests.control.test_budget import Meter, counts, hold
from tests.kinds.jobs.conftest import Puppet
from tests.support.virtual import Steered

pytestmark = pytest.mark.looptime

TEAMS = {"vision": {"budget": {"gpu": 4}}, "speech": {"budget": {"gpu": 2}}, "search": {}}


def file(teams=TEAMS, **pools):
    return json.dumps({**json.loads(test_budget.file(6, **pools)), "teams": teams})


async def want(world, **loads):
    for name, load in loads.items():
        team = world.controller.pool(name).spec.team
        await world.controller.events.push(qualified(team, name), load)
    await world.wait(0)


async def test_what_is_lent_is_taken_back_by_draining_and_goes_to_the_lender(world):
    await world.run_file(
        file(
            train={"team": "vision", "priority": 9},
            talk={"team": "speech", "priority": -9},
            crawl={"team": "search", "priority": 99},
        )
    )
    await want(world, train=9)
    assert counts(world) == {"train": 6}
    workers = list(world.fleets["train", "default"].instances)
    for worker in workers:
        await hold(world, "train", worker)
    await want(world, talk=9, crawl=9)
    await world.wait(3600)
    assert counts(world) == {"train": 6}
    explanation = await world.explain("talk")
    assert "team vision has 6; team vision is draining 2; the budget of team speech is 2" in (
        explanation
    )
    assert "train" not in explanation and "crawl" not in explanation
    for worker in workers:
        await hold(world, "train", worker, drop=True)
    assert counts(world) == {"train": 4, "talk": 2}

    swapped = TEAMS | {"speech": {}, "search": {"budget": {"gpu": 2}}}
    pools = {"train": "vision", "talk": "speech", "crawl": "search"}
    await world.run_file(file(swapped, **{name: {"team": team} for name, team in pools.items()}))
    assert counts(world) == {"train": 4, "crawl": 2}
    shown = await status.overview(world.controller, Scope("search"))
    assert shown.model_dump()["teams"] == {"search": {"gpu": {"budget": 2, "used": 2}}}


async def test_what_comes_free_goes_to_a_budget_before_a_borrower(world):
    teams = {"vision": {}, "speech": {"budget": {"gpu": 2}}, "search": {}}
    crawl = {"team": "search", "priority": 99, "min_replicas": 0}
    await world.run_file(
        file(teams, train={"team": "vision"}, crawl=crawl, talk={"team": "speech"})
    )
    await want(world, train=6)
    workers = list(world.fleets["train", "default"].instances)
    for worker in workers:
        await hold(world, "train", worker)
    await want(world, crawl=9, train=0)
    await want(world, talk=2)
    for worker in workers[:3]:
        await hold(world, "train", worker, drop=True)
        assert "crawl" not in counts(world) or counts(world)["talk"] == 2
    assert counts(world) == {"train": 3, "talk": 2, "crawl": 1}


@pytest.mark.parametrize("seed", range(4))
async def test_through_any_changes_the_budget_is_kept_and_each_team_gets_its_own(world, seed):
    chance, meter = random.Random(seed), Meter(world)
    pools = {
        f"{team}{n}": {"team": team, "priority": chance.randint(0, 3)}
        for team in TEAMS
        for n in range(2)
    }
    await world.run_file(file(**pools))
    loads = dict.fromkeys(pools, 0)
    for _ in range(25):
        name = chance.choice(list(pools))
        loads[name] = chance.choice([0, 1, 2, 9])
        held = [(g.pool, w) for g, f in world.fleets.items() for w in f.instances]
        held = [each for each in held if chance.random() < 0.5]
        for each in held:
            await hold(world, *each)
        await want(world, **{name: loads[name]})
        if chance.random() < 0.15:
            await world.run_file(file(**pools), restart=True)
        await world.wait(15)
        assert all(worker in world.fleets[pool, "default"].instances for pool, worker in held)
        for each in held:
            await hold(world, *each, drop=True)
        await world.wait(15)
        for team, settings in TEAMS.items():
            own = [name for name in pools if name.startswith(team)]
            due = min(sum(loads[name] for name in own), settings.get("budget", {}).get("gpu", 0))
            assert sum(counts(world).get(name, 0) for name in own) >= due
        assert meter.used == min(sum(loads.values()), 6)
    assert meter.peak == 6


async def test_an_event_drives_only_its_own_teams_rules_also_after_a_restart(world):
    rules = [{"type": "event", "name": "uploads", "target": 1}]
    pools = {"a": {"team": "vision"}, "b": {"team": "speech"}, "c": {}}
    tenants = {"t": {"rules": rules, "max_vreplicas": 9, "downscale_delay": 0}}
    shards = {"kind": "shards", "capacity": 9, "rules": [], "tenants": tenants, "profile": None}

    def text(team):
        return file(
            **{n: {"rules": rules, **k} for n, k in pools.items()}, s=shards | {"team": team}
        )

    def vreplicas():
        return world.controller.pool("s").kind.tenants.all["t"].wanted

    await world.run_file(text("speech"))
    await world.controller.events.push(qualified("vision", "uploads"), 3)
    await world.controller.events.push("uploads", 1)
    for restart in (False, True):
        await world.run_file(text("speech"), restart=restart)
        await world.wait(20)
        assert (counts(world), vreplicas()) == ({"a": 3, "c": 1}, 0)
    await world.run_file(text("vision"))
    await world.wait(1)
    assert vreplicas() == 3


def jobs_file(**teams):
    pools = {n: {"kind": "jobs", "max_replicas": 2, "team": team} for n, team in teams.items()}
    trusted = {"trusted": True}
    return json.dumps({"teams": {"vision": trusted, "speech": trusted}, "pools": pools})


async def submit(world, team, project="wing"):
    id = DefinitionId(qualified(team, project), "solve")
    [job], _ = await world.queue.submit([NewJob(Definition(id), ["true"], key="same")])
    await world.wait(0.2)
    return job, id


def evaluator(world, pool):
    fleet = world.fleets[pool, "wing/solve"]
    return Puppet(world, fleet.group, list(fleet.instances)[-1], 9)


async def test_a_job_runs_only_on_its_teams_workers(world, store_url):
    world.store_url = store_url
    await world.run_file(jobs_file(a="vision"))
    (first, _), (second, of_speech), (_, of_nobody) = [
        await submit(world, team) for team in ("vision", "speech", None)
    ]
    assert "team speech has none of kind jobs; give it" in world.queue.obstacle(of_speech)
    assert world.queue.obstacle(of_nobody).endswith("submit it with --team")
    old = evaluator(world, "a")
    assert await old.report() == [first]

    # The pool passes to another team while the job runs, and its worker does not pass with it.
    await world.run_file(jobs_file(a="speech"))
    await world.wait(1)
    assert not world.controller.sees("a", Scope("speech"))
    assert await old.report(first) == []
    await world.wait(1)
    new = evaluator(world, "a")
    assert new.caller != old.caller and await new.report() == [second]
    assert world.controller.sees("a", Scope("speech"))


async def test_a_team_cannot_use_up_anothers_projects(world, store_url, monkeypatch):
    monkeypatch.setattr(definitions, "MAX_PROJECTS", 1)
    world.store_url = store_url
    await world.run_file(jobs_file())
    for team in ("vision", "Vision", "vis", None):
        await submit(world, team)
        with pytest.raises(BadInput, match="more than 1 projects"):
            await submit(world, team, "another")


async def test_a_broken_resource_is_a_problem_only_to_its_namespaces_team(world):
    await world.run_file(file(a={"team": "vision"}))
    await world.controller.configure(Listing({}, {"maps.tiles": BadInput("it is broken")}))
    seen = {
        team: status.controller_problems(world.controller, Scope(team))
        for team in ("maps", "vision")
    }
    assert seen == {"maps": ["Pool maps.tiles cannot open: it is broken"], "vision": []}


async def test_a_team_whose_jobs_fill_its_storage_waits_alone(world, store_url):
    def limit(mebibytes):
        world.queue.ledger.limit_storage(Teams({"vision": TeamSettings(storage=mebibytes)}))

    def job(team, size=1):
        return NewJob(Definition(DefinitionId(qualified(team, "wing"), "solve")), ["x" * size])

    world.store_url = store_url
    await world.run_file(jobs_file(a="vision", b="speech"))
    limit(1)
    with pytest.raises(BadInput, match="team vision has no room left in its 'storage' of 1 MiB"):
        await world.queue.submit([job("vision", 100_000)] * 11)
    first, _ = await world.queue.submit([job("vision", 100_000)] * 10)
    await world.wait(0.2)
    puppet = evaluator(world, "a")
    puppet.slots = 1
    assert await puppet.report() == first[:1]
    await puppet.report(first[0], output="y" * 50_000)
    assert await puppet.report(first[1]) == []

    await world.run_file(jobs_file(a="vision", b="speech"), restart=True)
    limit(1)
    assert "no room left" in world.queue.obstacle(job("vision").definition.id)
    [other], _ = await world.queue.submit([job("speech")])
    await world.wait(0.2)
    assert await evaluator(world, "b").report() == [other]
    limit(2)
    assert world.queue.obstacle(job("vision").definition.id) is None

    # Pruning gives back all that was counted.
    await world.queue.cancel(Which())
    await world.queue.ledger.commit(partial(prune, finished_before=world.clock.wall() + 1))
    assert world.queue.ledger._stored == {"vision": 0, "speech": 0}


def resource(**keys):
    spec = {"image": "a", "max_replicas": 2, **keys}
    head = {"namespace": "maps", "name": "tiles"}
    return read_resource({"metadata": head, "spec": spec}, Grant("vision", (8100,)))


def teams(**namespaces):
    return Teams({name: TeamSettings(namespaces=each) for name, each in namespaces.items()})


@pytest.mark.parametrize("kind", ["workers", "jobs"])
async def test_a_broken_resource_leaves_its_team_with_its_namespace(world, kind):
    spec = replace(resource(kind=kind), backend_settings=Steered(world=world))
    broken = {"errors": {spec.name: BadInput("it is broken")}}
    await world.up(spec, teams=teams(vision=["maps"]))
    await world.reload(teams=teams(vision=["maps"]), **broken)
    assert world.controller.pool(spec.name).spec == spec

    await world.reload(teams=teams(vision=[], speech=["maps"]), **broken)
    _, id = await submit(world, "vision")
    assert "team vision has none of kind jobs; give it" in world.queue.obstacle(id)
    if kind == "workers":
        assert world.controller.pool(spec.name, Scope("speech")).spec.team == "speech"
    assert not world.controller.sees(spec.name, Scope("vision"))


def test_a_broken_resource_keeps_its_port_until_another_team_is_given_it():
    roster, spec = Roster(), resource(kind="service", listen=8100)
    roster.declared = teams(vision=["maps"])
    assert roster.as_now_granted(spec) is spec
    roster.declared = Teams({**roster.declared, "speech": TeamSettings(ports=[8100])})
    assert roster.as_now_granted(spec) is None


def test_only_the_newest_resources_of_a_full_namespace_are_refused(monkeypatch):
    monkeypatch.setattr(resource_source, "MAX_IN_NAMESPACE", 2)
    made = [("a", "x", "3"), ("a", "y", "1"), ("a", "z", "2"), ("b", "x", "4")]
    heads = [dict(zip(("namespace", "name", "creationTimestamp"), m, strict=True)) for m in made]
    assert resource_source.beyond_the_limit([{"metadata": head} for head in heads]) == {"a.x"}


async def test_a_revocation_is_stored_once_the_store_works_again(world, monkeypatch):
    async def fail(records, keys):
        raise StoreError("the disk is full")

    await world.run_file(jobs_file())
    tokens = Tokens(world.controller)
    new = NewToken(name="ci", role="viewer")
    made = await tokens.create_token(SimpleNamespace(input=new, scope=Scope("vision"), notes=[]))
    with monkeypatch.context() as patch:
        patch.setattr(type(tokens._records), "delete", fail)
        with pytest.raises(StoreError):
            await tokens.revoke_token(SimpleNamespace(path={"name": "ci"}, scope=Scope("vision")))
        await world.wait(5)
    assert isinstance(await tokens.identify(made.token), Anonymous)
    await world.wait(5)
    assert await Tokens(world.controller).load() == {}
