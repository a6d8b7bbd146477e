import contextlib

import pytest

from tests.support.project import Project
from tests.support.yarn import YarnCluster


@pytest.fixture(scope="package")
def yarn_cluster(tmp_path_factory):
    with contextlib.closing(YarnCluster(tmp_path_factory.mktemp("yarn"))) as cluster:
        yield cluster


@pytest.fixture
def site(yarn_cluster):
    """Moves the test into the cluster's network. Name it before fixtures that start servers."""
    with yarn_cluster.network():
        yield yarn_cluster
        yarn_cluster.kill_all()


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    project.close()
    print(project.log)
    assert "Traceback" not in project.log
