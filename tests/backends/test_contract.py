"""The built-in backends against the contract, with real processes and a real cluster."""

import asyncio
import json
import sys
from pathlib import Path

import pytest

from ebbtide import config
from ebbtide.model.address import Address
from ebbtide.model.scaler import Scaler, ServedScaler
from ebbtide.model.shared import Shared
from tests.backends.contract import ARGUMENTS, BackendContract, Subject
from tests.keda import crds

pytestmark = pytest.mark.slow


def spec_of(backend, python, **keys):
    pool = {"max_replicas": 9, "run": [python, *ARGUMENTS], **keys}
    text = json.dumps({"backend": backend, "pools": {"p": pool}})
    return config.parse(text, Path("ebbtide.yaml"), {}).pools["p"]


class TestLocal(BackendContract):
    @pytest.fixture
    async def subject(self, tmp_path):
        async with Subject(spec_of("local", sys.executable), tmp_path).running() as subject:
            yield subject


class OnCluster(Subject):
    kinds = "podtemplates,deployments,poddisruptionbudgets"

    def __init__(self, backend, cluster, directory, make_shared=Shared):
        spec = spec_of(backend, "python", image=cluster.image(bare=True))
        super().__init__(spec, directory, make_shared)
        self.cluster = cluster

    async def leftovers(self):
        found = await asyncio.to_thread(self.cluster.get, self.kinds)
        return [each["kind"] for each in found if "deletionTimestamp" not in each["metadata"]]


class TestKubernetes(BackendContract):
    @pytest.fixture
    async def subject(self, cluster, tmp_path):
        async with OnCluster("kubernetes", cluster, tmp_path).running() as subject:
            yield subject


class BehindKeda(OnCluster):
    kinds = f"{OnCluster.kinds},scaledobjects"

    async def other_side(self):
        """Gives the Deployment the published count, as KEDA's HPA would."""
        count = self.view().published
        for each in self.cluster.get("deployments"):
            if count not in (None, each["spec"]["replicas"]):
                command = "scale", "deployment", each["metadata"]["name"], f"--replicas={count}"
                await asyncio.to_thread(self.cluster.kubectl, *command)


def with_scaler():
    shared = Shared()
    shared.get(ServedScaler).scaler = Scaler(Address("scaler.invalid", 7313), False)
    return shared


class TestKeda(BackendContract):
    @pytest.fixture
    async def subject(self, cluster, tmp_path):
        crds.install(cluster)
        async with BehindKeda("keda", cluster, tmp_path, with_scaler).running() as subject:
            yield subject
