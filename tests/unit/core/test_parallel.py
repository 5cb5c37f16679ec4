"""The kernel thread pool."""

import pytest

from app.core.parallel import parallel_map_slices


def test_parallel_map_slices_returns_results_in_order():
    assert parallel_map_slices(lambda items: list(range(7))[items], 7, 3) == [[0, 1, 2], [3, 4, 5], [6]]


def test_parallel_map_slices_after_exception_skips_remaining_slices():
    started_slices = []

    def fail_on_first_slice(items):
        started_slices.append(items)
        if items.start == 0:
            raise ValueError("first slice")

    with pytest.raises(ValueError, match="first slice"):
        parallel_map_slices(fail_on_first_slice, 2_000_000, 1)
    assert len(started_slices) < 2_000_000
