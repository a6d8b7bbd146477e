"""What JSON and YAML 1.2 allow, and libyaml alone would refuse, is read as it was written."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebbtide.config import syntax
from ebbtide.config.problems import ConfigError, Problems
from ebbtide.config.tree import to_data
from tests.config.files import errors, loaded, pool_with
from tests.support.fuzzing import examples


def data_of(text):
    return to_data(syntax.read_tree(text, Problems(Path())))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a: b\n\t\n\t# note\n  \t\nc: d", {"a": "b", "c": "d"}),
        ("-\ta\n-\t- \tb", ["a", ["b"]]),
        ("a:\n  b: {\n\t\tc: d\n\t}", {"a": {"b": {"c": "d"}}}),
        ("a: |\n  b\n  \t# c\n  \t\n  -\td\n", {"a": "b\n\t# c\n\t\n-\td\n"}),
        ("a: |\n  \tb\n  c\n", {"a": "\tb\nc\n"}),
        ("a: |\n  b\n\t\t\t# note\nc: d", {"a": "b\n", "c": "d"}),
        ("[serve, :80, backup:, {host: ::1}]", ["serve", ":80", "backup:", {"host": "::1"}]),
        ('{"a" :"b, :c"}', {"a": "b, :c"}),
        (r"""["\ud83c\udf0a", "\\ud83c", '\ud83c']""", ["\U0001f30a", r"\ud83c", r"\ud83c"]),
        ("a: &b.c rm *b.c &b.c\nd: *b.c", {"a": "rm *b.c &b.c", "d": "rm *b.c &b.c"}),
    ],
)
def test_newer_syntax_is_read(text, expected):
    assert data_of(text) == expected


@pytest.mark.parametrize("name", ["a:b", "a?b", "a.b", "é"])
def test_an_anchor_keeps_its_whole_name(name):
    spec = loaded(pool_with("env:", f"  A: &{name} x", f"  B: *{name}")).pools["web"]
    assert spec.template.env == {"A": "x", "B": "x"}


def test_respelling_moves_no_error():
    line = r'env: {A: &a.b "\ud83c\udf0a", B: :80, A: *a.b}'
    assert errors(pool_with(line))[0].startswith(f"5:{5 + line.rindex('A:')}: duplicate key 'A'")


TEXTS = st.lists(st.sampled_from([*'\\":, \t\n#[{}|&*a.\U0001f30a', "ud83c"])).map("".join)


@examples(100)
@given(st.dictionaries(TEXTS, TEXTS | st.lists(TEXTS), min_size=1), st.sampled_from([None, "\t"]))
def test_any_json_gives_its_values(value, indent):
    assert data_of(json.dumps(value, indent=indent)) == value


def test_too_many_values_are_refused_before_a_tree_is_built(monkeypatch):
    monkeypatch.delattr(syntax, "Scalar")
    with pytest.raises(ConfigError, match="1:200: the file has more than 100 values"):
        syntax.read_tree("a:\t[ " + "0," * 200 + "]", Problems(Path()), 100)
