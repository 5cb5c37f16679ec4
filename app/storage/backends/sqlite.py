"""One SQLite file with a write-ahead log (WAL), shared by any number of worker processes."""

import errno
import shutil
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import filelock
from sqlalchemy import Connection, Executable, QueuePool, create_engine, text

from app.core.errors import ConflictError, CorruptDataError, ServiceError, StorageFullError, UnavailableError
from app.storage.backends.base import Database, Execute, Parameters, VersionProbe, VersionRows
from app.storage.errors import make_busy_error, make_storage_full_error
from app.storage.limits import StorageLimits
from app.storage.migrations import DATABASE_FORMAT, read_format, upgrade_database

# Disk space for the pages that are still in SQLite's cache.
RESERVE_BYTES = 2 * 2**20
# SQLite gives its other files the mode of the main one.
FILE_MODE = 0o600
DIRECTORY_MODE = 0o700
LOCK_POLL_SECONDS = 0.002
MIN_LOCK_TIMEOUT_SECONDS = 0.01
CHECKPOINT_WRITER_TIMEOUT_SECONDS = 1.0
# Short, because writers are blocked while a checkpoint waits for readers.
CHECKPOINT_READER_TIMEOUT_SECONDS = 0.05
CHECKPOINT_INTERVAL_SECONDS = 0.25
_SELECT_DATABASE_BYTES = text("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")


