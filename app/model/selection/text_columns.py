"""Decides which text columns a new model measures."""

from collections.abc import Collection
from dataclasses import replace

import pyarrow as pa

from app.core.arrays import Float64Array, Int64Array
from app.core.model_options import FitOptions
from app.core.progress import ProgressCallback
from app.model.embedding import MEMBER_COUNT, train_members
from app.model.features import Features
from app.model.sampling import sample_stratified
from app.model.selection.comparison import MIN_RELATIVE_GAIN, compute_standard_error
from app.model.selection.dataset import Dataset

MIN_ROW_COUNT = 40
MAX_SAMPLE_SIZE = 8000
STANDARD_ERROR_COUNT = 1.5
MIN_GAINED_ROW_COUNT = 12  # the total gain, in mean losses of a row; two fits differ by less than this by chance
MIN_ABSOLUTE_GAIN = 1e-3


def find_unhelpful_text_columns(
    dataset: Dataset, candidates: Collection[str], options: FitOptions, progress: ProgressCallback
) -> list[str]:
    """Return those of the `candidates`, which are text features, that should be ignored.

    A text helps if adding it to the other features significantly lowers the validation loss of an embedding.
    If that would leave no feature, every text is measured.
    """
    feature_count = len(dataset.encoder.codecs)
    unhelpful = list(candidates)
    if feature_count > 1 and not options.is_manual and dataset.splitter.unique_row_count >= MIN_ROW_COUNT:
        sample = dataset.take(sample_stratified(dataset.strata, MAX_SAMPLE_SIZE))
        losses_without_text, group_ids = _compute_losses(sample, candidates, progress)
        for name in candidates:
            losses, _ = _compute_losses(sample, set(candidates) - {name}, progress)
            gains = losses_without_text - losses
            noise = STANDARD_ERROR_COUNT * compute_standard_error(gains, group_ids)
            min_relative_gain = max(MIN_RELATIVE_GAIN, MIN_GAINED_ROW_COUNT / len(gains))
            if gains.mean() > max(noise, min_relative_gain * losses_without_text.mean(), MIN_ABSOLUTE_GAIN):
                unhelpful.remove(name)
    return [] if len(unhelpful) == feature_count else unhelpful


def _compute_losses(
    dataset: Dataset, excluded_names: Collection[str], progress: ProgressCallback
) -> tuple[Float64Array, Int64Array]:
    """Return the loss and the group of each validation row, under an embedding without these text columns."""
    layout = dataset.encoder.layout
    features = dataset.examples.features
    texts = list(features.texts)
    for column in layout.get_columns("text"):
        if column.name in excluded_names:
            texts[column.start] = pa.nulls(len(features), pa.string())
    result = train_members(
        replace(dataset.examples, features=Features(features.values, tuple(texts))),
        layout,
        is_regression=dataset.is_regression,
        folds=dataset.splitter.assign_folds(MEMBER_COUNT),
        can_vote=dataset.splitter.can_vote,
        progress=lambda _: progress("Checking which text columns help"),
    )
    return result.validation_losses, dataset.splitter.group_ids[result.validation_rows]
