"""Knative's scheduler ConfigMaps as a pool of shards."""

import json

import pytest

from ebbtide.config import ConfigError, import_files
from ebbtide.placement import descheduler_from_config_map, scheduler_from_config_map
from tests.config.files import loaded

SKEW = '{"MaxSkew": 2}'
PLACING = {
    "predicates": json.dumps(
        [
            {"Name": "PodFitsResources"},
            {"Name": "NoMaxResourceCount", "Args": '{"NumPartitions": 100}'},
        ]
    ),
    "priorities": json.dumps(
        [
            {"Name": "AvailabilityZonePriority", "Weight": 10, "Args": SKEW},
            {"Name": "LowestOrdinalPriority"},
        ]
    ),
}
REMOVING = {
    "predicates": "[]",
    "priorities": json.dumps(
        [{"Name": "RemoveWithEvenPodSpreadPriority", "Weight": 10, "Args": SKEW}]
    ),
}


def config_map(name, data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


SCHEDULER = config_map("config-kafka-source-scheduler", PLACING)
DESCHEDULER = config_map("config-kafka-source-descheduler", REMOVING)


@pytest.fixture
def convert(tmp_path):
    def run(*objects, backend=None):
        paths = [tmp_path / f"{number}.json" for number in range(len(objects))]
        for path, each in zip(paths, objects, strict=True):
            path.write_text(json.dumps(each, indent=1))
        imported = import_files(paths, {}, backend=backend)
        return loaded(imported.yaml()).pools, "\n".join(map(str, imported.warnings))

    return run


@pytest.mark.parametrize(("backend", "key"), [(None, "run"), ("kubernetes", "image")])
def test_a_pair_becomes_one_pool_with_the_same_policies(convert, backend, key):
    pools, said = convert(DESCHEDULER, SCHEDULER, backend=backend)
    (pool,) = pools.values()
    assert (pool.name, pool.kind, pool.settings.capacity) == ("kafka-source", "shards", 20)
    assert pool.settings.scheduler == scheduler_from_config_map(PLACING)
    assert pool.settings.descheduler == descheduler_from_config_map(REMOVING)
    assert f"replace the pool's {key!r}" in said and "'capacity'" in said


def test_the_controllers_deployment_gives_the_pair_and_the_capacity(convert):
    variables = {"SCHEDULER_CONFIG": "up", "DESCHEDULER_CONFIG": "down", "POD_CAPACITY": "50"}
    container = {"env": [{"name": name, "value": value} for name, value in variables.items()]}
    controller = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "c"}}
    controller["spec"] = {"template": {"spec": {"containers": [container]}}}
    pair = config_map("up", PLACING), config_map("down", REMOVING)
    pools, _ = convert(controller, *pair, SCHEDULER, DESCHEDULER)
    capacities = {name: pool.settings.capacity for name, pool in pools.items()}
    assert capacities == {"up": 50, "kafka-source": 20}
    assert pools["up"].settings.descheduler == descheduler_from_config_map(REMOVING)


def test_a_missing_half_and_other_config_maps_are_named(convert):
    expander = config_map("cluster-autoscaler-priority-expander", {"priorities": "10: [.*]"})
    pools, said = convert(SCHEDULER, expander)
    assert list(pools) == ["kafka-source"]
    assert "without its descheduler" in said and "not imported: 'cluster-autoscaler" in said


@pytest.mark.parametrize(
    ("data", "error"),
    [
        ({**PLACING, "priorities": "[{"}, "9:3: 'priorities' is not JSON"),
        ({**PLACING, "predicates": '[{"Name": "PodFits"}]'}, "8:3: 'predicates' has a mistake"),
        ({"predicates": "[]"}, "7:2: 'priorities' must be a JSON array"),
    ],
)
def test_a_mistake_is_located(convert, data, error):
    with pytest.raises(ConfigError, match=f"0.json:{error}"):
        convert(config_map("scheduler", data))
