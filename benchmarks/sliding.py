"""A monitor's rivals: classifiers of a sliding window, tuned on held-out training recordings."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from aeon.transformations.collection.convolution_based import MiniRocket
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import f1_score
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from benchmarks.minirocket import best_inverse_temperature, by_class
from benchmarks.tables import cores

WINDOWS = (16, 64, 256)

_FOLDS, _BALANCES = 3, (0, 0.5, 1)
_INTERCEPT = 1e3  # In a Gram matrix, a constant this large is hardly penalised.
_TUNING_ROWS, _FINAL_ROWS = 2400, 8000
_CHUNK, _BLOCKS = 2000, 6


def window_statistics(windows: np.ndarray) -> np.ndarray:
    """Of each channel (cases, channels, time): its level, spread, and changes across the window."""
    eighth = max(windows.shape[-1] // 8, 1)
    latest, earliest = windows[..., -eighth:], windows[..., :eighth]
    parts = [
        *(measure(windows, axis=-1) for measure in (np.mean, np.std, np.min, np.max)),
        *(measure(latest, axis=-1) for measure in (np.mean, np.std)),
        np.abs(np.diff(windows)).mean(axis=-1),
        windows[..., -1],
        latest.mean(axis=-1) - earliest.mean(axis=-1),
        latest.mean(axis=-1) - windows.mean(axis=-1),
    ]
    return np.concatenate(parts, axis=1)


class Rival(NamedTuple):
    transform: Callable[[], Any]
    classifier: Callable[[float], Any]
    settings: Sequence[float]  # its one setting's values to try
    held_out: Callable[..., Iterator[np.ndarray]]  # scores (rows, classes) under each of those


def _ridge_held_out(rival: Rival, features: Any, labels: Any, folds: Any) -> Iterator[np.ndarray]:
    """The ridge classifier's own scores, from one Gram matrix for all folds and penalties."""
    gram, targets = features @ features.T + _INTERCEPT, 2 * np.eye(labels.max() + 1)[labels] - 1
    for penalty in rival.settings:
        ridge = KernelRidge(penalty, kernel="precomputed")
        yield cross_val_predict(ridge, gram, targets.astype(gram.dtype), cv=folds)


def _held_out(rival: Rival, features: Any, labels: Any, folds: Any) -> Iterator[np.ndarray]:
    for classifier in map(rival.classifier, rival.settings):
        scores = cross_val_predict(
            classifier, features, labels, cv=folds, method="decision_function"
        )
        yield by_class(scores)


def minirocket(features: int = 10_000) -> Rival:
    """Its setting is the ridge penalty."""

    def transform() -> Any:
        rocket = MiniRocket(features, n_jobs=cores(), random_state=0)
        return make_pipeline(rocket, StandardScaler(copy=False))

    return Rival(transform, RidgeClassifier, (1e2, 1e3, 1e4, 1e5), _ridge_held_out)


def boosting() -> Rival:
    """Its setting is the trees' depth."""

    def classifier(depth: float) -> Any:
        usual = {"l2_regularization": 1.0, "max_features": 0.3, "max_bins": 63, "random_state": 0}
        return HistGradientBoostingClassifier(max_depth=depth, early_stopping=False, **usual)

    return Rival(partial(FunctionTransformer, window_statistics), classifier, (2, 5), _held_out)


RIVALS = {"minirocket": minirocket(), "boosting": boosting()}


class Tuned(NamedTuple):
    window: int
    setting: float
    balance: float  # the power of the classes' shares that their probabilities are divided by
    inverse_temperature: float  # 1 / temperature


class Training(NamedTuple):
    """Recordings, each sample's class or -1, and each recording's group."""

    x: list[np.ndarray]
    codes: list[np.ndarray]
    groups: np.ndarray

    @property
    def scaler(self) -> StandardScaler:
        return StandardScaler().fit(np.concatenate(self.x, axis=1).T)

    def windows(self, window: int, rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """About `rows` evenly spread windows, with their classes and groups.

        If a class is in too few groups, each recording is cut into blocks of time in their place.
        """
        stride, scaler = -(-sum((own >= 0).sum() for own in self.codes) // rows), self.scaler
        times = [np.flatnonzero(own >= 0)[::stride] for own in self.codes]
        cut = [_windows(own, scaler, window)[at] for own, at in zip(self.x, times, strict=True)]
        labels = np.concatenate([own[at] for own, at in zip(self.codes, times, strict=True)])
        groups = np.repeat(self.groups, list(map(len, times)))
        if min(len(set(groups[labels == code])) for code in set(labels)) < _FOLDS:
            places = [
                at * _BLOCKS // len(codes) for at, codes in zip(times, self.codes, strict=True)
            ]
            groups = np.concatenate([_BLOCKS * row + own for row, own in enumerate(places)])
        return np.concatenate(cut), labels, groups


def tune(rival: Rival, training: Training) -> Tuned:
    """The window, setting and balance with the best macro F1 on held-out groups."""
    trials = []
    for window in WINDOWS:
        windows, labels, groups = training.windows(window, _TUNING_ROWS)
        features, log_counts = rival.transform().fit_transform(windows), np.log(np.bincount(labels))
        folds = list(StratifiedGroupKFold(_FOLDS).split(features, labels, groups))
        held_out = rival.held_out(rival, features, labels, folds)
        for setting, scores in zip(rival.settings, held_out, strict=True):
            inverse_temperature = best_inverse_temperature(scores, labels)
            for balance in _BALANCES:
                answers = (inverse_temperature * scores - balance * log_counts).argmax(axis=1)
                f1 = f1_score(labels, answers, average="macro")
                trials.append((f1, Tuned(window, setting, balance, inverse_temperature)))
    return max(trials)[1]


def fit_sliding(rival: Rival, training: Training, tuned: Tuned) -> Callable[..., np.ndarray]:
    """A function from a recording and some times to probabilities (times, classes)."""
    windows, labels, _ = training.windows(tuned.window, _FINAL_ROWS)
    model = make_pipeline(rival.transform(), rival.classifier(tuned.setting)).fit(windows, labels)
    scaler, offsets = training.scaler, tuned.balance * np.log(np.bincount(labels))

    def proba(recording: np.ndarray, times: np.ndarray) -> np.ndarray:
        windows = _windows(recording, scaler, tuned.window)
        chunks = (windows[times[start:][:_CHUNK]] for start in range(0, len(times), _CHUNK))
        scores = by_class(np.concatenate(list(map(model.decision_function, chunks))))
        return softmax(tuned.inverse_temperature * scores - offsets, axis=1)

    return proba


def filled(recording: np.ndarray, scaler: StandardScaler) -> np.ndarray:
    """Scaled samples (time, channels), in which the last reading fills a gap."""
    return pd.DataFrame(scaler.transform(recording.T)).ffill().fillna(0).to_numpy(np.float32)


def _windows(recording: np.ndarray, scaler: StandardScaler, window: int) -> np.ndarray:
    """A view (time, channels, window). The first sample fills the past."""
    padded = np.pad(filled(recording, scaler), ((window - 1, 0), (0, 0)), "edge")
    return sliding_window_view(padded, window, axis=0)
