"""POST /models/{name}/transform."""

import numpy as np
import pytest

from tests.support.in_process import TABLE
from tests.support.server import assert_error_response, assert_success


def test_vector_distance_equals_reported_distance(client):
    rows = np.random.default_rng(0).normal(size=(120, 2)).round(3)
    table = "x,y,label\n" + "".join(f"{x},{y},{'ab'[int(x * y > 0)]}\n" for x, y in rows)
    name = client.create_model(table, scale="embedding")["name"]
    (neighbor,) = client.predict_one(name, [0.5, 0.5])["neighbors"]
    response = assert_success(client.post(f"/models/{name}/transform", json={"points": [[0.5, 0.5], neighbor["row"]]}))
    assert np.linalg.norm(np.subtract(*response["vectors"])) == pytest.approx(neighbor["distance"])


def test_model_without_embedding_is_rejected(client):
    response = client.post(f"/models/{client.create_model(TABLE)['name']}/transform", json={"points": [1]})
    assert assert_error_response(response)["code"] == "no_embedding"
