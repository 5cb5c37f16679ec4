"""Random edits through several workers, checked against a dictionary of rows and the brute-force reference."""

import csv
import io
import json
import operator
import random
import statistics
from collections import Counter
from datetime import date, timedelta

import numpy as np
import pytest

from app.services.purging import purge_model
from tests.support import reference
from tests.support.server import assert_error_response, assert_success

NUMERIC_FEATURES = ["x", "y", "day"]
FEATURES = ["x", "color", "y", "day"]
COLUMNS = ["sku", "note", *FEATURES, "label"]
MODEL = "/models/m"
ROWS = "/models/m/rows"
INITIAL_ROW_COUNT = 30
ORDERINGS = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}


def format_csv(rows, columns=COLUMNS):
    text = io.StringIO()
    writer = csv.DictWriter(text, columns)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def to_number(value):
    if isinstance(value, str):
        return date.fromisoformat(value).toordinal()
    return np.nan if value is None else value


def passes_condition(value, operator_name, operand):
    if operator_name in ORDERINGS:
        return value is not None and operand is not None and ORDERINGS[operator_name](value, operand)
    operands = operand if operator_name in ("in", "not_in") else [operand]
    return (value in operands) == (operator_name in ("eq", "in"))


def passes_filter(row, row_filter, point=None):
    return all(
        passes_condition(row[name], operator_name, point[operand["query"]] if isinstance(operand, dict) else operand)
        for name, conditions in row_filter.items()
        for operator_name, operand in conditions.items()
    )


