"""The vote: from label counts to a class with vote fractions, or to a mean with its standard deviation."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.core.arrays import Float64Array, Int64Array
from app.core.jit import jit_inline, jit_kernel, jit_single_signature
from app.model.voting.count_buffers import NeighborLabelCounts, compute_weighted_moments
from app.search import TIE_RELATIVE_TOLERANCE

TIED_VOTE = 1
TIED_DISTANCE = 2
NO_NEIGHBORS = 4
FEW_NEIGHBORS = 8

UNIFORM, INVERSE_DISTANCE, SOFTMAX = range(3)
WEIGHTING_CODES = {"uniform": UNIFORM, "distance": INVERSE_DISTANCE, "softmax": SOFTMAX}


class Votes(NamedTuple):
    """The result of the vote for each query.

    Attributes:
        labels: Shape (query_count,): the winning class code or the weighted mean. NaN if no row voted.
        target_stds: Shape (query_count,): the weighted standard deviation in regression, otherwise NaN.
        flags: Shape (query_count,): TIED_VOTE, TIED_DISTANCE, NO_NEIGHBORS and FEW_NEIGHBORS bits.
        offsets: The classes with votes for query q are at `offsets[q]:offsets[q + 1]` of `classes` and `fractions`,
            in order of their nearest voter.
        entry_fractions: The fraction of its query's vote that each entry of the label counts has.
    """

    labels: Float64Array
    target_stds: Float64Array
    flags: NDArray[np.uint16]
    offsets: Int64Array
    classes: Int64Array
    fractions: Float64Array
    entry_fractions: Float64Array


def aggregate_neighbors(
    counts: NeighborLabelCounts, k: int, weighting: str, class_ranks: Int64Array, max_distance: float = np.inf
) -> Votes:
    """Take the vote of each query's k nearest rows.

    Args:
        k: Any number up to the one that was searched for.
        weighting: "uniform", "distance" or "softmax".
        class_ranks: Shape (class_count,): the rank of each class code, which breaks ties. Empty in regression.
        max_distance: Rows beyond it do not vote.
    """
    # Allocated here, since returning an array from a kernel costs more than the vote of one query.
    query_count = len(counts.offsets) - 1
    entry_count = len(counts.labels)
    labels = np.empty(query_count)
    target_stds = np.empty(query_count)
    flags = np.zeros(query_count, np.uint16)
    offsets = np.zeros(query_count + 1, np.int64)
    classes = np.empty(entry_count, np.int64)
    fractions = np.empty(entry_count)
    entry_fractions = np.zeros(entry_count)
    buffers = Votes(labels, target_stds, flags, offsets, classes, fractions, entry_fractions)
    distance_limit = max_distance * (1 + TIE_RELATIVE_TOLERANCE)
    size = _aggregate(counts, k, WEIGHTING_CODES[weighting], class_ranks, distance_limit, buffers)
    return Votes(labels, target_stds, flags, offsets, classes[:size], fractions[:size], entry_fractions)


@jit_single_signature
def get_neighbor_weights(
    counts: NeighborLabelCounts,
    entry_fractions: Float64Array,
    distances: Float64Array,
    sample_weights: Float64Array,
) -> Float64Array:
    """Return each listed neighbor's fraction of the vote. It and the last two arguments have shape (query_count, k)."""
    weights = np.zeros(distances.shape)
    for query in range(len(distances)):
        entry = counts.offsets[query]
        fraction = 0.0
        weight_sum = 0.0
        row_count = 0.0
        for rank in range(distances.shape[1]):
            distance = distances[query, rank]
            if rank == 0 or distance != distances[query, rank - 1]:
                fraction = 0.0
                weight_sum = 0.0
                row_count = 0.0
                while entry < counts.offsets[query + 1] and counts.distances[entry] == distance:
                    fraction += entry_fractions[entry]
                    weight_sum += counts.weight_sums[entry]
                    row_count += counts.counts[entry]
                    entry += 1
            if weight_sum > 0:
                weights[query, rank] = fraction * sample_weights[query, rank] / weight_sum
            elif row_count > 0:
                weights[query, rank] = fraction / row_count
    return weights


@jit_kernel
def select_best_classes(votes: Votes, offsets: Int64Array, classes: Int64Array, scores: Float64Array) -> Float64Array:
    """Return the class with the highest score for each query, and update the TIED_VOTE flags to match.

    The scores of query q are at `offsets[q]:offsets[q + 1]`. A tie goes to the winner of the vote, or else to the
    first class.
    """
    labels = np.empty(len(votes.labels))
    for query in range(len(labels)):
        max_score = 0.0
        for index in range(offsets[query], offsets[query + 1]):
            max_score = max(max_score, scores[index])
        labels[query] = np.nan
        leader_count = 0
        for index in range(offsets[query], offsets[query + 1]):
            if scores[index] >= max_score * (1 - TIE_RELATIVE_TOLERANCE):
                if leader_count == 0 or classes[index] == votes.labels[query]:
                    labels[query] = classes[index]
                leader_count += 1
        votes.flags[query] = votes.flags[query] & ~TIED_VOTE | (TIED_VOTE if leader_count > 1 else 0)
    return labels


