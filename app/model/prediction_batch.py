"""The columnar result of a prediction, which every interface formats."""

import msgspec

from app.core.arrays import BoolArray, Float64Array, Int64Array
from app.model.heads import HeadOutput
from app.model.labeled_index import Neighbors
from app.model.prediction_warnings import FlagArray
from app.model.rows import RowBatch
from app.model.uncertainty import PredictionSets

ALL_QUERIES = slice(None)


class PredictionBatch(msgspec.Struct, kw_only=True):
    """The predictions for consecutive queries of a request. A field that was not asked for is None.

    Attributes:
        first_query: The index in the request of the first query.
        neighbors: The k nearest rows of each query.
        is_listed: Shape (query_count, k): which of them exist and are within `max_distance`. None if all are.
        warning_flags: Shape (query_count,).
        value_flags: The result of `ValueChecker.flag_values`.
        novelty: Shape (query_count,), NaN where there is no neighbor.
        intervals: Shape (query_count, 2), NaN where there is no label.
        neighbor_keys, neighbor_rows, neighbor_weights, contributions, shared_terms: One entry per listed
            neighbor, query by query. `contributions` has one column per feature, and `shared_terms` one list per
            text feature.
    """

    first_query: int
    output: HeadOutput
    neighbors: Neighbors
    is_listed: BoolArray | None
    warning_flags: FlagArray
    value_flags: FlagArray | None
    novelty: Float64Array | None = None
    intervals: Float64Array | None = None
    prediction_sets: PredictionSets | None = None
    neighbor_keys: list[float | int | str] | None = None
    neighbor_rows: RowBatch | None = None
    neighbor_weights: Float64Array | None = None
    contributions: Float64Array | None = None
    shared_terms: dict[str, list[list[str]]] | None = None

    def __len__(self) -> int:
        return len(self.warning_flags)

    def get_listed[Array: (Float64Array, Int64Array)](self, values: Array, queries: slice = ALL_QUERIES) -> Array:
        """Flatten an array of shape (query_count, k) to one entry per listed neighbor of `queries`."""
        return values[queries].ravel() if self.is_listed is None else values[queries][self.is_listed[queries]]

    def get_neighbor_offsets(self) -> list[int]:
        """Return where each query's listed neighbors start, and where the last one's stop."""
        if self.is_listed is None:
            return list(range(0, self.neighbors.ids.size + 1, self.neighbors.ids.shape[1]))
        return [0, *self.is_listed.sum(axis=1).cumsum().tolist()]
