"""A script that reads a workbook from standard input and writes one sheet to standard output as JSON.

calamine stores a sheet densely, so one distant cell can exhaust memory and abort the process. The script isolates that
failure. Its arguments are a memory limit in bytes, and the keyword arguments of `read_sheet` as JSON.
"""

import datetime
import io
import json
import re
import sys
import zipfile
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

type Cell = tuple[int, int]  # zero-based row and column indices
type Rows = list[list[Any]]

_HIDDEN_ROW_PATTERN = re.compile(rb'<(?:\w+:)?row (?=[^>]*\bhidden="(?:1|true)")[^>]*?\br="(\d+)"')
_FORMULA_CELL_PATTERN = re.compile(
    rb'<c r="(?P<column>[A-Z]+)(?P<row>\d+)"(?P<attributes>[^>]*)><f\b[^>]*(?:/>|>[^<]*</f>)(?:<v>(?P<value>[^<]*))?'
)
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


@dataclass
class SheetDetails:
    """Properties of a sheet that are not cell values."""

    merged_ranges: list[tuple[Cell, Cell]] = field(default_factory=list)
    hidden_rows: set[int] = field(default_factory=set)
    uncached_formulas: list[Cell] = field(default_factory=list)


def read_sheet(data: bytes, *, format_name: str, sheet_option: str, max_cell_count: int) -> dict[str, object]:
    """Return the names of all sheets, and the content of the selected one if it exists."""
    workbook = _open_workbook(data, format_name)
    entries = [entry for entry in workbook.sheets_metadata if entry.typ == SheetTypeEnum.WorkSheet]
    result: dict[str, object] = {"sheet_names": [entry.name for entry in entries]}
    if sheet_option:
        named = [entry for entry in entries if entry.name.casefold().strip() == sheet_option.casefold().strip()]
        entries = named or [entry for position, entry in enumerate(entries, 1) if str(position) == sheet_option]
    best_score = (False, -1)
    selected = None
    for entry in entries:
        sheet = workbook.get_sheet_by_name(entry.name, load_merged_cells=format_name != "ods")
        if sheet.height * sheet.width > max_cell_count:
            raise MemoryError
        rows: Rows = sheet.to_python(preserve_errors=True)
        cell_counts = list(map(_count_cells, rows))
        is_visible = entry.visible == SheetVisibleEnum.Visible and any(cell_counts)
        score = (is_visible, sum(count for count in cell_counts if count > 1))  # prose has one cell per row
        if score > best_score:
            best_score = score
            selected = (sheet, rows)
    if selected:
        sheet, rows = selected
        result |= _describe_sheet(sheet, rows, _read_details(data, format_name, sheet))
    return result


def _open_workbook(data: bytes, format_name: str) -> CalamineWorkbook:
    try:
        return CalamineWorkbook.from_filelike(io.BytesIO(data))
    except CalamineError:
        if format_name == "xls":
            raise
    # calamine rejects a zip whose local headers differ from its central directory, which spreadsheets accept.
    repacked = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(repacked, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name))
    repacked.seek(0)
    return CalamineWorkbook.from_filelike(repacked)


def _count_cells(row: list[Any]) -> int:
    return len(row) - row.count("")


def _describe_sheet(sheet: CalamineSheet, rows: Rows, details: SheetDetails) -> dict[str, object]:
    first_row, first_column = sheet.start or (0, 0)
    _fill_merged_ranges(rows, details.merged_ranges, (first_row, first_column))
    used_columns = [index for index in range(sheet.width) if any(row[index] != "" for row in rows)]
    numbered_rows = [
        (row_number, row if len(used_columns) == sheet.width else [row[index] for index in used_columns])
        for row_number, row in enumerate(rows, first_row + 1)
        if _count_cells(row)
    ]
    output_indices = {first_column + column: index for index, column in enumerate(used_columns)}
    formula_rows = defaultdict(list)
    for row, column in details.uncached_formulas:
        if column in output_indices:
            formula_rows[output_indices[column]].append(row + 1)
    return {
        "name": sheet.name,
        "rows": numbered_rows,
        "hidden_rows": [row_number for row_number, _ in numbered_rows if row_number - 1 in details.hidden_rows],
        "uncached_formulas": list(formula_rows.items()),
    }


