import errno
import pickle
import subprocess
import sys
import time
from pathlib import Path

import pytest

from ebbtide.config import ConfigError, load, parse, read
from ebbtide.config.loading import MAX_BYTES
from tests.config.files import POOL, SAMPLE, errors, loaded, pool_with, rules


def test_the_sample_loads_in_file_order():
    config = load(SAMPLE, {})
    assert list(config.pools) == ["thumbnails", "render"]
    thumbnails, render = config.pools.values()
    assert (thumbnails.name, thumbnails.kind, thumbnails.backend) == (
        "thumbnails",
        "workers",
        "local",
    )
    assert (thumbnails.settings.max_replicas, thumbnails.settings.downscale_delay) == (20, 30)
    assert [rule.name for rule in thumbnails.rules] == ["rq", "uploads"]
    assert [rule.timezone for rule in thumbnails.schedules] == ["Europe/Berlin"]
    assert thumbnails.template.workdir is None
    assert render.template.workdir == Path("jobs")
    assert render.template.run == ("python", "render.py", "--quality", "90")
    assert render.template.profile.tasks_per_executor == 2
    assert render.settings.busy_probe.path == "/busy"


def test_task_requests_alone_take_the_default_executor_also_in_a_stored_pool():
    profiles = "profiles: {default: {executor: {cores: 6}}, wide: {task: {cpus: 3}}}"
    pool = loaded(pool_with("profile: wide") + profiles).pools["web"]
    assert (pool.template.profile.executor.cores, pool.settings.profile) == (6, "wide")
    assert pool.template.profile.tasks_per_executor == 2
    assert loaded(pool.source).pools["web"].template == pool.template


def test_the_profiles_that_an_engine_lists_must_fit_and_are_stored_with_its_pool():
    file = """
    profiles: {default: {executor: {cores: 4}}, wide: {task: {cpus: 4}}, small: {}}
    pools: {etl: {kind: dask, max_replicas: 1, profiles: {wide: {}}, scheduler_profile: small}}
    """
    pool = loaded(file).pools["etl"]
    assert loaded(pool.source).pools["etl"] == pool
    [error] = errors(file.replace("kind: dask", "kind: dask, profile: small"))
    assert "'wide' has no executor of its own, and task(cpus=4) does not fit" in error
    [error] = errors(file.replace("executor: {cores: 4}", "task: {cpus: 2}"))
    assert "has a default profile without an executor, and task(cpus=2) does not fit" in error


@pytest.mark.filterwarnings("error")
def test_specs_can_be_hashed_and_fingerprinted():
    first, second = (load(SAMPLE, {}).pools["render"] for _ in range(2))
    assert len({first, second}) == 1
    assert first.template.revision == second.template.revision


def test_default_rule_names_avoid_those_that_are_written():
    spec = loaded(
        rules(
            "{type: event, target: 1}",
            "{type: event, target: 1}",
            "{type: event, target: 1, name: event-2}",
            "{type: event, target: 1, name: }",
        )
    ).pools["web"]
    assert [rule.name for rule in spec.rules] == ["event", "event-3", "event-2", "event-4"]


def test_a_key_without_a_value_is_left_out():
    keys = ("kind", "backend", "rules", "env", "workdir", "profile", "min_replicas", "busy_probe")
    text = "version:\nbackend:\nprofiles:\n" + pool_with(*(f"{key}:" for key in keys))
    assert loaded(text).pools == loaded(POOL).pools


def test_no_pools_must_be_said_outright():
    assert loaded("pools: {}").pools == {}
    assert errors("pools:\n") == [
        "1:1: the file has no 'pools'; add one below 'pools:', or write 'pools: {}' to run none"
    ]


def test_the_directory_of_a_linked_file_is_that_of_the_link(tmp_path):
    (tmp_path / "..2026_01_01").mkdir()
    (tmp_path / "..2026_01_01" / "ebbtide.yaml").write_text(POOL)
    (tmp_path / "ebbtide.yaml").symlink_to("..2026_01_01/ebbtide.yaml")
    assert load(tmp_path / "ebbtide.yaml").directory == tmp_path


def test_workers_keep_their_revision_wherever_the_controller_starts(tmp_path, monkeypatch):
    (tmp_path / "below").mkdir()
    (tmp_path / "ebbtide.yaml").write_text(POOL)
    monkeypatch.chdir(tmp_path / "below")
    config = load(Path("../ebbtide.yaml"))
    assert config.path == Path("../ebbtide.yaml")
    assert config.directory == tmp_path
    assert config.pools == load(tmp_path / "ebbtide.yaml").pools


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent.yaml", "the file does not exist"),
        ("large.yaml/below", "the file does not exist"),
        (".", "this is a directory"),
        ("large.yaml", "the file is larger than 16 MiB"),
    ],
)
def test_a_path_that_is_not_a_usable_file(tmp_path, name, message):
    (tmp_path / "large.yaml").write_bytes(b"#" * (MAX_BYTES + 1))
    with pytest.raises(ConfigError) as raised:
        read(tmp_path / name)
    assert str(raised.value).startswith(f"{tmp_path / name}:1:1: {message}; ")


def test_an_unreadable_file(monkeypatch):
    def refuse(*args):  # modes do not stop root
        raise PermissionError(errno.EACCES, "Permission denied")

    with monkeypatch.context() as patch, pytest.raises(ConfigError) as raised:
        patch.setattr(Path, "open", refuse)
        read(SAMPLE)
    assert "cannot be read (Permission denied)" in str(raised.value)


def test_problems_are_data_and_cross_processes():
    with pytest.raises(ConfigError) as raised:
        parse(pool_with("max_surge: -1"), Path("a/b.yaml"))
    (problem,) = pickle.loads(pickle.dumps(raised.value)).problems
    assert (problem.path, problem.line, problem.column) == (Path("a/b.yaml"), 5, 16)
    assert problem.message == "'max_surge' cannot be negative; write 0 or more"


def test_loading_imports_only_the_plugins_in_use_and_no_extras():
    script = (
        "import sys, pathlib, ebbtide.config as c\n"
        "c.parse(sys.argv[1], pathlib.Path('f'))\n"
        "print(*sys.modules)"
    )
    command = [sys.executable, "-c", script, rules("{type: rq, target: 1}")]
    modules = set(subprocess.check_output(command, text=True).split())
    assert "ebbtide.signals.rq" in modules
    assert not modules & {"redis", "ebbtide.signals.event", "ebbtide.backends.local.backend"}


def test_a_thousand_pools_load_in_seconds():
    text = "pools:\n" + "".join(
        f"  p{n}:\n    run: rq worker q{n}\n    max_replicas: 20\n    rules:\n"
        f"      - {{type: rq, queue: q{n}, target: 5}}\n"
        f"      - {{type: cron, start: {n % 60} 9 * * *, end: 0 17 * * *, min_replicas: 2}}\n"
        for n in range(1000)
    )
    started = time.process_time()
    assert len(loaded(text).pools) == 1000
    assert time.process_time() - started < 15


def test_limits_are_named():
    pools = "".join(f"  p{n}: *p\n" for n in range(25_001))
    assert errors(f"x-p: &p {{run: x, max_replicas: 1}}\npools:\n{pools}") == [
        "25003:3: there are more than 25000 pools; split the file"
    ]
    assert errors(rules(*["{type: event, target: 1}"] * 201)) == [
        "5:5: 'rules' has more than 200 rules; split the pool"
    ]
    found = errors(pool_with("env:", *(f"  A{n}:" for n in range(1500))))
    assert len(found) == 1001
    assert found[-1] == "1006:7: checking stopped here after 1000 errors; fix those first"
