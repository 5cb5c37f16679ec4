import pytest

from tests.support.environment import IS_CI
from tests.support.server import SubprocessServer


def pytest_collection_modifyitems(config, items):
    """Skip the tests marked `slow`, unless CI=true or the -m expression names that marker."""
    if IS_CI or "slow" in config.getoption("markexpr"):
        return
    for item in items:
        if item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.skip(reason="slow: set CI=true or pass -m slow to run it"))


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    with SubprocessServer(tmp_path_factory.mktemp("shared"), "--example") as server:
        yield server


@pytest.fixture
def client(shared_server):
    """A client of the session's server, which has the penguins model. A logged traceback fails the test."""
    log_offset = len(shared_server.log)
    yield shared_server.client
    assert "Traceback" not in shared_server.log[log_offset:]
