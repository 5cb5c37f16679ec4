"""Parses dates and timestamps to seconds since 1970."""

import calendar
import re
from datetime import UTC, datetime, timedelta

from app.core.scalars import EPOCH, normalize_name
from app.core.schema import DateOrder

MIN_DATE_SECONDS = (datetime.min - EPOCH).total_seconds()
MAX_DATE_SECONDS = (datetime(9999, 12, 31, 23, 59, 59) - EPOCH).total_seconds()
SECONDS_PER_DAY = 86_400
EPOCH_SERIAL_NUMBER = 25_569  # 1970-01-01 in a spreadsheet
FIRST_TWO_DIGIT_YEAR = 1969

_SERIAL_NUMBER_PATTERN = re.compile(r"[1-6][0-9]{4}(?:[.,][0-9]+)?")  # 1927 to 2091
_ISO_PATTERN = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:[\d:.]+(?:Z|[+-][\d:]+)?)?")
_DATE_PATTERN = re.compile(
    r"(?:[a-z]{3,9}, )?(?P<first>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?P<separator>[-/. 年]) ?"
    r"(?P<second>\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?[-/., 月] ?(?P<third>\d{1,4})日?"
    r"(?:(?:,? |t)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<seconds>\d\d(?:\.\d+)?))? ?(?P<meridiem>[ap]m)?"
    r"(?: ?(?:z|utc|gmt|(?P<zone_sign>[+-])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?))?)?"
)
_MONTH_BY_NAME = {
    name.lower()[:length]: month for month, name in enumerate(calendar.month_name) if name for length in (3, 4, 9)
}


def parse_date(text: str, order: DateOrder | None) -> float | None:
    """Return seconds since 1970, or None. The default zone is UTC. Without `order`, 01/02/2024 is None."""
    try:
        if _ISO_PATTERN.fullmatch(text):
            timestamp = datetime.fromisoformat(text)
            if timestamp.tzinfo:
                timestamp = timestamp.astimezone(UTC).replace(tzinfo=None)
        elif match := _DATE_PATTERN.fullmatch(normalize_name(text)):
            timestamp = _parse_day(match, order) + _parse_time(match)
        else:
            return None
    except ValueError, OverflowError:
        return None
    return min((timestamp - EPOCH).total_seconds(), MAX_DATE_SECONDS)


def parse_serial_date(text: str) -> float | None:
    """Return seconds since 1970 for a spreadsheet's serial number of a date, or None."""
    if not _SERIAL_NUMBER_PATTERN.fullmatch(text):
        return None
    return float(round((float(text.replace(",", ".")) - EPOCH_SERIAL_NUMBER) * SECONDS_PER_DAY))


def is_date(text: str) -> bool:
    """Return whether `text` is a date in either order of day and month."""
    return parse_date(text, "dmy") is not None or parse_date(text, "mdy") is not None


def _parse_day(match: re.Match[str], order: DateOrder | None) -> datetime:
    first, separator, second, third = match.group("first", "separator", "second", "third")
    if first in _MONTH_BY_NAME:
        year, month, day = third, first, second
    elif len(first) == 4:
        year, month, day = first, second, third
    elif second in _MONTH_BY_NAME:
        year, month, day = third, second, first
    elif separator == " " or (separator != "/" and len(first + second + third) < 6):
        raise ValueError("a code or a version, such as 1.2.10")
    elif order is None and int(first) != int(second) and max(int(first), int(second)) <= 12:
        raise ValueError("the order of day and month is ambiguous")
    elif order == "mdy" or (order is None and int(second) > 12):
        year, month, day = third, first, second
    else:
        year, month, day = third, second, first
    return datetime(_parse_year(year), _MONTH_BY_NAME.get(month) or int(month), int(day))


def _parse_year(year: str) -> int:
    if len(year) == 4:
        return int(year)
    if len(year) == 2:
        return FIRST_TWO_DIGIT_YEAR + (int(year) - FIRST_TWO_DIGIT_YEAR) % 100
    raise ValueError("a year has 2 or 4 digits")


def _parse_time(match: re.Match[str]) -> timedelta:
    hour = int(match["hour"] or 0)
    minute = int(match["minute"] or 0)
    if hour > 24 or minute > 59:
        raise ValueError("the time is out of range")
    if match["meridiem"]:
        hour = hour % 12 + (12 if match["meridiem"] == "pm" else 0)
    time = timedelta(hours=hour, minutes=minute, seconds=float(match["seconds"] or 0))
    zone_offset = timedelta(hours=int(match["zone_hours"] or 0), minutes=int(match["zone_minutes"] or 0))
    return time + zone_offset if match["zone_sign"] == "-" else time - zone_offset
