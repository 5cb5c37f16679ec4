"""The one path from query features to predictions. It does no I/O."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from app.core.arrays import Float64Array
from app.core.errors import InvalidInputError
from app.core.model_options import PredictOptions
from app.core.schema import Column
from app.model.features import Features
from app.model.filters import FilterParser, ResolvedFilter, list_query_columns
from app.model.filters.conditions import RadiusCondition
from app.model.fitted_model import FittedModel
from app.model.heads import ClassificationHead, Head, RegressionHead, resolve_class_weights
from app.model.labeled_index import Neighbors, TooManyTiesError
from app.model.prediction_batch import PredictionBatch
from app.model.prediction_warnings import APPROXIMATE_COVERAGE, FAR_FROM_DATA, ValueChecker
from app.model.queries import Queries, locate_point_error
from app.model.row_store import RowStore, SearchOptions
from app.model.row_validation import validate_features, validate_k
from app.model.rows import RowBatch
from app.model.uncertainty import ConformalPredictor
from app.model.voting import FEW_NEIGHBORS, get_neighbor_weights
from app.search import NO_LIMITS, TIE_RELATIVE_TOLERANCE, SearchLimits

MAX_NEIGHBORS_PER_BATCH = 200_000
MAX_VALUES_PER_BATCH = 4_000_000
MIN_BATCH_SIZE = 256
MAX_BATCH_COST_NS = 5e8  # so that work stops soon after its client disconnects
BATCH_SHRINK_FACTOR = 4
QUERY_OVERHEAD_NS = 1000
VALUE_COST_NS = 60
NOVELTY_COST_NS = 1500
FILTER_COST_PER_ROW_NS = 20  # when a filter is not yet cached
MAX_ID = 2**53


class Predictor:
    """A fitted model together with its rows. It is immutable, and safe to share between threads."""

    def __init__(self, model: FittedModel, rows: RowStore) -> None:
        self.model = model
        self.rows = rows
        self.filter_parser = FilterParser(model.encoder)

    def resolve_k(self, options: PredictOptions) -> int:
        k = options.k or self.model.fit.k
        validate_k(k, self.rows.statistics.row_count)
        return k

    def get_filter_columns(self, options: PredictOptions) -> list[Column]:
        """Return the columns that every query must have for `options.filter`, besides the features."""
        if not options.filter:
            return []
        return [self.filter_parser.get_column(name) for name in list_query_columns(options.filter)]

    def encode_points(self, point_batches: Iterable[list[Any]], options: PredictOptions) -> Queries:
        """Encode and check JSON points. See `Queries.from_points`."""
        return Queries.from_points(point_batches, self.model.encoder, self.get_filter_columns(options))

    def encode_table(self, data: pa.Table, options: PredictOptions) -> Queries:
        """Encode a typed table of queries."""
        return Queries.from_table(data, self.model.encoder, self.get_filter_columns(options))

    def estimate_cost_ns(self, options: PredictOptions, query_count: int) -> float:
        """Return the approximate time to predict and format, on one core."""
        k = options.k or self.model.fit.k
        transform_count = 1 + 4 * k * (options.detail == "columns")
        query_cost = QUERY_OVERHEAD_NS + transform_count * self.model.fit.transform.cost_ns
        query_cost += VALUE_COST_NS * self.count_values_per_query(options)
        query_cost += NOVELTY_COST_NS * (options.detail != "label")
        cost = self.rows.estimate_cost_ns(query_count, k) + query_count * query_cost
        if options.filter or options.exclude_ids or options.max_km is not None:
            cost += FILTER_COST_PER_ROW_NS * self.rows.statistics.row_count
        return cost

    def count_values_per_query(self, options: PredictOptions) -> int:
        """Return approximately how many scalars one prediction consists of."""
        k = options.k or self.model.fit.k
        if options.detail == "label":
            return 4
        if options.detail == "neighbors":
            return 4 + 3 * k
        encoder = self.model.encoder
        row_size = max(encoder.layout.width, len(encoder.column_by_name))
        return 4 + k * (3 + row_size * (2 if options.detail == "columns" else 1))

    def transform(self, features: Features) -> Float64Array:
        """Return the search vectors of valid features, shape (query_count, dimension)."""
        return np.ascontiguousarray(self.model.fit.transform.transform(features), np.float64)

    def predict(
        self, queries: Queries, options: PredictOptions, limits: SearchLimits = NO_LIMITS
    ) -> Iterator[PredictionBatch]:
        """Yield one prediction per query, in order, in batches that are bounded in memory and time.

        Every query and option is validated before the first batch.

        Raises:
            SearchLimitError: A query exceeds `limits`.
        """
        k = self.resolve_k(options)
        head = self.get_head(options)
        threshold = None if options.coverage is None else self._get_conformal().get_threshold(options.coverage)
        resolved_filter = self._resolve_filter(queries, options)
        value_flags = self._value_checker.flag_values(queries.features)
        if value_flags is not None or self.model.fit.scaling.metric == "cosine":
            validate_features(self.model.fit, queries.features, locate_point_error)
        max_distance = np.inf if options.max_distance is None else options.max_distance
        is_restricted = resolved_filter is not None or options.max_distance is not None

        search_options = SearchOptions(k, resolved_filter, limits)
        batches = self.search(queries.features, search_options, self.count_values_per_query(options))
        for rows, features, neighbors in batches:
            output = head.predict(neighbors.counts, k, max_distance)
            flags = output.votes.flags
            if resolved_filter is None and options.max_distance is not None:
                flags &= ~np.uint16(FEW_NEIGHBORS)  # expected with max_distance alone
            batch_value_flags = None if value_flags is None else value_flags[rows]
            batch = PredictionBatch(
                first_query=rows.start,
                output=output,
                neighbors=neighbors,
                is_listed=_find_listed(neighbors, max_distance) if is_restricted else None,
                warning_flags=flags
                if batch_value_flags is None
                else flags | np.bitwise_or.reduce(batch_value_flags, 1),
                value_flags=batch_value_flags,
            )
            if threshold is not None:
                self._add_coverage(batch, threshold, is_approximate=is_restricted or k != self.model.fit.k)
            if options.detail != "label":
                self._add_novelty(batch, features, is_filtered=resolved_filter is not None)
                self._add_neighbor_details(batch, features, options)
            yield batch

    def search(
        self, features: Features, options: SearchOptions, values_per_query: int = 1
    ) -> Iterator[tuple[slice, Features, Neighbors]]:
        """Yield the range, the features and the neighbors of consecutive batches of valid queries."""
        query_count = len(features)
        batch_size = 1 if query_count == 1 else self._get_batch_size(options.k, values_per_query)
        start = 0
        while start < query_count:
            rows = slice(start, min(start + batch_size, query_count))
            batch_features = features
            batch_options = options
            if batch_size < query_count:
                batch_features = features.take(rows)
                batch_options = options._replace(filter=options.filter and options.filter.slice_queries(rows))
            try:
                neighbors = self.rows.search(self.transform(batch_features), batch_options)
            except TooManyTiesError:
                batch_size = max(1, len(batch_features) // BATCH_SHRINK_FACTOR)
                continue
            yield rows, batch_features, neighbors
            start = rows.stop

    def get_head(self, options: PredictOptions | None = None) -> Head:
        """Return the model's head, with a request's class weights in place of the model's if it has any."""
        if options is None or options.class_weights is None:
            return self._default_head
        class_counts = self.rows.statistics.class_counts
        class_weights = resolve_class_weights(options.class_weights, self.model.encoder, class_counts, strict=True)
        assert isinstance(self._default_head, ClassificationHead)
        return replace(self._default_head, class_weights=class_weights)

    @cached_property
    def _default_head(self) -> Head:
        encoder = self.model.encoder
        fit = self.model.fit
        if encoder.is_regression:
            return RegressionHead(fit.weighting)
        class_counts = self.rows.statistics.class_counts
        class_weights = resolve_class_weights(fit.options.class_weights, encoder, class_counts, strict=False)
        return ClassificationHead(fit.weighting, encoder.class_ranks, class_counts, fit.calibrator, class_weights)

    @cached_property
    def _value_checker(self) -> ValueChecker:
        return ValueChecker(self.model, self.rows.statistics)

    def _get_batch_size(self, k: int, values_per_query: int) -> int:
        min_batch_cost_ns = self.rows.estimate_cost_ns(MIN_BATCH_SIZE, k)
        size_by_time = max(MIN_BATCH_SIZE, int(MIN_BATCH_SIZE * MAX_BATCH_COST_NS / min_batch_cost_ns))
        return max(1, min(size_by_time, MAX_NEIGHBORS_PER_BATCH // k, MAX_VALUES_PER_BATCH // values_per_query))

    def _resolve_filter(self, queries: Queries, options: PredictOptions) -> ResolvedFilter | None:
        if not options.filter and not options.exclude_ids and options.max_km is None:
            return None
        resolved = self.filter_parser.parse(options.filter, queries.filter_values)
        excluded_ids = tuple(sorted({row_id for row_id in options.exclude_ids or () if 0 <= row_id < MAX_ID}))
        radius = None
        if options.max_km is not None:
            slots = self.model.fit.geo_slots
            if slots is None:
                message = "'max_km' needs a model with a latitude and a longitude. Name them in the model's 'geo'."
                raise InvalidInputError("bad_option", message, field="max_km")
            radius = RadiusCondition(slots, np.ascontiguousarray(queries.features.values[:, slots]), options.max_km)
        return replace(resolved, excluded_ids=excluded_ids, radius=radius)

    def _get_conformal(self) -> ConformalPredictor:
        if self.model.fit.conformal is None:
            message = (
                "'coverage' needs held-out results, and this model has none: an earlier release fitted it, or it had "
                "too few rows. Refit it with PATCH /models/{name} and the body {}."
            )
            raise InvalidInputError("too_few_rows", message, field="coverage")
        return self.model.fit.conformal

    def _add_coverage(self, batch: PredictionBatch, threshold: float, *, is_approximate: bool) -> None:
        conformal = self._get_conformal()
        nearest_distances = batch.neighbors.distances[:, 0].copy()
        if self.model.encoder.is_regression:
            batch.intervals = conformal.predict_intervals(batch.output, nearest_distances, threshold)
        else:
            class_counts = self.rows.statistics.class_counts.copy()  # one from another process is read-only
            batch.prediction_sets = conformal.predict_sets(batch.output, nearest_distances, threshold, class_counts)
        if is_approximate:
            batch.warning_flags |= APPROXIMATE_COVERAGE

    def _add_novelty(self, batch: PredictionBatch, features: Features, *, is_filtered: bool) -> None:
        if detector := self.model.fit.novelty:
            ids, distances, _, _ = batch.neighbors
            batch.novelty = detector.score_queries(
                features.values, ids, distances, batch.warning_flags, FAR_FROM_DATA, is_filtered=is_filtered
            )

    def _add_neighbor_details(self, batch: PredictionBatch, features: Features, options: PredictOptions) -> None:
        key_column = self.model.fit.options.key
        if options.detail == "neighbors" and key_column is None:
            return
        rows = self.rows.get_rows(batch.get_listed(batch.neighbors.ids))
        if key_column is not None:
            keys = rows.ignored[self.model.encoder.ignored_index_by_name[key_column]].to_pylist()
            batch.neighbor_keys = [int(key) if isinstance(key, float) and key.is_integer() else key for key in keys]
        if options.detail == "neighbors":
            return
        batch.neighbor_rows = rows
        fit_options = self.model.fit.options
        has_plain_votes = fit_options.is_manual and fit_options.weights == "uniform" and not fit_options.sample_weight
        if not has_plain_votes:
            self._add_neighbor_weights(batch, rows)
        if options.detail == "columns" and len(rows):
            self._add_contributions(batch, rows.examples.features, features)

    def _add_neighbor_weights(self, batch: PredictionBatch, rows: RowBatch) -> None:
        neighbors = batch.neighbors
        sample_weights = np.ones(neighbors.ids.shape)
        if rows.examples.sample_weights is not None:
            listed = slice(None) if batch.is_listed is None else batch.is_listed.ravel()
            sample_weights.ravel()[listed] = rows.examples.sample_weights
        distances = np.require(neighbors.distances, requirements=["C", "W"])
        weights = get_neighbor_weights(neighbors.counts, batch.output.votes.entry_fractions, distances, sample_weights)
        batch.neighbor_weights = batch.get_listed(weights)

    def _add_contributions(self, batch: PredictionBatch, rows: Features, queries: Features) -> None:
        fit = self.model.fit
        paired_queries = queries.take(np.repeat(np.arange(len(batch)), np.diff(batch.get_neighbor_offsets())))
        batch.contributions = fit.transform.compute_contributions(rows, paired_queries)
        batch.contributions[batch.get_listed(batch.neighbors.distances) == 0] = 0
        text_columns = self.model.encoder.layout.get_columns("text")
        if text_columns:
            batch.shared_terms = {
                column.name: vectorizer.get_shared_terms(paired_queries.texts[column.start], rows.texts[column.start])
                for column, vectorizer in zip(text_columns, fit.vectorizers, strict=True)
            }


def _find_listed(neighbors: Neighbors, max_distance: float) -> np.ndarray:
    return np.isfinite(neighbors.distances) & (neighbors.distances <= max_distance * (1 + TIE_RELATIVE_TOLERANCE))
