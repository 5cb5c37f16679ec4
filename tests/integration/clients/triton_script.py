"""Runs in the clients' environment: python triton_script.py HOST:PORT MODEL POINTS_JSON. Prints JSON."""

import json
import sys

import numpy as np
from tritonclient import http as triton
from tritonclient.utils import InferenceServerException

address, model_name, points_json = sys.argv[1:]
points = np.array(json.loads(points_json))
client = triton.InferenceServerClient(address)


def decode_labels(labels):
    return [label.decode() if isinstance(label, bytes) else label for label in labels]


def infer(name, *, binary_data, **options):
    tensor = triton.InferInput("input-0", list(points.shape), "FP64")
    tensor.set_data_from_numpy(points, binary_data=binary_data)
    outputs = [triton.InferRequestedOutput(output, binary_data=binary_data) for output in ("label", "neighbor_ids")]
    result = client.infer(name, [tensor], outputs=outputs, parameters={"k": 2}, **options)
    return {"labels": decode_labels(result.as_numpy("label")), "ids": result.as_numpy("neighbor_ids").tolist()}


report = {
    "ready": client.is_server_live() and client.is_server_ready() and client.is_model_ready(model_name),
    "input_names": [tensor["name"] for tensor in client.get_model_metadata(model_name)["inputs"]],
    "json": infer(model_name, binary_data=False),
    "binary": infer(model_name, binary_data=True, model_version="1"),
    "compressed": infer(model_name, binary_data=True, request_compression_algorithm="gzip"),
}
try:
    infer("absent", binary_data=True)
except InferenceServerException as error:
    report["error_status"] = error.status()
    report["error_message"] = error.message()
print(json.dumps(report))
