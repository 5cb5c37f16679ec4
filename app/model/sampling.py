"""Seeded samples that keep rare classes."""

import numpy as np

from app.core.arrays import Float64Array, Int64Array


def get_strata(labels: Float64Array, *, is_regression: bool) -> Int64Array:
    """Return each row's class code. A regression is one stratum."""
    return np.zeros(len(labels), np.int64) if is_regression else labels.astype(np.int64)


def sample_stratified(strata: Int64Array, sample_size: int, *, seed: int = 2) -> Int64Array:
    """Return ascending row indices. A stratum's part of the sample grows with the square root of its size."""
    if len(strata) <= sample_size:
        return np.arange(len(strata))
    sampling_keys = np.random.default_rng(seed).exponential(np.sqrt(np.bincount(strata))[strata])
    return np.sort(np.argpartition(sampling_keys, sample_size)[:sample_size])


def compute_sampling_weights(strata: Int64Array, sample: Int64Array) -> Float64Array:
    """Return a weight with mean 1 for each sampled row, which restores the strata's proportions."""
    sampled_strata = strata[sample]
    inverse_rates = np.bincount(strata)[sampled_strata] / np.bincount(sampled_strata)[sampled_strata]
    return np.asarray(inverse_rates / inverse_rates.mean())
