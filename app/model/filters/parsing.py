"""Validates a request's `filter` against a schema. docs/comparables.md describes the language."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from app.core.errors import InvalidInputError
from app.core.messages import format_suggestion, format_value, format_values
from app.core.schema import Column
from app.core.values import parse_value
from app.model.encoder import FeatureEncoder
from app.model.filters.conditions import (
    MISSING_KEY,
    UNMATCHED_KEY,
    ColumnReference,
    Condition,
    Operand,
    Operator,
    ResolvedFilter,
    make_filter_error,
)

ORDERING_OPERATORS = ("lt", "lte", "gt", "gte")
MEMBERSHIP_OPERATORS = ("in", "not_in")
OPERATORS = ("eq", "ne", *MEMBERSHIP_OPERATORS, *ORDERING_OPERATORS)
MAX_CONDITION_COUNT = 64
MAX_OPERAND_COUNT = 10_000


def list_query_columns(conditions: Mapping[str, Any] | None) -> list[str]:
    """Return the columns that a filter reads from each query, with `{"query": COLUMN}`."""
    operands = (operand for _, _, operand in _iterate_conditions(conditions or {}))
    return list(dict.fromkeys(name for operand in operands if (name := _get_query_column(operand)) is not None))


def _iterate_conditions(conditions: Mapping[str, Any]) -> Iterator[tuple[str, Operator, Any]]:
    """Yield the column name, operator and operand of each condition, after checking the filter's shape and size."""
    condition_count = 0
    operand_count = 0
    for name, tests in conditions.items():
        if not isinstance(tests, dict) or tests.keys() == {"query"}:
            tests = {"eq": tests}
        if not tests:
            raise make_filter_error(f"'filter' has no condition for {format_value(name)}.", name)
        for operator, operand in tests.items():
            condition_count += 1
            operand_count += len(operand) if isinstance(operand, list) else 1
            if condition_count > MAX_CONDITION_COUNT or operand_count > MAX_OPERAND_COUNT:
                limits = f"{MAX_CONDITION_COUNT} conditions and {MAX_OPERAND_COUNT:,} values"
                raise make_filter_error(f"'filter' is over the limit of {limits}.")
            prefix = f"'filter' has the operator {format_value(operator)} for {format_value(name)}"
            if operator not in OPERATORS:
                raise make_filter_error(f"{prefix}. The operators are {', '.join(OPERATORS)}.", name)
            if isinstance(operand, list) != (operator in MEMBERSHIP_OPERATORS):
                raise make_filter_error(f"{prefix}, but only 'in' and 'not_in' take a list, and they need one.", name)
            yield name, cast(Operator, operator), operand


def _get_query_column(operand: object) -> str | None:
    if not isinstance(operand, dict):
        return None
    if operand.keys() != {"query"} or not isinstance(operand["query"], str):
        raise make_filter_error(f"'filter' has {format_value(operand)}. Give a value, or {{\"query\": COLUMN}}.")
    return operand["query"]


class FilterParser:
    """Resolves filters against one encoder."""

    def __init__(self, encoder: FeatureEncoder) -> None:
        self._encoder = encoder
        self._ordered_references: dict[ColumnReference, ColumnReference] = {}

    def get_column(self, name: str) -> Column:
        """Return a column that a filter may use."""
        columns = self._encoder.column_by_name
        if name not in columns:
            hint = format_suggestion(name, columns) or f" The columns are {format_values(list(columns))}."
            raise make_filter_error(f"'filter' names {format_value(name)}, which the model lacks.{hint}", name)
        if columns[name].type == "vector":
            raise make_filter_error(f"'filter' names {format_value(name)}, but vectors cannot be compared.", name)
        return columns[name]

    def get_reference(self, name: str) -> ColumnReference:
        column = self.get_column(name)
        if column.role == "label":
            return ColumnReference(column, "labels", 0)
        if column.role == "ignored":
            return ColumnReference(column, "ignored", self._encoder.ignored_index_by_name[name])
        codec = self._encoder.codec_by_name[name]
        return ColumnReference(column, "texts" if codec.storage == "text" else "values", codec.start)

    def parse(
        self, conditions: Mapping[str, Any] | None, query_values: Mapping[str, Sequence[Operand]] | None = None
    ) -> ResolvedFilter:
        """Resolve a filter.

        Args:
            query_values: For each of `list_query_columns(conditions)`, the parsed value of every query.
                None if there are no queries.
        """
        fixed_conditions = []
        query_conditions = []
        for name, operator, operand in _iterate_conditions(conditions or {}):
            reference = self.get_reference(name)
            query_column = _get_query_column(operand)
            if query_column is None:
                values = operand if isinstance(operand, list) else [operand]
                fixed_conditions.append(self._build_condition(reference, operator, values, None))
            elif query_values is None:
                raise make_filter_error("'filter' refers to a query point, but this request has none.", name)
            else:
                source = self.get_column(query_column)
                query_conditions.append(self._build_condition(reference, operator, query_values[query_column], source))
        return ResolvedFilter(tuple(fixed_conditions), tuple(query_conditions))

    def _build_condition(
        self, reference: ColumnReference, operator: Operator, values: Sequence[Any], source: Column | None
    ) -> Condition:
        """Convert JSON values, or the parsed values of the queries' column `source`, to operands."""
        column = reference.column
        source_is_date = source is not None and source.type == "date"
        if operator in ORDERING_OPERATORS and column.type in ("category", "text"):
            reference = self._get_ordered_reference(reference, is_date=source_is_date or _has_dates(reference, values))
        target_is_date = "date" in (column.type, reference.parse_as)
        if source_is_date and not target_is_date:
            raise make_filter_error(f"'filter' compares {format_value(column.name)} with a date.", column.name)
        if source_is_date:
            return Condition(reference, operator, tuple(values))
        try:
            return Condition(reference, operator, tuple(self._encode_operand(reference, value) for value in values))
        except InvalidInputError as error:
            raise make_filter_error(f"In 'filter': {error.message}", column.name) from None

    def _encode_operand(self, reference: ColumnReference, value: Any) -> Operand:
        if reference.parse_as:
            return reference.parse_key(value)
        parsed = cast(Operand, parse_value(value, reference.column))
        vocabulary = self._encoder.vocabularies.get(reference.column.name)
        if vocabulary is None:
            return parsed
        code = vocabulary.get_code(cast(str | None, parsed))
        return float(code) if code >= 0 else MISSING_KEY if parsed is None else UNMATCHED_KEY

    def _get_ordered_reference(self, reference: ColumnReference, *, is_date: bool) -> ColumnReference:
        reference = replace(reference, parse_as="date" if is_date else "number")
        vocabulary = self._encoder.vocabularies.get(reference.column.name)
        if vocabulary is None:
            return reference
        if reference not in self._ordered_references:
            key_by_code = reference.parse_stored_keys(list(vocabulary.values))
            self._ordered_references[reference] = replace(reference, key_by_code=key_by_code)
        return self._ordered_references[reference]


def _has_dates(reference: ColumnReference, values: Sequence[Any]) -> bool:
    """Whether the first operand that is not missing is a date."""
    first_value = next((value for value in values if value is not None), None)
    try:
        replace(reference, parse_as="number").parse_key(first_value)
    except InvalidInputError:
        return True
    return False
