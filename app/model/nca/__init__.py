"""Learns a weight for each column, so that a row's nearest neighbors tend to share its label.

This is neighborhood components analysis (NCA) with a diagonal matrix, changed in three ways to match the real vote:
only a row's nearest neighbors vote, a vote decreases with a learned power of the distance (so dense and sparse
regions are treated alike), and the loss is the log-likelihood. Adam descends on the logarithms of the weights.
"""

from app.model.nca.training import learn_log_weights, round_weights

__all__ = ["learn_log_weights", "round_weights"]
