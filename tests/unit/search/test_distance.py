"""Distance specifications: geographic pairs, Minkowski orders and column terms."""

import numpy as np
import pytest

from app.search import DistanceSpec, Index, compute_great_circle_km
from tests.support.brute_force import ReferenceDistance, compute_distance_matrix, search_index, select_neighbors

GEO_METRICS = [("euclidean", 2), ("manhattan", 1), ("chebyshev", np.inf), *(("minkowski", p) for p in (1.2, 3, 9))]
REGIONS = {
    "globe": lambda rng, count: rng.uniform([-90, -180], [90, 180], (count, 2)),
    "city": lambda rng, count: rng.normal([48.85, 2.35], 0.001, (count, 2)),
    "pole": lambda rng, count: np.c_[90 - rng.integers(0, 30, count) / 100, rng.integers(-180, 181, count)],
    "antimeridian": lambda rng, count: np.c_[
        rng.normal(0, 0.1, count), (180 - rng.integers(0, 20, count) / 100) * rng.choice([-1, 1], count)
    ],
}


def make_geo_table(rng, row_count):
    """The columns are a longitude, a number, a latitude and a category."""
    latitudes, longitudes = REGIONS["globe"](rng, row_count).T
    return np.c_[longitudes, rng.normal(size=row_count), latitudes, rng.integers(0, 3, row_count)]


def make_geo_reference(metric, p):
    scale_factors = np.array([7, 0.5, 1 / 2000])
    return ReferenceDistance(metric, scale_factors, np.array([20.0, 0, 10]), np.array([9, 1, 0.7, 0.4]), p, (2, 0))


def assert_exact(reference, rows, queries):
    indexes = [Index.build(reference.build_spec(), rows, algorithm) for algorithm in ("tree", "scan")]
    expected = select_neighbors(compute_distance_matrix(indexes[0], reference, rows, queries), 6)
    for index in indexes:
        assert search_index(index, queries, 6) == expected


@pytest.mark.parametrize(("metric", "p"), GEO_METRICS)
@pytest.mark.parametrize("region", REGIONS)
def test_search_with_only_geo_pair_is_exact(region, metric, p):
    queries, rows = np.split(REGIONS[region](np.random.default_rng(0), 2020), [20])
    assert_exact(ReferenceDistance.build_unscaled(metric, 2, p=p, geo_slots=(0, 1)), rows, queries)


@pytest.mark.parametrize(("metric", "p"), GEO_METRICS)
@pytest.mark.parametrize("missing_columns", [[], [0], [0, 1, 2]])
def test_search_with_geo_pair_and_other_columns_is_exact(missing_columns, metric, p):
    rng = np.random.default_rng(0)
    queries, rows = np.split(make_geo_table(rng, 2030), [30])
    queries[:, :3][rng.random((30, 3)) < 0.2] = np.nan
    for column in missing_columns:
        rows[rng.random(2000) < 0.05, column] = np.nan
    assert_exact(make_geo_reference(metric, p), rows.astype(np.float32), queries)


@pytest.mark.parametrize("algorithm", ["tree", "scan"])
@pytest.mark.parametrize(
    "rows",
    [np.c_[np.full(361, 90.0), np.arange(-180, 181)], np.c_[np.full(100, 10.0), 180 + 360 * np.arange(-50, 50)]],
    ids=["pole", "antimeridian"],
)
def test_search_with_equivalent_coordinates_ties_at_zero(rows, algorithm):
    spec = ReferenceDistance.build_unscaled("euclidean", 2, geo_slots=(0, 1)).build_spec()
    [neighbors] = search_index(Index.build(spec, rows, algorithm), rows[-1:], 1)
    assert neighbors.row_distances == [0]
    assert len(neighbors.matched_rows) == len(rows)


def test_compute_great_circle_km_returns_known_distances():
    distances = compute_great_circle_km(np.array([90, 0, 0, np.nan]), np.array([33, -179, 0, 0]), 0, 180)
    np.testing.assert_allclose(distances, np.radians([90, 1, 180, np.nan]) * 6371.0088)


@pytest.mark.parametrize(("metric", "p"), GEO_METRICS)
def test_compute_column_terms_with_geo_pair_combine_to_distance(metric, p):
    rng = np.random.default_rng(0)
    rows = make_geo_table(rng, 200)
    rows[1:, :3][rng.random((199, 3)) < 0.2] = np.nan
    reference = make_geo_reference(metric, p)
    terms = reference.build_spec().compute_column_terms(rows, np.tile(rows[0], (200, 1)))
    distances = terms.max(axis=1) if metric == "chebyshev" else terms.sum(axis=1) ** (1 / p)
    np.testing.assert_allclose(distances, reference.compute_distances(rows, rows[0]), atol=1e-12)
    assert not terms[:, 0].any()


@pytest.mark.parametrize("magnitude", [1e-5, 1e5])
def test_compute_column_terms_with_large_p_keeps_proportions(magnitude):
    spec = ReferenceDistance.build_unscaled("minkowski", 2, p=200).build_spec()
    [terms] = spec.compute_column_terms(np.array([[1, 0.99]]) * magnitude, np.zeros((1, 2)))
    assert terms[1] / terms[0] == pytest.approx(0.99**200)


@pytest.mark.parametrize(
    ("metric", "options", "message"),
    [
        ("minkowski", {"p": 0.5}, "p must be at least 1"),
        ("minkowski", {"p": np.nan}, "p must be at least 1"),
        ("cosine", {"geo_slots": (0, 1)}, "cosine"),
        ("euclidean", {"geo_slots": (0, 2)}, "two different slots below 2"),
        ("hamming", {}, "metric must be one of"),
    ],
)
def test_build_with_invalid_argument_raises(metric, options, message):
    with pytest.raises(ValueError, match=message):
        DistanceSpec.build(metric, np.ones(2), np.zeros(2), np.ones(3), **options)


def test_has_finite_parameters_includes_geo_pair():
    spec = DistanceSpec.build("euclidean", np.array([np.inf, 1]), np.zeros(2), np.ones(2), geo_slots=(0, 1))
    assert not spec.has_finite_parameters
