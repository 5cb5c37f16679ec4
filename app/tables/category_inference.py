"""Types a column as categories: decides on case sensitivity and null tokens, and merges spellings."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import pyarrow.compute as pc

from app.core.messages import format_value
from app.core.scalars import NULL_TOKENS, WHITESPACE
from app.core.schema import Column
from app.core.values import get_category_key, is_null_category
from app.tables.column_parsing import parse_distinct_values
from app.tables.inference_context import InferenceContext, TypedColumn
from app.tables.raw_column import RawColumn, to_count_dict

_SHORT_CODE_PATTERN = re.compile(r".{1,2}|\d*\w\w?\d*|(?:(\w)\1)+")  # a, Aa, b12, AaBb
_SHORT_WORDS = frozenset({"no", "ok", "on", "ja", "si", "sí", "да"})
_TWO_LETTER_CODE_PATTERN = re.compile(r"[A-Z]{2}")
_REGIONS = frozenset(["EU", "AS", "AF", "SA", "OC", "EMEA", "APAC", "LATAM", "ASIA", "EUROPE", "AFRICA", "OCEANIA"])


def type_category_feature(raw: RawColumn, context: InferenceContext) -> TypedColumn:
    """Parse `raw` as a category feature."""
    literal_tokens: tuple[str, ...] = ()
    if raw.is_text and raw.find_tokens(["NA"]) and _is_na_a_code(raw, context):
        literal_tokens = ("NA",)
        message = f"In column {format_value(raw.name)}, 'NA' is read as a category. Empty the cell of a missing value."
        context.add_note("marker_is_category", message)
    return type_category_column(raw, Column(raw.name, "feature", "category", literal_tokens=literal_tokens), context)


def _is_na_a_code(raw: RawColumn, context: InferenceContext) -> bool:
    """NA is North America among regions, and Namibia among two-letter codes unless it also marks missing numbers."""
    if _REGIONS.intersection(map(str.upper, raw.sample)) and "north america" not in map(str.lower, raw.sample):
        return True
    are_codes = len(raw.sample) > 1 and all(map(_TWO_LETTER_CODE_PATTERN.fullmatch, raw.sample))
    return are_codes and "NA" not in context.get_numeric_null_tokens()


def type_category_column(raw: RawColumn, column: Column, context: InferenceContext) -> TypedColumn:
    """Parse `raw` as the category or class label `column`. Each category gets its most common spelling."""
    name = format_value(raw.name)
    counts = to_count_dict(raw.exclude_tokens([token for token in NULL_TOKENS if is_null_category(token, column)]))
    match_case = context.match_case
    if match_case is None and _is_case_significant(counts, column):
        match_case = True
        message = f"Column {name} has short codes that differ only in case, which are kept apart."
        context.add_note("case_matters", f"{message} Set 'match_case' to false to merge them.")
    column = replace(column, case_sensitive=bool(match_case))
    spelling_by_key: dict[str, str] = {}
    canonical_spellings = {
        text: spelling_by_key.setdefault(get_category_key(text, column), text)
        for text in sorted(counts, key=counts.__getitem__, reverse=True)
    }
    merged = next((text for text, spelling in canonical_spellings.items() if text != spelling), None)
    if merged is not None:
        message = f"In column {name}, values that differ only in case, spacing or a final point count as one"
        context.add_note("values_merged", f"{message}, as in {context.describe_row(raw.find_row(merged))}.")
    elif raw.is_text and len(pc.unique(raw.values).drop_null()) > len(raw.value_counts):
        message = f"In column {name}, values that differ only in the spaces around them count as one."
        context.add_note("values_merged", message)
    parsed = parse_distinct_values(
        raw.values, column, lambda text, _: canonical_spellings.get(str(text).strip(WHITESPACE))
    )
    return TypedColumn(column, parsed.values)


def _is_case_significant(texts: Iterable[str], column: Column) -> bool:
    """Return whether some values differ only in case, and all such values are short codes rather than words."""
    case_sensitive_column = replace(column, case_sensitive=True)
    spellings_by_key = defaultdict(set)
    for text in texts:
        key = get_category_key(text, case_sensitive_column)
        spellings_by_key[key.casefold()].add(key)
    collisions = [key for key, spellings in spellings_by_key.items() if len(spellings) > 1]
    return bool(collisions) and all(
        _SHORT_CODE_PATTERN.fullmatch(key) and key not in _SHORT_WORDS for key in collisions
    )
