"""ETag and If-Match."""

import pytest

from tests.support.in_process import TABLE
from tests.support.server import BASELINE_OPTIONS, assert_error_response, assert_success

ROWS = {"rows": [{"x": 5, "label": "b"}]}


def import_own_archive(client, name, headers):
    return client.post_file("/archives", client.get(f"/models/{name}/archive").content, headers, replace=True)


WRITES = {
    "replace": lambda client, name, headers: client.post_file(
        "/models", TABLE, headers, name=name, replace=True, **BASELINE_OPTIONS
    ),
    "import": import_own_archive,
    "refit": lambda client, name, headers: client.patch(f"/models/{name}", json={"k": 2}, headers=headers),
    "delete": lambda client, name, headers: client.delete(f"/models/{name}", headers=headers),
    "append": lambda client, name, headers: client.post(f"/models/{name}/rows", json=ROWS, headers=headers),
    "batch": lambda client, name, headers: client.post(
        f"/models/{name}/rows/batch", json={"delete": [0]}, headers=headers
    ),
    "append_file": lambda client, name, headers: client.post_file(f"/models/{name}/rows/file", TABLE, headers),
    "update_row": lambda client, name, headers: client.patch(f"/models/{name}/rows/0", json={"x": 1}, headers=headers),
    "delete_row": lambda client, name, headers: client.delete(f"/models/{name}/rows/0", headers=headers),
}


@pytest.fixture
def name(client):
    """The name of a model at version 2."""
    name = client.create_model(TABLE)["name"]
    assert_success(client.post(f"/models/{name}/rows", json=ROWS))
    return name


@pytest.mark.parametrize("write", WRITES)
def test_write_with_stale_version_changes_nothing(client, name, write):
    assert assert_error_response(WRITES[write](client, name, {"If-Match": '"1"'}), 412)["code"] == "version_mismatch"
    assert client.get(f"/models/{name}").headers["etag"] == '"2"'


@pytest.mark.parametrize("write", WRITES)
def test_write_with_current_version_returns_new_etag(client, name, write):
    response = WRITES[write](client, name, {"If-Match": '"2"'})
    assert response.is_success
    assert response.headers.get("etag") == (None if write == "delete" else '"3"')


@pytest.mark.parametrize("suffix", ["", "/rows", "/rows/0", "/sample", "/evaluation", "/archive"])
def test_read_has_etag(client, name, suffix):
    assert client.get(f"/models/{name}{suffix}").headers["etag"] == '"2"'


@pytest.mark.parametrize(("entity_tag", "status"), [("*", 200), ('W/"2"', 200), ("2", 200), ("1", 412), ('"x"', 422)])
def test_if_match_spellings(client, name, entity_tag, status):
    assert WRITES["delete_row"](client, name, {"If-Match": entity_tag}).status_code == status
