"""Prediction metrics for each model."""

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from app.api import metrics
from tests.support.in_process import TABLE
from tests.support.server import assert_success


def get_samples(client, model_name):
    """Return the model's samples by metric name, followed by the `code` or `le` label if there is one."""
    samples = [
        sample for family in text_string_to_metric_families(client.get("/metrics").text) for sample in family.samples
    ]
    return {
        " ".join([sample.name, *(value for label, value in sample.labels.items() if label != "model")]): sample.value
        for sample in samples
        if sample.labels.get("model") == model_name
    }


def test_every_interface_counts_predictions_and_warnings(client):
    name = client.create_model(TABLE)["name"]
    assert_success(client.post_predict(name, [[1], [None]]))
    client.post_file("/predict/file", "x,note\n,a\n900,b\ntall,c\n", model=name)
    tensor = {"name": "x", "shape": [1], "datatype": "FP64", "data": [9]}
    assert_success(client.post(f"/v2/models/{name}/infer", json={"inputs": [tensor]}))
    samples = get_samples(client, name)
    assert samples["knn_predictions_total"] == 5
    assert samples["knn_prediction_warnings_total missing_value"] == 2
    assert samples["knn_prediction_warnings_total out_of_range"] == 1


def test_novelty_histogram_matches_predictions(client):
    generator = np.random.default_rng(0)
    name = client.create_model(
        "x,y,label\n" + "".join(f"{x},{y},{int(x > 0)}\n" for x, y in generator.normal(size=(200, 2)))
    )["name"]
    predictions = assert_success(client.post_predict(name, generator.normal(size=(50, 2)).tolist()))["predictions"]
    novelty = np.array([prediction["novelty"] for prediction in [*predictions, client.predict_one(name, [9, 9])]])
    samples = get_samples(client, name)
    assert samples["knn_novelty_count"] == 51
    assert samples["knn_novelty_bucket 0.5"] == np.count_nonzero(novelty <= 0.5)
    assert np.isclose(samples["knn_novelty_sum"], novelty.sum())


def test_model_labels_are_bounded():
    observers = {metrics.get_prediction_observer(f"bounded{index}") for index in range(2 * metrics.MAX_MODEL_LABELS)}
    assert 1 <= len(observers) <= metrics.MAX_MODEL_LABELS + 1
