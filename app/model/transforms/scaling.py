"""The plain distance: one scale and one weight per column."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from app.core.arrays import Float64Array, FloatMatrix, Int64Array
from app.core.model_options import Metric, Scale
from app.model.features import FeatureLayout, Features
from app.model.text import TextProjection
from app.model.transforms.column_statistics import ColumnStatistics
from app.search import DistanceSpec

MAX_SCALED_MAGNITUDE = 1e150  # the squared differences, summed over all columns, then stay finite
MAX_DEGREES = (90.0, 360.0)  # of a latitude and a longitude
KM_PER_DEGREE = 111.2
TEXT_COST_NS = 50_000


@dataclass(frozen=True)
class GeoScaling:
    """Two slots that are measured as one great-circle distance, divided by `divisor_km`."""

    slots: tuple[int, int]
    divisor_km: float


@dataclass(frozen=True)
class ColumnScaling:
    """A `FeatureTransform` whose search vectors are the raw values. The distance kernel applies the scales.

    Text is the exception: its projection is inserted between the numeric slots and the category slots.

    Attributes:
        column_weights: Shape (column_count,), in table order. A geographic pair has the weight of its latitude.
        p: The order of the Minkowski metric.
        text_projections: One per text column.
    """

    layout: FeatureLayout
    statistics: ColumnStatistics
    metric: Metric
    scale: Scale
    column_weights: Float64Array
    p: float = 2.0
    geo: GeoScaling | None = None
    text_projections: tuple[TextProjection, ...] = ()

    @cached_property
    def divisors(self) -> Float64Array:
        """Shape (numeric_width,): what each slot's difference is divided by."""
        divisors = self.statistics.get_divisors(self.scale).copy()
        if self.geo:
            divisors[list(self.geo.slots)] = self.geo.divisor_km
        return divisors

    @cached_property
    def max_magnitudes(self) -> Float64Array:
        """Shape (numeric_width,): the largest absolute value from which a distance can be computed."""
        weights = self.column_weights[self.layout.column_index_by_slot[: self.layout.numeric_width]]
        magnitudes: Float64Array = MAX_SCALED_MAGNITUDE * np.minimum(self.divisors / np.maximum(weights, 1), 1)
        if self.geo:
            magnitudes[list(self.geo.slots)] = MAX_DEGREES
        return magnitudes

    @cached_property
    def column_index_by_dimension(self) -> Int64Array:
        """The index in `layout.columns` of the column that owns each dimension of a search vector."""
        text_indices = [index for index, column in enumerate(self.layout.columns) if column.type == "text"]
        dimensions = [projection.dimension for projection in self.text_projections]
        text_dimensions = np.repeat(np.array(text_indices, np.int64), dimensions)
        return np.insert(self.layout.column_index_by_slot, self.layout.numeric_width, text_dimensions)

    @cached_property
    def distance_spec(self) -> DistanceSpec:
        column_indices = self.column_index_by_dimension
        text_padding = (0, len(column_indices) - self.layout.width)
        weights = self.column_weights[column_indices]
        divisors = np.pad(self.divisors, text_padding, constant_values=1)
        scale_factors = weights[: len(divisors)] / divisors
        imputed_values = np.pad(self.statistics.median, text_padding)
        # A missing vector must count as one missing value, not as one per element.
        order = {"manhattan": 1.0, "chebyshev": np.inf, "minkowski": self.p}.get(self.metric, 2.0)
        weights = weights / np.bincount(column_indices)[column_indices] ** (1 / order)
        geo_slots = self.geo.slots if self.geo else None
        return DistanceSpec.build(self.metric, scale_factors, imputed_values, weights, p=self.p, geo_slots=geo_slots)

    @property
    def cost_ns(self) -> float:
        return TEXT_COST_NS * len(self.text_projections)

    @cached_property
    def importances(self) -> Float64Array:
        """Proportional to a typical difference in each column, after scaling and weighting."""
        numeric_owners = self.layout.column_index_by_slot[: self.layout.numeric_width]
        spreads = np.ones(len(self.column_weights))
        spreads[numeric_owners] = self.statistics.std / self.statistics.get_divisors(self.scale)
        if self.geo:  # its two columns share the spread of the pair, in km
            degree_stds = self.statistics.std[list(self.geo.slots)]
            degree_stds[1] *= np.cos(np.radians(self.statistics.median[self.geo.slots[0]]))
            spread_km = KM_PER_DEGREE * np.hypot(*degree_stds)
            spreads[numeric_owners[list(self.geo.slots)]] = spread_km / self.geo.divisor_km / 2
        differences = spreads / spreads.max() * self.column_weights
        total = differences.sum()
        return differences / total if total > 0 else np.full(len(differences), 1 / len(differences))

    def transform(self, features: Features) -> FloatMatrix:
        if not self.text_projections:
            return features.values
        numbers, codes = np.hsplit(features.values, [self.layout.numeric_width])
        pairs = zip(self.text_projections, features.texts, strict=True)
        return np.hstack([numbers, *(projection.transform(text) for projection, text in pairs), codes])

    def compute_contributions(self, rows: Features, queries: Features) -> Float64Array:
        """Under Chebyshev distance, the first column with the largest difference has the whole contribution."""
        row_vectors = np.ascontiguousarray(self.transform(rows), np.float64)
        query_vectors = np.ascontiguousarray(self.transform(queries), np.float64)
        terms = self.distance_spec.compute_column_terms(row_vectors, query_vectors)
        dimension_order, column_starts = self._dimensions_by_column
        if self.metric == "chebyshev":
            terms = np.maximum.reduceat(terms[:, dimension_order], column_starts, axis=1)
            terms *= np.arange(terms.shape[1]) == terms.argmax(axis=1)[:, None]
        else:
            terms = np.add.reduceat(terms[:, dimension_order], column_starts, axis=1)
        totals = np.maximum(terms.sum(axis=1, keepdims=True), np.finfo(float).smallest_subnormal)
        contributions: Float64Array = terms / totals
        return contributions

    @cached_property
    def _dimensions_by_column(self) -> tuple[Int64Array, Int64Array]:
        """The dimensions sorted by column, and where each column starts among them."""
        order = np.argsort(self.column_index_by_dimension, kind="stable")
        return order, np.searchsorted(self.column_index_by_dimension[order], np.arange(len(self.layout.columns)))
