"""Trainable arrays, updated by a variant of Adam with group-lasso shrinkage and a moving average."""

import numpy as np

from app.core.arrays import Float32Array, Int64Array
from app.core.jit import jit_fastmath_kernel

FIRST_MOMENT_DECAY = 0.9
SECOND_MOMENT_DECAY = 0.99
# Plain Adam gives a weight with a weak gradient as large a step as any other, which fits noise. Sharing part of
# the second moment across an array keeps such steps small.
SHARED_MOMENT_FRACTION = 0.5
AVERAGING_DEGREE = 8  # the average weights step t by about t ** (AVERAGING_DEGREE - 1)
_DENORMAL_GUARD = np.float32(1e-15)  # added to decaying values, because denormal floats are slow


class Parameter:
    """A trainable array whose rows form consecutive groups. Each group is multiplied by a gate.

    Attributes:
        value: The weights times their gates.
        average: The moving average of `value`, which is what a trained network uses.
    """

    def __init__(
        self,
        initial_value: Float32Array,
        learning_rate: float,
        *,
        group_offsets: Int64Array | None = None,
        shrinkage: float = 0.0,
        ridge_penalty: float = 0.0,
    ) -> None:
        """
        Args:
            group_offsets: Group g has the rows group_offsets[g] to group_offsets[g + 1]. By default there is one.
            shrinkage: How much each step reduces the root mean square of a group, relative to `learning_rate`.
            ridge_penalty: The factor of half the sum of squared weights in the loss.
        """
        row_offsets = np.array([0, len(initial_value)]) if group_offsets is None else group_offsets
        self._offsets = row_offsets * int(np.prod(initial_value.shape[1:]))
        self._learning_rate = learning_rate
        self._shrinkage = shrinkage
        self._ridge_penalty = np.float32(ridge_penalty)
        self._step = 0
        self._gates = np.ones(len(row_offsets) - 1, np.float32)
        self.value = initial_value.astype(np.float32)
        self.average = self.value.copy()
        self._weights = self.value.flatten()
        self._moments = np.zeros((2, self.value.size), np.float32)

    def compute_gate_gradients(self, gradient: Float32Array) -> Float32Array:
        """Return the gradient with respect to the logarithm of each gate, given that with respect to `value`."""
        return _sum_products_by_group(gradient.ravel(), self.value.ravel(), self._offsets)

    def update(self, gradient: Float32Array, gates: Float32Array | None = None) -> None:
        """Take one step, given the gradient with respect to `value` and the new gates. It may change `gradient`."""
        self._step += 1
        if self._ridge_penalty:
            gradient += self._ridge_penalty * self.value
        mean_second_moment = _update_moments(gradient.ravel(), self._gates, self._offsets, self._moments)
        if gates is not None:
            self._gates = gates
        _update_weights(
            self._weights,
            self.value.ravel(),
            self.average.ravel(),
            self._moments,
            mean_second_moment,
            self._gates,
            self._offsets,
            self._step,
            AVERAGING_DEGREE / (self._step + AVERAGING_DEGREE - 1),
            self._learning_rate,
            self._shrinkage,
        )


@jit_fastmath_kernel
def _sum_products_by_group(left: Float32Array, right: Float32Array, offsets: Int64Array) -> Float32Array:
    sums = np.empty(len(offsets) - 1, np.float32)
    for group in range(len(sums)):
        total = np.float32(0)
        # Unsigned indices need no check for negative values, which would prevent vectorization.
        for index in range(np.uint64(offsets[group]), np.uint64(offsets[group + 1])):
            total += left[index] * right[index]
        sums[group] = total
    return sums


@jit_fastmath_kernel
def _update_moments(gradient: Float32Array, gates: Float32Array, offsets: Int64Array, moments: Float32Array) -> float:
    """Return the mean of the second moments."""
    first = moments[0]
    second = moments[1]
    total = np.float32(0)
    for group, gate in enumerate(gates):
        for index in range(np.uint64(offsets[group]), np.uint64(offsets[group + 1])):
            slope = gradient[index] * gate + _DENORMAL_GUARD
            first[index] += np.float32(1 - FIRST_MOMENT_DECAY) * (slope - first[index])
            second[index] += np.float32(1 - SECOND_MOMENT_DECAY) * (slope * slope - second[index])
            total += second[index]
    return float(total) / max(len(gradient), 1)


@jit_fastmath_kernel
def _update_weights(
    weights: Float32Array,
    value: Float32Array,
    average: Float32Array,
    moments: Float32Array,
    mean_second_moment: float,
    gates: Float32Array,
    offsets: Int64Array,
    step: int,
    averaging_rate: float,
    learning_rate: float,
    shrinkage: float,
) -> None:
    first = moments[0]
    second = moments[1]
    step_size = np.float32(learning_rate / (1 - FIRST_MOMENT_DECAY**step))
    correction = 1 / (1 - SECOND_MOMENT_DECAY**step)
    own_fraction = np.float32((1 - SHARED_MOMENT_FRACTION) * correction)
    shared_moment = np.float32(SHARED_MOMENT_FRACTION * correction * mean_second_moment + 1e-16)
    for group, gate in enumerate(gates):
        start = np.uint64(offsets[group])
        end = np.uint64(offsets[group + 1])
        squared_norm = np.float32(0)
        for index in range(start, end):
            weights[index] -= step_size * first[index] / np.sqrt(own_fraction * second[index] + shared_moment)
            squared_norm += weights[index] * weights[index]
        root_mean_square = np.sqrt(squared_norm / max(offsets[group + 1] - offsets[group], 1)) + 1e-9
        factor = np.float32(max(1 - learning_rate * shrinkage / root_mean_square, 0))
        for index in range(start, end):
            weights[index] *= factor
            value[index] = weights[index] * gate
            average[index] += np.float32(averaging_rate) * (value[index] + _DENORMAL_GUARD - average[index])
