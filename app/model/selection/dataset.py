"""The rows that a fit is selected and evaluated on."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from app.core.arrays import BoolArray, Float64Array, Int64Array, compute_root_mean_square, sample_indices
from app.core.model_options import VoteWeighting
from app.model.calibration import Calibrator
from app.model.encoder import FeatureEncoder
from app.model.features import Examples, RowSelector
from app.model.heads import ClassificationHead, Head, RegressionHead
from app.model.labeled_index import LabeledIndex
from app.model.sampling import get_strata, sample_stratified
from app.model.selection.splitters import Splitter
from app.model.transforms.base import FeatureTransform
from app.search import Index

K_CANDIDATES = (1, 2, 3, 4, 5, 7, 9, 13, 17, 21, 29, 39, 51)
MIN_VALIDATION_SIZE = 1000
MIN_TIED_VALIDATION_SIZE = 100
MAX_NEIGHBOR_COUNT = 4_000_000  # over all the validation rows
MAX_MATCH_COUNT = 10_000_000  # the same, with ties
MAX_DISTINCT_TIED_LABEL_COUNT = 2_000_000  # the same, as entries of the label counts
PROBE_CELL_COUNT = 100_000
PROBE_QUERY_COUNT = 64


@dataclass(frozen=True)
class Dataset:
    """Examples, with how they are encoded and how they are held out."""

    examples: Examples
    encoder: FeatureEncoder
    splitter: Splitter

    def __len__(self) -> int:
        return len(self.examples)

    @property
    def is_regression(self) -> bool:
        return self.encoder.is_regression

    @cached_property
    def strata(self) -> Int64Array:
        return get_strata(self.examples.labels, is_regression=self.is_regression)

    def take(self, rows: RowSelector) -> Dataset:
        return Dataset(self.examples.take(rows), self.encoder, self.splitter.take(rows))

    def sample_validation_rows(self, size: int, is_eligible: BoolArray | None = None) -> Int64Array:
        """Return the ascending indices of a stratified sample of the rows that the splitter scores.

        Args:
            is_eligible: Shape (row_count,): a further restriction, which is ignored if it leaves no row.
        """
        rows = np.flatnonzero(self.splitter.is_scored)
        if is_eligible is not None and is_eligible[rows].any():
            rows = rows[is_eligible[rows]]
        return rows[sample_stratified(self.strata[rows], size)]

    def standardize_labels(self) -> Dataset:
        """Return a copy whose targets have mean 0 and standard deviation 1. Class labels are unchanged."""
        if not self.is_regression:
            return self
        centered = self.examples.labels - self.examples.labels.mean()
        labels = centered / (compute_root_mean_square(centered) or 1.0)
        return replace(self, examples=replace(self.examples, labels=labels))

    def build_index(self, transform: FeatureTransform) -> LabeledIndex:
        vectors = transform.transform(self.examples.features)
        return LabeledIndex.build(transform.distance_spec, vectors, self.examples, is_regression=self.is_regression)

    def build_head(
        self, weighting: VoteWeighting, calibrator: Calibrator | None = None, class_weights: Float64Array | None = None
    ) -> Head:
        if self.is_regression:
            return RegressionHead(weighting)
        class_counts = np.bincount(self.strata)
        return ClassificationHead(weighting, self.encoder.class_ranks, class_counts, calibrator, class_weights)

    def compute_validation_size(self, transform: FeatureTransform, k: int, *, cell_budget: float, max_size: int) -> int:
        """Return how many rows to find k neighbors for, if together they may be compared with `cell_budget` cells."""
        size = max(int(cell_budget / (len(self) * transform.distance_spec.width)), MIN_VALIDATION_SIZE)
        size = min(size, max_size, MAX_NEIGHBOR_COUNT // k)
        if len(self) > MIN_VALIDATION_SIZE:
            match_count = min(self._estimate_match_count(transform, k), self.splitter.unique_row_count)
            label_count = min(match_count, len(np.unique(self.examples.labels)))
            size_by_ties = min(MAX_MATCH_COUNT / match_count, MAX_DISTINCT_TIED_LABEL_COUNT / label_count)
            size = min(size, max(int(size_by_ties), MIN_TIED_VALIDATION_SIZE))
        return max(size, 1)

    def _estimate_match_count(self, transform: FeatureTransform, k: int) -> float:
        """Estimate it per query on a sample. It is far above k when most rows tie, as unrelated categories do."""
        sample_size = min(max(PROBE_CELL_COUNT // transform.distance_spec.width, 200), 4000)
        vectors = transform.transform(self.examples.features.take(sample_indices(len(self), sample_size, seed=1)))
        sampling_rate = len(vectors) / len(self)
        index = Index.build(transform.distance_spec, vectors)
        rows = sample_indices(len(vectors), PROBE_QUERY_COUNT, seed=1)
        match_counts = index.search(
            vectors[rows].astype(np.float64),
            math.ceil(min(k, len(self)) * sampling_rate),
            lambda results: int(results.offsets[-1]),
            excluded_per_query=index.unique_index_by_row[rows],
        )
        return max(sum(match_counts) / len(rows) / sampling_rate, 1)
