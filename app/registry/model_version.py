"""One immutable version of a model. A request takes one and uses it throughout."""

from dataclasses import dataclass
from functools import cached_property

from app.core.schema import Schema
from app.model import FittedModel, Predictor, RowStore
from app.registry.metadata import ModelMetadata, VersionedMetadata
from app.storage import ModelRecord


def count_cells_per_row(schema: Schema) -> int:
    """Return the number of values in a row, counting each element of a vector."""
    return sum(max(column.vector_length, 1) for column in schema.columns)


@dataclass(frozen=True)
class ModelVersion:
    """`rows` holds the labeled rows only. Rows without a label stay in storage."""

    record: ModelRecord
    metadata: ModelMetadata
    rows: RowStore

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.fitted, self.rows)

    @property
    def fitted(self) -> FittedModel:
        return self.metadata.fitted

    @property
    def versioned_metadata(self) -> VersionedMetadata:
        return VersionedMetadata(self.record, self.metadata)

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def version(self) -> int:
        return self.record.version

    @property
    def row_count(self) -> int:
        return self.record.row_count

    @property
    def column_count(self) -> int:
        return len(self.fitted.encoder.schema.columns)

    @cached_property
    def cells_per_row(self) -> int:
        return count_cells_per_row(self.fitted.schema)

    @property
    def feature_names(self) -> list[str]:
        return self.fitted.encoder.feature_names

    @property
    def source_digest(self) -> str:
        return self.metadata.source_digest
