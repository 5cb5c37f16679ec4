"""Infers the type of a feature or an ignored column from its values."""

import re
from collections import Counter
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from app.core.date_parsing import is_date, parse_serial_date
from app.core.messages import format_value
from app.core.number_parsing import is_number
from app.core.schema import Column, DateOrder
from app.core.values import split_vector_text
from app.tables.arrays import contains_pattern, is_round_trip_safe, to_text
from app.tables.category_inference import type_category_feature
from app.tables.column_names import is_person_name, is_prose_name
from app.tables.conventions import choose_date_order, count_date_evidence, has_ambiguous_date
from app.tables.inference_context import InferenceContext, Remedy, TypedColumn
from app.tables.number_inference import check_mixed_units, infer_decimal, is_number_column, type_number_column
from app.tables.raw_column import MIN_ROWS_FOR_CARDINALITY, SAMPLE_SIZE, RawColumn

MAX_MISSING_VALUE_WORDS = 3
MIN_PHRASE_WORDS = 1.5
MIN_TITLE_WORDS = 3
MIN_SENTENCE_WORDS = 5
MIN_DISTINCT_REPEATED_TITLES = 200
WORD_SAMPLE_LENGTH = 400

CATEGORIES_REMEDY = Remedy("To read the column as categories, name it in 'categories'.", "categories")
_VECTOR_REMEDY = Remedy("If the column does not hold vectors, name it in 'ignore' or 'categories'.", "ignore")
_ZERO_PADDED_CODE_PATTERN = r"^0\d{2,}$"  # 01 to 12 are more often months or hours
_UNSPACED_SCRIPTS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"  # Thai to Chinese
_WORD_PATTERN = re.compile(rf"[{_UNSPACED_SCRIPTS}]{{1,2}}|[^\W\d_{_UNSPACED_SCRIPTS}][^\s{_UNSPACED_SCRIPTS}]*")


def infer_feature(raw: RawColumn, context: InferenceContext, *, is_only_feature: bool = False) -> TypedColumn | None:
    """Infer the type of `raw` and parse it. Return None for names or codes that are too varied to be categories."""
    if raw.is_numeric:
        return type_number_column(raw, "feature", context, CATEGORIES_REMEDY)
    if is_vector_column(raw):
        return type_vector_column(raw, context)
    if is_date_column(raw):
        return _type_date_column(raw, context)
    is_zero_padded = raw.matches_within_tolerance(str.isdigit) and raw.has_match(_ZERO_PADDED_CODE_PATTERN)
    if not is_zero_padded and is_number_column(raw):
        return type_number_column(raw, "feature", context, CATEGORIES_REMEDY)
    if is_prose_column(raw, is_only_feature=is_only_feature):
        return type_text_column(raw, context)
    check_mixed_units(raw, context)
    words = [text for text in raw.sample if not is_number(text)]
    is_mixed = bool(words) and not is_zero_padded and raw.get_fraction(is_number) > 0.5
    if raw.has_high_cardinality and not is_only_feature:
        # Measurements with a word such as "unknown" for missing values raise an error, rather than being ignored.
        is_measurement = is_mixed and len(words) <= MAX_MISSING_VALUE_WORDS
        return type_number_column(raw, "feature", context, CATEGORIES_REMEDY) if is_measurement else None
    name = format_value(raw.name)
    if is_zero_padded:
        message = f"Column {name} has leading zeros, like a code, so it is read as categories."
        context.add_note("zero_padded", f"{message} To measure it, name it in 'numbers'.")
    elif is_mixed:
        message = f"Column {name} mixes numbers with words, as in {context.describe_row(raw.find_row(words[0]))}"
        context.add_note(
            "mixed_column", f"{message}, so it is read as categories. To measure it, name it in 'numbers'."
        )
    return type_category_feature(raw, context)


