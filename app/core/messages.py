"""Formats user-supplied values for error messages and notes."""

import difflib
import heapq
import json
import reprlib
from collections.abc import Iterable, Sequence
from itertools import islice

MAX_VALUE_LENGTH = 60
MAX_LISTED_VALUES = 8
MAX_SUGGESTION_CANDIDATES = 1000
MAX_DIFFLIB_CANDIDATES = 50


def format_value(value: object) -> str:
    """Return a truncated, printable form of `value`, with control characters and lone surrogates escaped."""
    if isinstance(value, str):
        return repr(value if len(value) <= MAX_VALUE_LENGTH else value[:MAX_VALUE_LENGTH] + "...")
    if value is None or isinstance(value, bool | float):
        return json.dumps(value)
    return reprlib.repr(value)[:MAX_VALUE_LENGTH]


def format_values(values: Sequence[object]) -> str:
    """Return the first `MAX_LISTED_VALUES` of `values`, separated by commas, and the count of the others."""
    listed = ", ".join(map(format_value, values[:MAX_LISTED_VALUES]))
    omitted_count = len(values) - MAX_LISTED_VALUES
    return f"{listed} and {omitted_count:,} more" if omitted_count > 0 else listed


def format_suggestion(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the value of `known` that is most similar to `word`, or "".

    Only the first `MAX_SUGGESTION_CANDIDATES` values are read, so the cost does not grow with a vocabulary.
    """
    word = word[:MAX_VALUE_LENGTH].casefold()
    value_by_key = {value[:MAX_VALUE_LENGTH].casefold(): value for value in islice(known, MAX_SUGGESTION_CANDIDATES)}
    keys = list(value_by_key)
    if len(keys) > MAX_DIFFLIB_CANDIDATES:
        keys = _preselect_candidates(word, keys)
    matches = difflib.get_close_matches(word, keys, n=1)
    return f" Did you mean {format_value(value_by_key[matches[0]])}?" if matches else ""


def _preselect_candidates(word: str, keys: list[str]) -> list[str]:
    """Return the keys that share the most bigrams with `word`, among those that share its prefix or suffix."""
    affix_length = max(1, len(word) // 3)  # one typo leaves either the prefix or the suffix intact
    prefix = word[:affix_length]
    suffix = word[-affix_length:]
    bigrams = [word[index : index + 2] for index in range(len(word) - 1)]
    candidates = (key for key in keys if key.startswith(prefix) or key.endswith(suffix))
    return heapq.nlargest(MAX_DIFFLIB_CANDIDATES, candidates, key=lambda key: sum(map(key.__contains__, bigrams)))
