"""Converts features to the bounded inputs of the network."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import msgspec
import numpy as np

from app.core.arrays import Float32Array, Float64Array, FloatMatrix, Int32Array, Int64Array
from app.core.jit import jit_kernel
from app.model.features import FeatureLayout, Features
from app.model.text import SparseRows, TextVectorizer, TextVectorizerState
from app.model.text.serialization import decode_array, encode_array

# The kinds of unit. Each is a function of z = (value - origin) / (2 * half_scale).
VALUE_UNIT = 0  # z, softly clipped
BIN_UNIT = 1  # z, clipped to [0, 1]: one piece of a piecewise-linear encoding
MISSING_UNIT = 2  # 1 if the value is missing

UNIT_DTYPE = np.dtype([("slot", "<i8"), ("kind", "<i8"), ("origin", "<f8"), ("half_scale", "<f8"), ("fill", "<f8")])

MAX_BIN_COUNT = 16
SMALL_TABLE_BIN_COUNT = 8
ROWS_PER_BIN = 100
MIN_BIN_COUNT = 3
BIN_BUDGET = 400  # over all the columns
MAX_LEVEL_COUNT = 2000  # per category column
MIN_LEVEL_ROW_COUNT = 2
MAX_TERM_COUNT = 12_000  # per text column
SOFT_CLIP_LIMIT = 3.0
_MAX_Z = 1e6
_MIN_SCALE = 1e-300
_OTHER_CODE = -1


class Inputs(NamedTuple):
    """The inputs of a batch of rows.

    Attributes:
        units: Shape (row_count, unit_count), for numbers, dates and vectors.
        levels: Shape (row_count, category_count): the index of each category's level among all the columns' levels.
        terms: The TF-IDF vectors of each text column.
    """

    units: Float32Array
    levels: Int32Array
    terms: tuple[SparseRows, ...]

    def take(self, rows: Int64Array) -> Inputs:
        terms = tuple(sparse_rows.take(rows) for sparse_rows in self.terms)
        return Inputs(self.units.take(rows, axis=0), self.levels.take(rows, axis=0), terms)


class InputEncoderState(msgspec.Struct, frozen=True):
    units: bytes
    level_codes: list[list[int]]
    vectorizers: list[TextVectorizerState]


@dataclass(frozen=True, eq=False)
class InputEncoder:
    """The unsupervised part of an embedding.

    Attributes:
        units: Shape (unit_count,), of `UNIT_DTYPE`, in the order of the columns.
        level_codes: For each category column, the ascending codes that have a level of their own. The first is
            -1, for the level of every other code.
    """

    layout: FeatureLayout
    units: np.ndarray
    level_codes: tuple[Int64Array, ...]
    vectorizers: tuple[TextVectorizer, ...]

    @classmethod
    def fit(cls, features: Features, layout: FeatureLayout) -> Self:
        scalar_count = sum(column.type in ("number", "date") for column in layout.columns)
        bin_count = max(len(features) // ROWS_PER_BIN, SMALL_TABLE_BIN_COUNT)
        bin_count = min(bin_count, MAX_BIN_COUNT, BIN_BUDGET // max(scalar_count, 1))
        units = []
        level_codes = []
        for column in layout.columns:
            if column.type == "category":
                level_codes.append(_select_level_codes(features.values[:, column.start]))
            elif column.type == "vector":
                units += _build_vector_units(features.values[:, column.slots], column.start)
            elif column.type != "text":
                units += _build_scalar_units(features.values[:, column.start], column.start, bin_count)
        vectorizers = tuple(TextVectorizer.fit(texts, max_term_count=MAX_TERM_COUNT) for texts in features.texts)
        return cls(layout, np.array(units, UNIT_DTYPE), tuple(level_codes), vectorizers)

    @cached_property
    def level_offsets(self) -> Int64Array:
        """Shape (category_count + 1,): the index of each category column's first level."""
        return np.cumsum([0, *map(len, self.level_codes)])

    @property
    def input_count(self) -> int:
        """The number of units and levels."""
        return len(self.units) + int(self.level_offsets[-1])

    @cached_property
    def category_slots(self) -> Int64Array:
        return np.array([column.start for column in self.layout.get_columns("category")], np.int64)

    @cached_property
    def text_column_indices(self) -> list[int]:
        """The index in `layout.columns` of each of `Features.texts`."""
        columns = self.layout.columns
        indices = [index for index, column in enumerate(columns) if column.type == "text"]
        return sorted(indices, key=lambda index: columns[index].start)

    @cached_property
    def _kernel_arguments(self) -> tuple[np.ndarray, ...]:
        fields = (self.units[name].copy() for name in ("slot", "kind", "origin", "half_scale", "fill"))
        codes = np.concatenate([np.empty(0), *self.level_codes])
        return (*fields, self.category_slots, self.level_offsets, codes)

    def encode(self, features: Features) -> Inputs:
        values = np.require(features.values, np.float64, ["C", "W"])
        units, levels = _encode_values(values, *self._kernel_arguments)
        terms = zip(self.vectorizers, features.texts, strict=True)
        return Inputs(units, levels, tuple(vectorizer.transform(texts) for vectorizer, texts in terms))

    def to_state(self) -> InputEncoderState:
        level_codes = [codes[1:].tolist() for codes in self.level_codes]
        vectorizers = [vectorizer.to_state() for vectorizer in self.vectorizers]
        return InputEncoderState(encode_array(self.units), level_codes, vectorizers)

    @classmethod
    def from_state(cls, state: InputEncoderState, layout: FeatureLayout) -> Self:
        """Restore an encoder, or raise ValueError if `state` is invalid for `layout`."""
        units = np.frombuffer(state.units, UNIT_DTYPE)
        for name in ("origin", "half_scale", "fill"):
            decode_array(encode_array(units[name]), np.float64, units.shape, name=f"units.{name}")
        if ((units["slot"] < 0) | (units["slot"] >= layout.numeric_width) | (units["half_scale"] < _MIN_SCALE)).any():
            raise ValueError(f"units must have a positive half_scale and a slot below {layout.numeric_width}.")
        for feature_type, items in (("category", state.level_codes), ("text", state.vectorizers)):
            expected_count = sum(column.type == feature_type for column in layout.columns)
            if len(items) != expected_count:
                raise ValueError(f"The embedding has {len(items)} {feature_type} columns, expected {expected_count}.")
        if any(not 0 <= code < 2**31 for codes in state.level_codes for code in codes):
            raise ValueError("level_codes must be from 0 to 2**31 - 1.")
        level_codes = tuple(np.array([_OTHER_CODE, *codes]) for codes in state.level_codes)
        return cls(layout, units, level_codes, tuple(map(TextVectorizer.from_state, state.vectorizers)))


