"""The OpenAPI document, and Schemathesis on it: no 5xx, and only documented statuses, media types and schemas.

Generated names and files would nearly all be rejected at once, so most requests are pointed at a real model and
a real table. Every operation must succeed at least once.
"""

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from app.core.model_options import FitOptions, PredictOptions
from tests.support.in_process import InProcessServer
from tests.support.server import assert_success

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]
EXAMPLES_PER_MODE = 30
OPERATION_IDS = """
    append_rows create_model delete_model delete_row evaluate_file export_archive get_evaluation get_liveness
    get_metrics get_model_card get_model_metadata get_model_readiness get_progress get_readiness get_row
    get_server_liveness get_server_metadata get_server_readiness get_version_metadata get_version_readiness
    import_archive infer_tensors infer_with_version list_models list_rows predict_file predict_points refit_model
    sample_rows transform_points update_row write_file write_rows
"""


def make_csv(labels):
    lines = (f"{index},{index / 2},{'rgbr '[index]},2024-01-1{index},{label}\n" for index, label in enumerate(labels))
    return "id,x,color,day,label\n" + "".join(lines)


TABLE_BY_TASK = {"classification": make_csv("aabbc"), "regression": make_csv([1.5, 2, 2, 7, 9])}
VALID_ROW = {"x": 1.5, "color": "r", "day": "2024-01-12", "label": 2}
EDGE_CELLS = [None, "", "NA", "=1", "1,5", "0001-01-01", "9999-12-31T23:59:59", 1e150, 5e-324, 10**30, []]
CELLS = st.sampled_from(EDGE_CELLS) | st.text(max_size=3) | st.floats(-9, 9)
ROWS = st.dictionaries(st.sampled_from([*VALID_ROW, "id"]), CELLS, max_size=2).map(lambda cells: VALID_ROW | cells)


def make_inference_request(row):
    return {"inputs": [{"name": name, "shape": [1], "datatype": "BYTES", "data": [str(row[name])]} for name in row]}


JSON_BODY_BUILDERS = {
    "POST /predict": lambda row: {"model": "m", "points": [row], "detail": "columns"},
    "POST /models/{name}/transform": lambda row: {"points": [row]},
    "POST /models/{name}/rows": lambda row: {"rows": [row]},
    "POST /models/{name}/rows/batch": lambda row: {"upsert": [row], "delete": [0]},
    "PATCH /models/{name}/rows/{id}": lambda row: row,
    "PATCH /models/{name}": lambda _: {"k": "auto"},
    "POST /v2/models/{name}/infer": make_inference_request,
    "POST /v2/models/{name}/versions/{version}/infer": make_inference_request,
}
FORM_FIELDS = {
    "/predict/file": {"model": "m"},
    "/models": {"name": "new", "replace": True},
    "/archives": {"name": "new", "replace": True},
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with InProcessServer(tmp_path_factory.mktemp("openapi")) as server:
        yield server


@pytest.fixture(scope="module")
def document(server):
    return assert_success(server.client.get("/openapi.json"))


def ensure_model(client, task, scale):
    """Return the card of the model `m`, after undoing what earlier requests did to it."""
    card = client.get("/models/m").json()
    if card.get("rows") == 5 and card["task"] == task and card["settings"]["scale"] == scale:
        return card
    return client.create_model(TABLE_BY_TASK[task], name="m", replace=True, scale=scale)


def make_case_valid(case, client, card, row, kept_indices):
    """Make the request valid, except for the generated body fields whose indices are in `kept_indices`."""
    generated = sorted(case.body.items()) if isinstance(case.body, dict) else []
    kept = {name: value for index, (name, value) in enumerate(generated) if index in kept_indices and name != "file"}
    path_values = {"name": "m", "id": 1, "version": str(card["version"])}
    case.path_parameters = {name: path_values[name] for name in case.path_parameters or ()}
    if not kept_indices or case.path == "/predict":
        case.query = {}
        case.headers = {}
    if case.operation.label in JSON_BODY_BUILDERS:
        case.body = JSON_BODY_BUILDERS[case.operation.label](row) | kept
        case.media_type = "application/json"
    elif case.method == "POST":
        is_archive = case.path == "/archives"
        file = client.get("/models/m/archive").content if is_archive else TABLE_BY_TASK[card["task"]].encode()
        case.body = {"file": file} | FORM_FIELDS.get(case.path, {}) | kept
        case.media_type = "multipart/form-data"


def send_case(case, client, task, row, kept_indices):
    """Send the request, validate the response, and return its status. With None for `kept_indices`, send it as is."""
    card = ensure_model(client, task, "embedding" if case.path.endswith("/transform") else "none")
    if kept_indices is not None:
        make_case_valid(case, client, card, row, kept_indices)
    return case.call_and_validate(checks=CHECKS, proxies={"all": ""}).status_code


@pytest.fixture(scope="module")
def operations(server, document):
    schema = schemathesis.openapi.from_dict(document)
    schema.config.update(base_url=server.url)
    return [result.ok() for result in schema.get_all_operations()]


@pytest.mark.parametrize("task", TABLE_BY_TASK)
def test_valid_request_succeeds_as_documented(server, operations, task):
    for operation in operations:
        case = operation.Case(path_parameters={parameter.name: 0 for parameter in operation.path_parameters})
        assert send_case(case, server.client, task, VALID_ROW, set()) < 300, operation.label


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("mode", GenerationMode)
def test_generated_requests_get_documented_responses(server, operations, mode):
    statuses = set()

    def send_generated_case(case, task, row, kept_indices):
        statuses.add(send_case(case, server.client, task, row, kept_indices))

    configure = settings(
        max_examples=EXAMPLES_PER_MODE,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    for operation in operations:
        if mode.is_positive or operation.body or operation.query:
            generate = given(
                case=operation.as_strategy(generation_mode=mode),
                task=st.sampled_from(list(TABLE_BY_TASK)),
                row=ROWS,
                kept_indices=st.none() | st.sets(st.integers(0, 8), max_size=2),
            )
            configure(generate(send_generated_case))()
    assert {200, 404, 422} <= statuses


def test_operation_ids_are_stable(document):
    operation_ids = [operation["operationId"] for path in document["paths"].values() for operation in path.values()]
    assert sorted(operation_ids) == OPERATION_IDS.split()


@pytest.mark.parametrize(
    ("schema_name", "options_class"),
    [
        ("UploadForm", FitOptions),
        ("RefitOptions", FitOptions),
        ("PredictFileForm", PredictOptions),
        ("PredictRequest", PredictOptions),
    ],
)
def test_request_schema_has_every_option(document, schema_name, options_class):
    assert options_class.model_fields.keys() <= document["components"]["schemas"][schema_name]["properties"].keys()
