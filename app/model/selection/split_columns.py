"""Reads the group or time column of a split from encoded rows, and builds its splitter."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from app.core.arrays import Float64Array
from app.core.errors import InvalidInputError
from app.core.messages import format_value
from app.core.model_options import FitOptions
from app.core.schema import Column
from app.core.values import parse_value
from app.model.encoder import FeatureEncoder
from app.model.fitted_model import RANDOM_SPLIT, Split
from app.model.rows import RowBatch
from app.model.selection.splitters import Splitter


def list_requested_splits(options: FitOptions) -> tuple[Split, ...]:
    """Return the splits that `time` and `group` ask for, the strictest first, and then the random one."""
    splits = [Split("time", options.time), Split("group", options.group)] if options.validation == "auto" else []
    return (*(split for split in splits if split.column), RANDOM_SPLIT)


def validate_split_columns(rows: RowBatch, encoder: FeatureEncoder, splits: tuple[Split, ...]) -> None:
    """Raise an error that names the option if the column of a requested split is unsuitable."""
    for kind, name in splits:
        if name is None:
            continue
        column = encoder.column_by_name[name]
        reason = None
        if column.role == "label" or column.type == "vector":
            reason = "is the label" if column.role == "label" else "holds vectors"
        elif kind == "time" and _count_distinct(read_times(rows, encoder, name)) < 2:
            reason = "must hold at least two different dates or numbers"
        elif kind == "group" and _count_distinct(read_group_keys(rows, encoder, name)) < 2:
            reason = "must hold at least two different values"
        if reason:
            message = f"'{kind}' names {format_value(name)}, which {reason}."
            raise InvalidInputError("bad_option", message, field=kind, column=name)


def build_splitter(
    random_splitter: Splitter, rows: RowBatch, encoder: FeatureEncoder, split: Split, options: FitOptions
) -> Splitter:
    """Return the splitter of `split`. A time split also excludes a row's own group if `options.group` names one."""
    if split.column is None:
        return random_splitter
    if split.kind == "group":
        return random_splitter.split_by_group(read_group_keys(rows, encoder, split.column))
    splitter = random_splitter
    if options.group:
        splitter = splitter.split_by_group(read_group_keys(rows, encoder, options.group))
    return splitter.split_by_time(read_times(rows, encoder, split.column))


def read_group_keys(rows: RowBatch, encoder: FeatureEncoder, name: str) -> Float64Array:
    """Return shape (row_count,): numbers that are equal for equal values of a column, and NaN for missing ones."""
    cells = _read_cells(rows, encoder, name)
    if isinstance(cells, np.ndarray):
        return cells
    return np.asarray(cells.dictionary_encode().indices.to_numpy(zero_copy_only=False), np.float64)


def read_times(rows: RowBatch, encoder: FeatureEncoder, name: str) -> Float64Array:
    """Return shape (row_count,): a column's dates in seconds, or its numbers. Any other value is NaN."""
    cells = _read_cells(rows, encoder, name)
    if isinstance(cells, np.ndarray):
        return cells
    encoded = cells.dictionary_encode("encode")
    texts = encoded.dictionary.to_pylist()
    column = encoder.column_by_name[name]
    times = parse_texts(texts, replace(column, type="number"))
    if np.isnan(times).mean() > 0.5:
        times = parse_texts(texts, replace(column, type="date"))
    return np.asarray(times[encoded.indices.to_numpy()])


def parse_texts(texts: list[str | None], column: Column) -> Float64Array:
    """Parse each text as a number or a date, according to `column`, with NaN for a failure."""

    def parse_text(text: str | None) -> object:
        try:
            return parse_value(text, column)
        except InvalidInputError:
            return None

    return np.array([parse_text(text) for text in texts], np.float64)


def _read_cells(rows: RowBatch, encoder: FeatureEncoder, name: str) -> Float64Array | pa.Array:
    """Return the numbers of a number or date column, and the strings of any other."""
    if name in encoder.ignored_index_by_name:
        cells = rows.ignored[encoder.ignored_index_by_name[name]]
    else:
        cells = encoder.codec_by_name[name].decode(rows.examples.features)
    return np.asarray(cells.to_numpy(zero_copy_only=False), np.float64) if pa.types.is_floating(cells.type) else cells


def _count_distinct(values: Float64Array) -> int:
    return len(np.unique(values[~np.isnan(values)]))
