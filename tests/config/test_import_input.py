"""KEDA's objects as users give them: wrong, piped, or from public projects."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebbtide.config import ConfigError, import_files
from ebbtide.config.importers.keda.rules import mappings
from tests.config.files import errors, imports_or_is_refused, loaded
from tests.config.test_import_keda import (
    FULL,
    Result,
    converter,
    login,
    scaled,
)
from tests.support.fuzzing import examples


@pytest.fixture
def convert(tmp_path):
    return converter(tmp_path)


@pytest.mark.parametrize(
    ("right", "wrong", "error"),
    [
        ("minReplicaCount: 0", "minReplicaCont: 3", "11:3: unknown key 'minReplicaCont'; did you"),
        ("minReplicaCount: 0", "minReplicaCount: 13", "11:20: 'minReplicaCount' is above the max"),
        ("Count: 12", "Count: many", "12:20: 'maxReplicaCount' must be a whole number"),
        ("name: mailer", "kind: Deployment", "7:3: 'scaleTargetRef' has no 'name'"),
        ("name: mailer", "name: ${APP}", "8:11: 'name' must be 1 to 253"),
        ('"20"', '"0"', "19:21: 'listLength' must be more than 0"),
        ("listName: mail", "list: mail", "16:7: 'metadata' has no 'listName'"),
        ("Europe/Berlin", "Berlin", "24:19: 'timezone' is not a known time zone"),
        ("0 9 * * 1-5", "0 0 9 * * 1-5", "25:16: 'start' must have five fields"),
        ("scaler:9090", "http://scaler", "67:24: 'address' is not a gRPC address"),
        ("keda.sh/v1alpha1", "keda.k8s.io/v1alpha1", "1:1: ScaledObject 'mail' is not of KEDA 2"),
        ("name: encode", "name: ${APP}", "40:1: ScaledJob '${APP}' has a name that Kubernetes"),
        ("kind: ScaledJob", "kind: scaledjob", "40:1: scaledjob 'encode' is of no kind"),
        ("kind: ScaledJob", "king: ScaledJob", "40:1: this is not a Kubernetes object"),
    ],
)
def test_a_mistake_gets_one_located_error(convert, right, wrong, error):
    with pytest.raises(ConfigError) as raised:
        convert(FULL.replace(right, wrong, 1))
    (problem,) = raised.value.problems
    assert f"0.yaml:{error}" in str(problem)


def test_repeated_objects_and_files_without_any_are_refused(convert):
    with pytest.raises(ConfigError, match=r"1.yaml:1:1: ScaledObject 'app' is given twice"):
        convert(scaled(), scaled())
    for content in (login("password"), {"apiVersion": "v1", "kind": "List", "items": []}):
        with pytest.raises(ConfigError, match="nothing to import"):
            convert(content)


def test_other_commands_point_to_import():
    (error,) = errors(FULL)
    assert error.startswith("1:1: this is a Kubernetes object") and "'ebbtide import'" in error


@given(
    st.sampled_from([each.span() for each in re.finditer(r"(?<=: ).+|(?<=:)(?:\n {6}.+)+", FULL)]),
    st.sampled_from(
        [
            *("", "[]", "{}", "[[a]]", "[{}]", "{a: b}", "{a}", "''", '"\\0"', "!x y", "é", "a,b"),
            *("-1", "0", "1e999", "0.3", "100001", "9" * 5000, ".nan", "'${'", "'${A}'", "'$${A}'"),
        ]
    ),
)
@examples(100)
def test_a_wrong_value_gives_errors_or_a_valid_file(tmp_path_factory, span, piece):
    path = tmp_path_factory.getbasetemp() / "keda.yaml"
    path.write_text(f"{FULL[: span[0]]} {piece}{FULL[span[1] :]}")
    imports_or_is_refused(path)


def test_the_command_reads_standard_input_and_warns_on_standard_error():
    command = [sys.executable, "-m", "ebbtide", "import", "-"]
    done = subprocess.run(command, input=FULL, capture_output=True, text=True, check=True)
    assert list(loaded(done.stdout).pools) == ["mail", "encode"]
    assert "of Secret 'redis'" in done.stderr


def test_public_samples_import():
    if not (folder := os.environ.get("SAMPLES_DIR")):
        pytest.skip("set SAMPLES_DIR to a folder of keda-*.yaml files")
    paths = sorted(Path(folder).glob("keda-*.yaml"))
    assert paths
    for path in paths:
        result = Result(import_files([path], {}))
        assert len(result.pools) == len(re.findall("(?m)^kind: Scaled", path.read_text()))
        for pool in result.pools.values():
            stand_ins = [rule.name for rule in pool.rules if rule.type == "command"]
            assert all(name in result.said for name in stand_ins)
            assert not set(stand_ins) & {"formula", *mappings()}, path.name
