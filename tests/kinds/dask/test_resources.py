"""`ebbtide.resources` against results recorded from Spark."""

import json
import pickle
from functools import reduce
from pathlib import Path

import pytest

from ebbtide import EbbtideError
from ebbtide.kinds.dask.settings import DaskSettings
from ebbtide.kinds.engines.lanes import decode, encode
from ebbtide.model.devices import share_out
from ebbtide.model.profile import Profile
from ebbtide.model.reading import Value
from ebbtide.resources import (
    ExecutorResourceRequests,
    InvalidProfile,
    ResourceInformation,
    ResourceProfileBuilder,
    ResourceProfileManager,
    TaskResourceRequests,
)

SPARK = json.loads((Path(__file__).parents[2] / "data" / "spark.json").read_text())
MEMORY = {
    "memory": ExecutorResourceRequests.memory,
    "memoryOverhead": ExecutorResourceRequests.memoryOverhead,
    "pyspark.memory": ExecutorResourceRequests.pysparkMemory,
    "offHeap": ExecutorResourceRequests.offheapMemory,
}


def built(spark):
    executor, task = ExecutorResourceRequests(), TaskResourceRequests()
    for name, amount in spark["executor"].items():
        if name in MEMORY:
            MEMORY[name](executor, amount)
        else:
            executor.resource(name, *amount if isinstance(amount, list) else [amount])
    for name, amount in spark.get("task", {}).items():
        task.resource(name, amount)
    return ResourceProfileBuilder().require(executor).require(task).build


def as_spark(profile):
    executor = {
        name: list(each[1:]) if each.discoveryScript else each.amount
        for name, each in profile.executorResources.items()
    }
    task = {name: each.amount for name, each in profile.taskResources.items()}
    return {"executor": executor, "task": task}


def slots(profile):
    return {"max_tasks": profile.tasks_per_executor, "limiting_resource": profile.limiting_resource}


def test_slots_and_validation():
    for case in SPARK["tasks_per_executor"] + SPARK["edge_profiles"]:
        if case["profile"]["executor"].get("memory") == "1.5g":
            assert built(case["profile"]).executor.memory == 1536
        elif "error" in case["result"]:
            with pytest.raises(InvalidProfile):
                slots(built(case["profile"]))
        else:
            assert slots(profile := built(case["profile"])) == case["result"], case
            assert decode(encode(profile)) == pickle.loads(pickle.dumps(profile)) == profile


@pytest.mark.parametrize("case", SPARK["merge"])
def test_merging(case):
    profiles = [built(each) for each in case["profiles"]]
    merged = reduce(Profile.merge, profiles)
    assert merged == reduce(Profile.merge, reversed(profiles))
    assert as_spark(merged) == case["result"]["merged"]
    assert merged.tasks_per_executor == case["result"]["slots"]["max_tasks"]
    # Between two custom resources, Spark's choice is that of a hash table.
    if len(merged.task.resources) < 2:
        assert slots(merged) == case["result"]["slots"]


def tasks_alone(**task):
    return built({"executor": {}, "task": task})


def test_task_requests_alone_take_the_executor_of_the_default_profile():
    default = built({"executor": {"cores": 8, "gpu": 2}, "task": {"cpus": 2, "gpu": 0.5}})
    whole = tasks_alone(gpu=1).resolve(default)
    assert as_spark(whole) == {"executor": {"cores": 8, "gpu": 2}, "task": {"cpus": 2, "gpu": 1}}
    assert tasks_alone(cpus=1).resolve(default).tasks_per_executor == 8
    assert whole.resolve(Profile()) is whole
    with pytest.raises(InvalidProfile, match=r"task\(cpus=9\) does not fit .*\(cores=8, gpu=2\)"):
        tasks_alone(cpus=9).resolve(default)
    with pytest.raises(InvalidProfile, match=r"use resolve\(default\)"):
        slots(tasks_alone(gpu=1))


