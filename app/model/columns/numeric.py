"""Numbers and dates: one slot each."""

import math
from typing import Any

import pyarrow as pa

from app.core.scalars import format_date
from app.model.columns.base import ColumnCodec
from app.model.features import Features
from app.model.statistics import RowStatistics

SECONDS_PER_DAY = 86400.0


class NumberCodec(ColumnCodec):
    has_range = True

    def decode(self, features: Features) -> pa.Array:
        return pa.array(features.values[:, self.start], from_pandas=True)

    def format(self, features: Features) -> list[Any]:
        values = features.values[:, self.start].tolist()
        return [None if math.isnan(value) else self.format_number(value) for value in values]

    def describe(self, statistics: RowStatistics) -> dict[str, Any]:
        fields: dict[str, Any] = {"unit": self.column.unit} if self.column.unit else {}
        minimum = float(statistics.minimum[self.start])
        if not math.isnan(minimum):
            fields["lowest"] = self.format_number(minimum)
            fields["highest"] = self.format_number(float(statistics.maximum[self.start]))
        return fields


class DateCodec(NumberCodec):
    """Dates are encoded as seconds since 1970, and differ by days when not rescaled."""

    unit_size = SECONDS_PER_DAY

    def decode(self, features: Features) -> pa.Array:
        return super().decode(features).cast(pa.float64())

    def format_number(self, value: float) -> float | str:
        return format_date(value)
