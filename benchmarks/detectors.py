"""A monitor's rivals that use no faults: a plain distance, and river's HalfSpaceTrees."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from benchmarks.sliding import Training, filled

Detector = Callable[[np.ndarray, np.ndarray], np.ndarray]  # a recording's scores at some times

_SMOOTHING = 4  # Samples.
_SHRINKAGE, _TRIMMED = 0.05, 0.05
_TREE_SAMPLES = 2000


def distance(training: Training, rest: int) -> Detector:
    """The smoothed log Mahalanobis distance of a sample from the nearest 95% of resting ones."""
    scaler, resting = training.scaler, _resting(training, rest)

    def squares(samples: np.ndarray, fitted_to: np.ndarray) -> np.ndarray:
        covariance = np.atleast_2d(np.cov(fitted_to.T))
        shrunk = (1 - _SHRINKAGE) * covariance + np.diag(_SHRINKAGE * covariance.diagonal() + 1e-4)
        offsets = samples - fitted_to.mean(axis=0)
        return (offsets @ np.linalg.inv(shrunk) * offsets).mean(axis=1)

    first = squares(resting, resting)
    nearest = resting[first <= np.quantile(first, 1 - _TRIMMED)]

    def score(recording: np.ndarray, times: np.ndarray) -> np.ndarray:
        logs = np.log(squares(filled(recording, scaler), nearest) + 0.1)
        return pd.Series(logs).ewm(alpha=1 / _SMOOTHING).mean().to_numpy()[times]

    return score


def half_space_trees(training: Training, rest: int) -> Detector:
    """With river's defaults, but one window of resting samples from all the recordings."""
    from river.anomaly import HalfSpaceTrees

    scaler, resting = training.scaler, _resting(training, rest)
    low, width = resting.min(axis=0), np.maximum(np.ptp(resting, axis=0), 1e-6)
    learned = resting[:: -(-len(resting) // _TREE_SAMPLES)]
    trees = HalfSpaceTrees(window_size=len(learned), seed=0)
    for sample in (learned - low) / width:
        trees.learn_one(dict(enumerate(sample)))

    def score(recording: np.ndarray, times: np.ndarray) -> np.ndarray:
        samples = (filled(recording, scaler) - low) / width
        recent = np.maximum(times[:, None] - np.arange(_SMOOTHING), 0)
        needed, places = np.unique(recent, return_inverse=True)
        scores = np.array([trees.score_one(dict(enumerate(row))) for row in samples[needed]])
        return scores[places].reshape(recent.shape).mean(axis=1)

    return score


DETECTORS = {"distance": distance, "half-space trees": half_space_trees}


def _resting(training: Training, rest: int) -> np.ndarray:
    scaler, pairs = training.scaler, zip(training.x, training.codes, strict=True)
    return np.concatenate([filled(x, scaler)[codes == rest] for x, codes in pairs]).astype(float)
