import json

import pytest

from ebbtide.kube.cluster import KubeCluster
from ebbtide.kube.kubeconfig import KubeContext, load
from tests.kube.fake import Fake


@pytest.fixture
def write_config(tmp_path, monkeypatch):
    """Points KUBECONFIG at a file with one context."""

    def write(cluster, user=None, **context):
        path = tmp_path / "kubeconfig"
        document = {
            "current-context": "only",
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": user}],
            "contexts": [{"name": "only", "context": {"cluster": "c", "user": "u", **context}}],
        }
        path.write_text(json.dumps(document, indent="\t"))
        monkeypatch.setenv("KUBECONFIG", str(path))

    return write


@pytest.fixture
async def connect():
    """Opens the cluster that the environment names."""
    opened = []

    def connect():
        opened.append(KubeCluster(load()))
        return opened[-1]

    yield connect
    for each in opened:
        await each.close()


@pytest.fixture
async def fake():
    async with Fake() as fake:
        yield fake


@pytest.fixture
async def kube(fake):
    """A client of the fake."""
    kube = KubeCluster(KubeContext("fake", fake.url))
    yield kube
    await kube.close()
