"""Parses numbers with digit grouping, either decimal separator, a currency or a unit."""

import re
from decimal import Decimal
from typing import NamedTuple

from app.core.scalars import normalize_text
from app.core.schema import DecimalSeparator

PERCENT_UNIT = "%"
TIME_UNIT = "hh:mm"  # a time of day or a duration, whose value is in hours

PLAIN_NUMBER_PATTERN = re.compile(r"[+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?|inf|infinity)", re.I | re.ASCII)
AMBIGUOUS_NUMBER_PATTERN = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED_NUMBER_PATTERNS = {
    ".": re.compile(r"[+-]?(?:[1-9]\d{0,2}(?:,\d\d)*(?:[, '’]\d{3})+|\d*)(?:\.\d+)?"),
    ",": re.compile(r"[+-]?(?:[1-9]\d{0,2}(?:[. '’]\d{3})+|\d*)(?:,\d+)?(?:[eE][+-]?\d+)?"),
}
_UNGROUPING_TABLES = {".": str.maketrans("", "", ", '’"), ",": str.maketrans(",", ".", ". '’")}

_SYMBOL_BY_CURRENCY = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "CNY": "¥", "RMB": "¥", "INR": "₹"}
_OTHER_CURRENCIES = "AUD|BRL|CAD|CHF|CZK|DKK|HKD|HUF|ILS|KRW|MXN|NOK|NZD|PLN|RUB|SEK|SGD|TRY|TWD|ZAR"
_CURRENCY_CODE = "|".join([*map(re.escape, _SYMBOL_BY_CURRENCY), _OTHER_CURRENCIES])
_CURRENCY_PATTERN = re.compile(rf"[A-Z]{{0,2}}\$|[£¥฿\u20a0-\u20c0]|{_CURRENCY_CODE}")
_PREFIX_PATTERN = re.compile(rf"(?P<sign>[+(-]?)(?P<unit>{_CURRENCY_PATTERN.pattern}|%) ?(?P<number>[-+(\d.,].*)")
# A unit such as kg, °C, m2, km/h or sq ft.
_UNIT = r"(?:°|[^\W\d_])[^\W\d_]{0,11}[23]?(?:[/ ][^\W\d_]{1,6}[23]?)?\.?"
_SUFFIX_PATTERN = re.compile(
    rf"(?P<number>[-+(\d.,'’ ]{{0,40}}\d[-)]?) ?(?P<unit>{_CURRENCY_PATTERN.pattern}|%|{_UNIT})(?P<bracket>\)?)"
)
_TIME_PATTERN = re.compile(r"(\d{1,4}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?(?: ?([ap])\.?m\.?)?", re.I | re.ASCII)


class Quantity(NamedTuple):
    """The text of a number, with any minus sign in front, and its normalized unit or ""."""

    number: str
    unit: str


def split_quantity(text: str) -> Quantity:
    """Separate the number in `text` from its unit. The number is not validated."""
    text = normalize_text(text).replace("−", "-").replace("–", "-")
    unit = ""
    if match := _TIME_PATTERN.fullmatch(text):
        return Quantity(f"{_compute_hours(*match.groups()):.17e}", TIME_UNIT)
    if match := _PREFIX_PATTERN.fullmatch(text):
        text = match["sign"] + match["number"]
        unit = match["unit"]
    elif match := _SUFFIX_PATTERN.fullmatch(text):
        text = match["number"] + match["bracket"]
        unit = match["unit"]
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    return Quantity(text, _SYMBOL_BY_CURRENCY.get(unit, unit))


def _compute_hours(hour: str, minute: str, second: str | None, meridiem: str | None) -> float:
    hours = int(hour)
    if meridiem:
        hours = hours % 12 + (12 if meridiem.lower() == "p" else 0)
    return hours + int(minute) / 60 + float(second or 0) / 3600


def get_unit_key(unit: str) -> str:
    """Return the form in which two spellings of a unit are equal, such as "Years" and "year"."""
    key = unit.casefold().removesuffix(".")
    return key.removesuffix("s") if len(key) > 2 and key.isalpha() else key


def is_currency(unit: str) -> bool:
    return _CURRENCY_PATTERN.fullmatch(unit) is not None


def is_number_format(unit: str) -> bool:
    """Return whether `unit` is absent, a currency or a percent sign: text with such a unit is never a code."""
    return unit in ("", PERCENT_UNIT) or is_currency(unit)


def parse_number(number: str, decimal: DecimalSeparator | None) -> float | None:
    """Parse `Quantity.number`, or return None if it is not a number.

    `decimal` affects only text that is valid with either separator. Without it, 1.234 is plain and 1,234 is None.
    """
    if AMBIGUOUS_NUMBER_PATTERN.fullmatch(number):
        if "," in number and decimal is None:
            return None
        return float(number.translate(_UNGROUPING_TABLES[decimal or "."]))
    if PLAIN_NUMBER_PATTERN.fullmatch(number):
        return float(number)
    for separator, pattern in _GROUPED_NUMBER_PATTERNS.items():
        if pattern.fullmatch(number):
            ungrouped = number.translate(_UNGROUPING_TABLES[separator])
            if PLAIN_NUMBER_PATTERN.fullmatch(ungrouped):
                return float(ungrouped)
    return None


def parse_magnitude(text: str, decimal: DecimalSeparator | None = ".") -> float | None:
    """Parse the number in `text`, discarding any unit. Return None if there is no number."""
    return parse_number(split_quantity(text).number, decimal)


def convert_percent_to_fraction(percent: float) -> float:
    """Divide by 100 in decimal arithmetic, so that 5.6% equals the 0.056 that a workbook stores."""
    return float(Decimal(repr(percent)).scaleb(-2))


def is_number(text: str) -> bool:
    """Return whether `text` is a number, an amount of money or a percentage."""
    if PLAIN_NUMBER_PATTERN.fullmatch(text):
        return True
    quantity = split_quantity(text)
    return is_number_format(quantity.unit) and parse_number(quantity.number, ".") is not None


def has_magnitude(text: str) -> bool:
    """Return whether `text` is a number with any unit, or with none."""
    return parse_magnitude(text) is not None
