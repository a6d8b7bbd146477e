import json
import subprocess
import sys

import pytest
from jsonschema import Draft202012Validator
from pydantic import ValidationError

from ebbtide.model.settings import SettingError, Settings
from ebbtide.placement import (
    Descheduler,
    Scheduler,
    descheduler_from_config_map,
    scheduler_from_config_map,
)
from tests.placement.pools import policy

ZONES = "AvailabilityZonePriority"
WRITTEN = {
    "scheduler": {
        "predicates": ["PodFitsResources"],
        "priorities": [{"name": ZONES, "weight": 7, "args": {"max_skew": 2}}],
    },
    "descheduler": "pack",
}


class Shards(Settings):
    scheduler: Scheduler = "spread"
    descheduler: Descheduler | None = None


def test_a_policy_is_hashable_and_survives_a_round_trip():
    settings = Shards.model_validate(WRITTEN)
    assert {settings} == {Shards.model_validate_json(settings.model_dump_json())}
    assert Shards(scheduler=settings.scheduler).scheduler == settings.scheduler


def test_the_schema_knows_both_forms():
    validator = Draft202012Validator(Shards.model_json_schema())
    assert validator.is_valid(WRITTEN)
    assert not validator.is_valid({"scheduler": "tight"})
    assert not validator.is_valid({"scheduler": {"priorities": [{"name": ZONES, "wait": 1}]}})


def test_checking_a_policy_does_not_import_numpy():
    code = f"""
import sys
from pydantic import TypeAdapter
from ebbtide.placement import Scheduler
TypeAdapter(Scheduler).validate_python({WRITTEN["scheduler"]!r})
TypeAdapter(Scheduler).json_schema()
print("numpy" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize(
    ("scheduler", "message"),
    [
        ("sprad", "which is no preset; did you mean 'spread'"),
        (["pack"], "must be spread, pack, or a map"),
        ({"priorities": ["AvailabilityZonPriority"]}, f"did you mean '{ZONES}'"),
        ({"predicates": [ZONES]}, "a scheduler priority, where a scheduler predicate belongs"),
        ({"priorities": ["RemoveWithHighestOrdinalPriority"]}, "a descheduler priority, where"),
        ({"priorities": [{"name": ZONES, "weight": 11}]}, "write 0 to 10"),
        ({"priorities": [{"name": ZONES, "weight": 0.5}]}, "must be a whole number"),
        ({"priorities": [{"name": ZONES, "args": {"MaxSkew": 0}}]}, "must be more than 0"),
        ({"priorities": [{"name": ZONES, "args": {"MaxSkew": 1, "max_skew": 2}}]}, "repeats"),
        ({"priorities": [{"name": ZONES, "args": "{MaxSkew"}]}, "must be a map or its JSON"),
        ({"priorities": [ZONES, ZONES]}, f"repeats {ZONES}"),
        ({"priorities": [ZONES] * 33}, "write at most 32"),
    ],
)
def test_a_mistake_gives_one_error_that_says_what_to_write(scheduler, message):
    with pytest.raises(ValidationError, match=message) as caught:
        Shards(scheduler=scheduler)
    assert caught.value.error_count() == 1


def test_a_config_map_is_read_as_knative_reads_it():
    predicates = [{"NAME": "NoMaxResourceCount", "Weight": 1, "Args": '{"NumPartitions": 12}'}]
    priorities = [
        {"Name": ZONES, "Weight": 1},
        {"Name": "LowestOrdinalPriority"},
        {"Name": "EvenPodSpread", "Weight": 2, "Args": '{"MaxSkew": 0}'},
        {"name": ZONES, "weight": 7, "args": '{"MaxSkew": 2}'},
    ]
    data = {"predicates": json.dumps(predicates), "priorities": json.dumps(priorities), "_x": ""}
    assert scheduler_from_config_map(data) == policy(
        {"name": "LowestOrdinalPriority", "weight": 0},
        {"name": "EvenPodSpread", "weight": 2},
        {"name": ZONES, "weight": 7, "args": {"MaxSkew": 2}},
        predicates=[{"name": "NoMaxResourceCount", "args": {"NumPartitions": 12}}],
    )


def test_a_deschedulers_config_map_takes_the_removal_priorities():
    data = {"predicates": "[]", "priorities": '[{"Name": "RemoveWithHighestOrdinalPriority"}]'}
    (priority,) = descheduler_from_config_map(data).priorities
    assert priority.name == "RemoveWithHighestOrdinalPriority"


@pytest.mark.parametrize(
    ("priorities", "message"),
    [
        (None, "must be a JSON array as text; write '[]' for none"),
        ("- Name: x", "is not JSON: expecting value (line 1, column 1 of its text)"),
        ('{"Name": "x"}', "must be a JSON array of objects"),
        ("[" * 100_000, "must be a JSON array of objects"),
        ("[{}]", "has a mistake in entry 1: 'Name' is missing; add it"),
        ('[{"Name": "EvenPodSpred"}]', "did you mean 'EvenPodSpread'?"),
        ('[{"Name": "EvenPodSpread", "Wieght": 1}]', "is unknown; did you mean 'Weight'?"),
        ('[{"Name": "EvenPodSpread", "Weight": 11}]', "'Weight' is too large; write 0 to 10"),
        ('[{"Name": "EvenPodSpread", "Args": "{\\"Skew\\": 1}"}]', "'Skew' is no argument of"),
        (
            '[{"Name": "EvenPodSpread"}, {"Name": "EvenPodSpread"}, {"Name": "x"}]',
            "has a mistake in entry 3",
        ),
    ],
    ids=range(10),
)
def test_a_config_maps_mistake_names_its_key(priorities, message):
    with pytest.raises(SettingError) as caught:
        scheduler_from_config_map({"predicates": "[]", "priorities": priorities})
    assert caught.value.path == ("priorities",)
    assert message in str(caught.value)
