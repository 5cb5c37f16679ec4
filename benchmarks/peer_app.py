"""An efficient FastAPI app around a peer library: one search per request, no thread switch, no response validation.

It returns the fields that `detail=neighbors` does. `PEER` names the library, and `TABLE` an `.npz` file.
"""

import os
from collections import Counter

import numpy as np
from fastapi import FastAPI
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from benchmarks.peers import iterate_peers

K = 5
with np.load(os.environ["TABLE"]) as table:
    rows = table["X"]
    labels = table["y"]
peer = next(peer for peer in iterate_peers("euclidean", rows.shape[1]) if peer.name == os.environ["PEER"])
search = peer.build(rows.astype(peer.dtype))
app = FastAPI()


class PredictRequest(BaseModel):
    points: list[list[float]]


@app.post("/predict")
async def predict_points(request: PredictRequest) -> JSONResponse:
    distances, ids = search(np.array(request.points, peer.dtype), K)
    predictions = []
    for query_ids, query_distances, query_labels in zip(
        ids.tolist(), distances.tolist(), labels[ids].tolist(), strict=True
    ):
        votes = Counter(query_labels).most_common()
        neighbors = [
            {"id": row_id, "distance": distance, "label": label}
            for row_id, distance, label in zip(query_ids, query_distances, query_labels, strict=True)
        ]
        probabilities = {label: count / K for label, count in votes}
        predictions.append(
            {"label": votes[0][0], "probabilities": probabilities, "warnings": [], "neighbors": neighbors}
        )
    return JSONResponse({"model": "peer", "version": 1, "k": K, "predictions": predictions})
