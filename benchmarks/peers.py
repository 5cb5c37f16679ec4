"""Other exact-search libraries, each in every configuration that could be its fastest."""

import importlib.util
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import faiss
import numpy as np
from pykdtree.kdtree import KDTree
from scipy.spatial import cKDTree
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits

from app.core.parallel import THREAD_COUNT, limit_blas_threads, parallel_map_slices

type Search = Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray]]  # (queries, k) -> (distances, row indices)
MAX_TREE_WIDTH = 64  # a k-d tree is never the fastest on wider data, and is slow to build
_MATRIX_PRODUCT_BATCH_SIZE = 128


@dataclass
class Peer:
    """`build` indexes the rows. Rows and queries are converted to `dtype` outside the timing."""

    name: str
    dtype: type
    build: Callable[[np.ndarray], Search]


def _build_estimator(estimator_class: type, algorithm: str, metric: str, rows: np.ndarray) -> Search:
    return estimator_class(algorithm=algorithm, metric=metric, n_jobs=THREAD_COUNT).fit(rows).kneighbors


def _build_faiss(metric: str, rows: np.ndarray) -> Search:
    index = faiss.IndexFlat(rows.shape[1], faiss.METRIC_L1 if metric == "manhattan" else faiss.METRIC_L2)
    index.add(rows)
    return index.search


def _build_scipy(metric: str, rows: np.ndarray) -> Search:
    tree = cKDTree(rows)
    p = 1 if metric == "manhattan" else 2
    return lambda queries, k: tree.query(queries, k, p=p, workers=THREAD_COUNT if len(queries) > 1 else 1)


def _build_pykdtree(rows: np.ndarray) -> Search:
    return KDTree(rows).query


def _build_matrix_product(rows: np.ndarray) -> Search:
    """Batches of queries run on separate threads, because `argpartition` uses only one."""
    half_squared_norms = np.einsum("ij,ij->i", rows, rows) / 2

    def search_batch(queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        scores = queries @ rows.T
        np.subtract(half_squared_norms, scores, out=scores)
        nearest = np.argpartition(scores, k - 1, axis=1)[:, :k]
        nearest_scores = np.take_along_axis(scores, nearest, axis=1)
        squared_distances = 2 * np.sort(nearest_scores) + np.einsum("ij,ij->i", queries, queries)[:, None]
        return squared_distances, np.take_along_axis(nearest, nearest_scores.argsort(), axis=1)

    def search(queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        batches = parallel_map_slices(
            lambda batch: search_batch(queries[batch], k), len(queries), _MATRIX_PRODUCT_BATCH_SIZE
        )
        distances, row_indices = zip(*batches, strict=True)
        return np.concatenate(distances), np.concatenate(row_indices)

    return search


def _build_usearch(rows: np.ndarray) -> Search:
    from usearch.index import MetricKind, search

    def search_exactly(queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        matches = search(rows, queries, k, MetricKind.L2sq, exact=True, threads=THREAD_COUNT)
        return matches.distances, matches.keys.view(np.int64)

    return search_exactly


def restore_thread_pools() -> None:
    """Give the peers THREAD_COUNT threads. Building the service's first index makes every BLAS single-threaded."""
    limit_blas_threads()  # it takes effect only once, so no later index build undoes the next line
    threadpool_limits(THREAD_COUNT)


def is_installed(peer_name: str) -> bool:
    """Return whether a peer can run here. scikit-learn-intelex exists only for x86."""
    return not peer_name.startswith("sklearnex") or importlib.util.find_spec("sklearnex") is not None


def iterate_peers(metric: str, width: int) -> Iterator[Peer]:
    """Yield the peers for "euclidean" or "manhattan". For cosine, all are fastest with Euclidean on unit vectors."""
    is_euclidean = metric == "euclidean"
    algorithms = ["brute", "kd_tree"] if width <= MAX_TREE_WIDTH else ["brute"]
    yield Peer("FAISS", np.float32, partial(_build_faiss, metric))
    for algorithm in algorithms:
        build = partial(_build_estimator, NearestNeighbors, algorithm, metric)
        yield Peer(f"scikit-learn {algorithm}", np.float64, build)
    if is_installed("sklearnex"):
        from sklearnex.neighbors import NearestNeighbors as AcceleratedNearestNeighbors

        for algorithm in algorithms if is_euclidean else ["brute"]:
            build = partial(_build_estimator, AcceleratedNearestNeighbors, algorithm, metric)
            for dtype in (np.float32, np.float64):
                yield Peer(f"sklearnex {algorithm} {dtype.__name__}", dtype, build)
    if width <= MAX_TREE_WIDTH:
        yield Peer("cKDTree", np.float64, partial(_build_scipy, metric))
    if width <= MAX_TREE_WIDTH and is_euclidean:
        for dtype in (np.float32, np.float64):
            yield Peer(f"pykdtree {dtype.__name__}", dtype, _build_pykdtree)
    if is_euclidean:
        yield Peer("numpy", np.float32, _build_matrix_product)
        yield Peer("USearch", np.float32, _build_usearch)
