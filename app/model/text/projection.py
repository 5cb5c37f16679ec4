"""Short dense vectors for text, without labels: latent semantic analysis (LSA) by a randomized SVD."""

from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np
import pyarrow as pa

from app.core.arrays import Float32Array, Int64Array, sample_indices
from app.model.text.serialization import decode_array, encode_array
from app.model.text.sparse import SparseRows
from app.model.text.vectorizer import TextVectorizer, TextVectorizerState

MAX_DIMENSION = 128
_MAX_TERM_COUNT = 12_000
_MAX_SAMPLE_SIZE = 10_000
_MIN_RELATIVE_EIGENVALUE = 1e-6
_SEED = 0


class TextProjectionState(msgspec.Struct, frozen=True):
    vectorizer: TextVectorizerState
    dimension: int
    components: bytes


@dataclass(frozen=True, eq=False)
class TextProjection:
    """Maps texts to unit vectors whose dot products approximate the cosine similarity of their TF-IDF vectors.

    Attributes:
        components: Shape (vectorizer.term_count, dimension), with orthonormal columns.
    """

    vectorizer: TextVectorizer
    components: Float32Array

    @classmethod
    def fit(cls, texts: pa.Array) -> Self:
        vectorizer = TextVectorizer.fit(texts, max_term_count=_MAX_TERM_COUNT)
        if vectorizer.term_count <= MAX_DIMENSION:
            return cls(vectorizer, np.eye(vectorizer.term_count, max(vectorizer.term_count, 1), dtype=np.float32))
        present = texts.drop_null()
        sample = vectorizer.transform(present.take(sample_indices(len(present), _MAX_SAMPLE_SIZE, seed=_SEED)))
        return cls(vectorizer, _find_components(sample, vectorizer.term_count))

    @property
    def dimension(self) -> int:
        return int(self.components.shape[1])

    def transform(self, texts: pa.Array) -> Float32Array:
        """Return shape (text_count, dimension), with the same bits in any batch. A text with no known term is 0."""
        vectors = self.vectorizer.transform(texts).multiply(self.components)
        norms = np.sqrt(np.square(vectors).sum(axis=1, keepdims=True))
        np.divide(vectors, norms, out=vectors, where=norms > 0)
        return vectors

    def erase_terms(self, indices: Int64Array) -> Self:
        """Return a copy without these terms. Texts that have none of them keep their vectors."""
        components = self.components.copy()
        components[indices] = 0
        return type(self)(self.vectorizer.erase_terms(indices), components)

    def to_state(self) -> TextProjectionState:
        return TextProjectionState(self.vectorizer.to_state(), self.dimension, encode_array(self.components))

    @classmethod
    def from_state(cls, state: TextProjectionState) -> Self:
        """Restore a projection, or raise ValueError if `state` is inconsistent."""
        if not 1 <= state.dimension <= MAX_DIMENSION:
            raise ValueError(f"dimension must be from 1 to {MAX_DIMENSION}, but is {state.dimension}.")
        vectorizer = TextVectorizer.from_state(state.vectorizer)
        shape = (vectorizer.term_count, state.dimension)
        return cls(vectorizer, decode_array(state.components, np.float32, shape, name="components"))


def _find_components(rows: SparseRows, term_count: int) -> Float32Array:
    """Return an orthonormal basis that approximates the leading right singular vectors of `rows`."""
    random = np.random.default_rng(_SEED)
    row_weights = random.standard_normal((rows.row_count, MAX_DIMENSION), np.float32)
    basis = _orthonormalize(rows.multiply_transposed(row_weights, term_count))
    return _orthonormalize(rows.multiply_transposed(_orthonormalize(rows.multiply(basis)), term_count))


def _orthonormalize(matrix: Float32Array) -> Float32Array:
    """Return an orthonormal basis of the columns, with at least one column."""
    precise = matrix.astype(np.float64)
    eigenvalues, eigenvectors = np.linalg.eigh(precise.T @ precise)
    is_kept = eigenvalues > _MIN_RELATIVE_EIGENVALUE * eigenvalues[-1]
    if not is_kept.any():
        return np.zeros((len(matrix), 1), np.float32)
    return np.ascontiguousarray(precise @ (eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept])), np.float32)
