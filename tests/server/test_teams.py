"""Every route across the boundary between two teams, with every role, on a real controller."""

import contextlib
import json
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest

from ebbtide import BadInput, Client, NotFound
from ebbtide.api.callers import Owner, Permission
from ebbtide.server import access
from ebbtide.server.api import table
from tests.page.site import Site
from tests.support.waiting import TIMEOUT, until

pytestmark = [pytest.mark.xdist_group("teams"), pytest.mark.slow]

ROLES = ("viewer", "submitter", "operator")
TEAMS = ("vision", "speech")
ROUTES = list(table())
EVENT_TOKEN = "token-of-the-hook-of-{}"
PRIVATE = re.compile("vision[-_]|owner[-_]")
"""Matches the name of each thing of vision's, or of the administrator's own."""
LEAST = {
    **dict.fromkeys((Permission.PUBLIC, Permission.READ), "viewer"),
    **dict.fromkeys((Permission.INVITE, Permission.SIGN_IN), "viewer"),
    **dict.fromkeys((Permission.SUBMIT, Permission.CANCEL, Permission.PUSH_EVENT), "submitter"),
    Permission.INSPECT: "submitter",
    **dict.fromkeys((Permission.OPERATE, Permission.MANAGE), "operator"),
}
OF_THE_PAGE = (
    Permission.PUBLIC,
    Permission.READ,
    Permission.INSPECT,
    Permission.CANCEL,
    Permission.OPERATE,
)
POSTS_THAT_CHANGE_NOTHING = "/v1/jobs/states", "/v1/page/"


def pools_of(name):
    common = {"team": None if name == "owner" else name, "max_replicas": 1}
    rules = [
        {"type": "event", "name": f"{name}-event", "target": 1},
        {"type": "event", "name": "uploads", "target": 1, "token": EVENT_TOKEN.format(name)},
    ]
    run = f"echo {name}-log; exec sleep 600"
    return {
        f"{name}-plain": {"run": run, "min_replicas": 1, "rules": rules, **common},
        f"{name}-jobs": {"kind": "jobs", "downscale_delay": 0, **common},
        f"{name}-shards": {
            "kind": "shards",
            "run": run,
            "capacity": 1,
            **common,
            "max_replicas": 0,
        },
    }


FILE = {
    "budget": {"cores": 16},
    "teams": {**{team: {"budget": {"cores": 4}, "trusted": True} for team in TEAMS}, "guest": {}},
    "pools": {
        **pools_of("vision"),
        **pools_of("speech"),
        **pools_of("owner"),
        "vision-broken": {
            "team": "vision",
            "backend": "kubernetes",
            "context": "vision-context",
            "image": "x",
            "max_replicas": 1,
        },
    },
}


class Company(Site):
    def member(self, team, role="operator"):
        return Client(self.url, self.tokens[team, role])

    def administrator(self, team=None):
        return Client(self.url, self.token, team=team)

    def new_token(self, name, team="speech", role="operator"):
        return self.administrator(team).create_token(name, role)

    def send(self, method, path, token, body=None):
        """Tries again after a 429, since these tests are quick enough to count as a flood."""
        return until(lambda: (reply := self.ask(method, path, token, body))[0] != 429 and reply)

    def names(self, name, route):
        """What to put for each part of a route's path, so that it leads to one of name's things."""
        path, job = route.path, self.jobs[name]
        kind = "shards" if "tenants" in path else "jobs" if "history" in path else "plain"
        return {
            "pool": f"{name}-{kind}",
            "name": f"{name}-{'event' if 'events' in path else 'tenant'}",
            "worker": self.first_workers[name],
            "id": job + route.path.endswith(("cancel", "retry")),
            "project": f"{name}-project",
            "task_definition": f"{name}-unused",
        }

    def state_of(self, name):
        """All that another team could have changed."""
        client = self.administrator(None if name == "owner" else name)
        pools = [pool for pool in client.pools() if pool["name"].startswith(name)]
        return [
            [(p["name"], p["paused"], p["rules"]) for p in pools],
            [(w["id"], w["state"]) for w in self.workers(f"{name}-plain")],
            [(job["id"], job["state"]) for job in client.jobs(f"{name}-project")],
            [each for each in client.projects() if each["team"] == pools[0]["team"]],
            [(each["name"], each["vreplicas"]) for each in client.tenants(f"{name}-shards")],
            [each["name"] for each in client.tokens() if each["name"].startswith(name)],
        ]


