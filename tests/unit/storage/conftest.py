from contextlib import ExitStack, closing

import pytest

from app.storage import StorageLimits, Store, open_database
from tests.support.in_process import make_settings
from tests.support.postgres import postgres  # noqa: F401
from tests.unit.storage.tables import list_backends


@pytest.fixture(params=list_backends("sqlite", "memory", "postgres"))
def settings(request, tmp_path):
    url = request.getfixturevalue("postgres").create_database() if request.param == "postgres" else None
    return make_settings(tmp_path, memory=request.param == "memory", database_url=url)


@pytest.fixture
def open_store(settings):
    """A function that opens a store with the given `StorageLimits` fields. It is closed after the test."""
    with ExitStack() as stack:
        yield lambda **limits: stack.enter_context(closing(Store(open_database(settings, StorageLimits(**limits)))))


@pytest.fixture
def store(open_store):
    return open_store()
