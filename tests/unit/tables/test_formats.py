"""Detection and reading of each file format, its errors and its limits."""

import datetime
import gzip
import json
from decimal import Decimal

import pyarrow as pa
import pytest

from app.core.errors import InvalidInputError, LimitExceededError
from app.tables import read_arrow_stream
from app.tables.formats import encoding
from tests.unit.tables.helpers import (
    CANONICAL_BODY,
    CANONICAL_CSV,
    CANONICAL_HEADER,
    CANONICAL_VALUES,
    DEFAULT_LIMITS,
    Limits,
    capture_error,
    make_arrow,
    make_csv,
    make_parquet,
    make_workbook,
    read_notes,
    read_schema,
    read_types,
    read_values,
    upload_content,
)
from tests.unit.tables.saved_files import ARFF_HEADER, RECORDS, SAVED_FILES


@pytest.mark.parametrize("name", SAVED_FILES)
def test_read_table_saved_file_equals_canonical_table(name):
    upload = upload_content(SAVED_FILES[name])
    assert upload.table.data.to_pydict() == CANONICAL_VALUES
    assert upload.table.ids.tolist() == [0, 1, 2, 3]
    assert upload.next_id == 4


def test_read_table_reports_detected_dialect():
    expected = {"format": "csv", "encoding": "utf-8", "separator": ";", "header": True, "decimal": ","}
    assert upload_content(SAVED_FILES["semicolons"]).source == expected


def test_read_table_separator_and_encoding_override_detection():
    content = "a,b:label\n1:é\n".encode("cp850")
    assert read_values(content, separator=":", encoding="cp850") == {"a,b": [1], "label": ["é"]}


def test_delimiter_detection_quoted_prose_with_line_breaks_is_comma():
    prose = [f"we waited {index} hours\nand then we left\nwith no reply at all" for index in range(12)]
    assert read_values(make_csv(body=prose, label="ab" * 6))["body"] == prose


@pytest.mark.parametrize(
    ("codec", "name", "classes"),
    [
        ("gb18030", "颜色", ["绿色", "好的"]),
        ("gb18030", "sex", ["男", "女"]),
        ("big5", "顏色", ["綠色", "咖啡"]),
        ("cp1251", "цвет", ["синий", "хороший"]),
        ("koi8-r", "цвет", ["синий", "хороший"]),
        ("cp1253", "χρώμα", ["κόκκινο", "πράσινο"]),
        ("cp1254", "durum", ["başarılı", "başarısız"]),
        ("cp1255", "צבע", ["אדום", "ירוק"]),
        ("cp1252", "plan", ["£ plan", "° plan"]),
    ],
)
def test_encoding_detection_legacy_codec_decodes_text(codec, name, classes):
    content = make_csv(x=[1.5, 2.5] * 5, **{name: classes * 5}).encode(codec)
    assert read_values(content)[name] == classes * 5


def test_encoding_detection_finds_accent_at_end_of_file():
    content = (CANONICAL_CSV + CANONICAL_BODY * 5000 + "1,1,café\n").encode("cp1252")
    assert read_values(content)["label"][-1] == "café"


@pytest.mark.parametrize("line", ["1,grün\n", '{"x": 1, "label": "grün"}\n'])
def test_encoding_detection_stray_byte_in_utf8_names_its_line(line):
    error = capture_error((line * 4).encode() + line.encode("cp1252"))
    assert error.location == {"line": 5, "field": "encoding"}


def test_parquet_typed_columns_keep_their_values():
    day = datetime.date(1970, 1, 2)
    content = make_parquet({"n": [1.234, None], "day": [day, day], "ok": [True, False], "label": [1, 2]})
    assert read_values(content) == {
        "n": [1.234, None],
        "day": [86400] * 2,
        "ok": ["true", "false"],
        "label": ["1", "2"],
    }


def test_parquet_decimal_and_time_columns_are_numbers():
    content = make_parquet({"price": [Decimal("1.234")], "start": [datetime.time(8, 30)], "label": ["a"]})
    assert read_values(content) == {"price": [1.234], "start": [8.5], "label": ["a"]}


def test_parquet_nested_columns_flatten_as_json_does():
    records = [
        {"size": {"w": 1.5, "h": 2.5}, "tags": ["p"], "label": "a"},
        {"size": None, "tags": ["q", "r"], "label": "b"},
    ]
    expected = {
        "size.w": [1.5, None],
        "size.h": [2.5, None],
        "tags.0": ["p", "q"],
        "tags.1": [None, "r"],
        "label": ["a", "b"],
    }
    for content in (json.dumps(records), make_parquet(pa.Table.from_pylist(records), row_group_size=1)):
        assert list(read_values(content).items()) == list(expected.items())


