"""The type that a feature gets, and its parsed values."""

import json

import numpy as np
import pyarrow as pa
import pytest

from app.core.scalars import format_date
from tests.unit.tables.helpers import (
    CANONICAL_CSV,
    CLASSES,
    MEASUREMENTS,
    SHUFFLED_INTEGERS,
    capture_error,
    make_arrow,
    make_csv,
    make_parquet,
    make_single_feature_file,
    parse_cells,
    read_notes,
    read_types,
    read_values,
    upload_content,
)

SENTENCES = [f"the parcel number {number} never arrived at home" for number in SHUFFLED_INTEGERS]
VECTORS = [[0.5, 1.0], None, [0.25, -2.0]]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1e3", "+.5", "3.", " 4 "], [1000, 0.5, 3, 4]),
        (["1", "", "NA", "?", "#N/A", "-", "nan"], [1, *[None] * 6]),
        (["1,234.5", "2,000", "12,34,567"], [1234.5, 2000, 1234567]),
        (["1.234,5", "2.000", "0,125"], [1234.5, 2000, 0.125]),
        (["1\xa0234,5", "1'000"], [1234.5, 1000]),
        (["−1", "(2.5)", "3-", "４"], [-1, -2.5, -3, 4]),
        ([*["1.234"] * 9, "1,5"], [*[1.234] * 9, 1.5]),
        (["01", "02", "12"], [1, 2, 12]),
        (["$1,200.50", "-$3", "($4)", "5", "6 USD"], [1200.5, -3, -4, 5, 6]),
        (["1.200,50 €", "EUR 3"], [1200.5, 3]),
        (["10%", "5.6 %", "0.25"], [0.1, 0.056, 0.25]),
        (["12.5 kg", "3kg", "4 KG"], [12.5, 3, 4]),
        (["1 year", "2 years"], [1, 2]),
        (["-3,5 °C", "20 °C"], [-3.5, 20]),
        (["80 m²", "95 m²"], [80, 95]),
        (["08:15", "5:30 PM", "12:00:36 am", "36:00"], [8.25, 17.5, 0.01, 36]),
    ],
)
def test_number_column_parses_spellings(cells, expected):
    assert parse_cells(cells) == expected


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2024-01-31", "2024-01-31T10:00:00.25+02:00"], ["2024-01-31", "2024-01-31T08:00:00.250000"]),
        (["31/01/2024", "01/02/2024 13:05"], ["2024-01-31", "2024-02-01T13:05:00"]),
        (["1/31/24", "1/2/24 1:05 PM -05:30"], ["2024-01-31", "2024-01-02T18:35:00"]),
        (["31.01.2024", "2024/2/1", "2024年2月3日"], ["2024-01-31", "2024-02-01", "2024-02-03"]),
        (["31 Jan 2024", "March 2nd, 2024", "05-Sep-99"], ["2024-01-31", "2024-03-02", "1999-09-05"]),
        (["2024-01-31", "45323", "45324.5"], ["2024-01-31", "2024-02-01", "2024-02-02T12:00:00"]),
    ],
)
def test_date_column_parses_spellings(cells, expected):
    assert list(map(format_date, parse_cells(cells))) == expected


@pytest.mark.parametrize(
    "cells", [["02134", "90210"], ["4th", "5th", "6th"], ["3G", "4G", "5G"], ["12A", "14C", "3F"], ["SKU 12", "SKU 14"]]
)
def test_code_column_is_category(cells):
    assert parse_cells(cells) == cells


def test_zero_padded_code_after_first_rows_makes_category():
    assert parse_cells(["90210", "10001"] * 150 + ["02134"])[-1] == "02134"


