"""The rows of a write request, from JSON or a file. They can be parsed again if the model's columns change."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import batched
from typing import BinaryIO, Protocol

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.errors import InvalidInputError
from app.core.messages import format_value
from app.core.progress import ProgressCallback
from app.core.schema import Diagnostic, Schema
from app.model import ErrorLocator, FittedModel
from app.registry import count_cells_per_row
from app.services.files import compute_file_digest, make_line_locator
from app.services.row_changes import NEW_ROW, Upserts
from app.services.row_keys import has_key_or_label
from app.storage import NO_DATA
from app.tables import ReadLimits, ReadOptions, check_limit, read_labeled_rows, read_records

# Stored digests depend on these two constants.
CELLS_PER_BATCH = 50_000
_DIGESTED_READ_OPTIONS = ("header", "separator", "encoding", "sheet", "decimal", "date_order")


@dataclass(frozen=True)
class ParsedRows:
    """A typed table, the notes on reading it, and a locator that names its rows as the request does."""

    data: pa.Table
    locate_error: ErrorLocator
    notes: tuple[Diagnostic, ...] = ()

    def to_new_rows(self) -> Upserts:
        return Upserts(self.data, np.full(self.data.num_rows, NEW_ROW), self.locate_error)


class RowSource(Protocol):
    def parse(self, fitted: FittedModel) -> ParsedRows: ...

    def compute_digest(self) -> bytes:
        """Return a digest of the content, after `parse`."""


class RecordSource:
    """JSON objects. They are consumed in batches and kept as JSON, so they are never all Python objects at once."""

    def __init__(self, records: Iterable[dict[str, object]], limits: ReadLimits, progress: ProgressCallback) -> None:
        self._records = records
        self._limits = limits
        self._progress = progress
        self._encoded_batches: list[bytes] = []

    def parse(self, fitted: FittedModel) -> ParsedRows:
        batch_size = CELLS_PER_BATCH // count_cells_per_row(fitted.schema) + 1
        if self._encoded_batches:
            self._records = (record for batch in self._encoded_batches for record in msgspec.json.decode(batch))
        self._encoded_batches = []
        tables = []
        for batch_index, batch in enumerate(batched(self._records, batch_size, strict=False)):
            tables.append(parse_records(batch, fitted.schema, self._limits, first_row=batch_index * batch_size))
            self._encoded_batches.append(msgspec.json.encode(batch, order="sorted"))
            self._progress("Reading the rows")
        return ParsedRows(pa.concat_tables(tables) if tables else NO_DATA, locate_row_error)

    def compute_digest(self) -> bytes:
        return hashlib.sha256(b"".join(self._encoded_batches)).digest()


@dataclass(frozen=True)
class FileSource:
    """A file. With `keep_unlabeled`, its lines without a label are rows too, if they have a key."""

    file: BinaryIO
    options: ReadOptions
    limits: ReadLimits
    progress: ProgressCallback
    keep_unlabeled: bool = False

    def parse(self, fitted: FittedModel) -> ParsedRows:
        self.file.seek(0)
        rows = read_labeled_rows(
            self.file,
            fitted.schema,
            self.options,
            self.limits,
            progress=self.progress,
            reject_unknown_columns=True,
            keep_unlabeled=self.keep_unlabeled,
            required_columns=[name for name in (fitted.fit.options.key, fitted.fit.options.sample_weight) if name],
        )
        if not self.keep_unlabeled or fitted.fit.options.key is None:
            return ParsedRows(rows.data, make_line_locator(rows.line_numbers), rows.notes)
        is_row = has_key_or_label(rows.data, fitted.fit.options.key, fitted.schema)
        return ParsedRows(rows.data.filter(is_row), make_line_locator(rows.line_numbers[is_row]), rows.notes)

    def compute_digest(self) -> bytes:
        options = ", ".join(f"{name}={getattr(self.options, name)!r}" for name in _DIGESTED_READ_OPTIONS)
        return compute_file_digest(self.file, f"ReadOptions({options})")


def locate_row_error(row: int, error: InvalidInputError) -> InvalidInputError:
    return error.with_location(f"Row {row}", row=row)


def parse_records(
    records: Iterable[Mapping[str, object]], schema: Schema, limits: ReadLimits, *, first_row: int
) -> pa.Table:
    """Convert JSON objects to a typed table. Cells have the size limit of a file, so that an export can be uploaded."""
    data = read_records(list(records), schema, first_row)
    if data.nbytes > limits.max_cell_bytes:
        for field in data.schema:
            if field.type == pa.string():
                byte_counts = pc.binary_length(data[field.name]).fill_null(0).to_numpy()
                row = first_row + int(byte_counts.argmax())
                cause = f"Row {row}: Column {format_value(field.name)} has too long a cell"
                check_limit(int(byte_counts.max()), limits, "max_cell_bytes", cause, row=row, column=field.name)
    return data
