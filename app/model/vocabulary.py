"""The integer code of each value of a category column."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property

import pyarrow as pa

from app.core.schema import Column
from app.core.values import get_category_key

UNKNOWN_CODE = -1  # of a value that the vocabulary lacks
UNSEEN_MISSING_CODE = -2  # of a missing value, if the vocabulary lacks that
ERASED_VALUE = ""  # replaces a purged value and keeps its code; no real category is empty
MIN_MERGE_SIZE = 64


class _Block:
    """Values with consecutive codes."""

    def __init__(self, column: Column, values: tuple[str | None, ...], first_code: int) -> None:
        self.column = column
        self.values = values
        self.first_code = first_code

    @cached_property
    def code_by_key(self) -> dict[str | None, int]:
        entries = enumerate(self.values, self.first_code)
        return {_get_key(value, self.column): code for code, value in entries if value != ERASED_VALUE}


class Vocabulary:
    """An immutable list of values, in which None is the missing value. Codes never change.

    Versions share a large base block, so that adding a value does not copy or hash the others.
    """

    def __init__(self, base: _Block, recent: _Block) -> None:
        self._base = base
        self._recent = recent
        self._column = base.column

    @classmethod
    def from_values(cls, column: Column, values: Iterable[str | None]) -> Vocabulary:
        base = _Block(column, tuple(values), 0)
        return cls(base, _Block(column, (), len(base.values)))

    def __len__(self) -> int:
        return self._recent.first_code + len(self._recent.values)

    @property
    def values(self) -> tuple[str | None, ...]:
        return self._base.values + self._recent.values

    @property
    def has_duplicates(self) -> bool:
        codes = self._base.code_by_key | self._recent.code_by_key
        return len(codes) + self.values.count(ERASED_VALUE) != len(self)

    @cached_property
    def arrow_values(self) -> pa.Array:
        return pa.array(self.values, pa.string())

    def get_value(self, code: int) -> str | None:
        offset = code - self._recent.first_code
        return self._base.values[code] if offset < 0 else self._recent.values[offset]

    def get_code(self, value: str | None) -> int:
        """Return the code of any spelling of `value`, or a negative code if it is absent."""
        key = _get_key(value, self._column)
        code = self._base.code_by_key.get(key)
        if code is None:
            return self._recent.code_by_key.get(key, UNSEEN_MISSING_CODE if value is None else UNKNOWN_CODE)
        return code

    def find_new_values(self, values: Iterable[str | None]) -> list[str | None]:
        """Return the first spelling of each absent value."""
        value_by_key: dict[str | None, str | None] = {}
        for value in values:
            if self.get_code(value) < 0:
                value_by_key.setdefault(_get_key(value, self._column), value)
        return list(value_by_key.values())

    def append(self, new_values: Sequence[str | None]) -> Vocabulary:
        """Return a copy in which `new_values` have the next codes."""
        recent_values = (*self._recent.values, *new_values)
        if len(recent_values) > MIN_MERGE_SIZE + math.isqrt(len(self)):
            return Vocabulary.from_values(self._column, self._base.values + recent_values)
        return Vocabulary(self._base, _Block(self._column, recent_values, self._recent.first_code))

    def erase(self, codes: Iterable[int]) -> Vocabulary:
        """Return a copy without the values of `codes`. The other values keep their codes."""
        values = list(self.values)
        for code in codes:
            values[code] = ERASED_VALUE
        return Vocabulary.from_values(self._column, values)


def _get_key(value: str | None, column: Column) -> str | None:
    return None if value is None else get_category_key(value, column)
