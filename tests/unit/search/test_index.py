"""Unfiltered search equals a brute-force search, with every algorithm."""

import os
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from app.search import DistanceSpec, Index, SearchLimitError, SearchLimits, find_unique_rows
from app.search.quantization import QuantizedIndex
from app.search.tree import Tree
from tests.support.brute_force import (
    Neighbors,
    ReferenceDistance,
    compute_distance_matrix,
    search_index,
    select_neighbors,
)

METRICS = ["euclidean", "manhattan", "chebyshev", "cosine"]
ALGORITHMS = ["tree", "scan", "scan_int8"]
DISTRIBUTIONS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "float32": lambda rng, shape: rng.normal(size=shape).astype(np.float32),
    "ties": lambda rng, shape: rng.integers(1, 4, shape).astype(float),
    "duplicates": lambda rng, shape: rng.normal(size=shape)[rng.integers(0, shape[0] // 20 + 1, shape[0])],
    "timestamps": lambda rng, shape: rng.normal(size=shape) + 1.7e9,
    "distant_clusters": lambda rng, shape: rng.normal(size=shape) + 1e12 * rng.choice([-1, 1], (shape[0], 1)),
    "heavy_tails": lambda rng, shape: rng.standard_cauchy(shape) ** 5,
    "mixed_scales": lambda rng, shape: rng.normal(size=shape) * 10.0 ** rng.integers(-12, 12, shape[1]),
    "tiny": lambda rng, shape: rng.normal(size=shape) * 1e-120,
    "huge": lambda rng, shape: rng.normal(size=shape) * 1e120,
    "correlated": lambda rng, shape: make_low_rank(rng, shape, rank=3) + rng.normal(size=shape) / 100,
    "sorted": lambda rng, shape: np.cumsum(rng.random(shape), axis=0),
}


def make_low_rank(rng, shape, rank):
    return rng.normal(size=(shape[0], rank)) @ rng.normal(size=(rank, shape[1]))


def make_mixed_table(rng, numeric_count, category_count):
    """Return queries and rows with missing values, and unseen categories in the queries."""
    codes = rng.integers(0, rng.choice([2, 5, 60], category_count), (3020, category_count))
    queries, rows = np.split(np.hstack([rng.normal(size=(3020, numeric_count)), codes]), [20])
    rows[:, : numeric_count // 2][rng.random((3000, numeric_count // 2)) < 0.1] = np.nan
    queries[:, :numeric_count][rng.random((20, numeric_count)) < 0.2] = np.nan
    queries[:4, numeric_count:] = -1
    return queries, rows


def assert_exact(reference, rows, queries, k):
    indexes = [Index.build(reference.build_spec(), rows, algorithm) for algorithm in (*ALGORITHMS, None)]
    expected = select_neighbors(compute_distance_matrix(indexes[0], reference, rows, queries), k)
    for index in indexes:
        assert search_index(index, queries, k) == expected


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_search_is_exact(distribution, metric):
    rng = np.random.default_rng([list(DISTRIBUTIONS).index(distribution), METRICS.index(metric)])
    for row_count, width in [(1, 1), (7, 2), (70, 1), (600, 3), (1500, 9), (900, 37), (1100, 210)]:
        queries, rows = np.split(DISTRIBUTIONS[distribution](rng, (row_count + 4, width)), [4])
        queries = np.vstack([queries, rows[:1], queries[:1] * 1e6]).astype(float)
        k = rng.choice([1, min(5, row_count), rng.integers(1, row_count + 1), row_count], p=[0.2, 0.5, 0.2, 0.1])
        assert_exact(ReferenceDistance.build_unscaled(metric, width), rows, queries, k)


@pytest.mark.parametrize("p", [1, 1.1, 1.5, 2, 3, 6, 7.5, 1000, np.inf])
@pytest.mark.parametrize("distribution", ["float32", "ties", "heavy_tails", "tiny", "huge", "correlated"])
def test_search_with_minkowski_is_exact(distribution, p):
    rng = np.random.default_rng(0)
    for row_count, width in [(70, 1), (900, 3), (500, 20)]:
        queries, rows = np.split(DISTRIBUTIONS[distribution](rng, (row_count + 6, width)), [6])
        assert_exact(ReferenceDistance.build_unscaled("minkowski", width, p=p), rows, queries.astype(float), 5)


@pytest.mark.parametrize(
    ("metric", "p"), [*((metric, 2) for metric in METRICS), *(("minkowski", p) for p in (1.2, 1.5, 5, 9))]
)
@pytest.mark.parametrize(("numeric_count", "category_count"), [(0, 3), (2, 1), (5, 0), (7, 6), (8, 9)])
def test_search_with_missing_values_categories_and_weights_is_exact(metric, p, numeric_count, category_count):
    rng = np.random.default_rng(numeric_count)
    queries, rows = make_mixed_table(rng, numeric_count, category_count)
    weights = rng.random(numeric_count + category_count) * 2
    weights[2::5] = 0
    reference = ReferenceDistance(metric, weights[:numeric_count] * 3, rng.normal(size=numeric_count), weights, p)
    assert_exact(reference, rows, queries, 7)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", "minkowski"])
def test_search_with_all_weights_zero_is_exact(metric):
    queries, rows = make_mixed_table(np.random.default_rng(0), 2, 1)
    assert_exact(ReferenceDistance(metric, np.zeros(2), np.zeros(2), np.zeros(3), p=3), rows[:500], queries, 3)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(("thread_count", "batch_size"), [(1, 700), (5, 700), (2, 1), (2, 67)])
def test_search_is_independent_of_batch_size_and_thread_count(algorithm, thread_count, batch_size, monkeypatch):
    queries, rows = np.split(np.random.default_rng(0).integers(0, 4, (9000, 10)) / 3, [700])
    index = Index.build(DistanceSpec.build_unscaled("euclidean", 10), rows, algorithm)
    expected = search_index(index, queries, 6)
    monkeypatch.setattr("app.search.index.THREAD_COUNT", thread_count)
    batches = [search_index(index, queries[start : start + batch_size], 6) for start in range(0, 700, batch_size)]
    assert [neighbors for batch in batches for neighbors in batch] == expected


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_search_with_unseen_category_matches_thousands_of_tied_rows(algorithm):
    spec = DistanceSpec.build("euclidean", np.empty(0), np.empty(0), np.ones(1))
    index = Index.build(spec, np.arange(5000.0)[:, None], algorithm)
    expected = [Neighbors([7], [0], {7}), Neighbors([0], [1], set(range(5000))), Neighbors([9], [0], {9})]
    assert search_index(index, np.array([[7.0], [-1.0], [9.0]]), 1) == expected


def test_scan_with_underestimated_radius_retries():
    """A row in the scan's sample has so many duplicates that the sample appears to hold all the neighbors."""
    spec = DistanceSpec.build_unscaled("euclidean", 1)
    unique_values = np.arange(4000.0)[:, None]
    sampled_row = unique_values[Index.build(spec, unique_values, "scan").structure.order[0]]
    rows = np.vstack([unique_values, np.tile(sampled_row, (150, 1))])
    _, distances = Index.build(spec, rows, "scan").find_nearest(sampled_row[None], 400)
    assert distances[0].tolist() == np.sort(np.abs(rows - sampled_row).ravel())[:400].tolist()


@pytest.mark.parametrize("k", [30, 36, 44])
def test_scan_with_sampling_pass_matches_no_row_twice(k):
    """The sampling pass searches for so few rows that it could take the shortcut for a small k."""
    queries, rows = np.split(np.random.default_rng(k).normal(size=(6100, 8)), [100])
    spec = DistanceSpec.build_unscaled("euclidean", 8)
    expected = search_index(Index.build(spec, rows, "tree"), queries, k)
    index = Index.build(spec, rows, "scan")
    assert [search_index(index, query[None], k)[0] for query in queries] == expected


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("k", [1, 16, 17, 40, 150])
def test_scan_that_skips_cells_equals_tree(metric, k):
    rng = np.random.default_rng(k)
    values = make_low_rank(rng, (12_100, 60), rank=4) + rng.normal(size=(12_100, 60)) / 20
    queries, rows = np.split(values.round(), [100])
    spec = DistanceSpec.build_unscaled(metric, 60)
    expected = search_index(Index.build(spec, rows, "tree"), queries, k)
    assert search_index(Index.build(spec, rows, "scan"), queries, k) == expected
    assert search_index(Index.build(spec, rows, "scan_int8"), queries, k) == expected


@pytest.mark.parametrize("width", [1, 4, 63, 64, 65, 130, 400])
@pytest.mark.parametrize("active_count", [1, 2, 4, 16, 400])
def test_int8_scan_with_codes_at_their_limits_is_exact(width, active_count):
    """Outliers with equal or opposite signs reach the largest products and sums that the codes allow."""
    rng = np.random.default_rng(width)
    signs = np.where(rng.random((40, 1)) < 0.5, 1, rng.choice([-1, 1], (40, width)))
    outliers = (
        signs * (np.arange(width) < active_count) * rng.uniform(2, 9, (40, 1)) + rng.normal(size=(40, width)) / 50
    )
    rows = np.vstack([rng.normal(size=(1000, width)), outliers, -outliers])
    spec = DistanceSpec.build_unscaled("euclidean", width)
    queries = np.vstack([outliers, -outliers]) * 1.01
    expected = search_index(Index.build(spec, rows, "tree"), queries, 3)
    assert search_index(Index.build(spec, rows, "scan_int8"), queries, 3) == expected


@pytest.mark.parametrize("shape", [(30_000, 64), (6000, 500)])
def test_search_with_automatic_code_width_equals_int16_scan(shape):
    queries, rows = np.split(np.random.default_rng(0).standard_normal(shape, np.float32), [20])
    spec = DistanceSpec.build_unscaled("cosine", shape[1])
    index = Index.build(spec, rows)
    int16_index = Index.build(spec, rows, "scan")
    for k in (3, 200):
        assert search_index(index, queries, k) == search_index(int16_index, queries, k)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_search_omits_excluded_and_deleted_rows(algorithm):
    index = Index.build(DistanceSpec.build_unscaled("manhattan", 1), np.array([[0.0], [0], [1], [2], [3]]), algorithm)
    unique_indices = index.unique_index_by_row
    actual = search_index(
        index, np.zeros((1, 1)), 3, excluded_per_query=unique_indices[[0]], deleted=unique_indices[[3]]
    )
    assert actual == [Neighbors([2, 4, -1], [1, 3, np.inf], {2, 4})]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("width", [3, 40])
def test_find_nearest_without_ties_equals_scikit_learn(metric, width):
    queries, rows = np.split(np.random.default_rng(1).normal(size=(20_100, width)), [100])
    expected_distances, expected_rows = NearestNeighbors(n_neighbors=8, metric=metric).fit(rows).kneighbors(queries)
    row_indices, distances = Index.build(DistanceSpec.build_unscaled(metric, width), rows).find_nearest(queries, 8)
    assert row_indices.tolist() == expected_rows.tolist()
    assert distances == pytest.approx(expected_distances, abs=1e-12)


@pytest.mark.parametrize(("rank", "expected_type"), [(2, Tree), (None, QuantizedIndex)])
def test_build_selects_algorithm_by_intrinsic_dimension(rank, expected_type):
    rng = np.random.default_rng(0)
    rows = make_low_rank(rng, (300_000, 12), rank) if rank else rng.normal(size=(300_000, 12))
    assert isinstance(Index.build(DistanceSpec.build_unscaled("euclidean", 12), rows).structure, expected_type)


def test_find_unique_rows_numbers_rows_by_first_occurrence():
    first_row_indices, unique_index_by_row = find_unique_rows(np.array([[5.0], [np.nan], [5], [1], [np.nan]]))
    assert first_row_indices.tolist() == [0, 1, 3]
    assert unique_index_by_row.tolist() == [0, 1, 0, 2, 1]


@pytest.fixture(scope="module", params=ALGORITHMS)
def gaussian_index(request):
    rows = np.random.default_rng(0).normal(size=(50_000, 3))
    return Index.build(DistanceSpec.build_unscaled("euclidean", 3), rows, request.param)


@pytest.mark.parametrize("limit_name", SearchLimits._fields)
def test_search_with_distant_query_exceeds_limit(gaussian_index, limit_name):
    with pytest.raises(SearchLimitError, match=f"{limit_name}=2000") as error_info:
        gaussian_index.search(np.array([[0, 0, 0], [1e12, 0, 0]]), 5, len, limits=SearchLimits(**{limit_name: 2000}))
    assert pickle.loads(pickle.dumps(error_info.value)).args == error_info.value.args


def test_search_within_limits_is_unchanged(gaussian_index):
    queries = np.random.default_rng(1).normal(size=(100, 3))
    expected = search_index(gaussian_index, queries, 5)
    assert search_index(gaussian_index, queries, 5, limits=SearchLimits(5, 2000)) == expected


def test_search_with_max_match_count_below_k_exceeds_limit(gaussian_index):
    with pytest.raises(SearchLimitError, match="max_match_count=4"):
        gaussian_index.search(np.zeros((1, 3)), 5, len, limits=SearchLimits(max_match_count=4))


def test_search_with_distant_queries_converts_bounded_chunks(gaussian_index):
    queries = np.tile([1e12, 0, 0], (40, 1))
    match_counts = gaussian_index.search(queries, 5, lambda results: len(results.matches))
    assert sum(match_counts) == 40 * 50_000
    assert max(match_counts) < 600_000


def test_search_with_limit_allocates_in_proportion_to_it(gaussian_index):
    gaussian_index.find_nearest(np.zeros((1, 3)), 5)
    tracemalloc.start()
    try:
        with pytest.raises(SearchLimitError):
            gaussian_index.search(np.array([[1e12, 0, 0]]), 5, len, limits=SearchLimits(max_match_count=1000))
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 250_000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"queries": np.zeros((1, 2))}, r"shape \(query_count, 3\), but has shape \(1, 2\)"),
        ({"k": 0}, "k must be at least 1"),
        ({"excluded_per_query": np.zeros(2, np.int32)}, "2 entries for 1 queries"),
    ],
)
def test_search_with_invalid_argument_raises(gaussian_index, arguments, message):
    with pytest.raises(ValueError, match=message):
        gaussian_index.search(**{"queries": np.zeros((1, 3)), "k": 1, "convert": len} | arguments)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_search_on_generic_cpu_passes_the_same_tests():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", "is_exact"]
    process = subprocess.run(command, env=os.environ | {"NUMBA_CPU_NAME": "generic"}, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout
