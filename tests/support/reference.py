"""Distances and votes as docs/vote.md states them, in plain float64 with no index."""

from collections import defaultdict

import numpy as np

TIE_RELATIVE_TOLERANCE = 1e-9


def compute_differences(rows, point, scale_factors, imputed_values, weights, metric):
    """Return every term of the distance from each row to the point: numbers, then missing values, then categories."""
    numeric_width = len(scale_factors)
    values = np.vstack([rows, point]).astype(float)
    is_missing = np.isnan(values[:, :numeric_width])
    numbers = np.where(is_missing, imputed_values, values[:, :numeric_width])
    codes = values[:, numeric_width:]
    if metric == "cosine":
        one_hot = [
            (column[:, None] == np.unique(column)) * weight / 2**0.5
            for column, weight in zip(codes.T, weights[numeric_width:], strict=True)
        ]
        vectors = np.hstack([numbers * scale_factors, is_missing * weights[:numeric_width], *one_hot])
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors[:-1] - vectors[-1]
    is_unequal = np.hstack([is_missing[:-1] != is_missing[-1], codes[:-1] != codes[-1]])
    return np.hstack([(numbers[:-1] - numbers[-1]) * scale_factors, is_unequal * weights])


def compute_distances(rows, point, metric="euclidean", scale_factors=None, imputed_values=None, weights=None):
    """Return the distance from each row to the point. By default the columns are unscaled numbers."""
    if scale_factors is None:
        scale_factors = np.ones(len(point))
        imputed_values = np.zeros(len(point))
        weights = np.ones(len(point))
    terms = np.abs(compute_differences(rows, point, scale_factors, imputed_values, weights, metric))
    if metric == "manhattan":
        return terms.sum(axis=1)
    if metric == "chebyshev":
        return terms.max(axis=1)
    squares = (terms**2).sum(axis=1)
    return np.sqrt(squares) if metric == "euclidean" else np.where(squares < 2e-15, 0, squares / 2)


def compute_vote_fractions(row_distances, k, weighting="uniform", sample_weights=None):
    """Return each voting row's fraction of the vote, by row index."""
    kth_distance = np.sort(row_distances)[k - 1]
    nearer_rows = np.flatnonzero(row_distances < kth_distance * (1 - TIE_RELATIVE_TOLERANCE))
    tied_rows = np.setdiff1d(np.flatnonzero(row_distances <= kth_distance * (1 + TIE_RELATIVE_TOLERANCE)), nearer_rows)
    votes = dict.fromkeys(nearer_rows.tolist(), 1.0)
    votes |= dict.fromkeys(tied_rows.tolist(), (k - len(nearer_rows)) / len(tied_rows))
    if weighting == "distance":
        exact_matches = [row for row in votes if row_distances[row] == 0]
        votes = dict.fromkeys(exact_matches, 1.0) or {row: vote / row_distances[row] for row, vote in votes.items()}
    if weighting == "softmax":
        votes = {row: vote * np.exp(-row_distances[row]) for row, vote in votes.items()}
    if sample_weights is not None:
        votes = {row: vote * sample_weights[row] for row, vote in votes.items()}
    total = sum(votes.values())
    return {row: vote / total for row, vote in votes.items()}


def classify(row_distances, labels, k, weighting="uniform", sample_weights=None):
    """Return the winning label, and each label's fraction of the vote."""
    fractions = defaultdict(float)
    nearest_distances = defaultdict(lambda: np.inf)
    for row, fraction in compute_vote_fractions(row_distances, k, weighting, sample_weights).items():
        fractions[labels[row]] += fraction
        nearest_distances[labels[row]] = min(nearest_distances[labels[row]], row_distances[row])
    min_fraction = max(fractions.values()) * (1 - TIE_RELATIVE_TOLERANCE)
    leaders = [label for label in fractions if fractions[label] >= min_fraction]
    max_distance = min(nearest_distances[label] for label in leaders) * (1 + TIE_RELATIVE_TOLERANCE)
    return min(label for label in leaders if nearest_distances[label] <= max_distance), dict(fractions)


def regress(row_distances, labels, k, weighting="uniform", sample_weights=None):
    """Return the weighted mean and standard deviation."""
    votes = compute_vote_fractions(row_distances, k, weighting, sample_weights)
    targets = np.asarray(labels)[list(votes)]
    fractions = list(votes.values())
    mean = np.average(targets, weights=fractions)
    return mean, np.average((targets - mean) ** 2, weights=fractions) ** 0.5
