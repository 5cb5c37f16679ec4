"""The last step of a fit: what held-out predictions say about its uncertainty and its quality."""

from dataclasses import replace

import numpy as np

from app.core.arrays import sample_indices
from app.model.fitted_model import Fit
from app.model.heads import Head, resolve_class_weights
from app.model.selection.out_of_fold import HeldOutNeighbors, OutOfFoldSearch
from app.model.selection.quality_notes import find_leakage_notes, find_prediction_notes
from app.model.selection.splitters import Splitter
from app.model.uncertainty import MIN_NOVELTY_ROW_COUNT, ConformalPredictor, NoveltyDetector, fit_novelty_detector
from app.model.voting import concatenate_counts

CELL_BUDGET = 4e9
MAX_HELD_OUT_ROW_COUNT = 4000
MAX_MANUAL_HELD_OUT_ROW_COUNT = 2000  # here this step is most of the fit
PERIOD_COUNT = 3
MIXTURE_SAMPLE_SIZE = 2000
MIXTURE_FOLD_COUNT = 4


def assess_fit(search: OutOfFoldSearch) -> Fit:
    """Return `search.fit` with its conformal predictor, its novelty detector and the notes on its quality."""
    dataset = search.dataset
    fit = search.fit
    splitter = search.build_splitters()[0]
    max_size = MAX_MANUAL_HELD_OUT_ROW_COUNT if fit.options.is_manual else MAX_HELD_OUT_ROW_COUNT
    size = dataset.compute_validation_size(fit.transform, fit.k, cell_budget=CELL_BUDGET, max_size=max_size)
    held_out = search.find_neighbors(splitter, search.sample_rows(splitter, size), fit.k) if len(dataset) > 1 else None
    if held_out is None:
        return fit

    class_counts = np.bincount(dataset.strata)
    class_weights = resolve_class_weights(fit.options.class_weights, dataset.encoder, class_counts, strict=False)
    head = dataset.build_head(fit.weighting, fit.calibrator, class_weights)
    true_labels = dataset.examples.labels[held_out.rows]
    notes = [*fit.notes, *find_prediction_notes(dataset, head.predict(held_out.counts, fit.k), true_labels)]
    if not fit.options.is_manual:
        notes += find_leakage_notes(dataset, [split.column for split in fit.splits])
    return replace(
        fit,
        conformal=_fit_conformal(search, splitter, held_out, head),
        novelty=_fit_novelty(search, splitter, held_out) if len(dataset) >= MIN_NOVELTY_ROW_COUNT else None,
        notes=tuple(notes),
    )


def _fit_conformal(
    search: OutOfFoldSearch, splitter: Splitter, held_out: HeldOutNeighbors, head: Head
) -> ConformalPredictor:
    """Under a time split, errors vary by period, so the coverage must hold in each, and inside the range too."""
    dataset = search.dataset
    strata = np.zeros(len(held_out.rows), np.int64)
    if splitter.kind == "time" and (in_range := search.find_neighbors(dataset.splitter, held_out.rows, search.fit.k)):
        periods = splitter.take(held_out.rows).assign_periods(PERIOD_COUNT)
        strata = np.concatenate([periods, np.full(len(in_range.rows), PERIOD_COUNT)])
        rows = np.concatenate([held_out.rows, in_range.rows])
        held_out = HeldOutNeighbors(rows, concatenate_counts([held_out.counts, in_range.counts]))
    output = head.predict(held_out.counts, search.fit.k)
    true_labels = dataset.examples.labels[held_out.rows]
    return ConformalPredictor.fit(output, held_out.nearest_distances, true_labels, np.bincount(dataset.strata), strata)


def _fit_novelty(search: OutOfFoldSearch, splitter: Splitter, held_out: HeldOutNeighbors) -> NoveltyDetector:
    dataset = search.dataset
    fit = search.fit
    if search.has_folds:  # the folds' distances are not quite on the served scale
        held_out = search.find_neighbors(splitter, held_out.rows, 1, is_served=True) or held_out
    rows = held_out.rows
    if not splitter.is_scored.all() or len(rows) < MIXTURE_SAMPLE_SIZE:
        rows = np.union1d(rows, sample_indices(len(dataset), MIXTURE_SAMPLE_SIZE, seed=0))
    nearest_distances = np.full(len(dataset), np.nan)
    nearest_distances[held_out.rows] = held_out.nearest_distances
    return fit_novelty_detector(
        np.ascontiguousarray(dataset.examples.features.values[rows], np.float64),
        splitter.take(rows).assign_folds(MIXTURE_FOLD_COUNT),
        nearest_distances[rows],
        fit.scaling,
        time_column=fit.splits[0].column if fit.splits[0].kind == "time" else None,
        last_row_id=int(dataset.examples.ids[-1]),
        uses_mixture=fit.hyperparameters.scale in ("learned", "embedding"),
    )
