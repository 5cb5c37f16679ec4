"""A validated filter. It needs no encoder to be evaluated, so it can be sent to a shard."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from app.core.arrays import Float64Array
from app.core.errors import InvalidInputError
from app.core.messages import format_value
from app.core.schema import Column
from app.core.values import parse_value

type Operator = Literal["eq", "ne", "in", "not_in", "lt", "lte", "gt", "gte"]
type Operand = float | str | None

MISSING_KEY = -np.inf  # below every value, so that one range test covers missing values too
UNMATCHED_KEY = np.inf  # of an operand that no row has


@dataclass(frozen=True)
class ColumnReference:
    """Where a column is stored, and how its values become the float keys that conditions compare.

    Attributes:
        source: The field of a `RowBatch` that holds the column, at `index`.
        parse_as: For a column of strings that is ordered, the type to parse its values as.
        key_by_code: For a category that is ordered, the parsed value of each code.
    """

    column: Column
    source: Literal["values", "labels", "texts", "ignored"]
    index: int
    parse_as: Literal["number", "date"] | None = None
    key_by_code: Float64Array | None = field(default=None, compare=False)

    def parse_key(self, value: Operand) -> float:
        """Return the key of one of the column's strings, or of an operand, under `parse_as`."""
        assert self.parse_as
        parsed = parse_value(value, replace(self.column, role="feature", type=self.parse_as))
        return parsed if isinstance(parsed, float) else MISSING_KEY

    def parse_stored_keys(self, values: list[str | None]) -> Float64Array:
        try:
            return np.array([self.parse_key(value) for value in values], np.float64)
        except InvalidInputError as error:
            prefix = f"'filter' cannot order the rows by {format_value(self.column.name)}"
            raise make_filter_error(f"{prefix}. {error.message}", self.column.name) from None


@dataclass(frozen=True)
class Condition:
    """A test of one column.

    Attributes:
        operands: The members for `in` and `not_in`, one per query in a per-query condition, and otherwise one.
            A string is compared as text. A category is given by its code, and None is the missing value.
    """

    reference: ColumnReference
    operator: Operator
    operands: tuple[Operand, ...]


@dataclass(frozen=True)
class RadiusCondition:
    """Keeps the rows within `max_km` of each query.

    Attributes:
        slots: Those of the latitude and the longitude.
        query_degrees: Shape (query_count, 2).
    """

    slots: tuple[int, int]
    query_degrees: Float64Array
    max_km: float


@dataclass(frozen=True)
class ResolvedFilter:
    """All the restrictions on the rows that one batch of queries may find."""

    conditions: tuple[Condition, ...] = ()
    query_conditions: tuple[Condition, ...] = ()
    excluded_ids: tuple[int, ...] = ()
    radius: RadiusCondition | None = None

    def slice_queries(self, queries: slice) -> ResolvedFilter:
        conditions = tuple(replace(each, operands=each.operands[queries]) for each in self.query_conditions)
        radius = self.radius and replace(self.radius, query_degrees=self.radius.query_degrees[queries])
        return replace(self, query_conditions=conditions, radius=radius)


def make_filter_error(message: str, column_name: str | None = None) -> InvalidInputError:
    location = {} if column_name is None else {"column": column_name.encode(errors="replace").decode()}
    return InvalidInputError("bad_filter", message, field="filter", **location)
