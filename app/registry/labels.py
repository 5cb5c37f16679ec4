"""Stored rows that have a label, and those that have none."""

import numpy as np
import pyarrow.compute as pc

from app.core.arrays import Int64Array
from app.core.schema import Schema
from app.storage import NO_IDS, Segment


def find_unlabeled_ids(segment: Segment, schema: Schema) -> Int64Array:
    """Return the ascending ids of the written rows that have no label."""
    if not len(segment.ids) or not segment.data[schema.label.name].null_count:
        return NO_IDS
    ids: Int64Array = segment.ids[pc.is_null(segment.data[schema.label.name]).to_numpy()]
    return ids


def select_labeled_rows(segment: Segment, schema: Schema) -> Segment:
    """Return the changes as an index sees them: writing a row without a label deletes it."""
    unlabeled_ids = find_unlabeled_ids(segment, schema)
    if not len(unlabeled_ids):
        return segment
    labeled = segment.filter_rows(~np.isin(segment.ids, unlabeled_ids))
    return Segment(labeled.ids, labeled.data, np.concatenate([segment.deleted_ids, unlabeled_ids]))
