"""Further rows under a model's schema, from files, Arrow tables and JSON objects."""

import json

import numpy as np
import pyarrow as pa
import pytest

from app.core.errors import InvalidInputError
from app.core.schema import Column, Schema
from app.tables import ReadOptions, read_labeled_rows, read_query_table, read_records
from tests.unit.tables.helpers import (
    CANONICAL_CSV,
    DEFAULT_LIMITS,
    make_parquet,
    open_content,
    read_appended_values,
    read_batches,
    read_query_values,
    read_schema,
)

SCHEMA = read_schema(CANONICAL_CSV)
INTEGER_SCHEMA = read_schema("id,x,label\n1,1.5,1\n2,2.5,2\n")
GERMAN_SCHEMA = read_schema("v;day;label\n1.234,5;31/01/1970;a\n")
ENGLISH_SCHEMA = read_schema("v,day,label\n1.5,01/31/1970,a\n")
LABEL = Column("label", "label", "category")
VECTOR_SCHEMA = Schema((Column("v", "feature", "vector", vector_length=2), LABEL), "classification")
ELEMENT_SCHEMA = Schema(
    (Column("v.0", "feature", "number"), Column("v.1", "feature", "number"), LABEL), "classification"
)
JANUARY_2 = 86400
FEBRUARY_1 = 31 * 86400


@pytest.mark.parametrize("content", ["Y,other,x\n2,w,1\n", "1,2\n", "1,2,a\n", "Title\n\nx;y\n1;2", '{"y": 2, "x": 1}'])
def test_read_rows_matches_columns_by_name_or_position(content):
    values = read_query_values(content, SCHEMA)
    assert values["x"] == [1]
    assert values["y"] == [2]


def test_read_rows_matches_name_with_other_word_separators():
    schema = read_schema("sepal_length,y,label\n1.5,2,a\n")
    assert read_query_values("y,Sepal Length\n1,2\n", schema)["sepal_length"] == [2]


def test_read_rows_recognizes_header_by_model_names():
    schema = read_schema("hue,label\ndark red,a\nblue,b\n")
    assert read_query_values("hue\ndark red\na;b, c\n", schema)["hue"] == ["dark red", "a;b, c"]
    assert read_query_values("dark red\nblue\n", schema)["hue"] == ["dark red", "blue"]


def test_read_rows_recognizes_numeric_header():
    schema = read_schema("0,1,label\n5,6,a\n")
    assert read_query_values("1,0\n7,8\n", schema) == {"0": [8], "1": [7], "label": [None]}


@pytest.mark.parametrize(
    ("content", "message"),
    [("x,y,lable\n1,2,a\n", r"no column 'label'.* Did you mean 'lable'\?"), ("1,2\n", "needs 3")],
)
def test_read_labeled_rows_missing_column_raises(content, message):
    with pytest.raises(InvalidInputError, match=message):
        read_appended_values(content, SCHEMA)


def test_read_labeled_rows_rejects_unknown_column_on_request():
    file = open_content("x,y,z,label\n1,2,3,a\n")
    with pytest.raises(InvalidInputError, match="no column 'z'"):
        read_labeled_rows(file, SCHEMA, ReadOptions(), DEFAULT_LIMITS, reject_unknown_columns=True)


def test_read_labeled_rows_skips_unlabeled_row_with_note():
    rows = read_labeled_rows(open_content("x,y,label\n1,2,\n3,4,a\n"), SCHEMA, ReadOptions(), DEFAULT_LIMITS)
    assert rows.line_numbers.tolist() == [3]
    assert [note.code for note in rows.notes] == ["row_skipped"]


def test_read_labeled_rows_keeps_unlabeled_row_on_request():
    file = open_content("x,y,label\n1,2,\n3,4,a\n")
    rows = read_labeled_rows(file, SCHEMA, ReadOptions(), DEFAULT_LIMITS, keep_unlabeled=True)
    assert rows.data["label"].to_pylist() == [None, "a"]


def test_read_rows_keeps_every_line_and_reports_invalid_ones():
    content = 'note,y,x\n=1, 02,1.50\nbad,oops,1\n\nshort\n,,\n"open,1,2\n"w",1,2,3\nlast,9,8\n,,\n'
    (batch,) = read_batches(content, SCHEMA)
    assert batch.line_numbers.tolist() == [2, 3, 5, 6, 7, 8, 9]
    assert {row: error.location["line"] for row, error in batch.errors.items()} == {1: 3, 2: 5, 4: 7, 5: 8}
    assert batch.cells.slice(0, 1).to_pylist() == [{"note": "=1", "y": " 02", "x": "1.50"}]
    assert batch.data["y"].to_pylist()[:2] == [2, None]
    assert batch.unknown_columns == ["note"]


def test_read_rows_splits_into_batches():
    batches = read_batches("x,y\n1,2\n3,4\n5,6\n7,no\n9,0\n", SCHEMA, rows_per_batch=2)
    assert [batch.line_numbers.tolist() for batch in batches] == [[2, 3], [4, 5], [6]]
    assert [list(batch.errors) for batch in batches] == [[], [1], []]


@pytest.mark.parametrize(
    ("arguments", "invalid_rows"), [({}, []), ({"labeled": True}, [2, 3]), ({"required_columns": ["id"]}, [3])]
)
def test_read_rows_validates_only_required_columns(arguments, invalid_rows):
    (batch,) = read_batches("id,x,label\n3,1,2.0\n4,1,\n5,1,cat\n007,1,1\n", INTEGER_SCHEMA, **arguments)
    assert list(batch.errors) == invalid_rows
    assert batch.data["label"].to_pylist() == ["2", None, None, "1"]


