import contextlib
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebbtide.control.plan import plan
from ebbtide.model.reading import UNREAD, Unavailable, Value
from ebbtide.signals.formula import FormulaRule
from ebbtide.signals.formula.expression import parse
from tests.config.files import errors, loaded, rules
from tests.signals.scaling import scaled

READINGS = {"a": Value(6), "b": Value(3), "my-queue": Value(1), "down": Unavailable("no answer")}


def derive(expression, readings=READINGS):
    return FormulaRule(type="formula", expression=expression).derive(readings)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("max(a, b) / 2", 3),
        ("a / 4", 1.5),
        ("1 + a * b - 4 / 2", 17),
        ("a-b-1", 2),
        ("b - a", 0),
        ("-(b - a) % 2", 1),
        ("(a > b) * 5 + (a == b)", 5),
        ("a >= 6 && b != 3 || !0", 1),
        ("not a < b and b", 1),
        ("a < b ? 1 : b < 4 ? 2 : 3", 2),
        ("min(a, b, 4) + abs(-1) + ceil(.1) + floor(1.9e0)", 6),
        ("'my-queue' + \"a\"", 7),
        ("0.1 + 0.2", 0.3),
        ("ceil(1.1 / 0.1)", 11),
        ("a > 0 ? a : down", 6),
        ("a or down", 1),
        ("+".join(["b"] * 900), 2700),
    ],
    ids=lambda value: str(value)[:40],
)
def test_values(expression, value):
    assert derive(expression) == Value(value)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("max(a, down)", "it needs rule down"),
        ("down * 0", "it needs rule down"),
        ("a / (b - 3)", "it divides by zero"),
        ("a % 0", "it divides by zero"),
        ("1e308 * a * 0", "its value is too large"),
    ],
)
def test_no_answer_is_never_zero(expression, cause):
    assert derive(expression) == Unavailable(cause)


def test_the_wait_for_a_first_read_is_no_failure():
    assert derive("a", {"a": UNREAD}) is UNREAD


def formula(expression, *others):
    source = "{type: event, name: a}"
    return rules(f'{{type: formula, expression: "{expression}", target: 1}}', source, *others)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (formula("a +"), "'expression' ends where it needs a number, a rule's name or '('"),
        (formula("a ** 2"), "has '*' at column 4 where it needs a number"),
        (formula("a.real"), "has '.' at column 2 where it needs an operator"),
        (formula("__import__('os')"), "has an unknown function '__import__'"),
        (formula("1 < a < 3"), "two comparisons in a row"),
        (formula("abs(a, 1)"), "gives abs several values"),
        (formula("a + 1e999"), "too large at column 5"),
        (formula("(" * 33 + "a" + ")" * 33), "nested more than 32 deep"),
        (formula("a" * 2001), "longer than 2000 characters"),
        (formula("aa"), "reads 'aa', and no rule with a reading has that name; did you mean 'a'?"),
        (formula("a + formula"), "reads itself: 'formula' reads 'formula'"),
        (formula("a-2", "{type: event, name: a-2}"), "may mean the rule a-2 or a subtraction"),
        (formula("a", "{type: event, name: b}"), "8:9: this event rule has no 'target'; add it"),
        (formula("a + b", "{type: event, name: b, add_holds: true}"), "no effect without 'target'"),
    ],
    ids=lambda value: value[-30:],
)
def test_mistakes(text, expected):
    [error] = errors(text)
    assert expected in error


PIECES = [*"ab()+-*/%<>?:,!'\" .e1", "min(", "abs(", "==", "and ", "not ", "1e308", "0", "\n", "é"]


@given(st.text() | st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_any_text_is_refused_or_gives_a_reading(text):
    with contextlib.suppress(ValueError):
        names = parse(text).names
        reading = derive(text, dict.fromkeys(names, Value(1e200)))
        assert isinstance(reading, Unavailable) or 0 <= reading.value < math.inf


def _grow(inner):
    pairs = st.tuples(inner, st.sampled_from(["+", "-", "*", " + -"]), inner).map("".join)
    calls = st.tuples(st.sampled_from(["min", "max"]), inner, inner)
    compared = st.tuples(inner, st.sampled_from(["<", ">=", "=="]), inner)
    return pairs | calls.map("%s(%s, %s)".__mod__) | compared.map("(%s %s %s)".__mod__)


@given(st.recursive(st.sampled_from(["a", "b", "2", "7"]), _grow, max_leaves=12))
def test_it_agrees_with_python_where_they_share_a_syntax(text):
    assert parse(text).evaluate({"a": 6.0, "b": 3.0}.get) == eval(text, {"a": 6, "b": 3})


def test_a_rule_that_only_supplies_a_value_may_have_a_threshold_and_a_fallback():
    pools = loaded(formula("a + b", "{type: event, name: b, activation: 1, fallback: 0}")).pools
    for value, count in [("1", 1), ("2", 3), ("unavailable", 1)]:
        assert plan(pools, ["a=1", f"b={value}"], 3, 0)["web"].desired == count


def test_plan_works_it_out_unless_it_is_given():
    pools = loaded(formula("half", '{type: formula, name: half, expression: "a / 2"}')).pools
    assert plan(pools, ["a=4"], 0, 0)["web"].desired == 2
    assert plan(pools, ["a=4", "half=1"], 0, 0)["web"].desired == 1
    assert plan(pools, ["a=unavailable"], 3, 0)["web"].desired == 3


@pytest.mark.parametrize(
    ("keys", "count"),
    [
        ("type: external, address: 's:1'", 0),
        ("type: external, address: 's:1', target: 2", 10),
        ("type: node_based", 0),
        ("type: node_based, replicas_per_node: 0.5", 10),
    ],
)
def test_a_rule_with_a_target_by_default_only_supplies_a_value_too(keys, count):
    text = rules(f"{{name: a, {keys}}}", "{type: formula, expression: a, target: 10}")
    decision = plan(loaded(text).pools, ["a=20"], 0, 0)["web"]
    assert [each.replicas for each in decision.proposals] == [count, 2]


async def test_it_scales_a_pool_and_survives_the_outage_of_a_rule_that_it_reads(tmp_path):
    (count := tmp_path / "count").write_text("4")
    async with scaled(
        tmp_path,
        {"type": "command", "name": "a", "run": "cat count", "interval": "50ms"},
        {"type": "event", "name": "b"},
        {"type": "formula", "expression": "max(a, b) / 2", "target": 1},
    ) as pool:
        await pool.reaches(2)
        assert "Rule a reads 4." in pool.status().reasons
        count.unlink()
        await pool.keeps(2, "it needs rule a")
        count.write_text("0")
        await pool.controller.events.push("b", 6)
        await pool.reaches(3)