def type_ignored_column(raw: RawColumn, context: InferenceContext, *, is_key: bool = False) -> TypedColumn:
    """Store `raw` as numbers if that is lossless, and otherwise as text. The keys 1.1 and 1.10 need text."""
    if raw.is_numeric and not is_key:
        typed = context.parse(raw, Column(raw.name, "feature", "number"))
        return TypedColumn(Column(raw.name, "ignored", "number"), typed.values)
    text = RawColumn(raw.name, to_text(raw.values)) if not raw.is_text else raw
    has_values = contains_pattern(text.values, ".")
    if has_values and is_round_trip_safe(text.values) and not (is_key and contains_pattern(text.values, "[.e]")):
        numbers = context.parse(text, Column(raw.name, "feature", "number")).values
        return TypedColumn(Column(raw.name, "ignored", "number"), numbers)
    column = Column(raw.name, "ignored", "text")
    # A filter parses these cells to compare them.
    sample = RawColumn(raw.name, text.values[:: 1 + len(text.values) // SAMPLE_SIZE])
    if is_date_column(sample):
        column = replace(column, date_order=_infer_date_order(text, context))
    elif sample.matches_within_tolerance(is_number):
        column = replace(column, decimal=infer_decimal(text, context), percent_as_fraction=True)
    return context.parse(text, column)


def type_text_column(raw: RawColumn, context: InferenceContext) -> TypedColumn:
    """Parse `raw` as a text feature."""
    return context.parse(raw, Column(raw.name, "feature", "text"))


def is_prose_column(raw: RawColumn, *, is_only_feature: bool = False) -> bool:
    """Return whether the text column `raw` has phrases or sentences. The model validates whether they help."""
    if not raw.sample or (is_person_name(raw.name) and not is_only_feature):
        return False
    word_count = sum(len(_WORD_PATTERN.findall(text[:WORD_SAMPLE_LENGTH])) for text in raw.sample) / len(raw.sample)
    is_expected = is_only_feature or is_prose_name(raw.name)
    if word_count >= MIN_SENTENCE_WORDS:
        return is_expected or raw.is_mostly_distinct or raw.distinct_count >= MIN_ROWS_FOR_CARDINALITY
    if word_count >= MIN_TITLE_WORDS and (is_expected or raw.distinct_count >= MIN_DISTINCT_REPEATED_TITLES):
        return raw.is_mostly_distinct or raw.distinct_count >= MIN_ROWS_FOR_CARDINALITY
    return raw.has_high_cardinality and word_count >= (MIN_PHRASE_WORDS if is_expected else MIN_TITLE_WORDS)


def is_vector_column(raw: RawColumn) -> bool:
    """Return whether `raw` has lists of numbers, typed or written like "[0.1, 0.2]"."""
    if raw.is_list:
        return True
    return raw.is_text and raw.get_fraction(split_vector_text) > 0.5


def type_vector_column(raw: RawColumn, context: InferenceContext) -> TypedColumn:
    """Parse `raw` as vectors of its most common length."""
    length_counts = Counter[int]()
    if raw.is_list:
        for entry in pc.value_counts(pc.list_value_length(raw.values).fill_null(0)).to_pylist():
            length_counts[entry["values"]] = entry["counts"]
    else:
        for text, count in raw.sample.items():
            length_counts[len(split_vector_text(text) or ())] += count
    del length_counts[0]
    if not length_counts:
        return TypedColumn(Column(raw.name, "feature", "number"), pa.nulls(len(raw.values), pa.float64()))
    vector_length = length_counts.most_common(1)[0][0]
    return context.parse(raw, Column(raw.name, "feature", "vector", vector_length=vector_length), _VECTOR_REMEDY)


def is_date_column(raw: RawColumn) -> bool:
    """Return whether the text column `raw` has dates, some of which may be a spreadsheet's serial numbers."""
    return raw.matches_within_tolerance(lambda text: parse_serial_date(text) is not None or is_date(text)) and any(
        map(is_date, raw.sample)
    )


def _infer_date_order(raw: RawColumn, context: InferenceContext) -> DateOrder | None:
    values = raw.value_counts.field("values")
    order = context.read_options.date_order or choose_date_order(count_date_evidence(values))
    return order or (context.file_date_order if has_ambiguous_date(values) else None)


def _type_date_column(raw: RawColumn, context: InferenceContext) -> TypedColumn:
    name = format_value(raw.name)
    order = _infer_date_order(raw, context)
    if order and not context.read_options.date_order:
        context.add_note(
            "date_order", f"Dates in column {name} are read with the {'day' if order == 'dmy' else 'month'} first."
        )
    if any(parse_serial_date(text) is not None for text in raw.sample):
        message = f"Column {name} mixes dates with numbers, which are read as a spreadsheet's serial numbers of dates."
        context.add_note("serial_dates", message)
    return context.parse(raw, Column(raw.name, "feature", "date", date_order=order), CATEGORIES_REMEDY)
