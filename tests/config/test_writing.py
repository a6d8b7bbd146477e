"""A pool's source is a file of its own that gives the same pool."""

import json

import pytest
from hypothesis import given, reject
from hypothesis import strategies as st

from ebbtide.config import ConfigError, load, parse
from tests.config.files import SAMPLE, loaded, pool_with


@pytest.mark.parametrize("name", ["thumbnails", "render"])
def test_the_sample(name):
    spec = load(SAMPLE, {}).pools[name]
    again = parse(spec.source, SAMPLE, {})
    assert again.pools == {name: spec}
    assert again.pools[name].source == spec.source
    assert "licensed" not in spec.source


def test_variables_stay_unfilled():
    text = "backend: ${WHERE}\n" + pool_with("env:", "  TOKEN: ${TOKEN}", "  B: $${TOKEN}")
    environment = {"TOKEN": "swordfish", "WHERE": "local"}
    spec = loaded(text, **environment).pools["web"]
    assert "swordfish" not in spec.source
    assert "backend: ${WHERE}" in spec.source
    assert loaded(spec.source, **environment).pools["web"] == spec


def test_unquoted_data_keeps_its_type():
    text = pool_with("busy_probe:", "  path: /", "  post_data:", "    - ${N}", "    - [-1, '1', ~]")
    spec = loaded(loaded(text, N="5").pools["web"].source, N="5").pools["web"]
    assert spec.settings.busy_probe.post_data == (5, (-1, "1", None))


def test_a_key_too_long_to_be_written_simply():
    spec = loaded(pool_with("env:", f"  ? {'A' * 2000}", "  : b")).pools["web"]
    assert loaded(spec.source).pools["web"] == spec


TEXT = st.text(max_size=8).filter(lambda text: "${" not in text)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-999, 999) | TEXT | st.sampled_from(["<<", "1", "~"]),
    lambda inner: st.lists(inner) | st.dictionaries(TEXT | st.just("<<"), inner),
    max_leaves=10,
)


@given(JSON)
def test_any_data_survives(data):
    text = pool_with(f"busy_probe: {{path: /, post_data: {json.dumps(data)}}}")
    spec = loaded(loaded(text).pools["web"].source).pools["web"]
    assert json.dumps(spec.settings.busy_probe.post_data) == json.dumps(data)


@given(st.text("a1 -:#?.$'\"%&*!|>@", max_size=6))
def test_any_unquoted_text_survives(text):
    try:
        spec = loaded(pool_with(f"busy_probe: {{path: /, post_data: [{text}]}}")).pools["web"]
    except ConfigError:
        reject()
    assert loaded(spec.source).pools["web"] == spec
