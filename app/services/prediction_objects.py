"""Formats predictions as JSON objects."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, NotRequired, TypedDict

import numpy as np

from app.core.model_options import PredictOptions
from app.core.schema import Diagnostic
from app.model import FeatureEncoder, Label, PredictionBatch, Predictor, Queries, WarningFormatter

MAX_VALUES_PER_CHUNK = 5000  # creating Python objects holds the GIL, which delays every other thread


class Neighbor(TypedDict):
    """`weight` is its fraction of the vote, and `contributions` each column's fraction of its distance."""

    id: int
    distance: float
    label: Label
    key: NotRequired[int | float | str]
    weight: NotRequired[float]
    row: NotRequired[dict[str, float | str | list[float] | None]]
    contributions: NotRequired[dict[str, float]]
    shared_terms: NotRequired[dict[str, list[str]]]


class Prediction(TypedDict):
    """A classification has `probabilities`, and `votes` if those are calibrated. A regression has `spread`."""

    label: Label | None
    probabilities: NotRequired[dict[str, float]]
    votes: NotRequired[dict[str, float]]
    spread: NotRequired[float | None]
    prediction_set: NotRequired[list[Label]]
    interval: NotRequired[list[float] | None]
    novelty: NotRequired[float | None]
    warnings: list[Diagnostic]
    neighbors: NotRequired[list[Neighbor]]


def iterate_prediction_objects(
    predictor: Predictor, queries: Queries, options: PredictOptions, batches: Iterable[PredictionBatch] | None = None
) -> Iterator[list[Prediction]]:
    """Yield one prediction per query, in order, in short lists. `batches` replaces a plain `Predictor.predict` call."""
    encoder = predictor.model.encoder
    chunk_size = MAX_VALUES_PER_CHUNK // predictor.count_values_per_query(options) + 1
    warning_formatter = None
    for batch in batches or predictor.predict(queries, options):
        flags = batch.warning_flags.tolist()
        neighbor_offsets = batch.get_neighbor_offsets()
        for start in range(0, len(flags), chunk_size):
            rows = slice(start, min(start + chunk_size, len(flags)))
            predictions = _format_outputs(batch, rows, encoder)
            for index, prediction in enumerate(predictions, start):
                prediction["warnings"] = []
                if flags[index]:
                    if warning_formatter is None:
                        warning_formatter = WarningFormatter(predictor.model, predictor.rows.statistics, queries)
                    value_flags = None if batch.value_flags is None else batch.value_flags[index]
                    query = batch.first_query + index
                    prediction["warnings"] = warning_formatter.format_warnings(query, flags[index], value_flags)
            if options.detail != "label":
                offsets = neighbor_offsets[start : rows.stop + 1]
                neighbors = _format_neighbors(batch, rows, slice(offsets[0], offsets[-1]), encoder)
                for prediction, lists in zip(predictions, _split_by_offsets(neighbors, offsets), strict=True):
                    prediction["neighbors"] = lists
            yield predictions


def _split_by_offsets[Item](items: list[Item], offsets: list[int]) -> list[list[Item]]:
    """Split `items`, the first of which is at `offsets[0]`."""
    if len(offsets) == 2:
        return [items]
    first = offsets[0]
    return [items[start - first : stop - first] for start, stop in pairwise(offsets)]


def _format_class_values(
    offsets: np.ndarray, classes: np.ndarray, values: np.ndarray, rows: slice, class_names: list[str]
) -> list[dict[str, float]]:
    bounds = offsets[rows.start : rows.stop + 1].tolist()
    entries = slice(bounds[0], bounds[-1])
    pairs = zip([class_names[code] for code in classes[entries].tolist()], values[entries].tolist(), strict=True)
    return [dict(pairs)] if len(bounds) == 2 else list(map(dict, _split_by_offsets(list(pairs), bounds)))


def _format_outputs(batch: PredictionBatch, rows: slice, encoder: FeatureEncoder) -> list[Any]:
    output = batch.output
    votes = output.votes
    predictions: list[dict[str, Any]] = [{"label": label} for label in encoder.format_labels(output.labels[rows])]
    fields: list[tuple[str, list[Any]]] = []
    if output.probabilities is None:
        fields.append(("spread", votes.target_stds[rows].tolist()))
    else:
        fields.append(("probabilities", _format_class_values(*output.probabilities, rows, encoder.class_names)))
    if output.is_calibrated:
        fractions = _format_class_values(votes.offsets, votes.classes, votes.fractions, rows, encoder.class_names)
        fields.append(("votes", fractions))
    if batch.prediction_sets is not None:
        bounds = batch.prediction_sets.offsets[rows.start : rows.stop + 1].tolist()
        labels = [encoder.classes[code] for code in batch.prediction_sets.classes[bounds[0] : bounds[-1]].tolist()]
        fields.append(("prediction_set", _split_by_offsets(labels, bounds)))
    if batch.intervals is not None:
        fields.append(("interval", [None if np.isnan(pair[0]) else pair for pair in batch.intervals[rows].tolist()]))
    if batch.novelty is not None:
        fields.append(("novelty", batch.novelty[rows].tolist()))
    _add_fields(predictions, fields)
    return predictions


def _format_neighbors(batch: PredictionBatch, rows: slice, entries: slice, encoder: FeatureEncoder) -> list[Any]:
    """Format the listed neighbors of the queries in `rows`, which are `entries` of the batch's listed neighbors."""
    ids = batch.get_listed(batch.neighbors.ids, rows).tolist()
    distances = batch.get_listed(batch.neighbors.distances, rows).tolist()
    labels = encoder.format_labels(batch.get_listed(batch.neighbors.labels, rows))
    neighbors: list[dict[str, Any]] = [
        {"id": row_id, "distance": distance, "label": label}
        for row_id, distance, label in zip(ids, distances, labels, strict=True)
    ]
    fields: list[tuple[str, list[Any]]] = []
    if batch.neighbor_keys is not None:
        fields.append(("key", batch.neighbor_keys[entries]))
    if batch.neighbor_weights is not None:
        fields.append(("weight", batch.neighbor_weights[entries].tolist()))
    if batch.neighbor_rows is not None:
        is_whole_batch = len(neighbors) == len(batch.neighbor_rows)
        neighbor_rows = batch.neighbor_rows if is_whole_batch else batch.neighbor_rows.take(entries)
        fields.append(("row", encoder.format_rows(neighbor_rows, include_label=False)))
    if batch.contributions is not None:
        names = encoder.feature_names
        fields.append(
            ("contributions", [dict(zip(names, row, strict=True)) for row in batch.contributions[entries].tolist()])
        )
    if batch.shared_terms is not None:
        terms = batch.shared_terms
        indices = range(entries.start, entries.stop)
        fields.append(("shared_terms", [{name: terms[name][index] for name in terms} for index in indices]))
    _add_fields(neighbors, fields)
    return neighbors


def _add_fields(objects: list[dict[str, Any]], fields: list[tuple[str, list[Any]]]) -> None:
    for name, values in fields:
        for target, value in zip(objects, values, strict=True):
            target[name] = value
