"""The options `group`, `time` and `validation`, the detection of dependent rows, and the notes on quality."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

from app.core.errors import InvalidInputError
from app.core.progress import ignore_progress
from app.model import cross_validate, decode_model, encode_model, plan_refit
from tests.support.models import BASELINE_SETTINGS, fit_table, make_table

MANUAL_SETTINGS = {"k": 3, **BASELINE_SETTINGS}
FAST_SETTINGS = {"scale": "standard", "metric": "euclidean"}
SECONDS_PER_DAY = 86_400
GROUPS = np.repeat(np.arange(40), 8)


def make_grouped_rows():
    """Return 40 tight clusters, each with a random label, so that new clusters cannot be predicted."""
    random = np.random.default_rng(0)
    values = random.normal(size=(40, 3))[GROUPS] + random.normal(0, 0.02, (len(GROUPS), 3))
    return values, random.integers(0, 2, 40)[GROUPS]


def make_grouped_table(name, cells=None, **table_options):
    values, labels = make_grouped_rows()
    columns = dict(zip("xyz", values.T, strict=True))
    return make_table(columns | {name: cells or [f"g{group}" for group in GROUPS]}, labels, **table_options)


def make_dated_table(name, days, effects):
    random = np.random.default_rng(0)
    x = random.normal(size=len(days))
    labels = x + effects + random.normal(0, 0.2, len(days))
    return make_table({"x": x, name: days * SECONDS_PER_DAY}, labels, task="regression", types={name: "date"})


def make_drifting_table():
    days = np.arange(400)
    return make_dated_table("day", days, np.random.default_rng(1).normal(0, 2, 20)[days // 20])


def evaluate_table(table, **options):
    """Return the note codes and the evaluation of a model that was stored and restored."""
    model, rows = fit_table(table, **options)
    model = decode_model(encode_model(model))
    return [note.code for note in model.fit.notes], cross_validate(model, rows, ignore_progress)


def get_split_kinds(evaluation):
    return [split.kind for split in evaluation.splits]


def test_group_option_equals_leave_one_group_out():
    values, labels = make_grouped_rows()
    predicted = cross_val_predict(KNeighborsClassifier(3), values, labels, groups=GROUPS, cv=LeaveOneGroupOut())
    _, evaluation = evaluate_table(make_grouped_table("site", ignored=["site"]), group="site", **MANUAL_SETTINGS)
    assert evaluation.accuracy == np.mean(predicted == labels)
    assert evaluation.split.column == "site"
    assert evaluation.splits[1].accuracy == 1


def test_group_option_interval_counts_groups_not_rows():
    _, evaluation = evaluate_table(make_grouped_table("site"), group="site", **MANUAL_SETTINGS)
    assert np.ptp(evaluation.interval) == pytest.approx(1.96 / np.sqrt(40), rel=0.2)


def test_refit_with_new_group_keeps_no_chosen_setting():
    model, _ = fit_table(make_grouped_table("site"), validation="random", **FAST_SETTINGS)
    assert plan_refit(model.fit, {"refit": "manual"})[1]
    assert plan_refit(model.fit, {"group": "site", "validation": "auto"})[1] == {}


def test_group_option_embedding_does_not_memorize_groups():
    _, evaluation = evaluate_table(make_grouped_table("site"), group="site", scale="embedding")
    assert evaluation.accuracy < 0.7


@pytest.mark.parametrize("cells", [list(range(40)), [f"{year}-01-31" for year in range(1980, 2020)]])
def test_time_option_reads_ignored_numbers_and_dates(cells):
    table = make_table({"x": np.arange(40), "when": cells}, np.arange(40), task="regression", ignored=["when"])
    _, evaluation = evaluate_table(table, time="when", **MANUAL_SETTINGS)
    assert evaluation.split.kind == "time"
    assert evaluation.scored == 20
    assert evaluation.rmse > 3 * evaluation.splits[1].rmse


def test_time_and_group_options_report_three_splits():
    _, evaluation = evaluate_table(make_grouped_table("site"), group="site", time="x", **FAST_SETTINGS)
    assert get_split_kinds(evaluation) == ["time", "group", "random"]
    assert evaluation.accuracy < 0.8


@pytest.mark.parametrize(
    ("option", "column"), [("time", "site"), ("time", "same"), ("group", "same"), ("group", "label")]
)
def test_unsuitable_column_error_names_option(option, column):
    table = make_table({"x": [0, 1, 2], "same": [5, 5, 5], "site": ["a", "b", "c"]}, [0, 1, 0])
    with pytest.raises(InvalidInputError, match=f"'{option}' names .{column}.") as error:
        fit_table(table, **{option: column})
    assert error.value.location["field"] == option


def test_evaluation_with_one_group_left_falls_back_to_random_split():
    model, rows = fit_table(make_grouped_table("site"), group="site", **MANUAL_SETTINGS)
    assert get_split_kinds(cross_validate(model, rows.take(GROUPS == 0), ignore_progress)) == ["random"]


@pytest.mark.parametrize(
    ("table", "expected_kinds"),
    [
        (make_grouped_table("visitor_id", ignored=["visitor_id"]), ["group", "random"]),
        (make_grouped_table("Subject"), ["group", "random"]),
        (make_grouped_table("plot", GROUPS.tolist()), ["group", "random"]),
        (make_grouped_table("site"), ["random", "group"]),
    ],
)
def test_group_dependence_is_detected(table, expected_kinds):
    codes, evaluation = evaluate_table(table, **FAST_SETTINGS)
    assert "group_dependence" in codes
    assert get_split_kinds(evaluation) == expected_kinds
    assert evaluation.splits[expected_kinds.index("group")].accuracy < 0.7


def test_time_dependence_is_detected():
    codes, evaluation = evaluate_table(make_drifting_table(), **FAST_SETTINGS)
    assert "time_dependence" in codes
    assert get_split_kinds(evaluation) == ["time", "random"]
    assert evaluation.rmse > evaluation.splits[1].rmse


@pytest.mark.parametrize("options", [{"validation": "random", "time": "day", **FAST_SETTINGS}, MANUAL_SETTINGS])
def test_random_validation_and_manual_model_skip_detection(options):
    codes, evaluation = evaluate_table(make_drifting_table(), **options)
    assert "time_dependence" not in codes
    assert get_split_kinds(evaluation) == ["random"]


@pytest.mark.parametrize(
    ("name", "is_sorted", "slope"), [("day", True, 0), ("birth_date", True, 3), ("built", False, 3)]
)
def test_ordinary_date_gets_no_note(name, is_sorted, slope):
    days = np.random.default_rng(2).integers(0, 20_000, 500)
    days = np.sort(days) if is_sorted else days
    assert evaluate_table(make_dated_table(name, days, slope * days / 20_000), **FAST_SETTINGS)[0] == []


def test_unrelated_identifier_gets_no_note():
    random = np.random.default_rng(0)
    x = random.normal(size=len(GROUPS))
    table = make_table(
        {"x": x, "batch_id": GROUPS}, (x + random.normal(size=len(x)) > 0).astype(int), ignored=["batch_id"]
    )
    assert evaluate_table(table, **FAST_SETTINGS)[0] == []


def test_ignored_copy_of_label_is_not_group():
    values, _ = make_grouped_rows()
    table = make_table({"x": values[:, 0], "y": values[:, 1], "code": GROUPS % 10}, GROUPS % 10, ignored=["code"])
    assert get_split_kinds(evaluate_table(table, **FAST_SETTINGS)[1]) == ["random"]


def test_decoding_rejects_split_on_unknown_column():
    model, _ = fit_table(make_grouped_table("site"), group="site", **MANUAL_SETTINGS)
    splits = (model.fit.splits[0]._replace(column="absent"), *model.fit.splits[1:])
    with pytest.raises(ValueError, match="invalid column"):
        decode_model(encode_model(replace(model, fit=replace(model.fit, splits=splits))))


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_leaking_column_gets_note(task):
    values = np.random.default_rng(0).normal(size=(300, 2))
    labels = np.exp(values[:, 1]) if task == "regression" else (values[:, 1] > 0).astype(int)
    (note,) = fit_table(make_table(values, labels, task=task), **FAST_SETTINGS)[0].fit.notes
    assert note.code == "label_leakage"
    assert "x1" in note.message


def test_unpredictable_rare_class_gets_notes():
    random = np.random.default_rng(0)
    table = make_table(random.normal(size=(600, 2)), (random.random(600) < 0.05).astype(int))
    assert evaluate_table(table, **FAST_SETTINGS)[0] == ["no_better_than_baseline", "class_never_predicted"]
