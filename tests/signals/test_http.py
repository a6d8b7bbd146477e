"""The `http` rule, and the client that it shares with other rules."""

import gzip
import threading

import pytest
from yarl import URL

from ebbtide.model.reading import Value
from ebbtide.signals._common.http import MAX_REPLY, _proxy
from tests.signals.scaling import scaled
from tests.signals.sources import error_in, imported, reading_of, server_tls
from tests.support.servers import Web

STATS = {
    "queues": [{"name": "mail", "depth": 3, "id": 1}, {"name": "a.b", "depth": 4.5, "id": 2}],
    "by.name": {"mail": "2k", "sms": "500m"},
    "running": 2,
    "idle": [],
    "odd": {"null": None, "flag": True, "word": "many", "unknown": -1, "nan": float("nan")},
}
METRICS = """\
# TYPE jobs gauge
jobs{queue="mail",state="waiting"} 3
jobs{queue="mail",state="running"} 2 1700000000000\r
jobs{queue="a \\"b\\", c}",state="waiting"} 1e1
jobs_total 100
lag NaN
broken{a="1"} many
"""


@pytest.fixture
def web():
    with Web() as server:
        yield server


@pytest.fixture
def read(web, tmp_path):
    return lambda **keys: reading_of(tmp_path, {"type": "http", "url": web.url, **keys})


async def test_it_scales_a_pool_and_keeps_it_through_an_outage(web, tmp_path):
    web.say({"waiting": 6, "running": 4})
    rule = {"type": "http", "url": web.url, "field": ["waiting", "running"], "target": 5}
    async with scaled(tmp_path, {**rule, "interval": "20ms"}) as pool:
        await pool.reaches(2)
        web.stop()
        await pool.keeps(2, "Connection refused")
        web.say("warming up", 503)
        web.start()
        await pool.keeps(2, "HTTP 503: warming up")
        web.say({"waiting": 0, "running": 0})
        await pool.reaches(0)


async def test_a_reply_that_never_ends_is_given_up_and_asked_for_again(web, tmp_path):

    released = threading.Event()

    def stalled(_, respond):
        respond("200 OK", [])
        yield b"1"
        released.wait()

    web.reply = stalled
    rule = {"type": "http", "url": web.url, "target": 1, "interval": "20ms", "timeout": "300ms"}
    try:
        async with scaled(tmp_path, rule) as pool:
            await pool.keeps(0, "no answer within 300ms")
            web.say("2\n")
            await pool.reaches(2)
    finally:
        released.set()


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("queues.0.depth", 3),
        ("queues.*.depth", 7.5),
        ("queues[name=a.b].depth", 4.5),
        ("queues[id=1].depth", 3),
        ("queues.#", 2),
        ("idle.#", 0),
        (r"by\.name.*", 2000.5),
    ],
)
async def test_a_path_finds_numbers(web, read, field, value):
    web.say(STATS)
    assert await read(field=field) == Value(value)


@pytest.mark.parametrize(
    ("metric", "value"),
    [
        ("jobs", 15),
        ('jobs{queue="mail"}', 5),
        ("jobs{ queue = 'mail', state!=\"running\", }", 3),
        ('jobs{state=~"wait.*",queue!~"m.*",absent=""}', 10),
        (r'jobs{queue="a \"b\", c}"}', 10),
        (["jobs_total", "jobs"], 115),
    ],
)
async def test_a_selector_sums_its_series(web, read, metric, value):
    web.say(METRICS)
    assert await read(metric=metric) == Value(value)


