"""Reads JSON and JSON Lines."""

import json
import re
from collections.abc import Iterable
from typing import Any

from app.core.errors import InvalidInputError
from app.core.messages import format_value, format_values
from app.core.schema import Diagnostic
from app.core.values import flatten_record
from app.tables.limits import ReadLimits, check_limit
from app.tables.raw_table import RawTable, ReadRequest, SourceMetadata, build_raw_table

POINTER_BYTES = 8

JSON_PATTERN = re.compile(r'\s*(?:(?://|```).*\n\s*)?(?:\{\s*["}]|\[\s*(?:[{\["\]]|-?[\d.]+\s*,))')
_NON_SPACE_PATTERN = re.compile(r"\S")

type NumberedValues = list[tuple[int, Any]]


def open_json(text: str, encoding: str, request: ReadRequest) -> RawTable:
    """Open `text`, which was decoded from `encoding`, as one JSON document or as JSON Lines."""
    documents = _parse_documents(text)
    if len(documents) > 1:
        return _build_table(documents, {"format": "jsonl", "encoding": encoding}, request, row_label="line")
    notes: list[Diagnostic] = []
    records = list(enumerate(_extract_records(documents[0][1], request.options.sheet, notes), 1))
    return _build_table(records, {"format": "json", "encoding": encoding}, request, row_label="record", notes=notes)


def _parse_documents(text: str) -> NumberedValues:
    decoder = json.JSONDecoder()
    documents = []
    start = 0
    end = 0
    line_number = 1
    try:
        while match := _NON_SPACE_PATTERN.search(text, end):
            line_number += text.count("\n", start, match.start())
            start = match.start()
            document, end = decoder.raw_decode(text, start)
            documents.append((line_number, document))
    except json.JSONDecodeError as error:
        message = (
            f"The JSON is not valid at line {error.lineno}, character {error.colno}: {error.msg}. "
            "Look there for a comment, or a missing or extra comma, quote or bracket."
        )
        raise InvalidInputError("bad_json", message, line=error.lineno) from None
    except ValueError:
        message = f"The JSON that starts at line {line_number} has an integer with too many digits. Put it in quotes."
        raise InvalidInputError("bad_json", message, line=line_number) from None
    return documents


def _extract_records(document: Any, sheet: str | None, notes: list[Diagnostic]) -> list[Any]:
    """Return the rows of a list, of a list inside an object, or of an object of columns."""
    if isinstance(document, list):
        return document
    names = document.get("columns")
    rows = document.get("data")
    if isinstance(names, list) and isinstance(rows, list):
        return [names, *rows] if all(isinstance(row, list) for row in rows) else rows
    members = list(document.values())
    row_lists = {
        key: member
        for key, member in document.items()
        if isinstance(member, list) and member and isinstance(member[0], dict | list)
    }
    are_lists = bool(members) and all(isinstance(member, list) for member in members)
    are_columns = are_lists and len(set(map(len, members))) == 1
    has_vector_columns = are_columns and len(row_lists) < len(members) and all(map(_is_matrix, row_lists.values()))
    if row_lists and not has_vector_columns:
        return _select_row_list(row_lists, sheet, notes)
    if are_columns:
        return [dict(zip(document, row, strict=True)) for row in zip(*members, strict=True)]
    if are_lists:
        raise InvalidInputError("bad_json", "The JSON's columns differ in length. Give null for each missing value.")
    if members and all(isinstance(member, dict) for member in members):
        if not all(key.isdigit() for key in members[0]):
            return members
        return [{name: column.get(key) for name, column in document.items()} for key in members[0]]
    return [document]


def _is_matrix(rows: list[Any]) -> bool:
    return isinstance(rows[0], list) and all(isinstance(element, int | float) for element in rows[0])


def _select_row_list(row_lists: dict[str, list[Any]], sheet: str | None, notes: list[Diagnostic]) -> list[Any]:
    """Return the list that `sheet` names, or the longest if the others are not parts of the same table."""
    if sheet in row_lists:
        return row_lists[sheet]
    longest_key = max(row_lists, key=lambda key: len(row_lists[key]))
    if len(row_lists) > 1:
        first_rows = [rows[0] for rows in row_lists.values()]
        shapes = {frozenset(row) if isinstance(row, dict) else len(row) for row in first_rows}
        message = f"The JSON has several lists of rows: {format_values(list(row_lists))}."
        if sheet or len(shapes) < len(row_lists):
            raise InvalidInputError("unknown_sheet", f"{message} Name one in 'sheet', or join them.", field="sheet")
        message += f" The longest, {format_value(longest_key)}, was read. Set 'sheet' for another."
        notes.append(Diagnostic("sheet_chosen", message))
    return row_lists[longest_key]


def _build_table(
    records: NumberedValues,
    source: SourceMetadata,
    request: ReadRequest,
    *,
    row_label: str,
    notes: Iterable[Diagnostic] = (),
) -> RawTable:
    limits = request.limits
    check_limit(len(records) - 1, limits, "max_rows", "The file has too many rows")

    def flatten(record: dict[str, Any]) -> dict[str, Any]:
        if not any(isinstance(value, dict | list) for value in record.values()):
            return record
        return flatten_record(record, request.expected_names, keep_vectors=True)

    names = None
    if all(isinstance(record, list) for _, record in records):
        rows = [
            (line_number, list(flatten({f"#{index}": value for index, value in enumerate(record)}).values()))
            for line_number, record in records
        ]
    else:
        for line_number, record in records:
            if not isinstance(record, dict):
                message = f"{row_label.title()} {line_number} is {format_value(record)}, but must be an object."
                raise InvalidInputError("bad_json", message, line=line_number)
        records = [(line_number, flatten(record)) for line_number, record in records]
        names = _drop_null_parents(_merge_key_orders(records, limits), records)
        table_size = POINTER_BYTES * len(names) * len(records)
        check_limit(table_size, limits, "max_unpacked_bytes", "The table is too large when unpacked")
        rows = [(line_number, [record.get(name) for name in names]) for line_number, record in records]
    return build_raw_table(rows, source, request.options, names=names, row_label=row_label, notes=tuple(notes))


def _merge_key_orders(records: NumberedValues, limits: ReadLimits) -> list[str]:
    """Return all keys. A key that earlier records lack is inserted before the key that follows it in its record."""
    previous_key: dict[str | None, str | None] = {None: None}  # a linked list, from the end (None) backwards
    for _, record in records:
        if record.keys() <= previous_key.keys():
            continue
        next_key = None
        for key in reversed(record):
            if key not in previous_key:
                previous_key[key] = previous_key[next_key]
                previous_key[next_key] = key
            next_key = key
        check_limit(len(previous_key) - 1, limits, "max_columns", "The file has too many columns")
    keys = []
    key = None
    while (key := previous_key[key]) is not None:
        keys.append(key)
    return keys[::-1]


def _drop_null_parents(names: list[str], records: NumberedValues) -> list[str]:
    """Drop `size` if it is only ever a null in place of the object that has `size.width`."""
    parents = {name.rpartition(".")[0] for name in names if "." in name}
    return [name for name in names if name not in parents or any(record.get(name) is not None for _, record in records)]
