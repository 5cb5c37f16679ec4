"""Recognizes columns of numbers, and determines their decimal separator and unit."""

from collections import Counter

from app.core.errors import InvalidInputError
from app.core.messages import format_value, format_values
from app.core.number_parsing import (
    AMBIGUOUS_NUMBER_PATTERN,
    PERCENT_UNIT,
    PLAIN_NUMBER_PATTERN,
    TIME_UNIT,
    get_unit_key,
    has_magnitude,
    is_number,
    is_number_format,
    parse_magnitude,
    parse_number,
    split_quantity,
)
from app.core.schema import Column, DecimalSeparator, Role
from app.core.values import make_ambiguous_number_error, make_value_error
from app.tables.arrays import to_text
from app.tables.conventions import choose_decimal, count_decimal_evidence
from app.tables.inference_context import InferenceContext, Remedy, TypedColumn
from app.tables.raw_column import SAMPLE_SIZE, RawColumn

MAX_LETTER_CODE_VALUES = 4  # 3G, 4G and 5G are categories

_ORDINAL_SUFFIXES = frozenset({"st", "nd", "rd", "th"})
# Only these make a mixture an error. Other differing suffixes are those of codes, such as the seats 12A and 14C.
_MEASUREMENT_UNITS = frozenset(
    [
        "mg",
        "g",
        "kg",
        "t",
        "lb",
        "oz",
        "mm",
        "cm",
        "m",
        "km",
        "in",
        "ft",
        "mi",
        "ml",
        "cl",
        "l",
        "gal",
        "ms",
        "s",
        "sec",
        "min",
        "h",
        "hr",
        "hour",
        "day",
        "week",
        "month",
        "year",
        "kb",
        "mb",
        "gb",
        "tb",
        "°c",
        "°f",
        "w",
        "kw",
        "mph",
        "km/h",
        "m2",
        "sqft",
    ]
)


def count_units(raw: RawColumn) -> Counter[str]:
    """Count the sampled rows by unit, under the first spelling of each. A number without a unit is not counted."""
    counts = Counter[str]()
    unit_by_key: dict[str, str] = {}
    for text, count in raw.sample.items():
        if not PLAIN_NUMBER_PATTERN.fullmatch(text):
            number, unit = split_quantity(text)
            if unit and parse_number(number, ".") is not None:
                counts[unit_by_key.setdefault(get_unit_key(unit), unit)] += count
    return counts


def is_number_column(raw: RawColumn) -> bool:
    """Return whether nearly all of the text column `raw` is numbers, times, or measurements with one unit."""
    if raw.matches_within_tolerance(is_number):
        return True
    if not raw.matches_within_tolerance(has_magnitude) or not (units := count_units(raw)):
        return False
    unit, count = units.most_common(1)[0]
    is_letter_code = _is_capital(unit) and len(raw.sample) <= MAX_LETTER_CODE_VALUES
    if unit in _ORDINAL_SUFFIXES or is_letter_code or 2 * count <= sum(raw.sample.values()):
        return False
    keys = ("", get_unit_key(unit))
    return raw.matches_within_tolerance(
        lambda text: has_magnitude(text) and get_unit_key(split_quantity(text).unit) in keys
    )


def check_mixed_units(raw: RawColumn, context: InferenceContext) -> None:
    """Report a column of measurements in several units: an error if its values vary, and a note if they repeat."""
    if not raw.matches_within_tolerance(has_magnitude):
        return
    units = list(count_units(raw))
    if len(units) < 2 or not all(get_unit_key(unit) in _MEASUREMENT_UNITS and not _is_capital(unit) for unit in units):
        return
    message = f"Column {format_value(raw.name)} mixes the units {format_values(units)}"
    if raw.is_mostly_distinct:
        message += ". Convert it to one unit, or name it in 'categories' or 'ignore'."
        error = InvalidInputError("bad_value", message, column=raw.name, field="categories")
        text = next(text for text in raw.sample if split_quantity(text).unit == units[1])
        raise context.locate(error, raw.find_row(text))
    context.add_note("mixed_units", f"{message}, so it is read as categories. To measure it, convert it to one unit.")


