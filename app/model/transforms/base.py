"""The interface between a model's features and its search space."""

from typing import Protocol

from app.core.arrays import Float64Array, FloatMatrix
from app.model.features import Features
from app.search import DistanceSpec


class FeatureTransform(Protocol):
    """An immutable, fitted map from features to the vectors that are indexed and searched."""

    @property
    def distance_spec(self) -> DistanceSpec:
        """The distance between two search vectors."""

    @property
    def cost_ns(self) -> float:
        """Approximate time to transform one row."""

    @property
    def importances(self) -> Float64Array:
        """Shape (column_count,), in the order of `FeatureLayout.columns`. They sum to 1."""

    def transform(self, features: Features) -> FloatMatrix:
        """Return the search vectors, shape (row_count, dimension). A row gives the same bits in any batch.

        An identity transform returns `features.values` itself, so that the rows and the index share memory.
        """

    def compute_contributions(self, rows: Features, queries: Features) -> Float64Array:
        """Return each column's fraction of the distance between paired rows and queries.

        The shape is (pair_count, column_count), in the order of `FeatureLayout.columns`. Each pair sums to 1,
        or to 0 at distance 0.
        """
