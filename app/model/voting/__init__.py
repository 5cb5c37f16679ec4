"""Kernels that count neighbors' labels and aggregate them into a vote. docs/vote.md states the rules."""

from app.model.voting.aggregation import (
    FEW_NEIGHBORS,
    NO_NEIGHBORS,
    TIED_DISTANCE,
    TIED_VOTE,
    Votes,
    aggregate_neighbors,
    get_neighbor_weights,
    select_best_classes,
)
from app.model.voting.neighbor_counts import NeighborLabelCounts, RowLabels, concatenate_counts, merge_counts

__all__ = [
    "FEW_NEIGHBORS",
    "NO_NEIGHBORS",
    "TIED_DISTANCE",
    "TIED_VOTE",
    "NeighborLabelCounts",
    "RowLabels",
    "Votes",
    "aggregate_neighbors",
    "concatenate_counts",
    "get_neighbor_weights",
    "merge_counts",
    "select_best_classes",
]
