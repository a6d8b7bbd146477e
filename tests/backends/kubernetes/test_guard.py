"""The parts of the guard that need no cluster."""

import asyncio
import copy
import json
import ssl
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from ebbtide.backends.kubernetes import labels
from ebbtide.backends.kubernetes.guard.budgets import exhausted_budget
from ebbtide.backends.kubernetes.guard.guard import Guard
from ebbtide.backends.kubernetes.guard.registration import Registration
from ebbtide.backends.kubernetes.guard.webhooks import MUTATING, VALIDATING, PodScope, webhooks
from ebbtide.backends.kubernetes.guard.wiring import Wiring, is_wired, wired
from ebbtide.backends.kubernetes.pod import Pod
from ebbtide.backends.kubernetes.remover import LONG_GRACE
from ebbtide.backends.kubernetes.signaller import Signaller
from ebbtide.kube.api import KubeError
from ebbtide.model.address import Address
from ebbtide.model.backend import Completed, StopTerms
from ebbtide.model.guard import GuardAddress
from ebbtide.support import certificates
from tests.backends.kubernetes.fakes import Cluster, Records, pod
from tests.support.virtual import VirtualClock

DAY = 86400
PLAIN = Wiring("p", "http://controller", None, StopTerms())
FINISHING = PLAIN._replace(terms=StopTerms(float("inf"), finishes_work=True))


def hooks(scopes, is_shared=False):
    return webhooks(scopes, lambda hook: {"url": hook}, is_shared=is_shared)


