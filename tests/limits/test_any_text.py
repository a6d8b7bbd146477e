"""Whatever the text, each small parser gives a sound value or its own kind of error."""

import contextlib
import io
import json
import math
import re

import pytest
from click.testing import CliRunner
from hypothesis import example, given
from hypothesis import strategies as st

from ebbtide.cli import _sweep, _sweep_file
from ebbtide.cli.place import place
from ebbtide.kube.quantity import parse_quantity
from ebbtide.kube.selector import Selector
from ebbtide.model import units
from ebbtide.model.address import Address
from ebbtide.model.cron import CronRule
from ebbtide.model.devices import parse_addresses
from ebbtide.model.errors import BadInput, EbbtideError
from ebbtide.model.trigger import Unsupported
from ebbtide.scaling.schedule import bounds_at
from ebbtide.signals import replies
from ebbtide.signals.formula import expr_lang
from ebbtide.signals.formula.expression import parse
from ebbtide.signals.object_storage.glob import Glob
from tests.config.files import imports_or_is_refused
from tests.config.test_import_knative import DESCHEDULER, SCHEDULER
from tests.support.fuzzing import damaged, examples, spoilt

ODD = ["", " ", "\0", "\n", "\ud800", "é", "\u00b2", "\u0663", "\\", "9" * 5000]


def texts(*pieces, most=8):
    made = st.lists(st.sampled_from([*pieces, *pieces, *ODD]), max_size=most).map("".join)
    return made | st.text(max_size=20)


AMOUNTS = texts(*"0159.-+esmhdkgKMGEb", "ms", "Gi", "e308", "e-999", "nan", "inf", "_", most=5)


@examples(25)
@given(AMOUNTS | st.floats() | st.integers() | st.none() | st.booleans())
def test_durations_counts_and_quantities(value):
    for parser, most in (
        (units.parse_duration, units.MAX_SECONDS),
        (units.parse_mebibytes, units.MAX_MEBIBYTES),
        (units.parse_count, units.MAX_COUNT),
        (units.parse_number, math.inf),
        (parse_quantity, math.inf),
    ):
        try:
            amount = parser(value)
        except ValueError as error:
            assert re.match("must be|cannot be|is too", str(error))
        else:
            assert 0 <= amount <= most and math.isfinite(amount)


@examples(25)
@given(texts(*"a1.:[]@/%#", "::1", "8080", "99999", "127.0.0.1"))
def test_addresses(text):
    with contextlib.suppress(ValueError):
        assert 0 <= Address.parse(text).port < 2**16


FIELDS = st.sampled_from(["*", "*", "0", "1", "2", "29", "31"]) | texts(
    *"*,-/#?lw0127", "12", "31", "59", "mon", "fri", "feb", most=4
)


@examples(25)
@given(
    st.lists(st.tuples(st.integers(0, 4), FIELDS), max_size=3),
    st.sampled_from(["UTC", "Europe/Berlin", "Australia/Lord_Howe", "Pacific/Apia"]),
    st.integers(10**9, 2**32),
)
def test_a_schedule_that_is_accepted_can_be_followed(fields, timezone, now):
    start = " ".join({**dict(enumerate("09***")), **dict(fields)}.values())
    try:
        rule = CronRule(
            type="cron", start=start, end="7 7 * * *", timezone=timezone, min_replicas=1
        )
    except ValueError as error:
        assert re.search("five fields|not a cron|never fires|the same|unicode", str(error))
    else:
        assert bounds_at(0, 1, [rule], now).until > now


@examples(25)
@given(texts(*"ab/*?[]!^-{},.", "**", "[b-a]", "&&", "[[:a:]]"), texts(*"ab/."))
@pytest.mark.filterwarnings("error")
def test_globs(pattern, name):
    try:
        glob = Glob(pattern)
    except ValueError as error:
        assert str(error).startswith("has ")
    else:
        assert not glob.matches(name) or name.startswith(glob.start)


@examples(25)
@given(texts(*"ab1!=<>(),/.-", " in ", " notin "))
def test_label_selectors(text):
    with contextlib.suppress(ValueError):
        selector = Selector.parse(text)
        assert selector.matches({"a": "1", "b": "x"}) in (True, False)


