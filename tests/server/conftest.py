import pytest

from tests.server.live import running


@pytest.fixture(scope="session")
def shared_controller(tmp_path_factory):
    with running(tmp_path_factory.mktemp("live")) as live:
        yield live


@pytest.fixture
def live(shared_controller):
    yield shared_controller
    shared_controller.check_log()
