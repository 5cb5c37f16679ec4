"""A filtered prediction equals that of a model which holds only the matching rows."""

import operator

import numpy as np
import pytest

from app.core.errors import InvalidInputError
from app.model import LocalRowStore, Predictor
from tests.support import reference
from tests.support.models import (
    BASELINE_SETTINGS,
    build_manual_predictor,
    fit_table,
    get_neighbor_values,
    get_warning_codes,
    make_table,
    predict,
    predict_one,
)

K = 6
ROW_COUNT = 1500
ORDERINGS = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}
COLUMN_VALUES = {
    "x": [0, 1, 2, 3],
    "y": [0, 1, 2, 3],
    "year": [2001, 2002, 2003, None],
    "city": ["York", "Leeds", "Hull", None],
    "sold": ["2024-01-31", "2024-06-01", "2025-02-02", None],
    "label": [1, 2, 10],
}


def make_records(random, count):
    return [
        {name: values[random.integers(len(values))] for name, values in COLUMN_VALUES.items()} for _ in range(count)
    ]


def to_table(records):
    columns = {name: [record[name] for record in records] for name in COLUMN_VALUES if name != "label"}
    return make_table(columns, [record["label"] for record in records], ignored=("year", "city", "sold"))


def make_filter(random):
    conditions = {}
    for name in random.choice(list(COLUMN_VALUES), random.integers(1, 3), replace=False).tolist():
        values = COLUMN_VALUES[name]
        test = str(random.choice(["eq", "ne", "in", "not_in", *([] if name == "city" else ORDERINGS)]))
        operand = {"query": name} if random.random() < 0.5 else values[random.integers(len(values))]
        conditions[name] = {test: values[random.integers(len(values)) :: 2] if test.endswith("in") else operand}
    return conditions


def is_match(record, conditions, query):
    for name, tests in conditions.items():
        ((test, operand),) = tests.items()
        operand = query[name] if isinstance(operand, dict) else operand
        value = record[name]
        if test in ORDERINGS:
            passes = None not in (value, operand) and ORDERINGS[test](value, operand)
        else:
            passes = (value in operand if test.endswith("in") else value == operand) == (test in ("eq", "in"))
        if not passes:
            return False
    return True


def build_edited_predictor(random, metric):
    """Return a predictor with pending updates and deletions, and its records by id."""
    records = make_records(random, ROW_COUNT)
    model, rows = fit_table(to_table(records), **BASELINE_SETTINGS | {"k": K, "metric": metric})
    changed_ids = random.choice(ROW_COUNT, 40, replace=False)
    updated_ids = np.sort(changed_ids[:30])
    updates = make_records(random, 30)
    upserts = model.encode_rows(updated_ids, to_table(updates).data)
    row_store = LocalRowStore.build(rows, model).apply_changes(upserts, changed_ids[30:], model)
    record_by_id = dict(enumerate(records)) | dict(zip(updated_ids.tolist(), updates, strict=True))
    for row_id in changed_ids[30:]:
        del record_by_id[row_id]
    return Predictor(model, row_store), record_by_id


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
def test_filtered_prediction_matches_reference_over_pending_edits(metric):
    random = np.random.default_rng(0)
    predictor, record_by_id = build_edited_predictor(random, metric)
    for _ in range(40):
        conditions = make_filter(random)
        excluded_ids = random.choice(ROW_COUNT, random.choice([0, 3, 200])).tolist()
        queries = make_records(random, 4)
        predictions = predict(predictor, queries, filter=conditions, exclude_ids=excluded_ids)
        for query, prediction in zip(queries, predictions, strict=True):
            live_ids = sorted(record_by_id.keys() - excluded_ids)
            ids = np.array([row_id for row_id in live_ids if is_match(record_by_id[row_id], conditions, query)])
            if not len(ids):
                assert prediction["neighbors"] == []
                assert "no_neighbors" in get_warning_codes(prediction)
                continue
            rows = np.array([[record_by_id[row_id]["x"], record_by_id[row_id]["y"]] for row_id in ids])
            distances = reference.compute_distances(rows, [query["x"], query["y"]], metric)
            labels = [record_by_id[row_id]["label"] for row_id in ids]
            label, fractions = reference.classify(distances, labels, min(K, len(ids)))
            assert get_neighbor_values(prediction, "id") == ids[np.argsort(distances, kind="stable")[:K]].tolist()
            assert prediction["label"] == label
            assert prediction["probabilities"] == pytest.approx({str(name): value for name, value in fractions.items()})


def test_find_ids_matches_reference_over_pending_edits():
    predictor, record_by_id = build_edited_predictor(np.random.default_rng(1), "euclidean")
    conditions = {"city": {"ne": "York"}, "sold": {"lt": "2024-12-01"}}
    expected_ids = sorted(row_id for row_id, record in record_by_id.items() if is_match(record, conditions, None))
    assert predictor.rows.find_ids(predictor.filter_parser.parse(conditions)).tolist() == expected_ids


def test_filter_matches_category_feature_in_any_spelling():
    predictor = build_manual_predictor(make_table({"x": [1, 2, 3], "type": ["House", "flat", None]}, list("abc")))
    assert predict_one(predictor, [3, "flat"], filter={"type": "house "})["label"] == "a"
    assert predict_one(predictor, [1, "flat"], filter={"type": None})["label"] == "c"
    assert predict_one(predictor, [1, "boat"], filter={"type": {"query": "type"}})["label"] is None


def test_fewer_than_k_matches_vote_with_warning():
    predictor = build_manual_predictor(make_table([1, 2, 8, 9], list("aabb")), k=3)
    prediction = predict_one(predictor, [9], filter={"label": "a"}, detail="columns")
    assert get_neighbor_values(prediction, "id") == [1, 0]
    assert get_warning_codes(prediction) == {"few_neighbors"}


@pytest.mark.parametrize(
    ("conditions", "expected_text"),
    [
        ({"citty": "York"}, "Did you mean 'city'"),
        ({"x": {"between": [1, 2]}}, "'between'"),
        ({"x": {}}, "no condition"),
        ({"x": {"in": 3}}, "take a list"),
        ({"x": [1, 2]}, "take a list"),
        ({"x": {"lt": "many"}}, "'many'"),
        ({"x": {"eq": {"column": "x"}}}, "query"),
        ({"x": {"eq": {"query": "size"}}}, "'size'"),
        ({"city": {"lt": 3}}, "cannot order"),
        ({"city": {"query": "city"}}, "Point 0 lacks column 'city'"),
        ({"x": {"in": list(range(10_001))}}, "limit"),
    ],
)
def test_invalid_filter_is_rejected_with_its_cause(conditions, expected_text):
    predictor = build_manual_predictor(
        make_table({"x": [1, 2], "city": ["York", "Hull"]}, ["a", "b"], ignored=["city"])
    )
    with pytest.raises(InvalidInputError, match=expected_text):
        predict_one(predictor, {"x": 1}, filter=conditions)
