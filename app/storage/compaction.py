"""Merges small segments, and purges dead rows: those that a later segment overwrites or deletes.

Both are safe for a reader at any version. A merged segment takes the newest version that it covers and keeps its
deletions, so at worst the reader applies a change twice.
"""

from collections.abc import Sequence

import numpy as np

from app.core.arrays import Int64Array
from app.storage.limits import StorageLimits
from app.storage.records import SegmentEntry
from app.storage.segments import Segment, apply_last_write_wins, merge_segments
from app.storage.transactions import WriteTransaction

type AffectedIdCache = dict[tuple[int, int], Int64Array]
"""The affected ids of segments, by position and version, so that one purge reads each later segment once."""


def select_mergeable_segments(entries: Sequence[SegmentEntry], limits: StorageLimits) -> list[SegmentEntry]:
    """Return the newest sequence of segments that should be merged, oldest first, or an empty list.

    A segment joins only newer ones of at least half its size, so a row is rewritten a logarithmic number of times.
    """
    selected: list[SegmentEntry] = []
    byte_count = 0
    for entry in reversed(entries[: -limits.uncompacted_segment_count]):
        if entry.byte_count > 2 * byte_count or byte_count + entry.byte_count > limits.max_segment_bytes:
            if len(selected) > 1:
                break
            selected = []
            byte_count = 0
        selected.append(entry)
        byte_count += entry.byte_count
    return selected[::-1] if len(selected) > 1 else []


def merge_once(transaction: WriteTransaction) -> bool:
    """Write at most one merged segment, so that edits never wait long. Return whether one was written."""
    entries = select_mergeable_segments(transaction.list_segments(), transaction.limits)
    if not entries:
        return False
    newest_first = map(transaction.read_segment, reversed(entries))
    segment = merge_segments(list(apply_last_write_wins(newest_first, transaction.record.next_id)))
    if any(entry.dead_row_count for entry in entries):
        segment = _drop_dead_rows(transaction, segment, entries[-1].position, {})
    transaction.replace_segments(entries, segment)
    return True


def purge_segment(transaction: WriteTransaction, position: int, cache: AffectedIdCache) -> None:
    """Rewrite the segment at `position` without its dead rows, if it still exists and has any."""
    entry = next((entry for entry in transaction.list_segments() if entry.position == position), None)
    if entry is None or not entry.dead_row_count:
        return
    segment = _drop_dead_rows(transaction, transaction.read_segment(entry), position, cache)
    if len(segment.ids) < entry.row_count:
        transaction.replace_segments([entry], segment)
    else:
        transaction.set_dead_row_count(entry, 0)


def _drop_dead_rows(transaction: WriteTransaction, segment: Segment, position: int, cache: AffectedIdCache) -> Segment:
    if not len(segment.ids):
        return segment
    is_dead = np.zeros(len(segment.ids), bool)
    for entry in transaction.list_segments(id_range=range(int(segment.ids[0]), int(segment.ids[-1]) + 1)):
        if entry.position > position:
            cache_key = entry.position, entry.version
            if cache_key not in cache:
                cache[cache_key] = transaction.read_segment(entry).affected_ids
            is_dead |= np.isin(segment.ids, cache[cache_key])
    return segment.filter_rows(~is_dead)
