"""The `object_storage` rule: a real directory, moto, and stand-ins for Google and Azure."""

import asyncio
import json
import shutil
import subprocess
import threading

import pytest

from ebbtide.model.errors import EbbtideError
from ebbtide.model.reading import Value
from ebbtide.signals.object_storage.glob import Glob
from ebbtide.signals.object_storage.listings import Directory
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

SIZES = {"in/1": 1, "in/10.csv": 2, "in/11/a.csv": 4, "in/2 ü+.csv": 8, "inbox/b.json": 16}
GOOGLE_KEY = json.dumps(
    {"private_key": "", "private_key_id": "", "client_email": "", "disable_oauth": True}
)
STAMP = "Fri, 02 Jan 2026 00:00:00 GMT"


@pytest.fixture(autouse=True)
def no_cloud(monkeypatch, tmp_path):
    leave_the_clouds(monkeypatch, tmp_path)


def backend():
    from moto.s3.models import s3_backends

    return s3_backends["123456789012"]["aws"]


def fill(bucket, sizes):
    if bucket not in backend().buckets:
        backend().create_bucket(bucket, "us-east-1")
    for name, size in sizes.items():
        backend().put_object(bucket, name, b"x" * size)


def azure(environment, respond):
    """List Blobs, two to a page."""
    from werkzeug import Request, Response

    request = Request(environment)
    if not request.path.endswith("/small"):
        error = "<Error><Code>ContainerNotFound</Code><Message>No such one.\nId</Message></Error>"
        return Response(error, 404)(environment, respond)
    prefix, marker = request.args.get("prefix", ""), request.args.get("marker", "")
    names = [name for name in SIZES if name.startswith(prefix) and name >= marker]
    blobs = "".join(
        f"<Blob><Name>{name}</Name><Properties><Last-Modified>{STAMP}</Last-Modified>"
        f"<Content-Length>{SIZES[name]}</Content-Length><Content-Type>a/b</Content-Type>"
        "</Properties></Blob>"
        for name in names[:2]
    )
    page = f"<Blobs>{blobs}</Blobs><NextMarker>{''.join(names[2:3])}</NextMarker>"
    return Response(f"<EnumerationResults>{page}</EnumerationResults>")(environment, respond)


def application(scheme):
    """Google's XML API lists as S3 does."""
    if scheme == "az":
        return azure
    fill("small", SIZES)
    return moto()


def keys_for(scheme, server, path):
    connection = f"AccountName=me;AccountKey=ZHVtbXk=;BlobEndpoint={server.url}/me"
    login = {
        "s3": {"endpoint": server.url, **AWS_KEYS},
        "gs": {"endpoint": server.url, "service_account_key": GOOGLE_KEY},
        "az": {"connection_string": connection},
    }
    return {"type": "object_storage", "url": f"{scheme}://{path}", **login[scheme]}


@pytest.fixture
def aws():
    with Web(moto()) as server:
        yield server


@pytest.fixture(scope="module")
def large():
    fill("large", {f"in/{number:04}": 1 for number in range(1010)})
    return "large/in/"


def write(directory, sizes):
    for name, size in sizes.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(b"x" * size)


async def test_a_bucket_scales_a_pool_and_keeps_it_through_an_outage(aws, large, tmp_path):
    rule = {**keys_for("s3", aws, large), "target": 1000, "interval": "700ms"}
    async with scaled(tmp_path, rule) as pool:
        await pool.reaches(2)
        assert pool.status().rules[0].value == 1010
        aws.stop()
        await pool.keeps(2, "Connection refused")
        for number in range(10):
            backend().delete_object("large", f"in/{number:04}")
        aws.start()
        await pool.reaches(1)
    fill("large", {f"in/{number:04}": 1 for number in range(10)})


async def test_a_directory_scales_a_pool_and_keeps_it_while_it_is_missing(tmp_path):
    write(tmp_path, {"inbox/a": 0, "inbox/b/c": 0})
    rule = "{type: object_storage, url: inbox, target: 1, interval: 20ms}"
    async with scaled(tmp_path, rule, max_replicas=3) as pool:
        await pool.reaches(2)
        (tmp_path / "inbox").rename(tmp_path / "away")
        await pool.keeps(2, "No such file or directory")
        write(tmp_path / "away", dict.fromkeys("defgh", 0))
        (tmp_path / "away").rename(tmp_path / "inbox")
        await pool.reaches(3)
        assert pool.status().rules[0].value == 3  # Of 7.
        shutil.rmtree(tmp_path / "inbox" / "b")
        for path in (tmp_path / "inbox").iterdir():
            path.unlink()
        await pool.reaches(0)


