"""The warnings that accompany a prediction: bit flags, their codes and their messages."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from app.core.arrays import Float64Array, Int64Array
from app.core.messages import format_suggestion, format_value, format_values
from app.core.schema import Diagnostic
from app.model.columns import CategoryCodec, ColumnCodec
from app.model.features import Features
from app.model.fitted_model import FittedModel
from app.model.queries import Queries
from app.model.statistics import RowStatistics
from app.model.vocabulary import UNSEEN_MISSING_CODE
from app.model.voting import FEW_NEIGHBORS, NO_NEIGHBORS, TIED_DISTANCE, TIED_VOTE

type FlagArray = NDArray[np.uint16]

MISSING_VALUE = 16
UNKNOWN_CATEGORY = 32
OUT_OF_RANGE = 64
FAR_FROM_DATA = 128
APPROXIMATE_COVERAGE = 256

WARNING_CODES = {
    TIED_VOTE: "tied_vote",
    TIED_DISTANCE: "tied_distance",
    MISSING_VALUE: "missing_value",
    UNKNOWN_CATEGORY: "unknown_category",
    OUT_OF_RANGE: "out_of_range",
    NO_NEIGHBORS: "no_neighbors",
    FEW_NEIGHBORS: "few_neighbors",
    FAR_FROM_DATA: "far_from_data",
    APPROXIMATE_COVERAGE: "approximate_coverage",
}
_FIXED_MESSAGES = {
    TIED_VOTE: "The vote was tied. It went to the class with the nearest voter, and then to the smallest label.",
    TIED_DISTANCE: "Rows tie at the k-th distance, so some that are not listed shared in the vote.",
    NO_NEIGHBORS: "No row passes the request's filter and distance limits, so there is no label.",
    FEW_NEIGHBORS: "Fewer than k rows pass the request's filter, so only those voted.",
    FAR_FROM_DATA: "The point is unlike the stored rows, so the prediction may be unreliable. Check its values.",
    APPROXIMATE_COVERAGE: "The coverage was calibrated for the model's own k and all its rows, so it is approximate.",
}
MAX_SUGGESTION_COUNT = 100
MAX_SUGGESTION_CANDIDATE_COUNT = 2000
MAX_WARNED_COLUMN_COUNT = 5


class ValueChecker:
    """Flags the query values that are missing, unknown, or far outside the range of one model version's rows."""

    def __init__(self, model: FittedModel, statistics: RowStatistics) -> None:
        self._model = model
        self._encoder = model.encoder
        self._statistics = statistics
        self._category_codecs = [codec for codec in model.encoder.codecs if isinstance(codec, CategoryCodec)]

    def flag_values(self, features: Features) -> FlagArray | None:
        """Return the flag of each slot and then of each text, shape (query_count, ...). None if there is none."""
        values = features.values
        minimum, maximum = self._expected_range
        is_expected = (values >= minimum) & (values <= maximum)
        if self._missing_codes is not None:
            is_expected &= values != self._missing_codes
        for slot, is_used in self._used_code_masks.items():
            is_expected[:, slot] &= is_used[values[:, slot].astype(np.int64).clip(0)]
        has_missing_text = features.texts and any(text.null_count for text in features.texts)
        if np.count_nonzero(is_expected) == values.size and not has_missing_text:
            return None
        is_missing = np.isnan(values)
        numeric_width = self._encoder.layout.numeric_width
        is_missing[:, numeric_width:] = values[:, numeric_width:] == UNSEEN_MISSING_CODE
        if self._missing_codes is not None:
            is_missing |= values == self._missing_codes
        other_flags = np.where(np.arange(values.shape[1]) < numeric_width, OUT_OF_RANGE, UNKNOWN_CATEGORY)
        slot_flags = np.where(is_expected, 0, np.where(is_missing, MISSING_VALUE, other_flags))
        text_flags = [MISSING_VALUE * text.is_null().to_numpy(zero_copy_only=False) for text in features.texts]
        return np.column_stack([slot_flags, *text_flags]).astype(np.uint16)

    @cached_property
    def _expected_range(self) -> tuple[Float64Array, Float64Array]:
        """By slot. The margin is half the rows' range, or for a constant its own size. Unknown codes are below it."""
        layout = self._encoder.layout
        scaling = self._model.fit.scaling
        statistics = self._statistics
        unit = scaling.statistics.unit
        margin = (statistics.maximum - statistics.minimum) / 2
        margin = np.where(margin > 0, margin, np.maximum(np.abs(statistics.minimum) * (unit == 1), unit))
        if scaling.metric == "cosine":  # only the direction counts
            margin += np.inf
        for column in layout.get_columns("vector"):
            margin[column.slots] = np.inf
        if scaling.geo:
            margin[scaling.geo.slots[1]] = np.inf  # longitudes wrap around
        minimum = np.zeros(layout.width)
        maximum = np.full(layout.width, np.inf)
        minimum[: len(unit)] = np.fmax(statistics.minimum - margin, -scaling.max_magnitudes)
        maximum[: len(unit)] = np.fmin(statistics.maximum + margin, scaling.max_magnitudes)
        return minimum, maximum

    @cached_property
    def _missing_codes(self) -> Float64Array | None:
        """By slot, the code of the missing category, or NaN if it has none. None if no slot has one."""
        codes = np.full(self._encoder.layout.width, np.nan)
        for codec in self._category_codecs:
            if (code := codec.vocabulary.get_code(None)) >= 0:
                codes[codec.start] = code
        return None if np.isnan(codes).all() else codes

    @cached_property
    def _used_code_masks(self) -> dict[int, NDArray[np.bool_]]:
        """Which codes some row has, for each slot with a code that only updated or deleted rows had."""
        masks = {}
        for codec in self._category_codecs:
            counts: Int64Array = self._statistics.get_category_counts(codec.start)
            if np.count_nonzero(counts) < len(codec.vocabulary):
                masks[codec.start] = np.pad(counts > 0, (0, len(codec.vocabulary) - len(counts)))
        return masks


