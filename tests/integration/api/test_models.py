"""Uploading, listing, refitting, evaluating and deleting models."""

import gzip

import pytest

from app.services.options import UploadOptions
from tests.support.server import assert_error_response, assert_success

TABLE = "x,y,label\n0,0.5,a\n1,0.5,a\n8,9.5,b\n9,9.5,b\n"


def test_card_describes_upload(client):
    card = assert_success(
        client.post("/models", files={"file": ("dir/Größe 表.csv.gz", gzip.compress(TABLE.encode()))})
    )
    assert card["name"] == "Größe 表"
    assert card["version"] == 1
    assert card["rows"] == 4
    assert card["classes"] == {"a": 2, "b": 2}
    assert card["settings"] | {"k": 0} == {"k": 0, "metric": "euclidean", "scale": "none", "weights": "uniform"}
    assert card["chosen"] == ["k", "metric", "scale", "weights"]
    numeric_fields = {"role": "feature", "type": "number", "missing": 0, "weight": 1, "scale": 1}
    assert (
        card["columns"][0].items() >= {"name": "x", **numeric_fields, "median": 4.5, "lowest": 0, "highest": 9}.items()
    )
    assert assert_success(client.get("/models/Größe 表")) == card
    (summary,) = (model for model in assert_success(client.get("/models"))["models"] if model["name"] == card["name"])
    assert summary.items() < card.items()


def test_replace_requires_flag_and_never_reuses_version(client):
    name = client.create_model(TABLE)["name"]
    assert assert_error_response(client.post_file("/models", TABLE, name=name), 409)["code"] == "model_exists"
    assert_error_response(client.post_file("/models", TABLE + "1,2\n", name=name, replace=True))
    assert client.create_model(TABLE.replace(",a", ",c"), name=name, replace=True)["version"] == 2
    assert client.predict_one(name, [0, 0])["label"] == "c"
    assert client.delete(f"/models/{name}").status_code == 204
    assert_error_response(client.post_predict(name, [0, 0]), 404)
    assert client.create_model(TABLE, name=name)["version"] == 3


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"name": "a/b"}, "name"),
        ({"name": ".."}, "name"),
        ({"k": 5}, "k"),
        ({"k": "many"}, "k"),
        ({"metric": "hamming"}, "metric"),
        ({"label": "lable"}, "label"),
        ({"lable": "x"}, "lable"),
    ],
)
def test_upload_names_invalid_option(client, options, field):
    assert assert_error_response(client.post_file("/models", TABLE, **{"name": "rejected"} | options))["field"] == field


@pytest.mark.parametrize(("scale", "expected"), [("none", 1), ("standard", 16.25**0.5), ("minmax", 9)])
def test_card_reports_column_scale(client, scale, expected):
    assert client.create_model(TABLE, scale=scale)["columns"][0]["scale"] == pytest.approx(expected)


def test_refit_changes_only_given_settings(client):
    name = client.create_model(TABLE, k=3, metric="manhattan")["name"]
    card = assert_success(client.patch(f"/models/{name}", json={"scale": "minmax", "weights": "auto"}))
    assert card["settings"] == {"k": 3, "metric": "manhattan", "scale": "minmax", "weights": "uniform"}
    assert card["version"] == 2
    assert card["chosen"] == ["weights"]
    assert client.predict_one(name, [0, 9.5])["neighbors"][0]["distance"] == pytest.approx(8 / 9)
    assert [assert_error_response(client.patch(f"/models/{name}", json={"k": k}))["field"] for k in (5, 0, True)] == [
        "k"
    ] * 3


def test_evaluation_follows_version(client):
    name = client.create_model(TABLE)["name"]
    assert assert_success(client.get(f"/models/{name}/evaluation"))["confusion"] == {"a": {"a": 2}, "b": {"b": 2}}
    assert_success(client.patch(f"/models/{name}/rows/0", json={"label": "b"}))
    evaluation = assert_success(client.get(f"/models/{name}/evaluation"))
    assert evaluation["method"] == "leave-one-out"
    assert evaluation["accuracy"] == 0.5


def test_held_out_evaluation_accepts_new_classes(client):
    name = client.create_model(TABLE)["name"]
    evaluation = assert_success(client.post_file(f"/models/{name}/evaluation", "label,y,x,more\nA,0,0,?\nz,9,9,?\n"))
    assert evaluation["accuracy"] == 0.5
    assert evaluation["confusion"] == {"a": {"a": 1}, "z": {"b": 1}}
    assert (
        assert_error_response(client.post_file(f"/models/{name}/evaluation", "x,y,label\n1,1,a\n1,one,a\n"))["line"]
        == 3
    )


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"files": [("file", TABLE)] * 2}, "unreadable_body"),
        ({"headers": {"content-type": "multipart/form-data"}}, "unreadable_body"),
        ({"headers": {"content-type": "multipart/form-data; boundary=b"}, "content": "x"}, "unreadable_body"),
        ({"content": TABLE}, "invalid_field"),
        ({"files": {"file": TABLE}, "data": {"ignore": ["x", "y"]}}, "repeated_field"),
    ],
)
def test_upload_rejects_malformed_form(client, options, code):
    assert assert_error_response(client.post("/models", **options))["code"] == code


def test_upload_treats_empty_fields_as_omitted(client):
    card = assert_success(
        client.post_file("/models", TABLE, **dict.fromkeys(UploadOptions.model_fields, "") | {"name": "empty"})
    )
    assert card == assert_success(client.post_file("/models", TABLE, name="omitted")) | {"name": "empty"}


def test_progress_of_idle_model_is_not_running(client):
    assert assert_success(client.get("/models/penguins/progress"))["running"] is False
