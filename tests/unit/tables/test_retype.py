"""Changing the roles and types of a stored table."""

import pytest

from app.core.errors import InvalidInputError
from app.tables import ColumnOptions, retype_table
from tests.unit.tables.helpers import CLASSES, MEASUREMENTS, SHUFFLED_INTEGERS, make_csv, upload_content

CONTENT = make_csv(
    id=SHUFFLED_INTEGERS,
    mass=[f"{number} kg" for number in MEASUREMENTS],
    rooms=[1, 2, 3] * 10,
    day=[f"2024-01-{day:02}" for day in range(1, 31)],
    region=["NA", "EU", ""] * 10,
    cabin=[f"C{number}" if number % 3 else "" for number in SHUFFLED_INTEGERS],
    vector=["[0.1, 2]"] * 30,
    label=CLASSES,
)


def retype(table, **options):
    return retype_table(table, ColumnOptions(**options)).table


def get_roles_and_types(table):
    return {column.name: (column.role, column.type) for column in table.schema.columns}


@pytest.fixture
def table():
    return upload_content(CONTENT, ignore="cabin").table


def test_retype_without_options_changes_nothing(table):
    retyped = retype(table)
    assert retyped.schema == table.schema
    assert retyped.data == table.data


def test_retype_new_label_keeps_unlabeled_rows(table):
    retyped = retype(table, label="cabin")
    assert retyped.ids.tolist() == table.ids.tolist()
    assert retyped.data["cabin"].null_count == 10
    assert get_roles_and_types(retyped)["label"] == ("feature", "category")


@pytest.mark.parametrize(
    ("change", "reversal"),
    [
        ({"label": "cabin"}, {"label": "label", "ignore": "cabin"}),
        ({"label": "mass"}, {"label": "label"}),
        ({"label": "rooms"}, {"label": "label"}),
        ({"label": "day"}, {"label": "label"}),
        ({"label": "region"}, {"label": "label"}),
        ({"ignore": "mass,day,region,vector,cabin"}, {"ignore": "cabin"}),
        ({"categories": "rooms"}, {"categories": ""}),
        ({"numbers": "id"}, {"numbers": ""}),
        ({"text": "region"}, {"text": ""}),
    ],
)
def test_retype_round_trip_restores_table(table, change, reversal):
    changed = retype(table, **change)
    assert get_roles_and_types(changed) != get_roles_and_types(table)
    restored = retype(changed, **reversal)
    assert get_roles_and_types(restored) == get_roles_and_types(table)
    assert restored.data.to_pydict() == table.data.to_pydict()


def test_retype_keeps_unit_of_number(table):
    assert retype(table, label="mass").schema.label.unit == "kg"


@pytest.mark.parametrize("classes", [["1.50", "2.50"], ["?", "yes"], ["$5", "$10"]])
def test_retype_former_label_keeps_its_spelling(classes):
    table = upload_content(make_csv(x=[1.5, 2.5], label=classes), task="classification").table
    assert retype(table, label="x").data["label"].to_pylist() == classes


def test_retype_task_converts_label():
    table = upload_content("x,label\n1.5,1\n2.5,2\n").table
    regression = retype(table, task="regression")
    assert regression.data["label"].to_pylist() == [1, 2]
    assert retype(regression, task="classification").schema.integer_labels


def test_retype_invalid_value_names_row_id(table):
    with pytest.raises(InvalidInputError) as caught:
        retype(table, numbers="region")
    assert caught.value.location == {"column": "region", "row": 1}


def test_retype_ignoring_label_raises(table):
    with pytest.raises(InvalidInputError, match="is the label"):
        retype(table, ignore="label")
