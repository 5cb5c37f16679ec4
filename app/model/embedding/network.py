"""The trained network: a linear map plus a residual branch with one hidden layer."""

from dataclasses import dataclass, replace
from typing import Self

import msgspec
import numpy as np

from app.core.arrays import Float32Array, Float64Array, Int32Array
from app.core.jit import jit_kernel
from app.model.embedding.inputs import InputEncoder, Inputs
from app.model.text.serialization import decode_array, encode_array

MAX_WIDTH = 4096  # of the output and of the hidden layer, in a stored network
_BLOCK_SIZE = 8  # rows that share one pass over the weights, which may not fit in the cache


class NetworkState(msgspec.Struct, frozen=True):
    dimension: int
    hidden_size: int
    input_weights: bytes
    biases: bytes
    output_weights: bytes
    term_weights: list[bytes]


@dataclass(frozen=True, eq=False)
class Network:
    """Computes a[:dimension] + relu(a[dimension:]) @ output_weights, where a = inputs @ input_weights + biases.

    Attributes:
        input_weights: Shape (input_count, dimension + hidden_size): the units' rows, then the levels' rows.
        biases: Shape (dimension + hidden_size,).
        output_weights: Shape (hidden_size, dimension).
        term_weights: For each text column, shape (term_count, dimension). Text adds linearly to the output.
    """

    input_weights: Float32Array
    biases: Float32Array
    output_weights: Float32Array
    term_weights: tuple[Float32Array, ...]

    @property
    def dimension(self) -> int:
        return int(self.output_weights.shape[1])

    def compute_outputs(self, inputs: Inputs) -> Float32Array:
        """Return shape (row_count, dimension). A row gives the same bits in any batch."""
        outputs = _compute_outputs(inputs.units, inputs.levels, self.input_weights, self.biases, self.output_weights)
        for terms, weights in zip(inputs.terms, self.term_weights, strict=True):
            outputs += terms.multiply(weights)
        return outputs

    def attribute_squared_distances(self, left: Inputs, right: Inputs, encoder: InputEncoder) -> Float64Array:
        """Split the squared distance of each pair among the columns, by integrated gradients.

        Activations are linear along the line between two inputs, so the integral has a closed form.

        Returns:
            Shape (pair_count, column_count). An entry is negative if its column offsets the others.
        """
        dimension = self.dimension
        unit_weights = self.input_weights[: left.units.shape[1]].astype(np.float64)
        level_weights = self.input_weights[left.units.shape[1] :]
        starts = left.units @ unit_weights + self.biases
        ends = right.units @ unit_weights + self.biases
        for left_levels, right_levels in zip(left.levels.T, right.levels.T, strict=True):
            starts += level_weights[left_levels]
            ends += level_weights[right_levels]
        changes = (ends - starts)[:, dimension:]
        relu_changes = np.maximum(ends[:, dimension:], 0) - np.maximum(starts[:, dimension:], 0)
        mean_slopes = np.divide(relu_changes, changes, out=(ends[:, dimension:] > 0) * 1.0, where=changes != 0)
        displacements = self.compute_outputs(right).astype(np.float64) - self.compute_outputs(left)
        gradients = np.hstack([displacements, mean_slopes * (displacements @ self.output_weights.T)])

        column_by_slot = encoder.layout.column_index_by_slot
        terms = np.zeros((len(encoder.layout.columns), len(gradients)))
        unit_terms = (right.units - left.units).T * (unit_weights @ gradients.T)
        np.add.at(terms, column_by_slot[encoder.units["slot"]], unit_terms)
        for category, slot in enumerate(encoder.category_slots):
            differences = level_weights[right.levels[:, category]] - level_weights[left.levels[:, category]]
            terms[column_by_slot[slot]] = np.vecdot(differences, gradients)
        for text_index, weights in enumerate(self.term_weights):
            differences = right.terms[text_index].multiply(weights) - left.terms[text_index].multiply(weights)
            terms[encoder.text_column_indices[text_index]] = np.vecdot(differences, displacements)
        return terms.T

    def project(self, matrix: Float32Array) -> Network:
        """Return the network whose outputs are this one's @ `matrix`, of shape (dimension, new_dimension)."""
        dimension = self.dimension
        return Network(
            np.hstack([self.input_weights[:, :dimension] @ matrix, self.input_weights[:, dimension:]]),
            np.concatenate([self.biases[:dimension] @ matrix, self.biases[dimension:]]),
            self.output_weights @ matrix,
            tuple(weights @ matrix for weights in self.term_weights),
        )

    @classmethod
    def concatenate(cls, networks: list[Self]) -> Self:
        """Return the network whose output is the outputs of `networks`, which have one shape, side by side."""
        hidden_size, dimension = networks[0].output_weights.shape

        def join(arrays: list[Float32Array]) -> Float32Array:
            parts = [array[..., :dimension] for array in arrays] + [array[..., dimension:] for array in arrays]
            return np.concatenate(parts, axis=-1)

        output_weights = np.zeros((len(networks), hidden_size, len(networks), dimension), np.float32)
        for index, network in enumerate(networks):
            output_weights[index, :, index] = network.output_weights
        return cls(
            join([network.input_weights for network in networks]),
            join([network.biases for network in networks]),
            output_weights.reshape(len(networks) * hidden_size, -1),
            tuple(map(np.hstack, zip(*(network.term_weights for network in networks), strict=True))),
        )

    def erase_terms(self, text_index: int, term_indices: np.ndarray) -> Self:
        term_weights = list(self.term_weights)
        term_weights[text_index] = term_weights[text_index].copy()
        term_weights[text_index][term_indices] = 0
        return replace(self, term_weights=tuple(term_weights))

    def to_state(self) -> NetworkState:
        return NetworkState(
            dimension=self.dimension,
            hidden_size=len(self.output_weights),
            input_weights=encode_array(self.input_weights),
            biases=encode_array(self.biases),
            output_weights=encode_array(self.output_weights),
            term_weights=[encode_array(weights) for weights in self.term_weights],
        )

    @classmethod
    def from_state(cls, state: NetworkState, encoder: InputEncoder) -> Self:
        """Restore a network, or raise ValueError if `state` is invalid for `encoder`."""
        output_shape = (state.hidden_size, state.dimension)
        if not 1 <= min(output_shape) <= max(output_shape) <= MAX_WIDTH:
            raise ValueError(f"hidden_size and dimension must be from 1 to {MAX_WIDTH}, but are {output_shape}.")
        width = sum(output_shape)
        return cls(
            decode_array(state.input_weights, np.float32, (encoder.input_count, width), name="input_weights"),
            decode_array(state.biases, np.float32, (width,), name="biases"),
            decode_array(state.output_weights, np.float32, output_shape, name="output_weights"),
            tuple(
                decode_array(data, np.float32, (vectorizer.term_count, state.dimension), name="term_weights")
                for data, vectorizer in zip(state.term_weights, encoder.vectorizers, strict=True)
            ),
        )


