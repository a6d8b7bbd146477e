import pytest

from tests.support.project import Project


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    project.close()
    print(project.log)
    assert "Traceback" not in project.log
