"""Turns a resolved filter into the row mask and range conditions that a search takes."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.arrays import BoolArray, Float64Array, Int64Array
from app.model.filters.conditions import MISSING_KEY, UNMATCHED_KEY, ColumnReference, Condition, Operand, ResolvedFilter
from app.search import RangeCondition, RowFilter, RowKeys

MAX_CACHED_FILTER_COUNT = 32
MAX_CACHED_COLUMN_COUNT = 16
MAX_ID_CONDITION_COUNT = 4  # up to this many excluded ids are tested during the search, with no pass over the rows
MAX_KEY = np.finfo(np.float64).max


class _ColumnKeys(NamedTuple):
    """The key of each row. For a column of strings, it is an index into `dictionary`."""

    values: Float64Array
    row_keys: RowKeys
    dictionary: pa.Array | None = None


class FilterEvaluator:
    """Evaluates filters on the rows of one index, and caches the results for repeated filters.

    Args:
        ids: Shape (row_count,), ascending.
        read_column: Returns a column of every row: floats with NaN for a missing value, or strings.
        read_slots: Returns some numeric slots of every row, shape (row_count, slot_count).
    """

    def __init__(
        self,
        ids: Int64Array,
        read_column: Callable[[ColumnReference], Float64Array | pa.Array],
        read_slots: Callable[[tuple[int, ...]], Float64Array],
    ) -> None:
        # The caches must not refer to `self`: a reference cycle would keep a replaced index in memory.
        @lru_cache(MAX_CACHED_COLUMN_COUNT)
        def get_keys(reference: ColumnReference) -> _ColumnKeys:
            return _compute_keys(reference, read_column(reference))

        @lru_cache(MAX_CACHED_FILTER_COUNT)
        def get_fixed_filter(conditions: tuple[Condition, ...], excluded_ids: tuple[int, ...]) -> RowFilter:
            if not conditions and not excluded_ids:
                return RowFilter(None)
            mask = ~np.isin(ids, excluded_ids) if excluded_ids else np.ones(len(ids), bool)
            for condition in conditions:
                mask &= _evaluate_condition(condition, get_keys(condition.reference))
            return RowFilter(mask)

        self._row_count = len(ids)
        self._get_keys = get_keys
        self._get_fixed_filter = get_fixed_filter
        self._get_id_keys = lru_cache(1)(lambda: RowKeys(ids.astype(np.float64)))
        self._get_coordinates = lru_cache(1)(read_slots)

    def get_mask(self, resolved: ResolvedFilter) -> BoolArray:
        """Return which rows pass a filter that does not depend on queries, shape (row_count,)."""
        mask = self._get_fixed_filter(resolved.conditions, resolved.excluded_ids).mask
        return np.ones(self._row_count, bool) if mask is None else mask

    def get_row_filter(self, resolved: ResolvedFilter, query_count: int) -> RowFilter:
        range_conditions = []
        for condition in resolved.query_conditions:
            keys = self._get_keys(condition.reference)
            lower, upper = _compute_bounds(condition, keys)
            range_conditions.append(RangeCondition(keys.row_keys, lower, upper, condition.operator == "ne"))
        masked_ids = resolved.excluded_ids
        if len(masked_ids) <= MAX_ID_CONDITION_COUNT:
            for row_id in masked_ids:
                bounds = np.full(query_count, float(row_id))
                range_conditions.append(RangeCondition(self._get_id_keys(), bounds, bounds, True))
            masked_ids = ()
        row_filter = self._get_fixed_filter(resolved.conditions, masked_ids)
        if resolved.radius:
            coordinates = self._get_coordinates(resolved.radius.slots), resolved.radius.query_degrees
            return row_filter.with_conditions(range_conditions, resolved.radius.max_km, coordinates=coordinates)
        return row_filter.with_conditions(range_conditions, np.inf) if range_conditions else row_filter


def _compute_keys(reference: ColumnReference, cells: Float64Array | pa.Array) -> _ColumnKeys:
    dictionary = None
    if isinstance(cells, np.ndarray):
        keys = cells if reference.key_by_code is None else reference.key_by_code[cells.astype(np.int64)]
    else:
        encoded = cells.dictionary_encode()
        if reference.parse_as:
            parsed = pa.array(reference.parse_stored_keys(encoded.dictionary.to_pylist()))
            keys = parsed.take(encoded.indices).to_numpy(zero_copy_only=False)
        else:
            dictionary = encoded.dictionary
            keys = encoded.indices.cast(pa.float64()).to_numpy(zero_copy_only=False)
    keys = np.where(np.isnan(keys), MISSING_KEY, keys)
    return _ColumnKeys(keys, RowKeys(keys), dictionary)


def _encode_operands(condition: Condition, keys: _ColumnKeys) -> Float64Array:
    operands = condition.operands
    if keys.dictionary is None:
        return np.array([MISSING_KEY if operand is None else operand for operand in operands], np.float64)
    strings = pa.array(operands, keys.dictionary.type)
    # The few operands are hashed, rather than the whole dictionary.
    matched_keys = np.flatnonzero(pc.is_in(keys.dictionary, strings).to_numpy(zero_copy_only=False))
    matched_strings = keys.dictionary.take(matched_keys).to_pylist()
    key_by_string: dict[Operand, float] = dict(zip(matched_strings, matched_keys.tolist(), strict=True))
    key_by_string[None] = MISSING_KEY
    return np.array([key_by_string.get(operand, UNMATCHED_KEY) for operand in operands], np.float64)


def _compute_bounds(condition: Condition, keys: _ColumnKeys) -> tuple[Float64Array, Float64Array]:
    """Return the closed range of keys that each operand accepts, or for `ne` rejects."""
    operands = _encode_operands(condition, keys)
    if condition.operator in ("eq", "ne"):
        return operands, operands
    if condition.operator in ("lt", "lte"):
        upper = np.nextafter(operands, -np.inf) if condition.operator == "lt" else operands
        return np.full(len(operands), -MAX_KEY), upper
    lower = np.nextafter(operands, np.inf) if condition.operator == "gt" else operands
    return np.where(operands == MISSING_KEY, UNMATCHED_KEY, lower), np.full(len(operands), MAX_KEY)


def _evaluate_condition(condition: Condition, keys: _ColumnKeys) -> BoolArray:
    if condition.operator in ("in", "not_in"):
        return np.isin(keys.values, _encode_operands(condition, keys), invert=condition.operator == "not_in")
    lower, upper = _compute_bounds(condition, keys)
    is_in_range: BoolArray = (keys.values >= lower[0]) & (keys.values <= upper[0])
    return ~is_in_range if condition.operator == "ne" else is_in_range
