import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebbtide.kube.resources import DEPLOYMENTS, NODES, PODS
from ebbtide.kube.selector import Selector, has_fields
from ebbtide.model.errors import BadInput

LABELS = {"app": "web", "example.com/tier": "gpu", "n": "5", "empty": ""}


@pytest.mark.parametrize(
    ("text", "canonical", "matches"),
    [
        ("  ", "", True),
        ("app == web", "app=web", True),
        ("app!=web", "app!=web", False),
        ("other!=web", "other!=web", True),
        ("example.com/tier in(gpu, cpu),app", "app,example.com/tier in (cpu,gpu)", True),
        ("app notin (web)", "app!=web", False),
        ("other notin (a,b)", "other notin (a,b)", True),
        ("! app", "!app", False),
        ("empty=", "empty=", True),
        ("other=", "other=", False),
        ("empty in ()", "empty=", True),
        ("n>4,n<10", "n>4,n<10", True),
        ("app>4", "app>4", False),
        ("app=web,app=db", "app=db,app=web", False),
    ],
)
def test_selectors(text, canonical, matches):
    selector = Selector.parse(text)
    assert (str(selector), selector.matches(LABELS)) == (canonical, matches)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        *((text, "must be a label selector") for text in ("a,", "=b", "a b", "a in (b", "!a=b")),
        ("app: web", "must be a label selector"),
        ("a/b/c=d", "has the label 'a/b/c'"),
        ("a=-b", "has the value '-b'"),
        ("a in (b c)", "has the value 'b c'"),
        ("a=" + "b" * 64, "up to 63"),
        ("a>b", "write a whole number"),
        ("a," * 5000, "is too long"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_selectors(text, problem):
    with pytest.raises(ValueError, match=problem):
        Selector.parse(text)


@given(st.lists(st.sampled_from([*"ab1!=<>(), /", " in ", " notin "]), max_size=9).map("".join))
def test_what_parses_survives_printing(text):
    try:
        selector = Selector.parse(text)
    except ValueError:
        return
    assert Selector.parse(str(selector)) == selector


def test_every_spelling_gives_one_value():
    expressions = [
        {"key": "b", "operator": "NotIn", "values": ["y", "x"]},
        {"key": "c", "operator": "DoesNotExist"},
    ]
    spec = {"matchLabels": {"a": "1"}, "matchExpressions": expressions}
    assert {Selector.from_spec(spec)} == {Selector.parse("!c,b notin (x,y),a=1")}
    assert Selector.of({"b": "2", "a": "1"}) == Selector.parse("a=1,b=2")
    assert Selector.from_spec({}) == Selector()
    with pytest.raises(ValueError, match="In or NotIn with values"):
        Selector.from_spec({"matchExpressions": [{"key": "a", "operator": "In"}]})


@pytest.mark.parametrize(
    ("fields", "matches"),
    [
        (None, True),
        ("metadata.name=a,status.phase!=Failed", True),
        ("metadata.name==a,status.phase=Failed", False),
        ("spec.nodeName=", True),
        ("spec.nodeName!=", False),
        ("spec.hostNetwork=true,spec.unschedulable=false", True),
    ],
)
def test_fields(fields, matches):
    item = {
        "metadata": {"name": "a"},
        "spec": {"hostNetwork": True},
        "status": {"phase": "Running"},
    }
    assert has_fields(item, fields) == matches


def test_paths():
    assert PODS.path() == "/api/v1/pods"
    assert PODS.path("n", "a/b?c") == "/api/v1/namespaces/n/pods/a%2Fb%3Fc"
    assert DEPLOYMENTS.path("n", "a", "scale") == "/apis/apps/v1/namespaces/n/deployments/a/scale"
    assert NODES.path("n", "a") == "/api/v1/nodes/a"
    for namespace, name in [("n", ""), ("n", ".."), ("", None), (None, "a")]:
        with pytest.raises(BadInput):
            PODS.path(namespace, name)


def test_validation_does_not_import_the_client():
    code = "import sys, ebbtide.kube.selector; sys.exit('aiohttp' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
