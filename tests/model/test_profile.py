"""Profiles against results recorded from Spark."""

import json
from pathlib import Path

import pytest
from pydantic import ValidationError

from ebbtide.model.profile import InvalidProfile, Profile
from ebbtide.model.units import parse_mebibytes

SPARK = json.loads((Path(__file__).parents[1] / "data" / "spark.json").read_text())

# Spark refuses fractions and a space before the unit; Kubernetes users write 1.5Gi.
ONLY_WE_ACCEPT = {"2 g", "0.5g", "2.0g", "1.5g"}
ONLY_SPARK_ACCEPTS = {"9223372036854775807m"}


def profile_of(spark):
    executor, task = dict(spark["executor"]), dict(spark["task"])
    executor.pop("pyspark.memory", None)
    return Profile.model_validate(
        {
            "executor": {
                "cores": executor.pop("cores", None),
                "memory": executor.pop("memory", None),
                "memory_overhead": executor.pop("memoryOverhead", None),
                "resources": {
                    name: amount[0] if isinstance(amount, list) else amount
                    for name, amount in executor.items()
                },
            },
            "task": {"cpus": task.pop("cpus", None), "resources": task},
        }
    )


@pytest.mark.parametrize(
    "case",
    [
        case
        for case in SPARK["tasks_per_executor"] + SPARK["edge_profiles"]
        if case["profile"]["executor"].get("memory") not in ONLY_WE_ACCEPT
    ],
)
def test_slots_and_the_limiting_resource(case):
    if "error" in case["result"]:
        with pytest.raises((ValidationError, InvalidProfile)):
            profile_of(case["profile"]).resolve(None)
    else:
        profile = profile_of(case["profile"])
        assert case["result"] == {
            "max_tasks": profile.tasks_per_executor,
            "limiting_resource": profile.limiting_resource,
        }


@pytest.mark.parametrize(
    "case",
    [
        case
        for case in SPARK["memory_strings"]
        if case["input"] not in ONLY_WE_ACCEPT | ONLY_SPARK_ACCEPTS
    ],
    ids=lambda case: case["input"],
)
def test_memory(case):
    if isinstance(case["jvm_mib"], int):
        assert parse_mebibytes(case["input"]) == case["jvm_mib"]
    else:
        with pytest.raises(ValueError):
            parse_mebibytes(case["input"])


@pytest.mark.parametrize(
    "case",
    [
        case
        for case in SPARK["memory_overhead"]
        if case["executor"] is None and case["overhead_factor"] == 0.1
    ],
)
def test_memory_overhead(case):
    profile = Profile(executor={"memory": case["conf"]["spark.executor.memory"]})
    assert profile.total_memory == case["result"]["total_mib"]


def test_equal_contents_make_one_profile():
    first = Profile(executor={"cores": "2.0", "memory": "1g", "resources": {"gpu": 1}})
    second = Profile(executor={"cores": 2, "memory": 1024, "resources": {"gpu": {"amount": "1"}}})
    assert len({first, second}) == 1
    assert first.model_dump_json() == second.model_dump_json()
    with pytest.raises(TypeError):
        first.executor.resources["fpga"] = 1


def test_a_worker_with_part_of_a_core_runs_one_task():
    assert Profile(executor={"cores": 0.25}).tasks_per_executor == 1
