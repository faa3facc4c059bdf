"""A monitor's classifier head: ridge regression, then a linear discriminant on its scores.

A head is also fitted without each cross-validation fold. There are many more rows than features,
so the ridge is solved in its primal form.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from jetsc.metrics import average_precision
from jetsc.models.rocket.discriminant import fit_discriminant
from jetsc.models.rocket.network import soften
from jetsc.monitoring.network import Features, Mixes
from jetsc.monitoring.normal import Views
from jetsc.series.scores import HeldOut
from jetsc.stopping.calibration import Calibration, fit_calibration

_MIXES = 336  # The number of random features.
_MAX_MIXED = 5  # Each is a sum of up to so many statistics.
_PENALTIES = np.logspace(-1, -4, 4)  # Each family of features has a mean square norm near 1.
_VARIANCE_FLOOR, _MIN_VARIANCE = 0.2, 1e-6  # The first is a fraction of a family's mean variance.
_BALANCE = 0.5  # A class's weight in the ridge is its prior to this power.
_INTERCEPT = 3.0  # A constant feature this large is hardly penalised.


class Rows(NamedTuple):
    """Labelled samples to fit to."""

    features: Features
    views: Views
    codes: np.ndarray
    groups: np.ndarray
    folds: np.ndarray  # -1 for a row that always trains
    fold_count: int


class Heads(NamedTuple):
    mixes: Mixes
    profiles: np.ndarray  # (classes, statistics) each class's mean, over the within-class variance
    final: dict[str, np.ndarray]
    by_fold: list[dict[str, np.ndarray]]  # each fitted without that fold
    calibration: Calibration
    precision: float  # the held-out average precision, as a mean over the event classes


def fit_heads(rows: Rows, priors: np.ndarray, rest: int, rng: np.random.Generator) -> Heads:
    """Fit and calibrate the heads. `rows` need not be in the proportions `priors` (classes,)."""
    mixes = _draw_mixes(rows.features.statistics, rng)
    statistics, mixed = mixes.apply(rows.features.statistics)
    families = {"shares": rows.features.ppv, "measures": statistics, "mixes": mixed}
    mean = np.concatenate([family.mean(axis=0) for family in families.values()])
    inverse_scale = np.concatenate([_inverse_scale(family) for family in families.values()])
    design = np.concatenate([*families.values(), np.full_like(mixed[:, :1], _INTERCEPT)], axis=1)
    design[:, :-1] -= mean
    design[:, :-1] *= inverse_scale

    rarity = 1 / np.maximum(np.bincount(rows.codes, minlength=len(priors)), 1)
    weights = (priors**_BALANCE * rarity)[rows.codes]
    *by_fold, final, scores = _ridges(design, rows, weights / weights.sum(), len(priors))
    held = rows.folds >= 0
    codes, groups = rows.codes[held], rows.groups[held]
    logits = fit_discriminant(scores[held], codes, priors, len(codes) / len(np.unique(groups)))

    def head(ridge: np.ndarray) -> dict[str, np.ndarray]:
        ridge = ridge @ logits.weights
        weights = inverse_scale[:, None] * ridge[:-1]
        ends = np.cumsum([family.shape[1] for family in families.values()])
        parts = dict(zip(families, np.split(weights, ends[:-1]), strict=True))
        parts["intercept"] = _INTERCEPT * ridge[-1] + logits.intercept - mean @ weights
        return {name: part.astype(np.float32) for name, part in parts.items()}

    calibration, proba, codes = _calibrate(soften(logits.left_out), codes, groups, priors, rng)
    events = np.setdiff1d(codes, [rest])
    total = sum(average_precision(codes == code, proba[:, code]) for code in events)
    profiles, precision = _profiles(statistics, rows.codes), total / max(len(events), 1)
    return Heads(mixes, profiles, head(final), list(map(head, by_fold)), calibration, precision)


def _draw_mixes(statistics: np.ndarray, rng: np.random.Generator) -> Mixes:
    """Draw random features. Each is centred on a random row, and clipped a deviation from it."""
    shape, centre = (statistics.shape[1], _MIXES), statistics.mean(axis=0)
    used = rng.random(shape).argsort(axis=0) < rng.integers(1, _MAX_MIXED + 1, _MIXES)
    mixing = used * rng.normal(size=shape) * _inverse_scale(statistics)[:, None]
    outputs = (statistics - centre) @ mixing.astype(np.float32)
    widths = np.sqrt(outputs.var(axis=0) + _MIN_VARIANCE)
    biases = outputs[rng.integers(len(outputs), size=_MIXES), np.arange(_MIXES)] / widths
    mixing = (mixing / widths).astype(np.float32)
    return Mixes(statistics.min(axis=0), statistics.max(axis=0), centre, mixing, biases)


def _profiles(statistics: np.ndarray, codes: np.ndarray) -> np.ndarray:
    means = np.stack([statistics[codes == code].mean(axis=0) for code in range(codes.max() + 1)])
    return means / ((statistics - means[codes]).var(axis=0) + _MIN_VARIANCE)


def _inverse_scale(family: np.ndarray) -> np.ndarray:
    variance = family.var(axis=0)
    variance += _VARIANCE_FLOOR * variance.mean() + _MIN_VARIANCE
    return 1 / np.sqrt(variance * len(variance))


def _ridges(design: np.ndarray, rows: Rows, weights: np.ndarray, classes: int) -> list[np.ndarray]:
    """Give the weights (features, classes) without each fold, then with all, then held-out scores.

    The penalty is lowered until the held-out error rises.
    """
    root, targets = np.sqrt(weights, dtype=np.float32)[:, None], np.eye(classes)[rows.codes]
    members = [rows.folds == fold for fold in range(-1, rows.fold_count)]
    sums = []
    for member in members:
        block = design[member]
        block *= root[member]
        sums.append((block.T @ block, block.T @ (root * targets)[member].astype(np.float32)))
    gram, moments = (sum(parts) for parts in zip(*sums, strict=True))

    def solve(gram: Any, moments: Any, penalty: float) -> np.ndarray:
        system = gram.astype(np.float64)
        system[np.diag_indices_from(system)] += penalty
        factor = linalg.cho_factor(system.T, overwrite_a=True, check_finite=False)
        return linalg.cho_solve(factor, moments, check_finite=False)

    best_error = np.inf
    for penalty in _PENALTIES:
        ridges = [solve(gram - fold[0], moments - fold[1], penalty) for fold in sums[1:]]
        scores = targets.copy()
        for member, ridge in zip(members[1:], ridges, strict=True):
            scores[member] = (design @ ridge.astype(np.float32))[member]
        if (error := weights @ np.square(scores - targets).sum(axis=1)) >= best_error:
            break
        best_error, best = error, (penalty, ridges, scores)
    return [*best[1], solve(gram, moments, best[0]), best[2]]


def _calibrate(
    logits: np.ndarray,
    codes: np.ndarray,
    groups: np.ndarray,
    priors: np.ndarray,
    rng: np.random.Generator,
) -> tuple[Calibration, np.ndarray, np.ndarray]:
    """Fit one temperature to held-out rows, resampled in the classes' true proportions.

    Also returns those rows' probabilities (rows, classes) and codes.
    """
    chances = priors[codes].astype(float) / np.bincount(codes)[codes]
    drawn = rng.choice(len(codes), len(codes), p=chances / chances.sum())
    ones, scores = np.ones(len(drawn), np.int64), logits[drawn, None].astype(np.float32)
    held = HeldOut(ones[:1], scores, codes[drawn], ones, groups[drawn], np.zeros(len(drawn)))
    calibration, held = fit_calibration(held, priors)
    return calibration, held.scores[:, 0], held.codes