DOCUMENT = {"a": [{"a": "1", "b": 2}, [3], None, "5m"], "b": {"a": 10**400}, "c": [1e308] * 2}


@examples(25)
@given(texts(*"ab01.*#[]=", "[a=1]", "a.", ".4"))
@example("a." + "9" * 5000)
@example("c.*")
def test_json_paths(text):
    try:
        path = replies.JsonPath(text)
    except ValueError:
        return
    with contextlib.suppress(EbbtideError):
        assert 0 <= path.total(DOCUMENT) < math.inf


METRICS = '# TYPE a gauge\na{b="c",d="e\\n"} 1 1700000000\na{b="f"} 2e3\na 3\n'


@pytest.mark.filterwarnings("ignore:Possible:FutureWarning")  # Python's advice on a pattern.
@example("a", "a 1 " + "9" * 400)
@examples(25)
@given(
    damaged('a{b=~"c|f", d!="g"}', [*"{}\"'=~!,()[*\\", "[[", "{9999999999}", *ODD]),
    damaged(METRICS, [*'{}",=# ', "NaN", "+Inf", "-1", *ODD]),
)
def test_prometheus_selectors_and_pages(text, page):
    try:
        selector = replies.MetricSelector(text)
    except ValueError:
        return
    with contextlib.suppress(EbbtideError):
        assert 0 <= selector.total(page) < math.inf


@examples(25)
@given(
    damaged(
        "count([a, b], {# > 1}) + mean([a, $env['b-c']]) * float(a > 1 ? 2 : 0)",
        [*"()[]{}#,'\"?:-", "sum([", "count([", *ODD],
    )
)
def test_kedas_formulas(text):
    with contextlib.suppress(Unsupported):
        parse(expr_lang.translated(text))


@examples(25)
@given(damaged('{"name": "gpu", "addresses": ["0", 1]}', [*'[]{}",', "null", *ODD]))
def test_discovery_scripts_output(text):
    with contextlib.suppress(BadInput):
        assert all(isinstance(each, str) for each in parse_addresses("gpu", text))


_SWEPT = [*'[]{}",;\t\r#', "null", "\ufeff", "[" * 400, *ODD]


@examples(25)
@given(damaged('title\na,b\n1,"2"\n3,4\n', _SWEPT) | damaged('{"a": [1.0]}\n{"a": "b"}', _SWEPT))
def test_sweeps(text):
    file = io.BytesIO(text.encode(errors="surrogatepass"))
    file.name = "sweep"
    with contextlib.suppress(BadInput):
        sweep = _sweep_file.read(file, {"a"})
        _sweep.check(["echo", "{a}"], [], set(sweep.columns))
        assert all(isinstance(_sweep.fill("{a}", row), str) for row in sweep.rows())


@examples(25)
@given(st.data())
def test_knatives_config_maps(tmp_path_factory, data):
    plugins = {key: json.loads(text) for key, text in SCHEDULER["data"].items()}
    within = {key: json.dumps(value) for key, value in data.draw(spoilt(plugins)).items()}
    scheduler = data.draw(st.just({**SCHEDULER, "data": within}) | spoilt(SCHEDULER))
    path = tmp_path_factory.getbasetemp() / "knative.yaml"
    path.write_text(f"{json.dumps(scheduler)}\n---\n{json.dumps(DESCHEDULER)}")
    imports_or_is_refused(path)


SCENARIO = {
    "scheduler": {"priorities": [{"name": "EvenPodSpread", "weight": 2, "args": {"MaxSkew": 1}}]},
    "workers": [
        {"name": "a", "ordinal": 0, "node": "n", "zone": "y", "capacity": 4, "schedulable": True},
        {"name": "b", "zone": "z", "capacity": 4},
    ],
    "tenants": [{"name": "t", "vreplicas": 5, "placed": {"a": 1}}],
}


@examples(25)
@given(spoilt(SCENARIO | {"scheduler": "spread"}) | spoilt(SCENARIO))
def test_placements(scenario):
    done = CliRunner().invoke(place, ["-"], input=json.dumps(scenario))
    if done.exception:
        assert isinstance(done.exception, BadInput), repr(done.exception)
        assert "report this bug" not in str(done.exception)
    else:
        assert "placed" in json.loads(done.stdout)
