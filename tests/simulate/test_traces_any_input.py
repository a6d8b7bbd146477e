"""Whatever the file, the reader gives a sound trace or a sentence."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebbtide.model.errors import BadInput
from ebbtide.simulate.traces import Hints, arrivals, read
from tests.simulate.test_traces import AGENT, COUNTS, SAME, UNCLEAR, log, reply
from tests.support.fuzzing import examples

pytestmark = pytest.mark.filterwarnings("error")

FILES = [
    *(data for data in SAME.values() if isinstance(data, str)),
    *COUNTS.values(),
    *(case[0] for case in UNCLEAR),
    log(AGENT + " {d:.3f}"),
    log(" {ms}000"),
    reply(({}, [1, 2, 3]), ({"pod": "a"}, [1, 2])),
    reply(({"__name__": "a_total"}, [1, 2, 3])),
]
PIECES = [
    *',;|\t\n"#[]{}:.-/ 019\0',
    *("", "nan", "inf", "1e308", "1e-320", "9" * 30, "null", "true", "\u00b2", "\u0663", "\\ud800"),
    *("time", "count", "period", "duration", "qps", "0001-01-01", "9999-12-31T23:59-23:59", "ms"),
]
EDITS = st.lists(
    st.tuples(st.integers(0, 400), st.integers(0, 12), st.sampled_from(PIECES)), max_size=4
)
HINTS = st.builds(
    Hints,
    columns=st.sampled_from(
        [{}] * 6
        + [{role: "2"} for role in ("time", "duration", "count", "rate", "total", "period")]
    ),
    time_format=st.sampled_from([None] * 8 + ["ms", "h", "excel", "day-first", "%H:%M", "%d%d"]),
    decimal=st.sampled_from([None, None, ",", "."]),
    period=st.sampled_from([None] * 4 + [0.0, 60.0]),
    service_time=st.sampled_from([1.0, None]),
)


@examples(200)
@given(st.sampled_from(FILES), EDITS, HINTS)
def test_a_damaged_file(text, edits, hints):
    for at, length, piece in edits:
        at %= len(text) + 1
        text = text[:at] + piece + text[at + length :]
    check(text.encode(), hints)


@given(st.binary(max_size=60))
def test_any_bytes(data):
    check(data, Hints(service_time=1))


def check(data, hints):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrivals, "MAX_REQUESTS", 10_000)
        try:
            trace = read(io.BytesIO(data), "t", hints)
        except BadInput:
            return
    assert len(trace.arrivals) == len(trace.durations) > 0
    assert np.all(np.diff(trace.arrivals, prepend=0, append=trace.span) >= 0)
    assert np.all(np.isfinite(trace.durations) & (trace.durations >= 0))
