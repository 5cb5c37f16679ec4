"""Resolves the column options of a request to column indices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from app.core.errors import InvalidInputError
from app.core.messages import format_value
from app.core.schema import ColumnType, Task
from app.tables.column_resolver import ColumnResolver
from app.tables.options import ColumnList, ColumnOptions

type ReservedColumns = Mapping[str, ColumnList | None]
"""The columns that other options name, by option. None of them is the default label.

A `key` or `sample_weight` column is ignored, and a `group` column is ignored unless it is given a type.
"""

TYPE_BY_OPTION: dict[str, ColumnType] = {"numbers": "number", "categories": "category", "text": "text"}


@dataclass(frozen=True)
class ColumnSelection:
    """The user's choices, by column index.

    Attributes:
        types: The requested type of each column that has one.
        reserved: The columns of each option in `ReservedColumns`.
    """

    label: int | None
    task: Task | None
    ignored: set[int]
    types: dict[int, ColumnType]
    reserved: dict[str, set[int]]

    @property
    def reserved_indices(self) -> set[int]:
        return set().union(*self.reserved.values())


def resolve_selection(names: Sequence[str], options: ColumnOptions, reserved: ReservedColumns) -> ColumnSelection:
    """Resolve `options` and `reserved` against the column `names`, and reject a column with conflicting roles."""
    resolver = ColumnResolver(names)
    references = {option: getattr(options, option) for option in ("ignore", *TYPE_BY_OPTION)} | dict(reserved)
    indices = {option: set(resolver.resolve_columns(columns, option)) for option, columns in references.items()}
    label = resolver.resolve_column(options.label, "label") if options.label and options.label.strip() else None
    indices["label"] = set() if label is None else {label}

    unmeasured_options = ["ignore", *(option for option in ("key", "sample_weight") if option in reserved)]
    conflicts = [
        *combinations(TYPE_BY_OPTION, 2),
        *((option, type_option) for option in unmeasured_options for type_option in TYPE_BY_OPTION),
        *(("label", option) for option in ("ignore", "text", *reserved)),
    ]
    for first, second in conflicts:
        if common := indices[first] & indices[second]:
            name = names[min(common)]
            message = f"Column {format_value(name)} is named in both '{first}' and '{second}'. Remove it from one."
            raise InvalidInputError("bad_option", message, column=name, field=second)

    types = {index: column_type for option, column_type in TYPE_BY_OPTION.items() for index in indices[option]}
    ignored = set().union(*(indices[option] for option in unmeasured_options), indices.get("group", set()) - set(types))
    task = None if options.task == "auto" else options.task
    return ColumnSelection(label, task, ignored, types, {option: indices[option] for option in reserved})
