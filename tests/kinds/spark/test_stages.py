"""From a driver's profiles and stages to the workers that they need."""

from decimal import Decimal

import pytest

from ebbtide.kinds.engines.lanes import decode
from ebbtide.kinds.spark.program_settings import ProgramSettings
from ebbtide.kinds.spark.requests import profile_of
from ebbtide.kinds.spark.shapes import home_of
from ebbtide.kinds.spark.stages import Limits, Stage, lingering, loads
from ebbtide.model.profile import Executor, Profile


def amounts(**given):
    return {name.replace("_", "."): {"amount": amount} for name, amount in given.items()}


DEFAULTS = amounts(memory=1024, offHeap=0), amounts(cpus=1.0)
CPU = profile_of(*DEFAULTS, DEFAULTS)
GPU = profile_of(
    amounts(cores=2, memory=6144, memoryOverhead=2048, pyspark_memory=2048, gpu=2),
    amounts(cpus=2.0, gpu=2.0),
    DEFAULTS,
)


def test_a_profile_has_what_the_master_would_give_its_executors():
    assert CPU.executor == Executor(cores=1, memory="1g")
    assert (GPU.total_memory, GPU.tasks_per_executor) == (10240, 1)
    with_gpu = amounts(cores=4, memory=512, gpu=1), amounts(cpus=1.0)
    assert not profile_of(amounts(cores=2), {}, with_gpu).executor.resources
    task_only = profile_of({}, amounts(gpu=0.25), with_gpu)
    assert (task_only.executor.memory, task_only.tasks_per_executor) == (512, 4)
    assert profile_of({}, amounts(gpu=0.75), with_gpu).tasks_per_executor == 1


@pytest.mark.parametrize(
    ("executor", "lane", "per_worker"),
    [
        ({"cores": 1, "memory": "1g"}, "small", 2),
        ({"cores": 1, "memory": "3g"}, "small", 1),
        ({"cores": 4, "memory": "1g"}, "large", 4),
        ({"cores": 1, "memory": "30g", "resources": {"gpu": 1}}, "gpu", 2),
        ({"cores": 16, "memory": "64g", "memory_overhead": "32g"}, None, 1),
        ({"cores": 1, "resources": {"gpu": 4}}, None, 1),
    ],
)
def test_an_executor_goes_to_the_smallest_listed_profile_with_room(executor, lane, per_worker):
    listed = {
        "large": {"cores": 16, "memory": "64g"},
        "small": {"cores": 2, "memory": "4g"},
        "gpu": {"cores": 32, "resources": {"gpu": 2}},
    }
    profiles = {name: Profile(executor=shape) for name, shape in listed.items()}
    home = home_of(Executor(**executor), profiles)
    assert home.per_worker == per_worker
    assert home.lane == lane or decode(home.lane).executor == Executor(**executor)


def found(*stages, limits=None):
    return loads(stages, {0: CPU, 1: GPU}, limits or Limits(), slots={0: 2}, writers={1: 0, 2: 1})


def test_only_the_stage_after_an_active_one_is_forecast():
    first = Stage(1, [], 0, True, tasks=10, finished=4, task_time=5.0, since_progress=2.0)
    gpu, last = Stage(2, [1], 1, False, tasks=3), Stage(3, [2], 0, False, tasks=50)
    cpu_load, gpu_load = found(first, gpu, last).values()
    assert (cpu_load.wanted, cpu_load.next_wanted, cpu_load.reads) == (6, 0, [])
    assert (gpu_load.wanted, gpu_load.next_wanted, gpu_load.reads) == (0, 3, [0])
    assert gpu_load.next_in == 13
    assert found(Stage(1, [], 0, True, tasks=10), gpu)[1].next_in is None


def test_a_stage_that_will_be_skipped_gets_no_workers():
    skipped, active = Stage(2, [1], 1, False, tasks=3), Stage(3, [2], 0, True, tasks=1)
    cpu_load, gpu_load = found(skipped, active).values()
    assert (gpu_load.next_wanted, cpu_load.reads) == (0, [1])


@pytest.mark.parametrize(
    ("stage", "reads"),
    [
        (Stage(3, None, 0, True, 1), [0, 1]),
        (Stage(3, [99], 0, True, 1), [0, 1]),
        (Stage(3, [2], 0, True, 1, has_read_all=True), []),
    ],
)
def test_an_unknown_input_may_be_anywhere(stage, reads):
    assert found(stage)[0].reads == reads


@pytest.mark.parametrize(
    ("limits", "wanted"),
    [
        (Limits(maximum=3), 3),
        (Limits(cores=4), 4),
        (Limits(minimum=12), 12),
        (Limits(ratio=Decimal("0.5")), 5),
    ],
)
def test_a_programs_own_limits_apply(limits, wanted):
    assert found(Stage(1, [], 0, True, tasks=10), limits=limits)[0].wanted == wanted


def test_data_stays_in_use_between_two_jobs():
    load = lingering([found(Stage(3, [2], 0, True, tasks=5)), found()])[0]
    assert (load.wanted, load.is_active, load.reads) == (0, True, [1])


@pytest.mark.parametrize(
    ("timeout", "safe", "is_immovable"),
    [(None, 40, False), ("2min", 100, False), ("5", 2, False), ("2000ms", -1, True)],
)
def test_an_idle_executor_is_trusted_only_well_before_its_timeout(timeout, safe, is_immovable):
    given = {"enabled": "TRUE", "executorIdleTimeout": timeout}
    settings = ProgramSettings({f"spark.dynamicAllocation.{k}": v for k, v in given.items() if v})
    assert (settings.safe_idle_time, bool(settings.why_immovable)) == (safe, is_immovable)