def test_a_folder_may_vanish_during_a_listing_but_not_the_whole_directory(tmp_path):
    def listed_without(name):
        write(tmp_path, {"inbox/b/c": 0})
        entries = Directory(tmp_path / "inbox", None, sized=False).entries()
        assert next(entries) is None  # It has seen the folder.
        shutil.rmtree(tmp_path / name)
        return list(entries)

    assert listed_without("inbox/b") == []
    with pytest.raises(EbbtideError, match="No such file or directory"):
        listed_without("inbox")


@pytest.mark.parametrize("scheme", ["s3", "gs"])
async def test_listing_stops_once_more_would_change_nothing(aws, large, tmp_path, scheme):
    reading = await reading_of(tmp_path, keys_for(scheme, aws, large), enough=lambda: 49.5)
    assert reading.value == 50
    assert "at least 50" in reading.note
    assert len(aws.requests) == 1


async def test_google_is_paged_and_asked_only_near_the_prefix(aws, large, tmp_path):
    assert await reading_of(tmp_path, keys_for("gs", aws, large)) == Value(1010)
    aws.requests.clear()
    assert await reading_of(tmp_path, keys_for("gs", aws, f"{large}100")) == Value(10)
    assert len(aws.requests) == 1


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
async def test_prefixes_and_globs_choose_the_objects(tmp_path, scheme):
    with Web(application(scheme)) as server:

        def read(path, **keys):
            return reading_of(tmp_path, {**keys_for(scheme, server, path), **keys})

        assert await read("small") == Value(5)
        for path, glob, total in [
            ("small/in", None, 31),
            ("small/in/1", None, 7),
            ("small/in/", "*.csv", 10),
            ("small/in/1", "**/*.csv", 6),
            ("small", "inbox/*.{csv,json}", 16),
        ]:
            assert await read(path, glob=glob, measure="bytes") == Value(total), path
        assert await read("small/out/") == Value(
            0, "no read has ever found an object; check the name"
        )
        cause = (await read("absent/in/")).cause
        assert ("ContainerNotFound" if scheme == "az" else "NoSuchBucket") in cause


@pytest.mark.parametrize(("scheme", "count"), [("s3", 2), ("gs", 1)])
async def test_a_folders_marker_is_no_work(aws, tmp_path, scheme, count):
    fill("marked", {"in/": 0, "in/done/": 0, "in/empty": 0, "in/full": 1})
    assert await reading_of(tmp_path, keys_for(scheme, aws, "marked/in/")) == Value(count)


@pytest.mark.parametrize(
    ("scheme", "body", "cause"),
    [
        ("s3", "<html><p>Log in</p></html>", "not a listing"),
        ("gs", "<html><p>Log in</p></html>", "not a listing"),
        ("az", "<html><p>Log in</p></html>", "listing failed"),
        ("s3", "<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>", "cut short"),
    ],
)
async def test_a_reply_that_is_no_whole_listing_is_never_zero(aws, tmp_path, scheme, body, cause):
    aws.say(body)
    assert cause in (await reading_of(tmp_path, keys_for(scheme, aws, "small"))).cause


async def test_a_listing_that_was_given_up_asks_for_no_more(aws, tmp_path):
    asked, released = threading.Event(), threading.Event()
    more = "<IsTruncated>true</IsTruncated><NextContinuationToken>a</NextContinuationToken>"

    def slow(_, respond):
        asked.set()
        released.wait()
        respond("200 OK", [])
        return [f"<ListBucketResult>{more}</ListBucketResult>".encode()]

    aws.reply = slow
    signal = signal_of(tmp_path, keys_for("s3", aws, "small"))
    first = asyncio.create_task(signal.read())
    await asyncio.to_thread(asked.wait, 60)
    first.cancel()
    await asyncio.wait([first])
    aws.reply = application("s3")
    released.set()
    assert await signal.read() == Value(5)
    assert len(aws.requests) == 2
    await signal.close()


