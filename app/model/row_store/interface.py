"""What a predictor needs from a model's rows, whether they are in this process or in shards."""

from typing import NamedTuple, Protocol

from app.core.arrays import Float64Array, Int64Array
from app.model.filters import ResolvedFilter
from app.model.labeled_index import Neighbors
from app.model.rows import RowBatch
from app.model.statistics import RowStatistics
from app.search import NO_LIMITS, SearchLimits


class SearchOptions(NamedTuple):
    """Passed unchanged from the predictor to every index."""

    k: int
    filter: ResolvedFilter | None = None
    limits: SearchLimits = NO_LIMITS


class RowStore(Protocol):
    """An immutable, non-empty set of labeled rows. Every argument and result can be pickled."""

    @property
    def statistics(self) -> RowStatistics: ...

    def estimate_cost_ns(self, query_count: int, k: int) -> float:
        """Return the approximate time of a search on one core."""

    def search(self, queries: Float64Array, options: SearchOptions) -> Neighbors:
        """Find the neighbors of search vectors: C-contiguous float64, shape (query_count, dimension), at least one."""

    def get_rows(self, ids: Int64Array) -> RowBatch:
        """Return the rows of existing ids, in the order given."""

    def contains_id(self, row_id: int) -> bool: ...

    def get_ids_by_position(self, positions: Int64Array) -> Int64Array:
        """Return the ids at these positions, which count from 0 in ascending order of id."""

    def find_ids(self, resolved: ResolvedFilter) -> Int64Array:
        """Return the ascending ids of the rows that pass a filter which does not depend on queries."""
