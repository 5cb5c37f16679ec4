"""Measures of how well predicted probabilities rank and fit the true classes."""

from dataclasses import dataclass

import numpy as np

from app.core.arrays import BoolArray, Float64Array
from app.model.calibration import ClassProbabilities

MIN_PROBABILITY = float(np.finfo(np.float64).eps)  # keeps the log loss of a plain vote finite
THRESHOLDS = (0.001, 0.002, 0.005, *(percent / 100 for percent in range(1, 100)))


@dataclass(frozen=True)
class ThresholdMetrics:
    """The result of predicting the positive class when its probability is at least `threshold`.

    Precision is null if no row reaches the threshold.
    """

    threshold: float
    precision: float | None
    recall: float


def compute_log_loss(probabilities: ClassProbabilities, true_labels: Float64Array) -> float:
    return abs(float(np.log(probabilities.get_values(true_labels).clip(MIN_PROBABILITY, 1)).mean()))


def compute_brier_scores(probabilities: ClassProbabilities, true_labels: Float64Array) -> Float64Array:
    """Return each query's squared error, summed over the classes. Shape (query_count,)."""
    squares = np.bincount(probabilities.query_indices, probabilities.values**2, len(true_labels))
    return np.maximum(1 - 2 * probabilities.get_values(true_labels) + squares, 0)


def compute_auc(probabilities: ClassProbabilities, true_labels: Float64Array) -> float | None:
    """Return the mean over the classes of the one-vs-rest area under the ROC curve, or None for a single class."""
    codes, row_counts = np.unique(true_labels, return_counts=True)
    if len(codes) < 2:
        return None
    order = np.argsort(probabilities.classes, kind="stable")
    classes = probabilities.classes[order]
    values = probabilities.values[order]
    is_positive = classes == true_labels[probabilities.query_indices[order]]
    areas = []
    for code, positive_count in zip(codes.astype(np.int64).tolist(), row_counts.tolist(), strict=True):
        entries = slice(classes.searchsorted(code), classes.searchsorted(code, "right"))
        positives = values[entries][is_positive[entries]]
        negatives = np.sort(values[entries][~is_positive[entries]])
        negative_count = len(true_labels) - positive_count
        # A query with no entry for the class has probability 0, which is below every entry.
        absent_negative_count = negative_count - len(negatives)
        win_count = (negatives.searchsorted(positives) + negatives.searchsorted(positives, "right")).sum() / 2
        win_count += absent_negative_count * (positive_count + len(positives)) / 2
        areas.append(win_count / (positive_count * negative_count))
    return float(np.mean(areas))


def compute_average_precision(scores: Float64Array, is_positive: BoolArray) -> float:
    """Return the mean, over at least one positive row, of the precision at that row's score."""
    return float(np.mean(np.divide(*_count_at_least(scores, is_positive, scores[is_positive]))))


def compute_threshold_metrics(scores: Float64Array, is_positive: BoolArray) -> list[ThresholdMetrics]:
    """Return the precision and recall at each of `THRESHOLDS`, for at least one positive row."""
    hit_counts, predicted_counts = _count_at_least(scores, is_positive, np.array(THRESHOLDS))
    positive_count = int(is_positive.sum())
    return [
        ThresholdMetrics(
            threshold, hit_count / predicted_count if predicted_count else None, hit_count / positive_count
        )
        for threshold, hit_count, predicted_count in zip(THRESHOLDS, hit_counts, predicted_counts, strict=True)
    ]


def _count_at_least(
    scores: Float64Array, is_positive: BoolArray, thresholds: Float64Array
) -> tuple[list[int], list[int]]:
    """Return how many positive rows, and how many rows, reach each threshold."""
    hit_counts = is_positive.sum() - np.sort(scores[is_positive]).searchsorted(thresholds)
    return hit_counts.tolist(), (len(scores) - np.sort(scores).searchsorted(thresholds)).tolist()
