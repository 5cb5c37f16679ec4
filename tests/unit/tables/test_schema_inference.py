"""Roles of columns, the default label and the task."""

import pytest

from tests.unit.tables.helpers import (
    CANONICAL_CSV,
    CLASSES,
    MEASUREMENTS,
    SHUFFLED_INTEGERS,
    capture_error,
    make_csv,
    read_appended_values,
    read_notes,
    read_schema,
    read_types,
    read_values,
    upload_content,
)

NAMES = [f"p{number}" for number in SHUFFLED_INTEGERS]
SPARSE_INTEGERS = [number * 37 + 5 for number in SHUFFLED_INTEGERS]


def make_table_with(name, cells):
    return make_csv(**{name: cells}, x=MEASUREMENTS, label=CLASSES)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("PassengerId", SHUFFLED_INTEGERS),
        ("patientid", [1, 2, 3] * 10),
        ("Customer No.", SPARSE_INTEGERS),
        ("part_number", SPARSE_INTEGERS),
        ("storeid", SPARSE_INTEGERS),
        ("movieid", SPARSE_INTEGERS),
        ("n", range(1, 31)),
        ("n", [50_000 + number for number in SHUFFLED_INTEGERS]),
        ("name", NAMES),
        ("empty", [""] * 30),
    ],
)
def test_uninformative_column_is_ignored_with_note(name, cells):
    content = make_table_with(name, cells)
    assert read_types(content) == {"x": "number"}
    assert repr(name) in read_notes(content)["column_ignored"]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("paid", SPARSE_INTEGERS),
        ("grid", SHUFFLED_INTEGERS),
        ("income", sorted(SPARSE_INTEGERS)),
        ("year", range(1990, 2020)),
        ("age", range(20, 50)),
        ("education_num", [9, 13, 10] * 10),
        ("ID", MEASUREMENTS),
    ],
)
def test_numeric_measurement_is_feature(name, cells):
    assert read_types(make_table_with(name, cells))[name] == "number"


def test_type_options_override_ignoring():
    content = make_csv(order_id=SHUFFLED_INTEGERS, name=NAMES, label=CLASSES)
    assert read_types(content, numbers="ORDER_ID", categories="2") == {"order_id": "number", "name": "category"}


@pytest.mark.parametrize("column", [{"x": range(30)}, {"id": SHUFFLED_INTEGERS}, {"name": NAMES}])
def test_only_feature_is_not_ignored(column):
    assert list(read_types(make_csv(**column, label=CLASSES))) == list(column)


@pytest.mark.parametrize("cells", [["007", "8"], ["12345678901234567890", "1"], ["1", "NA"], ["1e999", "1"], [1, 2.5]])
def test_ignored_column_is_lossless(cells):
    assert read_values(make_csv(x=[1, 2], extra=cells, label="ab"), ignore="extra")["extra"] == cells


def test_ignored_column_records_its_conventions():
    day, amount = read_schema("day;amount;x;label\n31/01/2024;1,5;1;a\n", ignore="day,amount").ignored
    assert day.date_order == "dmy"
    assert amount.decimal == ","


@pytest.mark.parametrize("ignore", ["a, b,c", ["a, b", "c"]])
def test_column_list_accepts_name_with_comma(ignore):
    assert list(read_types('"a, b",b,c,label\n1,2,3,a\n', ignore=ignore)) == ["b"]


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"label": "lable"}, "unknown_column"),
        ({"ignore": "x,y"}, "no_features"),
        ({"ignore": "x", "numbers": "x"}, "bad_option"),
        ({"label": "x", "reserved": {"key": "x"}}, "bad_option"),
    ],
)
def test_invalid_column_options_raise(options, code):
    assert capture_error(CANONICAL_CSV, **options).code == code


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("order_id", SHUFFLED_INTEGERS),
        ("__index_level_0__", SHUFFLED_INTEGERS),
        ("n", range(30)),
        ("Longitude", MEASUREMENTS),
        ("remarks", ["wet", *[""] * 29]),
        ("empty", [""] * 30),
        ("created", [f"2024-01-{day:02}" for day in range(1, 31)]),
        ("name", NAMES),
        ("embedding", ["[1, 2]"] * 30),
    ],
)
def test_default_label_skips_unsuitable_last_column(name, cells):
    assert read_schema(make_csv(x=MEASUREMENTS, kind=CLASSES, **{name: cells})).label.name == "kind"


def test_default_label_mostly_empty_column_requires_option():
    content = make_csv(x=MEASUREMENTS, kind=CLASSES, flag=["y", *[""] * 29])
    assert capture_error(content).location["field"] == "label"


