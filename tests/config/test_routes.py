"""Which services may share a port, in the file and as resources."""

import json
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebbtide import config
from ebbtide.app.port_users import PortUsers
from ebbtide.model.route import ANY, Route
from ebbtide.proxy.router import Router
from ebbtide.proxy.wire import HeaderFields
from tests.support.fuzzing import examples


def parse(**pools):
    common = {"kind": "service", "run": "x", "max_replicas": 1}
    text = json.dumps({"pools": {name: common | keys for name, keys in pools.items()}})
    return config.parse(text, Path("f")).pools


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"route": {"host": "A.example"}},
            "pool 'b' cannot share port 8080 with pool a: both take",
        ),
        (
            {"route": {"path": "/v1"}},
            "narrower by its path, the other by its host; give this one a",
        ),
        ({"tls": {"cert_file": "c"}}, "their 'tls' differs"),
        ({"route": {"host": "b.example:80"}}, "without a port"),
        ({"route": {"path": "/v1/*"}}, "must be a path such as /v1"),
        ({"route": {"headers": {"a": "1", "A": "2"}}}, "names a header twice"),
        ({"route": {"model": [*map(str, range(1001))]}}, "over 1000 combinations"),
        ({"affinity": {"header": "a", "cookie": "b"}}, "write exactly one"),
        ({"readiness_probe": {"tcp": True, "service": "s"}}, "add 'grpc: true'"),
    ],
)
def test_what_is_refused(keys, message):
    with pytest.raises(config.ConfigError, match=message):
        parse(a={"route": {"host": "a.example"}}, b=keys)


HOSTS = {ANY: {"a.x", "b.x", "a.b.x", "y"}, "*.x": {"a.x", "b.x", "a.b.x"}, "a.x": {"a.x"}}
HOSTS["*.b.x"] = {"a.b.x"}
PATHS = {ANY: {"/", "/a", "/ab", "/a/b"}, "/a": {"/a", "/a/b"}, "/ab": {"/ab"}, "/a/b": {"/a/b"}}
VALUES = {ANY: {None, "1", "2"}, "*": {"1", "2"}, "1": {"1"}, "2": {"2"}}
MODELS = {ANY: {"m", "n", "other"}, "m": {"m"}, "n": {"n"}}


def some_of(table):
    return st.none() | st.lists(
        st.sampled_from(sorted(table.keys() - {ANY})), min_size=1, max_size=2
    )


ROUTES = st.builds(
    Route,
    host=some_of(HOSTS),
    path=some_of(PATHS),
    model=some_of(MODELS),
    headers=st.dictionaries(st.sampled_from("pq"), st.sampled_from("*12")),
)


def requests_of(route):
    """For each combination of the route's lists, the requests that it matches."""
    headers = [VALUES[route.headers.get(name, ANY)] for name in "pq"]
    return [
        frozenset(product(HOSTS[host], PATHS[path], MODELS[model], *headers))
        for host, path, model in product(route.hosts, route.paths, route.models)
    ]


@examples(200)
@given(ROUTES, ROUTES)
def test_routes_are_refused_exactly_when_ambiguous_and_otherwise_the_narrower_wins(first, second):
    pairs = product(requests_of(first), requests_of(second))
    is_ambiguous = any(a & b and not (a < b or b < a) for a, b in pairs)
    assert bool(first.ambiguity(second)) == bool(second.ambiguity(first)) == is_ambiguous
    if is_ambiguous:
        return
    routes = {"first": first, "second": second}
    router, expected = Router(routes), {}
    sets = [(each, name) for name, route in routes.items() for each in requests_of(route)]
    for requests, name in sorted(sets, key=lambda pair: -len(pair[0])):
        expected |= dict.fromkeys(requests, name)
    for request in requests_of(Route())[0]:
        host, path, model, *values = request
        given_ = [(n, v.encode()) for n, v in zip((b"p", b"q"), values, strict=True) if v]
        matches = router.match(host.encode(), path, HeaderFields(given_, of_request=True))
        found = (each.get(model, each.get(ANY)) for each in matches)
        assert next(filter(None, found), None) == expected.get(request)


def test_a_resource_takes_no_route_that_is_in_use_and_no_other_teams_requests():
    def pool(name, team, **route):
        spec = parse(**{name: {"route": route}})[name]
        return replace(spec, settings=spec.settings.model_copy(update={"team": team}))

    running = pool("old", "vision", host="a")
    users = PortUsers([running], {})
    assert "both take the same requests" in users.admit(pool("copy", "vision", host="a"))
    assert "in use by pool old" in users.admit(pool("thief", "speech", host="a", path="/x"))
    assert users.admit(pool("api", "vision", host="a", path="/x")) is None
    assert "with pool api" in users.admit(pool("again", "vision", host="a", path="/x"))
    assert users.admit(running) is None
    assert "in use by pool own" in PortUsers([running], {"own": pool("own", None)}).admit(running)
