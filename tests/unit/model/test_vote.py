"""The vote equals the brute-force reference, however the rows are duplicated, ordered or partitioned."""

from functools import reduce

import numpy as np
import pytest

from app.model import Examples, Features
from app.model.labeled_index import LabeledIndex
from app.model.voting import TIED_DISTANCE, TIED_VOTE, aggregate_neighbors
from app.search import DistanceSpec
from tests.support import reference

CLASS_RANKS = np.arange(4)
NO_CLASSES = np.arange(0)
SEEDS = range(10)


def build_index(values, labels, *, is_regression=False, ids=None, sample_weights=None):
    values = np.array(values, float).reshape(len(labels), -1)
    ids = np.arange(len(labels)) if ids is None else ids
    examples = Examples(ids, Features(values), np.array(labels, float), sample_weights)
    distance_spec = DistanceSpec.build_unscaled("euclidean", values.shape[1])
    return LabeledIndex.build(distance_spec, values, examples, is_regression=is_regression)


def make_tied_table(seed, *, is_regression):
    """Return queries, rows, labels and a k. There are few distinct values, so ties and duplicates are common."""
    random = np.random.default_rng(seed)
    row_count = random.choice([5, 60, 3000])
    values = random.integers(0, random.choice([2, 4, 30]), (row_count + 12, random.integers(1, 5))) / 10
    queries, rows = np.split(values, [12])
    queries[:6] += 0.05
    labels = random.normal(size=row_count) if is_regression else random.integers(0, 4, row_count)
    return queries, rows, labels, int(random.integers(1, min(row_count - 1, 40) + 1))


def assert_matches_reference(votes, query, distances, labels, k, weighting, sample_weights):
    if labels.dtype == float:
        mean, std = reference.regress(distances, labels, k, weighting, sample_weights)
        assert votes.labels[query] == pytest.approx(mean, abs=1e-9)
        assert votes.target_stds[query] == pytest.approx(std, abs=1e-7)
        return
    label, fractions = reference.classify(distances, labels.tolist(), k, weighting, sample_weights)
    entries = slice(*votes.offsets[query : query + 2])
    assert votes.labels[query] == label
    assert dict(zip(votes.classes[entries].tolist(), votes.fractions[entries], strict=True)) == pytest.approx(fractions)
    assert bool(votes.flags[query] & TIED_DISTANCE) == (
        len(reference.compute_vote_fractions(distances, k, weighting)) > k
    )


