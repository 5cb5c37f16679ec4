"""Lists the columns along which rows may depend on each other: dates, identifiers and many-valued categories."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from app.core.arrays import Float64Array, Int64Array, compute_root_mean_square, sample_indices
from app.core.schema import Column
from app.model.encoder import FeatureEncoder
from app.model.fitted_model import Split
from app.model.rows import RowBatch
from app.model.selection.split_columns import parse_texts, read_group_keys, read_times

MAX_CANDIDATES_PER_KIND = 4
MAX_SCREENED_COLUMN_COUNT = 100
SCREENING_ROW_COUNT = 2000
DATE_SCREENING_ROW_COUNT = 20
MIN_TIME_COUNT = 4
MIN_IDENTIFIER_VALUE_COUNT = 5
MIN_CATEGORY_VALUE_COUNT = 20
MIN_REPEATED_FRACTION = 0.2  # of the rows
MIN_CODE_VARIANCE_RATIO = 3.0  # the F statistic of the labels by value
MAX_CODE_AUTOCORRELATION = 0.5  # of the mean labels of consecutive values
MAX_SIZE_DISPERSION = 0.3  # the variance of the values' frequencies over their mean, which is 1 by chance
MIN_SUM_OF_SQUARES = 1e-12
MAX_LABEL_COPY_CORRELATION = 0.99

_BIRTH_DATE_PATTERN = re.compile(
    r"birth|born|(?<![a-z])(dob|bday)(?![a-z])|geburt|naissance|nacimiento|出生|生日", re.I
)
_SUBJECT_PATTERN = re.compile(
    r"subject|patient|participant|respondent|volunteer|individual|person|animal|speaker", re.I
)


class DependenceCandidate(NamedTuple):
    """A split to test.

    Attributes:
        keys: Shape (row_count,): the times or the group keys.
        is_category: Whether the column is measured, and queries may well repeat its values.
        is_headline: Whether the split gives the headline figures if its rows are clearly harder.
    """

    split: Split
    keys: Float64Array
    is_category: bool = False
    is_headline: bool = True


def list_dependence_candidates(rows: RowBatch, encoder: FeatureEncoder) -> list[DependenceCandidate]:
    """Return a bounded number of candidates of each kind."""
    sample = rows.take(sample_indices(len(rows), SCREENING_ROW_COUNT, seed=4))
    columns = [*encoder.schema.ignored, *encoder.schema.features]
    dates = [column for column in columns if _is_date_column(sample, encoder, column)]
    others = [column for column in columns if column not in dates]
    others.sort(key=lambda column: column.role == "feature" and column.type == "number")
    identifiers = [column for column in others if column.role == "ignored" or _SUBJECT_PATTERN.fullmatch(column.name)]
    categories = [column for column in others if column not in identifiers][:MAX_SCREENED_COLUMN_COUNT]
    iterators = (
        _iterate_times(rows, encoder, dates),
        _iterate_identifiers(rows, encoder, identifiers[:MAX_SCREENED_COLUMN_COUNT]),
        _iterate_categories(rows, sample, encoder, categories),
    )
    return [candidate for iterator in iterators for candidate in islice(iterator, MAX_CANDIDATES_PER_KIND)]


def _is_date_column(sample: RowBatch, encoder: FeatureEncoder, column: Column) -> bool:
    if column.role != "ignored" or column.type != "text":
        return column.type == "date"
    texts = (
        sample.ignored[encoder.ignored_index_by_name[column.name]].drop_null()[:DATE_SCREENING_ROW_COUNT].to_pylist()
    )
    is_date = ~np.isnan(parse_texts(texts, replace(column, type="date")))
    is_date &= np.isnan(parse_texts(texts, replace(column, type="number")))  # not a spreadsheet's serial number
    return bool(is_date.sum() > len(texts) / 2)


def _iterate_times(rows: RowBatch, encoder: FeatureEncoder, columns: list[Column]) -> Iterator[DependenceCandidate]:
    for column in columns:
        if _BIRTH_DATE_PATTERN.search(column.name):
            continue
        times = read_times(rows, encoder, column.name)
        if np.isnan(times).mean() < 0.5 and len(np.unique(times)) >= MIN_TIME_COUNT:
            yield DependenceCandidate(Split("time", column.name), times)


def _iterate_identifiers(
    rows: RowBatch, encoder: FeatureEncoder, columns: list[Column]
) -> Iterator[DependenceCandidate]:
    for column in columns:
        if column.type == "vector":
            continue
        keys = read_group_keys(rows, encoder, column.name)
        if _has_repeated_integers(keys, MIN_IDENTIFIER_VALUE_COUNT) and not _is_label_copy(keys, rows, encoder, column):
            yield DependenceCandidate(Split("group", column.name), keys)


def _iterate_categories(
    rows: RowBatch, sample: RowBatch, encoder: FeatureEncoder, columns: list[Column]
) -> Iterator[DependenceCandidate]:
    labels = sample.examples.labels if encoder.is_regression else (sample.examples.labels == 0).astype(np.float64)
    for column in columns:
        is_identifier = False
        if column.type == "number":
            values = read_group_keys(sample, encoder, column.name)
            if np.isnan(values).any() or not _has_repeated_integers(values, MIN_CATEGORY_VALUE_COUNT):
                continue
            variance_ratio, autocorrelation = _compare_labels_by_value(values, labels)
            is_identifier = _has_identifier_layout(values)
            if autocorrelation > MAX_CODE_AUTOCORRELATION or not (
                is_identifier or variance_ratio > MIN_CODE_VARIANCE_RATIO
            ):
                continue  # a quantity, or a column that does not matter
        elif column.type != "category" or len(encoder.vocabularies[column.name]) < MIN_CATEGORY_VALUE_COUNT:
            continue
        keys = read_group_keys(rows, encoder, column.name)
        if _has_repeated_integers(keys, MIN_CATEGORY_VALUE_COUNT) and not _is_label_copy(keys, rows, encoder, column):
            yield DependenceCandidate(Split("group", column.name), keys, is_category=True, is_headline=is_identifier)


def _has_repeated_integers(keys: Float64Array, min_value_count: int) -> bool:
    present = keys[~np.isnan(keys)]
    if (present != np.floor(present)).any():
        return False
    counts = np.unique(present, return_counts=True)[1]
    if len(counts) < min_value_count or counts.max() > len(keys) / 2:
        return False
    return bool(counts[counts > 1].sum() >= MIN_REPEATED_FRACTION * len(keys))


def _compare_labels_by_value(values: Float64Array, labels: Float64Array) -> tuple[float, float]:
    """Return the F statistic of the labels by value, and the correlation of the mean labels of consecutive values."""
    _, group_ids, sizes = np.unique(values, return_inverse=True, return_counts=True)
    centered = labels - labels.mean()
    centered /= compute_root_mean_square(centered) or 1.0
    scaled_means = np.bincount(group_ids, centered) / np.sqrt(sizes)
    between = max(float(scaled_means @ scaled_means), MIN_SUM_OF_SQUARES)
    within = max(float(centered @ centered) - between, MIN_SUM_OF_SQUARES)
    variance_ratio = between / (len(sizes) - 1) / (within / (len(values) - len(sizes)))
    return variance_ratio, float(scaled_means[1:] @ scaled_means[:-1]) / between


def _has_identifier_layout(values: Float64Array) -> bool:
    """Whether each value's rows are consecutive, or the values are more equally frequent than chance makes them."""
    sizes = np.unique(values, return_counts=True)[1]
    return bool(
        np.count_nonzero(np.diff(values)) < len(sizes) or sizes.var() < MAX_SIZE_DISPERSION * (sizes.mean() - 1)
    )


def _is_label_copy(keys: Float64Array, rows: RowBatch, encoder: FeatureEncoder, column: Column) -> bool:
    """Whether the column restates the label, so that holding out a value would hold out a whole class or target."""
    sample = sample_indices(len(rows), SCREENING_ROW_COUNT, seed=4)
    sample = sample[~np.isnan(keys[sample])]
    group_ids = _rank_values(keys[sample])
    label_ids = _rank_values(rows.examples.labels[sample])
    if encoder.is_regression:
        if column.type != "number" or not (group_ids.any() and label_ids.any()):
            return False
        return bool(abs(np.corrcoef(group_ids, label_ids)[0, 1]) > MAX_LABEL_COPY_CORRELATION)
    pairs = np.unique(label_ids * len(sample) + group_ids)
    group_counts = np.bincount(pairs // len(sample))
    return bool(np.count_nonzero(group_counts[label_ids] == 1) > MIN_REPEATED_FRACTION * len(sample))


def _rank_values(values: Float64Array) -> Int64Array:
    return np.unique(values, return_inverse=True)[1]