def _is_capital(unit: str) -> bool:
    return len(unit) == 1 and unit.isupper()


def infer_decimal(raw: RawColumn, context: InferenceContext) -> DecimalSeparator | None:
    """Return the decimal separator from the option, else from the column, else from the rest of the file."""
    if context.read_options.decimal or not raw.is_text:
        return context.read_options.decimal
    if not raw.has_match("[.,]"):
        return context.head_decimal
    sample = to_text(raw.values[:: 1 + len(raw.values) // SAMPLE_SIZE])
    return (
        choose_decimal(count_decimal_evidence(sample))
        or choose_decimal(count_decimal_evidence(to_text(raw.values)))
        or context.file_decimal
    )


def type_number_column(raw: RawColumn, role: Role, context: InferenceContext, remedy: Remedy | None) -> TypedColumn:
    """Parse `raw` as numbers.

    Args:
        remedy: Ends the error for an invalid cell. None means that the user asked for numbers, so that mixed
            currencies and percentages are accepted.
    """
    if not raw.is_text:
        decimal = context.head_decimal
        return context.parse(raw, Column(raw.name, role, "number", decimal=decimal, percent_as_fraction=True))
    decimal = infer_decimal(raw, context)
    row_count = sum(raw.sample.values())
    # A rare unit such as kg is a stray value, whereas spreadsheets often format only some cells as currency.
    units = [unit for unit, count in count_units(raw).most_common() if is_number_format(unit) or 2 * count > row_count]
    unit = units[0] if units else ""
    if remedy is None and len(units) > 1 and all(map(is_number_format, units)):
        message = (
            f"Column {format_value(raw.name)} mixes {format_values(units)}, which are compared without conversion."
        )
        context.add_note("mixed_units", message)
        unit = ""
    column = Column(raw.name, role, "number", decimal=decimal, unit=unit, percent_as_fraction=True)
    if decimal is None and context.delimiter == ";":  # such files usually have decimal commas
        for text in raw.sample:
            if AMBIGUOUS_NUMBER_PATTERN.fullmatch(split_quantity(text).number):
                raise context.locate(make_ambiguous_number_error(text, column), raw.find_row(text))
    if remedy is not None and unit == PERCENT_UNIT:
        _check_bare_percentages(raw, column, context)
    typed = context.parse(raw, column, remedy)
    if description := _describe_format(raw, column):
        context.add_note("number_format", f"In column {format_value(raw.name)}, {description}.")
    return typed


def _check_bare_percentages(raw: RawColumn, column: Column, context: InferenceContext) -> None:
    """Beside 10%, a bare 0.12 is 12%, but a bare 12 could be 12% or 1200%."""
    for text in raw.sample:
        if PERCENT_UNIT not in text and is_number(text) and abs(parse_magnitude(text, column.decimal) or 0) > 1:
            reason = "among percentages. Add its percent sign, or name the column in 'numbers' if 1 means 100%"
            raise context.locate(make_value_error(text, column, reason, field="numbers"), raw.find_row(text))


def _describe_format(raw: RawColumn, column: Column) -> str | None:
    if column.unit == PERCENT_UNIT:
        return "percentages are read as fractions, so that 10% is 0.1"
    if column.unit == TIME_UNIT:
        return "times are read as hours, so that 08:30 is 8.5"
    if column.unit:
        return f"values are read as numbers in the unit {format_value(column.unit)}"
    if column.decimal == "," and raw.has_match("[.,]"):
        return "a comma is read as the decimal separator, and a point as the thousands separator"
    if not all(map(PLAIN_NUMBER_PATTERN.fullmatch, raw.sample)):
        return "formatted numbers are read with a point as the decimal separator"
    return None
