"""The input, the limits and the output of a search."""

import sys
from typing import NamedTuple

import numpy as np

from app.core.arrays import Float64Array, Int32Array, Int64Array

NO_INDICES: Int32Array = np.empty(0, np.int32)


class SearchLimits(NamedTuple):
    """The most work and memory that one query may take. A search that exceeds either raises SearchLimitError."""

    max_match_count: int = sys.maxsize  # also applies to rows that tie before nearer ones are found
    max_distance_count: int = sys.maxsize  # exact distances


NO_LIMITS = SearchLimits()


class SearchLimitError(Exception):
    """A query exceeds its SearchLimits."""


def check_match_count(match_count: int, limits: SearchLimits) -> None:
    """Raise SearchLimitError if a query's `match_count` exceeds the limit."""
    if match_count > limits.max_match_count:
        raise SearchLimitError(f"A query has more than max_match_count={limits.max_match_count} matches.")


def make_distance_limit_error(limits: SearchLimits) -> SearchLimitError:
    """Return the error for a query that exceeds `limits.max_distance_count`."""
    return SearchLimitError(f"A query needs more than max_distance_count={limits.max_distance_count} exact distances.")


class SearchRequest(NamedTuple):
    """The arguments of one call of a search kernel."""

    queries: Float64Array  # (query_count, width)
    k: int
    capacity: int  # the most matches that a query may keep
    max_distance_count: int  # per query
    allow_estimated_radius: bool  # whether the search may start from a radius that it verifies only at the end
    excluded_per_query: Int32Array  # (query_count,): a unique index that each query must not match; or empty
    deleted: Int32Array  # the unique indices that no query may match, ascending

    def select_queries(self, selection: slice | Int64Array) -> SearchRequest:
        """Return the request for `queries[selection]`."""
        excluded = self.excluded_per_query[selection] if len(self.excluded_per_query) else NO_INDICES
        return self._replace(queries=self.queries[selection], excluded_per_query=excluded)


class SearchResults(NamedTuple):
    """The neighbors of consecutive queries.

    Query q has `matches[offsets[q]:offsets[q + 1]]`: everything at or within its k-th distance, ties included,
    nearest first. `row_indices` lists its first k rows by distance and then by row index. If there are fewer than
    k, it is padded with -1, and `row_distances` with infinity.
    """

    offsets: Int64Array  # (query_count + 1,)
    matches: Int32Array  # (match_count,)
    distances: Float64Array  # (match_count,)
    row_indices: Int32Array  # (query_count, k)
    row_distances: Float64Array  # (query_count, k)
    matches_are_rows: bool  # true for a filtered search; otherwise the matches are unique indices