def _fill_merged_ranges(rows: Rows, merged_ranges: list[tuple[Cell, Cell]], origin: Cell) -> None:
    """Copy the value of each merged range to its cells, except in rows with no other value, such as a title."""
    tallest_first = sorted(merged_ranges, key=lambda corners: corners[0][0] - corners[1][0])
    for (top, left), (bottom, right) in tallest_first:
        row_indices = range(top - origin[0], min(bottom - origin[0] + 1, len(rows)))
        if not row_indices or row_indices.start < 0:
            continue
        column_indices = range(left - origin[1], min(right - origin[1] + 1, len(rows[0])))
        if not column_indices or column_indices.start < 0:
            continue
        value = rows[row_indices.start][column_indices.start]
        for row_index in row_indices:
            own_cell_count = 1 if row_index == row_indices.start else 0
            if _count_cells(rows[row_index]) > own_cell_count:
                rows[row_index][column_indices.start : column_indices.stop] = [value] * len(column_indices)


def _read_details(data: bytes, format_name: str, sheet: CalamineSheet) -> SheetDetails:
    """calamine reports neither hidden rows, nor formulas, nor the merged ranges of ods, so they are read from XML."""
    details = SheetDetails(merged_ranges=[] if format_name == "ods" else sheet.merged_cell_ranges)
    if format_name != "xls":
        # An xlsb workbook has no such XML.
        with zipfile.ZipFile(io.BytesIO(data)) as archive, suppress(KeyError, ElementTree.ParseError):
            read_xml_details = _read_ods_details if format_name == "ods" else _read_xlsx_details
            read_xml_details(archive, sheet, details)
    return details


def _read_xlsx_details(archive: zipfile.ZipFile, sheet: CalamineSheet, details: SheetDetails) -> None:
    workbook_xml = archive.read("xl/workbook.xml")
    entries = {entry.get("name"): entry for entry in ElementTree.fromstring(workbook_xml).iterfind(".//{*}sheet")}
    attributes = {key.rpartition("}")[2]: value for key, value in entries[sheet.name].items()}
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = {item.get("Id"): item.get("Target", "") for item in relationships}[attributes["id"]]
    sheet_xml = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    if b"hidden=" in sheet_xml:
        details.hidden_rows = {int(number) - 1 for number in _HIDDEN_ROW_PATTERN.findall(sheet_xml)}
    formulas = list(_FORMULA_CELL_PATTERN.finditer(sheet_xml))
    # XlsxWriter stores 0 for every formula, and asks the spreadsheet to recalculate.
    are_placeholders = b"fullCalcOnLoad" in workbook_xml and all(formula["value"] == b"0" for formula in formulas)
    for formula in formulas:
        has_result = formula["value"] or b't="str"' in formula["attributes"]  # a string result may be empty
        if are_placeholders or not has_result:
            details.uncached_formulas.append((int(formula["row"]) - 1, _parse_column_letters(formula["column"])))


def _parse_column_letters(letters: bytes) -> int:
    position = 0
    for letter in letters:
        position = position * 26 + letter - ord("A") + 1
    return position - 1


def _read_ods_details(archive: zipfile.ZipFile, sheet: CalamineSheet, details: SheetDetails) -> None:
    content = archive.read("content.xml")
    if b"-spanned=" not in content and b"table:visibility=" not in content:
        return

    def get_count(element: ElementTree.Element, attribute: str) -> int:
        return int(element.get(f"{_ODS_TABLE}number-{attribute}", 1))

    tables = {
        table.get(f"{_ODS_TABLE}name"): table for table in ElementTree.fromstring(content).iter(f"{_ODS_TABLE}table")
    }
    row_index = 0
    for row in tables[sheet.name].iter(f"{_ODS_TABLE}table-row"):
        next_row_index = row_index + get_count(row, "rows-repeated")
        if row.get(f"{_ODS_TABLE}visibility", "visible") != "visible":
            details.hidden_rows.update(range(row_index, min(next_row_index, sheet.total_height + 1)))
        column_index = 0
        for cell in row:
            last_cell = (
                row_index + get_count(cell, "rows-spanned") - 1,
                column_index + get_count(cell, "columns-spanned") - 1,
            )
            if last_cell != (row_index, column_index):
                details.merged_ranges.append(((row_index, column_index), last_cell))
            column_index += get_count(cell, "columns-repeated")
        row_index = next_row_index


def _format_cell(cell: object) -> str:
    if isinstance(cell, datetime.timedelta) and cell.days > 0:
        hours, _, minutes_and_seconds = str(cell - datetime.timedelta(cell.days)).partition(":")
        return f"{24 * cell.days + int(hours)}:{minutes_and_seconds}"
    return cell.value if isinstance(cell, CellError) else str(cell)


if __name__ == "__main__":
    with suppress(ImportError, ValueError, OSError):  # not every system has resource limits
        import resource

        max_bytes = int(sys.argv[1])
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (max_bytes, max_bytes))
    print(json.dumps(read_sheet(sys.stdin.buffer.read(), **json.loads(sys.argv[2])), default=_format_cell))