@pytest.mark.parametrize(
    ("content", "option"),
    [
        ("v\tlabel\n1,234\ta\n900\tb", "decimal"),
        ("v;label\n1.234;a\n900;b", "decimal"),
        ("v;label\n" + "900;b\n" * 300 + "1.234;a\n", "decimal"),
        ("v,label\n01/02/2024,a\n03/04/2024,b", "date_order"),
        (make_single_feature_file(["$10", "¥1500", "$12"]), "categories"),
        (make_single_feature_file(["10 USD", "12 EUR"]), "categories"),
        (make_single_feature_file(["1.5 kg", "500 g", "2 kg"]), "categories"),
        (make_single_feature_file(["10%", "12", "15%"]), "numbers"),
    ],
    ids=["comma", "point", "late_point", "date", "symbols", "currency_codes", "units", "bare_percentage"],
)
def test_ambiguous_column_error_names_option(content, option):
    error = capture_error(content)
    assert error.location["field"] == option
    assert "line" in error.location


def test_decimal_option_resolves_ambiguous_numbers():
    assert parse_cells(["1,234", "900"], decimal=".") == [1234, 900]
    assert parse_cells(["1,234", "1.234"], decimal=",") == [1.234, 1234]


def test_date_order_option_resolves_ambiguous_dates():
    assert format_date(parse_cells(["01/02/2024"], date_order="mdy")[0]) == "2024-01-02"


def test_other_column_resolves_ambiguous_values():
    assert read_values("u;v;label\n0,5;1.234;a\n")["v"] == [1234]
    assert read_values("u,v,label\n01/31/1970,01/02/1970,a\n")["v"] == [86400]


def test_ignored_column_does_not_determine_decimal_separator():
    assert read_values('note,v,label\n"0,5",1.234,a\n', ignore="note")["v"] == [1.234]


def test_mixed_currencies_named_in_numbers_get_note():
    content = make_single_feature_file(["$10", "¥1500"])
    assert "'$', '¥'" in read_notes(content, numbers="v")["mixed_units"]


@pytest.mark.parametrize("value", ["12 kg", "inf", "-1e151", "0x10"])
@pytest.mark.parametrize("row_count", [6, 300])
def test_unparsable_value_among_numbers_names_its_cell(value, row_count):
    error = capture_error(make_csv(width=[*range(2, row_count + 2), value], label=["a"] * (row_count + 1)))
    assert error.location == {"line": row_count + 2, "column": "width", "field": "categories"}


def test_numbers_with_many_words_are_categories():
    content = make_csv(doors=["2", "3", "4", "more"] * 3, label=CLASSES[:12])
    assert read_types(content) == {"doors": "category"}
    assert "line 5" in read_notes(content)["mixed_column"]
    assert capture_error(content, numbers="doors").location["line"] == 5


def test_measurements_with_word_for_missing_values_raise():
    content = make_csv(mass=[*SHUFFLED_INTEGERS[:22], *["unknown"] * 8], x=MEASUREMENTS, label=CLASSES)
    assert capture_error(content).location["line"] == 24


def test_categories_option_keeps_numbers_as_text():
    assert read_values(CANONICAL_CSV, categories="y")["y"] == ["2", "9", "3", "7"]


def test_numbers_are_float32_only_if_lossless():
    data = upload_content(make_csv(half=[0.5, 2], tenth=[0.1, 2], odd=[2**24 + 1, 2], label="ab")).table.data
    assert data.schema.types[:3] == [pa.float32(), pa.float64(), pa.float64()]


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["Red", " red", "red", "RED.", "ｒｅｄ", "NA", "None"], {}, [*["red"] * 5, None, "None"]),
        (["No", "no", "no"], {}, ["no"] * 3),
        (["Aa", "AA", "aa"], {}, ["Aa", "AA", "aa"]),
        (["m", "M", "M"], {"match_case": False}, ["M"] * 3),
        (["Red", "red"], {"match_case": True}, ["Red", "red"]),
        (["NA", "EMEA", "APAC", ""], {}, ["NA", "EMEA", "APAC", None]),
        (["NA", "ZA", "BW"], {}, ["NA", "ZA", "BW"]),
        (["NA", "M", "F"], {}, [None, "M", "F"]),
    ],
)
def test_category_column_merges_spellings_and_null_tokens(cells, options, expected):
    assert parse_cells(cells, **options) == expected


