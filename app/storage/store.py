"""Every operation on stored models, written once for all backends."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy import select

from app.core.errors import NotFoundError
from app.storage import compaction, schema
from app.storage.backends.base import Database, Execute
from app.storage.checksums import append_checksum, verify_checksum
from app.storage.errors import check_version, make_model_exists_error, make_unknown_model_error
from app.storage.leases import LeaseTable
from app.storage.records import ModelRecord
from app.storage.snapshot import Snapshot, parse_model_record, select_fields
from app.storage.transactions import WriteTransaction

UID_BYTES = 16


class Store:
    """The stored models. It is thread-safe, and owns `database`."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.is_remote = database.is_remote
        self.leases = LeaseTable(database)

    def ping(self) -> None:
        self.get_version("")

    def close(self) -> None:
        self._database.close()

    def get_version(self, name: str) -> int | None:
        return self.get_versions(name).get(name)

    def get_versions(self, name: str | None) -> dict[str, int]:
        """Return the version of that model, or for None of any two models. It never waits for a writer."""
        rows = self._database.get_versions(None if name is None else schema.hash_text(name))
        return {schema.decode_text(stored_name): version for stored_name, version in rows}

    def list_models(self) -> list[ModelRecord]:
        with self._database.begin_read() as execute:
            return list(map(parse_model_record, execute(select_fields(schema.models).order_by(schema.models.c.name))))

    @contextmanager
    def begin_read(self, name: str) -> Iterator[Snapshot]:
        """Open a snapshot of a model, or raise NotFoundError."""
        with self._database.begin_read() as execute:
            yield Snapshot(execute, _read_record(execute, name))

    @contextmanager
    def begin_edit(self, name: str) -> Iterator[WriteTransaction]:
        """Hold the write lock of a model. Commit durably on exit, or roll back on an exception."""
        with self._database.begin_write(schema.hash_text(name)) as execute:
            yield WriteTransaction(execute, _read_record(execute, name), self._database.limits)

    @contextmanager
    def begin_create(
        self,
        name: str,
        *,
        summary: bytes,
        row_count: int,
        next_id: int,
        unlabeled_row_count: int = 0,
        replace: bool = False,
        expected_version: int | None = None,
    ) -> Iterator[WriteTransaction]:
        """As `begin_edit`, for a new model. The caller must call `write_model`.

        Args:
            name: With `summary` and the counts, a field of the new `ModelRecord`.
            replace: Whether an existing model is replaced. Otherwise it is a ConflictError.
            expected_version: The version that the existing model must have.
        """
        model_hash = schema.hash_text(name)
        with self._database.begin_write(model_hash) as execute:
            existing = execute(select(schema.models.c.version).where(schema.models.c.model == model_hash))
            check_version(name, existing[0].version if existing else None, expected_version)
            if existing and not replace:
                raise make_model_exists_error(name)
            deleted = schema.deleted_models
            previous = existing or execute(select(deleted.c.version).where(deleted.c.model == model_hash))
            version = previous[0].version + 1 if previous else 1
            _clear_model(execute, model_hash)
            record = ModelRecord(
                name=name,
                uid=secrets.token_hex(UID_BYTES),
                version=version,
                fit_version=version,
                metadata_revision=1,
                row_count=row_count,
                unlabeled_row_count=unlabeled_row_count,
                next_id=next_id,
                summary=summary,
                fitted_row_count=row_count,
            )
            yield WriteTransaction(execute, record, self._database.limits)
        if existing:
            self.request_checkpoint()

    def delete_model(self, name: str, *, expected_version: int | None = None) -> None:
        model_hash = schema.hash_text(name)
        with self._database.begin_delete(model_hash) as execute:
            version = _read_record(execute, name).version
            check_version(name, version, expected_version)
            _clear_model(execute, model_hash)
            execute(schema.deleted_models.insert(), {"model": model_hash, "version": version})

    def compact(self, name: str) -> None:
        """Merge small segments and delete expired idempotency records. It takes the write lock only if needed."""
        limits = self._database.limits
        model_hash = schema.hash_text(name)
        table = schema.idempotency_records
        oldest_retained = int(time.time()) - limits.idempotency_retention_seconds
        is_expired = (table.c.model == model_hash) & (table.c.created_at < oldest_retained)
        with suppress(NotFoundError):
            with self._database.begin_read() as execute:
                entries = Snapshot(execute, _read_record(execute, name)).list_segments()
                has_expired_records = bool(execute(select(table.c.created_at).where(is_expired).limit(1)))
            if has_expired_records:
                with self._database.begin_write(model_hash) as execute:
                    execute(table.delete().where(is_expired))
            if compaction.select_mergeable_segments(entries, limits):
                # Bounded, since concurrent edits schedule their own compaction.
                for _ in entries:
                    with self.begin_edit(name) as transaction:
                        if not compaction.merge_once(transaction):
                            break

    def purge_segments(self, name: str) -> ModelRecord:
        """Rewrite each segment that has dead rows, one per transaction. Return the record whose removals are purged."""
        with self.begin_read(name) as snapshot:
            positions = [entry.position for entry in snapshot.list_segments() if entry.dead_row_count]
        cache: compaction.AffectedIdCache = {}
        for position in positions:
            with self.begin_edit(name) as transaction:
                compaction.purge_segment(transaction, position, cache)
        return snapshot.record

    def request_checkpoint(self) -> None:
        """Remove overwritten pages from SQLite's files soon."""
        self._database.request_checkpoint()

    def get_evaluation(self, name: str, version: int) -> bytes | None:
        """Return the evaluation saved for a version. A corrupt one counts as absent, since it can be recomputed."""
        table = schema.evaluations
        query = select(table.c.content).where(table.c.model == schema.hash_text(name), table.c.version == version)
        with self._database.begin_read() as execute:
            rows = execute(query)
        content = verify_checksum(rows[0].content) if rows else None
        return None if content is None else bytes(content)

    def save_evaluation(self, record: ModelRecord, content: bytes) -> None:
        """Save the evaluation of `record`, unless the model has since been changed, purged or deleted."""
        model_hash = schema.hash_text(record.name)
        table = schema.evaluations
        with suppress(NotFoundError), self._database.begin_write(model_hash) as execute:
            current = _read_record(execute, record.name)
            if current.version == record.version and current.metadata_revision == record.metadata_revision:
                execute(table.delete().where(table.c.model == model_hash))
                values = {"model": model_hash, "version": record.version, "content": append_checksum(content)}
                execute(table.insert(), values)

    def check(self) -> list[str]:
        """Return the structural errors of the SQLite file. Reading a model verifies its contents."""
        return self._database.check_integrity()

    def backup(self, path: Path) -> None:
        """Copy a snapshot of a live SQLite database to the new file `path`."""
        self._database.write_backup(Path(path))


def _read_record(execute: Execute, name: str) -> ModelRecord:
    rows = execute(select_fields(schema.models).where(schema.models.c.model == schema.hash_text(name)))
    if not rows:
        raise make_unknown_model_error(name)
    return parse_model_record(rows[0])


def _clear_model(execute: Execute, model_hash: bytes) -> None:
    for table in schema.MODEL_TABLES:
        execute(table.delete().where(table.c.model == model_hash))
