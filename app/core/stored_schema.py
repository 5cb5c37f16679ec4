"""The serialized form of a `Schema`. Its keys are part of the storage format, unlike the fields of `Schema`."""

from typing import Annotated, Literal

import msgspec

from app.core.schema import Column, ColumnType, DateOrder, DecimalSeparator, Role, Schema, Task


class StoredColumn(msgspec.Struct, frozen=True, omit_defaults=True):
    """One stored column. Each default is the behavior of version 1, which lacks the keys from `vector_length` on."""

    name: str
    role: Role
    type: ColumnType
    case_sensitive: bool = msgspec.field(default=False, name="case_matters")
    decimal: DecimalSeparator | None = None
    date_order: DateOrder | None = None
    label_null_tokens: tuple[str, ...] = msgspec.field(default=(), name="no_label")
    vector_length: Annotated[int, msgspec.Meta(ge=0)] = 0
    unit: str = ""
    percent_as_fraction: bool = False
    literal_tokens: tuple[str, ...] = ()


class StoredSchema(msgspec.Struct, frozen=True, omit_defaults=True):
    """A stored schema. Version 1 has no `version` key, and an unknown version fails to decode."""

    columns: tuple[StoredColumn, ...]
    task: Task
    integer_labels: bool = False
    dialect: str | None = None
    version: Literal[1, 2] = 1


def to_stored_schema(schema: Schema) -> StoredSchema:
    """Convert `schema` to the current stored version."""
    return StoredSchema(
        columns=tuple(map(_to_stored_column, schema.columns)),
        task=schema.task,
        integer_labels=schema.integer_labels,
        dialect=schema.dialect,
        version=2,
    )


def from_stored_schema(stored: StoredSchema) -> Schema:
    """Convert a stored schema of any version to a `Schema`."""
    return Schema(
        columns=tuple(map(_from_stored_column, stored.columns)),
        task=stored.task,
        integer_labels=stored.integer_labels,
        dialect=stored.dialect,
    )


def _to_stored_column(column: Column) -> StoredColumn:
    return StoredColumn(
        name=column.name,
        role=column.role,
        type=column.type,
        case_sensitive=column.case_sensitive,
        decimal=column.decimal,
        date_order=column.date_order,
        label_null_tokens=column.label_null_tokens,
        vector_length=column.vector_length,
        unit=column.unit,
        percent_as_fraction=column.percent_as_fraction,
        literal_tokens=column.literal_tokens,
    )


def _from_stored_column(stored: StoredColumn) -> Column:
    return Column(
        name=stored.name,
        role=stored.role,
        type=stored.type,
        case_sensitive=stored.case_sensitive,
        decimal=stored.decimal,
        date_order=stored.date_order,
        label_null_tokens=stored.label_null_tokens,
        vector_length=stored.vector_length,
        unit=stored.unit,
        percent_as_fraction=stored.percent_as_fraction,
        literal_tokens=stored.literal_tokens,
    )
