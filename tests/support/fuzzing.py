"""Inputs for property tests. With FUZZ=N they try N times as many, and new ones each time."""

import os

import pytest
from hypothesis import settings
from hypothesis import strategies as st

TIMES = int(os.environ.get("FUZZ") or 1)
LONG = pytest.mark.skipif(TIMES == 1, reason="it takes many seconds; set FUZZ=2 or more")
AWKWARD = [
    *("", "\0", "a\0b", "\ud800", "a\udfffb", "%", "\\", "'", "\n", "é" * 300, "x" * 3000, "../x"),
    *(-1, 0, 2**31, 2**63 - 1, 2**63, -(2**63) - 1, 10**400, 1e308, 1e-320, float("nan")),
    *("1e999", "1e-999", "9" * 64, None, True, [], {}, [[]], {"\0": "\0"}),
]


def examples(count):
    return settings(max_examples=count * TIMES)


@st.composite
def spoilt(draw, value):
    """JSON data with one key or value replaced, at any depth."""
    if not (isinstance(value, dict | list) and value):
        return draw(st.sampled_from(AWKWARD))
    copy = value.copy()
    key = draw(st.sampled_from([*copy] if isinstance(copy, dict) else range(len(copy))))
    if isinstance(copy, dict) and draw(st.integers(0, 7)) == 7:
        copy[str(draw(st.sampled_from(AWKWARD)))] = copy.pop(key)
    else:
        copy[key] = draw(spoilt(copy[key]))
    return copy


@st.composite
def damaged(draw, text, pieces):
    """With up to three of the pieces put in, perhaps in place of a few characters."""
    for piece in draw(st.lists(st.sampled_from(pieces), max_size=3)):
        lines = [at + 1 for at, character in enumerate(text) if character == "\n"]
        at = draw(st.integers(0, len(text)) | st.sampled_from([0, *lines]))
        text = text[:at] + piece + text[at + draw(st.sampled_from([0, 0, 1, 3, 8])) :]
    return text
