"""Sketches: short float32 vectors whose distance is a lower bound of the distance between their rows.

A row is first expanded to a vector e: its centered and scaled numbers, an indicator for each column that has
missing values, and a few one-hot slots per category. A geographic pair becomes its 3-D position. Categories that
share a slot, and coordinates that are clamped, only reduce distances. Under the 2-norm, e may then be projected on
its leading principal axes, which also only reduces them. `compute_pruning_radius` bounds the rounding error.
"""

import math
from typing import NamedTuple

import numpy as np

from app.core.arrays import Float32Array, Float64Array, FloatMatrix, Int32Array
from app.core.jit import jit_helper, jit_inline, jit_kernel
from app.core.parallel import parallel_map_slices
from app.search import simd
from app.search.distance import (
    CHEBYSHEV,
    COSINE,
    EUCLIDEAN,
    IMPUTED_VALUE,
    MANHATTAN,
    MIN_COSINE_DISTANCE,
    NORM_ORDERS,
    SCALE_FACTOR,
    WEIGHT,
    DistanceSpec,
    compute_inverse_norm,
    compute_inverse_norms,
)
from app.search.geo import convert_rows_to_cartesian_km, convert_to_cartesian_km, impute_coordinates
from app.search.unique_rows import as_float64, get_batch_size

SKETCH_ALIGNMENT = 4  # a matrix of sketches is padded to a multiple of this many columns
MAX_RADIUS = 1e38  # exceeds the distance between any two sketches, and fits float32
_AXIS_LANE_COUNT = 32
_MAX_CATEGORY_SLOTS = 16
_MAX_COORDINATE = 1e15  # squares and their sums stay finite in float32
_MEDIAN_SAMPLE_SIZE = 128
_UNDERFLOW_MARGIN = 1e-18  # a smaller coordinate can underflow when it is squared in float32
_POSITION_ERROR_KM = 1e-10  # bounds the float64 rounding error of a chord


