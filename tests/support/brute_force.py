"""A brute-force search in plain float64, and an assertion that an index agrees with it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from app.search import TIE_RELATIVE_TOLERANCE, DistanceSpec


class Neighbors(NamedTuple):
    """The result of one query."""

    row_indices: list
    row_distances: list
    matched_rows: set


@dataclass
class ReferenceDistance:
    """The arguments of `DistanceSpec.build`, and an independent implementation of their meaning."""

    metric: str
    scale_factors: np.ndarray
    imputed_values: np.ndarray
    weights: np.ndarray
    p: float = 2.0
    geo_slots: tuple | None = None

    @classmethod
    def build_unscaled(cls, metric, width, **options):
        return cls(metric, np.ones(width), np.zeros(width), np.ones(width), **options)

    def build_spec(self):
        return DistanceSpec.build(**vars(self))

    def compute_distances(self, rows, query):
        differences = np.abs(self.compute_differences(rows, query))
        if self.metric == "cosine":
            distances = (differences**2).sum(axis=1) / 2
            return np.where(distances < 1e-15, 0, distances)
        order = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf, "minkowski": self.p}[self.metric]
        largest = differences.max(axis=1, keepdims=True)
        return largest[:, 0] * np.linalg.norm(differences / np.where(largest, largest, 1), order, axis=1)

    def compute_differences(self, rows, query):
        """Except under cosine, the columns are the numbers, the missing indicators and the categories."""
        numeric_count = len(self.scale_factors)
        numbers, codes = np.hsplit(np.vstack([rows, query]).astype(float), [numeric_count])
        is_missing = np.isnan(numbers)
        if self.geo_slots:
            is_missing[:, self.geo_slots] = is_missing[:, self.geo_slots].any(axis=1, keepdims=True)
        numbers = np.where(is_missing, self.imputed_values, numbers)
        if self.metric == "cosine":
            one_hot_blocks = [
                (column[:, None] == np.unique(column)) * weight / 2**0.5
                for column, weight in zip(codes.T, self.weights[numeric_count:], strict=True)
            ]
            indicators = is_missing * self.weights[:numeric_count]
            vectors = np.hstack([numbers * self.scale_factors, indicators, *one_hot_blocks])
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
            return vectors[:-1] - vectors[-1]
        differences = numbers[:-1] - numbers[-1]
        mismatches = np.hstack([is_missing[:-1] != is_missing[-1], codes[:-1] != codes[-1]])
        if self.geo_slots:
            latitude_slot, longitude_slot = self.geo_slots
            degrees = numbers[:, self.geo_slots]
            differences[:, latitude_slot] = compute_arc_km(degrees[:-1], degrees[-1])
            differences[:, longitude_slot] = 0
            mismatches[:, longitude_slot] = False
        return np.hstack([differences * self.scale_factors, mismatches * self.weights])


def compute_arc_km(row_degrees, query_degrees):
    """Return great-circle distances from the angle between unit vectors, not from the haversine formula."""
    latitudes, longitudes = np.radians(np.vstack([row_degrees, query_degrees])).T
    vectors = np.c_[np.cos(latitudes) * np.cos(longitudes), np.cos(latitudes) * np.sin(longitudes), np.sin(latitudes)]
    sines = np.linalg.norm(np.cross(vectors[:-1], vectors[-1]), axis=1)
    return 6371.0088 * np.arctan2(sines, vectors[:-1] @ vectors[-1])


def search_index(index, queries, k, **options):
    """Return the Neighbors of each query."""

    def convert(results):
        neighbors = []
        for query, rows in enumerate(results.row_indices):
            matches = slice(*results.offsets[query : query + 2])
            assert (np.diff(results.distances[matches]) >= 0).all()
            matched_rows = results.matches[matches]
            if not results.matches_are_rows:
                matched_rows = index.get_duplicate_rows(matched_rows)
            assert len(set(matched_rows.tolist())) == len(matched_rows)
            neighbors.append(
                Neighbors(rows.tolist(), results.row_distances[query].tolist(), set(matched_rows.tolist()))
            )
        return neighbors

    return [neighbors for chunk in index.search(queries, k, convert, **options) for neighbors in chunk]


def compute_distance_matrix(index, reference, rows, queries):
    """Return the index's distances, shape (query_count, row_count), after checking them against `reference`.

    A search for all rows prunes nothing. Its distances decide ties exactly as those of any other search must.
    """
    row_indices, row_distances = index.find_nearest(queries, len(rows))
    matrix = np.full(row_distances.shape, np.nan)
    np.put_along_axis(matrix, row_indices, row_distances, axis=1)
    expected = [reference.compute_distances(rows, query) for query in queries]
    if reference.geo_slots:
        np.testing.assert_allclose(matrix, expected, rtol=1e-7, atol=1e-9)
    else:
        np.testing.assert_allclose(matrix, expected, rtol=1e-6 if reference.metric == "cosine" else 1e-12)
    return matrix


def select_neighbors(distance_matrix, k, is_allowed=True):
    """Return the expected Neighbors of each query. `is_allowed` is broadcast to the shape of the matrix."""
    neighbors = []
    for distances, mask in zip(distance_matrix, np.broadcast_to(is_allowed, distance_matrix.shape), strict=True):
        rows = np.flatnonzero(mask)
        nearest = rows[np.argsort(distances[rows], kind="stable")[:k]]
        padding_count = k - len(nearest)
        row_distances = distances[nearest].tolist() + [np.inf] * padding_count
        matched_rows = rows[distances[rows] <= row_distances[-1] * (1 + TIE_RELATIVE_TOLERANCE)]
        neighbors.append(Neighbors(nearest.tolist() + [-1] * padding_count, row_distances, set(matched_rows.tolist())))
    return neighbors
