"""The `sqs` rule and AWS's logins, against moto."""

import itertools

import pytest

from ebbtide.model.errors import EbbtideError
from ebbtide.model.reading import Value
from ebbtide.signals._common import aws as aws_module
from tests.signals.scaling import scaled
from tests.signals.sources import (
    AWS_KEYS,
    error_in,
    imported,
    leave_the_clouds,
    reading_of,
    server_tls,
    signal_of,
)
from tests.support.servers import Web, moto

pytestmark = pytest.mark.xdist_group("moto")

ACCOUNT = "123456789012"
ROLE = f"arn:aws:iam::{ACCOUNT}:role/scaler"
NAMES = (f"queue{number}" for number in itertools.count())


@pytest.fixture(autouse=True)
def no_cloud(monkeypatch, tmp_path):
    leave_the_clouds(monkeypatch, tmp_path)


@pytest.fixture
def aws():
    with Web(moto()) as server:
        yield server


@pytest.fixture
def read(aws, tmp_path):
    return lambda **keys: reading_of(tmp_path, {"type": "sqs", "endpoint": aws.url, **keys})


def backend(region="us-east-1"):
    from moto.sqs.models import sqs_backends

    return sqs_backends[ACCOUNT][region]


def queue_of(visible, in_flight=0, delayed=0, region="us-east-1"):
    backend(region).create_queue(name := next(NAMES))
    for delay in [0] * (visible + in_flight) + [900] * delayed:
        backend(region).send_message(name, "work", delay_seconds=delay)
    if in_flight:
        backend(region).receive_message(name, in_flight, 0, 3600)
    return name


def signer(request):
    return request.headers["Authorization"].partition("Credential=")[2].split("/")[0]


async def test_it_scales_a_pool_and_keeps_it_through_an_outage(aws, tmp_path):
    # A second message must start a second worker, though the first is hidden.
    name = queue_of(1, in_flight=1)
    rule = {"type": "sqs", "queue": f"{aws.url}/{ACCOUNT}/{name}", **AWS_KEYS, "target": 1}
    async with scaled(tmp_path, {**rule, "interval": "200ms"}) as pool:
        await pool.reaches(2)
        aws.stop()
        await pool.keeps(2, "Connection refused")
        backend().purge_queue(name)
        aws.start()
        await pool.reaches(0)


async def test_queues_and_states_are_summed(read):
    first, second = queue_of(1, in_flight=2, delayed=4), queue_of(8)
    assert await read(queue=[first, second], **AWS_KEYS) == Value(11)
    assert await read(queue=first, in_flight=False, delayed=True, **AWS_KEYS) == Value(5)


async def test_the_region_is_the_urls_or_the_pods(read, monkeypatch):
    name = queue_of(3, region="eu-west-1")
    url = f"https://sqs.eu-west-1.amazonaws.com/{ACCOUNT}/{name}"
    assert await read(queue=url, **AWS_KEYS) == Value(3)
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    assert await read(queue=name, **AWS_KEYS) == Value(3)


async def test_a_missing_queue_or_count_is_never_zero(aws, read):
    cause = (await read(queue=[queue_of(1), "absent"], **AWS_KEYS)).cause
    assert "queue 'absent'" in cause
    assert "does not exist" in cause
    aws.say({"Attributes": {"ApproximateNumberOfMessages": "1"}})
    cause = (await read(queue=f"{aws.url}/{ACCOUNT}/a", **AWS_KEYS)).cause
    assert "no count for ApproximateNumberOfMessagesNotVisible" in cause


async def test_credentials_that_appear_later_are_found(aws, tmp_path):
    signal = signal_of(tmp_path, {"type": "sqs", "endpoint": aws.url, "queue": queue_of(1)})
    with pytest.raises(EbbtideError, match="found no AWS credentials"):
        await signal.read()
    profile = "[default]\naws_access_key_id = AKIAFILE\naws_secret_access_key = dummy\n"
    (tmp_path / "AWS_SHARED_CREDENTIALS_FILE").write_text(profile)
    assert await signal.read() == Value(1)
    assert signer(aws.requests[-1]) == "AKIAFILE"
    await signal.close()


async def test_a_pods_web_identity_is_used(aws, read, tmp_path, monkeypatch):
    (tmp_path / "token").write_text("dummy-token")
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "token"))
    monkeypatch.setenv("AWS_ROLE_ARN", ROLE)
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", aws.url)
    assert await read(queue=queue_of(1), region="us-east-1") == Value(1)
    assert signer(aws.requests[-1]).startswith("ASIA")


async def test_a_role_is_assumed_and_renewed(aws, tmp_path, monkeypatch):
    keys = {"type": "sqs", "endpoint": aws.url, "queue": queue_of(1), **AWS_KEYS}
    signal = signal_of(tmp_path, {**keys, "role_arn": ROLE, "external_id": "shop"})
    signers = []
    for renewal in (3600, 3600, -1):
        monkeypatch.setattr(aws_module, "ROLE_RENEWAL", renewal)
        assert await signal.read() == Value(1)
        signers.append(signer(aws.requests[-1]))
    await signal.close()
    assert signer(aws.requests[0]) == "AKIADUMMY" != signers[0] == signers[1] != signers[2]


async def test_tls_checks_both_sides(read, certificate):
    server, (cert, key) = certificate("server"), certificate("client")
    tls = {"ca_file": server[0], "cert_file": cert, "key_file": key}
    with Web(moto(), server_tls(*server, cert)) as secure:
        keys = {"endpoint": secure.url, "queue": queue_of(2), **AWS_KEYS}
        assert await read(**keys, tls=tls) == Value(2)
        assert "verify failed" in (await read(**keys, tls={**tls, "ca_file": cert})).cause


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"queue": "arn:aws:sqs:eu-west-1:1:a"}, "is not a queue"),
        ({"queue": ["https://a/1/q", "https://b/1/q"]}, "several servers"),
        ({"access_key_id": "a"}, "needs 'secret_access_key'"),
    ],
)
def test_a_wrong_rule_is_refused(keys, message):
    assert message in error_in({"type": "sqs", "queue": "a", **keys})


def test_kedas_trigger_is_imported(tmp_path):
    queue = {"queueURLFromEnv": "QUEUE", "awsRegion": "eu-west-1", "scaleOnInFlight": "false"}
    result = imported(tmp_path, "aws-sqs-queue", queue, "awsAccessKeyID", "awsSecretAccessKey")
    assert result.rule == {
        "type": "sqs",
        "queue": "${APP_QUEUE:-unset.invalid}",
        "region": "eu-west-1",
        "access_key_id": "${VAULT_AWSACCESSKEYID:-unset.invalid}",
        "secret_access_key": "${VAULT_AWSSECRETACCESSKEY:-unset.invalid}",
        "in_flight": False,
        "target": 5,
        "interval": "30s",
    }


async def test_an_examples_placeholder_is_imported_and_never_asked(tmp_path):
    queue = {"queueURL": "<your-queue>", "awsRegion": "<your-region>"}
    result = imported(tmp_path, "aws-sqs-queue", queue, identity="aws")
    assert "is a placeholder" in result.said
    assert "controller's own AWS identity" in result.said
    with pytest.raises(EbbtideError, match="'<your-queue>' is a placeholder"):
        signal_of(tmp_path, result.rule)
