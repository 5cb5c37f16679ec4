"""Sublinear TF-IDF vectors over a fitted vocabulary."""

from typing import Self

import msgspec
import numpy as np
import pyarrow as pa

from app.core.arrays import BoolArray, Float32Array, Int32Array, Int64Array
from app.core.jit import jit_helper, jit_kernel
from app.core.parallel import parallel_map_slices
from app.model.text.serialization import decode_array, encode_array
from app.model.text.sparse import SparseRows
from app.model.text.tokenizer import HashArray, tokenize_texts

MAX_TERM_COUNT = 30_000
_TEXTS_PER_BATCH = 4096
_ERASED_HASH = 0
_FIBONACCI_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class TextVectorizerState(msgspec.Struct, frozen=True):
    term_hashes: bytes
    idf: bytes


class TextVectorizer:
    """An immutable vocabulary with inverse document frequencies (IDF). Terms are stored only as hashes."""

    def __init__(self, term_hashes: HashArray, idf: Float32Array) -> None:
        self._term_hashes = term_hashes
        self._idf = idf
        self._hash_table = _build_hash_table(term_hashes)

    @classmethod
    def fit(cls, texts: pa.Array, *, max_term_count: int = MAX_TERM_COUNT) -> Self:
        """Build a vocabulary of the `max_term_count` terms that occur in the most texts."""

        def count_texts_by_term(rows: slice) -> tuple[HashArray, Int64Array]:
            tokens = tokenize_texts(texts[rows])
            return np.unique(_remove_repeated_terms(tokens.offsets, tokens.hashes), return_counts=True)

        batch_hashes, batch_counts = zip(
            *parallel_map_slices(count_texts_by_term, len(texts), _TEXTS_PER_BATCH), strict=True
        )
        hashes, term_indices = np.unique(np.concatenate(batch_hashes), return_inverse=True)
        text_counts = np.bincount(term_indices, np.concatenate(batch_counts))
        kept = np.argsort(-text_counts, kind="stable")[:max_term_count]
        idf = 1 + np.log((1 + len(texts)) / (1 + text_counts[kept]))
        return cls(hashes[kept], idf.astype(np.float32))

    @property
    def term_count(self) -> int:
        """The number of term indices, including erased ones."""
        return len(self._term_hashes)

    def transform(self, texts: pa.Array) -> SparseRows:
        """Return one row of unit norm per text. Unknown terms are ignored, so a row can be empty."""

        def transform_batch(rows: slice) -> SparseRows:
            tokens = tokenize_texts(texts[rows])
            term_indices = _find_terms(tokens.hashes, self._term_hashes, self._hash_table)
            return SparseRows(*_compute_tf_idf(tokens.offsets, term_indices, self._idf))

        return SparseRows.concatenate(parallel_map_slices(transform_batch, len(texts), _TEXTS_PER_BATCH))

    def get_shared_terms(self, left: pa.Array, right: pa.Array) -> list[list[str]]:
        """Return the vocabulary terms that each pair of texts has in common, rarest first."""
        tokens = tokenize_texts(left)
        left_indices = _find_terms(tokens.hashes, self._term_hashes, self._hash_table)
        right_rows = self.transform(right)
        shared_terms = []
        for pair in range(len(left)):
            start, end = tokens.offsets[pair : pair + 2]
            right_indices = right_rows.indices[right_rows.offsets[pair] : right_rows.offsets[pair + 1]]
            shared, positions, _ = np.intersect1d(left_indices[start:end], right_indices, return_indices=True)
            order = np.lexsort((positions, -self._idf[shared]))
            shared_terms.append([tokens.get_term(start + position) for position in positions[order]])
        return shared_terms

    def find_unused_terms(self, texts: pa.Array) -> Int64Array:
        """Return the indices of the terms that occur in none of `texts` and are not yet erased."""
        is_unused = self._term_hashes != _ERASED_HASH
        is_unused[self.transform(texts).indices] = False
        return np.flatnonzero(is_unused)

    def erase_terms(self, indices: Int64Array) -> Self:
        """Return a copy without these terms. Other terms keep their indices and weights."""
        term_hashes = self._term_hashes.copy()
        term_hashes[indices] = _ERASED_HASH
        idf = self._idf.copy()
        idf[indices] = 1
        return type(self)(term_hashes, idf)

    def to_state(self) -> TextVectorizerState:
        return TextVectorizerState(encode_array(self._term_hashes), encode_array(self._idf))

    @classmethod
    def from_state(cls, state: TextVectorizerState) -> Self:
        """Restore a vectorizer, or raise ValueError if `state` is inconsistent."""
        shape = (len(state.term_hashes) // np.dtype(np.uint64).itemsize,)
        if shape[0] > MAX_TERM_COUNT:
            raise ValueError(f"term_hashes has {shape[0]} terms, but the maximum is {MAX_TERM_COUNT}.")
        idf = decode_array(state.idf, np.float32, shape, name="idf")
        if (idf < 1).any():
            raise ValueError(f"idf must be at least 1, but its minimum is {idf.min()}.")
        return cls(decode_array(state.term_hashes, np.uint64, shape, name="term_hashes"), idf)


@jit_helper
def _find_slot(term_hash: np.uint64, term_hashes: HashArray, hash_table: Int32Array) -> int:
    """Return the slot that holds `term_hash`, or the empty slot where linear probing ends."""
    mask = len(hash_table) - 1
    slot = np.int64((term_hash * _FIBONACCI_MULTIPLIER) >> np.uint64(32)) & mask
    while hash_table[slot] >= 0 and term_hashes[hash_table[slot]] != term_hash:
        slot = (slot + 1) & mask
    return slot  # type: ignore[return-value]


@jit_kernel
def _build_hash_table(term_hashes: HashArray) -> Int32Array:
    slot_count = 1
    while slot_count <= 2 * len(term_hashes):
        slot_count *= 2
    hash_table = np.full(slot_count, -1, np.int32)
    for index, term_hash in enumerate(term_hashes):
        hash_table[_find_slot(term_hash, term_hashes, hash_table)] = index
    return hash_table


@jit_kernel
def _find_terms(hashes: HashArray, term_hashes: HashArray, hash_table: Int32Array) -> Int32Array:
    """Return the vocabulary index of each hash, or -1."""
    indices = np.empty(len(hashes), np.int32)
    for token, term_hash in enumerate(hashes):
        indices[token] = hash_table[_find_slot(term_hash, term_hashes, hash_table)]
    return indices


def _remove_repeated_terms(offsets: Int64Array, hashes: HashArray) -> HashArray:
    """Return `hashes` with each term at most once per text."""
    hash_table = _build_hash_table(hashes)
    return hashes[_mark_first_occurrences(offsets, _find_terms(hashes, hashes, hash_table))]


@jit_kernel
def _mark_first_occurrences(offsets: Int64Array, term_indices: Int32Array) -> BoolArray:
    last_text_by_term = np.full(len(term_indices), -1, np.int32)
    is_first = np.empty(len(term_indices), np.bool_)
    for text in range(len(offsets) - 1):
        for token in range(offsets[text], offsets[text + 1]):
            is_first[token] = last_text_by_term[term_indices[token]] != text
            last_text_by_term[term_indices[token]] = text
    return is_first


@jit_kernel
def _compute_tf_idf(
    token_offsets: Int64Array, term_indices: Int32Array, idf: Float32Array
) -> tuple[Int64Array, Int32Array, Float32Array]:
    offsets = np.zeros(len(token_offsets), np.int64)
    indices = np.empty(len(term_indices), np.int32)
    values = np.empty(len(term_indices), np.float32)
    term_frequencies = np.zeros(len(idf), np.int32)
    count = 0
    for text in range(len(token_offsets) - 1):
        for term in term_indices[token_offsets[text] : token_offsets[text + 1]]:
            if term >= 0:
                if term_frequencies[term] == 0:
                    indices[count] = term
                    count += 1
                term_frequencies[term] += 1
        squared_norm = 0.0
        for entry in range(offsets[text], count):
            term = indices[entry]
            weight = (1 + np.log(term_frequencies[term])) * idf[term]
            term_frequencies[term] = 0
            values[entry] = weight
            squared_norm += weight * weight
        for entry in range(offsets[text], count):
            values[entry] /= np.sqrt(squared_norm)
        offsets[text + 1] = count
    return offsets, indices[:count], values[:count]
