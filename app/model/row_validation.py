"""Finds rows and queries from which no distance can be computed, or whose vote has no valid weight."""

from collections.abc import Callable, Iterator

import numpy as np

from app.core.arrays import Int64Array
from app.core.errors import InvalidInputError
from app.core.messages import format_value
from app.core.model_options import MAX_WEIGHT
from app.model.features import Examples, Features
from app.model.fitted_model import Fit

type ErrorLocator = Callable[[int, InvalidInputError], InvalidInputError]
"""Adds to the error of the row at an index where that row came from."""

CELLS_PER_BLOCK = 2**18


def make_row_id_locator(ids: Int64Array) -> ErrorLocator:
    return lambda index, error: error.with_location(f"The row with id {ids[index]}", row=int(ids[index]))


def find_invalid_features(fit: Fit, features: Features) -> Iterator[tuple[int, InvalidInputError]]:
    """Yield the index and the error of each row that cannot be measured."""
    scaling = fit.scaling
    layout = scaling.layout
    numbers = features.values[:, : layout.numeric_width]
    max_magnitudes = scaling.max_magnitudes
    if numbers.size and max(-np.fmin.reduce(numbers, None), np.fmax.reduce(numbers, None)) > max_magnitudes.min():
        for index, slot in np.argwhere(np.abs(numbers) > max_magnitudes).tolist():
            name = layout.columns[layout.column_index_by_slot[slot]].name
            reason = "which is too large to measure a distance from"
            if scaling.geo and slot in scaling.geo.slots:
                reason = f"but must be in degrees, from -{max_magnitudes[slot]:g} to {max_magnitudes[slot]:g}"
            message = f"Column {format_value(name)} has {numbers[index, slot]:.6g}, {reason}."
            yield index, InvalidInputError("bad_value", message, column=name)
    if scaling.metric == "cosine":
        message = "Every value is zero, and a zero vector has no cosine distance. Correct it, or use another metric."
        block_size = CELLS_PER_BLOCK // scaling.distance_spec.width + 1
        for start in range(0, len(features), block_size):
            vectors = scaling.transform(features.take(slice(start, start + block_size))).astype(np.float64)
            for index in scaling.distance_spec.find_zero_vectors(vectors).tolist():
                yield start + index, InvalidInputError("zero_vector", message)


def validate_features(fit: Fit, features: Features, locate_error: ErrorLocator) -> None:
    """Raise the error of the first row that cannot be measured."""
    for index, error in find_invalid_features(fit, features):
        raise locate_error(index, error)


def validate_examples(fit: Fit, examples: Examples, locate_error: ErrorLocator | None = None) -> None:
    """Raise the error of the first row that cannot be stored under `fit`. By default it names the row's id."""
    locate_error = locate_error or make_row_id_locator(examples.ids)
    validate_features(fit, examples.features, locate_error)
    if examples.sample_weights is None:
        return
    for index in np.flatnonzero(~((examples.sample_weights >= 0) & (examples.sample_weights <= MAX_WEIGHT))).tolist():
        weight = examples.sample_weights[index]
        name = fit.options.sample_weight or ""
        found = "no value" if np.isnan(weight) else f"{weight:g}"
        message = f"The 'sample_weight' column {format_value(name)} has {found}, but needs a number from 0 to 1e100."
        raise locate_error(index, InvalidInputError("bad_value", message, column=name))


def validate_k(k: int, row_count: int) -> None:
    if k > row_count:
        message = f"k is {format_value(k)}, but the model has only {row_count:,} rows. Choose 1 to {row_count:,}."
        raise InvalidInputError("bad_k", message, field="k")
