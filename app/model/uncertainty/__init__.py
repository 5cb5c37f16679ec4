"""How far a prediction can be trusted: conformal sets and intervals, and the novelty of a query.

Both are fitted to held-out results, and keep only quantiles and parameters, never a row's values.
"""

from app.model.uncertainty.conformal import ConformalPredictor, ConformalState, PredictionSets
from app.model.uncertainty.novelty import MIN_NOVELTY_ROW_COUNT, NoveltyDetector, NoveltyState, fit_novelty_detector

__all__ = [
    "MIN_NOVELTY_ROW_COUNT",
    "ConformalPredictor",
    "ConformalState",
    "NoveltyDetector",
    "NoveltyState",
    "PredictionSets",
    "fit_novelty_detector",
]