def test_json_key_absent_from_first_record_keeps_its_position():
    records = [{"y": 2, "label": "a"}, *RECORDS]
    assert list(read_values(json.dumps(records))) == ["x", "y", "label"]


def test_json_two_row_lists_require_sheet():
    content = json.dumps({"train": RECORDS[:3], "test": RECORDS[3:]})
    assert "'train', 'test'" in capture_error(content).message
    assert read_values(content, sheet="test")["x"] == [7.5]


def test_json_unrelated_row_list_gets_note():
    assert "'links'" in read_notes(SAVED_FILES["json_wrapper"])["sheet_chosen"]


def test_arff_declared_types_override_inference():
    header = "@relation r\n@attribute zone {1,2}\n@attribute day date 'yyyy-MM-dd'\n@attribute n integer\n@data\n"
    content = header + "1,2024-01-31,3\n2,?,4\n"
    assert read_types(content) == {"zone": "category", "day": "date"}
    assert read_schema(content).task == "regression"


@pytest.mark.parametrize(
    ("content", "code", "line"),
    [
        pytest.param(CANONICAL_CSV + "1,2,a,b\n" + CANONICAL_BODY, "bad_line", 6, id="extra_cell"),
        pytest.param(CANONICAL_CSV + "1,2\n", "bad_line", 6, id="missing_cell"),
        pytest.param(CANONICAL_CSV + '1,2,"two\nlines"\n\n1,a\n' + CANONICAL_BODY, "bad_line", 9, id="after_multiline"),
        pytest.param(CANONICAL_CSV + '1,2,"a\n' + CANONICAL_BODY, "bad_line", 6, id="unclosed_quote"),
        pytest.param(CANONICAL_CSV + '1,2,"a\n', "bad_line", 6, id="unclosed_quote_at_end"),
        pytest.param("x,label\n1,5,a\n2,5,b\n3,5,a\n", "bad_line", 2, id="unquoted_decimal_comma"),
        pytest.param("1,2\n" + CANONICAL_BODY, "bad_line", 1, id="short_first_line"),
        pytest.param("l.5,2,a\n" + CANONICAL_BODY * 9, "bad_value", 1, id="typo_in_first_line"),
        pytest.param(CANONICAL_CSV + "y,x,label\n" + CANONICAL_BODY, "bad_line", 6, id="reordered_header"),
        pytest.param('[{"x": 1},\n{"x": 2},\n]', "bad_json", 2, id="trailing_comma"),
        pytest.param('[{"x": ' + "1" * 5000 + "}]", "bad_json", 1, id="huge_integer"),
        pytest.param("", "empty_file", None, id="empty"),
        pytest.param(CANONICAL_HEADER, "no_rows", None, id="header_only"),
        pytest.param("x\n1\n2\n", "one_column", None, id="one_column"),
        pytest.param("<html><table>", "unknown_format", None, id="html"),
        pytest.param(b"knn-service archive\n\x01\0\0\0", "unknown_format", None, id="model_archive"),
        pytest.param(ARFF_HEADER + "1,2,c\n", "unreadable_file", None, id="undeclared_arff_class"),
        pytest.param(SAVED_FILES["gzip"][:-9], "unreadable_file", None, id="truncated_gzip"),
        pytest.param(SAVED_FILES["xlsx"][:-99], "unreadable_file", None, id="truncated_xlsx"),
        pytest.param(SAVED_FILES["parquet"][:-9], "unreadable_file", None, id="truncated_parquet"),
        pytest.param(SAVED_FILES["arrow_stream"][:-30], "unreadable_file", None, id="truncated_arrow"),
        pytest.param(b"\xd0\xcf\x11\xe0 and no more", "unreadable_file", None, id="truncated_xls"),
    ],
)
def test_read_table_malformed_file_reports_code_and_line(content, code, line):
    error = capture_error(content)
    assert error.code == code
    assert error.location.get("line") == line


