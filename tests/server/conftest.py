import pytest

from tests.server.live import running


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Or each of xdist's processes would start a controller of its own."""
    for item in items:
        for name in {"shared_controller", "fuzzed"}.intersection(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group(name))


@pytest.fixture(scope="session")
def shared_controller(tmp_path_factory):
    with running(tmp_path_factory.mktemp("live")) as live:
        yield live


@pytest.fixture
def live(shared_controller):
    yield shared_controller
    shared_controller.check_log()
