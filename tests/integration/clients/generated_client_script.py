"""Runs beside a generated client: python generated_client_script.py URL. Prints JSON."""

import io
import json
import sys

from knn_client import Client
from knn_client.api.models import create_model, get_evaluation, get_model_card
from knn_client.api.predict import predict_points
from knn_client.models import PredictRequest, UploadForm
from knn_client.types import File

client = Client(sys.argv[1], httpx_args={"trust_env": False})
table = File(io.BytesIO(b"x,label\n0.5,a\n1.5,a\n8.5,b\n9.5,b\n"), "generated.csv")
card = create_model.sync(client=client, body=UploadForm(file=table, k="1"))
response = predict_points.sync(client=client, body=PredictRequest(model=card.name, points=[[9]]))
report = {
    "row_count": card.rows,
    "label": response.predictions[0].label,
    "accuracy": get_evaluation.sync(card.name, client=client).accuracy,
    "error_code": get_model_card.sync("absent", client=client).errors[0].code,
}
print(json.dumps(report))
