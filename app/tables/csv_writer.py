"""Writes tables as CSV, escaping text that a spreadsheet would evaluate as a formula."""

import pyarrow as pa
import pyarrow.compute as pc

from app.core.scalars import format_date
from app.core.schema import Schema
from app.tables.arrays import combine_chunks, get_string_data, is_numeric_type, to_text, try_cast

ROWS_PER_BATCH = 65_536

# Text that starts with the escape character gets another, so that removing one always restores it.
_FORMULA_PATTERN = r"^'*([\t\r]|\s*[=+\-@])"
_SIGNED_NUMBER_PATTERN = r"^ *[+-]([0-9.,]*[0-9][.,]?([eE][+-]?[0-9]+)?%?)? *$"


def write_csv(table: pa.Table, *, header: bool) -> bytes:
    """Return `table` as UTF-8 lines, with an empty cell for null and "[0.1, 0.2]" for a vector."""
    chunks: list[bytes] = []
    if header:
        names = _format_fields(pa.array(table.column_names, pa.string()))
        chunks.append(",".join(names.to_pylist()).encode() + b"\n")
    for batch in table.to_batches(max_chunksize=ROWS_PER_BATCH):
        if batch.num_rows:
            fields = list(map(_format_fields, batch.columns))
            fields[-1] = pc.binary_join_element_wise(fields[-1], "\n", "")
            chunks.append(get_string_data(pc.binary_join_element_wise(*fields, ",")))
    return b"".join(chunks)


def format_date_columns(schema: Schema, data: pa.Table) -> pa.Table:
    """Return `data`, which is typed like `Table.data`, with its dates as ISO 8601 text."""
    for column in schema.columns:
        if column.type == "date" and column.name in data.column_names:
            seconds = combine_chunks(data[column.name]).dictionary_encode()
            dates = pa.array(map(format_date, seconds.dictionary.to_pylist()), pa.string()).take(seconds.indices)
            data = data.set_column(data.column_names.index(column.name), column.name, dates)
    return data


def unescape_formulas(cells: pa.Array) -> pa.Array:
    """Remove the leading ' that `write_csv` adds to string `cells`."""
    unescaped = pc.utf8_slice_codeunits(cells, 1)
    return pc.if_else(pc.and_(pc.starts_with(cells, "'"), _needs_escape(unescaped)), unescaped, cells)


def _needs_escape(cells: pa.Array) -> pa.Array:
    is_formula = pc.match_substring_regex(cells, _FORMULA_PATTERN)
    is_signed_number = pc.match_substring_regex(cells.filter(is_formula), _SIGNED_NUMBER_PATTERN)
    return pc.replace_with_mask(is_formula, is_formula, pc.invert(is_signed_number))


def _format_fields(column: pa.Array) -> pa.Array:
    cells = to_text(column)
    if is_numeric_type(column.type):
        return cells
    data = get_string_data(cells).to_pybytes()
    if any(character in data for character in b"=+-@\t\r"):
        if not data.translate(None, b"0123456789.+-eE") and try_cast(cells, pa.float64()) is not None:
            return cells
        needs_escape = _needs_escape(cells)
        if pc.any(needs_escape).as_py():
            cells = pc.if_else(needs_escape, pc.binary_join_element_wise("'", cells, ""), cells)
    # Semicolons and tabs are quoted too: if a spreadsheet splits at them, the text after one could start a formula.
    if any(character in data for character in b'",;\t\r\n'):
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
        cells = pc.if_else(pc.match_substring_regex(cells, r'[",;\t\r\n]'), quoted, cells)
    return cells
