"""Every way of logging in, against the real API server."""

import asyncio
import base64
import contextlib
import json
import shutil

import psutil
import pytest

from ebbtide.kube import credentials, exec_plugin, kubeconfig
from ebbtide.kube.api import KubeError
from ebbtide.kube.resources import PODS
from ebbtide.kube.selector import Selector
from tests.kube.objects import ignore
from tests.support.waiting import eventually

V1 = "client.authentication.k8s.io/v1"
SCRIPT = """\
#!/bin/sh
cd "$(dirname "$0")"
echo "$1 $GREETING" >>runs
printf %s "$KUBERNETES_EXEC_INFO" >information
cat answer
"""


async def who(kube):
    path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
    return (await kube.api.request("POST", path, {}))["status"]["userInfo"]


async def name(kube):
    return (await who(kube))["username"].rpartition(":")[2]


def pem(cluster, file):
    return (cluster.directory / "pki" / file).read_text()


def data(cluster, file):
    return base64.b64encode(pem(cluster, file).encode()).decode()


def server(cluster):
    return {"server": cluster.server, "certificate-authority-data": data(cluster, "ca.crt")}


def admin(cluster):
    certificate, key = data(cluster, "admin.crt"), data(cluster, "admin.key")
    return {"client-certificate-data": certificate, "client-key-data": key}


def token(cluster, account):
    cluster.kubectl("create", "serviceaccount", account)
    return cluster.kubectl("create", "token", account).strip()


@pytest.fixture
def script(tmp_path):
    path = tmp_path / "login"
    path.write_text(SCRIPT)
    path.chmod(0o755)
    return path


def answer(script, version=V1, **status):
    script.with_name("answer").write_text(json.dumps({"apiVersion": version, "status": status}))


def runs(script):
    return script.with_name("runs").read_text().splitlines()


async def test_certificates_and_impersonation(cluster, write_config, connect):
    assert await name(connect()) == "admin"
    other = {"as": "ann", "as-groups": ["a", "b"], "as-user-extra": {"example.com/k": ["v"]}}
    write_config(server(cluster), admin(cluster) | other)
    user = await who(connect())
    assert (user["username"], user["groups"][:2]) == ("ann", ["a", "b"])
    assert user["extra"] == {"example.com/k": ["v"]}

    write_config(server(cluster), admin(cluster) | {"client-key-data": data(cluster, "proxy.key")})
    with pytest.raises(KubeError, match="not a matching, unencrypted PEM pair"):
        await who(connect())


async def test_the_server_is_verified(cluster, write_config, connect):
    named = server(cluster) | {"tls-server-name": "kubernetes.default.svc"}
    for good in (named, {"server": cluster.server, "insecure-skip-tls-verify": True}):
        write_config(good, admin(cluster))
        assert await name(connect()) == "admin"
    for bad in (named | {"tls-server-name": "other.test"}, {"server": cluster.server}):
        write_config(bad, admin(cluster))
        with pytest.raises(KubeError, match="its certificate is not trusted"):
            await who(connect())


