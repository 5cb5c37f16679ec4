"""Arrays as little-endian bytes, validated when they are read because archives are untrusted."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Bounds stored float32 parameters, so that sums of their products stay finite.
MAX_PARAMETER_MAGNITUDE = 1e6


def encode_array(array: NDArray[Any]) -> bytes:
    return array.astype(array.dtype.newbyteorder("<")).tobytes()


def decode_array[Scalar: np.generic](
    data: bytes, dtype: type[Scalar], shape: tuple[int, ...], *, name: str
) -> NDArray[Scalar]:
    """Return a writable array, or raise ValueError if `data` has the wrong size or an invalid float."""
    stored_type = np.dtype(dtype).newbyteorder("<")
    expected_size = math.prod(shape) * stored_type.itemsize
    if min(shape) < 0 or len(data) != expected_size:
        raise ValueError(f"{name} has {len(data)} bytes, but shape {shape} requires {expected_size}.")
    array: NDArray[Any] = np.frombuffer(data, stored_type).astype(dtype).reshape(shape)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} has a value that is not finite.")
    if dtype is np.float32 and np.abs(array).max(initial=0) > MAX_PARAMETER_MAGNITUDE:
        raise ValueError(f"{name} has a value whose magnitude exceeds {MAX_PARAMETER_MAGNITUDE:g}.")
    return array
