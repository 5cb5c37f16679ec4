"""Prometheus metrics. Every label has a bounded set of values."""

import math
import os
from functools import cache

import numpy as np
from prometheus_client import REGISTRY, CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from app.core.arrays import Float64Array
from app.model import PredictionBatch
from app.services.prediction_tables import list_warning_codes
from app.services.predictions import BatchObserver

MAX_MODEL_LABELS = 100
OTHER_MODELS_LABEL = "/other"  # no model's name has a slash
_NOVELTY_BUCKETS = (0.25, 0.5, 0.75, 0.9, 0.95, 0.99)
_DURATION_BUCKETS_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)

_REQUESTS = Counter("knn_requests", "Completed requests.", ["method", "route", "status"])
_DURATIONS = Histogram(
    "knn_request_duration_seconds", "Request duration.", ["method", "route"], buckets=_DURATION_BUCKETS_SECONDS
)
_PREDICTIONS = Counter("knn_predictions", "Predicted points.", ["model"])
_WARNINGS = Counter("knn_prediction_warnings", "Predictions that had a warning.", ["model", "code"])
_NOVELTY = Histogram("knn_novelty", "Novelty of the predicted points.", ["model"], buckets=_NOVELTY_BUCKETS)
_observer_by_label: dict[str, BatchObserver] = {}


def record_request(method: str, route: str, status: int, duration_seconds: float) -> None:
    """Count a completed request. `route` is a path template, never a path."""
    counter, histogram = _get_request_series(method, route, status)
    counter.inc()
    histogram.observe(duration_seconds)


def get_prediction_observer(model_name: str) -> BatchObserver:
    """Return the function that records a model's predictions. After `MAX_MODEL_LABELS` models, they share a label."""
    if observer := _observer_by_label.get(model_name):
        return observer
    label = model_name if len(_observer_by_label) < MAX_MODEL_LABELS else OTHER_MODELS_LABEL
    return _observer_by_label.setdefault(label, _ModelMetrics(label).record_batch)


def render_metrics() -> bytes:
    """Return the metrics of this process, or of all workers if they share a PROMETHEUS_MULTIPROC_DIR."""
    registry = REGISTRY
    if os.environ.get("PROMETHEUS_MULTIPROC_DIR"):
        registry = CollectorRegistry()
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return generate_latest(registry)


@cache
def _get_request_series(method: str, route: str, status: int) -> tuple[Counter, Histogram]:
    return _REQUESTS.labels(method, route, status), _DURATIONS.labels(method, route)


class _ModelMetrics:
    def __init__(self, label: str) -> None:
        self._label = label
        self._predictions = _PREDICTIONS.labels(label)
        self._novelty = _NOVELTY.labels(label)

    def record_batch(self, batch: PredictionBatch) -> None:
        query_count = len(batch.warning_flags)
        self._predictions.inc(query_count)
        if query_count == 1:  # numpy's overhead would dominate
            self._record_warnings(batch.warning_flags.item(), 1)
            if batch.novelty is not None and not math.isnan(novelty := batch.novelty.item()):
                self._novelty.observe(novelty)
            return
        counts = np.bincount(batch.warning_flags)
        for flags in counts.nonzero()[0].tolist():
            self._record_warnings(flags, int(counts[flags]))
        if batch.novelty is not None:
            self._record_novelty(batch.novelty[~np.isnan(batch.novelty)])

    def _record_warnings(self, flags: int, query_count: int) -> None:
        for counter in _get_warning_series(self._label, flags):
            counter.inc(query_count)

    def _record_novelty(self, novelty: Float64Array) -> None:
        # Histogram has no public method for many values, and `observe` costs as much as a batched prediction.
        self._novelty._sum.inc(float(novelty.sum()))
        counts = np.bincount(np.searchsorted(_NOVELTY_BUCKETS, novelty)).tolist()
        for bucket, count in zip(self._novelty._buckets, counts, strict=False):
            bucket.inc(count)


@cache
def _get_warning_series(model_label: str, flags: int) -> list[Counter]:
    return [_WARNINGS.labels(model_label, code) for code in list_warning_codes(flags)]
