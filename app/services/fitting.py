"""Fits a model to a file, without a store."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from pydantic import BaseModel

from app.core.model_options import FitOptions
from app.core.progress import ProgressCallback
from app.core.schema import Schema, Table
from app.model import LocalRowStore, fit_indexed_model, make_row_id_locator
from app.registry import ModelMetadata, ModelVersion, find_unlabeled_ids, release_memory, select_labeled_rows
from app.services.row_keys import has_key_or_label, validate_keys
from app.storage import NO_IDS, ModelRecord, Segment
from app.tables import ColumnOptions, ColumnResolver, ReadLimits, ReadOptions, read_table


@dataclass(frozen=True)
class ModelContent:
    """Everything in a model: a version, which has the labeled rows, and the rows that have no label."""

    model: ModelVersion
    unlabeled_rows: Segment


def get_given_options(options: BaseModel, options_class: type[BaseModel]) -> dict[str, Any]:
    """Return the fields of `options_class` that were explicitly set in `options`."""
    return {name: getattr(options, name) for name in options_class.model_fields if name in options.model_fields_set}


def resolve_option_columns(options: FitOptions, schema: Schema) -> FitOptions:
    """Return `options` with the exact name of each column that they refer to."""
    resolver = ColumnResolver([column.name for column in schema.columns])
    return options.resolve_columns(lambda text, option: resolver.names[resolver.resolve_column(text, option)])


def list_inferred_text_columns(schema: Schema, options: ColumnOptions) -> Sequence[str]:
    """Return the text features that the user did not ask for."""
    resolver = ColumnResolver([column.name for column in schema.columns])
    requested_names = {resolver.names[index] for index in resolver.resolve_columns(options.text, "text")}
    return [column.name for column in schema.features if column.type == "text" and column.name not in requested_names]


def build_unstored_version(name: str, metadata: ModelMetadata, rows: LocalRowStore, next_id: int) -> ModelVersion:
    """Return version 1 of a model that is in no store."""
    record = ModelRecord(
        name=name,
        uid="",
        version=1,
        fit_version=1,
        metadata_revision=1,
        row_count=rows.row_count,
        next_id=next_id,
        summary=b"",
        fitted_row_count=rows.row_count,
    )
    return ModelVersion(record, metadata, rows)


def fit_file(
    file: BinaryIO, name: str, options: BaseModel, limits: ReadLimits, progress: ProgressCallback
) -> ModelContent:
    """Read a table and fit a model to it.

    Args:
        options: Has any of the fields of `ReadOptions`, `ColumnOptions` and `FitOptions`.
    """
    model, rows = read_and_fit(file, name, options, limits, progress)
    unlabeled_ids = find_unlabeled_ids(rows, model.fitted.schema)
    return ModelContent(model, rows.filter_rows(np.isin(rows.ids, unlabeled_ids)))


def read_and_fit(
    file: BinaryIO, name: str, options: BaseModel, limits: ReadLimits, progress: ProgressCallback
) -> tuple[ModelVersion, Segment]:
    """As `fit_file`, but return all rows as a typed table, with or without a label."""
    read_options = ReadOptions(**get_given_options(options, ReadOptions))
    column_options = ColumnOptions(**get_given_options(options, ColumnOptions))
    fit_options = FitOptions(**get_given_options(options, FitOptions))
    if error := fit_options.find_conflict():
        raise error
    progress("Reading the table")
    reserved = fit_options.get_reserved_columns()
    upload = read_table(file, read_options, column_options, limits, reserved=reserved, keep_unlabeled=True)
    release_memory()
    schema = upload.table.schema
    fit_options = resolve_option_columns(fit_options, schema)
    rows = Segment(upload.table.ids, upload.table.data, NO_IDS)
    if fit_options.key is not None:
        rows = rows.filter_rows(has_key_or_label(rows.data, fit_options.key, schema))
        validate_keys(rows.data, fit_options.key, make_row_id_locator(rows.ids))

    labeled = select_labeled_rows(rows, schema)
    text_columns = list_inferred_text_columns(schema, column_options)
    table = Table(schema, labeled.ids, labeled.data)
    fitted, row_store = fit_indexed_model(table, fit_options, progress, optional_text_columns=text_columns)
    metadata = ModelMetadata(fitted, upload.source, upload.notes)
    return build_unstored_version(name, metadata, row_store, upload.next_id), rows
