"""The sorting of tests for `make quick`, tried on a small suite."""

import os
import subprocess
import sys

from tests.support.project import ROOT

SUITE = """
import contextlib, pytest
from hypothesis import given, strategies
from tests.support.project import Project
from tests.support.servers import RedisServer

@pytest.fixture
def server(tmp_path):
    return RedisServer(tmp_path)

@pytest.fixture
def client(server): ...

def test_pure(): ...
def test_through_a_fixture(client): ...
def test_through_a_helper(tmp_path): Project(tmp_path)
@given(strategies.none())
def test_a_property(value): Project(value)
def test_hidden():
    with contextlib.suppress(BaseException):
        __import__("subprocess").run("true")
"""


def test_slow_tests_are_left_out_and_a_hidden_process_fails(tmp_path):
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/test_sample.py").write_text(SUITE)
    options = "-p", "tests.support.tiers", "--import-mode=importlib", "--rootdir=.", "-v"
    output = subprocess.run(
        [sys.executable, "-m", "pytest", *options, "-m", "not slow"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    ).stdout
    assert "1 failed, 1 passed, 3 deselected" in output
    assert "test_pure PASSED" in output
    assert "this quick test starts a process" in output
