"""The thread pool that kernels run on. Importing this module also caps the pools of Arrow and BLAS."""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

import numpy  # noqa: F401 (loads BLAS, which threadpoolctl can only limit once it is loaded)
import pyarrow as pa
from threadpoolctl import ThreadpoolController

from app.core.resources import get_cpu_count

THREAD_COUNT: int = max(1, int(os.environ.get("NUMBA_NUM_THREADS") or get_cpu_count()))
_executor = ThreadPoolExecutor(THREAD_COUNT, "kernel")


def parallel_map_slices[Result](function: Callable[[slice], Result], item_count: int, slice_size: int) -> list[Result]:
    """Call `function` on consecutive slices of `range(item_count)` in parallel, and return the results in order.

    The calling thread also processes slices, so a call completes even while the pool is busy, and calls may nest.
    After an exception no further slice starts, and the exception is raised once the running ones have returned.
    """
    if item_count <= slice_size:
        return [function(slice(0, item_count))]
    starts = range(0, item_count, slice_size)
    pending_starts = iter(starts)
    results_by_start: dict[int, Result] = {}

    def process_pending_slices() -> None:
        try:
            for start in pending_starts:
                results_by_start[start] = function(slice(start, min(start + slice_size, item_count)))
        finally:
            deque(pending_starts, maxlen=0)  # exhausts the iterator, which stops the other threads

    futures = [_executor.submit(process_pending_slices) for _ in range(min(THREAD_COUNT, len(starts)) - 1)]
    try:
        process_pending_slices()
    finally:
        started_futures = [future for future in futures if not future.cancel()]
        wait(started_futures)
    for future in started_futures:
        future.result()
    return [results_by_start[start] for start in starts]


@cache
def limit_blas_threads() -> None:
    """Make BLAS single-threaded for the rest of the process. A temporary limit would race between threads."""
    ThreadpoolController().limit(limits=1, user_api="blas")


def _limit_library_thread_pools() -> None:
    """Arrow and BLAS size their pools by the host's CPU count, which ignores a container's quota."""
    pa.set_cpu_count(min(pa.cpu_count(), THREAD_COUNT))
    for library in ThreadpoolController().select(user_api="blas").lib_controllers:
        if library.num_threads > THREAD_COUNT:
            library.set_num_threads(THREAD_COUNT)


_limit_library_thread_pools()
