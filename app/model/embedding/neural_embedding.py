"""The `FeatureTransform` of a model with `scale=embedding`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from app.core.arrays import Float32Array, Float64Array, Int64Array
from app.core.parallel import parallel_map_slices
from app.model.embedding.inputs import InputEncoder, InputEncoderState
from app.model.embedding.network import Network, NetworkState
from app.model.features import FeatureLayout, Features
from app.model.text import TextVectorizer
from app.model.text.serialization import decode_array, encode_array
from app.search import DistanceSpec

_ROWS_PER_BATCH = 512
_NANOSECONDS_PER_WEIGHT = 0.1
_NANOSECONDS_PER_TEXT = 5000


class NeuralEmbeddingState(msgspec.Struct, frozen=True):
    encoder: InputEncoderState
    network: NetworkState
    members: list[NetworkState]
    importances: bytes
    row_ids: bytes
    row_folds: bytes


@dataclass(frozen=True, eq=False)
class NeuralEmbedding:
    """An ensemble of networks, merged into one.

    Attributes:
        members: One per fold. Each was trained without the rows of its fold.
        importances: Shape (column_count,): each column's share of the distances between random rows.
        row_ids: The ascending ids of the rows at the time of the fit.
        row_folds: The fold of each of those rows.
    """

    encoder: InputEncoder
    network: Network
    members: tuple[Network, ...]
    importances: Float64Array
    row_ids: Int64Array
    row_folds: NDArray[np.uint8]

    @cached_property
    def distance_spec(self) -> DistanceSpec:
        return DistanceSpec.build_unscaled("euclidean", self.network.dimension)

    @cached_property
    def cost_ns(self) -> float:
        active_input_count = len(self.encoder.units) + len(self.encoder.level_codes) + self.network.dimension
        weight_count = active_input_count * len(self.network.biases)
        return weight_count * _NANOSECONDS_PER_WEIGHT + len(self.vectorizers) * _NANOSECONDS_PER_TEXT

    @property
    def vectorizers(self) -> tuple[TextVectorizer, ...]:
        return self.encoder.vectorizers

    def transform(self, features: Features) -> Float32Array:
        """See `FeatureTransform`."""
        if len(features) <= _ROWS_PER_BATCH:
            return self.network.compute_outputs(self.encoder.encode(features))
        vectors = np.empty((len(features), self.network.dimension), np.float32)

        def transform_batch(rows: slice) -> None:
            vectors[rows] = self.transform(features.take(rows))

        parallel_map_slices(transform_batch, len(features), _ROWS_PER_BATCH)
        return vectors

    def compute_contributions(self, rows: Features, queries: Features) -> Float64Array:
        """See `FeatureTransform`. A contribution is negative if its column offsets the others."""

        def attribute_batch(pairs: slice) -> Float64Array:
            left = self.encoder.encode(rows.take(pairs))
            right = self.encoder.encode(queries.take(pairs))
            return self.network.attribute_squared_distances(left, right, self.encoder)

        terms = np.concatenate(parallel_map_slices(attribute_batch, len(rows), _ROWS_PER_BATCH))
        totals = terms.sum(axis=1, keepdims=True)
        contributions: Float64Array = np.divide(terms, totals, out=np.zeros_like(terms), where=totals != 0)
        return contributions

    def get_member(self, fold: int) -> Self:
        """Return the transform of the one member that did not train on the rows of `fold`."""
        return replace(self, network=self.members[fold])

    def get_folds(self, ids: Int64Array) -> Int64Array:
        """Return, for each row id, a fold whose member did not train on that row. Any will do for a newer row."""
        positions = np.minimum(self.row_ids.searchsorted(ids), len(self.row_ids) - 1)
        return np.where(self.row_ids[positions] == ids, self.row_folds[positions], ids % len(self.members))

    def scale_distances(self, factor: float) -> Self:
        """Return a copy in which every distance is `factor` times as large, which sharpens a softmax vote."""

        def scale_network(network: Network) -> Network:
            return network.project(np.eye(network.dimension, dtype=np.float32) * np.float32(factor))

        return replace(self, network=scale_network(self.network), members=tuple(map(scale_network, self.members)))

    def erase_terms(self, text_index: int, term_indices: Int64Array) -> Self:
        """Return a copy without these terms of one text column. Rows that have none of them keep their vectors."""
        vectorizers = list(self.vectorizers)
        vectorizers[text_index] = vectorizers[text_index].erase_terms(term_indices)
        return replace(
            self,
            encoder=replace(self.encoder, vectorizers=tuple(vectorizers)),
            network=self.network.erase_terms(text_index, term_indices),
            members=tuple(member.erase_terms(text_index, term_indices) for member in self.members),
        )

    def to_state(self) -> NeuralEmbeddingState:
        return NeuralEmbeddingState(
            encoder=self.encoder.to_state(),
            network=self.network.to_state(),
            members=[member.to_state() for member in self.members],
            importances=encode_array(self.importances),
            row_ids=encode_array(self.row_ids),
            row_folds=encode_array(self.row_folds),
        )

    @classmethod
    def from_state(cls, state: NeuralEmbeddingState, layout: FeatureLayout) -> Self:
        """Restore an embedding, or raise ValueError if `state` is invalid for `layout`."""
        encoder = InputEncoder.from_state(state.encoder, layout)
        row_folds = np.frombuffer(state.row_folds, np.uint8)
        if not len(row_folds) or row_folds.max() >= len(state.members):
            raise ValueError(f"row_folds must not be empty, and must be below the member count, {len(state.members)}.")
        return cls(
            encoder=encoder,
            network=Network.from_state(state.network, encoder),
            members=tuple(Network.from_state(member, encoder) for member in state.members),
            importances=decode_array(state.importances, np.float64, (len(layout.columns),), name="importances"),
            row_ids=decode_array(state.row_ids, np.int64, row_folds.shape, name="row_ids"),
            row_folds=row_folds,
        )
