"""A controller with a pool of each kind, in which every free text is markup."""

import json
import sys
from http.client import HTTPConnection

import pytest

from tests.support.project import Project
from tests.support.stages import GPU

TOGETHER = pytest.mark.xdist_group("page")
HOSTILE = """<img src=x onerror=alert(1)>"'/?#%2e&amp; é"""
SECRET = "not-for-the-page"

_HOLDER = f"""
import os, time
from ebbtide.worker import hold
with hold({HOSTILE!r}):
    print("\\x1b[31m" + {HOSTILE!r} + "\\x1b[0m", os.environ["API_TOKEN"], flush=True)
    while not os.path.exists("go"):
        time.sleep(0.2)
    print("a later line", flush=True)
    time.sleep(600)
"""


def _demo_worker(name):
    return [sys.executable, "-m", "ebbtide.demo.worker", name]


def _counted(event):
    rules = [{"type": "event", "name": event, "target": 2}]
    return {"run": "exec sleep 600", "max_replicas": 4, "downscale_delay": 0, "rules": rules}


EVERY_KIND = {
    "budget": {"gpu": 4},
    "profiles": {"gpu": GPU.model_dump(mode="json", exclude_defaults=True)},
    "pools": {
        "counted": _counted("load"),
        "steered": _counted("other"),
        "holder": {
            "run": [sys.executable, "-c", _HOLDER],
            "env": {"API_TOKEN": "${API_TOKEN}"},
            "profile": "gpu",
            "max_replicas": 3,
            "min_replicas": 1,
            "rules": [
                {"type": "command", "run": "cat hostile >&2; exit 3", "target": 1, "fallback": 0},
                {"type": "cron", "start": "0 0 29 2 *", "end": "1 0 29 2 *", "max_replicas": 2},
            ],
        },
        "api": {
            "kind": "service",
            "run": _demo_worker("service"),
            "listen": "127.0.0.1:0",
            "max_replicas": 1,
            "target_wait": "2s",
            "concurrency": 4,
        },
        "solvers": {"kind": "jobs", "max_replicas": 1},
        "consumers": {
            "kind": "shards",
            "run": _demo_worker("shards"),
            "capacity": 3,
            "zones": ["east", "west"],
            "max_replicas": 2,
        },
        "etl": {"kind": "dask", "max_replicas": 1, "profiles": {"gpu": {"max_replicas": 1}}},
    },
}


class Site(Project):
    @property
    def url(self):
        return json.loads(self.read(".ebbtide/endpoint.json"))["url"]

    def ask(self, method, path, token, body=None):
        connection = HTTPConnection(self.url.removeprefix("http://"), timeout=30)
        try:
            text = None if body is None else json.dumps(body)
            connection.request(method, path, text, {"Authorization": f"Bearer {token}"})
            response = connection.getresponse()
            reply = response.read().decode()
        finally:
            connection.close()
        return response.status, json.loads(reply) if reply.startswith("{") else reply

    def new_code(self):
        return self.ask("POST", "/v1/page/code", self.token, {})[1]["code"]

    def new_session(self):
        return self.ask("POST", "/v1/page/session", self.token, {})[1]["session"]

    def sign_in(self, browser):
        browser.open(f"{self.url}/#code={self.new_code()}")
        browser.shows("Pools", "h1")