@jit_inline
def _compute_vote_weights(
    counts: NeighborLabelCounts, start: int, stop: int, k: int, weighting: int, weights: Float64Array
) -> tuple[int, int]:
    """Write the weight of each voting entry from `start`. Return where those entries stop, and the flags."""
    distances = counts.distances
    kth_entry = start
    row_count = counts.counts[start]
    while kth_entry + 1 < stop and (row_count < k or distances[kth_entry + 1] == distances[kth_entry]):
        kth_entry += 1
        row_count += counts.counts[kth_entry]
    nearest_distance = distances[start]
    kth_distance = 0.0 if weighting == INVERSE_DISTANCE and nearest_distance == 0 else distances[kth_entry]
    min_tied_distance = kth_distance * (1 - TIE_RELATIVE_TOLERANCE)

    nearer_count = 0.0
    tied_count = 0.0
    has_weight = False
    voter_stop = start
    while voter_stop < stop and distances[voter_stop] <= kth_distance * (1 + TIE_RELATIVE_TOLERANCE):
        if distances[voter_stop] < min_tied_distance:
            nearer_count += counts.counts[voter_stop]
        else:
            tied_count += counts.counts[voter_stop]
        if not has_weight and counts.counts[voter_stop] > 0 and counts.weight_sums[voter_stop] > 0:
            has_weight = True
            nearest_distance = distances[voter_stop]
        voter_stop += 1

    # Distances are relative to the nearest voter's, so that no weight overflows and not all underflow.
    for entry in range(start, voter_stop):
        weight = counts.weight_sums[entry] if has_weight else counts.counts[entry]
        if counts.counts[entry] == 0:
            weight = 0.0  # a subtracted row may leave a rounding error in the sum of weights
        if distances[entry] >= min_tied_distance:
            weight *= min(1.0, (k - nearer_count) / tied_count)
        if weighting == INVERSE_DISTANCE and distances[entry] > nearest_distance:
            weight *= nearest_distance / distances[entry]
        elif weighting == SOFTMAX and distances[entry] > nearest_distance:
            weight *= math.exp(nearest_distance - distances[entry])
        weights[entry] = weight
    if nearer_count + tied_count > k:
        return voter_stop, TIED_DISTANCE
    return voter_stop, FEW_NEIGHBORS if row_count < k else 0


@jit_inline
def _select_winner(
    votes: Votes, query: int, nearest_distances: Float64Array, class_ranks: Int64Array, max_weight: float
) -> None:
    """Write the label. A tie goes to the class with the nearest voter, and then to the lowest rank."""
    winner = -1
    max_distance = 0.0
    for index in range(votes.offsets[query], votes.offsets[query + 1]):
        if votes.fractions[index] < max_weight * (1 - TIE_RELATIVE_TOLERANCE):
            continue
        if winner < 0:
            winner = votes.classes[index]
            max_distance = nearest_distances[index] * (1 + TIE_RELATIVE_TOLERANCE)
            continue
        votes.flags[query] |= TIED_VOTE
        if nearest_distances[index] <= max_distance and class_ranks[votes.classes[index]] < class_ranks[winner]:
            winner = votes.classes[index]
    votes.labels[query] = winner


@jit_single_signature
def _aggregate(
    counts: NeighborLabelCounts, k: int, weighting: int, class_ranks: Int64Array, max_distance: float, votes: Votes
) -> int:
    """Fill `votes`, whose offsets, flags and entry fractions start as zeros. Return the number of class entries."""
    labels, target_stds, flags, offsets, classes, fractions, weights = votes
    query_count = len(labels)
    entry_count = len(weights)
    nearest_distances = np.empty(entry_count)
    index_by_class = np.zeros(len(class_ranks), np.int64)

    for query in range(query_count):
        start = counts.offsets[query]
        stop = counts.offsets[query + 1]
        first_class = offsets[query]
        offsets[query + 1] = first_class
        labels[query] = np.nan
        target_stds[query] = np.nan
        while start < stop and counts.counts[start] == 0:  # a subtracted row
            start += 1
        while stop > start and counts.distances[stop - 1] > max_distance:
            stop -= 1
        if start == stop:
            flags[query] = NO_NEIGHBORS
            continue
        stop, flags[query] = _compute_vote_weights(counts, start, stop, k, weighting, weights)

        if len(class_ranks) == 0:
            total_weight, labels[query], target_stds[query] = compute_weighted_moments(
                counts.labels, weights, start, stop
            )
        else:
            total_weight = 0.0
            max_weight = 0.0
            for entry in range(start, stop):
                if weights[entry] <= 0:
                    continue
                code = int(counts.labels[entry])
                index = index_by_class[code]
                if not (first_class <= index < offsets[query + 1] and classes[index] == code):
                    index = offsets[query + 1]
                    offsets[query + 1] += 1
                    index_by_class[code] = index
                    classes[index] = code
                    fractions[index] = 0.0
                    nearest_distances[index] = counts.distances[entry]
                fractions[index] += weights[entry]
                total_weight += weights[entry]
                max_weight = max(max_weight, fractions[index])
            _select_winner(votes, query, nearest_distances, class_ranks, max_weight)
            for index in range(first_class, offsets[query + 1]):
                fractions[index] /= total_weight
        for entry in range(start, stop):
            weights[entry] /= total_weight
    return int(offsets[query_count])
