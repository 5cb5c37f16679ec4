"""Filtered search equals a brute-force search of the allowed rows."""

from itertools import product
from typing import NamedTuple

import numpy as np
import pytest

from app.search import DistanceSpec, Index, RangeCondition, RowFilter, RowKeys, SearchLimitError, SearchLimits
from tests.support.brute_force import (
    ReferenceDistance,
    compute_arc_km,
    compute_distance_matrix,
    search_index,
    select_neighbors,
)

ROW_COUNT = 6000
QUERY_COUNT = 24
METRICS = ["euclidean", "manhattan", "chebyshev", "cosine", "minkowski"]


class Dataset(NamedTuple):
    index: Index
    rows: np.ndarray
    queries: np.ndarray
    distances: np.ndarray  # (query_count, row_count)


def build_dataset(reference, values, algorithm=None):
    queries, rows = np.split(values, [QUERY_COUNT])
    index = Index.build(reference.build_spec(), rows, algorithm)
    return Dataset(index, rows, queries, compute_distance_matrix(index, reference, rows, queries))


@pytest.fixture(scope="module", params=[*product(METRICS, ["tree", "scan"]), ("euclidean", "scan_int8")], ids="-".join)
def dataset(request):
    """Half of the rows are on a small grid, so they have ties and duplicates."""
    metric, algorithm = request.param
    rng = np.random.default_rng(0)
    values = rng.uniform(1, 5, (QUERY_COUNT + ROW_COUNT, 4))
    values[::2] = values[::2].round()
    values[rng.random(len(values)) < 0.05, 1] = np.nan
    return build_dataset(ReferenceDistance.build_unscaled(metric, 4, p=3), values, algorithm)


@pytest.fixture(scope="module")
def geo_dataset():
    rng = np.random.default_rng(0)
    count = QUERY_COUNT + ROW_COUNT
    longitudes = (rng.normal(180, 8, count) + 180) % 360 - 180
    values = np.c_[rng.uniform(70, 90, count), longitudes, rng.normal(size=count) * 500]
    values[rng.random(values.shape) < 0.05] = np.nan
    return build_dataset(ReferenceDistance.build_unscaled("euclidean", 3, geo_slots=(0, 1)), values)


def evaluate_condition(condition):
    keys = condition.keys.values
    return ((condition.lower[:, None] <= keys) & (keys <= condition.upper[:, None])) != condition.is_negated


def make_conditions(name, dataset):
    rng = np.random.default_rng(1)
    groups = RowKeys(np.where(rng.random(ROW_COUNT) < 0.1, np.nan, rng.integers(0, 4, ROW_COUNT)))
    query_groups = rng.choice([0, 1, 2, 3, 9, np.nan], QUERY_COUNT)
    times = RowKeys(rng.permutation(ROW_COUNT))
    query_times = np.geomspace(1, ROW_COUNT, QUERY_COUNT)[rng.permutation(QUERY_COUNT)] - 2
    earlier = RangeCondition(times, np.full(QUERY_COUNT, -np.inf), query_times, False)
    other_group = RangeCondition(groups, query_groups, query_groups, True)
    first_values = dataset.queries[:, 0]
    return {
        "same_group": [RangeCondition(groups, query_groups, query_groups, False)],
        "other_group": [other_group],
        "earlier": [earlier],
        "outside_window": [RangeCondition(times, query_times / 100, ROW_COUNT - query_times / 50, True)],
        "not_nearby": [RangeCondition(RowKeys(dataset.rows[:, 0]), first_values - 1, first_values + 1, True)],
        "combined": [earlier, other_group],
    }[name]


def assert_exact(dataset, row_filter, is_allowed, k=5, **options):
    actual = search_index(dataset.index, dataset.queries, k, row_filter=row_filter, **options)
    assert actual == select_neighbors(dataset.distances, k, is_allowed)


def build_sub_index(dataset, row_filter):
    dataset.index.find_nearest(np.tile(dataset.queries, (100, 1)), 5, row_filter=row_filter)
    assert row_filter.nbytes > 5 * ROW_COUNT


@pytest.mark.parametrize("selectivity", [0, 0.0005, 0.05, 0.5, 0.95, 1])
@pytest.mark.parametrize("k", [1, 40])
def test_search_with_mask_is_exact(dataset, selectivity, k):
    mask = np.random.default_rng(2).random(ROW_COUNT) < selectivity
    assert_exact(dataset, RowFilter(mask), mask, k)


def test_search_with_empty_filter_matches_rows(dataset):
    assert_exact(dataset, RowFilter(None), True)
    assert all(
        dataset.index.search(dataset.queries, 1, lambda chunk: chunk.matches_are_rows, row_filter=RowFilter(None))
    )


@pytest.mark.parametrize("name", ["same_group", "other_group", "earlier", "outside_window", "not_nearby", "combined"])
def test_search_with_conditions_is_exact(dataset, name):
    conditions = make_conditions(name, dataset)
    is_allowed = np.all([evaluate_condition(condition) for condition in conditions], axis=0)
    assert_exact(dataset, RowFilter(None, conditions), is_allowed)