class Sketcher(NamedTuple):
    """The fitted parameters of the mapping from rows to sketches."""

    center: Float64Array  # (numeric_count,), followed by the 3-D center of a geographic pair
    scale: float  # brings typical coordinates near 1, far from float32 overflow and underflow
    slot_offsets: Int32Array  # (width + 1,): the range of e that holds each column's indicator or one-hot slots
    axes: Float32Array  # (expanded dimension, a multiple of _AXIS_LANE_COUNT), or empty for no projection
    dimension: int  # of a sketch
    relative_error: float
    absolute_error: float
    radius_scale: float  # converts a distance between rows to an upper bound of that between their sketches

    @classmethod
    def fit(cls, spec: DistanceSpec, values: FloatMatrix, sample: Float64Array) -> Sketcher:
        """Fit to `values`, shape (row_count, width), of which `sample` holds some rows."""
        numeric_count = spec.numeric_count
        slot_counts = _count_slots(spec, values, sample)
        slot_offsets = (numeric_count + np.concatenate([[0], np.cumsum(slot_counts)])).astype(np.int32)

        numbers = sample[:, :numeric_count]
        numbers = np.where(np.isnan(numbers), spec.parameters[IMPUTED_VALUE, :numeric_count], numbers)
        scale_factors = spec.parameters[SCALE_FACTOR, :numeric_count]
        if spec.metric == COSINE:
            numbers = numbers * compute_inverse_norms(spec, sample)[:, None]
        if spec.has_geo_pair:
            numbers = np.hstack([numbers, convert_rows_to_cartesian_km(spec.geo, sample)])
            scale_factors = np.append(scale_factors, [spec.geo.scale_factor] * 3)
        center = np.median(numbers[:: len(numbers) // _MEDIAN_SAMPLE_SIZE + 1], axis=0)
        spread = float(np.abs(numbers - center).mean(axis=0) @ scale_factors)
        spread += float(spec.parameters[WEIGHT, : spec.width] @ (slot_counts > 0))
        scale = 1 / spread if spread > 1e-100 else 1.0
        dimension = int(slot_offsets[-1])
        return cls(
            center,
            scale,
            slot_offsets,
            axes=np.empty((0, 0), np.float32),
            dimension=dimension,
            relative_error=_bound_rounding_error(dimension, 0),
            absolute_error=_UNDERFLOW_MARGIN + _POSITION_ERROR_KM * spec.geo.scale_factor * scale,
            radius_scale=scale * _bound_norm_ratio(spec, slot_counts),
        )

    def with_projection(self, axes: Float64Array) -> Sketcher:
        """Return a sketcher that projects on the orthonormal `axes`, shape (expanded dimension, new dimension)."""
        padded_axes = np.pad(axes, [(0, 0), (0, -axes.shape[1] % _AXIS_LANE_COUNT)])
        return self._replace(
            axes=np.ascontiguousarray(padded_axes, np.float32),
            dimension=axes.shape[1],
            relative_error=_bound_rounding_error(*axes.shape),
        )

    def transform(self, spec: DistanceSpec, values: FloatMatrix) -> Float32Array:
        """Return the sketches of `values`, shape (row_count, dimension), zero-padded to SKETCH_ALIGNMENT columns."""
        sketches = np.zeros((len(values), self.dimension + -self.dimension % SKETCH_ALIGNMENT), np.float32)

        def transform_batch(rows: slice) -> None:
            _compute_sketches(spec, self, as_float64(values[rows]), sketches[rows])

        parallel_map_slices(transform_batch, len(values), get_batch_size(values))
        return sketches


class QueryStatistics(NamedTuple):
    """The by-products of sketching a query."""

    inverse_norm: float
    has_missing: bool
    expanded_norm: float
    distance_offset: float  # the part of its distance (squared, under the 2-norm) to every row that no sketch holds


def _count_slots(spec: DistanceSpec, values: FloatMatrix, sample: Float64Array) -> Int32Array:
    """Return how many slots of e each column has after the numbers, shape (width,)."""
    slot_counts = np.zeros(spec.width, np.int32)
    if np.isnan(values.max()):
        slot_counts[:] = np.isnan(values).any(axis=0)
    category_counts = sample[:, spec.numeric_count :].max(axis=0) + 1
    slot_counts[spec.numeric_count :] = np.clip(category_counts, 1, _MAX_CATEGORY_SLOTS)
    if spec.has_geo_pair:
        # The latitude's slot is the pair's missing indicator, and the longitude's is the third coordinate.
        slot_counts[spec.geo.latitude_slot] |= slot_counts[spec.geo.longitude_slot]
        slot_counts[spec.geo.longitude_slot] = 1
    return slot_counts


def _bound_norm_ratio(spec: DistanceSpec, slot_counts: Int32Array) -> float:
    """Bound the ratio of the sketches' q-norm to the Minkowski p-norm, by Hölder's inequality.

    For n non-zero differences it is n ** (1 / q - 1 / p) if q < p, and otherwise 1.
    """
    if not spec.minkowski_p:
        return 1.0
    difference_count = np.count_nonzero(spec.parameters[SCALE_FACTOR])
    difference_count += np.count_nonzero(spec.parameters[WEIGHT, : spec.width] * slot_counts)
    difference_count += 2 * spec.has_geo_pair
    exponent = max(1 / NORM_ORDERS[spec.metric] - 1 / spec.minkowski_p, 0)
    return math.pow(max(int(difference_count), 1), exponent)


def _bound_rounding_error(expanded_dimension: int, axis_count: int) -> float:
    """Return twice a bound on a sketch's error, relative to the norm of its expanded vector e.

    With u = 2^-24, storing e in float32 moves it by at most u|e|. Each projected coordinate is a float32 dot
    product of D terms with a rounded unit vector, so its error is at most (D + 2)u|e|, and that of m coordinates
    sqrt(m) times as much. The errors of the preceding float64 steps are smaller by a factor of 2^29.
    """
    return 2.0**-23 * (expanded_dimension + 4) * math.sqrt(max(axis_count, 1))


@jit_inline
def get_buffer_size(sketcher: Sketcher) -> int:
    """Return the length of the `buffer` of `compute_sketch`: the projection, e, and the alignment padding."""
    return int(sketcher.axes.shape[1]) + int(sketcher.slot_offsets[-1]) + SKETCH_ALIGNMENT - 1


@jit_inline
def _clamp_coordinate(value: float) -> float:
    return max(-_MAX_COORDINATE, min(value, _MAX_COORDINATE))


@jit_inline
def compute_sketch(
    spec: DistanceSpec, sketcher: Sketcher, rows: Float64Array, row: int, buffer: Float32Array
) -> QueryStatistics:
    """Write the sketch of `rows[row]` to the start of `buffer`."""
    is_squared = spec.metric <= COSINE
    slot_offsets = sketcher.slot_offsets
    inverse_norm = compute_inverse_norm(spec, rows, row)
    projection_size = sketcher.axes.shape[1]
    expanded = simd.get_pointer(buffer, projection_size)
    expanded_dimension = slot_offsets[-1]
    has_missing = False
    for column in range(spec.numeric_count):
        value = rows[row, column]
        has_missing |= math.isnan(value)
        value = spec.parameters[IMPUTED_VALUE, column] if math.isnan(value) else value
        value = (value * inverse_norm - sketcher.center[column]) * spec.parameters[SCALE_FACTOR, column]
        expanded[column] = _clamp_coordinate(value * sketcher.scale)
    for slot in range(spec.numeric_count, expanded_dimension):
        expanded[slot] = 0

    distance_offset = 0.0
    one_hot_value = 1.0 if spec.metric == CHEBYSHEV else 0.5 if spec.metric == MANHATTAN else math.sqrt(0.5)
    for column in range(0 if has_missing else spec.numeric_count, spec.width):
        weight = spec.parameters[WEIGHT, column] * inverse_norm
        slot_count = slot_offsets[column + 1] - slot_offsets[column]
        if column >= spec.numeric_count:
            slot = slot_offsets[column] + int(rows[row, column]) % slot_count
            expanded[slot] = min(weight * one_hot_value * sketcher.scale, _MAX_COORDINATE)
        elif math.isnan(rows[row, column]) and slot_count:
            expanded[slot_offsets[column]] = min(weight * sketcher.scale, _MAX_COORDINATE)
        elif math.isnan(rows[row, column]):
            distance_offset += weight * weight if is_squared else weight
    if spec.geo.latitude_slot >= 0:
        weight = _expand_geo_pair(spec, sketcher, simd.get_pointer(rows, row * spec.width), expanded)
        distance_offset += weight * weight if is_squared else weight
    if spec.metric == CHEBYSHEV or spec.minkowski_p:
        distance_offset = 0.0  # it cannot be subtracted under these norms, and omitting it keeps the bound valid

    norm = 0.0
    for slot in range(expanded_dimension):
        magnitude = abs(np.float64(expanded[slot]))
        norm += magnitude * magnitude if is_squared else magnitude
    for axis in range(0, projection_size, _AXIS_LANE_COUNT):
        projection = simd.broadcast(np.float32(0), _AXIS_LANE_COUNT)
        for slot in range(expanded_dimension):
            components = simd.load(sketcher.axes, slot * projection_size + axis, _AXIS_LANE_COUNT)
            projection = projection + components * expanded[slot]
        simd.store(buffer, axis, projection)
    return QueryStatistics(inverse_norm, has_missing, math.sqrt(norm) if is_squared else norm, distance_offset)


@jit_helper
def _expand_geo_pair(spec: DistanceSpec, sketcher: Sketcher, values: simd.Pointer, expanded: simd.Pointer) -> float:
    """Write a row's 3-D position and missing indicator. Returns the weight of an indicator that has no slot."""
    geo = spec.geo
    slot_offsets = simd.get_pointer(sketcher.slot_offsets, 0)
    center = simd.get_pointer(sketcher.center, spec.numeric_count)
    latitude, longitude, is_missing = impute_coordinates(geo, values[geo.latitude_slot], values[geo.longitude_slot])
    x, y, z = convert_to_cartesian_km(latitude, longitude)
    scale = geo.scale_factor * sketcher.scale
    if spec.metric == MANHATTAN:
        scale /= math.sqrt(3.0)  # the 1-norm of a chord is at most sqrt(3) times its length
    expanded[geo.latitude_slot] = _clamp_coordinate((x - center[0]) * scale)
    expanded[geo.longitude_slot] = _clamp_coordinate((y - center[1]) * scale)
    expanded[slot_offsets[geo.longitude_slot]] = _clamp_coordinate((z - center[2]) * scale)
    weight = geo.weight if is_missing else 0.0
    if slot_offsets[geo.latitude_slot] == slot_offsets[geo.latitude_slot + 1]:
        return weight
    expanded[slot_offsets[geo.latitude_slot]] = _clamp_coordinate(weight * sketcher.scale)
    return 0.0


@jit_kernel
def _compute_sketches(spec: DistanceSpec, sketcher: Sketcher, rows: Float64Array, sketches: Float32Array) -> None:
    buffer = np.empty(get_buffer_size(sketcher), np.float32)
    for row in range(len(rows)):
        compute_sketch(spec, sketcher, rows, row, buffer)
        for coordinate in range(sketcher.dimension):
            sketches[row, coordinate] = buffer[coordinate]


@jit_inline
def compute_pruning_radius(
    spec: DistanceSpec, sketcher: Sketcher, expanded_norm: float, distance_offset: float, distance: float
) -> float:
    """Bound the computed distance between the sketches of a query and of any row within `distance` of it.

    Under the 2-norm the result is squared. Let r be `distance`, less the offset, in sketch units. The row's e is
    within r of the query's, so its norm is at most |e| + r, and the errors of the two sketches sum to at most
    relative_error * (|e| + r / 2). Computing their distance in float32 adds less than relative_error again.
    """
    radius = distance * (1 + 1e-10) + 1e-150  # float64 rounding and underflow
    if spec.metric == COSINE:
        radius = math.sqrt(max(2 * max(radius, MIN_COSINE_DISTANCE) - distance_offset, 0.0))
    elif distance_offset > 0 and spec.metric == EUCLIDEAN:
        radius = math.sqrt(max(radius * radius - distance_offset, 0.0))
    else:
        radius = max(radius - distance_offset, 0.0)
    error = sketcher.relative_error
    radius = (radius * sketcher.radius_scale + error * expanded_norm) * (1 + 2 * error) + sketcher.absolute_error
    return min(radius * radius if spec.metric <= COSINE else radius, MAX_RADIUS)
