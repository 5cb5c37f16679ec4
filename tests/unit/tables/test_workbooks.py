"""Sheets, typed cells, merged and hidden cells, and formulas."""

import datetime
import io
import zipfile

from tests.unit.tables.helpers import (
    CANONICAL_ROWS,
    CANONICAL_VALUES,
    capture_error,
    make_ods,
    make_workbook,
    read_notes,
    read_query_values,
    read_schema,
    read_values,
    upload_content,
)
from tests.unit.tables.saved_files import NAMES, SAVED_FILES

TWO_SHEETS = make_workbook(big=[NAMES, *CANONICAL_ROWS], small=[["u", "label"], [1, "a"]])
FORMULA_ROWS = [["x", "double", "label"], [1.5, "=A2*2", "a"], [2.5, "=A3*2", "b"]]


def merge_ranges(*ranges):
    return lambda sheet: [sheet.merge_cells(cell_range) for cell_range in ranges]


def test_workbook_default_sheet_gets_note():
    assert "'big'" in read_notes(TWO_SHEETS)["sheet_chosen"]


def test_workbook_sheet_option_ignores_case():
    assert list(read_values(TWO_SHEETS, sheet="Small")) == ["u", "label"]


def test_workbook_unknown_sheet_suggests_name():
    assert "Did you mean 'small'?" in capture_error(TWO_SHEETS, sheet="smal").message


def test_workbook_typed_cells_keep_their_values():
    day = datetime.date(1970, 1, 2)
    rows = [
        ["n", "day", "ok", "time", "duration", "label"],
        [1.234, day, True, datetime.time(8, 30), datetime.timedelta(hours=30), 1],
        ["2,5", day, False, datetime.time(17), datetime.timedelta(minutes=15), 2],
        ["#DIV/0!", day, True, None, None, 1],
    ]
    assert read_values(make_workbook(s=rows)) == {
        "n": [1.234, 2.5, None],
        "day": [86400] * 3,
        "ok": ["true", "false", "true"],
        "time": [8.5, 17, None],
        "duration": [30, 0.25, None],
        "label": ["1", "2", "1"],
    }


def test_workbook_percentage_equals_text_percentage():
    schema = read_schema(make_workbook(s=[["rate", "label"], [0.056, "a"], [0.9, "b"]]))
    assert read_query_values("rate\n5.6%\n", schema)["rate"] == [0.056]


def test_workbook_merged_range_fills_data_rows_but_not_title():
    rows = [["Survey"], ["label", "x", "y"], ["oak", 1.5, 1], [None, 2.5, None], ["elm", 7.5, 2]]
    content = make_workbook(merge_ranges("A1:C1", "A3:A4", "B4:C4"), s=rows)
    assert read_values(content) == {"label": ["oak", "oak", "elm"], "x": [1.5, 2.5, 7.5], "y": [1, 2.5, 2]}


def test_workbook_merged_two_row_header_joins_names():
    rows = [["In", None, "Out", None, "Kind"], ["min", "max", "min", "max", None], *[[1.5, 2, 3, 4, "a"]] * 4]
    content = make_workbook(merge_ranges("A1:B1", "C1:D1", "E1:E2"), s=rows)
    assert list(read_values(content)) == ["In min", "In max", "Out min", "Out max", "Kind"]


def test_workbook_hidden_row_is_included_with_note():
    def hide_row(sheet):
        sheet.row_dimensions[3].hidden = True

    upload = upload_content(make_workbook(hide_row, s=[NAMES, *CANONICAL_ROWS]))
    assert upload.table.data.to_pydict() == CANONICAL_VALUES
    assert "included: 3." in upload.notes[0].message


def test_ods_merged_and_hidden_rows_are_read():
    merged = (
        '<table:table-cell table:number-rows-spanned="2" office:value-type="string">'
        "<text:p>oak</text:p></table:table-cell>"
    )
    hidden_row = (
        '<table:table-row table:visibility="filter"><table:covered-table-cell/>'
        '<table:table-cell office:value-type="float" office:value="2.5"/></table:table-row>'
    )
    upload = upload_content(make_ods([["label", "x"], [merged, 1.5], hidden_row, ["elm", 7.5]]))
    assert upload.table.data["label"].to_pylist() == ["oak", "oak", "elm"]
    assert [note.code for note in upload.notes] == ["hidden_rows"]


def test_workbook_uncached_formula_names_its_cell():
    error = capture_error(make_workbook(s=FORMULA_ROWS))
    assert "formula" in error.message
    assert error.location == {"line": 2, "column": "double"}


def test_workbook_uncached_formula_in_ignored_column_or_footer_is_accepted():
    content = make_workbook(s=[*FORMULA_ROWS, ["Total", "=SUM(B2:B3)", None]])
    assert read_values(content, ignore="double")["x"] == [1.5, 2.5]


def test_workbook_with_inconsistent_zip_timestamps_is_read():
    content = bytearray(SAVED_FILES["xlsx"])
    for member in zipfile.ZipFile(io.BytesIO(content)).infolist():
        content[member.header_offset + 10] ^= 1  # the modification time in the local header
    assert read_values(bytes(content)) == CANONICAL_VALUES


def test_workbook_encrypted_asks_for_copy_without_password():
    content = b"\xd0\xcf\x11\xe0" + bytes(600) + "EncryptedPackage".encode("utf-16-le")
    assert "password" in capture_error(content).message