@pytest.mark.parametrize("is_regression", [False, True])
@pytest.mark.parametrize(("weighting", "is_weighted"), [("uniform", False), ("distance", True), ("softmax", True)])
def test_aggregate_matches_reference_for_every_smaller_k(weighting, is_weighted, is_regression):
    for seed in SEEDS:
        queries, rows, labels, max_k = make_tied_table(seed, is_regression=is_regression)
        sample_weights = np.random.default_rng(seed).uniform(0.1, 5, len(rows)) if is_weighted else None
        index = build_index(rows, labels, is_regression=is_regression, sample_weights=sample_weights)
        counts = index.search(queries, max_k).counts
        for k in {1, max_k // 2 + 1, max_k}:
            votes = aggregate_neighbors(counts, k, weighting, NO_CLASSES if is_regression else CLASS_RANKS)
            for query, point in enumerate(queries):
                distances = reference.compute_distances(rows, point)
                assert_matches_reference(votes, query, distances, labels, k, weighting, sample_weights)


@pytest.mark.parametrize("is_regression", [False, True])
@pytest.mark.parametrize("include_duplicates", [False, True])
def test_held_out_row_does_not_vote_for_itself(include_duplicates, is_regression):
    for seed in SEEDS:
        _, rows, labels, k = make_tied_table(seed, is_regression=is_regression)
        sample_weights = np.random.default_rng(seed).uniform(0.1, 5, len(rows))
        index = build_index(rows, labels, is_regression=is_regression, sample_weights=sample_weights)
        count_labels = index.count_leave_one_out if include_duplicates else index.count_without_duplicates
        counts = count_labels(np.arange(5), k)
        votes = aggregate_neighbors(counts, k, "distance", NO_CLASSES if is_regression else CLASS_RANKS)
        for row in range(5):
            distances = reference.compute_distances(rows, rows[row])
            others = np.arange(len(rows)) != row if include_duplicates else distances > 0
            if others.any():
                voter_count = min(k, others.sum())
                arguments = distances[others], labels[others], voter_count, "distance", sample_weights[others]
                assert_matches_reference(votes, row, *arguments)


def test_merged_neighbors_equal_one_search_bit_for_bit():
    for seed in SEEDS:
        queries, rows, labels, k = make_tied_table(seed, is_regression=False)
        expected = build_index(rows, labels).search(queries, k)
        partitions = [np.arange(start, len(rows), 3) for start in range(3)]
        partial_results = [build_index(rows[ids], labels[ids], ids=ids).search(queries, k) for ids in partitions]
        merged = reduce(lambda left, right: left.merge(right, is_regression=False), partial_results)
        np.testing.assert_equal(merged[:3], expected[:3])
        merged_votes = aggregate_neighbors(merged.counts, k, "distance", CLASS_RANKS)
        np.testing.assert_equal(
            merged_votes[:-1], aggregate_neighbors(expected.counts, k, "distance", CLASS_RANKS)[:-1]
        )


def test_counts_of_many_tied_classes_are_sorted_and_combined():
    labels = np.random.default_rng(0).integers(0, 500, 4000)
    counts = build_index(np.where(np.arange(4000) % 2, 1, -1), labels).search(np.zeros((1, 1)), 1).counts
    expected_labels, expected_counts = np.unique(labels, return_counts=True)
    assert counts.labels.tolist() == expected_labels.tolist()
    assert counts.counts.tolist() == expected_counts.tolist()


def test_counts_of_tied_targets_are_sorted_across_signs():
    targets = np.random.default_rng(0).normal(size=200) * 10.0 ** np.arange(-100, 100)
    counts = build_index(np.zeros(200), targets, is_regression=True).search(np.ones((1, 1)), 1).counts
    assert counts.labels.tolist() == sorted(targets)


def test_tied_vote_goes_to_nearer_class_then_smaller_label():
    counts = build_index([1, 5], [0, 1]).search(np.array([[2.0], [4.0], [3.0]]), 2).counts
    votes = aggregate_neighbors(counts, 2, "uniform", np.array([1, 0]))
    assert votes.labels.tolist() == [0, 1, 1]
    assert votes.flags.tolist() == [TIED_VOTE] * 3


def test_rows_beyond_max_distance_do_not_vote():
    counts = build_index([0, 2, 2.5], [0, 1, 1]).search(np.array([[0.5], [9.0]]), 3).counts
    votes = aggregate_neighbors(counts, 3, "uniform", CLASS_RANKS, max_distance=1)
    np.testing.assert_equal(votes.labels, [0, np.nan])
    assert votes.fractions.tolist() == [1]


def test_voters_that_all_have_zero_weight_vote_equally():
    counts = build_index([1, 2, 3], [0, 1, 1], sample_weights=np.zeros(3)).search(np.zeros((1, 1)), 3).counts
    assert aggregate_neighbors(counts, 3, "uniform", CLASS_RANKS).fractions == pytest.approx([1 / 3, 2 / 3])


def test_softmax_vote_does_not_underflow_far_from_the_rows():
    counts = build_index([0, 1], [0, 1]).search(np.array([[-5000.0]]), 2).counts
    fractions = aggregate_neighbors(counts, 2, "softmax", CLASS_RANKS).fractions
    assert fractions[0] / fractions[1] == pytest.approx(np.e)
