"""Fits the principal axes that sketches are projected on, and chooses how many are worth their cost."""

import numpy as np

from app.core.arrays import Float32Array, Float64Array
from app.core.parallel import limit_blas_threads
from app.search.costs import estimate_distance_cost_ns, estimate_scan_cost_ns

_CANDIDATE_DIMENSIONS = (16, 24, 32, 48, 64, 96, 128, 192)
_TRIAL_QUERY_COUNT = 32
_TYPICAL_K = 5
_MIN_VARIANCE_RATIO_FOR_ROTATION = 2  # of the first principal axis to the coordinate with the largest variance


def fit_principal_axes(sample: Float32Array, width: int) -> Float64Array | None:
    """Return orthonormal axes, shape (dimension, axis_count), or None if a projection would not speed up the search.

    Args:
        sample: Unprojected sketches, shape (sample_size, dimension).
        width: The column count of a row, which determines the cost of an exact distance.
    """
    limit_blas_threads()  # on matrices this small, threads gain nothing, and stall whenever a core is busy
    sample_size, dimension = sample.shape
    norms = np.linalg.norm(sample, axis=1, keepdims=True)
    max_norm = max(4 * float(np.median(norms)), 1e-10)
    sample = (sample / np.maximum(norms, max_norm)).astype(np.float32)  # limits the influence of outliers
    sample -= sample.mean(axis=0)

    max_axis_count = min(dimension, _CANDIDATE_DIMENSIONS[-1], sample_size)
    basis = np.eye(dimension)
    if max_axis_count < dimension:
        # One step of subspace iteration, started from some of the rows.
        basis = np.linalg.qr((sample.T @ (sample @ sample[:max_axis_count].T)).astype(np.float64)).Q
    projected = sample @ basis.astype(np.float32)
    eigenvalues, eigenvectors = np.linalg.eigh((projected.T @ projected).astype(np.float64))
    rotation = eigenvectors[:, ::-1]
    axis_count = _choose_axis_count(sample, projected @ rotation.astype(np.float32), width)

    if axis_count == dimension:
        # A rotation alone still tightens a tree's bounding boxes if the columns are correlated.
        max_sum_of_squares = np.mean(sample**2, axis=0).max() * sample_size
        if max_axis_count < dimension or eigenvalues[-1] < _MIN_VARIANCE_RATIO_FOR_ROTATION * max_sum_of_squares:
            return None
    axes: Float64Array = basis @ rotation[:, :axis_count]
    return axes


def _choose_axis_count(sample: Float32Array, projected: Float32Array, width: int) -> int:
    """Minimize the cost of scanning a row plus the expected cost of the false positives among the candidates."""
    sample_size, dimension = sample.shape
    nearest_distances = np.partition(_estimate_squared_distances(sample), 1, axis=1)[:, 1:2]
    costs_ns: dict[int, float] = {dimension: estimate_scan_cost_ns(dimension)}
    for axis_count in _CANDIDATE_DIMENSIONS:
        if axis_count <= projected.shape[1] and axis_count < dimension:
            is_candidate = _estimate_squared_distances(projected[:, :axis_count]) <= nearest_distances
            false_positive_rate = float(np.mean(is_candidate)) - 2 / sample_size  # less the query and its neighbor
            refinement_cost_ns = _TYPICAL_K * false_positive_rate * estimate_distance_cost_ns(width)
            costs_ns[axis_count] = estimate_scan_cost_ns(axis_count) + refinement_cost_ns
    return min(costs_ns, key=costs_ns.__getitem__)


def _estimate_squared_distances(rows: Float32Array) -> Float32Array:
    """Return the distances from the trial queries to all rows, in the inexact dot-product form."""
    squared_norms = np.einsum("ij,ij->i", rows, rows)
    trial_queries = rows[:_TRIAL_QUERY_COUNT]
    distances: Float32Array = squared_norms[:_TRIAL_QUERY_COUNT, None] + squared_norms - 2 * trial_queries @ rows.T
    return distances
