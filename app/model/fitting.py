"""Fits a model to a typed table."""

from collections.abc import Collection
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from app.core.errors import InvalidInputError
from app.core.messages import format_value
from app.core.model_options import HYPERPARAMETER_NAMES, FitOptions
from app.core.progress import ProgressCallback
from app.core.schema import Diagnostic, Schema, Table
from app.model.encoder import FeatureEncoder
from app.model.fitted_model import Fit, FittedModel
from app.model.heads import resolve_class_weights
from app.model.row_store import IndexedRows, LocalRowStore
from app.model.row_validation import validate_examples, validate_k
from app.model.rows import RowBatch
from app.model.selection.assessment import assess_fit
from app.model.selection.baseline import build_baseline_fit
from app.model.selection.dataset import Dataset
from app.model.selection.dependence import plan_validation
from app.model.selection.out_of_fold import OutOfFoldSearch
from app.model.selection.splitters import Splitter
from app.model.selection.text_columns import find_unhelpful_text_columns
from app.model.selection.tuning import select_fit

SPLIT_OPTION_NAMES = ("group", "time", "validation")


def fit_model(
    table: Table,
    options: FitOptions,
    progress: ProgressCallback,
    *,
    kept_settings: dict[str, Any] | None = None,
    optional_text_columns: Collection[str] = (),
) -> tuple[FittedModel, RowBatch]:
    """Return the fitted model and the encoded rows.

    Args:
        table: At least one row, each with a label.
        options: With exact column names.
        kept_settings: Values for hyperparameters that stay marked as `auto`, from `plan_refit`.
        optional_text_columns: Text features that become ignored columns of the model's schema unless they help.
    """
    model, rows, _ = _fit_table(table, options, progress, kept_settings, optional_text_columns)
    return model, rows


def fit_indexed_model(
    table: Table, options: FitOptions, progress: ProgressCallback, *, optional_text_columns: Collection[str] = ()
) -> tuple[FittedModel, LocalRowStore]:
    """As `fit_model`, but return the index that the fit built, so that it need not be built again."""
    model, _, indexed_rows = _fit_table(table, options, progress, None, optional_text_columns)
    return model, LocalRowStore(indexed_rows)


def plan_refit(previous: Fit, changes: dict[str, Any]) -> tuple[FitOptions, dict[str, Any]]:
    """Return the options and the `kept_settings` for a refit.

    A chosen hyperparameter that `changes` leaves out keeps its value, unless that conflicts with a change. With no
    changes at all, or with another way to validate, every `auto` setting is chosen again.

    Args:
        changes: The fields of `FitOptions` that the user gave.
    """
    options = previous.options.model_copy(update=changes)
    if "p" not in changes and changes.get("metric", "minkowski") != "minkowski":
        options = options.model_copy(update={"p": None})
    has_new_splits = any(getattr(options, name) != getattr(previous.options, name) for name in SPLIT_OPTION_NAMES)
    if not changes or has_new_splits:
        return options, {}
    chosen = asdict(previous.hyperparameters)
    kept_settings = {name: chosen[name] for name in options.auto_names if name not in changes}
    if (chosen["scale"] == "embedding") != (changes.get("scale", chosen["scale"]) == "embedding"):
        return options, {}  # the other settings were chosen for a different kind of distance
    if options.model_copy(update=kept_settings).find_conflict():
        return options, {name: value for name, value in kept_settings.items() if name == HYPERPARAMETER_NAMES[0]}
    return options, kept_settings


def _fit_table(
    table: Table,
    options: FitOptions,
    progress: ProgressCallback,
    kept_settings: dict[str, Any] | None,
    optional_text_columns: Collection[str],
) -> tuple[FittedModel, RowBatch, IndexedRows]:
    requested = options.model_copy(update=kept_settings)
    _validate_options(table.schema, requested, len(table.ids))
    encoder = FeatureEncoder.fit(table.schema, table.data)
    rows = encoder.encode_rows(table.ids, table.data, options.sample_weight)
    dataset = Dataset(rows.examples, encoder, Splitter.build_random(rows.examples.features))
    resolve_class_weights(options.class_weights, encoder, np.bincount(dataset.strata), strict=True)
    baseline = replace(build_baseline_fit(rows.examples.features, encoder, requested), options=options)
    validate_examples(baseline, rows.examples)  # before a search meets a row that cannot be measured
    plan = plan_validation(dataset, rows, options, progress)
    tuning_dataset = replace(dataset, splitter=plan.splitter)
    if optional_text_columns and (
        names := find_unhelpful_text_columns(tuning_dataset, optional_text_columns, options, progress)
    ):
        return _fit_without_text_columns(table, options, progress, kept_settings, names)

    fit = select_fit(tuning_dataset, baseline, requested, progress)
    if fit is not baseline:
        validate_examples(fit, rows.examples)
    fit = replace(fit, splits=plan.splits, notes=(*fit.notes, *plan.notes))
    progress("Building the index")
    indexed_rows = IndexedRows.build(rows, FittedModel(encoder, fit))
    progress("Measuring the uncertainty")
    fit = assess_fit(OutOfFoldSearch(dataset, rows, fit, indexed_rows.labeled_index))
    return FittedModel(encoder, fit), rows, indexed_rows


def _validate_options(schema: Schema, options: FitOptions, row_count: int) -> None:
    if error := options.find_conflict():
        raise error
    if options.k != "auto":
        validate_k(options.k, row_count)
    if options.sample_weight is not None:
        column = next(column for column in schema.columns if column.name == options.sample_weight)
        if column.type != "number" or column.role != "ignored":
            message = (
                f"'sample_weight' names {format_value(column.name)}, which must be an unmeasured column of numbers."
            )
            raise InvalidInputError("bad_option", message, field="sample_weight", column=column.name)


def _fit_without_text_columns(
    table: Table,
    options: FitOptions,
    progress: ProgressCallback,
    kept_settings: dict[str, Any] | None,
    names: list[str],
) -> tuple[FittedModel, RowBatch, IndexedRows]:
    columns = tuple(
        replace(column, role="ignored") if column.name in names else column for column in table.schema.columns
    )
    table = replace(table, schema=replace(table.schema, columns=columns))
    model, rows, indexed_rows = _fit_table(table, options, progress, kept_settings, ())
    reason = "it is text, and the settings were given" if options.is_manual else "its text does not improve validation"
    notes = [
        Diagnostic(
            "column_ignored",
            f"Column {format_value(name)} is not measured: {reason}. To measure it, name it in 'text'.",
        )
        for name in names
    ]
    return replace(model, fit=replace(model.fit, notes=(*notes, *model.fit.notes))), rows, indexed_rows
