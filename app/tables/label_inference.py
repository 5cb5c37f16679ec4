"""Chooses the default label, and infers the task from the label's values."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow.compute as pc

from app.core.errors import InvalidInputError
from app.core.messages import format_value, format_values
from app.core.number_parsing import TIME_UNIT, has_magnitude, is_number, parse_magnitude
from app.core.scalars import NULL_TOKENS, SPREADSHEET_ERRORS, normalize_name
from app.core.schema import Column, Task
from app.tables.category_inference import type_category_column
from app.tables.column_names import is_class_name, is_coordinate_name, is_possible_key_name, is_remarks_name
from app.tables.header import LABEL_NAMES
from app.tables.identifiers import describe_integer_key
from app.tables.inference_context import InferenceContext, Remedy, TypedColumn
from app.tables.number_inference import count_units, infer_decimal, is_number_column, type_number_column
from app.tables.raw_column import MAX_UNPARSABLE_FRACTION, RawColumn
from app.tables.type_inference import is_date_column, is_prose_column, is_vector_column

MAX_INTEGER_CLASSES = 30
MAX_SPARSE_INTEGER_CLASSES = 10
MAX_RANGE_PER_INTEGER_CLASS = 3
MIN_DISTINCT_AMOUNTS = 5
MIN_LABELED_FRACTION = 0.5

_CLASSIFICATION_REMEDY = Remedy("If the labels are classes, set 'task' to classification.", "task")
_LEADING_ZERO_PATTERN = re.compile(r"0\d")


def find_named_label(names: Mapping[int, str]) -> int | None:
    """Return the index of the column that is named label, class or target."""
    index_by_name = {normalize_name(name): index for index, name in reversed(list(names.items()))}
    return next((index_by_name[name] for name in LABEL_NAMES if name in index_by_name), None)


def choose_default_label(candidates: Mapping[int, RawColumn], context: InferenceContext) -> int:
    """Return the index of the last of `candidates` that can be a label, or of the last if none can."""
    skipped_names = []
    indices = sorted(candidates, reverse=True)
    for position, index in enumerate(indices):
        if not _is_unsuitable_label(candidates[index], [candidates[other] for other in indices[position + 1 :]]):
            break
        skipped_names.append(candidates[index].name)
    else:
        index = indices[0]
        skipped_names = []
    raw = candidates[index]
    name = format_value(raw.name)
    if 0 < _count_filled_cells(raw) < MIN_LABELED_FRACTION * len(raw.values):
        message = (
            f"Column {name} would be the label, but most rows leave it empty. Name the column to predict in 'label'."
        )
        raise InvalidInputError("ambiguous_label", message, column=raw.name, field="label")
    exceptions = f" other than {format_values(skipped_names)}" if skipped_names else ""
    context.add_note("label_chosen", f"The label is the last column{exceptions}, {name}. Set 'label' for another.")
    return index


def _count_filled_cells(raw: RawColumn) -> int:
    if not raw.is_text:
        return raw.present_count
    return int(pc.sum(raw.exclude_tokens([""]).field("counts")).as_py() or 0)


def _is_unsuitable_label(raw: RawColumn, preceding: list[RawColumn]) -> bool:
    if is_coordinate_name(raw.name) or is_vector_column(raw) or describe_integer_key(raw) or not raw.present_count:
        return True
    if is_remarks_name(raw.name) and not raw.is_numeric and not is_number_column(raw):
        return True
    is_key_name = is_possible_key_name(raw.name) and not is_class_name(raw.name)
    if is_key_name and len(preceding) > 1 and raw.distinct_count == len(raw.values):
        return True
    if not raw.is_text or not raw.is_mostly_distinct or is_number_column(raw):
        return False
    if is_date_column(raw) or is_prose_column(raw):
        return True
    # Unique names are the classes of a lookup table, unless another column has repeated categories.
    return raw.has_high_cardinality and any(other.is_text and not other.is_mostly_distinct for other in preceding)


def type_label_column(raw: RawColumn, task: Task | None, context: InferenceContext) -> TypedColumn:
    """Parse `raw` as the label: numbers for a regression, and categories otherwise. `task` is None to infer it."""
    name = format_value(raw.name)
    if raw.is_list:
        message = f"The label {name} holds vectors. Name a column of classes or numbers in 'label'."
        raise InvalidInputError("bad_option", message, column=raw.name, field="label")
    if task == "regression" or (task is None and _is_regression_label(raw, context)):
        return type_number_column(raw, "label", context, _CLASSIFICATION_REMEDY)
    tokens = raw.find_tokens(NULL_TOKENS - SPREADSHEET_ERRORS - {""})
    if raw.get_fraction(is_number) == 1:
        null_tokens = NULL_TOKENS
    else:
        null_tokens = SPREADSHEET_ERRORS | (tokens & context.get_numeric_null_tokens() if tokens else set())
    if class_tokens := sorted(tokens - null_tokens):
        message = f"In the label {name}, {format_values(class_tokens)} is read as a class."
        context.add_note("marker_is_class", f"{message} Empty the cell where a row has no label.")
    return type_category_column(
        raw, Column(raw.name, "label", "category", label_null_tokens=tuple(sorted(null_tokens))), context
    )


def _is_regression_label(raw: RawColumn, context: InferenceContext) -> bool:
    """Return whether the labels are quantities. Raise `ambiguous_task` if they could be either those or codes."""
    if not is_number_column(raw) or TIME_UNIT in count_units(raw):
        return False
    decimal = infer_decimal(raw, context) or "."
    numbers = np.array([number for text in raw.sample if (number := parse_magnitude(text, decimal)) is not None])
    distinct_numbers = np.unique(numbers[np.isfinite(numbers)])
    is_zero_padded = any(map(_LEADING_ZERO_PATTERN.match, raw.sample))
    if is_zero_padded and not raw.is_mostly_distinct:
        return False
    if (distinct_numbers % 1).any():
        has_equal_spellings = len(distinct_numbers) < len(numbers)  # such as the sections 1.1 and 1.10
        has_few_values = not raw.is_mostly_distinct and len(distinct_numbers) <= MAX_INTEGER_CLASSES
        if not is_zero_padded and not (has_few_values and (has_equal_spellings or is_class_name(raw.name))):
            return True
        description = "numbers that look like codes"
    elif raw.get_fraction(has_magnitude) < 1 - MAX_UNPARSABLE_FRACTION or _are_integer_classes(raw, distinct_numbers):
        return False
    else:
        description = f"{raw.distinct_count:,} different whole numbers"
    message = (
        f"The label {format_value(raw.name)} has {description}, which could be amounts or classes. "
        "Set 'task' to regression or classification, or name another column in 'label'."
    )
    raise InvalidInputError("ambiguous_task", message, column=raw.name, field="task")


def _are_integer_classes(raw: RawColumn, distinct_numbers: np.ndarray) -> bool:
    class_count = len(distinct_numbers)
    if class_count > MAX_INTEGER_CLASSES:
        return False
    if class_count < MIN_DISTINCT_AMOUNTS or is_class_name(raw.name):
        return True
    if raw.is_mostly_distinct:
        return bool(distinct_numbers[0] >= 0 and distinct_numbers[-1] <= class_count)  # numbered from 0 or 1
    is_dense = np.ptp(distinct_numbers) <= MAX_RANGE_PER_INTEGER_CLASS * class_count
    return bool(is_dense) or class_count <= MAX_SPARSE_INTEGER_CLASSES
