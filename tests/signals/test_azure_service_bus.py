"""The `azure_service_bus` rule, with Microsoft's clients against a stand-in."""

import time

import pytest
from azure.servicebus._pyamqp.utils import generate_sas_token
from werkzeug import Request, Response

from ebbtide.control.plan import plan
from ebbtide.model.errors import EbbtideError
from ebbtide.model.reading import Value
from ebbtide.signals.azure_service_bus import administration
from tests.config.test_import_keda import converter, login, trigger
from tests.config.test_import_keda import scaled as scaled_object
from tests.signals.scaling import scaled
from tests.signals.sources import (
    error_in,
    imported,
    leave_the_clouds,
    reading_of,
    server_tls,
    signal_of,
)
from tests.support.clouds import ServiceBus
from tests.support.servers import Web

TYPE = {"type": "azure_service_bus"}


@pytest.fixture(autouse=True)
def no_cloud(monkeypatch, tmp_path):
    leave_the_clouds(monkeypatch, tmp_path)
    # Of Azure's chain of logins, this one asks no metadata address and runs no program.
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "WorkloadIdentityCredential")


@pytest.fixture
def azure(certificate):
    with ServiceBus(certificate("server")) as server:
        yield server


@pytest.fixture
def rule(azure):
    return {**TYPE, "connection_string": azure.connection(), "tls": azure.tls, "timeout": 180}


@pytest.fixture
def read(rule, tmp_path):
    return lambda **keys: reading_of(tmp_path, {**rule, **keys})


async def test_it_scales_a_pool_and_keeps_it_through_an_outage(azure, rule, tmp_path):
    azure.counts["invoices"] = 6
    keys = {**rule, "queue": "invoices", "target": 5, "interval": "100ms"}
    async with scaled(tmp_path, keys) as pool:
        await pool.reaches(2)
        azure.stop()
        await pool.keeps(2, "Connection refused")
        azure.counts["invoices"] = 0
        azure.start()
        await pool.reaches(0)


async def test_names_and_every_page_of_a_pattern_are_summed_once(azure, read, monkeypatch):
    azure.counts = {f"mail-{number}": 1 for number in range(200)} | {"sms": 7, "old-mail-1": 9}
    azure.counts |= {"news/subscriptions/sport": 2, "news/subscriptions/arts": 4}
    assert await read(queue=["sms", "SMS", "mail-1"]) == Value(8)
    assert await read(pattern=r"Mail-\d+", queue=["mail-1", "sms"]) == Value(207)
    assert await read(topic="news", subscription="sport") == Value(2)
    assert await read(topic="news", pattern=".*") == Value(6)
    monkeypatch.setattr(administration, "MAX_ENTITIES", 100)
    assert "more than 100 queues" in (await read(pattern="sms")).cause


async def test_what_is_missing_is_never_zero(azure, read):
    assert "no queue matches" in (await read(pattern=".*")).cause
    azure.counts = {"mail": 1, "uncounted": None}
    for keys, cause in [
        ({"queue": ["mail", "sms"]}, "the queue 'sms': it does not exist"),
        ({"topic": "news", "subscription": "a"}, "the subscription 'a': it does not exist"),
        ({"queue": "uncounted"}, "no count for the queue 'uncounted'"),
        ({"queue": "mail", "tls": None}, "certificate verify failed"),
    ]:
        assert cause in (await read(**keys)).cause


async def test_a_wrong_reply_is_unavailable(azure, read, monkeypatch):
    monkeypatch.setattr(administration, "MAX_REPLY", 2**20)
    for body, status, headers, cause in [
        ("<Error><Detail>Busy</Detail></Error>", 429, {"Content-Type": "text/xml"}, "429: Busy"),
        ("", 307, {"Location": f"{azure.url}/elsewhere"}, "HTTP 307"),
        ("<html>Sign in", 200, {"Content-Type": "text/html"}, "not from Service Bus"),
        ("<entry", 200, {"Content-Type": "application/xml"}, "not from Service Bus"),
        (" " * 2**21, 200, {}, "larger than 1 MiB"),
    ]:
        azure.requests.clear()
        azure.say(body, status, **headers)
        assert cause in (await read(queue="mail")).cause
        assert len(azure.requests) == 1


