"""SQLite in memory, for one process.

It has no write-ahead log, so one connection cannot both write and expose the committed state. A transaction
therefore buffers its writes until the commit, and a reader that outlasts a commit keeps its own copy.
"""

import sqlite3
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any

from sqlalchemy import Executable, Select, StaticPool, create_engine, select

from app.core.errors import ServiceError
from app.storage import schema
from app.storage.backends.base import Database, Execute, Parameters, VersionRows
from app.storage.errors import make_busy_error, make_storage_full_error
from app.storage.limits import StorageLimits
from app.storage.migrations import upgrade_database

# Most readers finish within this time, which avoids the copy.
READER_TIMEOUT_SECONDS = 0.1


class _DatabaseCopy:
    def __init__(self) -> None:
        self.driver = sqlite3.connect(":memory:", check_same_thread=False)
        self.driver.execute("PRAGMA temp_store = MEMORY")
        engine = create_engine("sqlite://", creator=lambda: self.driver, poolclass=StaticPool, hide_parameters=True)
        self.connection = engine.connect()
        self.reader_count = 0

    def close(self) -> None:
        self.connection.close()
        self.driver.close()


class MemoryDatabase(Database):
    def __init__(self, limits: StorageLimits) -> None:
        super().__init__(limits)
        self._write_lock = threading.Lock()
        self._access_condition = threading.Condition()
        self._versions: dict[bytes, VersionRows] = {}
        self._current = _DatabaseCopy()
        upgrade_database(self._current.connection)
        self._current.connection.commit()

    def get_versions(self, model_hash: bytes | None) -> VersionRows:
        if model_hash:
            return self._versions.get(model_hash, [])
        return [row for (row,) in islice(self._versions.values(), 2)]

    @contextmanager
    def begin_read(self) -> Iterator[Execute]:
        with self._access_condition:
            copy = self._current
            copy.reader_count += 1
        try:
            yield partial(self._run_query, copy)
        finally:
            with self._access_condition:
                copy.reader_count -= 1
                self._access_condition.notify()
                if copy is not self._current and not copy.reader_count:
                    copy.close()

    @contextmanager
    def begin_write(self, model_hash: bytes) -> Iterator[Execute]:
        pending_writes: deque[tuple[Executable, Parameters]] = deque()

        def execute(statement: Executable, parameters: Parameters = None) -> Sequence[Any]:
            if isinstance(statement, Select):
                return self._run_query(self._current, statement, parameters)
            pending_writes.append((statement, parameters))
            return []

        if not self._write_lock.acquire(timeout=self.limits.lock_timeout_seconds):
            raise make_busy_error(self.limits.lock_timeout_seconds)
        try:
            yield execute
            if pending_writes:
                self._commit(pending_writes)
        finally:
            self._write_lock.release()

    def close(self) -> None:
        with self._access_condition:
            self._current.close()

    def _run_query(self, copy: _DatabaseCopy, statement: Executable, parameters: Parameters = None) -> Sequence[Any]:
        with self._access_condition:
            return self._execute(copy.connection, statement, parameters)

    def _commit(self, pending_writes: deque[tuple[Executable, Parameters]]) -> None:
        with self._access_condition:
            if not self._access_condition.wait_for(lambda: not self._current.reader_count, READER_TIMEOUT_SECONDS):
                copy = _DatabaseCopy()
                self._current.driver.backup(copy.driver)
                self._current = copy
            connection = self._current.connection
            try:
                while pending_writes:
                    self._execute(connection, *pending_writes.popleft())
                rows = self._execute(connection, select(*schema.models.c["model", "name", "version"]))
                connection.commit()
            except BaseException:
                connection.rollback()
                self._current.driver.rollback()  # SQLAlchemy skips this after a failed commit
                raise
            self._versions = {model_hash: [(name, version)] for model_hash, name, version in rows}

    def _translate_error(self, error: BaseException) -> ServiceError | None:
        return make_storage_full_error() if isinstance(error, MemoryError) else None
