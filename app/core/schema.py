"""A typed table and the description of its columns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:  # the CLI imports the literals below, and must start without numpy and pyarrow
    import pyarrow as pa

    from app.core.arrays import Int64Array

Role = Literal["feature", "label", "ignored"]
ColumnType = Literal["number", "category", "date", "text", "vector"]
Task = Literal["classification", "regression"]
DecimalSeparator = Literal[".", ","]
DateOrder = Literal["dmy", "mdy"]


@dataclass(frozen=True)
class Diagnostic:
    """A report of an inferred setting, or of skipped input."""

    code: str
    message: str


@dataclass(frozen=True)
class Column:
    """The role and type of one column, and the conventions for parsing its values.

    Attributes:
        case_sensitive: Whether categories that differ only in case are distinct.
        decimal: The decimal separator of the uploaded file, which disambiguates 1,234.
        date_order: The field order of the uploaded file, which disambiguates 01/02/2024.
        label_null_tokens: For a class label, the tokens that mean a missing label.
        vector_length: For a vector, its number of elements.
        unit: For a number, the unit or currency that the uploaded values had. Values in another unit are rejected.
        percent_as_fraction: Whether the text 10% is 0.1. In models stored in format 1 it is 10.
        literal_tokens: For a category feature, the null tokens that are categories, such as NA for North America.
    """

    name: str
    role: Role
    type: ColumnType
    case_sensitive: bool = False
    decimal: DecimalSeparator | None = None
    date_order: DateOrder | None = None
    label_null_tokens: tuple[str, ...] = ()
    vector_length: int = 0
    unit: str = ""
    percent_as_fraction: bool = False
    literal_tokens: tuple[str, ...] = ()


@dataclass(frozen=True)
class Schema:
    """Everything needed to parse further rows consistently with the uploaded ones.

    Attributes:
        integer_labels: Whether every class label is an integer, and is returned as one.
        dialect: The delimiter of the uploaded file, or the name of its format if it has none. None if unknown.
    """

    columns: tuple[Column, ...]
    task: Task
    integer_labels: bool = False
    dialect: str | None = None

    @property
    def features(self) -> list[Column]:
        return [column for column in self.columns if column.role == "feature"]

    @property
    def ignored(self) -> list[Column]:
        return [column for column in self.columns if column.role == "ignored"]

    @property
    def label(self) -> Column:
        return next(column for column in self.columns if column.role == "label")


@dataclass(frozen=True)
class Table:
    """Rows under a schema.

    Attributes:
        ids: Shape (row_count,), ascending.
        data: One column per schema column, with null for a missing value. A number is float64, and a vector is a
            fixed-size list of float64; either is float32 where that is lossless. A date is float64 seconds since
            1970 (UTC). A category, a class label or a text is a string. An ignored column is a number or a text.
    """

    schema: Schema
    ids: Int64Array
    data: pa.Table
