"""The routes that read and edit rows."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.in_process import TABLE, make_sequential_csv
from tests.support.server import assert_error_response, assert_success

ROW = {"x": 5, "label": "b"}
SPECIAL_VALUES_CSV = '''id,size,when,kind,remark,label
007,0.1,2024-01-31,"a,b",=1+1,NA
008,,2024-02-01T12:30:00.250000,-,'=quoted,01
009,1e-300,,"say ""hi""","two
lines",表
010,123456789012345.6,1950-06-01,,@home,+x
'''


def create_rows_path(client, content, **options):
    return f"/models/{client.create_model(content, **options)['name']}/rows"


def list_values(client, rows_path):
    return [row["values"] for row in assert_success(client.get(rows_path))["rows"]]


def post_with_key(client, rows_path, body, key="key"):
    return client.post(rows_path, content=body, headers={"Idempotency-Key": key})


@pytest.fixture
def rows_path(client):
    return create_rows_path(client, TABLE, k=2)


def test_ids_are_stable_and_never_reused(client, rows_path):
    response = client.post(rows_path, json={"rows": [ROW, ROW]})
    assert assert_success(response) == {"ids": [3, 4], "version": 2, "notes": []}
    for row_id in (4, 1):
        assert_success(client.delete(f"{rows_path}/{row_id}"))
    assert assert_success(client.post_file(f"{rows_path}/file", "label,x\nb,7\n"))["ids"] == [5]
    assert [row["id"] for row in assert_success(client.get(rows_path))["rows"]] == [0, 2, 3, 5]
    assert assert_success(client.get(f"{rows_path}/5")) == {"id": 5, "values": {"x": 7, "label": "b"}}


@pytest.mark.parametrize("method", ["GET", "PATCH", "DELETE"])
def test_unknown_row_is_not_found(client, rows_path, method):
    assert_success(client.delete(f"{rows_path}/1"))
    for row_id in (1, -1, 3, 10**30):
        response = client.request(method, f"{rows_path}/{row_id}", json=ROW if method == "PATCH" else None)
        assert assert_error_response(response, 404)["code"] == "unknown_row"


def test_delete_below_k_rows_is_conflict(client, rows_path):
    assert_success(client.delete(f"{rows_path}/0"))
    assert assert_error_response(client.delete(f"{rows_path}/1"), 409)["code"] == "too_few_rows"


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ('{"rows": [{"x": 1, "label": "a"}, {"x": "oops", "label": "a"}]}', "bad_value"),
        ('{"rows": [{"x": 1e200, "label": "a"}]}', "bad_value"),
        ('{"rows": [{"x": true, "label": "a"}]}', "bad_value"),
        ('{"rows": [{"x": 1, "label": ["a"]}]}', "bad_value"),
        ('{"rows": [{"x": 1e999, "label": "a"}]}', "invalid_json"),
        ('{"rows": [{"x": NaN, "label": "a"}]}', "invalid_json"),
        ('{"rows": [{"x": 1, "label": "\\ud800"}]}', "invalid_json"),
        pytest.param('{"rows": ' + "[" * 100_000, "invalid_json", id="deep"),
        ('{"rows": [{"x": 1}]}', "missing_label"),
        ('{"rows": [{"label": "a"}]}', "missing_column"),
        ('{"rows": [{"X1": 1, "label": "a"}]}', "unknown_column"),
        ('{"rows": [[1, "a"]]}', "invalid_body"),
        ('{"rows": {"x": 1, "label": "a"}}', "invalid_body"),
        ('{"row": [{"x": 1, "label": "a"}]}', "unknown_field"),
        ('{"rows": []}', "no_rows"),
        ("{}", "no_rows"),
        ("", "invalid_json"),
    ],
)
def test_invalid_append_changes_nothing(client, rows_path, body, code):
    expected = assert_success(client.get(rows_path))
    assert assert_error_response(client.post(rows_path, content=body))["code"] == code
    assert assert_success(client.get(rows_path)) == expected


def test_invalid_row_in_later_batch_is_located(client, rows_path):
    response = client.post(rows_path, json={"rows": [ROW] * 30_000 + [{"x": "?!", "label": "a"}]})
    assert assert_error_response(response)["row"] == 30_000
    response = client.post_file(f"{rows_path}/file", make_sequential_csv(40_000) + "?!,a\n")
    assert assert_error_response(response)["line"] == 40_002
    assert assert_success(client.get(rows_path))["total"] == 3


def test_json_cell_has_size_limit_of_file(client, rows_path):
    long_label = {"label": "é" * (2**19 + 1)}
    assert assert_error_response(client.post(rows_path, json={"rows": [ROW, ROW | long_label]}), 413)["row"] == 1
    assert assert_error_response(client.patch(f"{rows_path}/2", json=long_label), 413)["row"] == 2


def test_append_reports_new_categories_and_classes(client):
    name = client.create_model("color,label\nred,1\nblue,2\n")["name"]
    rows = [{"color": "green", "label": 3}, {"color": " RED", "label": "1"}]
    result = assert_success(client.post(f"/models/{name}/rows", json={"rows": rows}))
    assert [note["code"] for note in result["notes"]] == ["new_category", "new_class"]
    assert client.predict_one(name, ["green"])["label"] == 3


@pytest.mark.parametrize(
    ("cells", "code"),
    [
        ({"label": "three"}, "bad_value"),
        ({"label": None}, "missing_label"),
        ({"colr": 1}, "unknown_column"),
        ({}, "no_change"),
    ],
)
def test_invalid_update_is_rejected(client, cells, code):
    rows_path = create_rows_path(client, "color,label\nred,1\nblue,2\n")
    assert assert_error_response(client.patch(f"{rows_path}/0", json=cells))["code"] == code


def test_update_accepts_nested_objects(client):
    records = [{"size": {"width": index + 0.5, "height": 2.5 * index}, "label": "a"} for index in range(3)]
    rows_path = create_rows_path(client, json.dumps(records))
    assert_success(client.patch(f"{rows_path}/1", json={"size": {"width": 9}}))
    assert list_values(client, rows_path)[1] == {"size.width": 9, "size.height": 2.5, "label": "a"}


def test_card_and_warnings_ignore_overwritten_values(client):
    name = client.create_model(
        "x,kind,label\n1000000,typo,a\n" + "".join(f"{i},p,a\n" for i in range(20_000)), numbers="x"
    )["name"]
    codes = {warning["code"] for warning in client.predict_one(name, [900_000, "typo"])["warnings"]}
    assert not codes & {"out_of_range", "unknown_category"}
    assert_success(client.patch(f"/models/{name}/rows/0", json={"x": 5, "kind": "p"}))
    assert_success(client.delete(f"/models/{name}/rows/1"))
    x, kind, _ = assert_success(client.get(f"/models/{name}"))["columns"]
    assert [x["lowest"], x["highest"]] == [1, 19_999]
    assert kind["values"] == ["p"]
    message_by_code = {
        note["code"]: note["message"] for note in client.predict_one(name, [900_000, "typo"])["warnings"]
    }
    assert "out_of_range" in message_by_code
    assert message_by_code["unknown_category"].count("typo") == 1


def test_concurrent_retries_append_once(client, rows_path):
    with ThreadPoolExecutor(8) as executor:
        responses = executor.map(lambda _: post_with_key(client, rows_path, json.dumps({"rows": [ROW]})), range(8))
    assert [assert_success(response)["ids"] for response in responses] == [[3]] * 8


def test_retry_after_delete_does_not_append_again(client, rows_path):
    first = assert_success(post_with_key(client, rows_path, '{"rows": [{"x": 5, "label": "b"}]}'))
    assert_success(client.delete(f"{rows_path}/3"))
    assert assert_success(post_with_key(client, rows_path, '{"rows":[{"label":"b","x":5}]}')) == first


def test_idempotency_key_is_consumed_only_by_success(client, rows_path):
    assert_error_response(post_with_key(client, rows_path, '{"rows": [{"x": 6}]}'))
    assert_success(post_with_key(client, rows_path, '{"rows": [{"x": 6, "label": "c"}]}'))
    response = post_with_key(client, rows_path, '{"rows": [{"x": 7, "label": "c"}]}')
    assert assert_error_response(response)["code"] == "idempotency_key_reused"


def test_update_keeps_other_cells(client):
    rows_path = create_rows_path(client, SPECIAL_VALUES_CSV, ignore="remark")
    expected = list_values(client, rows_path)
    for row_id, row in enumerate(expected):
        assert_success(client.patch(f"{rows_path}/{row_id}", json={"kind": row["kind"]}))
    assert list_values(client, rows_path) == expected


def test_export_uploads_as_same_table(client):
    rows_path = create_rows_path(client, SPECIAL_VALUES_CSV, ignore="remark")
    added = {"size": 1 / 3, "when": "2030-12-31T23:59:59", "kind": "=cmd", "remark": " spaced ", "label": "x;y"}
    assert_success(client.post(rows_path, json={"rows": [added]}))
    assert_success(client.delete(f"{rows_path}/0"))
    export = client.get(rows_path, headers={"Accept": "text/csv"}).content
    assert list_values(client, rows_path)[-1] == added | {"id": None}
    assert list_values(client, create_rows_path(client, export, ignore="remark")) == list_values(client, rows_path)


def test_page_and_sample_span_several_batches(client):
    model_path = f"/models/{client.create_model(make_sequential_csv(3000, columns=60))['name']}"
    page = assert_success(client.get(f"{model_path}/rows", params={"offset": 1, "limit": 10_000}))
    assert [row["values"]["x"] for row in page["rows"]] == [i + 0.5 for i in range(1, 3000)]
    sample = assert_success(client.get(f"{model_path}/sample", params={"size": 2000}))["rows"]
    assert len({row["id"] for row in sample if row["values"]["x"] == row["id"] + 0.5}) == 2000


def test_export_with_filter_that_matches_nothing_has_header(client, rows_path):
    export = client.get(rows_path, params={"filter": '{"label": "absent"}'}, headers={"Accept": "text/csv"})
    assert export.text == "x,label\n"


def test_concurrent_updates_of_one_row_keep_each_other(client):
    row_path = f"{create_rows_path(client, make_sequential_csv(3, columns=9))}/1"
    cells = {f"x{index}": index for index in range(1, 9)}
    with ThreadPoolExecutor(8) as executor:
        list(executor.map(lambda name: assert_success(client.patch(row_path, json={name: cells[name]})), cells))
    assert assert_success(client.get(row_path))["values"] == cells | {"x": 1.5, "label": "b"}