def test_na_among_codes_is_missing_if_numbers_use_it():
    assert read_values("state,x,label\nNA,NA,a\nNY,1,b\nTX,2,a\n")["state"] == [None, "NY", "TX"]


def test_notes_do_not_quote_cells():
    content = make_csv(
        hue=["Secret", "secret"] * 3, n=["$77", "$78"] * 3, doors=[1, 2, 3, 4, "hush", "hush"], label="ab" * 3
    )
    notes = read_notes(content)
    assert set(notes) == {"values_merged", "number_format", "mixed_column"}
    assert not any(cell in message for cell in ("ecret", "77", "hush") for message in notes.values())


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(json.dumps([{"v": vector, "label": "a"} for vector in VECTORS]), id="json"),
        pytest.param(json.dumps({"v": VECTORS, "label": ["a"] * 3}), id="json_columns"),
        pytest.param(make_csv(v=["[0.5, 1]", "", "[0.25,-2]"], label="aaa"), id="csv"),
        pytest.param(make_csv(v=["[0.5 1. ]", "NA", "[ 0.25\n -2. ]"], label="aaa"), id="numpy"),
        pytest.param(make_parquet({"v": VECTORS, "label": ["a"] * 3}, row_group_size=1), id="parquet"),
        pytest.param(make_arrow({"v": pa.array(VECTORS, pa.list_(pa.float32(), 2)), "label": ["a"] * 3}), id="arrow"),
    ],
)
def test_vector_column_is_one_fixed_size_list(content):
    table = upload_content(content).table
    assert table.schema.features[0].vector_length == 2
    assert table.data["v"].type == pa.list_(pa.float32(), 2)
    assert table.data["v"].to_pylist() == VECTORS


@pytest.mark.parametrize("invalid", [[1.0], [1.0, None], [1.0, np.inf]])
def test_invalid_vector_names_its_row(invalid):
    content = make_parquet({"v": [[0.1, 0.2], [0.3, 0.4], invalid], "label": ["a"] * 3}, row_group_size=2)
    assert capture_error(content).location == {"line": 3, "column": "v", "field": "ignore"}


def test_ignored_vector_column_is_text():
    content = make_parquet({"v": [[0.5], [1.0, 2.0]], "x": [1, 2], "label": ["a", "b"]})
    assert read_values(content, ignore="v")["v"] == ["[0.5]", "[1, 2]"]


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("c", SENTENCES, "text"),
        ("c", [f"我的账户今天还是无法登录{number}" for number in SHUFFLED_INTEGERS], "text"),
        ("c", SENTENCES[:20] * 3, "text"),
        ("title", [f"Study {letter}{letter}x" for letter in "abcdefghijklmnopqrstuvwxyz"], "text"),
        ("c", ["Some college, but no degree", "High school or its equivalent"] * 15, "category"),
        ("Name", [f"Doe{number}, Mr. John Paul" for number in SHUFFLED_INTEGERS], None),
        ("c", [f"AB-{number}-X" for number in SHUFFLED_INTEGERS], None),
    ],
    ids=["english", "chinese", "repeated", "titles", "long_categories", "names", "codes"],
)
def test_text_column_type_depends_on_words(name, cells, expected):
    content = make_csv(**{name: cells}, x=[0.5] * len(cells), label=["a"] * len(cells))
    assert read_types(content).get(name) == expected


def test_lone_phrase_column_is_text():
    assert read_types(make_csv(name=[f"Blue vase{number}" for number in SHUFFLED_INTEGERS], label=CLASSES)) == {
        "name": "text"
    }


def test_text_option_forces_text():
    assert read_types("c,x,label\nred,1,a\nblue,2,b\n", text=["c"]) == {"c": "text", "x": "number"}