class EditStateMachine:
    """Each edit and each check goes to a random one of `workers`."""

    def __init__(self, seed, workers, *, is_regression):
        self.random = random.Random(seed)
        self.workers = workers
        self.is_regression = is_regression
        self.colors = ["red", "green"]
        self.classes = ["a", "b"]
        self.key_count = 0
        self.rows = {}
        self.idempotent_requests = []
        for row_id in range(INITIAL_ROW_COUNT):
            self.rows[row_id] = self.make_row()
        self.next_id = INITIAL_ROW_COUNT
        self.version = 1
        self.settings = {"k": 3, "metric": "euclidean", "scale": "standard", "weights": "uniform"}
        task = "regression" if is_regression else "classification"
        options = {"name": "m", "key": "sku", "ignore": "note", "categories": "color", "task": task}
        self.client.create_model(format_csv(self.rows.values()), **options, **self.settings)
        self.fit_scales()

    @property
    def client(self):
        return self.random.choice(self.workers).client

    def run(self, step_count):
        edits = {self.append: 7, self.update_row: 8, self.delete_row: 8, self.write_batch: 4, self.sync: 2}
        edits |= {self.retry: 2, self.append_invalid_row: 1, self.refit: 1.5}
        events = {self.compact: 1, self.purge: 2, self.evict: 1, self.restart: 0.3}
        checks = {self.check_predictions: 9, self.check_card: 3, self.check_page: 3, self.check_export: 1}
        weights = edits | events | checks | {self.check_evaluation: 0.5}
        for action in [*self.random.choices(list(weights), list(weights.values()), k=step_count), *checks]:
            action()

    def make_row(self):
        """Values lie on a coarse grid and some rows are duplicates, so that ties are common."""
        choose = self.random.choice
        for values in (self.colors, self.classes):
            if self.random.random() < 0.02:
                values.append(f"new{len(values)}")
        row = {
            "x": choose([*range(-3, 4), 0.1, round(self.random.gauss(0, 20), 1)]),
            "color": choose([*self.colors, None]),
            "y": choose([0.5, 1.5, 2.5, 4.5, None]),
            "day": choose([None, *(str(date(2024, 2, 27) + timedelta(days)) for days in range(5))]),
        }
        if self.rows and self.random.random() < 0.3:
            row = choose(list(self.rows.values()))
        self.key_count += 1
        return row | {
            "sku": f"K-{self.key_count}",
            "note": choose([None, "plain", 'with, "marks"', "naïve 表"]),
            "label": self.random.randrange(40) / 4 if self.is_regression else choose(self.classes),
        }

    def make_filter(self, *, may_use_query):
        row_filter = {}
        for name in self.random.sample(COLUMNS[1:], self.random.choice([0, 1, 1, 2])):
            is_ordered = name in NUMERIC_FEATURES or (name == "label" and self.is_regression)
            operator_name = self.random.choice(["eq", "ne", "in", "not_in", *(ORDERINGS if is_ordered else ())])
            operand = self.make_row()[name]
            if operator_name in ("in", "not_in"):
                operand = [operand, self.make_row()[name]]
            elif may_use_query and name in FEATURES and self.random.random() < 0.4:
                operand = {"query": name}
            if operand is not None or operator_name not in ORDERINGS:
                row_filter[name] = {operator_name: operand}
        return row_filter

    def fit_scales(self):
        columns = [
            [to_number(row[name]) for row in self.rows.values() if row[name] is not None] for name in NUMERIC_FEATURES
        ]
        compute_spread = {"none": lambda _: 1, "standard": statistics.pstdev, "minmax": np.ptp}[self.settings["scale"]]
        self.scale_factors = np.array([1 / (compute_spread(column) or 1) for column in columns])
        self.medians = np.array([statistics.median(column) for column in columns])

    def assert_next_version(self, response, **expected):
        self.version += 1
        body = assert_success(response)
        assert {name: body[name] for name in ("version", *expected)} == {"version": self.version, **expected}

    def insert_rows(self, rows):
        ids = list(range(self.next_id, self.next_id + len(rows)))
        self.rows.update(zip(ids, rows, strict=True))
        self.next_id += len(rows)
        return ids

    def append(self):
        rows = [self.make_row() for _ in range(self.random.choice([1, 1, 2, 12]))]
        request = {"url": ROWS, "json": {"rows": rows}}
        if self.random.random() < 0.5:
            content = format_csv(rows, self.random.sample(COLUMNS, len(COLUMNS)))
            request = {"url": f"{ROWS}/file", "files": {"file": ("rows.csv", content)}}
        request["headers"] = {"Idempotency-Key": f"key{self.version}"}
        ids = self.insert_rows(rows)
        self.assert_next_version(self.client.post(**request), ids=ids)
        self.idempotent_requests.append((request, ids))

    def retry(self):
        for request, ids in self.random.sample(self.idempotent_requests, min(1, len(self.idempotent_requests))):
            assert assert_success(self.client.post(**request))["ids"] == ids

    def append_invalid_row(self):
        rows = [self.make_row() | {"color": "rejected"}, self.make_row() | {"x": "oops"}]
        assert assert_error_response(self.client.post(ROWS, json={"rows": rows}))["row"] == 1

    def update_row(self):
        row_id = self.random.choice(list(self.rows))
        row = self.make_row()
        cells = {name: row[name] for name in self.random.sample(COLUMNS, self.random.choice([1, 1, 3, len(COLUMNS)]))}
        self.assert_next_version(self.client.patch(f"{ROWS}/{row_id}", json=cells), ids=[row_id])
        self.rows[row_id] = self.rows[row_id] | cells

    def delete_row(self):
        row_id = self.random.randrange(self.next_id + 1)
        if self.random.random() < 0.3:
            row_id = max(self.rows, key=lambda row_id: abs(self.rows[row_id]["x"]))
        response = self.client.delete(f"{ROWS}/{row_id}")
        if row_id not in self.rows:
            assert_error_response(response, 404)
        elif len(self.rows) == self.settings["k"]:
            assert_error_response(response, 409)
        else:
            self.assert_next_version(response, ids=[row_id])
            del self.rows[row_id]

    def change_rows_by_key(self):
        """Delete, overwrite and insert two rows each. Return the upserted rows and the deleted keys."""
        row_ids = self.random.sample(list(self.rows), 4)
        deleted_keys = [self.rows.pop(row_id)["sku"] for row_id in row_ids[:2]]
        for row_id in row_ids[2:]:
            self.rows[row_id] = self.make_row() | {"sku": self.rows[row_id]["sku"], "note": f"v{self.version}"}
        new_ids = self.insert_rows([self.make_row(), self.make_row()])
        return [self.rows[row_id] for row_id in (*new_ids, *row_ids[2:])], deleted_keys

    def write_batch(self):
        upserts, deleted_keys = self.change_rows_by_key()
        response = self.client.post(f"{ROWS}/batch", json={"upsert": upserts, "delete": deleted_keys})
        self.assert_next_version(response, inserted=2, updated=2, deleted=2)

    def sync(self):
        self.change_rows_by_key()
        response = self.client.post_file(f"{ROWS}/file", format_csv(self.rows.values()), mode="sync")
        self.assert_next_version(response, inserted=2, updated=2, deleted=2)

    def refit(self):
        choices = {
            "k": [1, 2, 5, min(len(self.rows), 20)],
            "metric": ["euclidean", "manhattan", "chebyshev"],
            "scale": ["none", "standard", "minmax"],
            "weights": ["uniform", "distance"],
        }
        change = {name: self.random.choice(choices[name]) for name in self.random.sample(list(choices), 2)}
        self.assert_next_version(self.client.patch(MODEL, json=change))
        self.settings |= change
        self.fit_scales()

    def compact(self):
        self.random.choice(self.workers).registry.store.compact("m")

    def purge(self):
        purge_model(self.random.choice(self.workers).registry, "m")

    def evict(self):
        """The cache holds only one model."""
        self.client.create_model("x,label\n1,a\n2,b\n", name="other", replace=True)

    def restart(self):
        worker = self.random.choice(self.workers)
        worker.__exit__()
        worker.__enter__()

    def check_predictions(self):
        points = [{name: row[name] for name in FEATURES} for row in (self.make_row() for _ in range(4))]
        k = self.random.choice([self.settings["k"], 1, self.random.randint(1, len(self.rows))])
        row_filter = self.make_filter(may_use_query=True)
        excluded_ids = self.random.sample(range(self.next_id), self.random.choice([0, 0, 5]))
        response = assert_success(
            self.client.post_predict("m", points, k=k, filter=row_filter, exclude_ids=excluded_ids)
        )
        assert response["version"] == self.version
        for point, prediction in zip(points, response["predictions"], strict=True):
            is_unknown = point["color"] not in {None, *(row["color"] for row in self.rows.values())}
            assert ("unknown_category" in {warning["code"] for warning in prediction["warnings"]}) == is_unknown
            allowed_rows = {
                row_id: row
                for row_id, row in self.rows.items()
                if row_id not in excluded_ids and passes_filter(row, row_filter, point)
            }
            if allowed_rows:
                self.check_prediction(prediction, point, allowed_rows, min(k, len(allowed_rows)))
            else:
                assert prediction["label"] is None

    def check_prediction(self, prediction, point, rows, k):
        def encode(row):
            return [*(to_number(row[name]) for name in NUMERIC_FEATURES), [None, *self.colors].index(row["color"])]

        matrix = np.array([encode(row) for row in rows.values()])
        distances = reference.compute_distances(
            matrix, encode(point), self.settings["metric"], self.scale_factors, self.medians, np.ones(4)
        )
        neighbors = prediction["neighbors"]
        assert [neighbor["distance"] for neighbor in neighbors] == pytest.approx(np.sort(distances)[:k], rel=1e-9)
        order = [(neighbor["distance"], neighbor["id"]) for neighbor in neighbors]
        assert order == sorted(set(order))
        for neighbor in neighbors:
            assert neighbor["row"] | {"label": neighbor["label"], "sku": neighbor["key"]} == rows[neighbor["id"]]
            assert neighbor["distance"] == pytest.approx(distances[list(rows).index(neighbor["id"])], rel=1e-9)
        labels = [row["label"] for row in rows.values()]
        if self.is_regression:
            mean, std = reference.regress(distances, labels, k, self.settings["weights"])
            assert prediction["label"] == pytest.approx(mean, abs=1e-7)
            assert prediction["spread"] == pytest.approx(std, abs=1e-7)
        else:
            label, probabilities = reference.classify(distances, labels, k, self.settings["weights"])
            assert prediction["label"] == label
            assert prediction["probabilities"] == pytest.approx(probabilities)

    def check_page(self):
        row_filter = self.make_filter(may_use_query=False)
        rows = [{"id": row_id, "values": row} for row_id, row in self.rows.items() if passes_filter(row, row_filter)]
        offset = self.random.randrange(len(rows) + 2)
        limit = self.random.choice([0, 7, 10_000])
        page = assert_success(
            self.client.get(ROWS, params={"offset": offset, "limit": limit, "filter": json.dumps(row_filter)})
        )
        assert page == {"rows": rows[offset : offset + limit], "total": len(rows), "version": self.version}

    def check_export(self):
        text = self.client.get(ROWS, headers={"Accept": "text/csv"}).content.decode("utf-8-sig")
        numeric_names = {"x", "y", "label"} if self.is_regression else {"x", "y"}
        rows = [
            {name: float(cell) if cell and name in numeric_names else cell or None for name, cell in row.items()}
            for row in csv.DictReader(io.StringIO(text))
        ]
        assert rows == list(self.rows.values())

    def check_card(self):
        card = assert_success(self.client.get(MODEL))
        rows = self.rows.values()
        assert card["version"] == self.version
        assert card["rows"] == len(rows)
        assert card["settings"] == self.settings
        assert card["classes"] == ({} if self.is_regression else Counter(row["label"] for row in rows))
        for column in card["columns"]:
            values = [row[column["name"]] for row in rows if row[column["name"]] is not None]
            assert column["missing"] == len(rows) - len(values)
            if column["name"] == "color":
                assert sorted(column["values"]) == sorted(set(values))
            if column["name"] in NUMERIC_FEATURES:
                assert [column["lowest"], column["highest"]] == [min(values), max(values)]
                assert 1 / column["scale"] == pytest.approx(self.scale_factors[NUMERIC_FEATURES.index(column["name"])])

    def check_evaluation(self):
        assert assert_success(self.client.get(f"{MODEL}/evaluation"))["rows"] == len(self.rows)
