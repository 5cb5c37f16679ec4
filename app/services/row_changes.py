"""The one write path for rows: upserts and deletions, validated and stored as one version."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from app.core.arrays import Int64Array
from app.core.errors import ConflictError
from app.core.messages import format_value, format_values
from app.core.schema import Diagnostic
from app.model import CategoryAdditions, ErrorLocator, FittedModel, validate_examples
from app.registry import find_unlabeled_ids, select_labeled_rows
from app.registry.metadata import encode_category_additions
from app.services.row_keys import format_keys
from app.storage import NO_DATA, NO_IDS, Segment, WriteTransaction

NEW_ROW = -1


@dataclass(frozen=True)
class Upserts:
    """Typed rows to write.

    Attributes:
        existing_ids: Shape (row_count,): the distinct id that each row overwrites, or NEW_ROW.
        locate_error: Names a row by its index in `data`.
    """

    data: pa.Table
    existing_ids: Int64Array
    locate_error: ErrorLocator

    def take(self, indices: Int64Array) -> Upserts:
        return Upserts(
            self.data.take(indices),
            self.existing_ids[indices],
            lambda index, error: self.locate_error(int(indices[index]), error),
        )


@dataclass(frozen=True)
class Deletions:
    """Distinct ids of stored rows and, if the model has a key, their keys from `format_keys`."""

    ids: Int64Array
    keys: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class WriteOutcome:
    """The result of a write. `ids` has those of the upserted rows, ascending."""

    version: int
    ids: list[int]
    inserted_count: int = 0
    updated_count: int = 0
    deleted_count: int = 0
    notes: tuple[Diagnostic, ...] = ()


NO_UPSERTS = Upserts(NO_DATA, NO_IDS, lambda _, error: error)
NO_DELETIONS = Deletions(NO_IDS)


def apply_row_changes(
    transaction: WriteTransaction,
    fitted: FittedModel,
    upserts: Upserts = NO_UPSERTS,
    deletions: Deletions = NO_DELETIONS,
) -> WriteOutcome:
    """Store the changes as the next version, or create no version if there are none.

    Args:
        fitted: That of the transaction's version.
        upserts: New rows get the next ids, in order, and their keys must be unused.
        deletions: They have no id in common with `upserts`.
    """
    record = transaction.record
    if not len(upserts.existing_ids) and not len(deletions.ids):
        return WriteOutcome(version=record.version, ids=[])
    is_new = upserts.existing_ids == NEW_ROW
    inserted_count = int(is_new.sum())
    ids = upserts.existing_ids.copy()
    ids[is_new] = record.next_id + np.arange(inserted_count)
    if (ids[1:] < ids[:-1]).any():
        order = np.argsort(ids)
        upserts = upserts.take(order)
        ids = ids[order]
    changes = Segment(ids, upserts.data, deletions.ids)

    labeled = select_labeled_rows(changes, fitted.schema)
    _, additions = validate_rows(
        fitted, labeled, lambda index, error: upserts.locate_error(int(ids.searchsorted(labeled.ids[index])), error)
    )
    new_record = transaction.write_rows(
        changes,
        unlabeled_ids=find_unlabeled_ids(changes, fitted.schema),
        category_additions=encode_category_additions(additions),
    )
    if new_record.row_count < fitted.fit.k:
        message = f"Fewer than k = {fitted.fit.k} rows would remain. Lower k or add rows first, or delete the model."
        raise ConflictError("too_few_rows", message)
    transaction.delete_keys(deletions.keys)
    updated_count = len(ids) - inserted_count
    if inserted_count and (key_name := fitted.fit.options.key):
        transaction.insert_keys(format_keys(changes.data[key_name][updated_count:]), ids[updated_count:])
    return WriteOutcome(
        version=new_record.version,
        ids=ids.tolist(),
        inserted_count=inserted_count,
        updated_count=updated_count,
        deleted_count=len(deletions.ids),
        notes=_describe_additions(additions, fitted.schema.label.name),
    )


def validate_rows(
    fitted: FittedModel, rows: Segment, locate_error: ErrorLocator
) -> tuple[FittedModel, CategoryAdditions]:
    """Check that labeled rows can be stored under a fit. Return the model with their new categories, and those."""
    if not len(rows.ids):
        return fitted, {}
    additions = fitted.encoder.find_new_categories(rows.data)
    fitted = replace(fitted, encoder=fitted.encoder.add_categories(additions))
    validate_examples(fitted.fit, fitted.encode_rows(rows.ids, rows.data).examples, locate_error)
    return fitted, additions


def _describe_additions(additions: CategoryAdditions, label_name: str) -> tuple[Diagnostic, ...]:
    notes = []
    for name, added_values in additions.items():
        if values := [value for value in added_values if value is not None]:
            noun = "class" if name == label_name else "category"
            notes.append(
                Diagnostic(f"new_{noun}", f"New {noun} in column {format_value(name)}: {format_values(values)}.")
            )
    return tuple(notes)
