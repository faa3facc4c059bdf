"""A monitor's head: ridge scores and a discriminant, with a spare head for each held-out fold.

There are many more rows than features, so the ridge is solved over features, not over cases.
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

MIXES = 336

_MOST_MIXED = 5  # Measures to a mix.
_PENALTIES = np.logspace(-1, -4, 4)  # For families of features with a mean square norm near 1.
_VARIANCE_FLOOR, _LEAST_VARIANCE = 0.2, 1e-6  # The first is a share of the family's mean variance.
_BALANCE = 0.5  # A class's weight in the ridge is its share of the samples to this power.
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
    profiles: np.ndarray  # (classes, measures) a class's mean, over the variance within classes
    final: dict[str, np.ndarray]
    by_fold: list[dict[str, np.ndarray]]  # each fitted without that fold
    calibration: Calibration
    precision: float  # the held-out average precision, as a mean over the classes of event


def fit_heads(rows: Rows, priors: np.ndarray, rest: int, rng: np.random.Generator) -> Heads:
    """`priors` (classes,) are the classes' shares of all samples, which `rows` need not follow."""
    mixes = _draw_mixes(rows.features.measures, rng)
    measures, mixed = mixes.apply(rows.features.measures)
    families = {"shares": rows.features.ppv, "measures": measures, "mixes": mixed}
    mean = np.concatenate([family.mean(axis=0) for family in families.values()])
    gain = np.concatenate([_gain(family) for family in families.values()])
    design = np.concatenate([*families.values(), np.full_like(mixed[:, :1], _INTERCEPT)], axis=1)
    design[:, :-1] -= mean
    design[:, :-1] *= gain

    rarity = 1 / np.maximum(np.bincount(rows.codes, minlength=len(priors)), 1)
    weights = (priors**_BALANCE * rarity)[rows.codes]
    *by_fold, final, scores = _ridges(design, rows, weights / weights.sum(), len(priors))
    held = rows.folds >= 0
    codes, groups = rows.codes[held], rows.groups[held]
    logits = fit_discriminant(scores[held], codes, priors, len(codes) / len(np.unique(groups)))

    def head(ridge: np.ndarray) -> dict[str, np.ndarray]:
        ridge = ridge @ logits.weights
        weights = gain[:, None] * ridge[:-1]
        ends = np.cumsum([family.shape[1] for family in families.values()])
        parts = dict(zip(families, np.split(weights, ends[:-1]), strict=True))
        parts["intercept"] = _INTERCEPT * ridge[-1] + logits.intercept - mean @ weights
        return {name: part.astype(np.float32) for name, part in parts.items()}

    calibration, proba, codes = _calibrate(soften(logits.left_out), codes, groups, priors, rng)
    events = np.setdiff1d(codes, [rest])
    precision = sum(average_precision(codes == code, proba[:, code]) for code in events)
    return Heads(
        mixes,
        _profiles(measures, rows.codes),
        head(final),
        list(map(head, by_fold)),
        calibration,
        precision / max(len(events), 1),
    )


def _draw_mixes(measures: np.ndarray, rng: np.random.Generator) -> Mixes:
    """Each ramp is centred on a random row's output, and is a standard deviation wide."""
    shape, centre = (measures.shape[1], MIXES), measures.mean(axis=0)
    used = rng.random(shape).argsort(axis=0) < rng.integers(1, _MOST_MIXED + 1, MIXES)
    mixing = used * rng.normal(size=shape) * _gain(measures)[:, None]
    outputs = (measures - centre) @ mixing.astype(np.float32)
    widths = np.sqrt(outputs.var(axis=0) + _LEAST_VARIANCE)
    biases = outputs[rng.integers(len(outputs), size=MIXES), np.arange(MIXES)] / widths
    mixing = (mixing / widths).astype(np.float32)
    return Mixes(measures.min(axis=0), measures.max(axis=0), centre, mixing, biases)


def _profiles(measures: np.ndarray, codes: np.ndarray) -> np.ndarray:
    means = np.stack([measures[codes == code].mean(axis=0) for code in range(codes.max() + 1)])
    return means / ((measures - means[codes]).var(axis=0) + _LEAST_VARIANCE)


def _gain(family: np.ndarray) -> np.ndarray:
    variance = family.var(axis=0)
    variance += _VARIANCE_FLOOR * variance.mean() + _LEAST_VARIANCE
    return 1 / np.sqrt(variance * len(variance))


def _ridges(design: np.ndarray, rows: Rows, weights: np.ndarray, classes: int) -> list[np.ndarray]:
    """Weights (features, classes) without each fold, then with all; and the held-out scores.

    The penalty falls until the held-out error rises.
    """
    root, targets = np.sqrt(weights, dtype=np.float32)[:, None], np.eye(classes)[rows.codes]
    members = [rows.folds == fold for fold in range(-1, rows.fold_count)]
    sums = []
    for member in members:
        own = design[member]
        own *= root[member]
        sums.append((own.T @ own, own.T @ (root * targets)[member].astype(np.float32)))
    gram, moments = (sum(parts) for parts in zip(*sums, strict=True))

    def solve(gram: Any, moments: Any, penalty: float) -> np.ndarray:
        system = gram.astype(np.float64)
        system[np.diag_indices_from(system)] += penalty
        factor = linalg.cho_factor(system.T, overwrite_a=True, check_finite=False)
        return linalg.cho_solve(factor, moments, check_finite=False)

    least = np.inf
    for penalty in _PENALTIES:
        ridges = [solve(gram - own[0], moments - own[1], penalty) for own in sums[1:]]
        scores = targets.copy()
        for member, ridge in zip(members[1:], ridges, strict=True):
            scores[member] = (design @ ridge.astype(np.float32))[member]
        if (error := weights @ np.square(scores - targets).sum(axis=1)) >= least:
            break
        least, best = error, (penalty, ridges, scores)
    return [*best[1], solve(gram, moments, best[0]), best[2]]


def _calibrate(
    logits: np.ndarray,
    codes: np.ndarray,
    groups: np.ndarray,
    priors: np.ndarray,
    rng: np.random.Generator,
) -> tuple[Calibration, np.ndarray, np.ndarray]:
    """One temperature, from held-out rows drawn again in the classes' true proportions.

    Also returns those rows' probabilities (rows, classes) and codes.
    """
    chances = priors[codes].astype(float) / np.bincount(codes)[codes]
    drawn = rng.choice(len(codes), len(codes), p=chances / chances.sum())
    ones, scores = np.ones(len(drawn), np.int64), logits[drawn, None].astype(np.float32)
    held = HeldOut(ones[:1], scores, codes[drawn], ones, groups[drawn], np.zeros(len(drawn)))
    calibration, held = fit_calibration(held, priors)
    return calibration, held.scores[:, 0], held.codes
