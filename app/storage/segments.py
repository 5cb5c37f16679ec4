"""The segments of a model's log: splitting, merging and serialization."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from app.core.arrays import BoolArray, Int64Array

NO_IDS: Int64Array = np.empty(0, np.int64)
NO_DATA = pa.table({})
_STORED_ID_TYPE = np.dtype("<i8")
_HEADER_BYTES = 2 * _STORED_ID_TYPE.itemsize


@dataclass(frozen=True)
class Segment:
    """A set of row changes. No id is both written and deleted.

    Attributes:
        ids: Shape (row_count,), ascending: the rows to insert or overwrite.
        data: One row for each of `ids`. It may have no columns if `ids` is empty.
        deleted_ids: Shape (deleted_count,).
    """

    ids: Int64Array
    data: pa.Table
    deleted_ids: Int64Array

    @property
    def affected_ids(self) -> Int64Array:
        return np.concatenate([self.ids, self.deleted_ids])

    def filter_rows(self, mask: BoolArray) -> Segment:
        """Keep the written rows where `mask`, of shape (row_count,), is true, and all deletions."""
        return self if mask.all() else replace(self, ids=self.ids[mask], data=self.data.filter(mask))

    def slice_by_id_range(self, id_range: range) -> Segment:
        start, stop = np.searchsorted(self.ids, [id_range.start, id_range.stop])
        in_range = (self.deleted_ids >= id_range.start) & (self.deleted_ids < id_range.stop)
        return Segment(self.ids[start:stop], self.data.slice(start, stop - start), self.deleted_ids[in_range])


def split_segment(segment: Segment, max_bytes: int) -> Iterator[Segment]:
    """Split a segment, without copying, into segments of at most `max_bytes` or of one row."""
    row_count = len(segment.ids)
    chunk_count = min(row_count, math.ceil((segment.data.nbytes + segment.ids.nbytes) / max_bytes))
    if chunk_count <= 1:
        yield segment
        return
    chunk_size = math.ceil(row_count / chunk_count)
    for start in range(0, row_count, chunk_size):
        deleted_ids = NO_IDS if start else segment.deleted_ids
        chunk = Segment(segment.ids[start : start + chunk_size], segment.data.slice(start, chunk_size), deleted_ids)
        # Rows differ in size, so a chunk may still be too large.
        yield from split_segment(chunk, max_bytes)


def apply_last_write_wins(newest_first: Iterable[Segment], next_id: int) -> Iterator[Segment]:
    """Yield each segment without the changes that a newer one supersedes. All ids are below `next_id`."""
    is_superseded = np.zeros(next_id, bool)
    for segment in newest_first:
        deleted_ids = segment.deleted_ids[~is_superseded[segment.deleted_ids]]
        yield replace(segment.filter_rows(~is_superseded[segment.ids]), deleted_ids=deleted_ids)
        is_superseded[segment.affected_ids] = True


def merge_segments(newest_first: Sequence[Segment]) -> Segment:
    """Merge segments that affect disjoint ids, as those from `apply_last_write_wins` do."""
    if len(newest_first) == 1:
        return newest_first[0]
    deleted_ids = np.concatenate([NO_IDS, *(segment.deleted_ids for segment in newest_first)])
    with_rows = [segment for segment in reversed(newest_first) if len(segment.ids)]
    if not with_rows:
        return Segment(NO_IDS, NO_DATA, deleted_ids)
    ids = np.concatenate([segment.ids for segment in with_rows])
    data = pa.concat_tables([segment.data for segment in with_rows], promote_options="permissive")
    if (ids[1:] < ids[:-1]).any():
        order = np.argsort(ids, kind="stable")
        return Segment(ids[order], data.take(order), deleted_ids)
    return Segment(ids, data, deleted_ids)


def encode_segment(segment: Segment) -> memoryview:
    """Serialize the two counts, the ids and the deleted ids as little-endian int64, and the rows as an Arrow stream."""
    sink = pa.BufferOutputStream()
    counts = [len(segment.ids), len(segment.deleted_ids)]
    sink.write(np.concatenate([counts, segment.affected_ids]).astype(_STORED_ID_TYPE))
    with pa.ipc.new_stream(sink, segment.data.schema) as stream:
        stream.write_table(_copy_rows(segment.data))
    return memoryview(sink.getvalue())


def decode_segment(content: memoryview) -> Segment:
    row_count, deleted_count = np.frombuffer(content, _STORED_ID_TYPE, 2)
    ids = np.frombuffer(content, _STORED_ID_TYPE, row_count + deleted_count, _HEADER_BYTES).astype(np.int64)
    data = pa.ipc.open_stream(pa.py_buffer(content[_HEADER_BYTES + ids.nbytes :])).read_all()
    return Segment(ids[:row_count], data, ids[row_count:])


def _copy_rows(data: pa.Table) -> pa.Table:
    """Copy into exact buffers. Arrow pads a slice with the bytes that follow it, which a purge would never find."""
    return pa.table(
        [pa.concat_arrays(column.chunks or [pa.array([], column.type)]) for column in data.columns], data.column_names
    )