async def test_each_kind_of_connection_string_logs_in(azure, read, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login controller password its-own\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    azure.counts = {"mail": 3, "sms": 1}
    of_queue = f"{azure.connection('mail')};EntityPath=mail"
    token = generate_sas_token(azure.url, "root", azure.KEY, time.time() + 3600)
    for text in (of_queue, f"endpoint=sb://{azure.host};SharedAccessSignature={token};"):
        assert await read(queue="mail", connection_string=text) == Value(3)
    assert "HTTP 401" in (await read(queue="sms", connection_string=of_queue)).cause
    refused = (await read(queue="mail", connection_string=azure.connection(key="hunter22"))).cause
    assert refused.endswith("has an invalid signature; the login needs the right Manage")
    with pytest.raises(EbbtideError, match="must have an Endpoint") as raised:
        await read(queue="mail", connection_string="SharedAccessKey=hunter22")
    assert "hunter22" not in str(raised.value)


async def test_a_workload_identity_logs_in(azure, certificate, tmp_path, monkeypatch):
    asked = []

    @Request.application
    def tokens(request):
        asked.append((request.path.split("/")[1], request.form["client_id"], request.form["scope"]))
        if request.form["client_assertion"] != "of-the-pod":
            return Response('{"error": "invalid_client"}', 400, content_type="application/json")
        reply = f'{{"access_token": "{azure.TOKEN}", "expires_in": 3600}}'
        return Response(reply, content_type="application/json")

    azure.counts["mail"] = 3
    with Web(tokens, server_tls(*(pair := certificate("entra")))) as entra:
        for name, value in {
            "AZURE_AUTHORITY_HOST": entra.url,
            "AZURE_CLIENT_ID": "own",
            "AZURE_TENANT_ID": "home",
            "AZURE_FEDERATED_TOKEN_FILE": tmp_path / "token",
            "REQUESTS_CA_BUNDLE": pair[0],
        }.items():
            monkeypatch.setenv(name, str(value))
        keys = {**TYPE, "host": azure.host, "queue": "mail", "tls": azure.tls, "timeout": 180}
        (tmp_path / "token").write_text("of-the-pod")
        source = signal_of(tmp_path, keys)
        assert [await source.read(), await source.read()] == [Value(3)] * 2
        await source.close()
        assert await reading_of(tmp_path, {**keys, "client_id": "a", "tenant_id": "b"}) == Value(3)
        scope = "https://servicebus.azure.net//.default"
        assert asked == [("home", "own", scope), ("b", "a", scope)]
        (tmp_path / "token").write_text("expired")
        assert "cannot log in to Azure" in (await reading_of(tmp_path, keys)).cause


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"host": None}, "either 'connection_string' or 'host'"),
        ({"connection_string": "a"}, "either 'connection_string' or 'host'"),
        ({"host": "shop"}, "write NAME.servicebus.windows.net"),
        ({"queue": "a/../b"}, "is not a name in Service Bus"),
        ({"topic": "news"}, "cannot go with 'queue'"),
        ({"subscription": "a"}, "needs 'topic'"),
        ({"pattern": "("}, "is not a regular expression"),
    ],
)
def test_a_wrong_rule_is_refused(keys, message):
    assert message in error_in({**TYPE, "host": "a.servicebus.windows.net", "queue": "a", **keys})


def test_kedas_trigger_is_imported(tmp_path):
    metadata = {"topicName": "news", "subscriptionName": "s-.*", "useRegex": "true"}
    assert imported(tmp_path, "azure-servicebus", metadata, "connection").rule == {
        **TYPE,
        "connection_string": "${VAULT_CONNECTION:-unset.invalid}",
        "topic": "news",
        "pattern": "s-.*",
        "target": 5,
        "interval": "30s",
    }
    largest = imported(tmp_path, "azure-servicebus", {**metadata, "operation": "max"}, "connection")
    assert "only summed" in largest.said


def test_a_pod_identity_becomes_the_controllers(tmp_path):
    metadata = {"namespace": "shop", "queueName": "invoices", "messageCount": "5"}
    result = converter(tmp_path)([scaled_object(trigger("azure-servicebus", metadata))])
    assert result.rule["host"] == "shop.servicebus.windows.net"
    assert "controller's own identity" in result.said and "never wake" not in result.said
    assert plan(result.pools, ["azure_service_bus=20"], 0, 0)["app"].desired == 4

    identity = login()
    identity["spec"]["podIdentity"] = {"provider": "azure-workload", "identityId": "abc"}
    source = trigger("azure-servicebus", {**metadata, "cloud": "AzureChinaCloud"}, "login")
    rule = converter(tmp_path)([scaled_object(source), identity]).rule
    assert (rule["host"], rule["client_id"]) == ("shop.servicebus.chinacloudapi.cn", "abc")
