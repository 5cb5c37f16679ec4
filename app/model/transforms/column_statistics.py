"""The center and spread of each numeric slot, from which the scales are derived."""

from dataclasses import dataclass

import numpy as np

from app.core.arrays import Float64Array, FloatMatrix, compute_root_mean_square, sample_indices
from app.core.parallel import parallel_map_slices
from app.model.encoder import FeatureEncoder
from app.model.features import FeatureColumn
from app.search import compute_great_circle_km

MIN_RANGE = 1e-300
MAX_VECTOR_SAMPLE_SIZE = 4096
MAX_GEO_SAMPLE_SIZE = 100_000
LARGE_ROW_COUNT = 200_000


@dataclass(frozen=True)
class ColumnStatistics:
    """Each array has shape (numeric_width,) and ignores missing values.

    A constant column has its `unit` as its spread. The slots of a vector share the spread of the whole vector, so
    that scaling preserves its geometry.

    Attributes:
        unit: The encoded size of a difference of 1 under scale=none.
    """

    unit: Float64Array
    median: Float64Array
    std: Float64Array
    range: Float64Array

    @classmethod
    def fit(cls, values: FloatMatrix, encoder: FeatureEncoder) -> ColumnStatistics:
        """Describe `values`, of shape (row_count, width)."""
        unit = get_slot_units(encoder)
        scalar_slots = [column.start for column in encoder.layout.columns if column.type in ("number", "date")]
        summary = np.zeros((3, len(unit)))

        def describe_scalars(part: slice) -> None:
            summary[:, scalar_slots[part]] = _describe_slots(values.T[scalar_slots[part]])

        parallel_map_slices(describe_scalars, len(scalar_slots), 16 if len(values) < LARGE_ROW_COUNT else 2)
        for column in encoder.layout.get_columns("vector"):
            summary[:, column.slots] = _describe_vector(values, column)
        median, std, value_range = summary
        is_constant = value_range <= MIN_RANGE
        return cls(unit, median, np.where(is_constant, unit, std), np.where(is_constant, unit, value_range))

    def get_divisors(self, scale: str) -> Float64Array:
        """Return what each numeric slot's difference is divided by."""
        return {"none": self.unit, "minmax": self.range}.get(scale, self.std)


def get_slot_units(encoder: FeatureEncoder) -> Float64Array:
    """Return `ColumnStatistics.unit` for a schema."""
    codecs = [codec for codec in encoder.codecs if codec.storage == "numeric"]
    return np.repeat([codec.unit_size for codec in codecs], [codec.width for codec in codecs]).astype(np.float64)


def compute_geo_divisor(values: FloatMatrix, geo_slots: tuple[int, int], scale: str) -> float:
    """Return what a great-circle distance is divided by, in km: the spread of the points around their center."""
    degrees = values[sample_indices(len(values), MAX_GEO_SAMPLE_SIZE, seed=0)[:, None], geo_slots].astype(np.float64)
    degrees = degrees[~np.isnan(degrees).any(axis=1)]
    if scale == "none" or not len(degrees):
        return 1.0
    latitudes, longitudes = np.ascontiguousarray(degrees.T)
    center_longitude = np.degrees(np.angle(np.exp(1j * np.radians(longitudes)).mean()))
    distances = compute_great_circle_km(latitudes, longitudes, float(latitudes.mean()), float(center_longitude))
    divisor = 2 * float(distances.max()) if scale == "minmax" else compute_root_mean_square(distances)
    return divisor if divisor > 1e-9 else 1.0


def _describe_vector(values: FloatMatrix, column: FeatureColumn) -> Float64Array:
    sample = values[sample_indices(len(values), MAX_VECTOR_SAMPLE_SIZE, seed=0), column.slots]
    summary = _describe_slots(sample.T.copy())
    for spreads in summary[1:]:
        spreads[:] = compute_root_mean_square(spreads) * np.sqrt(column.width)
    return summary


def _describe_slots(slots: FloatMatrix) -> Float64Array:
    """Return the median, standard deviation and range, shape (3, slot_count), of `slots`, which is sorted in place."""
    summary = np.zeros((3, len(slots)))
    for index, slot in enumerate(np.ascontiguousarray(slots)):
        slot.sort()  # which also makes the sums independent of the row order
        present = slot[: np.searchsorted(slot, np.nan)].astype(np.float64)
        if not len(present):
            continue
        median = (present[(len(present) - 1) // 2] + present[len(present) // 2]) / 2
        value_range = present[-1] - present[0]
        power_of_two = np.ldexp(1.0, np.frexp(value_range)[1])  # keeps the squares in range without rounding
        summary[:, index] = median, ((present - median) / power_of_two).std() * power_of_two, value_range
    return summary
