"""Whatever the bytes, there is a `Config` or a `ConfigError`."""

import re

from hypothesis import given
from hypothesis import strategies as st

from ebbtide.config import ConfigError
from tests.config.files import SAMPLE, loaded
from tests.support.fuzzing import examples

TEXT = SAMPLE.read_text(encoding="utf-8")
VALUES = [match.span() for match in re.finditer(r"(?<=: )[^\n,{}\[\]]+", TEXT)]
PIECES = st.sampled_from(
    [
        *"{}[]:,-?#&*!|>'\"%@`\\\t\n ~\0\u00a0\u2028\u201c",
        *("", "${", "${A}", "$${", "<<: ", "*defaults", "&defaults ", "---\n", "%YAML 9.9\n"),
        *("null", "[]", "{}", "[[a]]", "{a: b}", "? ", "!!", '"\\0"', '"\\ud800"', "~nobody9/x"),
        *("-1", "0", "1e999", "1e-999", "9" * 5000, ".nan", "0.3", "__init__/x", "0 0 31 2 *"),
    ]
)


def check(data):
    try:
        config = loaded(data, A="1")
    except ConfigError as error:
        places = [(problem.line, problem.column) for problem in error.problems]
        assert places == sorted(places)
        assert min(min(place) for place in places) >= 1
        assert len(str(error).splitlines()) == len(places)
        assert "cannot be checked" not in str(error)
    else:
        for name, spec in config.pools.items():
            assert loaded(spec.source, A="1").pools[name] == spec


@given(st.binary() | st.text() | st.lists(PIECES).map("".join))
def test_arbitrary_input(data):
    check(data)


@given(st.integers(0, len(TEXT)), st.integers(0, 12), PIECES)
@examples(200)
def test_a_damaged_file(start, length, piece):
    check(TEXT[:start] + piece + TEXT[start + length :])


@given(st.sampled_from(VALUES), PIECES)
@examples(200)
def test_a_wrong_value(span, piece):
    check(TEXT[: span[0]] + piece + TEXT[span[1] :])
