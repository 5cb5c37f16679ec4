"""Reads xlsx, xls and ods workbooks, in a separate process."""

import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

from app.core.errors import InvalidInputError
from app.core.messages import format_suggestion, format_value, format_values
from app.core.schema import Diagnostic
from app.tables.limits import MIB, ReadLimits, check_limit, make_limit_error
from app.tables.raw_table import RawTable, ReadRequest, build_raw_table

ZIP_MAGIC = b"PK\x03\x04"
OLE_MAGIC = b"\xd0\xcf\x11\xe0"
BYTES_PER_CELL = 128  # the size of a cell as a Python object
INTERPRETER_BYTES = 256 * MIB
TIMEOUT_SECONDS = 300
MAX_SHEET_NAME_LENGTH = 99

_ZIP_ENCRYPTED_FLAG = 1
_ENCRYPTED_STREAM_NAME = "EncryptedPackage".encode("utf-16-le")
_OUT_OF_MEMORY_PATTERN = re.compile(b"MemoryError|memory allocation|limit exceeded")


def open_workbook(file: BinaryIO, request: ReadRequest) -> RawTable:
    """Open the sheet that the `sheet` option names, or else the one with the most cells."""
    sheet_option = request.options.sheet or ""
    format_name = _inspect_zip(file, request.limits) if file.read(len(ZIP_MAGIC)) == ZIP_MAGIC else "xls"
    file.seek(0)
    sheet = _run_workbook_process(file.read(), format_name, sheet_option, request.limits)
    sheet_names = sheet["sheet_names"]
    if "rows" not in sheet:
        hint = format_suggestion(sheet_option, sheet_names) or f" Its sheets are {format_values(sheet_names)}."
        message = f"The workbook has no sheet {format_value(sheet_option)}.{hint}"
        raise InvalidInputError("unknown_sheet", message, field="sheet")
    notes = []
    if len(sheet_names) > 1 and not sheet_option:
        message = f"Read the fullest sheet, {format_value(sheet['name'])}, of {format_values(sheet_names)}."
        notes.append(Diagnostic("sheet_chosen", f"{message} Set 'sheet' for another."))
    if sheet["hidden_rows"]:
        message = (
            f"Rows that are hidden or filtered out in the sheet are included: {format_values(sheet['hidden_rows'])}."
        )
        notes.append(Diagnostic("hidden_rows", f"{message} To exclude them, delete them from the sheet."))
    return build_raw_table(
        sheet["rows"],
        {"format": format_name, "sheet": sheet["name"]},
        request.options,
        row_label="row",
        notes=tuple(notes),
        uncached_formula_lines=dict(sheet["uncached_formulas"]),
    )


def _make_password_error() -> InvalidInputError:
    return InvalidInputError("unreadable_file", "The file is encrypted and needs a password. Save a copy without one.")


def _inspect_zip(file: BinaryIO, limits: ReadLimits) -> str:
    """Check the unpacked size of a zipped workbook, and return the name of its format."""
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
    if any(member.flag_bits & _ZIP_ENCRYPTED_FLAG for member in members):
        raise _make_password_error()
    size = sum(member.file_size for member in members)
    check_limit(size, limits, "max_unpacked_bytes", "The workbook is too large when unpacked")
    return "ods" if any(member.filename in ("content.xml", "encrypted-package") for member in members) else "xlsx"


def _run_workbook_process(data: bytes, format_name: str, sheet_option: str, limits: ReadLimits) -> Any:
    arguments = {
        "format_name": format_name,
        "sheet_option": sheet_option[:MAX_SHEET_NAME_LENGTH],
        "max_cell_count": limits.max_unpacked_bytes // BYTES_PER_CELL,
    }
    script = Path(__file__).with_name("workbook_process.py")
    command = [
        sys.executable,
        "-P",
        str(script),
        str(limits.max_unpacked_bytes + INTERPRETER_BYTES),
        json.dumps(arguments),
    ]
    cause = "A sheet is too large when unpacked, or has a stray cell far from the table"
    size_error = make_limit_error(limits, "max_unpacked_bytes", cause)
    try:
        process = subprocess.run(command, input=data, capture_output=True, timeout=TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        raise size_error from None
    if process.returncode == 0:
        return json.loads(process.stdout)
    if _OUT_OF_MEMORY_PATTERN.search(process.stderr):
        raise size_error
    if b"PasswordError" in process.stderr or _ENCRYPTED_STREAM_NAME in data or b"encrypted-package" in data:
        raise _make_password_error()
    message = "The file is damaged, far too large or not a workbook. Save the table as xlsx or CSV, and not in a zip."
    raise InvalidInputError("unreadable_file", message)