@pytest.mark.parametrize(
    ("body", "keys", "cause"),
    [
        (STATS, {"field": "runing"}, "did you mean 'running'?"),
        (STATS, {"field": "queues.2.depth"}, "a list of 2"),
        (STATS, {"field": "queues[name=sms].depth"}, "nothing in the reply matches"),
        (STATS, {"field": "idle.*"}, "nothing in the reply matches"),
        (STATS, {"field": "queues"}, "is a list, not a number"),
        (STATS, {"field": "odd.null"}, "is null"),
        (STATS, {"field": "odd.null.#"}, "leads into null"),
        (STATS, {"field": "odd.flag"}, "is true"),
        (STATS, {"field": "odd.word"}, "is 'many'"),
        (STATS, {"field": "odd.nan"}, "is NaN"),
        (STATS, {"field": ["running", "odd.unknown"]}, "is -1"),
        (STATS, {}, "no 'field' or 'metric'"),
        ("", {"field": "a"}, "is empty"),
        ("<html>Log in</html>", {"field": "a"}, "is not JSON"),
        pytest.param("[" * 100_000, {"field": "a"}, "is not JSON", id="deep"),
        (METRICS, {"metric": "job"}, "no series has that name"),
        (METRICS, {"metric": 'jobs{queue="sms"}'}, "no series has those labels"),
        (METRICS, {"metric": "lag"}, "is NaN"),
        (METRICS, {"metric": "broken"}, "not in Prometheus's format"),
    ],
)
async def test_what_is_not_a_number_is_never_zero(web, read, body, keys, cause):
    web.say(body)
    assert cause in (await read(**keys)).cause


async def test_a_reply_that_is_cut_short_or_too_large_is_refused(web, read):
    def cut(_, respond):
        respond("200 OK", [("Content-Length", "3")])
        return [b"1"]

    web.reply = cut
    assert "cut short" in (await read()).cause
    web.say(gzip.compress(b" " * MAX_REPLY + b"1", 1), **{"Content-Encoding": "gzip"})
    assert "larger than 16 MiB" in (await read()).cause


async def test_each_login_is_sent(web, read):
    web.say("1")
    url = web.url.replace("//", "//me:p%40ss@")
    await read(url=url)
    await read(url=url, password="ö:/")
    await read(token="abc", headers={"X-Scope-OrgID": "shop"})
    first, second, third = (request.authorization for request in web.requests)
    assert (first.username, first.password, second.password) == ("me", "p@ss", "ö:/")
    assert (third.token, web.requests[2].headers["X-Scope-OrgID"]) == ("abc", "shop")
    web.say("", 401)
    cause = (await read(url=f"{url}/?key=hunter22")).cause
    assert cause == f"127.0.0.1:{web.port} answered HTTP 401; check the credentials"


async def test_credentials_follow_a_redirect_only_to_the_same_server(web, read):
    keys = {"token": "abc", "headers": {"X-Key": "def"}}
    with Web() as other:
        other.say("7")
        web.say("", 302, Location=other.url)
        assert await read(**keys) == Value(7)
    assert not {"Authorization", "X-Key"} & dict(other.requests[0].headers).keys()
    web.say("", 307, Location="/again")
    assert "more than 5 redirects" in (await read(**keys)).cause
    assert web.requests[-1].headers["X-Key"] == "def"


async def test_a_proxy_is_used_for_other_hosts(web, read, monkeypatch):
    monkeypatch.setenv("http_proxy", web.url)
    monkeypatch.setenv("no_proxy", "")
    web.say("4")
    assert await read(url="http://stats.test/depth") == Value(4)
    assert web.requests[0].host == "stats.test"


@pytest.mark.parametrize(
    ("url", "exempt"),
    [
        ("http://127.0.0.2:8080", ""),
        ("http://192.0.2.7:8080", "192.0.2.0/24"),
        ("http://stats.test/depth", "stats.test:80"),
    ],
)
def test_loopback_and_what_no_proxy_covers_get_no_proxy(url, exempt, monkeypatch):
    monkeypatch.setenv("http_proxy", "proxy.test:3128")
    monkeypatch.setenv("no_proxy", exempt)
    assert _proxy(URL(url)) is None


