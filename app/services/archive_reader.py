"""Reads and validates an archive. Anyone can recompute its checksums, and the kernels check no bounds."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Annotated, BinaryIO

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.errors import InvalidInputError
from app.core.messages import format_value
from app.core.scalars import MAX_MAGNITUDE
from app.core.schema import Column
from app.model import IntegrityError, make_row_id_locator
from app.registry import count_cells_per_row, find_unlabeled_ids, select_labeled_rows
from app.registry.metadata import DECODE_ERRORS, decode_metadata
from app.services.archive_chunks import decode_chunk, decode_format1_chunk
from app.services.archive_frames import make_archive_error, read_frames, require
from app.services.row_changes import validate_rows
from app.services.row_keys import normalize_keys, validate_keys
from app.storage import NO_IDS, Segment
from app.tables import ReadLimits, check_limit

MIN_DATE_SECONDS = datetime.min.replace(tzinfo=UTC).timestamp()
MAX_DATE_SECONDS = float(np.nextafter(datetime.max.replace(tzinfo=UTC).timestamp(), 0))


class Manifest(msgspec.Struct, frozen=True):
    """The first frame. The second has the metadata, and the others have rows."""

    name: str
    row_count: Annotated[int, msgspec.Meta(ge=1)] = msgspec.field(name="rows")
    next_id: int
    unlabeled_row_count: Annotated[int, msgspec.Meta(ge=0)] = msgspec.field(default=0, name="unlabeled_rows")


class ArchiveReader:
    """Validates the manifest and the metadata at once, and the rows as `iterate_rows` yields them.

    Attributes:
        ids, unlabeled_ids, keys: Complete once `iterate_rows` is exhausted. `keys` is None without a key column.
    """

    def __init__(self, file: BinaryIO, limits: ReadLimits) -> None:
        self._limits = limits
        self._format, self._frames = read_frames(file)
        self._unpacked_bytes = 0
        self.manifest = self._decode_frame(lambda content: msgspec.msgpack.decode(content, type=Manifest), "manifest")
        self._total_row_count = self.manifest.row_count + self.manifest.unlabeled_row_count
        # Ids count too, since each range of them becomes a shard even if it is empty.
        id_count = max(self._total_row_count, self.manifest.next_id)
        check_limit(id_count, limits, "max_rows", "The archive has too many rows, counting deleted ones")
        self.metadata = self._decode_frame(decode_metadata, "metadata")
        fitted = self.metadata.fitted
        check_limit(count_cells_per_row(fitted.schema), limits, "max_columns", "The archive has too many columns")
        require(fitted.fit.k <= self.manifest.row_count, "its k exceeds its rows")
        self._check_cell_sizes(pa.array(list(fitted.encoder.column_by_name)))
        for vocabulary in fitted.encoder.vocabularies.values():
            self._check_cell_sizes(vocabulary.arrow_values)
        self.ids = NO_IDS
        self.unlabeled_ids = NO_IDS
        self.keys: pa.ChunkedArray | None = None

    def iterate_rows(self) -> Iterator[Segment]:
        """Yield each chunk of rows. The checks across chunks follow the last, so commit nothing before the end."""
        fitted = self.metadata.fitted
        key_name = fitted.fit.options.key
        id_chunks = []
        unlabeled_id_chunks = []
        key_chunks: list[pa.Array] = []
        remaining_count = self._total_row_count
        while remaining_count:
            rows = self._decode_frame(self._decode_rows, "rows")
            require(0 < len(rows.ids) <= remaining_count, "its rows are not as many as it declares")
            remaining_count -= len(rows.ids)
            self._validate_rows(rows)
            id_chunks.append(rows.ids)
            unlabeled_id_chunks.append(find_unlabeled_ids(rows, fitted.schema))
            key_chunks += normalize_keys(rows.data[key_name]).chunks if key_name else []
            yield rows
        require(next(self._frames, None) is None, "it has more rows than it declares")
        self.ids = np.concatenate(id_chunks)
        self.unlabeled_ids = np.concatenate(unlabeled_id_chunks)
        require(np.diff(np.sort(self.ids, kind="stable")).all(), "two rows have one id")
        require(
            len(self.unlabeled_ids) == self.manifest.unlabeled_row_count, "its labels are not as many as it declares"
        )
        if key_name:
            self.keys = pa.chunked_array(key_chunks)
            validate_keys(pa.table({key_name: self.keys}), key_name, make_row_id_locator(self.ids))

    def _decode_frame[Content](self, decode: Callable[[bytes], Content], frame_name: str) -> Content:
        content = next(self._frames, None)
        if content is None:
            raise make_archive_error("it is cut short")
        try:
            return decode(content)
        except IntegrityError as error:
            raise make_archive_error(str(error)) from None
        except (*DECODE_ERRORS, pa.ArrowException):
            raise make_archive_error(f"its {frame_name} cannot be read") from None

    def _decode_rows(self, content: bytes) -> Segment:
        self._add_unpacked_bytes(len(content))
        if self._format == 1:
            return decode_format1_chunk(content, self.metadata.fitted.encoder, self._add_unpacked_bytes)
        return decode_chunk(content, self.metadata.fitted.schema)

    def _add_unpacked_bytes(self, byte_count: int) -> None:
        self._unpacked_bytes += byte_count
        check_limit(self._unpacked_bytes, self._limits, "max_unpacked_bytes", "The archive is too large when unpacked")

    def _validate_rows(self, rows: Segment) -> None:
        fitted = self.metadata.fitted
        is_in_range = rows.ids[0] >= 0 and int(rows.ids[-1]) < self.manifest.next_id
        require(is_in_range and (rows.ids[1:] > rows.ids[:-1]).all(), "its ids are out of order or range")
        for column in fitted.schema.columns:
            self._validate_cells(rows.data[column.name], column)
        labeled = select_labeled_rows(rows, fitted.schema)
        try:
            _, additions = validate_rows(fitted, labeled, make_row_id_locator(labeled.ids))
        except InvalidInputError as error:
            raise make_archive_error(f"the row with id {error.location['row']} cannot be measured") from None
        for name in additions:
            raise make_archive_error(f"column {format_value(name)} has a value that it does not list")

    def _validate_cells(self, cells: pa.ChunkedArray, column: Column) -> None:
        if cells.type == pa.string():
            self._check_cell_sizes(cells)
            is_valid = column.type != "category" or not pc.any(pc.equal(cells, "")).as_py()
        else:
            values = (pc.list_flatten(cells) if column.type == "vector" else cells).to_numpy().astype(np.float64)
            is_date = column.type == "date"
            minimum, maximum = (MIN_DATE_SECONDS, MAX_DATE_SECONDS) if is_date else (-MAX_MAGNITUDE, MAX_MAGNITUDE)
            is_valid = not ((values < minimum) | (values > maximum)).any()
        require(is_valid, f"column {format_value(column.name)} has a value out of range")

    def _check_cell_sizes(self, cells: pa.Array | pa.ChunkedArray) -> None:
        max_bytes = pc.max(pc.binary_length(cells)).as_py() or 0
        check_limit(max_bytes, self._limits, "max_cell_bytes", "The archive has too long a cell")
