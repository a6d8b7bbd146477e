"""The cluster's own tokens and RBAC at the API, with a controller that has the chart's rights."""

import contextlib
import json
import re

from tests.acceptance.kubernetes.release import CHART
from tests.page.site import Site
from tests.support.servers import free_port
from tests.support.waiting import until

RIGHTS = {"viewer": "get pools", "submitter": "create pools/jobs", "default": "patch pools"}
RBAC = "rbac.authorization.k8s.io"
JOB = {"jobs": [{"project": "p", "task_definition": "t", "command": ["true"]}]}


def account(name):
    verb, resource = RIGHTS.get(name, "get nothing").split()
    rules = [{"apiGroups": ["autoscaling.ebbtide"], "resources": [resource], "verbs": [verb]}]
    head = {"apiVersion": f"{RBAC}/v1", "metadata": {"name": name}}
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name}],
    }
    yield head | {"apiVersion": "v1", "kind": "ServiceAccount"}
    yield head | {"kind": "Role", "rules": rules}
    yield head | {"kind": "RoleBinding", **binding}


def as_the_charts_account(cluster, path):
    options = "--set=image.repository=none", "--show-only=templates/rbac.yaml"
    rbac = cluster.helm("template", "ebbtide", CHART, *options)
    cluster.kubectl("apply", "-f", "-", input=rbac)
    config = json.loads(cluster.kubectl("config", "view", "--flatten", "-ojson"))
    config["users"][0]["user"] = {"token": cluster.kubectl("create", "token", "ebbtide").strip()}
    path.write_text(json.dumps(config))
    return str(path)


def test_rbac_gives_the_role_in_its_own_namespaces_and_a_worker_stays_a_worker(cluster, tmp_path):
    def token(name, *flags):
        return cluster.kubectl("create", "token", name, *flags).strip()

    def write(*namespaces):
        idle = {"run": "work", "max_replicas": 0, "min_replicas": 0}
        pools = {
            own: {"backend": "kubernetes", "image": "none", "min_replicas": 1, "max_replicas": 1},
            "elsewhere.web": idle,
            "plain": idle,
        }
        pools = {name: {"team": "vision", **keys} for name, keys in pools.items()}
        teams = {"vision": {"namespaces": [cluster.namespace, *namespaces]}, "speech": {}}
        site.write(
            json.dumps({"teams": teams, "pools": pools | {"talk": idle | {"team": "speech"}}})
        )

    def seen(secret):
        status, reply = site.ask("GET", "/v1/pools", secret)
        return {pool["name"] for pool in reply["pools"]} if status == 200 else status

    def may(secret):
        tries = ("GET", "jobs", None), ("POST", "jobs", JOB), ("POST", f"pools/{own}/resume", {})
        return [site.ask(method, f"/v1/{path}", secret, body)[0] for method, path, body in tries]

    own = f"{cluster.namespace}.web"
    cluster.apply(*(each for name in (*RIGHTS, "nobody", "ebbtide") for each in account(name)))
    with contextlib.closing(site := Site(tmp_path)):
        site.environment["KUBECONFIG"] = as_the_charts_account(cluster, tmp_path / "kubeconfig")
        write()
        site.up("--listen", f"{cluster.host}:{free_port(cluster.host)}")
        viewer, submitter, operator, nobody = map(token, (*RIGHTS, "nobody"))

        assert seen(viewer) == {own, "elsewhere.web", "plain"}
        assert [may(each) for each in (nobody, viewer, submitter, operator)] == [
            [403, 403, 403],
            [200, 403, 403],
            [200, 200, 403],
            [200, 200, 200],
        ]
        refusal = site.ask("POST", "/v1/jobs", viewer, JOB)[1]["error"]
        assert refusal.endswith("create pools/jobs in every namespace of team vision")
        assert site.ask("GET", "/v1/pools/talk", operator)[0] == 404
        assert site.ask("GET", "/v1/pools?team=speech", operator)[0] == 403
        assert site.ask("GET", "/v1/tokens", operator)[0] == 403
        assert seen(operator[:-8] + "A" * 8) == 401
        until(lambda: re.search(r"user \S+:submitter for team vision: POST /v1/jobs", site.log))

        # The pod runs as the account that is an operator, and none of its tokens gets that role.
        [worker] = site.wait_for(1, own)
        bound = "--bound-object-kind=Pod", f"--bound-object-name={worker['id']}"
        for secret in (token("default", *bound), token("default", *bound, "--audience=ebbtide")):
            assert site.ask("DELETE", "/v1/holds/task", secret)[0] == 200
            assert may(secret) == [403, 403, 403]
        assert seen(token("default", "--audience=ebbtide")) == 401
        assert site.ask("DELETE", "/v1/holds/task", operator)[0] == 401

        # A right in one of two namespaces covers that namespace's pools, and nothing shared.
        write("elsewhere")
        until(lambda: seen(operator) == {own})
        assert may(operator) == [403, 403, 200]
        assert site.ask("POST", "/v1/pools/elsewhere.web/pause", operator)[0] == 404

        sessions = [
            site.ask("POST", "/v1/page/session", t)[1]["session"] for t in (viewer, submitter)
        ]
        assert [seen(each) for each in sessions] == [{own}, {own}]
        cluster.kubectl("delete", "rolebinding/viewer", "serviceaccount/submitter")
        until(lambda: [seen(each) for each in (viewer, submitter, *sessions)] == [403, 401] * 2)
        stored = b"".join(file.read_bytes() for file in site.state.glob("state.db*"))
        assert viewer.encode() not in stored and "Traceback" not in site.log
