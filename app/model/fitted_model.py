"""Everything about a model except its rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import pyarrow as pa

from app.core.arrays import Float64Array, Int64Array
from app.core.model_options import FitOptions, VoteWeighting
from app.core.schema import Diagnostic, Schema
from app.model.calibration import Calibrator
from app.model.embedding import NeuralEmbedding
from app.model.encoder import FeatureEncoder
from app.model.rows import RowBatch
from app.model.statistics import RowStatistics
from app.model.text import TextVectorizer
from app.model.transforms.base import FeatureTransform
from app.model.transforms.scaling import ColumnScaling
from app.model.uncertainty import ConformalPredictor, NoveltyDetector

type SplitKind = Literal["random", "group", "time"]


class Split(NamedTuple):
    """A way to hold rows out, with its group or time column."""

    kind: SplitKind
    column: str | None = None


RANDOM_SPLIT = Split("random")


class FoldWeights(NamedTuple):
    """The column weights that were learned without each fold, under which that fold's rows can be scored.

    Attributes:
        column_weights: Shape (fold_count, column_count).
        row_ids: The ascending ids of the rows that took part.
        row_folds: The fold of each of those rows.
    """

    column_weights: Float64Array
    row_ids: Int64Array
    row_folds: Int64Array


@dataclass(frozen=True)
class Hyperparameters:
    """The settings in force."""

    k: int
    metric: str
    scale: str
    weights: str


@dataclass(frozen=True)
class Fit:
    """What fitting chose and learned. Edits to the rows do not change it.

    Attributes:
        options: As the user gave them, with exact column names.
        scaling: The distance, unless there is an embedding. Then it is a standardized distance over the raw features.
        geo_slots: Those of the latitude and longitude, given or detected, whether or not the distance pairs them.
        fold_weights: Set if `scaling` has learned weights, except in a model that was stored in format 1.
        splits: Those that the evaluation reports. The first gives the headline figures.
        conformal, novelty: None with too few rows, and in a model that was stored in format 1.
        notes: Findings of the fit, for the model card.
    """

    options: FitOptions
    k: int
    weighting: VoteWeighting
    scaling: ColumnScaling
    embedding: NeuralEmbedding | None = None
    calibrator: Calibrator | None = None
    geo_slots: tuple[int, int] | None = None
    fold_weights: FoldWeights | None = None
    splits: tuple[Split, ...] = (RANDOM_SPLIT,)
    conformal: ConformalPredictor | None = None
    novelty: NoveltyDetector | None = None
    notes: tuple[Diagnostic, ...] = ()

    @cached_property
    def transform(self) -> FeatureTransform:
        return self.scaling if self.embedding is None else self.embedding

    @property
    def is_identity(self) -> bool:
        """Whether the search vectors are the raw values."""
        return self.embedding is None and not self.scaling.text_projections

    @property
    def hyperparameters(self) -> Hyperparameters:
        if self.embedding is not None:
            return Hyperparameters(self.k, "euclidean", "embedding", self.weighting)
        return Hyperparameters(self.k, self.scaling.metric, self.scaling.scale, self.weighting)

    @property
    def vectorizers(self) -> list[TextVectorizer]:
        """The terms that the distance uses, for each text column."""
        if self.embedding is not None:
            return list(self.embedding.vectorizers)
        return [projection.vectorizer for projection in self.scaling.text_projections]

    def erase_unused_terms(self, texts: list[pa.Array]) -> Fit:
        """Return a fit without the terms that no row has, or this one if there are none.

        Args:
            texts: For each text column, the texts of all the rows. Their search vectors do not change.
        """
        fit = self
        for text_index, projection in enumerate(self.scaling.text_projections):
            if len(unused_terms := projection.vectorizer.find_unused_terms(texts[text_index])):
                projections = list(fit.scaling.text_projections)
                projections[text_index] = projection.erase_terms(unused_terms)
                fit = replace(fit, scaling=replace(fit.scaling, text_projections=tuple(projections)))
        for text_index, vectorizer in enumerate(self.embedding.vectorizers if self.embedding else ()):
            if fit.embedding and len(unused_terms := vectorizer.find_unused_terms(texts[text_index])):
                fit = replace(fit, embedding=fit.embedding.erase_terms(text_index, unused_terms))
        return fit


@dataclass(frozen=True)
class FittedModel:
    """An encoder, which grows as edits add categories, and the fit that was made under it."""

    encoder: FeatureEncoder
    fit: Fit

    @property
    def schema(self) -> Schema:
        return self.encoder.schema

    def encode_rows(self, ids: Int64Array, data: pa.Table) -> RowBatch:
        """Encode a typed table in which every row has a label, and every category has a code."""
        return self.encoder.encode_rows(ids, data, self.fit.options.sample_weight)

    def compute_statistics(self, rows: RowBatch) -> RowStatistics:
        numeric_width = self.encoder.layout.numeric_width
        return RowStatistics.from_rows(rows, numeric_width, is_regression=self.encoder.is_regression)
