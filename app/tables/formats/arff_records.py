"""Reads Weka's ARFF format."""

import re

import arff

from app.core.errors import InvalidInputError
from app.core.messages import format_value
from app.core.schema import ColumnType
from app.tables.formats.json_records import POINTER_BYTES
from app.tables.limits import check_limit
from app.tables.raw_table import RawTable, ReadRequest, SourceMetadata, build_raw_table

ARFF_PATTERN = re.compile(r"(?:\s|%[^\r\n]*+)*+@relation\s", re.I)
# liac-arff rejects a date attribute and truncates an integer attribute's fractions, so both are redeclared.
_ATTRIBUTE = r"""(?im)^[ \t]*@attribute[ \t]+('[^'\n]*'|"[^"\n]*"|[^\s{]+)[ \t]*"""
_REDECLARATIONS = {
    re.compile(_ATTRIBUTE + r"(?<=\s)date\b.*"): r"@attribute \1 string",
    re.compile(_ATTRIBUTE + r"(?<=\s)(?:integer|real|numeric)\b.*"): r"@attribute \1 numeric",
    re.compile(_ATTRIBUTE + r"(?=\{)"): r"@attribute \1 ",
    re.compile(r"(?im)^[ \t]*@relation\s.*"): "@relation table",
}


def open_arff(text: str, encoding: str, request: ReadRequest) -> RawTable:
    """Open `text`, which was decoded from `encoding`, as dense or sparse ARFF."""
    for pattern, replacement in _REDECLARATIONS.items():
        text = pattern.sub(replacement, text)
    limits = request.limits
    rows = []
    try:
        document = arff.loads(text, return_type=arff.DENSE_GEN)
        attributes = document["attributes"]
        check_limit(len(attributes), limits, "max_columns", "The file has too many columns")
        for row_number, row in enumerate(document["data"], 1):
            table_size = POINTER_BYTES * len(attributes) * row_number  # a sparse row is expanded
            check_limit(table_size, limits, "max_unpacked_bytes", "The table is too large when unpacked")
            rows.append((row_number, row))
    except (arff.ArffException, ValueError, IndexError) as error:
        line_number = getattr(error, "line", 0)
        location = f"line {line_number}" if line_number > 0 else f"record {len(rows) + 1}"
        message = f"The ARFF file is not valid at {location} ({format_value(type(error).__name__)}). Correct it."
        raise InvalidInputError("unreadable_file", message) from None
    declared_types: dict[int, ColumnType] = {
        index: "category" if isinstance(attribute_type, list) else "number"
        for index, (_, attribute_type) in enumerate(attributes)
        if attribute_type != "STRING"
    }
    source: SourceMetadata = {"format": "arff", "encoding": encoding}
    names = [name for name, _ in attributes]
    return build_raw_table(
        rows, source, request.options, names=names, row_label="record", declared_types=declared_types
    )
