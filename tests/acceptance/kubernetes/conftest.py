import pytest

from tests.acceptance.kubernetes.release import Release, reachable_store
from tests.support.pods import Scaled
from tests.support.servers import free_port


@pytest.fixture
def pool(cluster, project):
    return Scaled(cluster, project, free_port(cluster.host))


@pytest.fixture
def guarded(pool):
    pool.guard = f"{pool.cluster.host}:{free_port(pool.cluster.host)}"
    return pool


@pytest.fixture
def lone_pool(whole_cluster, project):
    return Scaled(whole_cluster, project, free_port(whole_cluster.host))


@pytest.fixture
def release(cluster, tmp_path):
    yield (release := Release(cluster, tmp_path))
    release.close()


@pytest.fixture
def store(cluster):
    with reachable_store(cluster) as url:
        yield url
