"""The quick parser reads a file as the careful one does, or leaves it to that one."""

import re
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ebbtide.config import parsers
from ebbtide.config.problems import Problems
from tests.config.files import SAMPLE, loaded, pool_with

TEXT = """\
a: &x {b: é\U0001f30a c, d: ["e\\n", 'f', http://g?h=1]}
i:
  - *x
  - j: |
      k

    l: m
      n
"""
PIECES = [*"{}[]:,-?#&*|>'\"%@`\\\n\t \u2028\ufeff", ": ", "- ", "\n  ", "&y", "*x", "o: p\n"]


def seen(events):
    """Without the places of what is empty, which the two choose differently."""
    return [
        (sort, event.anchor, value, value and (event.start_mark.index, event.start_mark.column))
        for event in events
        if (sort := parsers.type_of(event))
        in ("ScalarEvent", "AliasEvent", "MappingStartEvent", "SequenceStartEvent")
        for value in [getattr(event, "value", None)]
    ]


def test_an_ordinary_file_needs_only_the_quick_one():
    for text in (TEXT, SAMPLE.read_text(encoding="utf-8")):
        careful = parsers.careful_events(text, Problems(Path()))
        assert seen(parsers.quick_events(text)) == seen(careful)


@given(st.integers(3, len(TEXT)), st.integers(0, 3), st.sampled_from(PIECES))
@settings(max_examples=200)
def test_they_agree_about_a_damaged_file(start, length, piece):
    text = TEXT[:start] + piece + TEXT[start + length :]
    try:
        quick = seen(parsers.quick_events(text))
    except parsers.TooHard:
        return
    # ruamel.yaml refuses a comment that touches the bar, and a first line that is blank.
    if not re.search(r"[|>](#|.*\n *\n)", text):
        assert quick == seen(parsers.careful_events(text, Problems(Path())))


@pytest.mark.parametrize("name", ["a:b", "a?b", "a.b"])
def test_an_anchor_keeps_its_whole_name(name):
    spec = loaded(pool_with("env:", f"  A: &{name} x", f"  B: *{name}")).pools["web"]
    assert spec.template.env == {"A": "x", "B": "x"}


def test_a_file_loads_without_libyaml(monkeypatch):
    expected = loaded(pool_with()).pools
    monkeypatch.setitem(sys.modules, "yaml", None)
    assert loaded(pool_with()).pools == expected
