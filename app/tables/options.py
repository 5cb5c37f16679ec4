"""The options of reading a file. This module imports neither numpy nor pyarrow, so that the CLI starts quickly."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from app.core.schema import DateOrder, DecimalSeparator

# Column names or 1-based positions: a list, or comma-separated text.
ColumnList = str | Sequence[str]


class ReadOptions(BaseModel):
    """How a file is written. Each option is detected unless it is given."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    header: bool | None = Field(default=None, description="Whether the first line names the columns.")
    separator: str | None = Field(default=None, description="The delimiter: one character, `tab` or `space`.")
    encoding: str | None = Field(default=None, description="The text encoding, such as `utf-8` or `cp1252`.")
    sheet: str | None = Field(default=None, description="The workbook's sheet, by name or position.")
    decimal: DecimalSeparator | None = Field(default=None, description="The decimal separator.")
    date_order: DateOrder | None = Field(default=None, description="The order of day and month in 01/02/2024.")


class ColumnOptions(BaseModel):
    """The roles and types of columns. Each is inferred unless it is given."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    label: str | None = Field(
        default=None,
        description="The column to predict, by name or position. By default, one named label, class or target, "
        "or else the last.",
    )
    ignore: ColumnList | None = Field(default=None, description="Comma-separated columns to store but not measure.")
    numbers: ColumnList | None = Field(default=None, description="Comma-separated columns to measure as numbers.")
    categories: ColumnList | None = Field(default=None, description="Comma-separated columns to measure as categories.")
    text: ColumnList | None = Field(default=None, description="Comma-separated columns to compare by their terms.")
    task: Literal["auto", "classification", "regression"] = Field(
        default="auto", description="Whether the label is a class or a quantity."
    )
    match_case: bool | None = Field(default=None, description="Whether `a` and `A` are different categories.")
