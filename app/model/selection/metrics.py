"""Measures of quality, computed from predictions for rows whose labels are known."""

import math
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from app.core.arrays import Float64Array, Int64Array, compute_root_mean_square
from app.model.calibration import ClassProbabilities
from app.model.encoder import FeatureEncoder, Label
from app.model.fitted_model import Split
from app.model.selection.comparison import compute_standard_error
from app.model.selection.evaluation_types import (
    AccuracyAtK,
    ClassificationEvaluation,
    ClassMetrics,
    ErrorAtK,
    Evaluation,
    LabelErrorCandidate,
    RegressionEvaluation,
    SplitAccuracy,
    SplitError,
)
from app.model.selection.label_errors import score_class_labels, score_targets
from app.model.selection.probability_metrics import (
    compute_auc,
    compute_average_precision,
    compute_brier_scores,
    compute_log_loss,
    compute_threshold_metrics,
)

Z_95 = 1.959964
MAX_LABEL_ERROR_CANDIDATE_COUNT = 20


class ValidationPredictions(NamedTuple):
    """Each array has one entry per scored row. Labels are class codes or targets.

    Attributes:
        probabilities: None in regression.
        labels_by_k: Shape (scored_count, k_count).
    """

    true_labels: Float64Array
    labels: Float64Array
    probabilities: ClassProbabilities | None
    labels_by_k: Float64Array

    @classmethod
    def concatenate(cls, batches: list[ValidationPredictions]) -> ValidationPredictions:
        true_labels, labels, parts, labels_by_k = zip(*batches, strict=True)
        probabilities = None
        if parts[0] is not None:
            offsets, classes, values = zip(*parts, strict=True)
            joined_offsets = np.concatenate([[0], *map(np.diff, offsets)]).cumsum()
            probabilities = ClassProbabilities(joined_offsets, np.concatenate(classes), np.concatenate(values))
        return cls(np.concatenate(true_labels), np.concatenate(labels), probabilities, np.concatenate(labels_by_k))


class NeighborVerdicts(NamedTuple):
    """A plain vote on each row's label. Each array has one entry per row.

    Attributes:
        agreements: The winner's fraction of the vote, or the spread of the neighbors' targets.
        supports: The fraction of the vote for the row's own class. Empty in regression.
    """

    ids: Int64Array
    true_labels: Float64Array
    labels: Float64Array
    agreements: Float64Array
    supports: Float64Array


class EvaluationScope(NamedTuple):
    """How the predictions were made, and of which table.

    Attributes:
        class_counts: The model's rows by class code.
        metric_by_split: The accuracy or RMSE of each split, the headline's first. Empty for a held-out file.
        cluster_ids: For each scored row, from 0: its group or period. None if the rows are independent.
    """

    method: str
    row_count: int
    duplicate_count: int
    k_values: list[int]
    class_counts: Int64Array
    metric_by_split: dict[Split, float]
    metric_without_duplicates: float | None = None
    cluster_ids: Int64Array | None = None


def compute_main_metric(labels: Float64Array, true_labels: Float64Array, *, is_regression: bool) -> float:
    """Return the RMSE or the accuracy."""
    return compute_root_mean_square(labels - true_labels) if is_regression else float(np.mean(labels == true_labels))


def compute_metrics(
    predictions: ValidationPredictions, verdicts: NeighborVerdicts, scope: EvaluationScope, encoder: FeatureEncoder
) -> Evaluation:
    metric_by_k = {
        k: compute_main_metric(labels, predictions.true_labels, is_regression=encoder.is_regression)
        for k, labels in zip(scope.k_values, predictions.labels_by_k.T, strict=True)
    }
    suspects = _list_label_error_candidates(verdicts, encoder)
    if encoder.is_regression:
        return _compute_regression_metrics(predictions, scope, metric_by_k, suspects)
    return _compute_classification_metrics(predictions, scope, metric_by_k, suspects, encoder.classes)


