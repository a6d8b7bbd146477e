"""Which releases of Dask are accepted, and that the oldest one works."""

import ast
import os
import re
import subprocess
import sys

import dask
import distributed
import pytest

from ebbtide import EbbtideError
from ebbtide.dask import Cluster
from ebbtide.kinds.dask import releases
from tests.support.project import ROOT
from tests.support.servers import missing

IDIOMS = "tests/acceptance/test_stages_idioms.py::test_"
TELLING = [
    f"{IDIOMS}the_pool_runs_the_release_that_the_program_has",
    f"{IDIOMS}a_pool_full_of_models_runs_what_it_can_and_explains_the_rest[results]",
    f"{IDIOMS}a_task_that_needs_models_on_two_workers_is_told_so",
    f"{IDIOMS}a_direct_scatter_starts_a_default_worker",
    f"{IDIOMS}restart_gives_new_workers_and_is_no_failure",
    "tests/kinds/dask/test_plans.py::test_a_step_can_follow_a_profile_on_a_shuffle",
]
"""Between them, these use the gate, a shuffle, retirement, failing, the handlers and planning."""


def check():
    releases.check_core.__wrapped__()
    releases.check_dataframes.__wrapped__()


def test_the_oldest_and_the_newest_are_those_that_are_installed_for_the_tests():
    assert f']>={releases.OLDEST}"' in (ROOT / "pyproject.toml").read_text()
    assert f" dask=={releases.OLDEST} " in (ROOT / "Makefile").read_text()
    assert f"\ndask=={releases.NEWEST}\n" in (ROOT / "constraints.txt").read_text()


@pytest.mark.timeout(600)
def test_the_oldest_release_works():
    if not (oldest := ROOT / ".venv" / "oldest-dask").exists():
        missing("the oldest release of Dask (make .venv/oldest-dask)")
    if dask.__file__.startswith(str(oldest)):
        pytest.skip("this run has the oldest release already")
    inherited = {name: value for name, value in os.environ.items() if "PYTEST" not in name}
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *TELLING],
        cwd=ROOT,
        env=inherited | {"PYTHONPATH": str(oldest), "DASK_RELEASE": releases.OLDEST},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0 and f"{len(TELLING)} passed" in run.stdout, run.stdout + run.stderr


def test_a_release_is_refused_for_what_it_lacks_and_not_for_being_new(monkeypatch):
    monkeypatch.setattr(dask, "__version__", "2099.1.0")
    check()
    with monkeypatch.context() as patch:
        patch.setattr(distributed.Scheduler, "scatter", lambda self, to=None: None)
        with pytest.raises(EbbtideError, match=r"^Dask 2099\.1\.0 does not fit.*scatter\(workers"):
            check()
    with monkeypatch.context() as patch:
        patch.delattr(dask.Expr, "simplify_once")
        with pytest.raises(EbbtideError, match=r"lacks dask\.Expr\.simplify_once"):
            check()
    monkeypatch.setattr(distributed, "__version__", "2026.3.0")
    with pytest.raises(EbbtideError, match=r"^distributed 2026\.3\.0 does not fit.*too old"):
        check()


def test_a_pool_whose_own_release_does_not_fit_is_refused_at_the_start(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import dask, distributed.shuffle._core as core\n"
        "dask.__version__ = '2099.1.0'\n"
        "del core.id_from_key\n"
    )
    with pytest.raises(EbbtideError, match=r"Dask 2099\.1\.0 does not fit.*id_from_key"):
        Cluster(max_replicas=1, env={"PYTHONPATH": str(tmp_path)}).close()


def test_each_private_name_that_is_used_is_checked():
    used = set()
    for path in (ROOT / "src" / "ebbtide" / "kinds" / "dask").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and re.match(
                r"(dask|distributed).*\._", node.module
            ):
                used |= {each.name for each in node.names}
            elif isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr):
                used |= {node.attr} if ast.unparse(node.value) != "self" else set()
    checked = set(re.findall(r"\w+", str([releases.CORE, releases.DATAFRAMES])))
    assert "_transition" in used and used - checked <= {"_exit", "_replace"}
