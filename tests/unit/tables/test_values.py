"""Single values, messages and the stored schema."""

import itertools

import msgspec
import pytest

from app.core.errors import InvalidInputError
from app.core.messages import format_suggestion, format_value
from app.core.schema import Column, Schema
from app.core.stored_schema import StoredSchema, from_stored_schema, to_stored_schema
from app.core.values import flatten_record, get_category_key, parse_value

NUMBER = Column("v", "feature", "number")
CATEGORY = Column("v", "feature", "category")
DATE = Column("v", "feature", "date")
VECTOR = Column("v", "feature", "vector", vector_length=2)


@pytest.mark.parametrize(
    ("column", "values", "expected"),
    [
        (NUMBER, [3, " 2.5", "NA", None], [3, 2.5, None, None]),
        (CATEGORY, [3, 3.0, " 3", True, "?"], ["3", "3", "3", "true", None]),
        (DATE, ["1970-01-02", ""], [86400, None]),
    ],
)
def test_parse_value_converts_to_column_type(column, values, expected):
    assert [parse_value(value, column) for value in values] == expected


@pytest.mark.parametrize("value", [[1, 0.5], "[1, 0.5]", " [1 .5] "])
def test_parse_value_vector_is_array(value):
    assert parse_value(value, VECTOR).tolist() == [1, 0.5]


def test_parse_value_wrong_vector_length_states_both_lengths():
    with pytest.raises(InvalidInputError, match="length 3, but must be a list of 2 numbers"):
        parse_value([1, 2, 3], VECTOR)


INVALID_VALUES = [
    *(
        (NUMBER, value)
        for value in (True, float("nan"), float("inf"), 10**400, [1], {}, "abc", "\ud800", "1,234", "2 kg")
    ),
    *((CATEGORY, value) for value in ([1], "\ud800")),
    *((DATE, value) for value in (5, "2024-02-30")),
    *((VECTOR, value) for value in (1, "1, 2", [1, None], [1, True], [1, "2"], [1, 10**400], "[1, nan]")),
]


@pytest.mark.parametrize(("column", "value"), INVALID_VALUES, ids=range(len(INVALID_VALUES)))
def test_parse_value_invalid_value_has_short_message(column, value):
    with pytest.raises(InvalidInputError, match="Column 'v' has") as caught:
        parse_value(value, column)
    assert len(caught.value.message.encode()) < 250


def test_category_key_drops_trailing_zero_but_not_leading_zero():
    assert get_category_key("3.0", CATEGORY) == get_category_key("3", CATEGORY) != get_category_key("03", CATEGORY)


def test_flatten_record_keeps_known_columns_whole():
    record = {"size": {"w": 1, "v": [1, 2]}, "tags": ["p"]}
    assert flatten_record(record, ["size.v"]) == {"size.w": 1, "size.v": [1, 2], "tags.0": "p"}


def test_format_suggestion_finds_misspelled_value():
    towns = [*(f"town {index}" for index in range(900)), "Edinburgh"]
    assert format_suggestion("edinbrugh", towns) == " Did you mean 'Edinburgh'?"


def test_format_suggestion_reads_bounded_number_of_values():
    counter = itertools.count()
    assert format_suggestion("zzz", (f"town {next(counter)}" for _ in range(100_000))) == ""
    assert next(counter) <= 1000


def test_format_value_escapes_and_truncates():
    assert format_value("a\n\ud800" + "b" * 999).encode() == b"'a\\n\\ud800" + b"b" * 57 + b"...'"


def decode_schema(encoded):
    return from_stored_schema(msgspec.json.decode(encoded, type=StoredSchema))


def test_stored_schema_round_trip_keeps_every_field():
    column = Column("v", "label", "category", True, ",", "dmy", ("NA",), 3, "kg", True, ("?",))
    schema = Schema((column,), "classification", integer_labels=True, dialect=";")
    assert decode_schema(msgspec.json.encode(to_stored_schema(schema))) == schema


def test_stored_schema_version_1_keeps_percent_scale():
    encoded = (
        '{"columns": [{"name": "v", "role": "feature", "type": "number", "case_matters": false}], "task": "regression"}'
    )
    assert parse_value("10%", decode_schema(encoded).columns[0]) == 10
