"""Changes the roles and types of the columns of a stored table."""

from dataclasses import dataclass, replace

import pyarrow as pa

from app.core.errors import InvalidInputError
from app.core.messages import format_value
from app.core.scalars import NULL_TOKENS
from app.core.schema import Column, Diagnostic, Table
from app.tables.arrays import combine_chunks, to_text
from app.tables.column_selection import TYPE_BY_OPTION, ColumnSelection, ReservedColumns, resolve_selection
from app.tables.csv_writer import format_date_columns
from app.tables.identifiers import is_named_identifier
from app.tables.inference_context import InferenceContext, TypedColumn
from app.tables.options import ColumnOptions
from app.tables.raw_column import RawColumn
from app.tables.reader import TYPE_SAMPLE_ROWS
from app.tables.schema_inference import build_table_data, infer_columns


@dataclass(frozen=True)
class RetypedTable:
    """`notes` describes only the columns whose role or type was inferred again."""

    table: Table
    notes: tuple[Diagnostic, ...]


def retype_table(table: Table, options: ColumnOptions, *, reserved: ReservedColumns | None = None) -> RetypedTable:
    """Apply column options to `table`, keeping its ids and all its rows, including those with a null label.

    An option that is None or "auto" changes nothing. A list of columns replaces the earlier one: a column that had that
    role or type and is not listed is inferred as in an upload, and so is a former label.

    Raises:
        InvalidInputError: If the options conflict, or a value does not fit its new type. `row` is the row's id.
    """
    old_columns = table.schema.columns
    selection = resolve_selection([column.name for column in old_columns], options, reserved or {})
    if selection.label is None:
        selection = replace(selection, label=old_columns.index(table.schema.label))
        if selection.label in selection.ignored:
            message = f"Column {format_value(table.schema.label.name)} is the label. Name another column in 'label'."
            raise InvalidInputError("bad_option", message, column=table.schema.label.name, field="label")
    retained = {
        index: TypedColumn(column, table.data[column.name])
        for index, column in enumerate(old_columns)
        if _is_unchanged(index, column, selection, options)
    }
    # A retained category keeps its type, even as the only feature.
    retained_types = {index: typed.column.type for index, typed in retained.items() if typed.column.role == "feature"}
    selection = replace(selection, types=retained_types | selection.types)
    raw_columns = [
        _get_raw_column(table, column, is_retained=index in retained) for index, column in enumerate(old_columns)
    ]
    identifiers = {
        index: "it is named like an id"
        for index, raw in enumerate(raw_columns)
        if index not in retained and is_named_identifier(raw.name, to_text(raw.values[:TYPE_SAMPLE_ROWS]).to_pylist())
    }
    context = InferenceContext(line_numbers=table.ids, row_label="row", match_case=options.match_case)
    try:
        typed_columns = infer_columns(raw_columns, selection, context, identifiers=identifiers, retained=retained)
    except InvalidInputError as error:
        if "line" in error.location:
            error.location["row"] = error.location.pop("line")
        raise
    for index, column in enumerate(old_columns):
        if index not in retained:
            is_inferred = index not in selection.types and index != selection.label
            old = TypedColumn(column, raw_columns[index].values)
            typed_columns[index] = _preserve_values(old, typed_columns[index], options, is_inferred=is_inferred)
    schema, data = build_table_data(typed_columns, table.schema.dialect)
    return RetypedTable(Table(schema, table.ids, data), tuple(context.notes))


def _is_unchanged(index: int, column: Column, selection: ColumnSelection, options: ColumnOptions) -> bool:
    if column.type == "category" and options.match_case not in (None, column.case_sensitive):
        return False
    if (index == selection.label) != (column.role == "label"):
        return False
    if column.role == "label":
        task = "regression" if column.type == "number" else "classification"
        return selection.task in (None, task) and selection.types.get(index, column.type) == column.type
    if index in selection.ignored:
        return column.role == "ignored" and index not in selection.reserved.get("sample_weight", ())
    if index in selection.types:
        return column.role == "feature" and selection.types[index] == column.type
    if column.role == "ignored":
        return options.ignore is None
    return not any(
        column.type == column_type and getattr(options, option) is not None
        for option, column_type in TYPE_BY_OPTION.items()
    )


def _get_raw_column(table: Table, column: Column, *, is_retained: bool) -> RawColumn:
    data = table.data.select([column.name])
    if is_retained:
        return RawColumn(column.name, data.column(0))
    return RawColumn(column.name, combine_chunks(format_date_columns(table.schema, data).column(0)))


def _preserve_values(old: TypedColumn, new: TypedColumn, options: ColumnOptions, *, is_inferred: bool) -> TypedColumn:
    """Carry over the conventions of a column, and undo an inferred conversion that would change its categories."""
    old_column = old.column
    if old_column.type == new.column.type == "number":
        return TypedColumn(replace(old_column, role=new.column.role), new.values)
    if old_column.type == "category" and new.column.role == "feature" and options.match_case is None:
        is_lossy = is_inferred and new.column.type == "number" and not to_text(new.values).equals(to_text(old.values))
        if is_lossy or new.column.type == "category":
            literal_tokens = tuple(sorted(RawColumn(old_column.name, old.values).find_tokens(NULL_TOKENS - {""})))
            column = replace(old_column, role="feature", label_null_tokens=(), literal_tokens=literal_tokens)
            return TypedColumn(column, old.values.cast(pa.string()))
    return new
