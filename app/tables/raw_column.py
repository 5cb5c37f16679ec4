"""A whole column before its type is known, with the statistics that inference uses."""

from collections.abc import Callable, Collection
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from app.core.scalars import NULL_TOKENS, NUMERIC_NULL_TOKENS
from app.tables.arrays import is_list_type, is_numeric_type, trim_text

MAX_UNPARSABLE_FRACTION = 0.05
MIN_DISTINCT_VALUES_FOR_OUTLIER = 5
MIN_ROWS_FOR_CARDINALITY = 20
SAMPLE_SIZE = 2000


class RawColumn:
    """The values of one column.

    Args:
        values: Strings as written; floats; or lists of numbers, which may be chunked.
    """

    def __init__(self, name: str, values: pa.Array) -> None:
        self.name = name
        self.values = values
        self.is_numeric = is_numeric_type(values.type)
        self.is_list = is_list_type(values.type)
        self.is_text = not self.is_numeric and not self.is_list

    @cached_property
    def value_counts(self) -> pa.StructArray:
        """The fields `values` and `counts` for each distinct trimmed text, in order of first occurrence."""
        return pc.value_counts(trim_text(self.values))

    @cached_property
    def sample(self) -> dict[str, int]:
        """The counts of at most `SAMPLE_SIZE` evenly spaced distinct values, without null tokens."""
        value_counts = self.exclude_tokens(NUMERIC_NULL_TOKENS)
        return to_count_dict(value_counts[:: 1 + len(value_counts) // SAMPLE_SIZE])

    @cached_property
    def present_count(self) -> int:
        """The number of values that are not missing."""
        if not self.is_text:
            return int(len(self.values) - self.values.null_count)
        return int(pc.sum(self.exclude_tokens(NULL_TOKENS).field("counts")).as_py() or 0)

    @cached_property
    def distinct_count(self) -> int:
        """The number of distinct values that are not missing, ignoring case."""
        return len(pc.unique(pc.utf8_lower(self.exclude_tokens(NULL_TOKENS).field("values"))))

    @property
    def is_mostly_distinct(self) -> bool:
        return 2 * self.distinct_count > self.present_count

    @property
    def has_high_cardinality(self) -> bool:
        """Whether the column is mostly distinct, and long enough for that to rule out categories."""
        return self.present_count >= MIN_ROWS_FOR_CARDINALITY and self.is_mostly_distinct

    def exclude_tokens(self, tokens: Collection[str]) -> pa.StructArray:
        """Return `value_counts` without `tokens`."""
        is_token = pc.is_in(self.value_counts.field("values"), pa.array(list(tokens), pa.string()))
        return self.value_counts.filter(pc.invert(is_token))

    def find_tokens(self, tokens: Collection[str]) -> set[str]:
        """Return those of `tokens` that occur in the column."""
        values = self.value_counts.field("values")
        return set(values.filter(pc.is_in(values, pa.array(list(tokens), pa.string()))).to_pylist())

    def find_row(self, text: str) -> int:
        """Return the index of the first row whose trimmed value is `text`."""
        return int(pc.index(trim_text(self.values), text).as_py())

    def has_match(self, pattern: str) -> bool:
        """Return whether any trimmed value matches the RE2 `pattern`."""
        return bool(pc.any(pc.match_substring_regex(self.value_counts.field("values"), pattern)).as_py())

    def get_fraction(self, predicate: Callable[[str], object]) -> float:
        """Return the fraction of the sampled rows that satisfy `predicate`."""
        return sum(count for text, count in self.sample.items() if predicate(text)) / max(1, sum(self.sample.values()))

    def matches_within_tolerance(self, predicate: Callable[[str], object]) -> bool:
        """Return whether nearly all sampled rows satisfy `predicate`. One outlier among varied values is tolerated."""
        max_failure_count = MAX_UNPARSABLE_FRACTION * sum(self.sample.values())
        if len(self.sample) >= MIN_DISTINCT_VALUES_FOR_OUTLIER:
            max_failure_count = max(max_failure_count, 1)
        failure_count = 0
        for text, count in self.sample.items():
            if not predicate(text):
                failure_count += count
                if failure_count > max_failure_count:
                    return False
        return bool(self.sample)


def to_count_dict(value_counts: pa.StructArray) -> dict[str, int]:
    """Convert the result of `pyarrow.compute.value_counts` to a dictionary."""
    return dict(zip(value_counts.field("values").to_pylist(), value_counts.field("counts").to_pylist(), strict=True))
