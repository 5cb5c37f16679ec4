"""Formats predictions as Arrow tables."""

import numpy as np
import pyarrow as pa

from app.core.arrays import Float64Array, Int64Array
from app.core.model_options import PredictOptions
from app.model import WARNING_CODES, PredictionBatch, Predictor
from app.services.export_types import convert_for_export

MAX_PROBABILITY_COLUMN_COUNT = 20


def list_used_classes(predictor: Predictor) -> list[int]:
    """Return the codes of the classes that have rows, sorted by label. It is empty in regression."""
    encoder = predictor.model.encoder
    if encoder.is_regression:
        return []
    return sorted(np.flatnonzero(predictor.rows.statistics.class_counts).tolist(), key=encoder.classes.__getitem__)


def build_probability_matrix(batch: PredictionBatch, class_codes: list[int], class_count: int) -> Float64Array:
    """Return shape (query_count, len(class_codes)). A query that has no label gets NaN."""
    probabilities = batch.output.probabilities
    assert probabilities is not None
    column_by_code = np.zeros(class_count, np.int64)
    column_by_code[class_codes] = np.arange(len(class_codes))
    matrix = np.zeros((len(batch), len(class_codes)))
    matrix[probabilities.query_indices, column_by_code[probabilities.classes]] = probabilities.values
    matrix[np.isnan(batch.output.labels)] = np.nan
    return matrix


def list_warning_codes(flags: int) -> list[str]:
    """Return the codes of the warnings whose bits are set in `flags`."""
    return [code for flag, code in WARNING_CODES.items() if flags & flag]


class TableFormatter:
    """Converts the batches of one request to tables. All of them have the same schema."""

    def __init__(self, predictor: Predictor, options: PredictOptions) -> None:
        self._encoder = predictor.model.encoder
        self._options = options
        self._key_column = predictor.model.fit.options.key
        self._class_codes = list_used_classes(predictor)
        self._labels = pa.array(self._encoder.classes)

    def format_batch(self, batch: PredictionBatch) -> pa.Table:
        """Return one row for each query."""
        columns = self._format_outputs(batch)
        distinct_flags, flag_indices = np.unique(batch.warning_flags, return_inverse=True)
        warning_lists = pa.array(map(list_warning_codes, distinct_flags.tolist()), pa.list_(pa.string()))
        columns["warnings"] = warning_lists.take(flag_indices)
        if self._options.detail != "label":
            offsets = np.array(batch.get_neighbor_offsets())
            columns |= {name: _build_lists(offsets, values) for name, values in self._format_neighbors(batch).items()}
        return pa.table(columns)

    def _format_outputs(self, batch: PredictionBatch) -> dict[str, pa.Array]:
        output = batch.output
        has_no_label = np.isnan(output.labels)
        columns = {"label": self._format_labels(output.labels)}
        if output.probabilities is None:
            columns["spread"] = pa.array(output.votes.target_stds, mask=has_no_label)
        else:
            columns["probability"] = pa.array(output.probabilities.get_values(output.labels), mask=has_no_label)
            class_names = self._encoder.class_names
            if len(self._class_codes) <= MAX_PROBABILITY_COLUMN_COUNT:
                matrix = build_probability_matrix(batch, self._class_codes, len(class_names))
                for code, values in zip(self._class_codes, matrix.T, strict=True):
                    columns[f"probability_{class_names[code]}"] = pa.array(values, mask=has_no_label)
            else:
                offsets, codes, values = output.probabilities
                names = self._labels.take(codes).cast(pa.string())
                columns["probabilities"] = pa.MapArray.from_arrays(offsets.astype(np.int32), names, values)
        if batch.novelty is not None:
            columns["novelty"] = pa.array(batch.novelty, from_pandas=True)
        if batch.intervals is not None:
            columns["interval_low"] = pa.array(batch.intervals[:, 0], from_pandas=True)
            columns["interval_high"] = pa.array(batch.intervals[:, 1], from_pandas=True)
        if batch.prediction_sets is not None:
            members = self._labels.take(batch.prediction_sets.classes)
            columns["prediction_set"] = _build_lists(batch.prediction_sets.offsets, members)
        return columns

    def _format_neighbors(self, batch: PredictionBatch) -> dict[str, pa.Array]:
        """Return arrays with one element for each listed neighbor."""
        neighbors = batch.neighbors
        columns = {
            "neighbor_ids": pa.array(batch.get_listed(neighbors.ids)),
            "neighbor_distances": pa.array(batch.get_listed(neighbors.distances)),
            "neighbor_labels": self._format_labels(batch.get_listed(neighbors.labels)),
        }
        if self._key_column is not None:
            is_numeric_key = self._encoder.column_by_name[self._key_column].type == "number"
            columns["neighbor_keys"] = pa.array(batch.neighbor_keys, pa.float64() if is_numeric_key else pa.string())
        if batch.neighbor_weights is not None:
            columns["neighbor_weights"] = pa.array(batch.neighbor_weights)
        if batch.neighbor_rows is not None:
            rows = convert_for_export(self._encoder.schema, self._encoder.decode_rows(batch.neighbor_rows))
            rows = rows.drop_columns(self._encoder.schema.label.name)
            columns["neighbor_rows"] = pa.StructArray.from_arrays(
                [column.combine_chunks() for column in rows.columns], rows.column_names
            )
        if self._options.detail == "columns":
            names = self._encoder.feature_names
            contributions = np.empty((0, len(names))) if batch.contributions is None else batch.contributions
            columns["neighbor_contributions"] = pa.StructArray.from_arrays(list(contributions.T), names)
        return columns

    def _format_labels(self, labels: Float64Array) -> pa.Array:
        if self._encoder.is_regression:
            return pa.array(labels, from_pandas=True)
        return self._labels.take(pa.array(np.nan_to_num(labels).astype(np.int64), mask=np.isnan(labels)))


def _build_lists(offsets: Int64Array, values: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(offsets.astype(np.int32), values)
