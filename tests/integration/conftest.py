import logging

import pytest

from tests.support.in_process import InProcessServer
from tests.support.postgres import postgres  # noqa: F401


@pytest.fixture(autouse=True)
def assert_no_error_logs(caplog):
    """Covers in-process servers. The log of a subprocess server is checked when it stops."""
    yield
    assert [record.getMessage() for record in caplog.get_records("call") if record.levelno >= logging.ERROR] == []


@pytest.fixture
def service(tmp_path):
    with InProcessServer(tmp_path) as service:
        yield service
