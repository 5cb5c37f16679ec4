"""PostgreSQL, shared by any number of replicas."""

from contextlib import AbstractContextManager
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import BigInteger, Connection, Engine, create_engine, func, literal, select

from app.core.errors import CorruptDataError, InvalidInputError, ServiceError, UnavailableError
from app.storage.backends.base import Database, Execute, VersionProbe, VersionRows
from app.storage.errors import make_busy_error, make_storage_full_error
from app.storage.limits import StorageLimits
from app.storage.migrations import upgrade_database

MAX_READ_CONNECTIONS = 16
MAX_WRITE_CONNECTIONS = 8
IDLE_CONNECTIONS_PER_POOL = 4
# Timeouts for an unresponsive server. The URL may override them.
CONNECTION_DEFAULTS = {
    "application_name": "knn-service",
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 20_000,
}
# The driver's messages can quote the URL, so only these phrases are reported.
REPORTED_CAUSES = (
    "authentication failed",
    "no password supplied",
    "does not exist",
    "connection refused",
    "failed to resolve host",
    "timeout expired",
    "too many clients",
    "permission denied",
    "read-only",
)


class _BinaryCursor(psycopg.Cursor):
    """In the text protocol, a blob would be sent as hexadecimal."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.format = psycopg.pq.Format.BINARY


class PostgresDatabase(Database):
    is_remote = True

    def __init__(self, url: str, limits: StorageLimits) -> None:
        super().__init__(limits)
        try:
            self._options: dict[str, Any] = CONNECTION_DEFAULTS | conninfo_to_dict(url)
        except psycopg.Error:
            raise InvalidInputError(
                "bad_database_url",
                "KNN_DATABASE_URL must look like postgresql://USER:PASSWORD@HOST/DATABASE, "
                "with any special characters percent-encoded.",
            ) from None
        # Separate pools, so that a writer can always read, however many others wait for its lock.
        self._read_engine = self._create_engine("REPEATABLE READ", MAX_READ_CONNECTIONS)
        self._write_engine = self._create_engine("READ COMMITTED", MAX_WRITE_CONNECTIONS)
        self._probe = VersionProbe(self._connect, "%s")
        try:
            with self._translate_errors(), self._write_engine.begin() as connection:
                _acquire_lock(connection, b"install")
                upgrade_database(connection)
        except BaseException:
            self.close()
            raise

    def get_versions(self, model_hash: bytes | None) -> VersionRows:
        with self._translate_errors():
            return self._probe.get_versions(model_hash)

    def begin_read(self) -> AbstractContextManager[Execute]:
        return self._begin_transaction(self._read_engine, Connection.begin)

    def begin_write(self, model_hash: bytes) -> AbstractContextManager[Execute]:
        return self._begin_transaction(self._write_engine, lambda connection: _acquire_lock(connection, model_hash))

    def close(self) -> None:
        self._probe.close()
        self._read_engine.dispose()
        self._write_engine.dispose()

    def _create_engine(self, isolation_level: str, max_connections: int) -> Engine:
        return create_engine(
            "postgresql+psycopg://",
            creator=lambda: self._connect(autocommit=False),
            isolation_level=isolation_level,
            pool_size=IDLE_CONNECTIONS_PER_POOL,
            max_overflow=max_connections - IDLE_CONNECTIONS_PER_POOL,
            pool_timeout=self.limits.lock_timeout_seconds,
            pool_pre_ping=True,
            hide_parameters=True,
        )

    def _connect(self, *, autocommit: bool = True) -> psycopg.Connection:
        connection = psycopg.connect(autocommit=True, **self._options)
        try:
            # The keepalives release the locks of a replica that has become unreachable.
            connection.execute(
                f"SET lock_timeout = {self.limits.lock_timeout_seconds * 1000:.0f};"
                "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3"
            )
        except BaseException:
            connection.close()
            raise
        connection.autocommit = autocommit
        connection.cursor_factory = _BinaryCursor
        return connection

    def _translate_error(self, error: BaseException) -> ServiceError | None:
        match error:
            case psycopg.errors.DiskFull():
                return make_storage_full_error()
            case psycopg.errors.LockNotAvailable():
                return make_busy_error(self.limits.lock_timeout_seconds)
            case psycopg.errors.DataCorrupted() | psycopg.errors.IndexCorrupted():
                return CorruptDataError(
                    "database_damaged", "PostgreSQL reports corrupt data. Restore it from a backup."
                )
            case (
                psycopg.OperationalError()
                | psycopg.InterfaceError()
                | psycopg.errors.InsufficientPrivilege()
                | psycopg.errors.ReadOnlySqlTransaction()
            ):
                cause = next((cause for cause in REPORTED_CAUSES if cause in str(error).lower()), "no connection")
                return UnavailableError(
                    "storage_unreachable",
                    f"The PostgreSQL database cannot be used ({cause}). "
                    "Try again shortly; if it persists, check the server and KNN_DATABASE_URL.",
                )
        return None


def _acquire_lock(connection: Connection, key: bytes) -> None:
    """Lock until the transaction ends. Unlike a row lock, it also covers a model that does not exist yet."""
    lock_id = int.from_bytes(key[:8], signed=True)
    connection.execute(select(func.pg_advisory_xact_lock(literal(lock_id, BigInteger))))