@pytest.mark.parametrize("count", [1, 700, 3000, 6000])
def test_every_pod_of_every_pool_matches_an_expression_that_kubernetes_accepts(count):
    scopes = [PodScope(f"team-{n % 100}", f"{n:05}-{'x' * 60}-") for n in range(count)]
    expression = hooks(scopes)[VALIDATING][0]["matchConditions"][0]["expression"]
    assert len(expression) < 100_000
    prefixes = json.loads(expression.partition("[request.namespace]")[0])
    for scope in scopes[:: 1 + count // 200]:
        generated = f"{scope.prefix[:58]}abcde"
        assert generated.startswith(tuple(prefixes[scope.namespace]))
    assert "other-abcde".startswith(tuple(prefixes["team-0"])) == (count > 3000)


def test_only_a_held_pods_deletion_fails_without_the_guard():
    assert hooks([]) == {MUTATING: [], VALIDATING: []}
    assert hooks([PodScope("ns", "p-")])[MUTATING] == []
    found = hooks([PodScope("ns", "app-", needs_wiring=True)], is_shared=True)
    everything = [*found[MUTATING], *found[VALIDATING]]
    [strict] = [hook for hook in everything if hook["failurePolicy"] == "Fail"]
    held = {"key": labels.HELD, "operator": "Exists"}
    assert strict["objectSelector"] == {"matchExpressions": [held]}
    assert sum(hook["timeoutSeconds"] for hook in found[MUTATING]) < 34


def patched(before, wiring):
    after = copy.deepcopy(before.json)
    for change in wired(before, wiring):
        _, part, key = change["path"].split("/")
        after[part][key] = change["value"]
    return Pod(after, before.named_container)


def test_wiring_keeps_what_the_pods_author_has_set():
    own = [{"name": "EBBTIDE_POOL", "value": "mine"}, {"name": "A", "value": "$(EBBTIDE_URL)"}]
    spec = {"containers": [{"name": "worker", "env": own}], "volumes": [{"name": "data"}]}
    before = pod(spec=spec, annotations={"a": "b"})
    after = patched(before, PLAIN._replace(authority="PEM"))
    assert (is_wired(before), is_wired(after)) == (False, True)
    names = [variable["name"] for variable in after.container["env"]]
    assert after.container["env"][-2:] == own
    assert len(names) == len(set(names))
    assert {"EBBTIDE_URL", "EBBTIDE_CA_FILE"} < set(names)
    assert after.json["spec"]["volumes"][0] == {"name": "data"}
    assert labels.annotation(after.json, "a") == "b"
    assert labels.annotation(after.json, labels.AUTHORITY) == "PEM"
    assert (after.grace, after.has_stop_hook) == (30, False)


def test_a_worker_that_finishes_on_sigterm_gets_time_and_a_hook_and_only_once():
    spec = {"containers": [{"name": "proxy"}, {"name": "app"}], "terminationGracePeriodSeconds": 3}
    after = patched(Pod(pod(spec=spec).json, "app"), FINISHING)
    assert (after.grace, after.own_grace, after.has_stop_hook) == (LONG_GRACE, 3, True)
    assert "lifecycle" not in after.json["spec"]["containers"][0]
    assert patched(after, FINISHING) == after


def test_a_hook_of_the_authors_own_is_left_alone():
    lifecycle = {"preStop": {"sleep": {"seconds": 5}}}
    after = patched(pod(spec={"containers": [{"name": "a", "lifecycle": lifecycle}]}), FINISHING)
    assert (after.container["lifecycle"], after.grace) == (lifecycle, 30)


def budget(allowed=0, healthy=2, head=(), **spec):
    spec = {"selector": {"matchLabels": {"app": "x"}}, **spec}
    status = {"disruptionsAllowed": allowed, "currentHealthy": healthy, "desiredHealthy": 2}
    return {"metadata": {"name": "own", **dict(head)}, "spec": spec, "status": status}


def member(name="a", **keys):
    return pod(name, labels={"app": "x"}, **keys)


@pytest.mark.parametrize(
    ("theirs", "evicted", "leaving", "is_allowed"),
    [
        (budget(), member(), [], False),
        (budget(1), member(), [member()], True),
        (budget(1), member(), [member("b")], False),
        (budget(1), member(), [member("b", ready=False), pod("c")], True),
        (budget(), pod(), [], True),
        (budget(selector={}), pod(), [], False),
        (budget(selector=None), member(), [], True),
        (budget(head={"labels": {labels.OWNER: "key"}}), member(), [], True),
        (budget(), member(ready=False), [], True),
        (budget(healthy=1), member(ready=False), [], False),
        (budget(0, 1, unhealthyPodEvictionPolicy="AlwaysAllow"), member(ready=False), [], True),
        (budget(healthy=1), member(ready=False, phase="Pending"), [], True),
    ],
)
def test_a_workloads_own_budget_is_read_as_kubernetes_would(theirs, evicted, leaving, is_allowed):
    assert exhausted_budget([theirs], evicted, leaving) == (None if is_allowed else "own")


class Fleet:
    scope = PodScope("ns", "app-")

    def __init__(self, site):
        self.site = site


@pytest.mark.looptime
async def test_a_guard_that_is_cut_off_later_is_reported_but_a_moments_trouble_is_not():
    cluster, lost = Cluster(), SimpleNamespace(calls=0)

    async def evict(method, path, body, **options):
        if lost.calls:
            lost.calls -= 1
        else:
            registration.notice(body["metadata"]["name"])

    cluster.api, states = SimpleNamespace(request=evict), []
    fleet = Fleet(cluster.site(changed=lambda: states.append(fleet.site.is_guarded)))
    fleet.removals = SimpleNamespace(has_held_pods=False)
    registration = Registration(cluster, fleet.site.clock, "guard", lambda scopes: {})
    registration.join(fleet)
    registration.start()
    await asyncio.sleep(1)
    lost.calls = 3
    await asyncio.sleep(300)
    assert lost.calls == 3  # Without held pods, nothing is checked.
    fleet.removals.has_held_pods = True
    await asyncio.sleep(300)
    assert (lost.calls, states) == (0, [True])

    lost.calls = 10**6
    await asyncio.sleep(90)
    assert "does not reach the guard" in registration.problem(fleet)
    lost.calls = 0
    await asyncio.sleep(90)
    assert (fleet.site.is_guarded, registration.problem(fleet)) == (True, None)
    await registration.close()


@pytest.mark.looptime
@pytest.mark.parametrize(("status", "gives_up"), [(0, False), (503, False), (403, True)])
async def test_an_outage_is_not_taken_for_a_worker_that_cannot_be_signalled(status, gives_up):
    cluster, tied = Cluster(), pod(spec={"containers": [{"name": "app"}, {"name": "sidecar"}]})
    site = cluster.site()
    back_at = site.clock.now() + 60

    async def execute(*args, **options):
        if site.clock.now() < back_at:
            raise KubeError("no", status)
        return Completed(0, "", "")

    cluster.api, signaller = SimpleNamespace(execute=execute), Signaller(site)
    signaller.start(tied)
    await asyncio.sleep(70)
    assert (signaller.is_at_work(tied), signaller.stops_sidecars(tied)) == (False, gives_up)


def served_certificate(server, authority):
    """Shakes hands as an API server that trusts this authority, whatever the date."""
    client = ssl.create_default_context(cadata=authority)
    client.verify_flags = 0x200000  # OpenSSL's X509_V_FLAG_NO_CHECK_TIME.
    there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
    caller = client.wrap_bio(back, there, server_hostname="guard.test")
    for end in (caller, server.wrap_bio(there, back, server_side=True)):
        with pytest.raises(ssl.SSLWantReadError):
            end.do_handshake()
    caller.do_handshake()
    return caller.getpeercert()


@pytest.mark.looptime
async def test_the_certificate_is_renewed_in_place_and_so_is_its_authority(monkeypatch):
    class Calendar(datetime):
        ahead = timedelta()

        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + cls.ahead

    class Saved(Records):
        async def save(self, records):
            self.update(records)

    monkeypatch.setattr(certificates, "datetime", Calendar)
    guard, records = Guard(), Saved()
    identity = await guard.open(records, VirtualClock(), GuardAddress(Address("guard.test", 1)))
    tls, first, path = identity.tls, identity.authority.certificate, identity.path("delete")
    for days, is_same_authority in ((89, True), (2000, False)):
        Calendar.ahead = timedelta(days)
        await asyncio.sleep(DAY + 1)
        present = records["identity"]["certificate"]
        assert (present == first) == is_same_authority
        for trusted in (first, present):
            ends = ssl.cert_time_to_seconds(served_certificate(tls, trusted)["notAfter"])
            assert ends > Calendar.now(UTC).timestamp() + 80 * DAY
    assert identity.path("delete") == path
    await guard.close()
