"""A small table with mixed columns, and the responses by which two servers' copies of its model are compared."""

import json

import numpy as np

from tests.support.server import assert_success

POINTS = [[x, y, color, "2024-01-02"] for x in (0, 1.5, 90) for y in (None, 0.1, 2) for color in ("red", "green", None)]


def make_mixed_csv(row_count, *, seed=0, regression=False):
    """Return a table with ties, missing values, a category, a date and a column `note` to ignore."""
    generator = np.random.default_rng(seed)
    lines = ["x,y,color,day,note,label"]
    for row in range(row_count):
        x = generator.integers(0, 4)
        y = generator.choice(["", "0.1", "1", "2.5"])
        color = generator.choice(["red", "blue", ""])
        day = generator.integers(1, 4)
        note = f"né {row}" if row % 5 else ""
        label = round(generator.normal(), 3) if regression else generator.choice(["a", "b", "c"])
        lines.append(f"{x},{y},{color},2024-01-0{day},{note},{label}")
    return "\n".join(lines).encode()


def collect_responses(client, name, *, omitted_fields=()):
    """Return a model's predictions, card, rows and exports."""
    row_filter = {"x": {"gte": 1}, "note": {"ne": None}}
    query_filter = {"color": {"eq": {"query": "color"}}}
    responses = [
        *(client.post_predict(name, POINTS, k=k, detail="columns") for k in (1, 4, 25)),
        client.post_predict(name, POINTS, max_distance=1.0),
        client.post_predict(name, POINTS, k=4, filter=row_filter | query_filter, exclude_ids=[1, 2, 45]),
        client.post_predict(name, POINTS[:1], filter={"x": {"gt": 1000}}),
        client.get(f"/models/{name}"),
        client.get(f"/models/{name}/rows", params={"offset": 7, "limit": 10_000}),
        client.get(f"/models/{name}/rows", params={"offset": 2, "filter": json.dumps(row_filter)}),
        client.get(f"/models/{name}/sample", params={"size": 20}),
    ]
    bodies = [
        {key: value for key, value in assert_success(response).items() if key not in omitted_fields}
        for response in responses
    ]
    export = client.get(f"/models/{name}/rows", headers={"Accept": "text/csv"}).raise_for_status()
    scores = client.post_file("/predict/file", make_mixed_csv(30, seed=9), model=name).raise_for_status()
    return [*bodies, export.text, scores.text]
