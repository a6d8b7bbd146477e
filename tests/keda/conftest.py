import pytest

from tests.support.project import Project


@pytest.fixture
def project(tmp_path):
    yield (project := Project(tmp_path))
    print(project.log)
    project.close()
