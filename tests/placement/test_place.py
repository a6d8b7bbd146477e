import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from ebbtide.cli import main
from ebbtide.cli import place as command

WORKERS = [
    {"name": f"w-{n}", "ordinal": n, "node": f"n{n}", "zone": zone, "capacity": 4}
    for n, zone in enumerate("abc")
]
SOUND = {"workers": WORKERS, "tenants": [{"name": "t", "vreplicas": 3}]}


@pytest.fixture
def place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(main.commands, "place", command.place)

    def run(content, *options, code=0):
        text = json.dumps(content, indent=1) if isinstance(content, dict) else content
        Path("in").write_bytes(text if isinstance(text, bytes) else text.encode())
        result = CliRunner().invoke(main, ["place", "in", *options])
        assert result.exit_code == code, result.output
        return result.stderr.strip() if code else json.loads(result.stdout)

    return run


def test_the_manuals_example(place):
    manual = (Path(__file__).parents[2] / "docs/concepts/placement.md").read_text()
    given, shown = re.findall(r"(?s)```json\n(.*?)```", manual)
    assert place(given) | {"seconds": 0} == json.loads(shown) | {"seconds": 0}


def test_the_manuals_program():
    manual = (Path(__file__).parents[2] / "docs/concepts/placement.md").read_text()
    [program] = re.findall(r"(?s)```python\n(.*?)```", manual)
    exec(program, names := {})
    assert names["plan"].changed == {"orders": {"w-0": 20}}
    assert names["plan"].pending["orders"].vreplicas == 5
    assert names["planner"].workers_wanted(names["Cluster"](capacity=20)).workers == 2


def test_the_size_is_the_one_that_the_pool_would_settle_on(place):
    more = [{"name": f"w-{n}", "zone": "abc"[n % 3], "capacity": 4} for n in range(3, 9)]
    assert place({**SOUND, "workers": WORKERS + more})["workers_wanted"] == 3
    assert place({**SOUND, "tenants": []})["workers_wanted"] == 0
    nodes = [{"name": zone, "zone": zone} for zone in "ab"]
    assert place({**SOUND, "workers": [], "nodes": nodes, "capacity": 1})["workers_wanted"] == 4


def test_it_explains_a_tenant(place):
    explanation = place(SOUND, "--json", "--explain", "t")["explanations"]["t"]
    assert explanation[0].startswith("It has 3 of 3 vreplicas, on 3 nodes in 3 zones")
    assert "names no tenant" in place(SOUND, "--explain", "u", code=2)


@pytest.mark.parametrize(
    "text",
    [
        "workers: [{name: 7, capacity: 2}]\ntenants:\n  - {name: t, vreplicas: 2}  # YAML\n",
        '{"workers": [{"name": 7, "capacity": "2"}], "tenants": [{"name": "t", "vreplicas": 2.0}]}',
        '{"workers": [{"name": "7", "capacity": 2},], "tenants": [{"name": "t", "vreplicas": 2}]}',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_it_reads_a_file_however_it_was_saved(place, text, encoding):
    assert place(text.replace("\n", "\r\n").encode(encoding))["placed"] == {"t": {"7": 2}}


def test_all_mistakes_come_at_once_with_their_places(place):
    text = """{"scheduler": {"priorities": [{"name": "EvenPodSpread", "args": {"Skew": 1}}]},
 "workers": [{"name": "a \\" [b", "capacty": 1}],
 "tenants": [{"name": "t", "vreplicas": -1, "placed": {"w": 1, "w": 2}}]}"""
    assert place(text, code=2).splitlines() == [
        "in:1:74: 'Skew' is no argument of EvenPodSpread; did you mean 'max_skew'?",
        "in:2:34: unknown key 'capacty'; did you mean 'capacity'?",
        "in:3:41: 'vreplicas' cannot be negative; write 0 or more",
        "in:3:64: duplicate key 'w', on lines 3 and 3; keep one of them",
    ]


def with_worker(**fields):
    return {**SOUND, "workers": [*WORKERS, {"name": "w-3", "capacity": 1, **fields}]}


BAD = {
    "the file must be a map": "",
    "has no 'tenants'": {"workers": []},
    "never closed": '{"workers": []',
    "nested": "[" * 100_000,
    "must be a whole number": with_worker(capacity=True),
    "'capacity' must be a whole number": with_worker(capacity=float("nan")),
    "printable": with_worker(name="\0"),
    "half of a pair": with_worker(name="\ud800"),
    "'name' is the same as that of item 1": with_worker(name="w-0"),
    "'ordinal' is the same as that of item 2": with_worker(ordinal=1),
    "'node' is in zone 'a' elsewhere": with_worker(node="n0", zone="b"),
    "has 2100000 vreplicas; write at most 2000000": {
        **SOUND,
        "tenants": [{"name": f"t{n}", "vreplicas": 100_000} for n in range(21)],
    },
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_is_one_located_sentence(place, message):
    assert re.fullmatch(rf"in:\d+:\d+: .*{message}.*", place(BAD[message], code=2))


def test_a_file_that_is_missing_or_too_large_is_bad_input(place, monkeypatch):
    result = CliRunner().invoke(main, ["place", "absent"])
    assert (result.exit_code, result.stderr[:23]) == (2, "absent: cannot be read:")
    monkeypatch.setattr(command, "MAX_BYTES", 2**20)
    assert "larger than 1 MiB" in place(" " * (2**20 + 1), code=2)