def _compute_classification_metrics(
    predictions: ValidationPredictions,
    scope: EvaluationScope,
    accuracy_by_k: dict[int, float],
    suspects: list[LabelErrorCandidate],
    classes: list[Label],
) -> ClassificationEvaluation:
    true_labels = predictions.true_labels
    probabilities = predictions.probabilities
    assert probabilities
    true_codes = true_labels.astype(int).tolist()
    predicted_codes = predictions.labels.astype(int).tolist()
    pair_counts = Counter(zip(true_codes, predicted_codes, strict=True))
    true_counts = Counter(true_codes)
    predicted_counts = Counter(predicted_codes)
    confusion: dict[str, dict[str, int]] = {}
    for pair in sorted(pair_counts, key=lambda pair: (classes[pair[0]], classes[pair[1]])):
        confusion.setdefault(str(classes[pair[0]]), {})[str(classes[pair[1]])] = pair_counts[pair]

    def compute_hit_rate(code: int, totals: Counter[int]) -> float | None:
        return pair_counts[code, code] / totals[code] if totals[code] else None

    accuracy = compute_main_metric(predictions.labels, true_labels, is_regression=False)
    effective_count = _compute_effective_count((predictions.labels == true_labels).astype(np.float64), scope)
    positive_code = _find_positive_class(scope.class_counts, classes)
    splits = [SplitAccuracy(*split, value) for split, value in scope.metric_by_split.items()]
    evaluation = ClassificationEvaluation(
        method=scope.method,
        rows=scope.row_count,
        scored=len(true_codes),
        split=splits[0] if splits else None,
        splits=splits,
        accuracy=accuracy,
        interval=_compute_wilson_interval(accuracy, effective_count),
        baseline=max(true_counts.values()) / len(true_codes),
        balanced_accuracy=float(np.mean([pair_counts[code, code] / count for code, count in true_counts.items()])),
        log_loss=compute_log_loss(probabilities, true_labels),
        brier=float(compute_brier_scores(probabilities, true_labels).mean()) / (1 if positive_code is None else 2),
        auc=compute_auc(probabilities, true_labels),
        average_precision=None,
        positive_class=None if positive_code is None else classes[positive_code],
        thresholds=[],
        by_k=[AccuracyAtK(k, value) for k, value in accuracy_by_k.items()],
        per_class={
            str(classes[code]): ClassMetrics(
                true_counts[code], compute_hit_rate(code, predicted_counts), compute_hit_rate(code, true_counts)
            )
            for code in sorted(true_counts | predicted_counts, key=classes.__getitem__)
        },
        confusion=confusion,
        duplicates=scope.duplicate_count,
        accuracy_without_twins=scope.metric_without_duplicates,
        suspects=suspects,
    )
    if positive_code not in true_counts:
        return evaluation
    scores = probabilities.get_values(np.full(len(true_codes), positive_code))
    is_positive = true_labels == positive_code
    return replace(
        evaluation,
        average_precision=compute_average_precision(scores, is_positive),
        thresholds=compute_threshold_metrics(scores, is_positive),
    )


def _find_positive_class(class_counts: Int64Array, classes: list[Label]) -> int | None:
    """Return the code of the rarer of exactly two classes. A tie goes to the larger label, as in 0/1 and no/yes."""
    codes = sorted(np.flatnonzero(class_counts).tolist(), key=classes.__getitem__, reverse=True)
    return min(codes, key=lambda code: class_counts[code]) if len(codes) == 2 else None


def _compute_regression_metrics(
    predictions: ValidationPredictions,
    scope: EvaluationScope,
    rmse_by_k: dict[int, float],
    suspects: list[LabelErrorCandidate],
) -> RegressionEvaluation:
    targets = predictions.true_labels
    errors = predictions.labels - targets
    offsets = targets - targets[0]  # so that equal targets have a spread of exactly 0
    rmse = compute_root_mean_square(errors)
    baseline = compute_root_mean_square(offsets - offsets.mean())
    relative_squares = (errors / (rmse or 1.0)) ** 2
    margin = Z_95 * float(relative_squares.std()) / math.sqrt(_compute_effective_count(relative_squares, scope))
    splits = [SplitError(*split, value) for split, value in scope.metric_by_split.items()]
    return RegressionEvaluation(
        method=scope.method,
        rows=scope.row_count,
        scored=len(targets),
        split=splits[0] if splits else None,
        splits=splits,
        rmse=rmse,
        mae=float(np.abs(errors).mean()),
        r2=1 - (rmse / baseline) ** 2 if rmse < 1e150 * baseline else float(rmse == 0),
        interval=(rmse * math.sqrt(max(0.0, 1 - margin)), rmse * math.sqrt(1 + margin)),
        baseline=baseline,
        by_k=[ErrorAtK(k, value) for k, value in rmse_by_k.items()],
        duplicates=scope.duplicate_count,
        rmse_without_twins=scope.metric_without_duplicates,
        suspects=suspects,
    )


def _list_label_error_candidates(verdicts: NeighborVerdicts, encoder: FeatureEncoder) -> list[LabelErrorCandidate]:
    ids, true_labels, labels, agreements, supports = verdicts
    if encoder.is_regression:
        scores = score_targets(labels - true_labels, agreements)
    else:
        scores = score_class_labels(true_labels.astype(np.int64), labels.astype(np.int64), supports, agreements)
    rows = np.flatnonzero(scores > 0)
    rows = rows[np.lexsort((ids[rows], -scores[rows]))[:MAX_LABEL_ERROR_CANDIDATE_COUNT]]
    fields = ids[rows].tolist(), encoder.format_labels(true_labels[rows]), encoder.format_labels(labels[rows])
    return list(map(LabelErrorCandidate, *fields, strict=True))


def _compute_effective_count(losses: Float64Array, scope: EvaluationScope) -> float:
    """Return how many independent rows would give the mean of `losses` the same standard error."""
    if scope.cluster_ids is None:
        return len(losses)
    variance = float(losses.var())
    if variance == 0:
        return len(np.unique(scope.cluster_ids))
    return variance / max(compute_standard_error(losses, scope.cluster_ids) ** 2, variance / len(losses))


def _compute_wilson_interval(proportion: float, count: float) -> tuple[float, float]:
    center = (proportion * count + Z_95**2 / 2) / (count + Z_95**2)
    margin = Z_95 * math.sqrt(proportion * (1 - proportion) * count + Z_95**2 / 4) / (count + Z_95**2)
    return max(0.0, min(proportion, center - margin)), min(1.0, max(proportion, center + margin))