async def test_a_proxy_carries_the_connection(cluster, write_config, connect):
    heads = []

    async def copy(source, target):
        with contextlib.closing(target), contextlib.suppress(OSError):
            while chunk := await source.read(65536):
                target.write(chunk)

    async def tunnel(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        if base64.b64encode(b"me:right") not in heads[-1]:
            writer.write(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")
            writer.close()
            return
        far_reader, far_writer = await asyncio.open_connection(cluster.host, 6443)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    def through(password):
        url = f"http://me:{password}@127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        write_config(server(cluster) | {"proxy-url": url}, admin(cluster))
        return connect()

    with contextlib.closing(await asyncio.start_server(tunnel, "127.0.0.1", 0)) as proxy:
        kube = through("right")
        assert [await name(kube), await name(kube)] == ["admin", "admin"]
        assert len(heads) == 1
        await kube.close()
        with pytest.raises(KubeError, match=r"6443: the proxy answered 407$"):
            await who(through("wrong"))


async def test_a_pod_follows_its_rotated_token(cluster, tmp_path, monkeypatch, connect):
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", cluster.host)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6443")
    shutil.copy(cluster.directory / "pki/ca.crt", tmp_path)
    file = tmp_path / "token"
    file.write_text("expired")
    kube = connect()
    with pytest.raises(KubeError, match="did not accept the credentials") as caught:
        await who(kube)
    assert caught.value.status == 401

    monkeypatch.setattr(credentials, "REREAD_AFTER", 0)
    for account in ("first", "second"):
        file.write_text(token(cluster, account) + "\n")
        assert await name(kube) == account
    file.unlink()
    assert await name(kube) == "second"


async def test_a_refusal_is_in_the_servers_words(cluster, write_config, connect):
    write_config(server(cluster), {"token": token(cluster, "weak")}, namespace=cluster.namespace)
    kube = connect()
    with pytest.raises(KubeError, match=r'^pods is forbidden: User ".*weak" cannot list') as caught:
        await kube.list(PODS, kube.namespace, Selector())
    assert caught.value.status == 403
    with pytest.raises(KubeError, match='resource "pods/exec"'):
        await kube.api.execute(kube.namespace, "p", "main", ["true"], 30)

    def allow(verb):
        cluster.kubectl("create", "role", verb, f"--verb={verb}", "--resource=pods")
        account = f"--serviceaccount={cluster.namespace}:weak"
        cluster.kubectl("create", "rolebinding", verb, f"--role={verb}", account)

    allow("list")
    pods = kube.select(PODS, kube.namespace, Selector(), ignore)
    await eventually(lambda: 'cannot watch resource "pods"' in (pods.problem or ""))
    allow("watch")
    await eventually(lambda: pods.in_sync)


@pytest.mark.parametrize("version", [V1, V1 + "beta1"])
async def test_a_plugin_runs_only_when_needed(version, cluster, script, write_config, connect):
    command = {
        "apiVersion": version,
        "command": "./login",
        "args": ["hello"],
        "env": [{"name": "GREETING", "value": "there"}],
        "provideClusterInfo": True,
    }
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}
    write_config(server(cluster) | {"extensions": [extension]}, {"exec": command})
    kube = connect()
    answer(script, version, token="revoked")
    with pytest.raises(KubeError, match="did not accept"):
        await who(kube)
    assert runs(script) == ["hello there"] * 2
    assert json.loads(script.with_name("information").read_text()) == {
        "apiVersion": version,
        "kind": "ExecCredential",
        "spec": {"interactive": False, "cluster": server(cluster) | {"config": {"audience": "a"}}},
    }

    answer(script, version, token=token(cluster, "a"), expirationTimestamp="2999-01-01T00:00:00Z")
    assert await asyncio.gather(*(name(kube) for _ in range(5))) == ["a"] * 5
    assert await name(kube) == "a"
    assert len(runs(script)) == 3


async def test_a_plugins_expired_certificate_is_replaced(cluster, script, write_config, connect):
    write_config(server(cluster), {"exec": {"apiVersion": V1, "command": str(script)}})
    kube = connect()
    for file, user in [("admin", "admin"), ("proxy", "kube-proxy")]:
        answer(
            script,
            clientCertificateData=pem(cluster, f"{file}.crt"),
            clientKeyData=pem(cluster, f"{file}.key"),
            expirationTimestamp="2000-01-01T00:00:00Z",
        )
        assert await name(kube) == user


@pytest.fixture
def with_plugin(fake, write_config, connect, script):
    """The plugin fails, so the server is never called."""

    def with_plugin(line):
        script.write_text(f"#!/bin/sh\n{line}\n") if line else script.unlink()
        env = [{"name": "MY_SECRET", "value": "hunter2"}]
        command = {"apiVersion": V1, "command": "./login", "env": env, "installHint": "Get\nit."}
        write_config({"server": fake.url.replace("http", "https")}, {"exec": command})
        return connect()

    return with_plugin


def prints(version=V1, **status):
    return f"printf %s '{json.dumps({'apiVersion': version, 'status': status})}'"


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (None, "login is not installed: Get it."),
        ("echo hunter2; echo bad $MY_SECRET >&2; exit 3", "exited with code 3: bad"),
        ("echo hunter2", "did not print an ExecCredential"),
        (prints(token="hunter2", expirationTimestamp="soon"), "did not print an ExecCredential"),
        (prints("v0", token="hunter2"), "did not answer in"),
        (prints(clientKeyData="hunter2"), "neither a token nor"),
        (prints(token="hunter2\nmore"), "not one line"),
    ],
)
async def test_a_plugin_that_fails(line, problem, with_plugin):
    with pytest.raises(KubeError, match=problem) as caught:
        await who(with_plugin(line))
    assert "hunter2" not in str(caught.value)


async def test_a_plugin_that_hangs(with_plugin, tmp_path, monkeypatch):
    file = tmp_path / "pid"
    kube = with_plugin(f"echo $$ >{file}; exec sleep 600")
    with pytest.raises(KubeError, match="no answer from the credential plugin"):
        await kube.api.request("GET", "/version", timeout=0.05)
    pid = int(await eventually(lambda: file.exists() and file.read_text()))
    assert psutil.pid_exists(pid)
    await kube.close()
    await eventually(lambda: not psutil.pid_exists(pid))

    monkeypatch.setattr(exec_plugin, "TIMEOUT", 0.1)
    with pytest.raises(KubeError, match="gave no answer within 100ms"):
        await who(with_plugin("exec sleep 600"))