@pytest.fixture(scope="module")
def company(tmp_path_factory):
    with contextlib.closing(site := Company(tmp_path_factory.mktemp("company"))):
        site.environment["KUBECONFIG"] = str(site.directory / "none")
        site.write(json.dumps(FILE))
        site.up()
        site.tokens = {
            (team, role): site.new_token(f"{team}-{role}", team, role)
            for team in FILE["teams"]
            for role in ROLES
        }
        clients = {team: site.member(team) for team in TEAMS} | {"owner": site.client}
        site.jobs, site.first_workers = {}, {}
        for name, client in clients.items():
            job = {"project": f"{name}-project", "task_definition": f"{name}-definition"}
            script = f"echo {name}-output $EBBTIDE_PROJECT $EBBTIDE_POOL"
            waiting = {**job, "task_definition": "waiting", "command": ["true"]}
            [site.jobs[name]] = client.submit([{**job, "command": ["sh", "-c", script]}])
            client.wait([site.jobs[name]])
            client.set_project(job["project"], paused=True)
            client.submit([waiting])
            client.define(job["project"], f"{name}-unused")
            client.set_tenant(f"{name}-shards", f"{name}-tenant", 1)
            site.first_workers[name] = site.wait_for(1, f"{name}-plain", state="ready")[0]["id"]
        yield site
        assert "Traceback" not in site.log


def body_for(company, route, name):
    job = {"project": f"{name}-project", "task_definition": "new", "command": ["true"]}
    bodies = {
        "/v1/jobs": {"jobs": [job]},
        "/v1/jobs/states": {"ids": [company.jobs[name]]},
        "/v1/events/{name}": {"value": 1},
        "/v1/projects/{project}": {"priority": 7, "paused": True},
        "/v1/pools/{pool}/tenants/{name}": {"vreplicas": 3},
        "/v1/pools/{pool}/dask": {"public_key": ""},
    }
    return bodies.get(route.path, {}) if route.method in ("POST", "PUT") else None


def filled(route, names):
    return re.sub(r"\{(\w+)\}", lambda part: str(names.get(part[1], "x")), route.path)


def callers_of(company, team):
    """A token and a session for each role."""
    tokens = {role: company.tokens[team, role] for role in ROLES}
    sessions = {r: company.ask("POST", "/v1/page/session", t)[1] for r, t in tokens.items()}
    return [
        *((role, False, token) for role, token in tokens.items()),
        *((role, True, reply["session"]) for role, reply in sessions.items()),
    ]


def test_every_route_declares_whose_things_it_touches():
    assert [f"{each.method} {each.path}" for each in ROUTES if each.touches is None] == []
    for route in ROUTES:
        if "{pool}" in route.path:
            assert route.touches in (Owner.POOL, Owner.CONTROLLER), route.path
        if route.method != "GET" and LEAST.get(route.needs) == "viewer":
            assert route.path.startswith(POSTS_THAT_CHANGE_NOTHING)


def test_a_job_ran_on_its_own_teams_pool(company):
    for name, id in company.jobs.items():
        assert company.client.output(id) == f"{name}-output {name}-project {name}-jobs\n"


def test_lists_and_metrics_have_all_of_the_callers_things_and_no_others(company):
    watcher = company.client.create_token("watcher", "viewer", all_teams=True)
    everyone = {"vision", "speech", "owner"}
    for path in ("/v1/pools", "/v1/page/pools", "/v1/jobs", "/v1/projects", "/metrics"):
        for token, query, expected in (
            (company.token, "", everyone),
            (watcher, "", everyone),
            (company.token, "?team=vision", {"vision"}),
            *((company.tokens[team, "viewer"], "", {team}) for team in TEAMS),
            *[("", "", {"owner"})] * (path == "/metrics"),
        ):
            status, reply = company.send("GET", path + query, token)
            assert status == 200
            assert set(re.findall("vision|speech|owner", json.dumps(reply))) == expected, path
    assert "vision-broken" in company.member("vision").status()["problems"][0]
    assert company.send("POST", "/v1/pools/owner-plain/pause", watcher)[0] == 403
    assert company.send("GET", "/metrics", "wrong")[0] == 401


