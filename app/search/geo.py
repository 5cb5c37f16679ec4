"""Great-circle distance between coordinates in degrees.

A latitude is clamped to [-90, 90], and a longitude is taken modulo 360.
"""

import math
from typing import NamedTuple

import numpy as np

from app.core.arrays import Float64Array
from app.core.jit import jit_helper, jit_inline, jit_kernel

EARTH_RADIUS_KM = 6371.0088
_RADIANS_PER_DEGREE = math.pi / 180


class GeoPair(NamedTuple):
    """Two numeric slots that are measured as one column. The pair is missing if either value is NaN."""

    latitude_slot: int  # -1 if there is no pair
    longitude_slot: int
    scale_factor: float  # per km
    weight: float  # the difference between a missing and a present pair
    imputed_latitude: float
    imputed_longitude: float


NO_GEO_PAIR = GeoPair(-1, -1, 0.0, 0.0, 0.0, 0.0)


def compute_great_circle_km(
    latitudes: Float64Array, longitudes: Float64Array, latitude: float | Float64Array, longitude: float | Float64Array
) -> Float64Array:
    """Return the distances from (`latitudes`, `longitudes`) to (`latitude`, `longitude`), NaN where one is missing.

    The four arguments are broadcast against each other, and the result has their common shape.
    """
    coordinates = np.stack(np.broadcast_arrays(latitudes, longitudes, latitude, longitude), dtype=np.float64)
    distances = _compute_all_haversine_km(np.ascontiguousarray(coordinates.reshape(4, -1)))
    return distances.reshape(coordinates.shape[1:])


@jit_kernel
def _compute_all_haversine_km(coordinates: Float64Array) -> Float64Array:
    distances = np.empty(coordinates.shape[1])
    for pair in range(len(distances)):
        distances[pair] = compute_haversine_km(
            coordinates[0, pair], coordinates[1, pair], coordinates[2, pair], coordinates[3, pair]
        )
    return distances


@jit_inline
def _clamp_latitude(latitude: float) -> float:
    """NaN stays NaN."""
    return math.copysign(90.0, latitude) if abs(latitude) > 90 else latitude


@jit_inline
def _compute_parallel_radius(latitude: float) -> float:
    """Return cos(latitude), in a form that is exactly 0 at the poles."""
    return math.sin((90 - abs(latitude)) * _RADIANS_PER_DEGREE)


@jit_helper
def compute_haversine_km(latitude_a: float, longitude_a: float, latitude_b: float, longitude_b: float) -> float:
    """Return the great-circle distance, which is exactly 0 between two spellings of one location."""
    latitude_a = _clamp_latitude(latitude_a)
    latitude_b = _clamp_latitude(latitude_b)
    longitude_difference = np.fmod(longitude_a, 360.0) - np.fmod(longitude_b, 360.0)
    longitude_difference -= 360 * np.rint(longitude_difference / 360)
    latitude_sine = math.sin((latitude_a - latitude_b) * (_RADIANS_PER_DEGREE / 2))
    longitude_sine = math.sin(longitude_difference * (_RADIANS_PER_DEGREE / 2))
    radius_product = _compute_parallel_radius(latitude_a) * _compute_parallel_radius(latitude_b)
    haversine = latitude_sine * latitude_sine + radius_product * longitude_sine * longitude_sine
    return 2 * EARTH_RADIUS_KM * math.asin(1.0 if haversine > 1 else math.sqrt(haversine))


@jit_inline
def impute_coordinates(geo: GeoPair, latitude: float, longitude: float) -> tuple[float, float, bool]:
    """Return the latitude and longitude to measure from, and whether the pair is missing."""
    if math.isnan(latitude + longitude):
        return geo.imputed_latitude, geo.imputed_longitude, True
    return latitude, longitude, False


@jit_helper
def convert_to_cartesian_km(latitude: float, longitude: float) -> tuple[float, float, float]:
    """Return a location's 3-D position. The chord between two positions is at most their great-circle distance."""
    latitude = _clamp_latitude(latitude)
    angle = np.fmod(longitude, 360.0) * _RADIANS_PER_DEGREE
    radius_km = EARTH_RADIUS_KM * _compute_parallel_radius(latitude)
    height_km = EARTH_RADIUS_KM * math.sin(latitude * _RADIANS_PER_DEGREE)
    return radius_km * math.cos(angle), radius_km * math.sin(angle), height_km


@jit_kernel
def convert_rows_to_cartesian_km(geo: GeoPair, rows: Float64Array) -> Float64Array:
    """Return the positions, shape (row_count, 3), of `rows`, shape (row_count, width)."""
    positions = np.empty((len(rows), 3))
    for row in range(len(rows)):
        latitude, longitude, _ = impute_coordinates(geo, rows[row, geo.latitude_slot], rows[row, geo.longitude_slot])
        positions[row, 0], positions[row, 1], positions[row, 2] = convert_to_cartesian_km(latitude, longitude)
    return positions