def test_task_requests_alone_add_nothing_to_a_merged_executor():
    default, gpu = built({"executor": {"cores": 8}}), built({"executor": {"cores": 2, "gpu": 1}})
    assert tasks_alone(cpus=2).merge(tasks_alone(cpus=1, gpu=1)) == tasks_alone(cpus=2, gpu=1)
    merged = tasks_alone(gpu=1).merge(built({"executor": {"cores": 0.5}}), gpu, default=default)
    assert as_spark(merged) == {"executor": {"cores": 2, "gpu": 1}, "task": {"gpu": 1}}
    merged = tasks_alone(cpus=4).merge(built({"executor": {"memory": "2g"}}), default=default)
    assert as_spark(merged) == {"executor": {"cores": 8, "memory": 2048}, "task": {"cpus": 4}}
    with pytest.raises(InvalidProfile, match=r"cannot be merged: task\.cpus is more than"):
        tasks_alone(cpus=4).merge(gpu, default=default)


def test_the_allocation_ratio_is_sparks_but_exact():
    differences = set()
    for case in SPARK["target_executors"]:
        keys = {"max_replicas": 1, "allocation_ratio": case["ratio"]}
        if isinstance(case["result"], dict):
            with pytest.raises(ValueError, match="allocation_ratio"):
                DaskSettings(**keys)
            continue
        tasks, profile = case["pending_tasks"], built(case["profile"])
        demand = DaskSettings(**keys).planned_demand({"tasks": Value(tasks)}, profile)
        if demand.replicas != case["result"]:
            differences.add((tasks, case["ratio"], case["result"] - demand.replicas))
    assert differences == {(100, 0.07, 1)}


@pytest.mark.parametrize("case", SPARK["discovery_output"], ids=lambda case: case["text"])
def test_discovery_output(case):
    if "error" in case["result"]:
        with pytest.raises(EbbtideError, match="the script printed"):
            ResourceInformation.parse(case["text"])
    else:
        assert ResourceInformation.parse(case["text"])._asdict() == case["result"]


def test_memory_adds_up_as_in_spark_but_overhead_is_the_profiles_own():
    cases = [
        case
        for case in SPARK["memory_overhead"]
        if "memoryOverhead" in (case["executor"] or {}) and case["python_app"]
    ]
    totals = [built(case).total_memory for case in cases]
    assert totals and totals == [case["result"]["total_mib"] for case in cases]
    assert built({"executor": {"memory": "64g"}}).total_memory == 65536 + 6553
    assert built({"executor": {"memory": "1g", "offHeap": "1g"}}).total_memory == 2048 + 384


def test_a_built_profile_is_the_files_and_does_not_change():
    executor = ExecutorResourceRequests().cores(2).memory("6g").resource("gpu", 2, "./gpus.sh")
    builder = ResourceProfileBuilder().require(executor).require(TaskResourceRequests().cpus(2))
    profile = builder.build
    executor.cores(8)
    builder.clearExecutorResourceRequests()
    builder.clearTaskResourceRequests()
    gpu = {"amount": 2, "discovery_script": "./gpus.sh"}
    assert profile == Profile(
        executor={"cores": "2", "memory": "6g", "resources": {"gpu": gpu}}, task={"cpus": 2}
    )
    assert builder.build == Profile()
    assert str(profile) == "executor(cores=2, memory=6144, gpu=2) task(cpus=2)"


def test_the_manager_numbers_profiles_by_their_contents():
    default, other = built({"executor": {"cores": 4}}), built({"executor": {"cores": 2}})
    manager = ResourceProfileManager(default)
    again = built({"executor": {"cores": 2.0}})
    assert [manager.id_of(each) for each in (other, default, again, Profile())] == [1, 0, 1, 2]
    assert (manager[0], manager[1]) == (default, other)


@pytest.mark.parametrize(
    ("spark", "message"),
    [
        ({"executor": {"memory": "lots"}}, "memory must be an amount of memory"),
        ({"executor": {"cores": None}}, "cores must be a finite number"),
        ({"executor": {"cores": 1}, "task": {"gpu": 1}}, "task.resources.gpu is not among the"),
    ],
)
def test_an_error_names_the_request(spark, message):
    with pytest.raises(InvalidProfile, match=message):
        built(spark)


def test_a_worker_with_too_few_devices_refuses_to_share_them():
    profile = built({"executor": {"gpu": 2}, "task": {"gpu": 1}})
    with pytest.raises(EbbtideError, match="needs 2 gpu devices, and this worker has 1"):
        share_out(profile, {"gpu": ["0"]})
