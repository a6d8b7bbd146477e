"""The files in monitoring/, against promtool and a Prometheus that scrapes real controllers."""

import json
import re
import subprocess
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest
import yaml

from ebbtide import Client
from ebbtide.model.problem import ProblemType
from tests.page.site import TOGETHER, Site
from tests.support.project import ROOT
from tests.support.servers import Prometheus, program
from tests.support.waiting import until

pytestmark = TOGETHER

HOME = ROOT / "monitoring"
ALERTS, CASES = (
    yaml.safe_load((HOME / name).read_text()) for name in ("alerts.yaml", "alerts.test.yaml")
)
RULES = [rule for group in ALERTS["groups"] for rule in group["rules"]]
DASHBOARD = json.loads((HOME / "dashboard.json").read_text())
METRIC = re.compile(r"\bebbtide_\w+")


@pytest.fixture(scope="module")
def ask(site, postgres, tmp_path_factory):
    """Gives the labels of each series that a query finds, and waits until there is one."""
    # Only a controller on PostgreSQL has followers to count.
    elected = Site(tmp_path_factory.mktemp("elected"))
    elected.write(
        json.dumps(
            {
                "store": postgres.new_store(),
                "teams": {"vision": {}},
                "pools": {
                    "p": {"kind": "jobs", "max_replicas": 1},
                    "killed": {
                        "run": "kill -KILL $$",
                        "min_replicas": 1,
                        "max_replicas": 1,
                        "price": 1,
                    },
                },
            }
        )
    )
    try:
        elected.up()
        site.client.set_project("watched", paused=True)
        for client in (site.client, Client(elected.url, elected.token, team="vision")):
            client.submit([{"project": "watched", "task_definition": "t", "command": ["true"]}])
        token = elected.client.create_token("prometheus", "viewer", all_teams=True)
        urlopen(until(lambda: site.client.pool("api")["details"]["url"])).close()
        with Prometheus(
            elected.directory, token, kinds=site.url, elected=elected.url
        ) as prometheus:

            def find(query):
                with urlopen(f"{prometheus.url}/api/v1/query?{urlencode({'query': query})}") as got:
                    return [each["metric"] for each in json.load(got)["data"]["result"]]

            def ask(query):
                try:
                    return until(lambda: find(query))
                except AssertionError:
                    raise AssertionError(f"nothing is found by {query}") from None

            yield ask
    finally:
        elected.close()


@pytest.mark.parametrize(
    "command", ["check rules --lint-fatal alerts.yaml", "test rules alerts.test.yaml"]
)
def test_promtool_passes(command):
    promtool = program("promtool", "prometheus")
    done = subprocess.run([promtool, *command.split()], cwd=HOME, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_alert_is_seen_to_fire_and_is_in_the_manual():
    checks = [check for case in CASES["tests"] for check in case["alert_rule_test"]]
    names = {rule["alert"] for rule in RULES}
    assert {check["alertname"] for check in checks if check.get("exp_alerts")} == names
    assert (
        set(re.findall(r"`(Ebbtide\w+)`", (ROOT / "docs/guides/monitoring.md").read_text()))
        == names
    )


def test_every_type_of_problem_has_an_alert_and_is_in_the_manual():
    selected = re.findall(r'type=~?"([^"]+)"', " ".join(rule["expr"] for rule in RULES))
    assert sorted("|".join(selected).split("|")) == sorted(ProblemType)
    manual = (ROOT / "docs/guides/monitoring.md").read_text()
    assert [each for each in ProblemType if f"| `{each}` |" not in manual] == []


def test_the_alerts_and_their_cases_name_only_real_metrics_and_labels(ask):
    series = [each["series"] for case in CASES["tests"] for each in case["input_series"]]
    for each in series:
        assert set(re.findall(r"(\w+)=", each)) <= set().union(*ask(METRIC.match(each)[0])), each
    named = {name for rule in RULES for name in METRIC.findall(rule["expr"])}
    assert named == set(METRIC.findall(" ".join(series)))


def test_every_query_of_the_dashboard_finds_series_with_the_labels_of_its_legend(ask):
    def filled(query):
        return re.sub(r"\$(job|pool)\b", ".*", query).replace("$__rate_interval", "1m")

    targets = [target for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]
    assert len(targets) > 30
    for target in targets:
        legend = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
        assert legend <= set().union(*ask(filled(target["expr"]))), target
    for variable in DASHBOARD["templating"]["list"][1:]:
        query, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert label in ask(filled(query))[0]