type _Unit = tuple[int, int, float, float, float]


def _build_scalar_units(values: FloatMatrix, slot: int, bin_count: int) -> list[_Unit]:
    is_missing = np.isnan(values)
    present = np.sort(values[~is_missing]).astype(np.float64)
    if not len(present):
        return []

    def get_quantiles(fractions: Float64Array) -> Float64Array:
        return present[np.rint(fractions * (len(present) - 1)).astype(np.int64)]

    # Differences are taken between halves, here and in the kernel, so that they cannot overflow.
    median = float(present[len(present) // 2])
    low, lower_quartile, upper_quartile, high = get_quantiles(np.array([0.02, 0.25, 0.75, 0.98])) / 2
    # Both estimate the standard deviation of a normal distribution.
    scale = max((upper_quartile - lower_quartile) / 1.35, (high - low) / 4.1) or (present[-1] / 2 - present[0] / 2) / 4
    units = []
    if scale >= _MIN_SCALE:
        units.append((slot, VALUE_UNIT, median, scale, median))
    if is_missing.any():
        units.append((slot, MISSING_UNIT, 0.0, 1.0, median))
    edges = np.unique(get_quantiles(np.linspace(0, 1, bin_count + 1)))
    if bin_count >= MIN_BIN_COUNT and len(edges) > 2:
        widths = np.maximum(np.diff(edges / 2), _MIN_SCALE)
        units += [(slot, BIN_UNIT, edge, width, median) for edge, width in zip(edges[:-1], widths, strict=True)]
    return units


def _build_vector_units(vectors: FloatMatrix, first_slot: int) -> list[_Unit]:
    """The elements share one scale, which preserves the geometry of the vectors."""
    present = vectors[~np.isnan(vectors).any(axis=1)].astype(np.float64)
    magnitude = np.abs(present).max(initial=0)
    if magnitude < _MIN_SCALE:
        return []
    present /= magnitude
    means = present.mean(axis=0) * magnitude
    scale = max(np.sqrt(present.var(axis=0).mean()) / 2 * magnitude, _MIN_SCALE)
    return [(first_slot + index, VALUE_UNIT, mean, scale, mean) for index, mean in enumerate(means)]


def _select_level_codes(codes: FloatMatrix) -> Int64Array:
    counts = np.bincount(codes[codes >= 0].astype(np.int64))
    frequent = np.argsort(-counts, kind="stable")[:MAX_LEVEL_COUNT]
    return np.concatenate([[_OTHER_CODE], np.sort(frequent[counts[frequent] >= MIN_LEVEL_ROW_COUNT])])


@jit_kernel
def _encode_values(
    values: Float64Array,
    slots: Int64Array,
    kinds: Int64Array,
    origins: Float64Array,
    half_scales: Float64Array,
    fills: Float64Array,
    category_slots: Int64Array,
    level_offsets: Int64Array,
    level_codes: Float64Array,
) -> tuple[Float32Array, Int32Array]:
    units = np.empty((len(values), len(slots)), np.float32)
    levels = np.empty((len(values), len(category_slots)), np.int32)
    for row in range(len(values)):
        for unit in range(len(slots)):
            value = values[row, slots[unit]]
            is_missing = np.isnan(value)
            z = ((fills[unit] if is_missing else value) / 2 - origins[unit] / 2) / half_scales[unit]
            if kinds[unit] == BIN_UNIT:
                units[row, unit] = min(max(z, 0.0), 1.0)
            elif kinds[unit] == VALUE_UNIT:
                z = min(max(z, -_MAX_Z), _MAX_Z)
                units[row, unit] = z / np.sqrt(1 + (z / SOFT_CLIP_LIMIT) ** 2)
            else:
                units[row, unit] = is_missing
        for category in range(len(category_slots)):
            code = values[row, category_slots[category]]
            low = level_offsets[category]
            high = level_offsets[category + 1]
            while high - low > 1:
                middle = (low + high) // 2
                if level_codes[middle] <= code:
                    low = middle
                else:
                    high = middle
            levels[row, category] = low if level_codes[low] == code else level_offsets[category]
    return units, levels
