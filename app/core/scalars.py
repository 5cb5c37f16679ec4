"""Null tokens, text normalization, and the formatting of single values."""

import unicodedata
from datetime import datetime, timedelta

MAX_MAGNITUDE = 1e150  # squares of numbers, and sums of the squares, stay finite
EPOCH = datetime(1970, 1, 1)
WHITESPACE = " \t\r\n\x00\xa0\u2007\u202f\u200b\u3000\ufeff"

SPREADSHEET_ERRORS = frozenset(
    {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"}
)
# Case-sensitive, because "Na" is sodium. "None" and "-" are often categories.
NULL_TOKENS = SPREADSHEET_ERRORS | {
    "",
    "?",
    "NA",
    "na",
    "N/A",
    "n/a",
    "NaN",
    "nan",
    "NULL",
    "null",
    "<NA>",
    "NaT",
    "\\N",
}
_NUMERIC_ONLY_NULL_TOKENS = {"none", "nil", "missing", "n.a.", "-nan", "#na", "-", "--", "–", "—", ".", ".."}
NUMERIC_NULL_TOKENS = frozenset(
    variant
    for token in NULL_TOKENS | _NUMERIC_ONLY_NULL_TOKENS
    for variant in (token, token.lower(), token.upper(), token.title())
)


def normalize_text(text: str) -> str:
    """Remove the invisible differences from `text`: spacing, full-width forms and decomposed accents."""
    return " ".join(unicodedata.normalize("NFKC", text.strip(WHITESPACE)).split())


def normalize_name(text: str) -> str:
    """Normalize `text` for a case-insensitive comparison."""
    return normalize_text(text).casefold()


def format_date(seconds: float) -> str:
    """Format seconds since 1970 as ISO 8601 in UTC, omitting a time of midnight."""
    return (EPOCH + timedelta(seconds=seconds)).isoformat().removesuffix("T00:00:00")


def format_scalar(value: object) -> str:
    """Format a value from JSON or a workbook as the text of a cell. None is the empty string."""
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, bool):
        return "true" if value else "false"
    return "" if value is None else str(value)