async def test_azure_over_tls_with_a_signature_that_no_cause_shows(tmp_path, certificate):
    # obstore refuses a server whose own certificate is an authority's.
    (authority, authority_key), (_, key), cert = certificate("ca"), certificate("a"), tmp_path / "b"
    signed = ["openssl", "req", "-x509", "-subj", "/CN=a", "-key", key, "-out", cert]
    signed += ["-CA", authority, "-CAkey", authority_key, "-addext", "basicConstraints=CA:FALSE"]
    subprocess.run([*signed, "-addext", "subjectAltName=IP:127.0.0.1"], check=True)
    with Web(azure, server_tls(cert, key)) as server:
        connection = f"BlobEndpoint={server.url};SharedAccessSignature=sv=1&sig=hunter22"
        keys = {"type": "object_storage", "url": "az://small", "connection_string": connection}
        trusting = {**keys, "tls": {"ca_file": authority}}
        assert await reading_of(tmp_path, trusting) == Value(5)
        assert server.requests[0].args["sig"] == "hunter22"
        untrusted = (await reading_of(tmp_path, keys)).cause
    refused = (await reading_of(tmp_path, trusting)).cause
    assert "InvalidCertificate" in untrusted
    assert refused.startswith("the listing failed: GET")
    assert refused.endswith("Connection refused")
    assert "hunter22" not in untrusted + refused


async def test_a_directory_is_walked_without_going_in_circles(tmp_path):
    write(tmp_path, SIZES)
    (tmp_path / "in" / "up").symlink_to(tmp_path)
    (tmp_path / "in" / "broken").symlink_to("absent")
    (tmp_path / "in" / "link.csv").symlink_to("../inbox/b.json")

    def read(url, **keys):
        return reading_of(tmp_path, {"type": "object_storage", "url": url, **keys})

    assert await read("in") == Value(5)
    assert await read((tmp_path / "in").as_uri(), glob="*.csv", measure="bytes") == Value(26)
    assert await read(".", glob="in/*/*.csv", measure="bytes", target="1Ki") == Value(4)
    assert "Not a directory" in (await read("in/1")).cause


@pytest.mark.parametrize(
    ("glob", "name", "matches"),
    [
        ("*", "a/b", False),
        ("**/b", "b", True),
        ("a/**", "a/b/c", True),
        ("a/**", "a", False),
        ("a/**/[b-d]?", "a/x/y/c1", True),
        ("[!.]*", ".part", False),
        ("{a,b/{c,d}}.x", "b/d.x", True),
        pytest.param("**/" * 40 + "*a" * 40 + "b", "a/" * 200 + "a" * 600, False, id="slow"),
    ],
)
def test_globs(glob, name, matches):
    assert Glob(glob).matches(name) == matches


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"url": "ftp://a/b"}, "must be s3://"),
        ({"url": "s3://a/*.csv"}, "move that part to 'glob'"),
        ({"url": "az://a"}, "names no account"),
        ({"url": "gs://a", "region": "b"}, "would not be used for gs://"),
        ({"endpoint": "http://a"}, "would not be used for a directory"),
        ({"glob": "**.csv"}, "a step of its own"),
        ({"glob": "/a"}, "empty step"),
        ({"glob": "{a,b}" * 30}, "more than 100 alternatives"),
    ],
)
def test_a_wrong_rule_is_refused(keys, message):
    assert message in error_in({"type": "object_storage", "url": "inbox", **keys})


BLOBS = {"blobContainerName": "c", "connectionFromEnv": "STORAGE"}


@pytest.mark.parametrize(
    ("kind", "metadata", "keys"),
    [
        (
            "gcp-storage",
            {"bucketName": "b", "blobPrefix": "in/1", "credentialsFromEnv": "KEY"},
            {
                "url": "gs://b/in/1",
                "target": 100,
                "service_account_key": "${APP_KEY:-unset.invalid}",
            },
        ),
        ("gcp-storage", {"bucketName": "b", "blobDelimiter": "/"}, {"glob": "*"}),
        ("azure-blob", {**BLOBS, "blobPrefix": "in"}, {"url": "az://c/in/", "glob": "*"}),
        (
            "azure-blob",
            {**BLOBS, "blobPrefix": "in", "recursive": "true"},
            {"url": "az://c/in", "glob": None, "target": 5},
        ),
        ("azure-blob", {**BLOBS, "globPattern": "/in/*.csv"}, {"glob": "in/**/*.csv"}),
        ("azure-blob", {**BLOBS, "blobDelimiter": "-"}, {"type": "command"}),
    ],
)
def test_kedas_triggers_are_imported(tmp_path, kind, metadata, keys):
    rule = imported(tmp_path, kind, metadata).rule
    assert {key: rule.get(key) for key in keys} == keys


def test_a_pod_identity_becomes_the_controllers(tmp_path):
    metadata = {"blobContainerName": "c", "accountName": "me", "cloud": "AzureChinaCloud"}
    result = imported(tmp_path, "azure-blob", metadata, identity="azure-workload")
    assert result.rule["endpoint"] == "https://me.blob.core.chinacloudapi.cn"
    assert "controller's own identity" in result.said
