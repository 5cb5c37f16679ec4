"""Filtered and geographic search beside the fastest peer: `python -m benchmarks.filters [--quick]`."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import faiss
import numpy as np
from sklearn.neighbors import BallTree, NearestNeighbors

from app.search import DistanceSpec, Index, RangeCondition, RowFilter, RowKeys
from app.search.geo import EARTH_RADIUS_KM
from benchmarks.peers import restore_thread_pools
from benchmarks.timing import format_ratio, print_table_header, print_table_row, time_interleaved

K = 5
SELECTIVITIES = (0.5, 0.05, 0.001)
BATCH_QUERY_COUNT = 1000
PEER_QUERY_COUNT = 20  # with a filter per query, a peer's time is proportional to the query count
GEO_QUERY_COUNT = 10_000
MIN_AGREEMENT = 0.97  # float32 peers can swap nearly tied rows

type Search = Callable[[], np.ndarray]  # returns row indices, shape (query_count, K)


@dataclass
class FilterBenchmark:
    """Gaussian rows, each with a uniform random key in [0, 1) that the filters test."""

    rows: np.ndarray
    queries: np.ndarray
    keys: RowKeys
    index: Index
    faiss_index: faiss.IndexFlatL2

    @classmethod
    def build(cls, row_count: int, width: int) -> FilterBenchmark:
        rng = np.random.default_rng(width)
        rows = rng.standard_normal((row_count, width), np.float32)
        queries = rng.standard_normal((BATCH_QUERY_COUNT, width), np.float32)
        faiss_index = faiss.IndexFlatL2(width)
        faiss_index.add(rows)
        index = Index.build(DistanceSpec.build_unscaled("euclidean", width), rows)
        return cls(rows, queries, RowKeys(rng.random(row_count)), index, faiss_index)

    def search_with_service(self, row_filter: RowFilter) -> np.ndarray:
        return self.index.find_nearest(self.queries, K, row_filter=row_filter)[0]

    def search_with_faiss(self, queries: np.ndarray, mask: np.ndarray) -> np.ndarray:
        bitmap = np.packbits(mask, bitorder="little")
        selector = faiss.IDSelectorBitmap(bitmap)
        return self.faiss_index.search(queries, K, params=faiss.SearchParameters(sel=selector))[1]

    def search_with_scikit_learn(self, queries: np.ndarray, mask: np.ndarray) -> np.ndarray:
        allowed_rows = np.flatnonzero(mask)
        model = NearestNeighbors(n_neighbors=K, algorithm="brute").fit(self.rows.take(allowed_rows, axis=0))
        return allowed_rows[model.kneighbors(queries, return_distance=False)]

    def get_peers(self) -> dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]]:
        return {"FAISS": self.search_with_faiss, "scikit-learn": self.search_with_scikit_learn}

    def compare_batch_filter(self, selectivity: float) -> None:
        """A new filter pays for its sub-index within the timing. A repeated one has it cached."""
        mask = self.keys.values < selectivity
        searches = {
            "One new filter": lambda: self.search_with_service(RowFilter(mask)),
            "One repeated filter": partial(self.search_with_service, RowFilter(mask)),
        }
        peers = {name: partial(search, self.queries, mask) for name, search in self.get_peers().items()}
        print_comparison([self.get_shape(), f"{selectivity:.1%}"], searches, peers)

    def compare_per_query_filters(self, selectivity: float) -> None:
        """Each query has a range of keys of its own."""
        keys = self.keys.values
        lower = np.random.default_rng(0).uniform(0, 1 - selectivity, len(self.queries))
        upper = lower + selectivity
        row_filter = RowFilter(None, [RangeCondition(self.keys, lower, upper)])
        # The peers' masks are computed before the timing, in their favor.
        masks = [(lower[query] <= keys) & (keys <= upper[query]) for query in range(PEER_QUERY_COUNT)]

        def search_each(search: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
            return np.vstack([search(self.queries[query : query + 1], mask) for query, mask in enumerate(masks)])

        peers = {name: partial(search_each, search) for name, search in self.get_peers().items()}
        searches = {"A range per query": partial(self.search_with_service, row_filter)}
        print_comparison([self.get_shape(), f"{selectivity:.1%}"], searches, peers)

    def get_shape(self) -> str:
        return f"{len(self.rows):,} x {self.rows.shape[1]}"


def print_comparison(leading_cells: list[str], searches: dict[str, Search], peers: dict[str, Search]) -> None:
    """Check that all find the same rows, and print a table row for each of `searches`."""
    results = {name: search() for name, search in (searches | peers).items()}
    for name in searches:
        for peer in peers:
            agreement = np.mean(results[name][: len(results[peer])] == results[peer])
            if agreement < MIN_AGREEMENT:
                raise AssertionError(f"{name!r} and {peer} agree on only {agreement:.1%} of the neighbors.")
    seconds = time_interleaved(searches | peers)
    rates = {name: len(results[name]) / seconds[name] for name in results}
    peer = max(peers, key=rates.get)
    for name in searches:
        speedup = format_ratio(rates[name] / rates[peer])
        print_table_row(*leading_cells, name, f"{rates[name]:,.0f}", peer, f"{rates[peer]:,.0f}", speedup)


def compare_geographic_search(row_count: int) -> None:
    rng = np.random.default_rng(0)
    count = row_count + GEO_QUERY_COUNT
    globe = np.c_[np.degrees(np.arcsin(rng.uniform(-1, 1, count))), rng.uniform(-180, 180, count)]
    cities = rng.uniform([25, -125], [49, -67], (200, 2))[rng.integers(0, 200, count)] + rng.normal(0, 0.1, (count, 2))
    spec = DistanceSpec.build("euclidean", np.ones(2), np.zeros(2), np.ones(2), geo_slots=(0, 1))
    for name, degrees in {"Uniform on the globe": globe, "200 clusters": cities}.items():
        queries, rows = np.split(degrees, [GEO_QUERY_COUNT])
        index = Index.build(spec, rows)
        query_ball_tree = partial(BallTree(np.radians(rows), metric="haversine").query, np.radians(queries), K)
        np.testing.assert_allclose(index.find_nearest(queries, K)[1], query_ball_tree()[0] * EARTH_RADIUS_KM, rtol=1e-6)
        searches = {name: lambda index=index, queries=queries: index.find_nearest(queries, K)[0]}
        print_comparison([f"{row_count:,}"], searches, {"BallTree": partial(query_ball_tree, return_distance=False)})


def run(arguments: argparse.Namespace) -> None:
    """Print both tables. With `arguments.quick`, the data sets are a fifth of their size."""
    restore_thread_pools()
    divisor = 5 if arguments.quick else 1
    rate_columns = ["Queries/s", "Fastest peer", "Its queries/s", "Speedup"]
    print_table_header(f"Filtered search, k = {K}", ["Rows x columns", "Allowed rows", "Filter", *rate_columns])
    for row_count, width in [(1_000_000, 16), (100_000, 128)]:
        benchmark = FilterBenchmark.build(row_count // divisor, width)
        for selectivity in SELECTIVITIES:
            benchmark.compare_batch_filter(selectivity)
            benchmark.compare_per_query_filters(selectivity)
    print_table_header(f"Geographic search, k = {K}", ["Rows", "Locations", *rate_columns])
    compare_geographic_search(1_000_000 // divisor)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="use small data sets")
    run(parser.parse_args())
