import logging
import os

import pytest
import redis

from ebbtide.kinds.shards.tenant import TenantSettings
from tests.config.files import errors, rules
from tests.signals.scaling import scaled
from tests.support.servers import RedisServer, free_port


def rule(**keys):
    return {"type": "redis", "key": "q", "target": 1, "interval": "50ms", **keys}


async def test_a_password_in_a_file_rotates_for_a_rule_and_its_probe(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    (file := tmp_path / "password").write_text("first-password\n")
    with (
        RedisServer(tmp_path, "--requirepass", "first-password") as server,
        redis.Redis.from_url(server.url, password="first-password") as client,
    ):
        client.rpush("rq:queue:q", "a", "b")
        rq = {"type": "rq", "queue": "q", "target": 1, "interval": "50ms", "url": server.url}
        async with scaled(tmp_path, rq | {"password": {"file": "password"}}) as pool:
            await pool.reaches(2)
            client.config_set("requirepass", "second-password")
            client.client_kill_filter(_type="normal")
            await pool.keeps(2, "password")
            file.unlink()
            await pool.keeps(2, f"cannot read the file {file}: No such file")
            file.write_text("second-password")
            client.lpop("rq:queue:q")
            await pool.reaches(1)  # A probe that failed would hold both.
            assert pool.controller.context.redact("is second-password") == "is ***"
    assert "first-password" not in caplog.text and "second-password" not in caplog.text


async def test_fetched_text_is_checked_like_the_files_own_and_never_shown(tmp_path, redis_server):
    file = tmp_path / "url"
    os.mkfifo(file)
    async with scaled(tmp_path, rule(url={"file": "url"}), min_replicas=1) as pool:
        await pool.until(lambda now: now.workers and now.workers[0].state == "ready")
        await pool.keeps(1, "is not a file")
        file.unlink()
        for content, cause in (
            (b"\n", "is empty"),
            (b"\xff\xfe", "is not UTF-8"),
            (b"x" * (2**20 + 1), "larger than 1 MiB"),
            (b"hunter2-no-url", f"with the file {file} filled in, 'url' is not a Redis URL"),
        ):
            file.write_bytes(content)
            await pool.keeps(1, cause)
        assert "hunter2" not in pool.status().model_dump_json()
        file.write_text(redis_server.url)
        await pool.reaches(1)


async def test_a_renewed_certificate_authority_is_taken_up(tmp_path, certificate):
    (cert, key), (other, _), port = certificate("server"), certificate("other"), free_port()
    tls = ("--tls-port", str(port), "--tls-cert-file", str(cert), "--tls-key-file", str(key))
    (trusted := tmp_path / "ca.pem").write_bytes(other.read_bytes())
    with RedisServer(tmp_path, *tls, "--tls-auth-clients", "no"):
        keys = rule(url=f"rediss://127.0.0.1:{port}", tls={"ca_file": "ca.pem"})
        async with scaled(tmp_path, keys) as pool:
            await pool.keeps(0, "certificate")
            trusted.write_bytes(cert.read_bytes())
            await pool.reaches(0)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("{secret: broker}", "'password' must be text, {file: PATH} or {secret: NAME, key: KEY}"),
        ("{file: a, secret: b, key: c}", "'password' must be text, {file: PATH} or"),
        ("{path: a}", "'path' is unknown; write {file: PATH} or"),
        ("{secret: ../x, key: k}", "'secret' is not valid"),
    ],
)
def test_mistakes(written, expected):
    [error] = errors(rules(f"{{type: redis, key: q, target: 1, password: {written}}}"))
    assert expected in error


def test_a_tenant_is_stored_with_where_its_credential_is():
    given = {"max_vreplicas": 1, "rules": [rule(password={"secret": "broker", "key": "password"})]}
    tenant = TenantSettings.model_validate(given)
    stored = tenant.model_dump(mode="json", exclude_unset=True)
    assert stored["rules"][0]["password"] == {"secret": "broker", "key": "password"}
    assert TenantSettings.model_validate(stored) == tenant
