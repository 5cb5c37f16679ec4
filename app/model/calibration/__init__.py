"""Turns vote fractions into probabilities."""

from app.model.calibration.calibrator import Calibrator, CalibratorState, ClassProbabilities
from app.model.calibration.fitting import HeldOutVotes, compute_smoothed_log_losses, fit_calibrator

__all__ = [
    "Calibrator",
    "CalibratorState",
    "ClassProbabilities",
    "HeldOutVotes",
    "compute_smoothed_log_losses",
    "fit_calibrator",
]