@pytest.mark.parametrize("chunk_bytes", [7, 64, 301])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_delimited_reader_result_is_independent_of_chunk_size(monkeypatch, chunk_bytes, newline):
    lines = [f'{i * 7 % 31},"é{i % 3}\n,",{i % 4 if i < 30 else "many"},{"ab"[i % 2]}' for i in range(40)]
    content = newline.join(["n,note,late,label", *lines[:9], "", "NA,,NA,", *lines[9:], ""])
    expected = read_values(content)
    monkeypatch.setattr(encoding, "CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr(encoding, "FIRST_CHUNK_BYTES", chunk_bytes)
    assert read_values(content) == expected
    assert expected["late"][28:32] == ["0", "1", "many", "many"]
    assert capture_error(content + "1,2" + newline).location["line"] == 84


REPETITIVE_TEXT = {"x": ["a" * 1000] * 1000, "y": [1] * 1000}


@pytest.mark.parametrize(
    ("content", "limit_name", "limit"),
    [
        pytest.param(CANONICAL_CSV, "max_rows", 3, id="csv_rows"),
        pytest.param(SAVED_FILES["parquet"], "max_rows", 3, id="parquet_rows"),
        pytest.param(SAVED_FILES["arrow_stream"], "max_rows", 3, id="arrow_rows"),
        pytest.param(CANONICAL_CSV, "max_columns", 2, id="csv_columns"),
        pytest.param(SAVED_FILES["json_lines"], "max_columns", 2, id="json_columns"),
        pytest.param(make_parquet({"v": [[0.5] * 9], "label": ["a"]}), "max_columns", 9, id="vector_length"),
        pytest.param(CANONICAL_CSV + "1,2," + "a" * 101, "max_cell_bytes", 100, id="cell"),
        pytest.param(gzip.compress(b"1,a\n" * 100_000), "max_unpacked_bytes", 99_999, id="gzip"),
        pytest.param(SAVED_FILES["xlsx"], "max_unpacked_bytes", 1000, id="xlsx"),
        pytest.param(make_parquet(REPETITIVE_TEXT), "max_unpacked_bytes", 99_999, id="parquet_dictionary"),
        pytest.param(
            make_parquet(REPETITIVE_TEXT, use_dictionary=False, column_encoding={"x": "DELTA_BYTE_ARRAY"}),
            "max_unpacked_bytes",
            99_999,
            id="parquet_delta",
        ),
        pytest.param(
            make_workbook(lambda sheet: sheet.cell(1048576, 16384, "far"), s=[["x"]]),
            "max_unpacked_bytes",
            2**31,
            id="distant_cell",
        ),
    ],
)
def test_read_table_over_limit_names_setting(content, limit_name, limit):
    error = capture_error(content, LimitExceededError, limits=Limits(**{limit_name: limit}))
    assert f"KNN_{limit_name.upper()}" in error.message


def test_read_table_exactly_at_limits_succeeds():
    assert read_values(CANONICAL_CSV, limits=Limits(max_rows=4, max_columns=3, max_cell_bytes=5)) == CANONICAL_VALUES


@pytest.mark.parametrize(
    "body",
    [
        pytest.param(make_arrow(REPETITIVE_TEXT, compression="zstd"), id="compressed"),
        pytest.param(make_arrow({"x": pa.array(REPETITIVE_TEXT["x"]).dictionary_encode()}), id="dictionary"),
        pytest.param(make_arrow({"x": pa.nulls(100_000)}), id="nulls"),
    ],
)
def test_read_arrow_stream_limits_expanded_size(body):
    assert len(body) < 99_999
    with pytest.raises(LimitExceededError):
        read_arrow_stream(body, Limits(max_unpacked_bytes=99_999))


@pytest.mark.parametrize(
    "body", [b"", b"not arrow", SAVED_FILES["arrow_stream"][:300]], ids=["empty", "text", "truncated"]
)
def test_read_arrow_stream_invalid_body_raises_input_error(body):
    with pytest.raises(InvalidInputError):
        read_arrow_stream(body, DEFAULT_LIMITS)


def test_parquet_with_changed_footer_byte_is_read_or_rejected():
    content = make_parquet(CANONICAL_VALUES, row_group_size=2)
    footer_size = int.from_bytes(content[-8:-4], "little")
    rejected_count = 0
    for position in range(len(content) - 8 - footer_size, len(content) - 8, 2):
        try:
            upload_content(content[:position] + bytes([content[position] ^ 0x30]) + content[position + 1 :])
        except InvalidInputError, LimitExceededError:
            rejected_count += 1
    assert rejected_count > footer_size / 20
