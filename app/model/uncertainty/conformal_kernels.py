"""The nonconformity scores of classes, and the bounds of intervals.

`offsets`, `classes` and `probabilities` are the fields of `ClassProbabilities`. `labels` and `scaled_distances` have
shape (query_count,): the predicted class codes, and each nearest distance over the typical one.
"""

import numpy as np

from app.core.arrays import Float64Array, Int64Array
from app.core.jit import jit_helper, jit_kernel

TOP_CLASS_SCORE = -2.0  # below every other, so that no set is empty
TIE_BREAK_SCALE = 1e-9


@jit_kernel
def compute_intervals(
    labels: Float64Array,
    spreads: Float64Array,
    nearest_distances: Float64Array,
    coefficients: tuple[float, float, float],
    threshold: float,
) -> Float64Array:
    intervals = np.empty((len(labels), 2))
    for query in range(len(labels)):
        scale = coefficients[0] + coefficients[1] * spreads[query] + coefficients[2] * nearest_distances[query]
        intervals[query, 0] = labels[query] - threshold * scale
        intervals[query, 1] = labels[query] + threshold * scale
    return intervals


@jit_helper
def _score_classes(
    classes: Int64Array,
    probabilities: Float64Array,
    label: float,
    scaled_distance: float,
    class_counts: Int64Array,
    scores: Float64Array,
) -> None:
    """Write the score of every class for one query. That of a class with no rows is infinite.

    A plain vote has few distinct fractions, and a threshold that had to include all the classes with one of them
    would cover far more than was asked. So ties go to larger classes, and to queries whose neighbors are farther.
    """
    row_count = 0
    for code in range(len(scores)):
        row_count += class_counts[code]
    tie_break = TIE_BREAK_SCALE * (2 - 1 / (1 + scaled_distance) if len(classes) else 1.0) / row_count
    for code in range(len(scores)):
        scores[code] = -tie_break * class_counts[code] if class_counts[code] else np.inf
    top_class = -1
    top_probability = -1.0
    for entry in range(len(classes)):
        code = classes[entry]
        scores[code] -= probabilities[entry]
        probability = probabilities[entry] * (1 + TIE_BREAK_SCALE * (code == label))
        if probability > top_probability:
            top_class = code
            top_probability = probability
    if top_class >= 0:
        scores[top_class] = TOP_CLASS_SCORE


@jit_kernel
def score_true_classes(
    offsets: Int64Array,
    classes: Int64Array,
    probabilities: Float64Array,
    labels: Float64Array,
    scaled_distances: Float64Array,
    class_counts: Int64Array,
    true_labels: Float64Array,
) -> Float64Array:
    """Return the score of each query's true class, shape (query_count,)."""
    true_scores = np.empty(len(labels))
    scores = np.empty(len(class_counts))
    for query in range(len(labels)):
        entries = slice(offsets[query], offsets[query + 1])
        _score_classes(
            classes[entries], probabilities[entries], labels[query], scaled_distances[query], class_counts, scores
        )
        true_scores[query] = scores[int(true_labels[query])]
    return true_scores


@jit_kernel
def select_classes(
    offsets: Int64Array,
    classes: Int64Array,
    probabilities: Float64Array,
    labels: Float64Array,
    scaled_distances: Float64Array,
    class_counts: Int64Array,
    threshold: float,
) -> tuple[Int64Array, Int64Array, Int64Array, Float64Array]:
    """Return the offsets of the sets, and the query, the code and the score of each member."""
    set_offsets = np.zeros(len(labels) + 1, np.int64)
    scores = np.empty(len(class_counts))
    member_queries = np.empty(0, np.int64)
    member_classes = np.empty(0, np.int64)
    member_scores = np.empty(0)
    for is_writing in (False, True):  # the first pass only counts
        member_count = 0
        for query in range(len(labels)):
            entries = slice(offsets[query], offsets[query + 1])
            _score_classes(
                classes[entries], probabilities[entries], labels[query], scaled_distances[query], class_counts, scores
            )
            max_score = threshold if offsets[query + 1] > offsets[query] else 0.0
            for code in range(len(scores)):
                if scores[code] <= max_score:
                    if is_writing:
                        member_queries[member_count] = query
                        member_classes[member_count] = code
                        member_scores[member_count] = scores[code]
                    member_count += 1
            set_offsets[query + 1] = member_count
        if not is_writing:
            member_queries = np.empty(member_count, np.int64)
            member_classes = np.empty(member_count, np.int64)
            member_scores = np.empty(member_count)
    return set_offsets, member_queries, member_classes, member_scores
