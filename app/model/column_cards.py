"""The description of each column on a model card."""

from typing import NotRequired, TypedDict, cast

from app.core.schema import ColumnType, Role
from app.model.fitted_model import FittedModel
from app.model.statistics import RowStatistics


class ColumnCard(TypedDict):
    """Under a plain distance, a feature differs by `weight` * |a - b| / `scale`. An embedding has neither field.

    A date's scale is in days, a geographic pair's is in km, and a category differs by 0 or 1.
    """

    name: str
    role: Role
    type: ColumnType
    missing: int
    importance: NotRequired[float]
    weight: NotRequired[float]
    scale: NotRequired[float]
    median: NotRequired[float | str]
    lowest: NotRequired[float | str]
    highest: NotRequired[float | str]
    unit: NotRequired[str]
    distinct: NotRequired[int]
    values: NotRequired[list[str]]
    length: NotRequired[int]


def describe_columns(model: FittedModel, statistics: RowStatistics) -> list[ColumnCard]:
    """Return a card for every column, in table order."""
    encoder = model.encoder
    scaling = model.fit.scaling
    cards = {
        column.name: ColumnCard(name=column.name, role=column.role, type=column.type, missing=0, importance=0.0)
        for column in encoder.schema.columns
    }
    for name, index in encoder.ignored_index_by_name.items():
        cards[name]["missing"] = int(statistics.missing_by_ignored[index])
    importances = model.fit.transform.importances.tolist()
    for index, codec in enumerate(encoder.codecs):
        card = cards[codec.name]
        card["missing"] = codec.count_missing(statistics)
        card["importance"] = importances[index]
        if model.fit.embedding is None:
            is_numeric = codec.storage == "numeric"
            card["weight"] = float(scaling.column_weights[index])
            card["scale"] = float(scaling.divisors[codec.start]) / codec.unit_size if is_numeric else 1.0
        if codec.has_range:
            card["median"] = codec.format_number(float(scaling.statistics.median[codec.start]))
        card.update(cast(ColumnCard, codec.describe(statistics)))
    return list(cards.values())


def count_classes(model: FittedModel, statistics: RowStatistics) -> dict[str, int]:
    """Return the number of rows of each class that has any, sorted by label. Empty in regression."""
    counts = zip(model.encoder.classes, statistics.class_counts.tolist(), strict=False)
    return {str(label): count for label, count in sorted(counts) if count}
