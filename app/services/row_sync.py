"""Compares a file with the stored rows by key, so that a sync writes only the differences."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.arrays import BoolArray
from app.services.row_changes import NEW_ROW, Deletions, Upserts
from app.services.row_keys import find_key_indices, format_keys, normalize_keys
from app.services.row_sources import ParsedRows
from app.storage import Snapshot


@dataclass(frozen=True)
class SyncPlan:
    """The changes that make the stored rows at `version` equal to a file."""

    version: int
    upserts: Upserts
    deletions: Deletions


def plan_sync(snapshot: Snapshot, rows: ParsedRows, key_name: str) -> SyncPlan:
    """Return the new and changed rows, and the absent keys. The keys of `rows` are present and distinct."""
    stored = snapshot.read_changes()
    stored_keys = normalize_keys(stored.data[key_name])
    stored_indices = find_key_indices(normalize_keys(rows.data[key_name]), stored_keys)
    is_new = stored_indices < 0
    matched_indices = np.maximum(stored_indices, 0)
    is_changed = is_new.copy()
    for name in rows.data.column_names:
        if name != key_name:
            is_changed |= _find_differences(rows.data[name], stored.data[name].take(matched_indices))
    upserts = Upserts(rows.data, np.where(is_new, NEW_ROW, stored.ids[matched_indices]), rows.locate_error)

    is_absent = np.ones(len(stored.ids), bool)
    is_absent[stored_indices[~is_new]] = False
    deletions = Deletions(stored.ids[is_absent], format_keys(stored_keys.filter(is_absent)))
    return SyncPlan(snapshot.record.version, upserts.take(np.flatnonzero(is_changed)), deletions)


def _find_differences(new_cells: pa.ChunkedArray, old_cells: pa.ChunkedArray) -> BoolArray:
    """Return, with shape (row_count,), where two columns differ. Two missing values are equal."""
    is_different: BoolArray = pc.xor(pc.is_null(new_cells), pc.is_null(old_cells)).to_numpy().copy()
    if not pa.types.is_fixed_size_list(new_cells.type):
        return is_different | np.asarray(pc.not_equal(new_cells, old_cells).fill_null(False))
    are_both_present = pc.and_(pc.is_valid(new_cells), pc.is_valid(old_cells))
    new_elements, old_elements = (pc.list_flatten(cells.filter(are_both_present)) for cells in (new_cells, old_cells))
    element_differences = _find_differences(new_elements, old_elements).reshape(-1, new_cells.type.list_size)
    is_different[are_both_present.to_numpy()] = element_differences.any(axis=1)
    return is_different