class SqliteDatabase(Database):
    def __init__(self, data_directory: Path, limits: StorageLimits) -> None:
        super().__init__(limits)
        self._path = data_directory.absolute() / "knn.db"
        self._engine = create_engine(
            "sqlite://", creator=self._connect, poolclass=QueuePool, max_overflow=-1, hide_parameters=True
        )
        self._probe = VersionProbe(self._connect, "?")
        self._process_write_lock = threading.Lock()
        self._closed = threading.Event()
        self._checkpoint_requested = threading.Event()
        self._checkpoint_thread = threading.Thread(target=self._run_checkpoints, name="checkpoint", daemon=True)
        self._checkpoint_thread.start()
        try:
            with self._translate_errors():
                data_directory.mkdir(mode=DIRECTORY_MODE, parents=True, exist_ok=True)
                with suppress(FileExistsError):
                    self._path.touch(FILE_MODE, exist_ok=False)
                self._writer_queue_lock = filelock.FileLock(f"{self._path}-queue", mode=FILE_MODE)
                self._upgrade()
        except BaseException:
            self.close()
            raise
        # A killed process may have left purged values in the WAL.
        self._request_checkpoint_above(0)

    def get_versions(self, model_hash: bytes | None) -> VersionRows:
        try:
            return self._probe.get_versions(model_hash)
        except sqlite3.Error:
            with self._translate_errors():  # entered only on failure, as it would add a third to the cost
                raise

    def begin_read(self) -> AbstractContextManager[Execute]:
        return self._begin_transaction(self._engine, lambda connection: connection.exec_driver_sql("BEGIN"))

    @contextmanager
    def begin_write(self, model_hash: bytes) -> Iterator[Execute]:
        try:
            with self._begin_locked(secure_delete="ON") as execute:
                yield partial(self._execute_with_space_check, execute)
        except StorageFullError:
            self._truncate_wal(reader_timeout_seconds=1)  # frees the space that the failed write took
            raise

    @contextmanager
    def begin_delete(self, model_hash: bytes) -> Iterator[Execute]:
        # ON would write zeros for every freed page, and so fail on a full disk. FAST does not write those pages,
        # and auto_vacuum removes them from the file in the same commit.
        with self._begin_locked(secure_delete="FAST") as execute:
            yield execute
        if not self._truncate_wal(reader_timeout_seconds=1):
            self.request_checkpoint()

    def request_checkpoint(self) -> None:
        self._checkpoint_requested.set()

    def check_integrity(self) -> list[str]:
        try:
            with self._translate_errors(), closing(self._connect()) as connection:
                return [line for (line,) in connection.execute("PRAGMA integrity_check") if line != "ok"]
        except CorruptDataError as error:
            return [error.message]

    def write_backup(self, path: Path) -> None:
        if path.exists():
            raise ConflictError("backup_exists", f"'{path}' already exists. Give the name of a new file.")
        temporary_path = path.with_name(f"{path.name}.partial")
        try:
            temporary_path.unlink(missing_ok=True)
            temporary_path.touch(FILE_MODE)
        except OSError as error:
            message = f"Cannot write '{path}': {error.strerror}. Choose another path."
            raise UnavailableError("not_writable", message) from None
        try:
            with (
                self._translate_errors(),
                closing(self._connect()) as source,
                closing(sqlite3.connect(temporary_path)) as target,
            ):
                source.backup(target)
            temporary_path.rename(path)
        finally:
            temporary_path.unlink(missing_ok=True)

    def close(self) -> None:
        self._closed.set()
        self._checkpoint_requested.set()
        self._checkpoint_thread.join()
        self._probe.close()
        self._engine.dispose()

    def _connect(self) -> sqlite3.Connection:
        # With mode=rw, a missing file is an error instead of a new, empty database.
        connection = sqlite3.connect(
            f"{self._path.as_uri()}?mode=rw",
            timeout=self.limits.lock_timeout_seconds,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )
        try:
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA wal_autocheckpoint = 0")  # only `_truncate_wal` checkpoints
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def _upgrade(self) -> None:
        with self._engine.connect() as connection:
            is_current = read_format(connection) == DATABASE_FORMAT
            if is_current and connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal":
                return
        with self._enter_writer_queue(self.limits.lock_timeout_seconds), self._engine.begin() as connection:
            for pragma in ("page_size = 16384", "auto_vacuum = FULL", "journal_mode = WAL", "secure_delete = ON"):
                connection.exec_driver_sql(f"PRAGMA {pragma}").close()
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            upgrade_database(connection)

    def _enter_writer_queue(self, timeout_seconds: float) -> AbstractContextManager[object]:
        """No transaction of any process begins to write while another thread holds this lock."""
        return self._writer_queue_lock.acquire(timeout_seconds, poll_interval=LOCK_POLL_SECONDS)

    @contextmanager
    def _begin_locked(self, *, secure_delete: str) -> Iterator[Execute]:
        """Acquire SQLite's write lock fairly.

        SQLite's own waiters back off, so a busy process would starve the others. Here each process sends one thread
        at a time, and the next writer holds the queue lock, which the previous writer needs in order to write again.
        """
        deadline = time.monotonic() + self.limits.lock_timeout_seconds

        def get_remaining_seconds() -> float:
            return max(deadline - time.monotonic(), MIN_LOCK_TIMEOUT_SECONDS)

        def begin(connection: Connection) -> None:
            connection.exec_driver_sql(f"PRAGMA secure_delete = {secure_delete}").close()
            with self._enter_writer_queue(get_remaining_seconds()):
                connection.exec_driver_sql(_format_busy_timeout(get_remaining_seconds())).close()
                connection.exec_driver_sql("BEGIN IMMEDIATE")

        if not self._process_write_lock.acquire(timeout=get_remaining_seconds()):
            raise make_busy_error(self.limits.lock_timeout_seconds)
        with ExitStack() as stack:
            stack.callback(self._process_write_lock.release)
            stack.callback(self._request_checkpoint_above, self.limits.max_wal_bytes)
            yield stack.enter_context(self._begin_transaction(self._engine, begin))

    def _execute_with_space_check(
        self, execute: Execute, statement: Executable, parameters: Parameters = None
    ) -> Sequence[Any]:
        """A blob needs space in the WAL and in the main file. If it fits only the WAL, it blocks every later write."""
        if parameters and isinstance(blob := parameters.get("content"), bytes):
            with self._translate_errors():
                available_bytes = self._path.stat().st_size + shutil.disk_usage(self._path.parent).free
            if execute(_SELECT_DATABASE_BYTES)[0][0] + 2 * len(blob) + RESERVE_BYTES > available_bytes:
                raise make_storage_full_error()
        return execute(statement, parameters)

    def _request_checkpoint_above(self, wal_bytes: int) -> None:
        with suppress(OSError):
            if Path(f"{self._path}-wal").stat().st_size > wal_bytes:
                self.request_checkpoint()

    def _run_checkpoints(self) -> None:
        while self._checkpoint_requested.wait() and not self._closed.is_set():
            self._checkpoint_requested.clear()
            if not self._truncate_wal(reader_timeout_seconds=CHECKPOINT_READER_TIMEOUT_SECONDS):
                self.request_checkpoint()
            self._closed.wait(CHECKPOINT_INTERVAL_SECONDS)

    def _truncate_wal(self, *, reader_timeout_seconds: float) -> bool:
        """Move the WAL into the main file. Return False if a writer is active or a reader still needs old pages.

        Before SQLite 3.51.3, a checkpoint that races a writer can lose a commit, and a TRUNCATE checkpoint that does
        not get the write lock continues without it. So this excludes new writers and waits for the active one first.
        """
        try:
            with closing(self._connect()) as connection, self._enter_writer_queue(CHECKPOINT_WRITER_TIMEOUT_SECONDS):
                connection.execute(_format_busy_timeout(CHECKPOINT_WRITER_TIMEOUT_SECONDS))
                connection.execute("BEGIN IMMEDIATE")
                connection.execute("ROLLBACK")
                connection.execute(_format_busy_timeout(reader_timeout_seconds))
                is_blocked = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
                return not is_blocked
        except sqlite3.Error, OSError:
            return False

    def _translate_error(self, error: BaseException) -> ServiceError | None:
        if isinstance(error, filelock.Timeout):
            return make_busy_error(self.limits.lock_timeout_seconds)
        if isinstance(error, OSError):
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            return make_storage_full_error() if is_full else self._make_directory_error(error.strerror)
        code = getattr(error, "sqlite_errorcode", 0)
        # A quota or a file size limit is reported as a failed write.
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE):
            return make_storage_full_error()
        match code & 0xFF:
            case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED | sqlite3.SQLITE_PROTOCOL:
                return make_busy_error(self.limits.lock_timeout_seconds)
            case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
                message = f"The database file '{self._path.name}' is corrupt. Restore it from a backup."
                return CorruptDataError("database_damaged", message)
            case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_READONLY | sqlite3.SQLITE_PERM | sqlite3.SQLITE_IOERR:
                return self._make_directory_error(str(error))
        return None

    def _make_directory_error(self, reason: str | None) -> ServiceError:
        return UnavailableError(
            "data_folder_unusable",
            f"Cannot use the data directory '{self._path.parent}': {reason}. "
            "Make it writable, choose another with --data-dir, or store nothing with --memory.",
        )


def _format_busy_timeout(timeout_seconds: float) -> str:
    return f"PRAGMA busy_timeout = {timeout_seconds * 1000:.0f}"
