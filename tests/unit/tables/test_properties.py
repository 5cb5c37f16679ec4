"""Seeded properties: the reader raises only its own errors, and an export reads back unchanged."""

import os
from collections import Counter

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from app.core.errors import ServiceError
from app.tables import ReadOptions, format_date_columns, read_records, write_csv
from tests.unit.tables.helpers import (
    CANONICAL_CSV,
    make_csv,
    read_appended_values,
    read_batches,
    read_schema,
    read_values,
    upload_content,
)
from tests.unit.tables.saved_files import SAVED_FILES

EXAMPLE_COUNT = int(os.environ.get("EXAMPLES", 150))
seeded = settings(
    max_examples=EXAMPLE_COUNT, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
SCHEMA = read_schema(CANONICAL_CSV)
TOKENS = [
    *",,;\t| \n\n\r\"'=-.[]{}:#%$\0é²٣",
    *[
        r"x",
        r"y",
        r"label",
        r"id",
        r"1",
        r"2.5",
        r"1,234",
        r"007",
        r"NA",
        r"inf",
        r"1e999",
        r"Total",
        r"1/2/2024",
        r"2024-01-31",
        r"45000",
        r"8:30",
        r"kg",
        r"[1]",
        r"\ud800",
        r"sep=",
    ],
]
cells = st.lists(st.sampled_from(TOKENS), max_size=3).map("".join)
csv_files = st.integers(1, 4).flatmap(
    lambda width: st.lists(st.lists(cells, min_size=width, max_size=width).map(",".join), max_size=8).map("\n".join)
)
# A workbook starts a process, which is too slow here.
saved_files = st.sampled_from([content for name, content in SAVED_FILES.items() if name not in ("xlsx", "ods")])
read_options = st.fixed_dictionaries(
    {},
    optional={
        "header": st.booleans(),
        "separator": st.sampled_from(["space", ",", ".", "'", "ab"]),
        "encoding": st.sampled_from(["utf-16", "utf-7", "hex", "idna", "unicode_escape"]),
        "decimal": st.sampled_from(".,"),
    },
)
column_options = st.dictionaries(
    st.sampled_from(["label", "ignore", "numbers", "categories", "text"]), st.sampled_from("123x"), max_size=2
)


@st.composite
def corrupted_files(draw):
    content = draw(saved_files)
    content = content.encode() if isinstance(content, str) else content
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(content)))
        end = start + draw(st.integers(0, 3))
        content = content[:start] + draw(cells.map(str.encode) | st.binary(max_size=2)) + content[end:]
    return content


def check_upload(content, options):
    table = upload_content(content, **options).table
    assert len(table.ids) == len(table.data) > 0
    assert table.schema.features
    assert table.data[table.schema.label.name].null_count == 0
    assert write_csv(format_date_columns(table.schema, table.data), header=True)


def check_queries(content, options):
    for batch in read_batches(content, SCHEMA, ReadOptions(**options)):
        assert len(batch.cells) == len(batch.data) == len(batch.line_numbers) > max(batch.errors, default=-1)


def check_append(content, options):
    assert None not in read_appended_values(content, SCHEMA, **options)["label"]


def test_readers_raise_only_service_errors():
    accepted_counts = Counter()

    @seeded
    @given(corrupted_files() | csv_files, st.just({}) | read_options, st.just({}) | column_options)
    def read_file(content, reading, columns):
        for check, options in ((check_upload, reading | columns), (check_queries, reading), (check_append, reading)):
            try:
                check(content, options)
            except ServiceError:
                continue
            accepted_counts[check] += 1

    read_file()
    for check in (check_upload, check_queries, check_append):
        assert accepted_counts[check] >= EXAMPLE_COUNT // 30


numbers = st.floats(-1e150, 1e150)
records = st.fixed_dictionaries(
    {
        "=n": st.none() | numbers,
        "day": st.none() | st.datetimes().map(str),
        "kind": st.sampled_from([None, "=a", "'=a", "-", "a,b", 'say "x"', "two\nlines"]),
        "vector": st.none() | st.lists(numbers, min_size=2, max_size=2),
        "note": st.none() | cells,
        "label": st.sampled_from(["NA", "@b", "01"]),
    }
)


@settings(seeded, max_examples=EXAMPLE_COUNT // 3)
@given(st.lists(records, max_size=6))
def test_export_reads_back_as_same_table(added):
    first = {"=n": 0.1, "day": "2024-01-31", "kind": "plain", "vector": [0.1, 2], "note": "words", "label": "a"}
    schema = read_schema(make_csv(**{name: [value] for name, value in first.items()}), ignore="note")
    data = read_records([first, *added], schema)
    export = write_csv(format_date_columns(schema, data), header=True)
    assert read_values(export, ignore="note") == data.to_pydict()
    assert read_appended_values(export, schema) == data.to_pydict()