def test_no_role_reads_or_changes_anothers_things_through_any_route(company):
    callers = callers_of(company, "guest")
    before = {name: company.state_of(name) for name in ("vision", "owner")}
    for route in ROUTES:
        for name in before:
            names, body = company.names(name, route), body_for(company, route, name)
            path = filled(route, names)
            # The guest's requests make projects of the same names, and errors quote the request.
            said = re.compile(r"(vision|owner)-(project|unused)|" + re.escape(names["pool"]))
            for role, _, token in callers:
                where = f"{route.method} {path} as {role}"
                status, reply = company.send(route.method, path, token, body)
                text = said.sub("", json.dumps(reply)).replace(repr(names["name"]), "")
                assert status < 500 and not PRIVATE.search(text), where
                if route.touches is Owner.POOL or "{id}" in route.path:
                    assert status in (403, 404), where
                    missing = filled(route, names | {"pool": f"{name}-nothing", "id": 999})
                    assert company.send(route.method, missing, token, body)[0] == status, where
                if route.path == "/v1/jobs/states":
                    assert reply["states"] == [None]
                is_static = (route.needs, route.touches) == (Permission.PUBLIC, Owner.CONTROLLER)
                if name == "vision" and not is_static:
                    as_vision = company.send(route.method, f"{path}?team=vision", token, body)
                    assert as_vision[0] == 403, where
    assert {name: company.state_of(name) for name in before} == before


def test_each_role_can_do_exactly_its_part_within_its_team(company):
    callers = callers_of(company, "speech")
    for route in ROUTES:
        names, body = company.names("speech", route), body_for(company, route, "speech")
        is_closed = route.touches is Owner.CONTROLLER and route.needs is not Permission.PUBLIC
        least = None if is_closed else LEAST.get(route.needs)
        for role, is_session, token in callers:
            status, reply = company.send(route.method, filled(route, names), token, body)
            may = least is not None and ROLES.index(role) >= ROLES.index(least)
            may &= not is_session or route.needs in OF_THE_PAGE
            assert (status not in (401, 403)) == may, (route.method, route.path, role, reply)
            assert status < 500 and "there is no pool" not in str(reply)


def test_no_error_suggests_anothers_name(company):
    speech = company.member("speech")
    for slip in (
        lambda: speech.pool("vison-plain"),
        lambda: speech.pool("vision-broken"),
        lambda: speech.event("vison-event", 1),
        lambda: speech.event("vision\x1fuploads", 1),
        lambda: speech._request("GET", "/v1/projects/vision%1Fvision-project"),
    ):
        with pytest.raises(NotFound) as error:
            slip()
        assert not PRIVATE.search(str(error.value).partition("; ")[2])
        assert "context" not in str(error.value)
    with pytest.raises(NotFound, match="team vision has one, so name the team"):
        company.client.event("vision-event", 1)
    with pytest.raises(NotFound, match="there is no team 'vison'; did you mean 'vision'"):
        company.administrator("vison").pools()


def test_teams_with_one_name_for_an_event_each_have_their_own(company):
    def readings():
        rules = (company.client.pool(f"{n}-plain")["rules"] for n in ("vision", "speech", "owner"))
        return [each[1]["value"] for each in rules]

    def push(query, name, value):
        token = EVENT_TOKEN.format(name)
        return company.send("POST", f"/v1/events/uploads{query}", token, {"value": value})[0]

    company.member("vision", "submitter").event("uploads", 3)
    until(lambda: readings() == [3, 0, 0])
    assert push("?team=speech", "speech", 5) == push("", "owner", 7) == 200
    assert push("?team=vision", "speech", 9) == push("?team=vision", "owner", 9) == 401
    assert push("", "speech", 9) == 401
    until(lambda: readings() == [3, 5, 7])


def test_a_team_cannot_give_a_tenant_a_rule_that_acts_as_the_controller(company):
    def give(client, rule):
        return client.set_tenant("speech-shards", "ruled", rules=[rule], max_vreplicas=1)

    speech = company.member("speech")
    with pytest.raises(BadInput, match="only rules of the types event, cron, formula"):
        give(speech, {"type": "command", "run": "touch ran", "target": 1})
    assert not (company.directory / "ran").exists()
    give(speech, {"type": "event", "name": "lag", "target": 1})
    # A rule from the administrator stays when the team sends the tenant back.
    [rule] = give(company.client, {"type": "command", "run": "echo 0", "target": 1})["rules"]
    assert give(speech, rule)["rules"][0]["type"] == "command"


