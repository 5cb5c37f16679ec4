"""The canonical table, saved in many ways."""

import gzip
import json

import pyarrow as pa

from tests.unit.tables.helpers import (
    CANONICAL_BODY,
    CANONICAL_CSV,
    CANONICAL_HEADER,
    CANONICAL_ROWS,
    CANONICAL_VALUES,
    make_arrow,
    make_ods,
    make_parquet,
    make_workbook,
)

NAMES = list(CANONICAL_VALUES)
RECORDS = [dict(zip(NAMES, row, strict=True)) for row in CANONICAL_ROWS]
ARFF_HEADER = (
    "% Plots\n@RELATION 'east field'\n@attribute x real\n@ATTRIBUTE 'y' integer\n@attribute label {a, b}\n@data\n"
)

SAVED_FILES = {
    "bom_crlf": CANONICAL_CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr": CANONICAL_CSV.replace("\n", "\r"),
    "no_final_newline": CANONICAL_CSV.strip(),
    "utf16": CANONICAL_CSV.replace(",", "\t").encode("utf-16"),
    "pipes": CANONICAL_CSV.replace(",", "|"),
    "aligned": " " + CANONICAL_CSV.replace(",", "   ").replace("\n", " \n "),
    "doubled_tabs": CANONICAL_CSV.replace(",", "\t").replace("8.5\t", "8.5\t\t"),
    "semicolons": CANONICAL_CSV.replace(",", ";").replace(".", ","),
    "spaces_decimal_commas": CANONICAL_CSV.replace(",", " ").replace(".", ","),
    "sep_line": "sep=|\n" + CANONICAL_CSV.replace(",", "|"),
    "padded_cells": CANONICAL_CSV.replace(",", " , "),
    "space_before_quotes": CANONICAL_CSV.replace(",a", ', "a"'),
    "title": "Plots, east field\n\n" + CANONICAL_CSV,
    "export_details": "Exported,2024-05-01,\nRows,4,\n,,\n" + CANONICAL_CSV,
    "group_names": "size,size,\n" + CANONICAL_CSV,
    "units_row": f"{CANONICAL_HEADER}\ncm,kg,\n{CANONICAL_BODY}",
    "repeated_units_row": f"{CANONICAL_HEADER}\ncm,cm,\n{CANONICAL_BODY}",
    "empty_rows": CANONICAL_CSV.replace("a\n", "a\n \n,,\n") + "\n\n",
    "delimiter_after_data": f"{CANONICAL_HEADER}\n" + CANONICAL_BODY.replace("\n", ",\n"),
    "delimiter_after_names": f"{CANONICAL_HEADER},\n{CANONICAL_BODY}",
    "footers": CANONICAL_CSV + "Total,21,\n\nSource: survey, 2024\n",
    "footer_without_newline": CANONICAL_CSV + "End of report",
    "complete_total": CANONICAL_CSV + "20,21,Total\n",
    "total_above_data": f"{CANONICAL_HEADER}\n20,21,Grand Total\n{CANONICAL_BODY}",
    "repeated_header": CANONICAL_CSV.replace("2.5,", f"\ufeff{CANONICAL_HEADER}\n2.5,"),
    "code_fence": f"```csv\n{CANONICAL_CSV}```\n",
    "gzip": gzip.compress(CANONICAL_CSV.encode()),
    "json_records": json.dumps(RECORDS),
    "json_wrapper": json.dumps({"count": 4, "items": RECORDS, "links": [{"rel": "next"}]}, indent=1),
    "json_columns": json.dumps(CANONICAL_VALUES),
    "json_indexed_columns": json.dumps({name: dict(enumerate(column)) for name, column in CANONICAL_VALUES.items()}),
    "json_lists": json.dumps([NAMES, *CANONICAL_ROWS]),
    "json_lines": "\n".join(map(json.dumps, RECORDS)),
    "arff": ARFF_HEADER + CANONICAL_BODY,
    "sparse_arff": ARFF_HEADER + "{0 1.5, 1 2}\n{0 8.5, 1 9, 2 b}\n{0 2.5, 1 3}\n{0 7.5, 1 7, 2 b}\n",
    "parquet": make_parquet(CANONICAL_VALUES),
    "parquet_row_groups": make_parquet(CANONICAL_VALUES, row_group_size=1),
    "parquet_delta": make_parquet(
        CANONICAL_VALUES, use_dictionary=False, column_encoding={"label": "DELTA_BYTE_ARRAY"}
    ),
    "arrow_stream": make_arrow(CANONICAL_VALUES, rows_per_batch=3),
    "arrow_file_zstd": make_arrow(CANONICAL_VALUES, open_writer=pa.ipc.new_file, compression="zstd"),
    "arrow_string_view": make_arrow(
        CANONICAL_VALUES | {"label": pa.array(CANONICAL_VALUES["label"], pa.string_view())}
    ),
    "arrow_dictionary": make_arrow(
        CANONICAL_VALUES | {"label": pa.array(CANONICAL_VALUES["label"]).dictionary_encode()}
    ),
    "xlsx": make_workbook(
        about=[["Prose"]] * 30, data=[[None, "Title"], [], *([None, *row] for row in [NAMES, *CANONICAL_ROWS])]
    ),
    "ods": make_ods([NAMES, *CANONICAL_ROWS]),
}
