"""Gives every column of a table its role and type."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.errors import InvalidInputError
from app.core.messages import format_value
from app.core.schema import ColumnType, Schema
from app.core.values import PLAIN_INTEGER_PATTERN
from app.tables.category_inference import type_category_feature
from app.tables.column_selection import ColumnSelection
from app.tables.identifiers import describe_integer_key
from app.tables.inference_context import InferenceContext, TypedColumn
from app.tables.label_inference import type_label_column
from app.tables.number_inference import type_number_column
from app.tables.raw_column import RawColumn
from app.tables.type_inference import (
    infer_feature,
    is_prose_column,
    is_vector_column,
    type_ignored_column,
    type_text_column,
    type_vector_column,
)

MIN_ROWS_PER_CLASS_FOR_LEAKAGE = 5
LEAKAGE_PRECHECK_ROWS = 64

_HIGH_CARDINALITY_REASON = "over half of its values are different, like names or codes"


def infer_columns(
    columns: Sequence[RawColumn],
    selection: ColumnSelection,
    context: InferenceContext,
    *,
    identifiers: Mapping[int, str],
    retained: Mapping[int, TypedColumn],
) -> list[TypedColumn]:
    """Type all `columns`.

    Args:
        selection: Its label must be set.
        identifiers: The reason to ignore each column whose name marks it as an identifier.
        retained: Columns whose role and type are already decided.
    """
    assert selection.label is not None
    typed = dict(retained)
    if selection.label not in typed:
        task = selection.task
        if task is None and selection.label in selection.types:
            task = "regression" if selection.types[selection.label] == "number" else "classification"
        typed[selection.label] = type_label_column(columns[selection.label], task, context)
    label = typed[selection.label]
    if label.values.null_count == len(label.values):
        message = f"The label column {format_value(label.column.name)} is empty. Name the column to predict in 'label'."
        raise InvalidInputError("no_labels", message, column=label.column.name, field="label")

    open_indices = [index for index in range(len(columns)) if index not in typed and index not in selection.ignored]
    reason_by_index = {}
    for index in open_indices:
        raw = columns[index]
        if index in selection.types:
            typed[index] = _type_as_requested(raw, selection.types[index], context)
        elif reason := identifiers.get(index) or (
            None if index in selection.reserved_indices else describe_integer_key(raw)
        ):
            reason_by_index[index] = reason
        elif (feature := infer_feature(raw, context)) is None:
            reason_by_index[index] = _HIGH_CARDINALITY_REASON
        elif feature.values.null_count == len(feature.values):
            reason_by_index[index] = "it has no values"
        else:
            typed[index] = feature
    _ensure_feature(columns, typed, reason_by_index, selection, context)

    for index, raw in enumerate(columns):
        if index in selection.reserved.get("sample_weight", ()):
            typed[index] = _type_sample_weights(raw, context)
        elif index not in typed:
            typed[index] = type_ignored_column(raw, context, is_key=index in selection.reserved.get("key", ()))
        if index in reason_by_index:
            message = f"Column {format_value(raw.name)} is not measured: {reason_by_index[index]}."
            context.add_note(
                "column_ignored", f"{message} To measure it, name it in 'numbers', 'categories' or 'text'."
            )
    _note_label_leakage(list(typed.values()), label, context)
    return [typed[index] for index in range(len(columns))]


def build_table_data(typed_columns: Sequence[TypedColumn], dialect: str | None) -> tuple[Schema, pa.Table]:
    """Return the schema and the data of a `Table`."""
    label = next(typed for typed in typed_columns if typed.column.role == "label")
    is_classification = label.column.type == "category"
    classes = pc.unique(label.values).drop_null().to_pylist() if is_classification else []
    schema = Schema(
        columns=tuple(typed.column for typed in typed_columns),
        task="classification" if is_classification else "regression",
        integer_labels=is_classification and all(map(PLAIN_INTEGER_PATTERN.fullmatch, classes)),
        dialect=dialect,
    )
    return schema, pa.table({typed.column.name: typed.values for typed in typed_columns})


def _type_as_requested(raw: RawColumn, column_type: ColumnType, context: InferenceContext) -> TypedColumn:
    if column_type == "category":
        return type_category_feature(raw, context)
    if column_type == "text":
        return type_text_column(raw, context)
    if is_vector_column(raw):
        return type_vector_column(raw, context)
    return type_number_column(raw, "feature", context, None)


def _type_sample_weights(raw: RawColumn, context: InferenceContext) -> TypedColumn:
    column, values = type_number_column(raw, "feature", context, None)
    return TypedColumn(replace(column, role="ignored", decimal=column.decimal or "."), values)


def _ensure_feature(
    columns: Sequence[RawColumn],
    typed: dict[int, TypedColumn],
    reason_by_index: dict[int, str],
    selection: ColumnSelection,
    context: InferenceContext,
) -> None:
    """If there is no feature, move one column from `reason_by_index` to `typed`. A lone phrase column becomes text."""
    feature_indices = [index for index, (column, _) in typed.items() if column.role == "feature"]
    if len(feature_indices) == 1:
        (index,) = feature_indices
        is_inferred_category = typed[index].column.type == "category" and index not in selection.types
        if is_inferred_category and is_prose_column(columns[index], is_only_feature=True):
            typed[index] = infer_feature(columns[index], context, is_only_feature=True) or typed[index]
    if feature_indices:
        return

    def get_priority(index: int) -> tuple[bool, bool, int]:
        raw = columns[index]
        return raw.is_text and is_prose_column(raw, is_only_feature=True), raw.is_numeric, index

    for index in sorted(reason_by_index, key=get_priority, reverse=True):
        feature = infer_feature(columns[index], context, is_only_feature=True)
        if feature is not None and feature.values.null_count < len(feature.values):
            typed[index] = feature
            del reason_by_index[index]
            return
    message = "No column with values is left to measure. Add one, or remove one from 'ignore'."
    raise InvalidInputError("no_features", message, field="ignore")


def _note_label_leakage(typed_columns: Sequence[TypedColumn], label: TypedColumn, context: InferenceContext) -> None:
    """Add a note for each feature whose values correspond one to one to the classes."""
    if label.column.type != "category":
        return
    class_count = pc.count_distinct(label.values).as_py()
    labeled_rows = np.flatnonzero(label.values.is_valid())
    features = [typed for typed in typed_columns if typed.column.role == "feature"]
    if not 2 <= class_count <= len(labeled_rows) / MIN_ROWS_PER_CLASS_FOR_LEAKAGE or len(features) < 2:
        return
    sampled_rows = labeled_rows[:: 1 + len(labeled_rows) // LEAKAGE_PRECHECK_ROWS]
    sampled_labels = label.values.take(sampled_rows).to_pylist()
    for column, values in features:
        if column.type not in ("number", "category"):
            continue
        sampled_values = values.take(sampled_rows).to_pylist()
        sampled_pairs = set(zip(sampled_values, sampled_labels, strict=True))
        if not len(sampled_pairs) == len(set(sampled_values)) == len(set(sampled_labels)):
            continue
        pairs = pa.table({"value": values, "label": label.values}).take(labeled_rows)
        pair_count = len(pairs.group_by(["value", "label"], use_threads=False).aggregate([]))
        if pair_count == class_count == pc.count_distinct(pairs["value"], mode="all").as_py():
            message = (
                f"Column {format_value(column.name)} corresponds one to one to the label, so it may be a copy of it."
            )
            context.add_note("label_leakage", f"{message} If it is unknown at prediction time, name it in 'ignore'.")