class WarningFormatter:
    """Writes the warning messages for one request's queries."""

    def __init__(self, model: FittedModel, statistics: RowStatistics, queries: Queries) -> None:
        self._encoder = model.encoder
        self._statistics = statistics
        self._queries = queries
        self._suggestions: dict[tuple[str, str], str] = {}
        self._candidates_by_column: dict[str, list[str]] = {}

    def format_warnings(self, query: int, flags: int, value_flags: FlagArray | None) -> list[Diagnostic]:
        """Return the warnings of the query at an index, given its flags and its row of `ValueChecker.flag_values`."""
        warnings = [Diagnostic(WARNING_CODES[flag], text) for flag, text in _FIXED_MESSAGES.items() if flags & flag]
        if value_flags is None:
            return warnings
        if flags & MISSING_VALUE:
            names = format_values([codec.name for codec in self._find_codecs(value_flags, MISSING_VALUE)])
            message = f"No value for {names}. A missing value is nearest to rows in which it is missing too."
            warnings.append(Diagnostic(WARNING_CODES[MISSING_VALUE], message))
        for flag, describe in ((UNKNOWN_CATEGORY, self._describe_unknown), (OUT_OF_RANGE, self._describe_out_of_range)):
            if flags & flag:
                codecs = self._find_codecs(value_flags, flag)[:MAX_WARNED_COLUMN_COUNT]
                warnings += [Diagnostic(WARNING_CODES[flag], describe(query, codec)) for codec in codecs]
        return warnings

    def _find_codecs(self, value_flags: FlagArray, flag: int) -> list[ColumnCodec]:
        layout = self._encoder.layout
        codecs = self._encoder.codecs
        slots = np.flatnonzero(value_flags[: layout.width] == flag)
        found = [codecs[index] for index in dict.fromkeys(layout.column_index_by_slot[slots].tolist())]
        if len(value_flags) > layout.width:
            text_codecs = (codec for codec in codecs if codec.storage == "text")
            found += [codec for codec in text_codecs if value_flags[layout.width + codec.start] == flag]
        return found

    def _describe_unknown(self, query: int, codec: ColumnCodec) -> str:
        assert isinstance(codec, CategoryCodec)
        text = self._queries.unknown_categories.get((query, codec.start))
        if text is None:
            code = int(self._queries.features.values[query, codec.start])
            text = str(codec.vocabulary.get_value(code)) if code >= 0 else "this value"
        hint = self._get_suggestion(codec, text)
        return f"No row has {format_value(text)} in column {format_value(codec.name)}, so it matches none.{hint}"

    def _get_suggestion(self, codec: CategoryCodec, text: str) -> str:
        key = codec.name, text
        if key not in self._suggestions and len(self._suggestions) < MAX_SUGGESTION_COUNT:
            if codec.name not in self._candidates_by_column:
                candidates = codec.list_used_values(self._statistics, MAX_SUGGESTION_CANDIDATE_COUNT)
                self._candidates_by_column[codec.name] = candidates
            candidates = self._candidates_by_column[codec.name]
            listing = "Known values" if len(candidates) < MAX_SUGGESTION_CANDIDATE_COUNT else "The most frequent values"
            self._suggestions[key] = format_suggestion(text, candidates) or f" {listing}: {format_values(candidates)}."
        return self._suggestions.get(key, "")

    def _describe_out_of_range(self, query: int, codec: ColumnCodec) -> str:
        def format_slot(values: np.ndarray) -> str:
            formatted = codec.format_number(float(values[codec.start]))
            return formatted if isinstance(formatted, str) else f"{formatted:.6g}"

        value = format_slot(self._queries.features.values[query])
        row_range = f"{format_slot(self._statistics.minimum)} to {format_slot(self._statistics.maximum)}"
        return f"{format_value(codec.name)} is {value}, far outside the rows' {row_range}. Check its unit."
