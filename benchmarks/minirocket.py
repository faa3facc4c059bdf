"""The MiniRocket baseline: a ridge classifier at each of 20 prefix lengths, and one threshold."""

import time
from typing import Any, NamedTuple

import numpy as np
from aeon.transformations.collection.convolution_based import MiniRocket
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.linear_model import RidgeClassifierCV
from sklearn.preprocessing import StandardScaler

from benchmarks.tables import cores
from jetsc.metrics import prefix_times

PENALTIES = np.logspace(-3, 3, 10)
SHORTEST = 9  # MiniRocket's kernels have nine taps; shorter prefixes are used raw.

_CHUNK = 2000


class Head(NamedTuple):
    """The calibrated classifier for one prefix length."""

    transform: Any  # None for raw values
    scaler: StandardScaler
    ridge: RidgeClassifierCV
    inverse_temperature: float

    def logits(self, prefixes: np.ndarray) -> np.ndarray:
        """(cases, channels, time) -> (cases, classes)."""
        parts = []
        for start in range(0, len(prefixes), _CHUNK):
            features = _features(self.transform, prefixes[start : start + _CHUNK])
            parts.append(self.ridge.decision_function(self.scaler.transform(features)))
        return self.inverse_temperature * by_class(np.concatenate(parts))


class Scores(NamedTuple):
    """All that a stopping rule needs: logits (cases, times, classes), and the true classes."""

    times: np.ndarray
    train_logits: np.ndarray  # leave-one-out
    train_codes: np.ndarray
    test_logits: np.ndarray
    test_codes: np.ndarray


def warm_up(channels: int) -> float:
    """Compile MiniRocket, or load it from Numba's cache. Returns the seconds that took."""
    started = time.perf_counter()
    fit_head(np.random.default_rng(0).normal(size=(4, channels, SHORTEST)), np.arange(4) % 2)
    return time.perf_counter() - started


def fit_head(prefixes: np.ndarray, codes: np.ndarray, seed: int = 0) -> tuple[Head, np.ndarray]:
    """A head for `prefixes` (cases, channels, time), and its leave-one-out logits."""
    transform = None
    if prefixes.shape[-1] >= SHORTEST:
        transform = MiniRocket(n_jobs=cores(), random_state=seed).fit(prefixes)
    scaler = StandardScaler(copy=False)
    features = scaler.fit_transform(_features(transform, prefixes))

    # scikit-learn keeps leave-one-out predictions only when given a scorer. This one equals its
    # default, the squared error against targets of -1 and 1.
    classes = codes.max() + 1
    targets = (2 * np.eye(classes) - 1)[codes, int(classes == 2) :]

    def score(_: Any, predicted: np.ndarray, *__: Any, **___: Any) -> float:
        return -np.square(predicted.reshape(targets.shape) - targets).mean()

    ridge = RidgeClassifierCV(PENALTIES, scoring=score, store_cv_results=True).fit(features, codes)
    left_out = by_class(ridge.cv_results_[..., np.abs(PENALTIES - ridge.alpha_).argmin()])
    inverse_temperature = best_inverse_temperature(left_out, codes)
    return Head(transform, scaler, ridge, inverse_temperature), inverse_temperature * left_out


def fit_and_score(
    train: np.ndarray, train_codes: np.ndarray, test: np.ndarray, test_codes: np.ndarray
) -> tuple[Scores, dict[str, float]]:
    """Scores for series (cases, channels, time) of one length, and the seconds spent on them."""
    seconds = {"fit_s": 0.0, "fit_cpu_s": 0.0, "score_s": 0.0}
    seconds["compile_s"] = warm_up(train.shape[1])
    times = np.unique(prefix_times(train.shape[-1]))
    train_logits, test_logits = [], []
    for length in times:
        started, cpu_started = time.perf_counter(), time.process_time()
        head, left_out = fit_head(np.ascontiguousarray(train[..., :length]), train_codes)
        fitted = time.perf_counter()
        seconds["fit_s"] += fitted - started
        seconds["fit_cpu_s"] += time.process_time() - cpu_started
        train_logits.append(left_out)
        test_logits.append(head.logits(np.ascontiguousarray(test[..., :length])))
        seconds["score_s"] += time.perf_counter() - fitted
    left_out, tested = (np.stack(p, axis=1, dtype=np.float32) for p in (train_logits, test_logits))
    return Scores(times, left_out, train_codes, tested, test_codes), seconds


def _features(transform: Any, prefixes: np.ndarray) -> np.ndarray:
    if transform is None:
        return prefixes.reshape(len(prefixes), -1).astype(np.float32)
    return transform.transform(prefixes)


def by_class(scores: np.ndarray) -> np.ndarray:
    """Expand to a column for each class, since a binary ridge classifier outputs only one."""
    scores = scores.reshape(len(scores), -1)
    return np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores


def best_inverse_temperature(scores: np.ndarray, codes: np.ndarray) -> float:
    """The factor on `scores` (cases, classes) that minimises the cross-entropy."""

    def loss(log_inverse_temperature: float) -> float:
        log_proba = log_softmax(np.exp(log_inverse_temperature) * scores.astype(float), axis=1)
        return -log_proba[np.arange(len(codes)), codes].mean()

    return float(np.exp(minimize_scalar(loss, bounds=(-4, 4), options={"xatol": 1e-2}).x))
