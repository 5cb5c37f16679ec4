"""The interface of a backend: transactions, a fast version query, and translation of driver errors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from sqlalchemy import Connection, Engine, Executable
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from app.core.errors import InvalidInputError, ServiceError
from app.storage.errors import make_busy_error
from app.storage.limits import StorageLimits

type Parameters = Mapping[str, object] | None
"""Values are passed beside their statement, since SQLAlchemy's statement cache would retain an embedded blob."""

type VersionRows = Sequence[tuple[bytes, int]]
"""Encoded model names with their committed versions."""


class Execute(Protocol):
    """Executes one statement of a transaction and returns its rows. It may not see the transaction's own writes."""

    def __call__(self, statement: Executable, parameters: Parameters = None) -> Sequence[Any]: ...


class Database(ABC):
    """A backend. `model_hash` is always `schema.hash_text` of a model's name."""

    is_remote = False

    def __init__(self, limits: StorageLimits) -> None:
        self.limits = limits

    @abstractmethod
    def get_versions(self, model_hash: bytes | None) -> VersionRows:
        """Return the version of that model, or for None of any two models, without waiting for a lock."""

    @abstractmethod
    def begin_read(self) -> AbstractContextManager[Execute]:
        """Open a consistent snapshot, which neither waits for a writer nor blocks one."""

    @abstractmethod
    def begin_write(self, model_hash: bytes) -> AbstractContextManager[Execute]:
        """Open a durable transaction that holds at least this model's write lock."""

    def begin_delete(self, model_hash: bytes) -> AbstractContextManager[Execute]:
        """As `begin_write`, for a transaction that deletes a whole model."""
        return self.begin_write(model_hash)

    def request_checkpoint(self) -> None:  # noqa: B027
        """Remove overwritten pages from the database's files soon, if this process manages them."""

    def check_integrity(self) -> list[str]:
        return []

    def write_backup(self, path: Path) -> None:
        raise InvalidInputError(
            "no_database_file", "Only a data directory can be backed up this way. For PostgreSQL, use pg_dump."
        )

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _translate_error(self, error: BaseException) -> ServiceError | None:
        """Return the service error for a driver's error, or None if it is a bug."""

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except PoolTimeoutError:
            raise make_busy_error(self.limits.lock_timeout_seconds) from None
        except Exception as error:
            translated = self._translate_error(error.orig if isinstance(error, DBAPIError) and error.orig else error)
            if translated is None:
                raise
            raise translated from None  # the driver's message may quote a password

    def _execute(self, connection: Connection, statement: Executable, parameters: Parameters = None) -> Sequence[Any]:
        with self._translate_errors():
            result = connection.execute(statement, parameters)
            return result.all() if result.returns_rows else []

    @contextmanager
    def _begin_transaction(self, engine: Engine, begin: Callable[[Connection], object]) -> Iterator[Execute]:
        """Commit on a normal exit. Exceptions from the caller's own code propagate untranslated."""
        with self._translate_errors():
            connection = engine.connect()
        try:
            with self._translate_errors():
                begin(connection)
            yield partial(self._execute, connection)
            try:
                with self._translate_errors():
                    connection.commit()
            except BaseException:
                connection.invalidate()  # otherwise SQLAlchemy pools it with the transaction still open
                raise
        finally:
            with suppress(DBAPIError):  # a lost connection has nothing to roll back
                connection.close()


class VersionProbe:
    """The version query before every request, on dedicated driver connections that no slow work can exhaust."""

    def __init__(self, connect: Callable[[], Any], placeholder: str) -> None:
        self._connect = connect
        self._query = f"SELECT name, version FROM knn_models WHERE model = {placeholder}"
        self._idle_cursors: list[Any] = []

    def get_versions(self, model_hash: bytes | None) -> VersionRows:
        try:
            return self._run_query(self._idle_cursors.pop(), model_hash)
        except Exception:
            # No cursor is idle, or its server restarted. A persistent error recurs on a new connection.
            return self._run_query(self._connect().cursor(), model_hash)

    def close(self) -> None:
        while self._idle_cursors:
            self._idle_cursors.pop().connection.close()

    def _run_query(self, cursor: Any, model_hash: bytes | None) -> VersionRows:
        try:
            if model_hash:
                cursor.execute(self._query, (model_hash,))
            else:
                cursor.execute("SELECT name, version FROM knn_models LIMIT 2")
            rows: VersionRows = cursor.fetchall()
        except BaseException:
            cursor.connection.close()
            raise
        self._idle_cursors.append(cursor)
        return rows