def test_a_token_is_kept_hashed_is_named_in_the_log_and_ends_at_once(company):
    create = "token", "create", "ci", "--team", "speech", "--role"
    token = company.run(*create, "operator").strip()
    assert "there is a token named ci" in company.run(*create, "viewer", code=2)
    assert "needs either --team" in company.run(*create[:3], "--role", "viewer", code=2)
    assert re.search(r"ci +speech +operator", company.run("token", "list"))
    Client(company.url, token).pause("speech-jobs", 0)
    line = "token ci for team speech: POST /v1/pools/speech-jobs/pause (replicas=0)"
    until(lambda: line in company.log)
    session = company.ask("POST", "/v1/page/session", token)[1]["session"]
    code = company.ask("POST", "/v1/page/code", token)[1]["code"]
    stored = b"".join(file.read_bytes() for file in company.state.glob("state.db*"))
    assert token.encode() not in stored and token not in company.log

    host, port = company.url.removeprefix("http://").split(":")
    with socket.create_connection((host, int(port)), TIMEOUT) as slow:
        head = f"Authorization: Bearer {token}\r\nContent-Length: 2\r\nExpect: 100-continue\r\n"
        slow.sendall(
            f"POST /v1/pools/speech-jobs/resume HTTP/1.1\r\nHost: h\r\n{head}\r\n".encode()
        )
        assert b" 100 " in slow.recv(1000)
        assert company.run("token", "revoke", "ci") == "Token ci is revoked.\n"
        assert b" 401 " in slow.recv(1000)
    assert company.client.pool("speech-jobs")["paused"]
    for secret in (token, session, code):
        assert company.ask("POST", "/v1/page/session", secret)[0] == 401
    # A new token of the same name does not revive the old one's session.
    company.new_token("ci")
    assert company.ask("GET", "/v1/pools", session)[0] == 401
    until(lambda: "the administrator: DELETE /v1/tokens/ci" in company.log)


def test_a_flood_is_refused_and_the_others_are_served_meanwhile(company):
    token, replies = company.new_token("flood"), []

    def flood():
        with contextlib.closing(HTTPConnection(company.url.removeprefix("http://"))) as line:
            while not is_over:
                line.request("GET", "/v1/projects", headers={"Authorization": f"Bearer {token}"})
                with line.getresponse() as reply:
                    replies.append((reply.status, reply.getheader("Retry-After"), reply.read()))

    # Requests that are left open fill the token's places, however slow this machine is.
    host, port = company.url.removeprefix("http://").split(":")
    head = f"Host: h\r\nAuthorization: Bearer {token}\r\nContent-Length: 2\r\n\r\n"
    is_over = False
    with ThreadPoolExecutor() as threads, contextlib.ExitStack() as lines:
        try:
            flooding = threads.submit(flood)
            for _ in range(access.TOKEN_AT_ONCE + 1):
                line = lines.enter_context(socket.create_connection((host, int(port))))
                line.sendall(f"POST /v1/jobs/states HTTP/1.1\r\n{head}".encode())
            until(lambda: (429, "1") in [each[:2] for each in replies])
            for team in FILE["teams"]:
                assert company.ask("GET", "/v1/pools", company.tokens[team, "operator"])[0] == 200
        finally:
            is_over = True
        flooding.result()
        began, patient = time.monotonic(), threads.submit(Client(company.url, token).pools)
        assert company.ask("GET", "/v1/pools", token)[0] == 429
        lines.close()
        assert patient.result() and time.monotonic() - began >= 1


def test_a_token_is_refused_while_its_team_is_not_in_the_file(company):
    token = company.tokens["guest", "viewer"]
    company.write(json.dumps(FILE).replace("guest", "renamed"))
    until(lambda: "team guest, which is gone" in str(company.ask("GET", "/v1/pools", token)))
    company.write(json.dumps(FILE))
    until(lambda: company.ask("GET", "/v1/pools", token)[0] == 200)
