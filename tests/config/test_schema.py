import re
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from ebbtide.config import document
from ebbtide.config.schema import schema
from tests.config.files import POOL, SAMPLE, loaded, pool_with, rules

DOCS = Path(__file__).parents[2] / "docs"
PAGE = "".join((DOCS / name).read_text() for name in ("reference/file.md", "concepts/budget.md"))


def accepts(text):
    return Draft202012Validator(schema()).is_valid(yaml.safe_load(text))


def test_the_published_schema_is_current():
    command = [sys.executable, "-W", "error", "-m", "ebbtide.config.schema"]
    published = (files("ebbtide") / "ebbtide.schema.json").read_text(encoding="utf-8")
    is_current = subprocess.check_output(command, text=True) == published  # A diff takes minutes.
    assert is_current, "run: make schema"


def test_it_is_a_valid_schema_with_the_keys_of_the_loader():
    Draft202012Validator.check_schema(schema())
    assert tuple(schema()["properties"]) == document.KEYS


@pytest.mark.parametrize(
    "text",
    [
        SAMPLE.read_text(encoding="utf-8"),
        "pools: {}",
        "version: '1'\nprofiles:\n" + pool_with("rules:", "env:", "kind:", "min_replicas:"),
        pool_with("drain_order: ${ORDER:-oldest}", "kind: ${KIND:-workers}", "max_surge: '2'"),
        *re.findall(r"(?s)```yaml\n(.*?)```", PAGE),
    ],
    ids=lambda text: text[:20],
)
def test_it_accepts_what_loads(text):
    loaded(text)
    assert accepts(text)


@pytest.mark.parametrize(
    "text",
    [
        "colour: red\n" + POOL,
        "version: 2\n" + POOL,
        "pools: {a: {run: x}}",
        "pools: {a b: {run: x, max_replicas: 1}}",
        POOL + "profiles: {a: {executor: {core: 1}}}",
        pool_with("min_replica: 1"),
        pool_with("min_replicas: -1"),
        pool_with("kind: nonesuch"),
        pool_with("busy_probe: {pth: /}"),
        rules("{type: nonesuch}"),
        rules("{type: sql, target: 1}"),
        rules("{type: event, target: 1, queue: a}"),
    ],
)
def test_it_rejects_unknown_keys_and_wrong_shapes(text):
    assert not accepts(text)
