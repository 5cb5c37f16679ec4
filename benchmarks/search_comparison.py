"""Times the service's predictions, vote included, beside the peers' searches on one data set and metric."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from app.core.model_options import PredictOptions
from app.model import Predictor
from app.model.features import Features
from app.model.queries import Queries
from app.search import Index
from benchmarks.datasets import MAX_NARROW_WIDTH, Dataset
from benchmarks.peers import iterate_peers, restore_thread_pools
from benchmarks.timing import measure_seconds, time_interleaved
from tests.support.models import build_manual_predictor, make_table

DEFAULT_K = 5
CHECKED_QUERY_COUNT = 100  # whose neighbors are compared with a plain float64 search
MAX_QUERY_COUNT_FOR_LARGE_K = 2000
MAX_TRIAL_SLOWDOWN = 3  # a peer that is slower than the fastest by more in a short trial is not timed in full
MIN_TRIAL_SECONDS = 0.3  # a shorter trial is mostly start-up time
SINGLE_QUERY_COUNT = 200
SERVICE = "service"


@dataclass
class Measurement:
    """Seconds per query, or per index build."""

    dataset: str
    shape: str
    case: str
    algorithm: str
    service_seconds: float
    peer: str
    peer_seconds: float
    inexact_libraries: tuple[str, ...] = ()

    @property
    def speedup(self) -> float:
        return self.peer_seconds / self.service_seconds


class SearchComparison:
    """A predictor and the index of every peer, over the same rows."""

    def __init__(self, peer_dataset: Dataset, metric: str, predictor: Predictor, queries: np.ndarray) -> None:
        """`peer_dataset` has the rows as peers need them, and `queries` the encoded features of the same queries."""
        self.dataset = peer_dataset
        self.predictor = predictor
        self.queries = np.ascontiguousarray(queries, np.float64)
        self.index = predictor.rows.base.labeled_index.index
        restore_thread_pools()
        is_manhattan = metric == "manhattan"
        peers = iterate_peers("manhattan" if is_manhattan else "euclidean", peer_dataset.rows.shape[1])
        self.peers = {peer.name: peer for peer in peers}
        self.searches = {name: peer.build(peer_dataset.rows.astype(peer.dtype)) for name, peer in self.peers.items()}
        self.expected_distances = [
            np.linalg.norm(peer_dataset.rows - query, 1 if is_manhattan else 2, axis=1)
            for query in peer_dataset.queries[:CHECKED_QUERY_COUNT]
        ]

    @classmethod
    def from_dataset(cls, dataset: Dataset, metric: str) -> SearchComparison:
        """Compare on numeric columns. For cosine, the peers get unit vectors."""
        predictor = build_manual_predictor(make_table(dataset.rows, dataset.labels), metric=metric)
        peer_dataset = dataset
        if metric == "cosine":
            peer_dataset = replace(dataset, rows=_normalize(dataset.rows), queries=_normalize(dataset.queries))
        return cls(peer_dataset, metric, predictor, dataset.queries)

    def predict(self, queries: np.ndarray, options: PredictOptions) -> list:
        return list(self.predictor.predict(Queries(Features(queries)), options))

    def is_exact(self, row_indices: np.ndarray, k: int) -> bool:
        """Return whether these are the nearest rows of the checked queries. Any choice among tied rows is correct."""
        return all(
            np.allclose(np.sort(distances[rows]), np.sort(np.partition(distances, k - 1)[:k]), rtol=1e-9, atol=1e-12)
            for distances, rows in zip(self.expected_distances, row_indices.reshape(-1, k), strict=True)
        )

    def measure_batch(self, case: str, k: int) -> Measurement:
        queries = self.queries if k <= 50 else self.queries[:MAX_QUERY_COUNT_FOR_LARGE_K]
        options = PredictOptions(k=k, detail="neighbors")
        batches = self.predict(queries[:CHECKED_QUERY_COUNT], options)
        if not self.is_exact(np.concatenate([batch.neighbors.ids for batch in batches]), k):
            raise AssertionError(f"The service's neighbors are wrong on {self.dataset.name}, {case}.")
        inexact_libraries = set()
        trial_seconds = {}
        peer_runs = {}
        for name, search in self.searches.items():
            peer_queries = self.dataset.queries[: len(queries)].astype(self.peers[name].dtype)
            if not self.is_exact(search(peer_queries[:CHECKED_QUERY_COUNT], k)[1], k):
                inexact_libraries.add(name.split()[0])
            trial_seconds[name] = measure_seconds(partial(search, peer_queries[:CHECKED_QUERY_COUNT], k))
            if trial_seconds[name] < MIN_TRIAL_SECONDS:
                trial_seconds[name] = measure_seconds(partial(search, peer_queries[: 5 * CHECKED_QUERY_COUNT], k)) / 5
            peer_runs[name] = partial(search, peer_queries, k)
        peer_runs = _select_fastest(peer_runs, trial_seconds)
        measurement = self._measure(case, partial(self.predict, queries, options), peer_runs, len(queries))
        return replace(measurement, inexact_libraries=tuple(sorted(inexact_libraries)))

    def measure_single_queries(self) -> Measurement:
        def search_each(search: Callable, queries: np.ndarray, argument: object) -> None:
            for query in queries[:, None]:
                search(query, argument)

        queries = self.queries[:SINGLE_QUERY_COUNT]
        trial_seconds = {}
        peer_runs = {}
        for name, search in self.searches.items():
            peer_queries = self.dataset.queries[: len(queries)].astype(self.peers[name].dtype)
            trial = partial(search_each, search, peer_queries[:5], DEFAULT_K)
            trial_seconds[name] = min(measure_seconds(trial), measure_seconds(trial))
            peer_runs[name] = partial(search_each, search, peer_queries, DEFAULT_K)
        service_run = partial(search_each, self.predict, queries, PredictOptions(k=DEFAULT_K, detail="neighbors"))
        return self._measure("one query", service_run, _select_fastest(peer_runs, trial_seconds), len(queries))

    def measure_build(self) -> Measurement:
        """Compare with building SciPy's tree or, on wide data, with 1,000 FAISS queries."""
        if self.dataset.rows.shape[1] <= MAX_NARROW_WIDTH:
            peer_runs = {"cKDTree": partial(self.peers["cKDTree"].build, self.dataset.rows)}
        else:
            queries = self.dataset.queries[:1000].astype(np.float32)
            peer_runs = {f"{len(queries):,} FAISS queries": partial(self.searches["FAISS"], queries, DEFAULT_K)}
        values = self.index.get_values(np.arange(self.index.row_count))
        return self._measure("build", partial(Index.build, self.index.distance_spec, values), peer_runs, 1)

    def _measure(self, case: str, service_run: Callable, peer_runs: dict[str, Callable], count: int) -> Measurement:
        seconds = time_interleaved({SERVICE: service_run} | peer_runs)
        peer = min(peer_runs, key=seconds.get)
        return Measurement(
            self.dataset.name,
            f"{self.index.row_count:,} x {self.queries.shape[1]}",
            case,
            algorithm=self.index.algorithm,
            service_seconds=seconds[SERVICE] / count,
            peer=peer,
            peer_seconds=seconds[peer] / count,
        )


def _normalize(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _select_fastest(runs: dict[str, Callable], trial_seconds: dict[str, float]) -> dict[str, Callable]:
    max_seconds = MAX_TRIAL_SLOWDOWN * min(trial_seconds.values())
    return {name: run for name, run in runs.items() if trial_seconds[name] <= max_seconds}
