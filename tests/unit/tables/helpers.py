"""Builds files in memory, and reads them with few arguments."""

import csv
import io
import zipfile
from dataclasses import dataclass

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

from app.core.errors import InvalidInputError
from app.tables import ColumnOptions, ReadOptions, read_labeled_rows, read_rows, read_table

CANONICAL_CSV = "x,y,label\n1.5,2,a\n8.5,9,b\n2.5,3,a\n7.5,7,b\n"
CANONICAL_VALUES = {"x": [1.5, 8.5, 2.5, 7.5], "y": [2, 9, 3, 7], "label": ["a", "b", "a", "b"]}
CANONICAL_HEADER, CANONICAL_BODY = CANONICAL_CSV.split("\n", 1)
CANONICAL_ROWS = [list(row) for row in zip(*CANONICAL_VALUES.values(), strict=True)]

# Columns of 30 rows.
SHUFFLED_INTEGERS = [index * 7 % 31 for index in range(30)]
MEASUREMENTS = [number + 0.5 for number in SHUFFLED_INTEGERS]
CLASSES = ["a", "b"] * 15


@dataclass(frozen=True)
class Limits:
    max_unpacked_bytes: int = 2**31
    max_rows: int = 10**6
    max_columns: int = 20_000
    max_cell_bytes: int = 2**20


DEFAULT_LIMITS = Limits()


def make_csv(**columns):
    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows([list(columns), *zip(*columns.values(), strict=True)])
    return file.getvalue()


def make_workbook(edit_sheet=None, **rows_by_sheet):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
        if edit_sheet:
            edit_sheet(sheet)
    file = io.BytesIO()
    workbook.save(file)
    return file.getvalue()


def make_ods(rows):
    """A row or a cell that starts with "<" is XML."""

    def format_cell(value):
        if not isinstance(value, str):
            return f'<table:table-cell office:value-type="float" office:value="{value}"/>'
        if value.startswith("<"):
            return value
        return f'<table:table-cell office:value-type="string"><text:p>{value}</text:p></table:table-cell>'

    body = "".join(
        row if isinstance(row, str) else f"<table:table-row>{''.join(map(format_cell, row))}</table:table-row>"
        for row in rows
    )
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table", "text")
    )
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr(
            "content.xml", f'<office:body {namespaces}><table:table table:name="s">{body}</table:table></office:body>'
        )
    return file.getvalue()


def make_parquet(columns, **writer_options):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pa.table(columns), file, **writer_options)
    return file.getvalue()


def make_arrow(columns, *, open_writer=pa.ipc.new_stream, compression=None, rows_per_batch=None):
    table = pa.table(columns)
    file = io.BytesIO()
    with open_writer(file, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table, rows_per_batch)
    return file.getvalue()


def open_content(content):
    return io.BytesIO(content.encode() if isinstance(content, str) else content)


def upload_content(content, limits=DEFAULT_LIMITS, reserved=None, keep_unlabeled=False, **options):
    read_options = ReadOptions(**{name: options.pop(name) for name in ReadOptions.model_fields if name in options})
    return read_table(
        open_content(content),
        read_options,
        ColumnOptions(**options),
        limits,
        reserved=reserved,
        keep_unlabeled=keep_unlabeled,
    )


def read_schema(content, **options):
    return upload_content(content, **options).table.schema


def read_values(content, **options):
    return upload_content(content, **options).table.data.to_pydict()


def read_types(content, **options):
    """Return the type of each feature."""
    return {column.name: column.type for column in read_schema(content, **options).features}


def read_notes(content, **options):
    return {note.code: note.message for note in upload_content(content, **options).notes}


def make_single_feature_file(cells):
    return "\n".join(["v\tlabel", *(f"{cell}\t{'ab'[index % 2]}" for index, cell in enumerate(cells))])


def parse_cells(cells, **options):
    """Return the typed values of an uploaded feature that has these cells."""
    return read_values(make_single_feature_file(cells), **options)["v"]


def capture_error(content, error_class=InvalidInputError, **options):
    with pytest.raises(error_class) as caught:
        upload_content(content, **options)
    return caught.value


def read_batches(content, schema, read_options=None, **arguments):
    return list(read_rows(open_content(content), schema, read_options or ReadOptions(), DEFAULT_LIMITS, **arguments))


def read_query_values(content, schema):
    batches = read_batches(content, schema)
    assert not any(batch.errors for batch in batches)
    return pa.concat_tables(batch.data for batch in batches).to_pydict()


def read_appended_values(content, schema, **options):
    return read_labeled_rows(open_content(content), schema, ReadOptions(**options), DEFAULT_LIMITS).data.to_pydict()
