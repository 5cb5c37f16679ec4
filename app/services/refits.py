"""Fits a stored model again, optionally with other options or column roles.

The fit runs without a lock, on a snapshot. Its commit then takes in the edits that were made in the meantime.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic import BaseModel

from app.core.arrays import sample_indices
from app.core.errors import InvalidInputError
from app.core.messages import format_value
from app.core.model_options import FitOptions
from app.core.progress import ProgressCallback
from app.core.schema import Diagnostic, Schema, Table
from app.model import FittedModel, fit_model, make_row_id_locator, plan_refit, validate_k
from app.registry import ModelRegistry, ModelVersion, count_cells_per_row, find_unlabeled_ids, select_labeled_rows
from app.registry.metadata import encode_metadata
from app.services.fit_progress import REQUESTED_FIT_TASK, publish_progress
from app.services.fitting import get_given_options, list_inferred_text_columns, resolve_option_columns
from app.services.model_card import encode_summary
from app.services.models import check_model_not_replaced
from app.services.row_changes import validate_rows
from app.services.row_keys import format_keys, validate_keys
from app.services.task_leases import TaskLease
from app.storage import NO_IDS, ModelRecord, Segment, Snapshot, check_version, merge_segments
from app.tables import ColumnOptions, retype_table


@dataclass(frozen=True)
class _Retyping:
    """A change of column roles or types, which rewrites every stored row."""

    old_schema: Schema
    column_options: ColumnOptions
    reserved: dict[str, str]

    def apply(self, rows: Segment) -> tuple[Schema, Segment, tuple[Diagnostic, ...]]:
        table = Table(self.old_schema, rows.ids, rows.data)
        retyped = retype_table(table, self.column_options, reserved=self.reserved)
        return retyped.table.schema, Segment(rows.ids, retyped.table.data, NO_IDS), retyped.notes


@dataclass(frozen=True)
class _PreparedRefit:
    """A fit that is ready to be committed.

    Attributes:
        source: The version whose rows were fitted.
        checked_version: `fitted` accepts every row up to this version.
        retyping: None if the stored rows stay as they are. Otherwise `schema`, `rows` and `notes` are its result.
    """

    source: ModelRecord
    checked_version: int
    fitted: FittedModel
    retyping: _Retyping | None
    schema: Schema
    rows: Segment | None
    notes: tuple[Diagnostic, ...]


def refit_model(
    registry: ModelRegistry,
    name: str,
    change: BaseModel,
    progress: ProgressCallback,
    *,
    expected_version: int | None = None,
) -> ModelVersion:
    """Fit the model's current rows again, keeping their ids, and return the new version.

    Args:
        change: Has any of the fields of `ColumnOptions` and `FitOptions`. With none, `auto` settings are chosen again.
        expected_version: The version that the model must have, at the start and at the commit.
    """
    with publish_progress(TaskLease(registry, name, REQUESTED_FIT_TASK), progress) as report_step:
        while not try_refit(registry, name, change, report_step, expected_version=expected_version):
            report_step("Starting again")
        report_step("Building the index")
        return registry.wait_for_model(name, report_step)


def try_refit(
    registry: ModelRegistry,
    name: str,
    change: BaseModel,
    progress: ProgressCallback,
    *,
    expected_version: int | None = None,
) -> bool:
    """Fit and commit. Return False, with nothing changed, if a concurrent change made the fit obsolete."""
    prepared = _prepare_refit(registry, name, change, progress, expected_version)
    progress("Storing the model")
    if not _commit_refit(registry, prepared, expected_version):
        return False
    registry.store.request_checkpoint()
    return True


def get_max_sample_size(registry: ModelRegistry, record: ModelRecord, schema: Schema) -> int:
    """Return how many rows a fit or a cross-validation may read: all, unless the model is sharded."""
    if not registry.is_sharded(record):
        return record.row_count + record.unlabeled_row_count
    return min(
        registry.limits.max_sample_row_count, registry.limits.max_sample_cell_count // count_cells_per_row(schema)
    )


def _prepare_refit(
    registry: ModelRegistry, name: str, change: BaseModel, progress: ProgressCallback, expected_version: int | None
) -> _PreparedRefit:
    fit_changes = get_given_options(change, FitOptions)
    column_options = ColumnOptions(**get_given_options(change, ColumnOptions))
    progress("Reading the rows")
    with registry.store.begin_read(name) as snapshot:
        source = snapshot.record
        check_version(name, source.version, expected_version)
        previous = registry.read_metadata(snapshot).fitted
        options, kept_settings = plan_refit(previous.fit, fit_changes)
        options = resolve_option_columns(options, previous.schema)
        sample_size = get_max_sample_size(registry, source, previous.schema)
        retyping = None
        reserved = options.get_reserved_columns()
        if column_options != ColumnOptions() or reserved != previous.fit.options.get_reserved_columns():
            retyping = _Retyping(previous.schema, column_options, reserved)
        is_sampled = retyping is None and source.row_count > sample_size
        rows = _read_sample(snapshot, previous.schema, sample_size) if is_sampled else snapshot.read_changes()

    schema = previous.schema
    notes: tuple[Diagnostic, ...] = ()
    if retyping:
        schema, retyped_rows, notes = retyping.apply(rows)
        if schema == previous.schema and options.key == previous.fit.options.key:
            retyping = None  # the options restate the current columns, so the stored rows stay
        else:
            rows = retyped_rows
    if retyping and options.key is not None:
        validate_keys(rows.data, options.key, make_row_id_locator(rows.ids))
    if schema != previous.schema:
        kept_settings = {}  # they were chosen for other columns
        options = _drop_obsolete_options(options, fit_changes, previous.schema, schema)
    old_text_columns = {column.name for column in previous.schema.features if column.type == "text"}
    text_columns = [name for name in list_inferred_text_columns(schema, column_options) if name not in old_text_columns]

    labeled = select_labeled_rows(rows, schema)
    if not len(labeled.ids):
        message = f"No row has a value in column {format_value(schema.label.name)}. Choose another 'label'."
        raise InvalidInputError("no_rows", message, field="label")
    sample = labeled.filter_rows(_make_sample_mask(len(labeled.ids), sample_size))
    table = Table(schema, sample.ids, sample.data)
    fitted, _ = fit_model(table, options, progress, kept_settings=kept_settings, optional_text_columns=text_columns)
    checked_version = source.version
    if is_sampled:
        fitted, checked_version = _accept_all_rows(registry, source, fitted, progress)
    elif sample is not labeled:
        fitted = _accept_rows(fitted, labeled)
    return _PreparedRefit(source, checked_version, fitted, retyping, schema, rows if retyping else None, notes)


def _commit_refit(registry: ModelRegistry, prepared: _PreparedRefit, expected_version: int | None) -> bool:
    source = prepared.source
    fitted = prepared.fitted
    rows = prepared.rows
    with registry.store.begin_edit(source.name) as transaction:
        check_version(source.name, transaction.record.version, expected_version)
        check_model_not_replaced(transaction.record, source)
        if transaction.record.fit_id != source.fit_id:
            return False  # committing would undo the other refit's options
        metadata = registry.read_metadata(transaction)
        key_name = fitted.fit.options.key
        if prepared.retyping is None:
            for changes in transaction.iterate_changes(prepared.checked_version):
                fitted = _accept_rows(fitted, changes)
        elif transaction.record.version > source.version:
            schema, rows, _ = prepared.retyping.apply(transaction.read_changes())
            if schema != prepared.schema:
                return False
            if key_name is not None:
                validate_keys(rows.data, key_name, make_row_id_locator(rows.ids))
            fitted = _accept_rows(fitted, rows)

        notes = _drop_obsolete_notes(metadata.notes, metadata.fitted.schema, fitted.schema) + prepared.notes
        record = transaction.write_fit(
            encode_metadata(replace(metadata, fitted=fitted, notes=tuple(dict.fromkeys(notes)))),
            encode_summary(fitted),
            source=source,
            rows=rows,
            unlabeled_ids=NO_IDS if rows is None else find_unlabeled_ids(rows, fitted.schema),
        )
        validate_k(fitted.fit.k, record.row_count)
        if rows is not None and key_name != metadata.fitted.fit.options.key:
            transaction.delete_all_keys()
            if key_name is not None:
                transaction.insert_keys(format_keys(rows.data[key_name]), rows.ids)
    return True


def _make_sample_mask(row_count: int, sample_size: int) -> np.ndarray:
    mask = np.zeros(row_count, bool)
    mask[sample_indices(row_count, sample_size, seed=0)] = True
    return mask


def _read_sample(snapshot: Snapshot, schema: Schema, sample_size: int) -> Segment:
    """Read a seeded sample of the labeled rows, holding one other segment at a time."""
    positions = sample_indices(snapshot.record.row_count, sample_size, seed=0)
    samples = []
    start = 0
    for segment in snapshot.iterate_changes():
        labeled = select_labeled_rows(segment, schema)
        stop = start + len(labeled.ids)
        samples.append(labeled.filter_rows(np.isin(np.arange(start, stop), positions)))
        start = stop
    return merge_segments(samples)


def _accept_rows(fitted: FittedModel, rows: Segment) -> FittedModel:
    """Return `fitted` with the categories of rows that it was not fitted on, or raise the error of an invalid row."""
    labeled = select_labeled_rows(rows, fitted.schema)
    return validate_rows(fitted, labeled, make_row_id_locator(labeled.ids))[0]


def _accept_all_rows(
    registry: ModelRegistry, source: ModelRecord, fitted: FittedModel, progress: ProgressCallback
) -> tuple[FittedModel, int]:
    """Apply `_accept_rows` to the stored rows, and also return their version."""
    with registry.store.begin_read(source.name) as snapshot:
        if snapshot.record.fit_id == source.fit_id:  # otherwise the commit rejects the fit
            for segment in snapshot.iterate_changes():
                progress("Checking the rows")
                fitted = _accept_rows(fitted, segment)
    return fitted, snapshot.record.version


def _drop_obsolete_options(options: FitOptions, given: dict[str, Any], old: Schema, new: Schema) -> FitOptions:
    """Drop the saved weights of classes and columns that no longer exist as such."""
    updates: dict[str, Any] = {}
    if "class_weights" not in given and new.label != old.label:
        updates["class_weights"] = None
    if "column_weights" not in given and options.column_weights:
        feature_names = {column.name for column in new.features}
        weights = {name: weight for name, weight in options.column_weights.items() if name in feature_names}
        updates["column_weights"] = weights or None
    return options.model_copy(update=updates)


def _drop_obsolete_notes(notes: tuple[Diagnostic, ...], old: Schema, new: Schema) -> tuple[Diagnostic, ...]:
    """Drop the notes about columns whose role or type changed, and about rows that lacked the old label."""
    changed_names = [format_value(column.name) for column in set(old.columns) - set(new.columns)]
    has_new_label = old.label.name != new.label.name
    return tuple(
        note
        for note in notes
        if not any(name in note.message for name in changed_names)
        and not (has_new_label and note.code == "row_skipped")
    )