@jit_kernel
def _compute_outputs(
    units: Float32Array,
    levels: Int32Array,
    input_weights: Float32Array,
    biases: Float32Array,
    output_weights: Float32Array,
) -> Float32Array:
    """Unlike a BLAS product, this sums in an order that does not depend on the batch."""
    hidden_size, dimension = output_weights.shape
    width = len(biases)
    outputs = np.empty((len(units), dimension), np.float32)
    block = np.empty((_BLOCK_SIZE, width), np.float32)
    for start in range(0, len(units), _BLOCK_SIZE):
        row_count = min(_BLOCK_SIZE, len(units) - start)
        for offset in range(row_count):
            for index in range(width):
                block[offset, index] = biases[index]
        for unit in range(units.shape[1]):
            for offset in range(row_count):
                value = units[start + offset, unit]
                if value != 0:
                    for index in range(width):
                        block[offset, index] += value * input_weights[unit, index]
        for offset in range(row_count):
            activations = block[offset]
            for level in levels[start + offset]:
                weights = input_weights[units.shape[1] + level]
                for index in range(width):
                    activations[index] += weights[index]
            output = outputs[start + offset]
            for index in range(dimension):
                output[index] = activations[index]
            for hidden in range(hidden_size):
                value = activations[dimension + hidden]
                if value > 0:
                    for index in range(dimension):
                        output[index] += value * output_weights[hidden, index]
    return outputs
