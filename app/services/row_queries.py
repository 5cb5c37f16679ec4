"""Reads a model's rows: one, a page, a sample, or all. Only `get_stored_row` finds a row that has no label."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from app.core.arrays import Int64Array, sample_indices
from app.core.errors import NotFoundError
from app.core.messages import format_value
from app.registry import ModelRegistry, ModelVersion
from app.storage import Snapshot
from app.tables import format_date_columns

OBJECT_CELLS_PER_BATCH = 50_000
ARROW_CELLS_PER_BATCH = 500_000
ID_COLUMN_NAME = "id"

type RowFilter = Mapping[str, Any] | None


@dataclass(frozen=True)
class Row:
    id: int
    values: dict[str, Any]


@dataclass(frozen=True)
class RowPage:
    """Rows in order of id. `total` counts all rows that pass the filter. `batches` is lazy, and has no empty list."""

    total: int
    version: int
    batches: Iterator[list[Row]]


def get_row(model: ModelVersion, row_id: int) -> Row:
    """Return a labeled row, or raise NotFoundError."""
    if not _has_labeled_row(model, row_id):
        raise _make_unknown_row_error(model, row_id)
    return _format_rows(model, np.array([row_id]))[0]


def get_stored_row(registry: ModelRegistry, model: ModelVersion, row_id: int) -> Row:
    """As `get_row`, but also find a row that has no label."""
    if not model.record.unlabeled_row_count or _has_labeled_row(model, row_id):
        return get_row(model, row_id)
    with registry.store.begin_read(model.name) as snapshot:
        schema = registry.read_metadata(snapshot).fitted.schema
        return Row(row_id, format_date_columns(schema, read_typed_row(model, snapshot, row_id)).to_pylist()[0])


def read_typed_row(model: ModelVersion, snapshot: Snapshot, row_id: int) -> pa.Table:
    """Return a typed table of one row, from `model` if it has a label and otherwise from `snapshot`."""
    if _has_labeled_row(model, row_id):
        return model.fitted.encoder.decode_rows(model.rows.get_rows(np.array([row_id])))
    if 0 <= row_id < snapshot.record.next_id and len(ids := snapshot.list_unlabeled_ids(np.array([row_id]))):
        return snapshot.read_rows(ids).data
    raise _make_unknown_row_error(model, row_id)


def get_first_row(model: ModelVersion) -> Row:
    return _format_rows(model, model.rows.get_ids_by_position(np.arange(1)))[0]


def get_page(model: ModelVersion, offset: int, limit: int, *, row_filter: RowFilter = None) -> RowPage:
    """Return up to `limit` of the rows that pass `row_filter`, after skipping `offset`."""
    if row_filter:
        matching_ids = _find_ids(model, row_filter)
        total = len(matching_ids)
        ids = matching_ids[offset : offset + limit]
    else:
        total = model.row_count
        ids = model.rows.get_ids_by_position(np.arange(min(offset, total), min(offset + limit, total)))
    return RowPage(total, model.version, _iterate_row_batches(model, ids))


def get_sample(model: ModelVersion, size: int) -> RowPage:
    """Return a seeded sample, which has the same positions for as long as the row count is unchanged."""
    ids = model.rows.get_ids_by_position(sample_indices(model.row_count, size, seed=0))
    return RowPage(model.row_count, model.version, _iterate_row_batches(model, ids))


def iterate_typed_rows(model: ModelVersion, *, row_filter: RowFilter = None) -> Iterator[tuple[Int64Array, pa.Table]]:
    """Yield the ids and the typed table of consecutive batches of rows: at least one batch, which may be empty."""
    batch_size = ARROW_CELLS_PER_BATCH // model.cells_per_row + 1
    matching_ids = _find_ids(model, row_filter) if row_filter else None
    row_count = model.row_count if matching_ids is None else len(matching_ids)
    for start in range(0, max(row_count, 1), batch_size):
        positions = np.arange(start, min(start + batch_size, row_count))
        ids = model.rows.get_ids_by_position(positions) if matching_ids is None else matching_ids[positions]
        yield ids, model.fitted.encoder.decode_rows(model.rows.get_rows(ids))


def iterate_tables(
    model: ModelVersion, *, include_ids: bool = False, row_filter: RowFilter = None
) -> Iterator[pa.Table]:
    """Yield the tables of `iterate_typed_rows`.

    Args:
        include_ids: Adds a first column `id`, with as many leading underscores as make its name unique.
    """
    id_name = ID_COLUMN_NAME
    while id_name in model.fitted.encoder.column_by_name:
        id_name = f"_{id_name}"
    for ids, data in iterate_typed_rows(model, row_filter=row_filter):
        yield data.add_column(0, id_name, pa.array(ids)) if include_ids else data


def _has_labeled_row(model: ModelVersion, row_id: int) -> bool:
    return 0 <= row_id < model.record.next_id and model.rows.contains_id(row_id)


def _make_unknown_row_error(model: ModelVersion, row_id: int) -> NotFoundError:
    return NotFoundError(
        "unknown_row", f"The model {format_value(model.name)} has no row with id {format_value(row_id)}."
    )


def _find_ids(model: ModelVersion, row_filter: RowFilter) -> Int64Array:
    return model.rows.find_ids(model.predictor.filter_parser.parse(row_filter))


def _iterate_row_batches(model: ModelVersion, ids: Int64Array) -> Iterator[list[Row]]:
    batch_size = OBJECT_CELLS_PER_BATCH // model.cells_per_row + 1
    for start in range(0, len(ids), batch_size):
        yield _format_rows(model, ids[start : start + batch_size])


def _format_rows(model: ModelVersion, ids: Int64Array) -> list[Row]:
    values = model.fitted.encoder.format_rows(model.rows.get_rows(ids), include_label=True)
    return list(map(Row, ids.tolist(), values, strict=True))
