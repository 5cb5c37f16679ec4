"""The calibration formula, which `Calibrator` describes."""

import numpy as np

from app.core.arrays import Float64Array, Int64Array
from app.core.jit import jit_helper, jit_kernel

MAX_SHRINKAGE = 0.45  # below one half, so that a unanimous vote always gives the most probable class
MAX_LISTED_CLASS_COUNT = 100  # with more classes, only those with votes are listed

type Parameters = tuple[float, float, float]


@jit_kernel
def compute_concentrations(
    offsets: Int64Array, entry_fractions: Float64Array, row_counts: Float64Array
) -> Float64Array:
    """Return each query's sum of squared vote weights, which is 1 over its effective number of voters."""
    concentrations = np.zeros(len(offsets) - 1)
    for query in range(len(concentrations)):
        for entry in range(offsets[query], offsets[query + 1]):
            if entry_fractions[entry] > 0:
                concentrations[query] += entry_fractions[entry] ** 2 / row_counts[entry]
    return concentrations


@jit_helper
def _compute_shrinkage(concentration: float, parameters: Parameters) -> float:
    prior_vote_count, min_shrinkage, _ = parameters
    prior_weight = prior_vote_count * concentration
    return min(prior_weight / (1 + prior_weight) + min_shrinkage, MAX_SHRINKAGE)


@jit_helper
def _compute_score(fraction: float, prior: float, shrinkage: float, exponent: float) -> float:
    """Return the unnormalized probability of a class."""
    likelihood_ratio = (1 - shrinkage) * fraction / prior + shrinkage
    return prior * (likelihood_ratio if exponent == 1 else likelihood_ratio**exponent)


@jit_helper
def _sum_scores(
    classes: Int64Array, fractions: Float64Array, priors: Float64Array, shrinkage: float, exponent: float
) -> float:
    """Return the sum over all classes, given those that have votes."""
    total = 0.0
    remaining_prior = 1.0
    for index, code in enumerate(classes):
        total += _compute_score(fractions[index], priors[code], shrinkage, exponent)
        remaining_prior -= priors[code]
    return total + max(remaining_prior, 0.0) * _compute_score(0.0, 1.0, shrinkage, exponent)


@jit_kernel
def compute_priors(class_counts: Int64Array) -> Float64Array:
    """Return each class's fraction of the rows. A class without rows gets a negligible one instead of 0."""
    total = max(float(class_counts.sum()), 1.0)
    priors = np.empty(len(class_counts))
    for code, count in enumerate(class_counts):
        priors[code] = max(float(count), 1e-12) / total
    return priors


@jit_kernel
def compute_probabilities(
    vote_offsets: Int64Array,
    vote_classes: Int64Array,
    vote_fractions: Float64Array,
    concentrations: Float64Array,
    class_counts: Int64Array,
    parameters: Parameters,
) -> tuple[Int64Array, Int64Array, Float64Array]:
    """Return the fields of `ClassProbabilities`."""
    priors = compute_priors(class_counts)
    used_classes = np.flatnonzero(class_counts)
    lists_all = len(used_classes) <= MAX_LISTED_CLASS_COUNT
    capacity = len(concentrations) * len(used_classes) if lists_all else len(vote_classes)
    offsets = np.zeros(len(vote_offsets), np.int64)
    classes = np.empty(capacity, np.int64)
    values = np.empty(capacity)
    fraction_by_class = np.zeros(len(class_counts))
    exponent = parameters[2]
    count = 0
    for query, concentration in enumerate(concentrations):
        voted_classes = vote_classes[vote_offsets[query] : vote_offsets[query + 1]]
        fractions = vote_fractions[vote_offsets[query] : vote_offsets[query + 1]]
        if len(voted_classes):
            shrinkage = _compute_shrinkage(concentration, parameters)
            total = _sum_scores(voted_classes, fractions, priors, shrinkage, exponent)
            for index, code in enumerate(voted_classes):
                fraction_by_class[code] = fractions[index]
            for code in used_classes if lists_all else voted_classes:
                classes[count] = code
                values[count] = _compute_score(fraction_by_class[code], priors[code], shrinkage, exponent) / total
                fraction_by_class[code] = 0
                count += 1
        offsets[query + 1] = count
    return offsets, classes[:count], values[:count]


@jit_kernel
def compute_log_losses(
    offsets: Int64Array,
    classes: Int64Array,
    fractions: Float64Array,
    concentrations: Float64Array,
    priors: Float64Array,
    true_classes: Int64Array,
    parameters: Parameters,
) -> Float64Array:
    """Return -log of each query's probability of its true class. A query without voters gets the prior."""
    exponent = parameters[2]
    losses = np.empty(len(true_classes))
    for query, true_class in enumerate(true_classes):
        start = offsets[query]
        stop = offsets[query + 1]
        fraction = 0.0
        for index in range(start, stop):
            if classes[index] == true_class:
                fraction = fractions[index]
        shrinkage = _compute_shrinkage(concentrations[query], parameters)
        total = _sum_scores(classes[start:stop], fractions[start:stop], priors, shrinkage, exponent)
        losses[query] = np.log(total / _compute_score(fraction, priors[true_class], shrinkage, exponent))
    return losses