def test_default_label_may_be_class_identifier():
    assert read_schema(make_csv(x=MEASUREMENTS, y=MEASUREMENTS, class_id=[1, 2] * 15)).label.name == "class_id"


def test_default_label_in_short_table_is_not_index():
    assert read_schema("x,kind,index\n1.5,a,0\n2.5,b,1\n").label.name == "kind"


def test_default_label_prefers_name_to_position():
    assert read_schema("Class,x,y\na,1,2\n").label.name == "Class"


def test_default_label_is_not_ignored_or_reserved():
    assert read_schema("x,y,z,t\n1,a,b,2\n", ignore="z", reserved={"time": "t"}).label.name == "y"


def test_default_label_before_identifier_keeps_its_spelling():
    assert read_values(make_csv(x=MEASUREMENTS, kind=[1, 2] * 15, lat=MEASUREMENTS))["kind"][:2] == ["1", "2"]


@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [
        ([1, -2], {}, ["1", "-2"]),
        (["01", "1"], {}, ["01", "1"]),
        (["NA", "EU"], {}, ["NA", "EU"]),
        ([1, "NA", 2], {}, ["1", "2"]),
        ([1, "none"], {}, ["1", "none"]),
        (range(10), {}, list("0123456789")),
        ([200, 404, 500, 301, 403] * 3, {}, ["200", "404", "500", "301", "403"] * 3),
        (["008.45", "250.10"] * 2, {}, ["008.45", "250.10"] * 2),
        ([1, 2.5], {"task": "classification"}, ["1", "2.5"]),
        ([1, 2.5], {}, [1, 2.5]),
        ([1.5, 2.5] * 5, {}, [1.5, 2.5] * 5),
        (["1.5 kg", "2 kg"], {}, [1.5, 2]),
        ([1, 2], {"task": "regression"}, [1, 2]),
    ],
)
def test_label_values_determine_task(labels, options, expected):
    table = upload_content(make_csv(x=MEASUREMENTS[: len(labels)], label=labels), **options).table
    assert table.data["label"].to_pylist() == expected
    assert table.schema.task == ("classification" if isinstance(expected[0], str) else "regression")


@pytest.mark.parametrize(("labels", "expected"), [([1, -2], True), (["01", "1"], False), (["a", "1"], False)])
def test_integer_labels_require_plain_integers(labels, expected):
    assert read_schema(make_csv(x=[1, 2], label=labels)).integer_labels == expected


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("label", list(range(31)) * 3),
        ("price", [101_000 + 7350 * index for index in range(8)]),
        ("price", [101_000 + 7350 * index for index in range(20)] * 3),
        ("label", ["1.1", "1.10", "2.1"] * 3),
        ("diagnosis", ["250.01", "401.9"] * 3),
    ],
)
def test_label_of_amounts_or_codes_requires_task(name, labels):
    assert capture_error(make_csv(x=[0.5] * len(labels), **{name: labels})).code == "ambiguous_task"


def test_unlabeled_row_is_skipped_and_uses_its_id():
    upload = upload_content("x,label\n1,\n\nNA,a\n3,NA\n4,b\nNA,\n")
    assert upload.table.ids.tolist() == [1, 3]
    assert upload.next_id == 5
    assert "lines 2, 5, 7" in upload.notes[-1].message


def test_keep_unlabeled_stores_null_label():
    assert read_values("x,label\n1,\n2,a\n", keep_unlabeled=True) == {"x": [1, 2], "label": [None, "a"]}


def test_feature_that_recodes_label_gets_note():
    assert "'code'" in read_notes(make_table_with("code", [7, 3] * 15))["label_leakage"]
    assert "label_leakage" not in read_notes(make_table_with("code", [7, 3] * 14 + [3, 3]))


def test_reserved_key_is_lossless_without_note():
    upload = upload_content("x,label,sku\n1,a,1.1\n2,b,1.10\n", reserved={"key": "sku"})
    assert upload.table.data["sku"].to_pylist() == ["1.1", "1.10"]
    assert upload.notes == ()


def test_reserved_sample_weight_is_ignored_number():
    content = "x;w;label\n1;0,5;a\n2;2;b\n"
    schema = read_schema(content, reserved={"sample_weight": "w"})
    assert [column.name for column in schema.ignored] == ["w"]
    assert read_appended_values(content, schema)["w"] == [0.5, 2]
    assert capture_error(content + "3;heavy;a\n", reserved={"sample_weight": "w"}).location["line"] == 4


def test_reserved_group_is_ignored_unless_typed():
    assert list(read_types(CANONICAL_CSV, reserved={"group": "y"})) == ["x"]
    assert list(read_types(CANONICAL_CSV, reserved={"group": "y"}, categories="y")) == ["x", "y"]
