"""Which rows a splitter lets vote, in training masks and in searches alike."""

import numpy as np
import pytest

from app.model.selection.dataset import Dataset
from app.model.selection.splitters import Splitter
from tests.support.models import BASELINE_SETTINGS, fit_table, make_table

ROW_COUNT = 200
ROWS = np.arange(ROW_COUNT)
GROUPS = (ROWS % 20).astype(float)
TIMES = np.random.default_rng(0).integers(0, 50, ROW_COUNT).astype(float)


@pytest.fixture(scope="module")
def fitted():
    """Return a random splitter and an index, in which each row's label is its position."""
    table = make_table(np.random.default_rng(1).normal(size=(ROW_COUNT, 2)), ROWS, task="regression")
    model, rows = fit_table(table, k=1, **BASELINE_SETTINGS)
    dataset = Dataset(rows.examples, model.encoder, Splitter.build_random(rows.examples.features))
    return dataset.splitter, dataset.build_index(model.fit.transform)


@pytest.fixture
def random_splitter(fitted):
    return fitted[0]


def test_group_split_excludes_exactly_own_group(random_splitter):
    can_vote = random_splitter.split_by_group(GROUPS).can_vote(ROWS, ROWS)
    assert (can_vote == (GROUPS[:, None] != GROUPS)).all()


def test_group_split_missing_keys_are_separate_groups(random_splitter):
    assert random_splitter.split_by_group(np.where(GROUPS == 0, np.nan, GROUPS)).group_count == 19 + 10


def test_group_split_folds_keep_groups_whole(random_splitter):
    folds = random_splitter.split_by_group(GROUPS).assign_folds(4)
    assert len(set(zip(GROUPS, folds, strict=True))) == 20


def test_time_split_voters_are_strictly_earlier(random_splitter):
    can_vote = random_splitter.split_by_time(TIMES).can_vote(ROWS, ROWS)
    assert not (can_vote & (TIMES[:, None] <= TIMES)).any()
    assert can_vote[TIMES.min() < TIMES].any(axis=1).all()


def test_time_split_leaves_gap_before_scored_rows(random_splitter):
    splitter = random_splitter.split_by_time(TIMES)
    latest_voter_times = np.where(splitter.can_vote(ROWS, ROWS), TIMES, 0).max(axis=1)
    assert np.mean((TIMES - latest_voter_times)[splitter.is_scored]) > 5


def test_time_split_missing_times_neither_vote_nor_are_scored(random_splitter):
    splitter = random_splitter.split_by_time(np.where(ROWS < 10, np.nan, TIMES))
    assert not splitter.can_vote(ROWS, ROWS[:10]).any()
    assert not splitter.is_scored[:10].any()


def test_time_split_folds_are_periods(random_splitter):
    folds = random_splitter.split_by_time(TIMES).assign_folds(4)
    assert (np.diff(folds[np.argsort(TIMES)]) >= 0).all()
    assert set(folds) == {0, 1, 2, 3}


def test_mixed_split_restricts_half_of_rows(random_splitter):
    can_vote = random_splitter.split_by_group(GROUPS).mix_with_random().can_vote(ROWS, ROWS)
    assert sorted(can_vote.sum(axis=1)) == [ROW_COUNT - 10] * 100 + [ROW_COUNT - 1] * 100


@pytest.mark.parametrize(
    "derive_splitter",
    [
        lambda splitter: splitter.split_by_group(GROUPS),
        lambda splitter: splitter.split_by_time(TIMES),
        lambda splitter: splitter.split_by_time(TIMES).mix_with_random(),
        lambda splitter: splitter.split_by_group(GROUPS).split_by_time(TIMES),
    ],
)
def test_search_finds_exactly_rows_that_can_vote(fitted, derive_splitter):
    splitter = derive_splitter(fitted[0])
    counts = splitter.count_neighbor_labels(fitted[1], ROWS, ROW_COUNT)
    is_found = np.zeros((ROW_COUNT, ROW_COUNT), bool)
    is_found[np.repeat(ROWS, np.diff(counts.offsets)), counts.labels.astype(int)] = True
    assert (is_found == splitter.can_vote(ROWS, ROWS)).all()