@pytest.mark.parametrize(
    ("schema", "content", "number", "day"),
    [
        pytest.param(GERMAN_SCHEMA, "v;day\n1.234;02/01/1970\n", 1234, JANUARY_2, id="same_dialect"),
        pytest.param(GERMAN_SCHEMA, "v,day\n1.234,1970-01-02\n", 1.234, JANUARY_2, id="export"),
        pytest.param(GERMAN_SCHEMA, "v;day\n1.234;02/01/1970\n0.5;02/13/1970\n", 1.234, FEBRUARY_1, id="own_evidence"),
        pytest.param(
            ENGLISH_SCHEMA,
            "v;day\n" + "1,234;02/01/1970\n" * 9000 + "0,5;13/01/1970\n",
            1.234,
            JANUARY_2,
            id="late_evidence",
        ),
    ],
)
def test_read_rows_resolves_conventions(schema, content, number, day):
    values = read_query_values(content, schema)
    assert values["v"][0] == number
    assert values["day"][0] == day


@pytest.mark.parametrize(
    ("schema", "content", "option"),
    [
        (ENGLISH_SCHEMA, "v;day;label\n1,234;1970-01-02;a\n", {"decimal": ","}),
        (ENGLISH_SCHEMA, "v;day;label\n1.234;1970-01-02;a\n", {"decimal": "."}),
        (GERMAN_SCHEMA, "v\tday\tlabel\n1.234\t1970-01-02\ta\n", {"decimal": "."}),
        (GERMAN_SCHEMA, "v,day,label\n1.234,01/02/1970,a\n", {"date_order": "mdy"}),
    ],
)
def test_read_labeled_rows_ambiguous_value_in_other_dialect_requires_option(schema, content, option):
    with pytest.raises(InvalidInputError) as caught:
        read_appended_values(content, schema)
    assert caught.value.location["field"] in option
    assert read_appended_values(content, schema, **option) == {"v": [1.234], "day": [JANUARY_2], "label": ["a"]}


def test_read_rows_other_unit_is_error():
    (batch,) = read_batches("v\n2 kg\n3\n4 lb\n", read_schema("v,label\n1.5 kg,a\n"))
    assert batch.data["v"].to_pylist() == [2, 3, None]
    assert "its unit is 'kg'" in batch.errors[2].message


@pytest.mark.parametrize(
    "content", [json.dumps([{"v": [1, 2]}]), make_parquet({"v": [[1, 2]]})], ids=["json", "parquet"]
)
def test_read_rows_list_fits_vector_or_element_columns(content):
    assert read_query_values(content, VECTOR_SCHEMA)["v"] == [[1, 2]]
    assert read_query_values(content, ELEMENT_SCHEMA)["v.1"] == [2]


def test_read_query_table_does_not_copy_floats():
    values = np.array([1.5, 2.5], np.float32)
    batch = read_query_table(pa.table({"x": values, "y": [1, 2]}), SCHEMA, DEFAULT_LIMITS)
    assert np.shares_memory(batch.data["x"].chunk(0).to_numpy(), values)
    assert batch.data["y"].type == pa.float64()


def test_read_query_table_does_not_copy_vectors():
    values = np.arange(4, dtype=np.float32)
    batch = read_query_table(
        pa.table({"v": pa.FixedSizeListArray.from_arrays(values, 2)}), VECTOR_SCHEMA, DEFAULT_LIMITS
    )
    assert np.shares_memory(batch.data["v"].chunk(0).values.to_numpy(), values)


def test_read_query_table_equals_read_rows():
    table = pa.table({"x": [np.nan, np.inf, 1.0], "y": ["2", "3", "oops"], "z": [1, 2, 3]})
    (expected,) = read_batches(make_parquet(table), SCHEMA)
    batch = read_query_table(table, SCHEMA, DEFAULT_LIMITS)
    assert batch.data == expected.data
    assert list(batch.errors) == list(expected.errors) == [1, 2]
    assert batch.unknown_columns == ["z"]


def test_read_query_table_without_rows_is_empty():
    table = pa.table({"x": [1.5], "y": ["2"]}).slice(0, 0)
    assert len(read_query_table(table, SCHEMA, DEFAULT_LIMITS).data) == 0


def test_read_records_converts_values():
    data = read_records([{"x": None, "label": 3.0}, {"id": 7, "x": "2", "label": "4"}], INTEGER_SCHEMA)
    assert data.to_pydict() == {"id": [None, 7], "x": [None, 2], "label": ["3", "4"]}


def test_read_records_list_fits_vector_or_element_columns():
    records = [{"v": [1, 2], "label": "a"}, {"v": None, "label": "a"}]
    assert read_records(records, VECTOR_SCHEMA)["v"].to_pylist() == [[1, 2], None]
    assert read_records(records, ELEMENT_SCHEMA)["v.1"].to_pylist() == [2, None]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"label": 1}, "'x' is absent"),
        ({"x": 1}, "label 'label' is missing"),
        ({"x": 1, "lable": 1}, "Did you mean 'label'"),
        ({"x": 1, "label": "cat"}, "whole numbers"),
        ({"id": 10**18 + 1, "x": 1, "label": 1}, "too many digits"),
    ],
)
def test_read_records_invalid_record_names_its_row(record, message):
    with pytest.raises(InvalidInputError, match=message) as caught:
        read_records([{"x": 1, "label": 1}, record], INTEGER_SCHEMA)
    assert caught.value.location["row"] == 1
