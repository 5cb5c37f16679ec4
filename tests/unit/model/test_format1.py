"""The upgrade of a format 1 model document."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from app.model import decode_format1_model, decode_model, encode_model

DATABASE_PATH = Path(__file__).parents[2] / "fixtures" / "format1" / "knn.db"


@pytest.fixture(scope="module")
def document():
    """That of the model with categories, dates and learned weights."""
    with closing(sqlite3.connect(f"{DATABASE_PATH.as_uri()}?immutable=1", uri=True)) as connection:
        query = "SELECT content FROM knn_blobs JOIN knn_models USING (model) WHERE position = 0 AND name = ?"
        return connection.execute(query, [b"customers"]).fetchone()[0][:-4]


def test_format1_weights_are_reordered_by_column(document):
    spend, joined, noise, plan = json.loads(document)["fit"]["column_weights"]
    model = decode_model(encode_model(decode_format1_model(document)))
    assert model.encoder.feature_names == ["plan", "spend", "joined", "noise"]
    assert model.fit.scaling.column_weights.tolist() == [plan, spend, joined, noise]
    assert model.fit.options.auto_names == ["k", "metric", "weights"]


@pytest.mark.parametrize(
    "changes", [{"k": 0}, {"column_weights": [1]}, {"column_weights": [1, 1, 1, -1]}, {"metric": "x"}]
)
def test_format1_document_with_invalid_fit_is_rejected(document, changes):
    fields = json.loads(document)
    fields["fit"] |= changes
    with pytest.raises(ValueError, match=r"its k|weight|Invalid enum"):
        decode_format1_model(json.dumps(fields).encode())
