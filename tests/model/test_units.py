import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebbtide.model.units import (
    check_name,
    parse_count,
    parse_duration,
    parse_mebibytes,
    parse_number,
)
from ebbtide.support.text import duration, suggest

PARSERS = [parse_count, parse_number, parse_duration, parse_mebibytes]


@pytest.mark.parametrize(
    ("parse", "value", "expected"),
    [
        (parse_count, " 4 ", 4),
        (parse_count, "4.0", 4),
        (parse_count, "010", 10),
        (parse_count, "1e3", 1000),
        (parse_number, ".5", 0.5),
        (parse_duration, 90, 90),
        (parse_duration, "250ms", 0.25),
        (parse_duration, "1h30m", 5400),
        (parse_duration, "1H 30M", 5400),
        (parse_duration, "1.1h", 3960),
        (parse_duration, "366d", 366 * 86400),
        (parse_mebibytes, "1.5Gi", 1536),
        (parse_mebibytes, "2 GB", 2048),
        (parse_mebibytes, 512, 512),
    ],
)
def test_accepted(parse, value, expected):
    assert parse(value) == expected


@pytest.mark.parametrize(
    ("parse", "value", "cause"),
    [
        (parse_count, "2.5", "whole number"),
        (parse_count, "-1", "negative"),
        (parse_count, "100001", "too large"),
        (parse_number, "1e999", "finite"),
        (parse_number, "-0.1", "negative"),
        (parse_duration, "-5s", "negative"),
        (parse_duration, "1h30", "must be a duration"),
        (parse_duration, "1:30", "must be a duration"),
        (parse_duration, "367d", "too long"),
        (parse_mebibytes, "2000p", "too large"),
    ],
)
def test_refused_with_the_cause(parse, value, cause):
    with pytest.raises(ValueError, match=cause):
        parse(value)


@pytest.mark.parametrize("parse", PARSERS)
@pytest.mark.parametrize(
    "value", [True, None, [1], "", "nan", float("nan"), float("inf"), "1,5", "1_0", "9" * 5000]
)
def test_never_a_number(parse, value):
    with pytest.raises(ValueError, match="must be"):
        parse(value)


@pytest.mark.parametrize("name", ["", ".", "..", "-a", "a/b", "a b", "a\n", "é", "a" * 64])
def test_a_name_is_safe_in_a_path_and_a_url(name):
    with pytest.raises(ValueError, match="1 to 63"):
        check_name(name)


@given(st.floats(0, 365 * 86400))
def test_a_printed_duration_can_be_written_in_the_file(seconds):
    assert parse_duration(duration(seconds)) == pytest.approx(seconds, rel=0.05, abs=0.001)


def test_suggestions():
    assert suggest("LOCL", ["local", "keda"]) == "did you mean 'local'?"
    assert suggest("gpu", ["GPU"]) == "did you mean 'GPU'?"
    assert suggest("x", ["local", "keda"]) == "choose from keda, local"
    assert suggest("x", []) == "there are none"
