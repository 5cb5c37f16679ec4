"""Sparse rows, and their products with dense matrices."""

from typing import NamedTuple

import numpy as np

from app.core.arrays import Float32Array, Int32Array, Int64Array, compute_offsets, concatenate_offsets
from app.core.jit import jit_kernel


class SparseRows(NamedTuple):
    """A matrix in compressed sparse row (CSR) form: row i has the entries offsets[i] to offsets[i + 1]."""

    offsets: Int64Array
    indices: Int32Array
    values: Float32Array

    @property
    def row_count(self) -> int:
        return len(self.offsets) - 1

    @classmethod
    def concatenate(cls, batches: list[SparseRows]) -> SparseRows:
        if len(batches) == 1:
            return batches[0]
        offsets = concatenate_offsets(batch.offsets for batch in batches)
        indices = np.concatenate([batch.indices for batch in batches])
        return cls(offsets, indices, np.concatenate([batch.values for batch in batches]))

    def take(self, rows: Int64Array) -> SparseRows:
        lengths = self.offsets[rows + 1] - self.offsets[rows]
        offsets = compute_offsets(lengths)
        entries = np.repeat(self.offsets[rows] - offsets[:-1], lengths) + np.arange(offsets[-1])
        return SparseRows(offsets, self.indices[entries], self.values[entries])

    def multiply(self, matrix: Float32Array) -> Float32Array:
        """Return self @ matrix, for a matrix of shape (column_count, width). Each row is computed independently."""
        product = np.zeros((self.row_count, matrix.shape[1]), np.float32)
        _add_product(self.offsets, self.indices, self.values, matrix, product)
        return product

    def multiply_transposed(self, matrix: Float32Array, column_count: int) -> Float32Array:
        """Return self.T @ matrix, for a matrix of shape (row_count, width)."""
        product = np.zeros((column_count, matrix.shape[1]), np.float32)
        _add_transposed_product(self.offsets, self.indices, self.values, matrix, product)
        return product


@jit_kernel
def _add_product(
    offsets: Int64Array, indices: Int32Array, values: Float32Array, matrix: Float32Array, product: Float32Array
) -> None:
    for row in range(len(offsets) - 1):
        for entry in range(offsets[row], offsets[row + 1]):
            index = indices[entry]
            value = values[entry]
            for column in range(matrix.shape[1]):
                product[row, column] += value * matrix[index, column]


@jit_kernel
def _add_transposed_product(
    offsets: Int64Array, indices: Int32Array, values: Float32Array, matrix: Float32Array, product: Float32Array
) -> None:
    for row in range(len(offsets) - 1):
        for entry in range(offsets[row], offsets[row + 1]):
            index = indices[entry]
            value = values[entry]
            for column in range(matrix.shape[1]):
                product[index, column] += value * matrix[row, column]
