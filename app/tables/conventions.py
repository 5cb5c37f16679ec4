"""Infers the decimal separator and the date order from the values that can be parsed only one way."""

from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from app.core.schema import DateOrder, DecimalSeparator

# One unambiguous 1,5 must not turn a long column of 1.234 into thousands.
MAX_AMBIGUOUS_VALUES_PER_DECIMAL_COMMA = 4

_PREFIX = r"^[\s\pZ(+−-]*(?:[A-Z]{0,2}\p{Sc}|[A-Z]{3} )?[\pZ(+−-]*"
_SUFFIX = r"(?:[eE][+-]?\d+)?(?:[^\d.,]{1,12}[23]?)?$"
_AMBIGUOUS_POINT_PATTERN = rf"{_PREFIX}[1-9]\d{{0,2}}\.\d{{3}}(?:[^\d.,]{{1,12}})?$"
_AMBIGUOUS_NUMBER_PATTERN = _AMBIGUOUS_POINT_PATTERN.replace(r"\.", "[.,]")
_DECIMAL_PATTERNS = {
    decimal: rf"{_PREFIX}(?:(?:\d*|\d{{1,3}}(?:[{grouping}\pZ'’]\d{{2,3}})*[{grouping}\pZ'’]\d{{3}})[{decimal}]\d+"
    rf"|\d{{1,3}}(?:[{grouping}]\d{{2,3}})+[{grouping}]\d{{3}}){_SUFFIX}"
    for decimal, grouping in (".,", ",.")
}

_DAY = "(?:1[3-9]|2[0-9]|3[01])"
_MONTH = "(?:0?[1-9]|1[0-2])"
_NUMERIC_DATE = r"^\s*(?:\pL+, )?{}[-/.] ?{}[-/.] ?\d\d(?:\d\d)?(?:$|[\sT,])"
_AMBIGUOUS_DATE_PATTERN = _NUMERIC_DATE.format(_MONTH, _MONTH)
_DATE_PATTERNS = {"dmy": _NUMERIC_DATE.format(_DAY, _MONTH), "mdy": _NUMERIC_DATE.format(_MONTH, _DAY)}

type Evidence = Counter[str]
"""For each decimal separator or date order, the number of values that are valid only with it."""


def _count_matches(cells: pa.Array, pattern: str) -> int:
    return int(pc.sum(pc.match_substring_regex(cells, pattern)).as_py() or 0)


def has_ambiguous_number(cells: pa.Array) -> bool:
    """Return whether any of the string `cells` is like 1,234 or 1.234."""
    return _count_matches(cells, _AMBIGUOUS_NUMBER_PATTERN) > 0


def has_ambiguous_date(cells: pa.Array) -> bool:
    """Return whether any of the string `cells` is like 01/02/2024."""
    return _count_matches(cells, _AMBIGUOUS_DATE_PATTERN) > 0


def count_decimal_evidence(cells: pa.Array) -> Evidence:
    """Count the string `cells` that determine the decimal separator."""
    unambiguous = cells.filter(pc.invert(pc.match_substring_regex(cells, _AMBIGUOUS_NUMBER_PATTERN)))
    evidence = Counter(
        {decimal: _count_matches(unambiguous, pattern) for decimal, pattern in _DECIMAL_PATTERNS.items()}
    )
    evidence["ambiguous"] = _count_matches(cells, _AMBIGUOUS_POINT_PATTERN)
    return evidence


def count_date_evidence(cells: pa.Array) -> Evidence:
    """Count the string `cells` that determine the order of day and month."""
    return Counter({order: _count_matches(cells, pattern) for order, pattern in _DATE_PATTERNS.items()})


def choose_decimal(evidence: Evidence) -> DecimalSeparator | None:
    """Return the decimal separator that `evidence` supports, if any."""
    comma_count = evidence[","]
    if comma_count > evidence["."] and comma_count * MAX_AMBIGUOUS_VALUES_PER_DECIMAL_COMMA >= evidence["ambiguous"]:
        return ","
    return "." if evidence["."] else None


def choose_date_order(evidence: Evidence) -> DateOrder | None:
    """Return the date order that `evidence` supports, if any."""
    if evidence["dmy"] == evidence["mdy"]:
        return None
    return "dmy" if evidence["dmy"] > evidence["mdy"] else "mdy"
