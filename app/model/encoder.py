"""Converts typed tables to encoded rows, and back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.arrays import Float64Array, FloatMatrix, Int64Array
from app.core.parallel import parallel_map_slices
from app.core.schema import Column, Schema
from app.model.columns import CODEC_BY_TYPE, ColumnCodec, NumberCodec
from app.model.features import Examples, FeatureColumn, FeatureLayout, Features
from app.model.rows import RowBatch
from app.model.statistics import RowStatistics
from app.model.vocabulary import ERASED_VALUE, Vocabulary

type Label = str | int | float
type CategoryAdditions = dict[str, list[str | None]]

ROWS_PER_BLOCK = 16_384
COLUMNS_PER_BLOCK = 16  # so that each cache line of the matrix is written once


def list_category_columns(schema: Schema) -> list[Column]:
    """Return the columns that need a vocabulary."""
    return [column for column in schema.columns if column.role != "ignored" and column.type == "category"]


@dataclass(frozen=True)
class FeatureEncoder:
    """A schema, with the code of every category and class.

    Attributes:
        vocabularies: By column name.
    """

    schema: Schema
    vocabularies: Mapping[str, Vocabulary]

    @classmethod
    def fit(cls, schema: Schema, data: pa.Table) -> FeatureEncoder:
        """Give codes to the values of a typed table, the most frequent first."""
        vocabularies = {column.name: Vocabulary.from_values(column, ()) for column in list_category_columns(schema)}
        encoder = cls(schema, vocabularies)
        return encoder.add_categories(encoder.find_new_categories(data))

    @cached_property
    def is_regression(self) -> bool:
        return self.schema.task == "regression"

    @cached_property
    def codecs(self) -> list[ColumnCodec]:
        """One per feature, in table order."""
        features = [(column, CODEC_BY_TYPE[column.type]) for column in self.schema.features]
        numeric_width = sum(codec.get_width(column) for column, codec in features if codec.storage == "numeric")
        next_starts = {"numeric": 0, "category": numeric_width, "text": 0}
        codecs = []
        for column, codec_class in features:
            codec = codec_class(column, next_starts[codec_class.storage], self.vocabularies)
            next_starts[codec.storage] += max(codec.width, 1)
            codecs.append(codec)
        return codecs

    @cached_property
    def codec_by_name(self) -> dict[str, ColumnCodec]:
        return {codec.name: codec for codec in self.codecs}

    @cached_property
    def label_codec(self) -> ColumnCodec:
        return CODEC_BY_TYPE[self.schema.label.type](self.schema.label, 0, self.vocabularies)

    @cached_property
    def layout(self) -> FeatureLayout:
        columns = (FeatureColumn(codec.name, codec.column.type, codec.start, codec.width) for codec in self.codecs)
        return FeatureLayout(tuple(columns))

    @cached_property
    def feature_names(self) -> list[str]:
        return [codec.name for codec in self.codecs]

    @cached_property
    def column_by_name(self) -> dict[str, Column]:
        """Every column, in table order."""
        return {column.name: column for column in self.schema.columns}

    @cached_property
    def ignored_index_by_name(self) -> dict[str, int]:
        """The index of each ignored column in `RowBatch.ignored`."""
        return {column.name: index for index, column in enumerate(self.schema.ignored)}

    @cached_property
    def formatted_codecs(self) -> list[ColumnCodec]:
        """The codecs of the features whose JSON value is not the number in their slot."""
        return [codec for codec in self.codecs if type(codec) is not NumberCodec]

    @cached_property
    def classes(self) -> list[Label]:
        """The label of each class code. Empty in regression."""
        if self.is_regression:
            return []
        names = self.class_names
        return [int(name or 0) for name in names] if self.schema.integer_labels else list(names)

    @cached_property
    def class_names(self) -> list[str]:
        return [] if self.is_regression else list(map(str, self.vocabularies[self.label_codec.name].values))

    @cached_property
    def class_ranks(self) -> Int64Array:
        """Shape (class_count,): the position of each class code when the labels are sorted."""
        return np.argsort(np.array(sorted(range(len(self.classes)), key=self.classes.__getitem__), np.int64))

    def find_new_categories(self, data: pa.Table) -> CategoryAdditions:
        """Return the values in a typed table that have no code, by column, the most frequent first."""
        additions = {}
        for name, vocabulary in self.vocabularies.items():
            value_counts = pc.value_counts(data[name])
            order = np.argsort(-value_counts.field("counts").to_numpy(), kind="stable")
            if new_values := vocabulary.find_new_values(value_counts.field("values").take(order).to_pylist()):
                additions[name] = new_values
        return additions

    def add_categories(self, additions: Mapping[str, Sequence[str | None]]) -> FeatureEncoder:
        """Return an encoder in which the values from `find_new_categories` have the next codes."""
        extended = {name: self.vocabularies[name].append(values) for name, values in additions.items()}
        return self._replace_vocabularies(extended)

    def erase_unused_categories(self, statistics: RowStatistics) -> FeatureEncoder:
        """Return an encoder without the values that no row has, or this one if there are none. Codes are kept."""
        erased = {}
        for name, vocabulary in self.vocabularies.items():
            codec = self.codec_by_name.get(name)
            counts = statistics.get_category_counts(codec.start) if codec else statistics.class_counts
            unused_codes = np.flatnonzero(np.pad(counts, (0, len(vocabulary) - len(counts))) == 0).tolist()
            if any(vocabulary.get_value(code) != ERASED_VALUE for code in unused_codes):
                erased[name] = vocabulary.erase(unused_codes)
        return self._replace_vocabularies(erased)

    def _replace_vocabularies(self, changed: dict[str, Vocabulary]) -> FeatureEncoder:
        return replace(self, vocabularies={**self.vocabularies, **changed}) if changed else self

    def encode_features(self, data: pa.Table) -> Features:
        """Encode the feature columns of a typed table. The values are float32 if that is lossless."""
        codecs = sorted((codec for codec in self.codecs if codec.width), key=lambda codec: codec.start)
        columns = [(codec, codec.encode_cells(data[codec.name])) for codec in codecs]
        is_float32 = all(getattr(cells.type, "value_type", cells.type) == pa.float32() for _, cells in columns)
        values: FloatMatrix = np.empty((data.num_rows, self.layout.width), np.float32 if is_float32 else np.float64)

        def write_rows(rows: slice) -> None:
            for block in batched(columns, COLUMNS_PER_BLOCK, strict=False):
                slots = np.concatenate([codec.to_slots(cells[rows]) for codec, cells in block], dtype=values.dtype)
                start = block[0][0].start
                values[rows, start : start + len(slots)] = slots.T

        parallel_map_slices(write_rows, data.num_rows, ROWS_PER_BLOCK)
        texts = (data[codec.name] for codec in self.codecs if codec.storage == "text")
        return Features(values, tuple(text.cast(pa.large_string()).combine_chunks() for text in texts))

    def encode_rows(self, ids: Int64Array, data: pa.Table, sample_weight_column: str | None = None) -> RowBatch:
        """Encode a typed table in which every row has a label, and every category has a code."""
        labels = self.label_codec.encode_cells(data[self.label_codec.name])
        ignored = tuple(
            data[column.name].cast(pa.float64() if column.type == "number" else pa.large_string()).combine_chunks()
            for column in self.schema.ignored
        )
        sample_weights = None
        if sample_weight_column is not None:
            sample_weights = np.array(data[sample_weight_column].to_numpy(), np.float64)
        examples = Examples(ids, self.encode_features(data), np.array(labels.to_numpy(), np.float64), sample_weights)
        return RowBatch(examples, ignored)

    def decode_rows(self, rows: RowBatch) -> pa.Table:
        """Return the typed table of encoded rows. Numbers stay float32 if they are encoded so."""
        columns = {codec.name: codec.decode(rows.examples.features) for codec in self.codecs}
        columns[self.label_codec.name] = self.label_codec.decode(Features(rows.examples.labels[:, None]))
        for name, cells in zip(self.ignored_index_by_name, rows.ignored, strict=True):
            columns[name] = cells.cast(pa.string()) if cells.type == pa.large_string() else cells
        return pa.table({name: columns[name] for name in self.column_by_name})

    def format_labels(self, labels: Float64Array) -> list[Any]:
        """Return the JSON value of each class code or target, with None for NaN."""
        classes = self.classes
        return [None if label != label else classes[int(label)] if classes else label for label in labels.tolist()]

    def format_rows(self, rows: RowBatch, *, include_label: bool) -> list[dict[str, Any]]:
        """Return each row as a JSON object in table order. A missing number is NaN, which is written as null."""
        features = rows.examples.features
        names, slots = self._labeled_template if include_label else self._unlabeled_template
        numbers = features.values.take(slots, axis=1) if self.layout.width else np.empty((len(rows), len(names)))
        objects = [dict(zip(names, row, strict=True)) for row in numbers.tolist()]
        other_columns = [(codec.name, codec.format(features)) for codec in self.formatted_codecs]
        other_columns += [(name, rows.ignored[index].to_pylist()) for name, index in self.ignored_index_by_name.items()]
        if include_label:
            other_columns.append((self.label_codec.name, self.format_labels(rows.examples.labels)))
        for name, cells in other_columns:
            for row_object, cell in zip(objects, cells, strict=True):
                row_object[name] = cell
        return objects

    @cached_property
    def _labeled_template(self) -> tuple[list[str], Int64Array]:
        return self._build_template(list(self.column_by_name))

    @cached_property
    def _unlabeled_template(self) -> tuple[list[str], Int64Array]:
        return self._build_template([name for name in self.column_by_name if name != self.label_codec.name])

    def _build_template(self, names: list[str]) -> tuple[list[str], Int64Array]:
        """Return `names` and the slot of each. Slot 0 is a placeholder for a column that has none."""
        slot_by_name = {codec.name: codec.start for codec in self.codecs if codec.width}
        return names, np.array([slot_by_name.get(name, 0) for name in names], np.int64)
