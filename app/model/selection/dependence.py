"""Decides how a model is validated, by testing whether later rows or new groups are clearly harder to predict.

The test runs before tuning, on a sample, with a cheap probe: a plain vote under standardized or learned weights.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from app.core.arrays import Float64Array, Int64Array, sample_indices
from app.core.messages import format_value
from app.core.model_options import FitOptions
from app.core.progress import ProgressCallback
from app.core.schema import Diagnostic
from app.model.fitted_model import RANDOM_SPLIT, Split
from app.model.labeled_index import LabeledIndex
from app.model.nca import learn_log_weights
from app.model.rows import RowBatch
from app.model.selection.baseline import build_baseline_fit
from app.model.selection.dataset import Dataset
from app.model.selection.dependence_candidates import DependenceCandidate, list_dependence_candidates
from app.model.selection.probability_metrics import compute_brier_scores
from app.model.selection.split_columns import build_splitter, list_requested_splits, validate_split_columns
from app.model.selection.splitters import Exclusion, Splitter
from app.model.transforms.scaling import ColumnScaling

MIN_ROW_COUNT = 50
MIN_SAMPLE_SIZE = 500
MAX_SAMPLE_SIZE = 3000
MAX_SAMPLE_CELL_COUNT = 200_000
MIN_SAMPLED_GROUP_COUNT = 200
ROWS_PER_TIME_CLUSTER = 15
LEARNING_ROW_COUNT = 1000
QUERY_COUNT = 800
MAX_FULL_SIZE_WIDTH = 30  # a wider table gets proportionally fewer learning rows and queries
MIN_SIZE_FRACTION = 0.3
MIN_CONTROL_LOSS = 1e-7
PROBE_K = 7
MIN_LOSS_RATIO = 1.15  # of squared errors or Brier scores
MIN_CATEGORY_LOSS_RATIO = 1.6  # any useful category makes its new values somewhat harder
MIN_STANDARD_ERROR_COUNT = 3.0
MIN_ATTRIBUTE_SPAN_SECONDS = 10 * 365 * 86_400
MIN_ORDERED_FRACTION = 0.8
WINDOW_FRACTION = 0.01  # of the rows, on each side of a row's time
_SEED = 5


class ValidationPlan(NamedTuple):
    """The splitter for tuning, and the `splits` and `notes` of the fit."""

    splitter: Splitter
    splits: tuple[Split, ...]
    notes: tuple[Diagnostic, ...] = ()


def plan_validation(
    dataset: Dataset, rows: RowBatch, options: FitOptions, progress: ProgressCallback
) -> ValidationPlan:
    """Follow `group`, `time` and `validation`. Without them, look for dependence in an automatic model's rows.

    Args:
        dataset: The examples of `rows`, with a random splitter.
    """
    encoder = dataset.encoder
    splits = list_requested_splits(options)
    if len(splits) > 1 or options.validation == "random" or options.is_manual or len(rows) < MIN_ROW_COUNT:
        validate_split_columns(rows, encoder, splits)
        return ValidationPlan(build_splitter(dataset.splitter, rows, encoder, splits[0], options), splits)

    findings = _find_dependences(dataset, list_dependence_candidates(rows, encoder), progress)
    if not findings:
        return ValidationPlan(dataset.splitter, splits)
    first = findings[0]
    notes = tuple(_describe_dependence(finding, is_used=finding is first) for finding in findings)
    splitter = build_splitter(dataset.splitter, rows, encoder, first.split, options)
    if first.is_category or first.split.kind == "time":
        splitter = splitter.mix_with_random()
    splits = (first.split, RANDOM_SPLIT) if first.is_headline else (RANDOM_SPLIT, first.split)
    return ValidationPlan(splitter, splits, notes)


def _find_dependences(
    dataset: Dataset, candidates: list[DependenceCandidate], progress: ProgressCallback
) -> list[DependenceCandidate]:
    """Return the strongest dependence of each kind, the one that decides the split first."""
    if not candidates:
        return []
    progress("Looking for groups and trends")
    dataset = replace(dataset, examples=replace(dataset.examples, sample_weights=None)).standardize_labels()
    size = min(max(MAX_SAMPLE_CELL_COUNT // max(dataset.encoder.layout.width, 1), MIN_SAMPLE_SIZE), MAX_SAMPLE_SIZE)
    scalings = _build_scalings(
        dataset.take(sample_indices(len(dataset), _reduce_for_width(LEARNING_ROW_COUNT, dataset), seed=_SEED))
    )
    probe = None
    findings = []
    for candidate in candidates:
        sample = _sample_clusters(candidate, size)
        if probe is None or len(sample) < len(dataset):
            probe = _Probe.build(dataset.take(sample), scalings)
        if candidate.split.kind == "time":
            ratio = probe.compare_times(candidate.keys[sample], is_attribute=_is_attribute(candidate.keys))
        else:
            ratio = probe.compare_groups(candidate.keys[sample])
        if ratio >= (MIN_CATEGORY_LOSS_RATIO if candidate.is_category else MIN_LOSS_RATIO):
            findings.append((candidate, ratio))
    findings.sort(key=lambda finding: (not finding[0].is_headline, finding[0].is_category, -finding[1]))
    finding_by_kind: dict[str, DependenceCandidate] = {}
    for candidate, _ in findings:
        finding_by_kind.setdefault(candidate.split.kind, candidate)
    return list(finding_by_kind.values())


def _reduce_for_width(row_count: int, dataset: Dataset) -> int:
    fraction = MAX_FULL_SIZE_WIDTH / max(dataset.encoder.layout.width, MAX_FULL_SIZE_WIDTH)
    return round(row_count * max(fraction, MIN_SIZE_FRACTION))


def _build_scalings(dataset: Dataset) -> list[ColumnScaling]:
    options = FitOptions(scale="standard", metric="manhattan")
    scaling = build_baseline_fit(dataset.examples.features, dataset.encoder, options).scaling
    if np.count_nonzero(scaling.column_weights) < 2:
        return [scaling]
    log_weights = learn_log_weights(dataset.examples, scaling, is_regression=dataset.is_regression)
    return [scaling, replace(scaling, column_weights=np.exp(log_weights))]


def _sample_clusters(candidate: DependenceCandidate, size: int) -> Int64Array:
    """Sample whole groups, or runs of consecutive times. A sample of single rows would hide their dependence."""
    row_count = len(candidate.keys)
    if row_count <= size:
        return np.arange(row_count)
    if candidate.split.kind == "time":
        cluster_ids = np.argsort(np.argsort(candidate.keys, kind="stable")) // ROWS_PER_TIME_CLUSTER
    else:
        cluster_ids = np.unique(candidate.keys, return_inverse=True, equal_nan=False)[1]
    cluster_count = int(cluster_ids.max()) + 1
    sampled_count = max(MIN_SAMPLED_GROUP_COUNT, cluster_count * size // row_count)
    rows = np.flatnonzero(np.isin(cluster_ids, sample_indices(cluster_count, sampled_count, seed=_SEED)))
    return rows[sample_indices(len(rows), size, seed=_SEED)]


def _is_attribute(times: Float64Array) -> bool:
    """Whether the dates span many years in no order, as birth dates do, rather than recording when rows arrived."""
    known = times[~np.isnan(times)]
    steps = np.diff(known)
    ordered_fraction = max(np.mean(steps >= 0), np.mean(steps <= 0))
    return bool(np.ptp(known) > MIN_ATTRIBUTE_SPAN_SECONDS and ordered_fraction < MIN_ORDERED_FRACTION)


@dataclass(frozen=True)
class _Probe:
    """A sample with standardized labels, indexed under the scaling that a random split prefers."""

    dataset: Dataset
    index: LabeledIndex

    @classmethod
    def build(cls, dataset: Dataset, scalings: list[ColumnScaling]) -> _Probe:
        rows = sample_indices(len(dataset), _reduce_for_width(QUERY_COUNT, dataset), seed=_SEED)
        probes = [cls(dataset, dataset.build_index(scaling)) for scaling in scalings]
        return min(probes, key=lambda probe: probe._compute_losses(dataset.splitter, rows).mean())

    def compare_groups(self, keys: Float64Array) -> float:
        """Return the loss without a row's own group over the loss with it, or 1 if chance explains the difference."""
        return self._compare(self.dataset.splitter.split_by_group(keys), self.dataset.splitter)

    def compare_times(self, times: Float64Array, *, is_attribute: bool) -> float:
        """Return the loss with earlier voters over the loss with as many random ones, or 1 as in `compare_groups`.

        Args:
            is_attribute: Whether to require that rows at nearly the same time matter. A smooth effect, such as that
                of age, makes later dates harder too, but new rows will not have later dates.
        """
        random_splitter = self.dataset.splitter
        splitter = random_splitter.split_by_time(times)
        if is_attribute:
            positions = np.sort(times).searchsorted(times).astype(np.float64)
            margin = WINDOW_FRACTION * len(times)
            window = Exclusion(positions, positions - margin, positions + margin)
            if self._compare(replace(random_splitter, exclusions=(window,)), random_splitter) < MIN_LOSS_RATIO:
                return 1.0
        (exclusion,) = splitter.exclusions
        shuffled = exclusion._replace(keys=np.random.default_rng(_SEED).permutation(exclusion.keys))
        own_row = Exclusion.build_equal(np.arange(len(times)))
        return self._compare(splitter, replace(splitter, exclusions=(shuffled, own_row)))

    def _compare(self, splitter: Splitter, control: Splitter) -> float:
        rows = np.flatnonzero(splitter.is_scored)
        rows = rows[sample_indices(len(rows), _reduce_for_width(QUERY_COUNT, self.dataset), seed=_SEED)]
        if len(rows) < 2:
            return 1.0
        losses = self._compute_losses(splitter, rows)
        control_losses = self._compute_losses(control, rows)
        increases = np.sqrt(losses) - np.sqrt(control_losses)  # squared errors have tails too heavy for this test
        if increases.mean() <= MIN_STANDARD_ERROR_COUNT * increases.std() / math.sqrt(len(rows)):
            return 1.0
        return float(losses.mean() / max(float(control_losses.mean()), MIN_CONTROL_LOSS))

    def _compute_losses(self, splitter: Splitter, rows: Int64Array) -> Float64Array:
        counts = splitter.count_neighbor_labels(self.index, rows, PROBE_K, include_duplicates=True)
        output = self.dataset.build_head("distance").predict(counts, PROBE_K)
        true_labels = self.dataset.examples.labels[rows]
        if output.probabilities is None:
            return (np.nan_to_num(output.labels) - true_labels) ** 2
        return compute_brier_scores(output.probabilities, true_labels)


def _describe_dependence(finding: DependenceCandidate, *, is_used: bool) -> Diagnostic:
    kind, column = finding.split
    name = format_value(column)
    subject = f"Later rows, by {name}," if kind == "time" else f"Rows with a new value of {name}"
    if not is_used:
        effect = f"The evaluation does not measure that. To validate on such rows, name the column in '{kind}'."
    elif not finding.is_headline:
        effect = (
            "The headline figures are for known values, and 'splits' in the evaluation has the figure for new ones. "
            "If queries will have new values, name the column in 'group'."
        )
    else:
        effect = "The headline figures are for such rows. To treat all rows as independent, set validation=random."
    return Diagnostic(f"{kind}_dependence", f"{subject} are clearly harder to predict than random rows. {effect}")
