"""Turns the parsed rows of each kind of write into row changes.

Each `prepare_*` function runs before the write lock is acquired, and returns the step that runs under it.
"""

from collections.abc import Callable, Sequence

import numpy as np

from app.core.arrays import find_last_writes
from app.core.errors import ConflictError, InvalidInputError
from app.core.messages import format_value
from app.model import FittedModel
from app.registry import ModelRegistry
from app.services.row_changes import NEW_ROW, NO_UPSERTS, Deletions, Upserts, WriteOutcome, apply_row_changes
from app.services.row_keys import (
    KeyValue,
    find_key_indices,
    format_keys,
    make_duplicate_key_error,
    normalize_keys,
    parse_keys,
    validate_keys,
    validate_keys_present,
)
from app.services.row_sources import ParsedRows
from app.services.row_sync import plan_sync
from app.storage import WriteTransaction

type CommitStep = Callable[[WriteTransaction, FittedModel], WriteOutcome]


def has_same_columns(left: FittedModel, right: FittedModel) -> bool:
    """Return whether rows that were parsed for one model are valid for the other."""
    return left.schema == right.schema and left.fit.options.key == right.fit.options.key


def check_keys_unused(transaction: WriteTransaction, upserts: Upserts, key_name: str) -> None:
    """Raise ConflictError if a stored row has the key of one of `upserts`."""
    ids = transaction.resolve_keys(format_keys(upserts.data[key_name]))
    for index in np.flatnonzero(ids != NEW_ROW)[:1].tolist():
        reason = f"already belongs to the row with id {ids[index]}. Use an upsert to replace that row"
        raise make_duplicate_key_error(upserts.data, key_name, index, reason, upserts.locate_error, is_conflict=True)


def prepare_append(fitted: FittedModel, rows: ParsedRows) -> CommitStep:
    key_name = fitted.fit.options.key
    upserts = rows.to_new_rows()
    if key_name is not None:
        validate_keys(rows.data, key_name, rows.locate_error, is_append=True)

    def commit(transaction: WriteTransaction, current: FittedModel) -> WriteOutcome:
        if key_name is not None:
            check_keys_unused(transaction, upserts, key_name)
        return apply_row_changes(transaction, current, upserts)

    return commit


def prepare_batch(fitted: FittedModel, rows: ParsedRows, deletes: Sequence[KeyValue]) -> CommitStep:
    key_name = fitted.fit.options.key
    if key_name is None:
        return _prepare_batch_by_id(rows, deletes)
    deleted_keys = list(dict.fromkeys(format_keys(parse_keys(deletes, fitted.encoder.column_by_name[key_name]))))
    upserts = _deduplicate_keys(rows, key_name) if rows.data.num_rows else NO_UPSERTS
    upserted_keys = format_keys(upserts.data[key_name]) if rows.data.num_rows else []
    if conflicting_keys := set(deleted_keys).intersection(upserted_keys):
        index = upserted_keys.index(min(conflicting_keys))
        reason = "is in both 'upsert' and 'delete'. Remove it from one"
        raise make_duplicate_key_error(upserts.data, key_name, index, reason, upserts.locate_error, is_conflict=False)

    def commit(transaction: WriteTransaction, current: FittedModel) -> WriteOutcome:
        resolved = Upserts(upserts.data, transaction.resolve_keys(upserted_keys), upserts.locate_error)
        deleted_ids = transaction.resolve_keys(deleted_keys)
        deletions = Deletions(deleted_ids[deleted_ids != NEW_ROW], deleted_keys)
        return apply_row_changes(transaction, current, resolved, deletions)

    return commit


def prepare_sync(
    registry: ModelRegistry, name: str, fitted: FittedModel, rows: ParsedRows, key_name: str
) -> CommitStep:
    with registry.store.begin_read(name) as snapshot:
        is_comparable = has_same_columns(registry.read_metadata(snapshot).fitted, fitted)
        early_plan = plan_sync(snapshot, rows, key_name) if is_comparable else None

    def commit(transaction: WriteTransaction, current: FittedModel) -> WriteOutcome:
        record = transaction.record
        plan = early_plan
        if plan is None or plan.version != record.version:
            plan = plan_sync(transaction, rows, key_name)
        stored_count = record.row_count + record.unlabeled_row_count
        if len(plan.deletions.ids) == stored_count:
            message = (
                f"The sync would delete all {stored_count:,} rows, because the file has none of their keys in column "
                f"{format_value(key_name)}. Check the file, or upload it as a new table with replace=true."
            )
            raise ConflictError("sync_deletes_all_rows", message, column=key_name)
        return apply_row_changes(transaction, current, plan.upserts, plan.deletions)

    return commit


def _deduplicate_keys(rows: ParsedRows, key_name: str) -> Upserts:
    """Keep the last row with each key, at the position of the first."""
    validate_keys_present(rows.data, key_name, rows.locate_error)
    keys = normalize_keys(rows.data[key_name])
    last_indices = find_last_writes(find_key_indices(keys, keys))
    upserts = rows.to_new_rows()
    return upserts if len(last_indices) == len(keys) else upserts.take(last_indices)


def _prepare_batch_by_id(rows: ParsedRows, deletes: Sequence[KeyValue]) -> CommitStep:
    row_ids = []
    for index, value in enumerate(deletes):
        if not isinstance(value, int) or isinstance(value, bool):
            message = f"Item {index} of 'delete' is {format_value(value)}, but a model with no key needs a row id."
            raise InvalidInputError("bad_value", message, field="delete")
        row_ids.append(value)

    def commit(transaction: WriteTransaction, current: FittedModel) -> WriteOutcome:
        possible_ids = np.array([row_id for row_id in row_ids if 0 <= row_id < transaction.record.next_id], np.int64)
        return apply_row_changes(
            transaction, current, rows.to_new_rows(), Deletions(transaction.read_rows(possible_ids).ids)
        )

    return commit
