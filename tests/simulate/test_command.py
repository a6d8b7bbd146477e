import json
import runpy
import textwrap
from importlib import import_module

import pytest
from click.testing import CliRunner

from ebbtide.cli import main
from tests.support.project import ROOT

EXAMPLE = ROOT / "examples/simulate"
ONE_WORKER = "{kind: service, run: serve, concurrency: 1, min_replicas: 1, max_replicas: 1}"
# The worker is ready by 100. Then one of the last three waits 0, one 4 and one 8 seconds.
TRACE = "timestamp,duration\n0,1\n100,4\n100,4\n100,4\n"


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text(TRACE)

    def run(*options, file=f"pools: {{api: {ONE_WORKER}}}", code=0, stdin=None):
        (tmp_path / "ebbtide.yaml").write_text(textwrap.dedent(file))
        result = CliRunner().invoke(main, ["simulate", "--trace", "t.csv", *options], stdin)
        assert result.exit_code == code, result.output
        return result

    return run


def test_the_json_has_the_figures_of_a_queue_worked_out_by_hand(simulate):
    result = simulate("--json", "--warmup", "50s", "--price", "36")
    data = json.loads(result.stdout)
    assert (data["requests"], data["work_seconds"], data["wait_p50"]) == (3, 12, 4)
    assert data["worker_seconds"] == pytest.approx(62)
    assert data["cost"] == pytest.approx(0.62)
    assert data["on_time_share"] == pytest.approx(2 / 3)
    assert data["wait_p99"] == pytest.approx(8, abs=0.1)
    assert data["timeline"] == [[0, 1]]
    assert result.stderr.splitlines()[0] == f"t.csv: {data['trace']}"


def test_the_wait_bound_sets_what_is_on_time(simulate):
    data = json.loads(simulate("--json", "--warmup", "50s", "--wait-bound", "9s").stdout)
    assert data["on_time_share"] == 1


def test_standard_input_and_a_service_time(simulate):
    result = simulate("--json", "--trace", "-", "--service-time", "250ms", stdin="0\n1\n2\n")
    assert json.loads(result.stdout)["work_seconds"] == 0.75


def test_the_table_labels_models_and_names_a_maximum_that_was_in_the_way(simulate):
    out = simulate("--compare", "fixed, HPA", "--warmup", "50").stdout
    rows = [line.split()[:2] for line in out.splitlines()[3:6]]
    assert rows == [["ebbtide", "66.66%"], ["fixed", "(model)"], ["hpa", "(model)"]]
    assert "its maximum of 1 worker" in out


def test_a_skypilot_file(simulate):
    file = """
        service:
          readiness_probe: /
          replicas: 2
        resources: {ports: 8080}
        run: serve
    """
    data = json.loads(simulate("--json", file=file).stdout)
    assert (data["pool"], data["peak_replicas"]) == ("service", 2)


def test_a_pool_must_be_named_only_if_several_can_be_replayed(simulate):
    shards = "{kind: shards, run: consume, capacity: 2, max_replicas: 2}"
    file = f"pools: {{s: {shards}, api: {ONE_WORKER}}}"
    assert json.loads(simulate("--json", file=file).stdout)["pool"] == "api"
    assert "not arriving work" in simulate("--pool", "s", file=file, code=2).stderr
    file = f"pools: {{j: {{kind: jobs, mode: job, max_replicas: 2}}, api: {ONE_WORKER}}}"
    assert "--pool from j, api" in simulate(file=file, code=2).stderr
    assert json.loads(simulate("--json", "--pool", "j", file=file).stdout)["pool"] == "j"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--pool apo", "did you mean 'api'"),
        ("--compare knativ", "did you mean 'knative'"),
        ("--trace absent", "absent: the trace cannot be read"),
        ("--trace .", "the trace cannot be read"),
        ("--trace ebbtide.yaml", "ebbtide.yaml: "),
        ("--start-delay soon", "must be a duration"),
        ("--warmup 1h", "warm"),
        ("--price nan", "finite number"),
        ("--column duration", "ROLE=NAME"),
        ("--column when=t", "no role 'when'"),
        ("--column duration=duratoin", "did you mean 'duration'"),
        ("--time-format iso8", "day-first"),
        ("--timezone ../x", "is not a time zone"),
        ("--since monday", "is not a time;"),
        ("--html absent/r.html", "no directory"),
        ("--html t.csv", "would overwrite"),
    ],
)
def test_bad_input(simulate, tmp_path, options, message):
    result = simulate(*options.split(), code=2)
    assert message in result.stderr
    assert not result.stdout
    assert (tmp_path / "t.csv").read_text() == TRACE


def test_only_a_long_run_shows_progress(simulate, monkeypatch):
    command = import_module("ebbtide.cli.simulate")
    monkeypatch.setattr(command, "_QUIET_SECONDS", 1000)
    assert "Replaying" not in simulate().stderr
    monkeypatch.setattr(command, "_QUIET_SECONDS", 0)
    result = simulate("--json")
    assert "Replaying ebbtide: " in result.stderr
    assert json.loads(result.stdout)["requests"] == 4


def test_the_example_is_what_its_generator_prints_and_meets_its_aim(simulate, capsys):
    runpy.run_path(str(EXAMPLE / "generate.py"), run_name="__main__")
    assert capsys.readouterr().out == (EXAMPLE / "trace.csv").read_text()
    file = (EXAMPLE / "ebbtide.yaml").read_text()
    data = json.loads(simulate("--trace", str(EXAMPLE / "trace.csv"), "--json", file=file).stdout)
    assert data["on_time_share"] >= 0.99
    assert data["worker_seconds"] < 2 * data["work_seconds"]
