"""The limits of a prediction request, and the observation of its results."""

from collections.abc import Callable, Iterator

from app.core.errors import LimitExceededError
from app.core.model_options import PredictOptions
from app.model import PredictionBatch, Predictor, Queries
from app.search import NO_LIMITS, SearchLimits

type BatchObserver = Callable[[PredictionBatch], None]
"""Receives each batch of predictions before it is formatted."""


def resolve_k(predictor: Predictor, options: PredictOptions, point_count: int, max_neighbors: int) -> int:
    """Return the k of a request. Raise LimitExceededError if `point_count` x k exceeds `max_neighbors`."""
    k = predictor.resolve_k(options)
    if point_count * k > max_neighbors:
        message = f"{point_count:,} points with k = {k:,} exceed the limit of {max_neighbors:,} neighbours per request."
        raise LimitExceededError("too_many_neighbors", f"{message} Send fewer, lower k, or raise KNN_MAX_NEIGHBORS.")
    return k


def iterate_batches(
    predictor: Predictor,
    queries: Queries,
    options: PredictOptions,
    observe_batch: BatchObserver,
    limits: SearchLimits = NO_LIMITS,
) -> Iterator[PredictionBatch]:
    """Yield the batches of `Predictor.predict`, and pass each to `observe_batch` first."""
    for batch in predictor.predict(queries, options, limits):
        observe_batch(batch)
        yield batch
