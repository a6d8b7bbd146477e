"""Reading configuration. Nothing here is contacted."""

import os

import pytest

from ebbtide.kube import kubeconfig
from ebbtide.kube.cluster import Clusters
from ebbtide.kube.kubeconfig import Login, NoCluster, load
from ebbtide.model.errors import EbbtideError

SERVER = {"server": "https://cluster.test"}
PLUGIN = {"apiVersion": "client.authentication.k8s.io/v1", "command": "login"}
FIRST = """
current-context: one
contexts: [{name: one, context: {cluster: shared, user: far, namespace: shop}}]
clusters: [{name: shared, cluster: {server: "https://first.test/k8s/"}}]
"""
SECOND = """
current-context: two
contexts: [{name: two, context: {cluster: shared}}]
clusters: [{name: shared, cluster: {server: "https://second.test", tls-server-name: lost}}]
users: [{name: far, user: {tokenFile: secrets/token}}]
"""


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path / "account")
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return str(path)


@pytest.fixture
def two_files(tmp_path, monkeypatch):
    first, second = write(tmp_path / "a/config", FIRST), write(tmp_path / "b/config", SECOND)
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/missing::{first}:{second}")


def test_the_first_file_to_define_a_name_wins(two_files, tmp_path):
    one, two = load(), load("two")
    assert (one.name, one.server, one.namespace) == ("one", "https://first.test/k8s", "shop")
    assert one.login.token == tmp_path / "b/secrets/token"
    assert (two.server, two.server_name, two.namespace) == (one.server, None, "default")
    assert two.login == Login()
    with pytest.raises(EbbtideError, match=r"no context 'twoo' .* did you mean 'two'"):
        load("twoo")


def test_a_name_such_as_no_stays_text(tmp_path, monkeypatch):
    text = FIRST.replace("user: far, namespace: shop", "namespace: no")
    monkeypatch.setenv("KUBECONFIG", write(tmp_path / "config", text))
    assert load().namespace == "no"


def test_the_variable_beats_the_pod_which_beats_the_home(tmp_path, monkeypatch):
    write(tmp_path / ".kube/config", SECOND)
    with pytest.raises(NoCluster):
        load()
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "2001:db8::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "443")
    assert load().name == "two"

    write(tmp_path / "account/token", "t")
    write(tmp_path / "account/namespace", "ops\n")
    assert (load().server, load().namespace) == ("https://[2001:db8::1]:443", "ops")
    assert load("two").name == "two"
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / ".kube/config"))
    assert load().name == "two"


def test_a_context_that_was_asked_for_must_exist():
    with pytest.raises(EbbtideError, match="no context 'prod'") as caught:
        load("prod")
    assert not isinstance(caught.value, NoCluster)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("users:\n- token: hunter2: x\n", "config:2: not valid YAML"),
        ("hunter2", "not a kubeconfig"),
        ("users: hunter2", "needs a list as its users"),
        ("users: [hunter2]", "needs keys and values"),
        ("contexts: [{name: a}]", "no current context .* choose from a"),
        (FIRST, "context 'one' names the unknown user 'far'"),
    ],
)
def test_bad_files(text, problem, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", write(tmp_path / "config", text))
    with pytest.raises(EbbtideError, match=problem) as caught:
        load()
    assert "hunter2" not in str(caught.value).replace(str(tmp_path), "")


@pytest.mark.parametrize(
    ("server", "user", "problem"),
    [
        ({"server": ""}, {}, "needs a server"),
        ({"server": "https://a:hunter2"}, {}, "needs a server"),
        ({"certificate-authority": "a", "insecure-skip-tls-verify": True}, {}, "keep one"),
        ({"proxy-url": "socks5://me:hunter2@proxy.test"}, {}, "kubectl proxy"),
        ({}, {"client-key-data": "hunter2!"}, "needs base64"),
        ({}, {"client-certificate": "a"}, "needs both"),
        ({}, {"token": ["hunter2"]}, "needs text"),
        ({}, {"username": "me", "password": "hunter2"}, "use a token"),
        ({}, {"auth-provider": {"name": "oidc"}}, "use an exec plugin"),
        ({}, {"exec": {**PLUGIN, "apiVersion": "v1alpha1"}}, "v1beta1 as the apiVersion"),
        ({}, {"exec": {**PLUGIN, "interactiveMode": "Always"}}, "needs a terminal"),
    ],
)
def test_bad_entries(server, user, problem, write_config):
    write_config(SERVER | server, user)
    with pytest.raises(EbbtideError, match=problem) as caught:
        load()
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "user",
    [
        {"token": "hunter2"},
        {"exec": {**PLUGIN, "args": ["hunter2"], "env": [{"name": "A", "value": "hunter2"}]}},
    ],
)
def test_secrets_are_not_in_the_repr(user, write_config):
    proxy = "http://me:hunter2@proxy.test"
    write_config({"server": "https://me:hunter2@cluster.test", "proxy-url": proxy}, user)
    assert "hunter2" not in repr(load())


def test_no_credentials_are_sent_in_the_clear(write_config):
    write_config({"server": "http://cluster.test"}, {"token": "hunter2"})
    assert load().login == Login()


@pytest.mark.parametrize(
    ("host", "exempt", "direct"),
    [
        ("cluster.test", "", False),
        ("cluster.test.", "", False),
        ("cluster.test", "other.test, .test", True),
        ("cluster.test", "*.test", True),
        ("cluster.test", "other.test,*", True),
        ("cluster.test", "ter.test", False),
        ("cluster.test:6443", "cluster.test:443", False),
        ("cluster.test:6443", "cluster.test:6443", True),
        ("192.0.2.7", "192.0.2.0/24", True),
        ("127.0.0.1", "", True),
    ],
)
def test_proxy_variables(host, exempt, direct, write_config, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", exempt)
    write_config({"server": f"https://{host}"})
    assert load().proxy == (None if direct else "http://proxy.test:3128")


async def test_one_cluster_for_each_context(two_files, tmp_path):
    clusters = Clusters()
    default = await clusters.get(None)
    assert await clusters.get("one") is default
    assert await clusters.get("two") is not default
    with pytest.raises(EbbtideError):
        await clusters.get("new")

    write(tmp_path / "a/config", FIRST.replace("one", "new"))
    assert await clusters.get("new") is not default
    assert await clusters.get(None) is default
    await clusters.close()
