"""Scores a whole file, a batch at a time. Each input line gives one output line."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.model_options import PredictOptions
from app.model import Features, Predictor, Queries, find_invalid_features
from app.services.options import TableFormat
from app.services.prediction_tables import TableFormatter
from app.services.predictions import BatchObserver, iterate_batches, resolve_k
from app.settings import Settings
from app.tables import Batch, ReadOptions, read_rows

# The first result columns, in order. Any others follow them.
_LEADING_COLUMNS = ("prediction", "probability", "spread", "neighbor_ids", "neighbor_distances", "warnings", "error")
_TYPED_FILE_SIGNATURES = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")  # Parquet, and Arrow files and streams
# Labels and keys may contain spaces.
_CSV_SEPARATOR_BY_COLUMN = {
    "neighbor_ids": " ",
    "neighbor_distances": " ",
    "neighbor_weights": " ",
    "warnings": " ",
    "prediction_set": "|",
    "neighbor_keys": "|",
}


class FilePredictor:
    """Predicts the rows of files. A row that cannot be read gets an `error` instead of a prediction.

    Args:
        predictor: The model.
        options: The prediction options. `detail` defaults to `neighbors`.
        table_format: The format for which the tables are made. CSV has text in place of lists.
        observe_batch: Receives each batch of predictions.

    Attributes:
        row_count: The number of rows so far.
        error_count: How many of them had an error.
    """

    def __init__(
        self, predictor: Predictor, options: PredictOptions, table_format: TableFormat, observe_batch: BatchObserver
    ) -> None:
        self.row_count = 0
        self.error_count = 0
        self._predictor = predictor
        self._options = with_table_detail(options)
        self._is_csv = table_format is TableFormat.CSV
        self._observe_batch = observe_batch
        self._formatter = TableFormatter(predictor, self._options)

    def iterate_tables(self, file: BinaryIO, read_options: ReadOptions, limits: Settings) -> Iterator[pa.Table]:
        """Yield the input's columns followed by the result columns."""
        resolve_k(self._predictor, self._options, 1, limits.max_neighbors)
        has_typed_input = file.read(len(max(_TYPED_FILE_SIGNATURES, key=len))).startswith(_TYPED_FILE_SIGNATURES)
        file.seek(0)
        required_columns = list_filter_column_names(self._predictor, self._options)
        schema = self._predictor.model.schema
        for batch in read_rows(file, schema, read_options, limits, required_columns=required_columns):
            inputs = self._get_input_columns(batch, has_typed_input=has_typed_input)
            start = 0
            for results in self._iterate_results(batch):
                yield _join_columns(inputs[start : start + len(results)], results)
                start += len(results)

    def _get_input_columns(self, batch: Batch, *, has_typed_input: bool) -> pa.Table:
        """CSV repeats the input's text. Other formats keep the input's types, or else type the numeric features."""
        if self._is_csv:
            return batch.cells
        if has_typed_input:
            return batch.input_columns
        number_names = {column.name for column in self._predictor.model.schema.features if column.type == "number"}
        names = batch.cells.column_names
        columns = [batch.data[name].cast(pa.float64()) if name in number_names else batch.cells[name] for name in names]
        return pa.table(columns, names)

    def _iterate_results(self, batch: Batch) -> Iterator[pa.Table]:
        """Yield the result columns for consecutive rows of `batch`."""
        queries = self._predictor.encode_table(batch.data, self._options)
        errors = dict(find_invalid_features(self._predictor.model.fit, queries.features)) | batch.errors
        self.row_count += len(batch.data)
        self.error_count += len(errors)
        messages = np.full(len(batch.data), None, object)
        messages[list(errors)] = [error.message for error in errors.values()]
        is_valid = np.equal(messages, None)  # type: ignore[call-overload]
        valid_indices = np.flatnonzero(is_valid)
        if not len(valid_indices):
            yield self._finish_results(self._build_empty_results(), is_valid, messages)
            return
        if errors:
            queries = self._predictor.encode_table(batch.data.filter(is_valid), self._options)
        start = 0
        for predictions in iterate_batches(self._predictor, queries, self._options, self._observe_batch):
            next_query = predictions.first_query + len(predictions)
            stop = valid_indices[next_query] if next_query < len(valid_indices) else len(is_valid)
            results = self._formatter.format_batch(predictions)
            yield self._finish_results(results, is_valid[start:stop], messages[start:stop])
            start = stop

    def _build_empty_results(self) -> pa.Table:
        """Return a table with the result columns and no rows. A prediction for a stored row gives their types."""
        rows = self._predictor.rows
        features = rows.get_rows(rows.get_ids_by_position(np.arange(1))).examples.features
        features = Features(features.values.astype(np.float64), features.texts)
        options = self._options.model_copy(update={"filter": None})
        return self._formatter.format_batch(next(self._predictor.predict(Queries(features), options)))[:0]

    def _finish_results(self, results: pa.Table, is_valid: np.ndarray, messages: np.ndarray) -> pa.Table:
        """Select and order the columns, and insert a row for each error."""
        if not is_valid.all():
            results = results.take(pa.array(np.cumsum(is_valid) - 1, mask=~is_valid))
        columns = dict(zip(results.column_names, results.columns, strict=True))
        columns["prediction"] = columns.pop("label")
        columns["error"] = pa.array(messages, pa.string())
        columns.setdefault("probability", pa.nulls(len(results), pa.float64()))
        if self._is_csv:
            columns = {
                name: _format_csv_column(name, cells) for name, cells in columns.items() if _fits_csv(name, cells)
            }
        leading_names = [name for name in _LEADING_COLUMNS if name in columns]
        return pa.table({name: columns[name] for name in [*leading_names, *columns]})


def with_table_detail[Options: PredictOptions](options: Options) -> Options:
    """Return `options` with `detail=neighbors`, the default for tables, unless `detail` was given."""
    if "detail" in options.model_fields_set:
        return options
    return type(options).model_construct(**options.model_dump(exclude_unset=True), detail="neighbors")


def list_filter_column_names(predictor: Predictor, options: PredictOptions) -> list[str]:
    """Return the columns that every query must have for the filter, besides the features."""
    return [column.name for column in predictor.get_filter_columns(options)]


def _fits_csv(name: str, cells: pa.ChunkedArray) -> bool:
    return name in _CSV_SEPARATOR_BY_COLUMN or not pa.types.is_nested(cells.type)


def _format_csv_column(name: str, cells: pa.ChunkedArray) -> pa.ChunkedArray:
    separator = _CSV_SEPARATOR_BY_COLUMN.get(name)
    return cells if separator is None else pc.binary_join(cells.cast(pa.list_(pa.string())), separator)


def _join_columns(cells: pa.Table, results: pa.Table) -> pa.Table:
    """Rename each input column that has the name of a result, as in a file that was scored before."""
    used_names = {*results.column_names, *cells.column_names}
    input_names = []
    for name in cells.column_names:
        if name in results.column_names:
            while name in used_names:
                name += " (input)"
        input_names.append(name)
    return pa.table([*cells.columns, *results.columns], [*input_names, *results.column_names])
