"""Finds the rows whose label is improbable, as opposed to the rows that are merely hard to predict."""

import numpy as np

from app.core.arrays import Float64Array, Int64Array

MIN_NEIGHBOR_COUNT = 3
MAX_NEIGHBOR_COUNT = 21
MIN_ROWS_PER_NEIGHBOR = 6
MAX_RELATIVE_SUPPORT = 0.1  # of the median vote fraction that the rows of a class get for their own class
MIN_WINNER_SUPPORT = 0.85
OTHER_OVERLAP_WEIGHT = 0.25  # of a class's borderline rows that lose to any class
MAX_RARE_FRACTION = 0.1  # of a class's rows
MIN_RARE_OUTLIER_RATIO = 0.75  # outliers per borderline row
MIN_COMMON_OUTLIER_RATIO = 4.0
MIN_STANDARDIZED_RESIDUAL = 6.0
TYPICAL_RESIDUAL_QUANTILE = 0.68


def get_neighbor_count(row_count: int) -> int:
    """Return how many neighbors judge a row's label."""
    return min(max(row_count // MIN_ROWS_PER_NEIGHBOR, MIN_NEIGHBOR_COUNT), MAX_NEIGHBOR_COUNT)


def score_class_labels(
    classes: Int64Array, winners: Int64Array, supports: Float64Array, winner_supports: Float64Array
) -> Float64Array:
    """Return a score per row that is positive for a suspected label error, and higher for a likelier one.

    A row is an outlier if one other class gets almost all the votes, and its own far fewer than usual. Where classes
    overlap, outliers are the tail of the many borderline rows, which lose the vote less clearly. So outliers are
    suspected only if there are too many for that explanation.

    Args:
        classes: Shape (row_count,), as are the others: each row's own class code.
        winners: The class that wins the vote of its neighbors.
        supports: The fraction of that vote that its own class gets.
        winner_supports: The fraction that the winner gets.
    """
    class_sizes = np.bincount(classes)
    medians = supports[np.lexsort((supports, classes))][(class_sizes.cumsum() - (class_sizes + 1) // 2)[classes]]
    is_wrong = winners != classes
    is_outlier = is_wrong & (supports < MAX_RELATIVE_SUPPORT * medians) & (winner_supports >= MIN_WINNER_SUPPORT)
    pair_ids = np.unique(winners * len(class_sizes) + classes, return_inverse=True)[1]
    outlier_counts = np.bincount(pair_ids, is_outlier)[pair_ids]
    is_borderline = is_wrong & ~is_outlier
    borderline_counts = np.maximum(
        np.bincount(pair_ids, is_borderline)[pair_ids],
        OTHER_OVERLAP_WEIGHT * np.bincount(classes, is_borderline)[classes],
    )
    is_rare = outlier_counts <= MAX_RARE_FRACTION * class_sizes[classes]
    min_ratios = np.where(is_rare, MIN_RARE_OUTLIER_RATIO, MIN_COMMON_OUTLIER_RATIO)
    return np.where(is_outlier & (outlier_counts >= min_ratios * borderline_counts), medians - supports, 0)


def score_targets(residuals: Float64Array, spreads: Float64Array) -> Float64Array:
    """As `score_class_labels`, for residuals far beyond both the typical one and the neighbors' spread."""
    magnitudes = np.abs(residuals)
    scales = np.hypot(spreads, np.quantile(magnitudes, TYPICAL_RESIDUAL_QUANTILE))
    return np.where(magnitudes > MIN_STANDARDIZED_RESIDUAL * scales, magnitudes, 0)