@pytest.mark.parametrize("has_sub_index", [False, True])
def test_search_with_mask_condition_and_exclusions_is_exact(dataset, has_sub_index):
    mask = dataset.rows[:, 0] < 3
    row_filter = RowFilter(mask)
    if has_sub_index:
        build_sub_index(dataset, row_filter)
        assert_exact(dataset, row_filter, mask)
    [condition] = make_conditions("earlier", dataset)
    unique_indices = dataset.index.unique_index_by_row
    excluded = unique_indices[np.where(mask, dataset.distances, np.inf).argmin(axis=1)]
    deleted = np.unique(unique_indices[::17])
    is_allowed = mask & evaluate_condition(condition)
    is_allowed &= (unique_indices != excluded[:, None]) & ~np.isin(unique_indices, deleted)
    row_filter = row_filter.with_conditions([condition])
    assert_exact(dataset, row_filter, is_allowed, excluded_per_query=excluded, deleted=deleted)


@pytest.mark.parametrize("max_km", [0, 15, 300, 1500, 30_000])
@pytest.mark.parametrize("has_coordinates", [False, True])
def test_search_with_max_km_is_exact(geo_dataset, max_km, has_coordinates):
    row_degrees = geo_dataset.rows[:, :2]
    query_degrees = geo_dataset.queries[:, :2]
    coordinates = None
    if has_coordinates:
        row_degrees = row_degrees[::-1]
        coordinates = row_degrees, query_degrees
    is_allowed = np.array([compute_arc_km(row_degrees, degrees) <= max_km for degrees in query_degrees])
    assert_exact(geo_dataset, RowFilter(None).with_conditions([], max_km, coordinates), is_allowed)


@pytest.fixture(scope="module")
def gaussian_index():
    return Index.build(DistanceSpec.build_unscaled("euclidean", 3), np.random.default_rng(0).normal(size=(50_000, 3)))


@pytest.mark.parametrize("limit_name", SearchLimits._fields)
def test_search_with_filter_and_distant_query_exceeds_limit(gaussian_index, limit_name):
    row_filter = RowFilter(np.arange(50_000) % 2 == 0)
    limits = SearchLimits(**{limit_name: 2000})
    with pytest.raises(SearchLimitError, match=f"{limit_name}=2000"):
        gaussian_index.search(np.array([[1e12, 0, 0]]), 5, len, row_filter=row_filter, limits=limits)


def test_search_with_filter_and_many_duplicates_exceeds_match_limit():
    index = Index.build(DistanceSpec.build_unscaled("euclidean", 1), np.r_[np.zeros(500), 1:20_000][:, None])
    limits = SearchLimits(max_match_count=100)
    with pytest.raises(SearchLimitError, match="max_match_count=100"):
        index.search(np.array([[50.0], [0]]), 5, len, row_filter=RowFilter(None), limits=limits)


def test_search_with_filter_does_not_count_disallowed_ties(gaussian_index):
    options = {"row_filter": RowFilter(np.arange(50_000) % 5 == 0), "limits": SearchLimits(max_match_count=10_000)}
    [neighbors] = search_index(gaussian_index, np.array([[1e12, 0, 0]]), 5, **options)
    assert len(neighbors.matched_rows) == 10_000


def test_search_with_mild_condition_uses_index(gaussian_index):
    """A direct scan would need over 25,000 distances for each query."""
    upper = np.linspace(25_000, 50_000, 50)
    row_filter = RowFilter(None, [RangeCondition(RowKeys(np.arange(50_000)), np.zeros(50), upper, False)])
    queries = np.random.default_rng(1).normal(size=(50, 3))
    actual = search_index(gaussian_index, queries, 5, row_filter=row_filter, limits=SearchLimits(5, 500))
    assert actual == search_index(gaussian_index, queries, 5, row_filter=row_filter)


def test_search_with_filter_and_distant_queries_converts_bounded_chunks_in_order(gaussian_index):
    queries = np.zeros((120, 3))
    queries[1::2, 0] = 1e12
    row_filter = RowFilter(np.arange(50_000) % 5 > 0)
    match_counts = gaussian_index.search(queries, 5, lambda results: np.diff(results.offsets), row_filter=row_filter)
    assert np.concatenate(match_counts).tolist() == [5, 40_000] * 60
    assert max(map(sum, match_counts)) < 600_000


@pytest.mark.parametrize(
    ("row_filter", "message"),
    [
        (RowFilter(np.ones(3, bool)), r"mask must have shape \(50000,\)"),
        (RowFilter(None, [RangeCondition(RowKeys(np.ones(3)), np.ones(1), np.ones(1))]), "keys must have shape"),
        (RowFilter(None, [RangeCondition(RowKeys(np.ones(50_000)), np.ones(2), np.ones(1))]), "lower must have shape"),
        (RowFilter(None, max_km=5), "needs coordinates"),
    ],
)
def test_search_with_invalid_filter_raises(gaussian_index, row_filter, message):
    with pytest.raises(ValueError, match=message):
        gaussian_index.find_nearest(np.zeros((1, 3)), 1, row_filter=row_filter)
