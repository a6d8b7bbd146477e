import pytest

from tests.acceptance.kubernetes.release import Release
from tests.support.pods import Scaled
from tests.support.servers import free_port


@pytest.fixture
def pool(cluster, project):
    return Scaled(cluster, project, free_port(cluster.host))


@pytest.fixture
def lone_pool(whole_cluster, project):
    return Scaled(whole_cluster, project, free_port(whole_cluster.host))


@pytest.fixture
def release(cluster, tmp_path):
    yield (release := Release(cluster, tmp_path))
    release.close()