async def test_tls_checks_both_sides(read, certificate):
    server, (cert, key) = certificate("server"), certificate("client")
    mutual = {"ca_file": server[0], "cert_file": cert, "key_file": key}
    with Web(tls=server_tls(*server, cert)) as secure:
        secure.say("3")
        assert await read(url=secure.url, tls=mutual) == Value(3)
        assert await read(
            url=secure.url, tls={**mutual, "ca_file": cert, "verify": False}
        ) == Value(3)
        for tls, cause in [
            ({**mutual, "ca_file": cert}, "is not trusted: self"),
            ({"ca_file": server[0]}, f"127.0.0.1:{secure.port}"),
            ({**mutual, "key_file": server[1]}, "not a PEM pair"),
            ({"ca_file": key}, "holds no certificate"),
        ]:
            assert cause in (await read(url=secure.url, tls=tls)).cause
        secure.say("", 302, Location=secure.url.replace("https", "http"))
        assert "not https://" in (await read(url=secure.url, tls=mutual)).cause


async def test_a_token_in_a_file_rotates(web, tmp_path):
    web.say("1")
    (tmp_path / "token").write_text("first\n")
    rule = {"type": "http", "url": web.url, "token": {"file": "token"}, "target": 1}
    async with scaled(tmp_path, {**rule, "interval": "20ms"}) as pool:
        await pool.reaches(1)
        (tmp_path / "token").write_text("second\n")
        await pool.until(lambda _: web.requests[-1].authorization.token == "second")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"url": "stats:80"}, "is not an HTTP URL"),
        ({"field": "a..b"}, "is not a path"),
        ({"field": "a[0]"}, "is not a path"),
        ({"metric": "sum(jobs)"}, "is not a selector"),
        ({"metric": 'jobs{a=~"("}'}, "wrong escape or pattern"),
        ({"field": "a", "metric": "b"}, "keep one"),
        ({"token": "a", "username": "b"}, "several logins"),
        ({"token": "a\r\nHost: b"}, "line breaks"),
        ({"headers": {"a b": "c"}}, "not a header's name"),
        ({"tls": {"verify": False}}, "would not be used"),
    ],
)
def test_a_wrong_rule_is_refused(keys, message):
    assert message in error_in({"type": "http", "url": "http://stats", **keys})


API = {"url": "https://stats/v1", "valueLocation": "a.b", "targetValue": "8"}
KEY = "${VAULT_APIKEY:-unset.invalid}"


@pytest.mark.parametrize(
    ("metadata", "parameters", "keys"),
    [
        ({"timeout": "1500"}, [], {"field": "a.b", "target": 8, "timeout": "1500ms"}),
        ({"valueLocation": 'q.#(name=="mail").jobs.#'}, [], {"field": "q[name=mail].jobs.#"}),
        ({"format": "prometheus", "valueLocation": 'a{b="c"}'}, [], {"metric": 'a{b="c"}'}),
        ({"authMode": "apiKey"}, ["apiKey"], {"headers": {"X-API-KEY": KEY}}),
        (
            {"authMode": "apiKey", "method": "query", "keyParamName": "k"},
            ["apiKey"],
            {"url": f"https://stats/v1?k={KEY}"},
        ),
        ({}, ["authMode", "token"], {"token": "${VAULT_TOKEN:-unset.invalid}"}),
        ({"unsafeSsl": "true"}, [], {"tls": {"verify": False}}),
    ],
)
def test_kedas_trigger_is_imported(tmp_path, metadata, parameters, keys):
    result = imported(tmp_path, "metrics-api", {**API, **metadata}, *parameters)
    assert {key: result.rule.get(key) for key in keys} == keys
    assert "ignored" not in result.said


@pytest.mark.parametrize(
    ("metadata", "named"),
    [
        ({"format": "xml"}, "'xml'"),
        ({"valueLocation": "a.#.b|@sum"}, "GJSON"),
        ({"valueLocation": "a.#(b>1).c"}, "GJSON"),
        ({"aggregateFromKubeServiceEndpoints": "true"}, "each pod"),
        ({"authMode": "oauth"}, "OAuth"),
    ],
)
def test_what_cannot_be_imported_is_named(tmp_path, metadata, named):
    result = imported(tmp_path, "metrics-api", {**API, **metadata})
    assert result.rule["type"] == "command"
    assert named in result.said
