"""Fitting CausalRocket: one pass through time, with a ridge head solved at each checkpoint.

Series go through the device in chunks of one size, so most data sets share every compilation.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jetsc.models.rocket import ridge
from jetsc.models.rocket.features import Totals, advance, recency, views
from jetsc.models.rocket.kernels import Bank, draw_bank
from jetsc.models.rocket.network import RocketNetwork, soften
from jetsc.series.scores import HeldOut
from jetsc.series.splits import groups_in_class, withheld_share
from jetsc.series.times import period
from jetsc.training.model import Task
from jetsc.training.network import Examples, Variables

_CHUNK = 128
_SHARED_HORIZON = 1024  # Shorter series are padded to this, if that takes little memory.
_MOST_PADDED_VALUES = 2**24
_MOST_CHUNKS_SOLVED_TOGETHER = 20
_VARIANCE_FLOOR = 0.2  # Of the mean variance, so that nearly constant features stay small.
_TIE_BREAK = 1e-4  # Where all series look alike, rounding must not give away a series' class.
_LEAST_VARIANCE = 1e-4
_VIEW_WEIGHTS = (1.0, 1.0, 0.5)  # How much each view counts in the Gram matrix.


class _Scaling(NamedTuple):
    centre: Array
    mean: Array
    gain: Array


def fit_heads(
    network: RocketNetwork, task: Task, seed: int
) -> tuple[Variables, HeldOut, np.ndarray]:
    """The variables, and left-out scores with their rows: those whose class has another group."""
    shape, data, rng = task.shape, task.data, np.random.default_rng(seed)
    bank = draw_bank(network.groups, data, rng)
    order = np.argsort(rng.permutation(data.groups.max() + 1).argsort()[data.groups], kind="stable")
    data = data.take(order)
    scored = groups_in_class(data.codes, data.groups)[data.codes] > 1
    priors = np.bincount(data.codes) / len(data.codes)
    targets = np.eye(shape.classes, dtype=np.float32)[data.codes]

    can_validate = len(np.unique(data.codes[scored])) > 1
    penalty = None if can_validate else ridge.GUESSED_PENALTY

    group_size = len(data.x) / (data.groups.max() + 1)
    tie_break = _TIE_BREAK / shape.classes * rng.normal(size=targets.shape)
    heads, left_out = [], []
    for time, (sample, totals) in zip(
        network.times, _checkpoint_totals(network, bank, data), strict=True
    ):
        scaling = _fit_scaling(sample)
        weights, intercept, scores = _fit_head(totals, scaling, targets, data.groups, penalty)
        scores = scores + tie_break
        if can_validate:
            logits = ridge.fit_discriminant(scores[scored], data.codes[scored], priors, group_size)
        else:
            logits = ridge.guess_discriminant(scores[scored], time / shape.horizon)
        centre, mean, gain = jax.device_get(scaling)
        weights = gain[:, None] * (weights @ logits.weights.astype(np.float32))
        intercept = intercept @ logits.weights + logits.intercept - mean @ weights
        heads.append((centre, weights, intercept.astype(np.float32)))
        left_out.append(soften(logits.left_out).astype(np.float32))
        task.progress(1 / len(network.times))

    stacked = map(np.stack, zip(*heads, strict=True))
    params = bank._asdict() | dict(zip(("centres", "weights", "intercepts"), stacked, strict=True))
    times, lengths = network.times.astype(np.int64), data.lengths[scored]
    latest = period(times, np.minimum(times, lengths[:, None]))
    scores = np.take_along_axis(np.stack(left_out, axis=1), latest[..., None], axis=1)
    withheld = withheld_share(data.codes, data.groups)
    held_out = HeldOut(
        times, scores, data.codes[scored], lengths, data.groups[scored], withheld[scored]
    )
    return {"params": params}, held_out, order[scored]


def _checkpoint_totals(
    network: RocketNetwork, bank: Bank, data: Examples
) -> Iterator[tuple[Totals, list[Totals]]]:
    """At each checkpoint in turn, the totals of a sample of the series, and of each chunk."""
    cases, channels, horizon = data.x.shape
    rows = np.arange(-(-cases // _CHUNK) * _CHUNK).reshape(-1, _CHUNK) % cases
    count = len(rows)
    if count > 1 and data.groups.max() + 1 < cases:  # The first chunk is then no fair sample.
        rows = np.r_[[np.arange(_CHUNK) * cases // _CHUNK], rows]
    x = data.x.swapaxes(1, 2)
    if rows.size * channels * _SHARED_HORIZON <= _MOST_PADDED_VALUES:
        x = np.pad(x, ((0, 0), (0, max(0, _SHARED_HORIZON - horizon)), (0, 0)))
    bank, chunks = jax.device_put((bank, [(x[part], data.lengths[part]) for part in rows]))
    totals = [Totals.blank(_CHUNK, network.shares) for _ in chunks]
    for start, stop in itertools.pairwise([0, *network.times.tolist()]):
        totals = [
            _advance(bank, total, *chunk, start, stop, horizon)
            for total, chunk in zip(totals, chunks, strict=True)
        ]
        yield totals[0], totals[-count:]


def _fit_head(
    chunks: list[Totals],
    scaling: _Scaling,
    targets: np.ndarray,
    groups: np.ndarray,
    penalty: float | None,
) -> tuple[np.ndarray, ...]:
    """A head's weights and intercept, and its left-out scores (cases, classes).

    A large set is solved in parts whose heads are averaged, so cost stays linear in the number of
    series. A series' score comes from its own part, and from those that never saw its group.
    """
    count = -(-len(chunks) // _MOST_CHUNKS_SOLVED_TOGETHER)
    parts = []
    for numbers in np.array_split(np.arange(len(chunks)), count):
        rows = np.arange(numbers[0] * _CHUNK, min((numbers[-1] + 1) * _CHUNK, len(targets)))
        own = [_scaled(chunks[number], scaling) for number in numbers]
        gram = _gram(own)[: len(rows), : len(rows)]
        penalty = penalty or ridge.best_penalty(gram, targets[rows], groups[rows])
        fit = ridge.solve_ridge(gram, targets[rows], groups[rows], penalty)
        dual = np.zeros((len(own) * _CHUNK, targets.shape[1]), np.float32)
        dual[: len(rows)] = fit.dual
        weights = sum(
            d.T @ np.asarray(f) for f, d in zip(own, np.split(dual, len(own)), strict=True)
        )
        parts.append((rows, numbers, fit, np.transpose(weights)))

    weights = np.sum([weights for *_, weights in parts], axis=0)
    intercept = np.sum([fit.intercept for _, _, fit, _ in parts], axis=0)
    if count == 1:
        return weights, intercept, fit.left_out
    scores = np.empty(targets.shape)
    for rows, numbers, fit, _ in parts:
        features = np.concatenate([_scaled(chunks[n], scaling) for n in numbers])[: len(rows)]
        total, voters = features @ weights + intercept + fit.left_out, np.full(len(rows), count + 1)
        for others, _, other_fit, other_weights in parts:
            saw = np.isin(groups[rows], groups[others[[0, -1]]]) | (others is rows)
            total[saw] -= features[saw] @ other_weights + other_fit.intercept
            voters -= saw
        scores[rows] = total / voters[:, None]
    return weights / count, intercept / count, scores


def _gram(chunks: list[Array]) -> np.ndarray:
    """All rows' inner products. Symmetry halves the work."""
    pairs = itertools.combinations_with_replacement(range(len(chunks)), 2)
    tiles = jax.device_get({(i, j): _products(chunks[i], chunks[j]) for i, j in pairs})
    numbers = range(len(chunks))
    return np.block([[tiles[i, j] if i <= j else tiles[j, i].T for j in numbers] for i in numbers])


