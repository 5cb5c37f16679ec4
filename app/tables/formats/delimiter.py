"""Detects the delimiter of a text file, and splits lines at it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from app.core.errors import InvalidInputError
from app.core.messages import format_value
from app.core.number_parsing import is_number
from app.core.scalars import WHITESPACE, normalize_name
from app.tables.raw_table import HEAD_ROW_COUNT

MIN_SAMPLE_LINES = 8
SAMPLE_LENGTH = 32 * 1024
TIE_BREAK_LINES = 30
TIE_BREAK_LENGTH = 8192
MIN_SPACE_CONSISTENCY = 0.5
MIN_DELIMITER_CONSISTENCY = 0.4

SEP_LINE_PATTERN = re.compile(r'"?sep=([^\w"\r\n])"?[,;\t]*[\r\n]', re.I)
_NUMBER_SEQUENCE_PATTERN = re.compile(r"\s*[-+.\d]+(?: +[-+.\de]+){2,}\s*")
_DELIMITER_BY_NAME = {
    "comma": ",",
    "semicolon": ";",
    "tab": "\t",
    "\\t": "\t",
    "pipe": "|",
    "space": " ",
    "blanks": " ",
}

csv.field_size_limit(2**31 - 1)  # max_cell_bytes is checked later, with a location


class _Score(NamedTuple):
    """The most common number of cells in a line, and the fraction of lines that have it."""

    consistency: float
    column_count: int


def split_lines(text: str) -> list[str]:
    """Split `text` at CR, LF or CRLF only, keeping the line endings."""
    return io.StringIO(text, newline="").readlines()


def split_records(lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the number of lines consumed so far, and the cells of each record. A space means any run of blanks."""
    is_whitespace = delimiter == " "
    if is_whitespace:
        lines = [line.replace("\t", " ") for line in lines]
    is_padded = is_whitespace or any(delimiter + ' "' in line for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=is_padded)
    for cells in reader:
        yield reader.line_num, cells[:-1] if is_whitespace and cells[-1:] == [""] else cells


def resolve_delimiter(separator: str) -> str:
    """Return the character that the `separator` option names."""
    delimiter = _DELIMITER_BY_NAME.get(separator.lower(), separator)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
        hint = "Give one ASCII character, or comma, semicolon, tab, pipe or space."
        raise InvalidInputError("bad_option", f"'separator' is {format_value(separator)}. {hint}", field="separator")
    return delimiter


def detect_delimiter(text: str, expected_names: Collection[str]) -> str:
    """Return the delimiter that splits the lines of `text`, the start of a file, most consistently."""
    if declaration := SEP_LINE_PATTERN.match(text):
        return declaration[1]
    lines = [line for line in split_lines(text) if line.strip(WHITESPACE)][:HEAD_ROW_COUNT] or ["\n"]
    lines = lines[: MIN_SAMPLE_LINES + SAMPLE_LENGTH // len(lines[-1])]
    if normalize_name(lines[0].strip('"\r\n')) in map(normalize_name, expected_names):
        # A single column, whose punctuation must not split it.
        return next((delimiter for delimiter in ",;\t|" if delimiter not in text), "\x1f")
    scores = {delimiter: _score_delimiter(lines, delimiter) for delimiter in ",;\t|"}
    best_consistency = max(score.consistency for score in scores.values())
    tied_delimiters = [delimiter for delimiter, score in scores.items() if score.consistency == best_consistency]
    delimiter = _break_tie(lines, tied_delimiters) if best_consistency and tied_delimiters[1:] else tied_delimiters[0]
    return " " if _is_space_delimited(lines, delimiter, scores[delimiter]) else delimiter


def _score_delimiter(lines: list[str], delimiter: str) -> _Score:
    """Score records, not lines, unless a stray quote joins most lines: quoted prose may contain line breaks."""
    cell_counts = [len(cells) for _, cells in split_records(lines, delimiter)]
    if len(cell_counts) <= 2:
        cell_counts = [len(cells) for line in lines for _, cells in split_records([line], delimiter)]
    frequencies = Counter(count for count in cell_counts if count > 1)
    return max(
        (_Score(frequency / len(cell_counts), count) for count, frequency in frequencies.items()), default=_Score(0, 1)
    )


def _break_tie(lines: list[str], delimiters: list[str]) -> str:
    import clevercsv  # slow to import, and rarely needed

    sample = "".join(lines[-TIE_BREAK_LINES:])[:TIE_BREAK_LENGTH].replace("\0", "")
    dialect = clevercsv.Detector().detect(sample, delimiters=delimiters)
    return str(dialect.delimiter) if dialect and dialect.delimiter in delimiters else delimiters[-1]


def _is_space_delimited(lines: list[str], delimiter: str, score: _Score) -> bool:
    space_score = _score_delimiter(lines, " ")
    if space_score.consistency <= MIN_SPACE_CONSISTENCY or space_score.consistency < score.consistency:
        return False
    if score.consistency < MIN_DELIMITER_CONSISTENCY:
        return True
    if delimiter == "\t" and space_score.column_count == score.column_count and space_score > score:
        return True  # columns that are aligned with several tabs
    cells = lines[-1].split(delimiter)
    if delimiter == "," and sum(map(is_number, lines[-1].split())) > max(1, sum(map(is_number, cells))):
        return True  # the commas are decimal separators
    return any(_NUMBER_SEQUENCE_PATTERN.fullmatch(cell) and not is_number(cell) for cell in cells)
