"""Formats predictions as dense arrays whose first dimension is the query."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from app.core.errors import LimitExceededError
from app.core.model_options import PredictOptions
from app.model import PredictionBatch, Predictor
from app.services.prediction_tables import build_probability_matrix, list_used_classes, list_warning_codes

MISSING_INTEGER_LABEL = np.iinfo(np.int64).min
MISSING_NEIGHBOR_ID = -1
MAX_CLASS_VALUES = 20_000_000  # points x classes


class OutputSpec(NamedTuple):
    """An output's datatype, as the Open Inference Protocol names it, and its shape, with -1 for a variable size."""

    datatype: str
    shape: list[int]


class TensorFormatter:
    """Converts the batches of one request to arrays. A missing label is "", NaN or `MISSING_INTEGER_LABEL`."""

    def __init__(self, predictor: Predictor, options: PredictOptions) -> None:
        self._encoder = predictor.model.encoder
        self._options = options
        self._class_codes = list_used_classes(predictor)

    @property
    def class_labels(self) -> list[Any]:
        """The label of each column of `probabilities` and `prediction_set`."""
        return [self._encoder.classes[code] for code in self._class_codes]

    def describe_outputs(self) -> dict[str, OutputSpec]:
        """Return the outputs that the model has under the request's options."""
        has_coverage = self._options.coverage is not None
        if self._encoder.is_regression:
            outputs = {"label": OutputSpec("FP64", [-1]), "spread": OutputSpec("FP64", [-1])}
            if has_coverage:
                outputs["interval"] = OutputSpec("FP64", [-1, 2])
        else:
            outputs = {
                "label": OutputSpec("INT64" if self._encoder.schema.integer_labels else "BYTES", [-1]),
                "probabilities": OutputSpec("FP64", [-1, len(self._class_codes)]),
            }
            if has_coverage:
                outputs["prediction_set"] = OutputSpec("BOOL", [-1, len(self._class_codes)])
        if self._options.detail != "label":
            outputs["neighbor_ids"] = OutputSpec("INT64", [-1, -1])
            outputs["neighbor_distances"] = OutputSpec("FP64", [-1, -1])
            outputs["novelty"] = OutputSpec("FP64", [-1])
        outputs["warnings"] = OutputSpec("BYTES", [-1])
        return outputs

    def format_batches(
        self, batches: Iterable[PredictionBatch], names: Collection[str], point_count: int
    ) -> dict[str, np.ndarray]:
        """Return the named outputs for all `point_count` queries."""
        class_count = len(self._class_codes)
        if point_count * class_count > MAX_CLASS_VALUES and ("probabilities" in names or "prediction_set" in names):
            message = f"{point_count:,} points with {class_count:,} classes exceed {MAX_CLASS_VALUES:,} probabilities."
            raise LimitExceededError("too_many_values", f"{message} Send fewer points, or request other 'outputs'.")
        arrays: dict[str, list[np.ndarray]] = {name: [] for name in names}
        for batch in batches:
            for name in names:
                arrays[name].append(self._format_output(batch, name))
        return {name: parts[0] if len(parts) == 1 else np.concatenate(parts) for name, parts in arrays.items()}

    def _format_output(self, batch: PredictionBatch, name: str) -> np.ndarray:
        match name:
            case "label":
                return self._format_labels(batch)
            case "spread":
                return batch.output.votes.target_stds
            case "probabilities":
                return build_probability_matrix(batch, self._class_codes, len(self._encoder.classes))
            case "neighbor_ids":
                return _fill_unlisted(batch, batch.neighbors.ids, MISSING_NEIGHBOR_ID)
            case "neighbor_distances":
                return _fill_unlisted(batch, batch.neighbors.distances, np.nan)
            case "warnings":
                return np.array([" ".join(list_warning_codes(flags)) for flags in batch.warning_flags.tolist()], object)
            case "prediction_set":
                return self._format_sets(batch)
            case "novelty":
                return np.full(len(batch), np.nan) if batch.novelty is None else batch.novelty
        assert batch.intervals is not None
        return batch.intervals

    def _format_labels(self, batch: PredictionBatch) -> np.ndarray:
        if self._encoder.is_regression:
            return batch.output.labels
        labels = self._encoder.format_labels(batch.output.labels)
        if self._encoder.schema.integer_labels:
            return np.array([MISSING_INTEGER_LABEL if label is None else label for label in labels], np.int64)
        return np.array([label or "" for label in labels], object)

    def _format_sets(self, batch: PredictionBatch) -> np.ndarray:
        assert batch.prediction_sets is not None
        is_member = np.zeros((len(batch), len(self._encoder.classes)), bool)
        query_indices = np.repeat(np.arange(len(batch)), np.diff(batch.prediction_sets.offsets))
        is_member[query_indices, batch.prediction_sets.classes] = True
        return is_member[:, self._class_codes]


def _fill_unlisted(batch: PredictionBatch, values: np.ndarray, fill_value: float) -> np.ndarray:
    return values if batch.is_listed is None else np.where(batch.is_listed, values, fill_value)
