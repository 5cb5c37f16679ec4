"""The use cases that edit rows. Each is one transaction, which is durable before it returns.

Each takes `expected_version`, the version that the model must have when the write lock is acquired.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import BinaryIO

import msgspec
import numpy as np
import pyarrow as pa

from app.core.errors import InvalidInputError
from app.core.progress import ProgressCallback, ignore_progress
from app.core.schema import Diagnostic
from app.core.values import flatten_record
from app.model import FittedModel
from app.registry import ModelRegistry
from app.services.idempotency import find_stored_outcome, save_outcome
from app.services.models import check_model_not_replaced
from app.services.row_changes import Deletions, Upserts, WriteOutcome, apply_row_changes
from app.services.row_keys import KeyValue, format_keys, validate_keys, validate_keys_present
from app.services.row_plans import (
    CommitStep,
    check_keys_unused,
    has_same_columns,
    prepare_append,
    prepare_batch,
    prepare_sync,
)
from app.services.row_queries import read_typed_row
from app.services.row_sources import FileSource, ParsedRows, RecordSource, RowSource, locate_row_error, parse_records
from app.storage import WriteTransaction, check_version
from app.tables import ReadOptions

VERSIONS_PER_COMPACTION = 32


@dataclass(frozen=True)
class RowWriteResult:
    """`notes` reports new classes and categories, and skipped lines."""

    ids: list[int]
    version: int
    notes: tuple[Diagnostic, ...]


@dataclass(frozen=True)
class BatchWriteResult:
    """The numbers of rows that were changed. If all are 0, `version` is unchanged."""

    inserted: int
    updated: int
    deleted: int
    version: int
    notes: tuple[Diagnostic, ...]


def append_rows(
    registry: ModelRegistry,
    name: str,
    rows: Iterable[dict[str, object]],
    idempotency_key: str | None,
    progress: ProgressCallback = ignore_progress,
    *,
    expected_version: int | None = None,
) -> RowWriteResult:
    """Append JSON objects. A retry with the same `idempotency_key` returns the first result."""
    source = RecordSource(rows, registry.settings, progress)
    outcome = _write(registry, name, source, prepare_append, idempotency_key, expected_version)
    return RowWriteResult(outcome.ids, outcome.version, outcome.notes)


def append_file(
    registry: ModelRegistry,
    name: str,
    file: BinaryIO,
    read_options: ReadOptions,
    idempotency_key: str | None,
    progress: ProgressCallback = ignore_progress,
    *,
    expected_version: int | None = None,
) -> RowWriteResult:
    """As `append_rows`, for the labeled rows of a file."""
    source = FileSource(file, read_options, registry.settings, progress)
    outcome = _write(registry, name, source, prepare_append, idempotency_key, expected_version)
    return RowWriteResult(outcome.ids, outcome.version, outcome.notes)


def write_batch(
    registry: ModelRegistry,
    name: str,
    upserts: Iterable[dict[str, object]],
    deletes: Sequence[KeyValue],
    idempotency_key: str | None,
    progress: ProgressCallback = ignore_progress,
    *,
    expected_version: int | None = None,
) -> BatchWriteResult:
    """Upsert and delete rows by key. Of several upserts with one key, the last is stored.

    On a model with no key, `upserts` are appended and `deletes` has ids. An unknown key or id is ignored.
    """
    prepare = partial(prepare_batch, deletes=deletes)
    source = RecordSource(upserts, registry.settings, progress)
    operation = b"batch" + msgspec.json.encode(deletes)
    return _to_batch_result(_write(registry, name, source, prepare, idempotency_key, expected_version, operation))


def merge_file(
    registry: ModelRegistry,
    name: str,
    file: BinaryIO,
    read_options: ReadOptions,
    idempotency_key: str | None,
    progress: ProgressCallback = ignore_progress,
    *,
    delete_absent: bool,
    expected_version: int | None = None,
) -> BatchWriteResult:
    """Upsert the rows of a file by key. With `delete_absent` it is a sync, which writes only the differences."""
    mode = "sync" if delete_absent else "upsert"

    def prepare(fitted: FittedModel, rows: ParsedRows) -> CommitStep:
        key_name = fitted.fit.options.key
        if key_name is None:
            message = f"mode={mode} matches rows by key, but the model has none. Set its 'key' option first."
            raise InvalidInputError("no_key", message, field="mode")
        validate_keys(rows.data, key_name, rows.locate_error)
        if delete_absent:
            return prepare_sync(registry, name, fitted, rows, key_name)
        return prepare_batch(fitted, rows, ())

    source = FileSource(file, read_options, registry.settings, progress, keep_unlabeled=delete_absent)
    return _to_batch_result(_write(registry, name, source, prepare, idempotency_key, expected_version, mode.encode()))


def update_row(
    registry: ModelRegistry, name: str, row_id: int, cells: dict[str, object], *, expected_version: int | None = None
) -> RowWriteResult:
    """Change some cells of one row. The other cells keep their stored values."""
    if not cells:
        raise InvalidInputError("no_change", 'Give the columns to change, such as {"label": "A"}.')
    registry.get_model(name)  # so that the write lock is not held during a first load
    with registry.store.begin_edit(name) as transaction:
        check_version(name, transaction.record.version, expected_version)
        fitted = registry.read_metadata(transaction).fitted
        old_row = read_typed_row(registry.get_model(name), transaction, row_id)
        new_row = _replace_cells(registry, fitted, old_row, cells, row_id)
        upserts = Upserts(new_row, np.array([row_id]), lambda _, error: locate_row_error(row_id, error))
        if key_name := fitted.fit.options.key:
            _change_key(transaction, key_name, old_row, upserts)
        outcome = apply_row_changes(transaction, fitted, upserts)
    _schedule_compaction(registry, name, outcome)
    return RowWriteResult([row_id], outcome.version, outcome.notes)


def delete_row(
    registry: ModelRegistry, name: str, row_id: int, *, expected_version: int | None = None
) -> RowWriteResult:
    registry.get_model(name)  # so that the write lock is not held during a first load
    with registry.store.begin_edit(name) as transaction:
        check_version(name, transaction.record.version, expected_version)
        fitted = registry.read_metadata(transaction).fitted
        row = read_typed_row(registry.get_model(name), transaction, row_id)
        key_name = fitted.fit.options.key
        deletions = Deletions(np.array([row_id]), format_keys(row[key_name]) if key_name else ())
        outcome = apply_row_changes(transaction, fitted, deletions=deletions)
    _schedule_compaction(registry, name, outcome)
    return RowWriteResult([row_id], outcome.version, ())


def _write(
    registry: ModelRegistry,
    name: str,
    source: RowSource,
    prepare: Callable[[FittedModel, ParsedRows], CommitStep],
    idempotency_key: str | None,
    expected_version: int | None,
    operation: bytes = b"",
) -> WriteOutcome:
    """Parse without the lock, and commit. `operation` distinguishes the digests of requests with the same rows."""
    while True:
        with registry.store.begin_read(name) as snapshot:
            parsed_with = registry.read_metadata(snapshot).fitted
        rows = source.parse(parsed_with)
        commit = prepare(parsed_with, rows)
        digest = source.compute_digest() if idempotency_key else b""
        if operation:
            digest = hashlib.sha256(operation + digest).digest()
        with registry.store.begin_edit(name) as transaction:
            if idempotency_key and (outcome := find_stored_outcome(transaction, idempotency_key, digest)):
                return outcome
            check_version(name, transaction.record.version, expected_version)
            check_model_not_replaced(transaction.record, snapshot.record)
            fitted = registry.read_metadata(transaction).fitted
            if not has_same_columns(fitted, parsed_with):
                continue
            outcome = commit(transaction, fitted)
            outcome = replace(outcome, notes=rows.notes + outcome.notes)
            if idempotency_key:
                save_outcome(transaction, idempotency_key, digest, outcome)
        _schedule_compaction(registry, name, outcome)
        return outcome


def _schedule_compaction(registry: ModelRegistry, name: str, outcome: WriteOutcome) -> None:
    if outcome.version % VERSIONS_PER_COMPACTION == 0:
        registry.schedule_task(registry.store.compact, name)


def _to_batch_result(outcome: WriteOutcome) -> BatchWriteResult:
    return BatchWriteResult(
        inserted=outcome.inserted_count,
        updated=outcome.updated_count,
        deleted=outcome.deleted_count,
        version=outcome.version,
        notes=outcome.notes,
    )


def _replace_cells(
    registry: ModelRegistry, fitted: FittedModel, row: pa.Table, cells: dict[str, object], row_id: int
) -> pa.Table:
    schema = fitted.schema
    cells = flatten_record(cells, fitted.encoder.column_by_name)
    # An ignored column may be absent from a record, so the unchanged columns are parsed as ignored.
    columns = tuple(column if column.name in cells else replace(column, role="ignored") for column in schema.columns)
    parsed = parse_records([cells], replace(schema, columns=columns), registry.settings, first_row=row_id)
    return pa.table({name: (parsed if name in cells else row)[name] for name in row.column_names})


def _change_key(transaction: WriteTransaction, key_name: str, old_row: pa.Table, upserts: Upserts) -> None:
    validate_keys_present(upserts.data, key_name, upserts.locate_error)
    old_keys = format_keys(old_row[key_name])
    new_keys = format_keys(upserts.data[key_name])
    if new_keys != old_keys:
        check_keys_unused(transaction, upserts, key_name)
        transaction.delete_keys(old_keys)
        transaction.insert_keys(new_keys, upserts.existing_ids)
