"""Decides where a prediction runs: on the event loop, or in the executor for small or large searches."""

from collections.abc import Callable

from app.api.execution.executors import BoundedExecutor, Executors
from app.search import SearchLimitError, SearchLimits

MAX_INLINE_COST_NS = 250_000  # about the cost of handing the work to a thread
MAX_SMALL_COST_NS = 20_000_000
DECODE_COST_PER_BYTE_NS = 10
# The estimate assumes an ordinary query. One that ties with many rows, or that prunes badly, exceeds these.
_MAX_INLINE_MATCH_COUNT = 4096
_MAX_INLINE_DISTANCE_COUNT = 20_000
_INLINE_LIMITS = SearchLimits(_MAX_INLINE_MATCH_COUNT, _MAX_INLINE_DISTANCE_COUNT)


def try_inline[Result](cost_ns: float, job: Callable[[SearchLimits], Result]) -> Result | None:
    """Run a cheap job on the event loop. Return None if its estimated or actual cost requires an executor."""
    if cost_ns >= MAX_INLINE_COST_NS:
        return None
    try:
        return job(_INLINE_LIMITS)
    except SearchLimitError:
        return None


def select_executor(executors: Executors, cost_ns: float) -> BoundedExecutor:
    """Return the executor for a prediction with this estimated cost."""
    return executors.search if cost_ns < MAX_SMALL_COST_NS else executors.batch