@jax.jit
def _products(left: Array, right: Array) -> Array:
    return jnp.matmul(left, right.T, precision="highest")


@functools.partial(jax.jit, donate_argnames="totals")
def _advance(
    bank: Bank,
    totals: Totals,
    x: Array,
    lengths: Array,
    start: Array,
    stop: Array,
    horizon: Array,
) -> Totals:
    with jax.default_matmul_precision("highest"):
        return advance(bank, totals, x, lengths, start, stop, recency(stop, horizon))


@jax.jit
def _fit_scaling(totals: Totals) -> _Scaling:
    """Scaling that gives feature vectors a mean square norm near 1."""
    shares = totals.shares()
    centre = shares.mean(axis=0)
    features = views(shares, centre)
    variance = features.var(axis=0).reshape(len(_VIEW_WEIGHTS), -1)
    variance += _VARIANCE_FLOOR * variance.mean(axis=1, keepdims=True) + _LEAST_VARIANCE
    gain = jnp.sqrt(jnp.array(_VIEW_WEIGHTS, jnp.float32)[:, None] / (variance * variance.size))
    return _Scaling(centre, features.mean(axis=0), gain.ravel())


@jax.jit
def _scaled(totals: Totals, scaling: _Scaling) -> Array:
    features = views(totals.shares(), scaling.centre)
    return (features - scaling.mean[None]) * scaling.gain[None]
