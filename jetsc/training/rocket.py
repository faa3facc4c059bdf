"""Fitting CausalRocket: one pass through time, with a ridge head solved at each checkpoint."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jetsc.models import rocket
from jetsc.models.base import Examples, Shape
from jetsc.stopping import HeldOut
from jetsc.training.ridge import best_penalty, fit_discriminant, solve_ridge
from jetsc.training.scoring import Trained

_CHUNK = 64
_ROW_STEP = 128
_MOST_SOLVED_TOGETHER = 2560
_VARIANCE_FLOOR = 0.2  # Of the mean variance, so that nearly constant features stay small.
_VIEW_WEIGHTS = (1.0, 1.0, 0.5)


def fit_rocket(
    model: rocket.CausalRocket,
    shape: Shape,
    data: Examples,
    seed: int,
    progress: Callable[[float], object],
) -> Trained:
    """The held-out scores are leave-one-out, for every series whose class has another."""
    network, rng = model.network(shape), np.random.default_rng(seed)
    bank = rocket.draw_bank(network.groups, data, rng)
    order = rng.permutation(len(data.x))
    data = data.take(order)
    scored = np.bincount(data.codes)[data.codes] > 1
    priors = np.bincount(data.codes) / len(data.codes)
    targets = np.eye(shape.classes, dtype=np.float32)[data.codes]

    heads, left_out = [], []
    for shares in _checkpoint_shares(network, bank, data):
        centre, weights, intercept, scores = _fit_head(shares, targets, data.codes)
        logits = fit_discriminant(scores[scored], data.codes[scored], priors)
        head = (centre, weights @ logits.weights, intercept @ logits.weights + logits.intercept)
        heads.append([np.asarray(part, np.float32) for part in head])
        left_out.append(logits.left_out.astype(np.float32))
        if RAW is not None:
            RAW.append((weights, intercept))
        progress(1 / len(network.times))

    names = ("centres", "weights", "intercepts")
    params = bank._asdict() | dict(zip(names, map(np.stack, zip(*heads, strict=True)), strict=True))
    times, lengths = network.times.astype(np.int64), data.lengths[scored]
    latest = np.searchsorted(times, np.minimum(times, lengths[:, None]), side="right") - 1
    scores = np.take_along_axis(np.stack(left_out, axis=1), latest[..., None], axis=1)
    held_out = HeldOut(times, scores, data.codes[scored], lengths)
    return Trained(model, {"params": params}, held_out, order[scored])


RAW = None


def _checkpoint_shares(
    network: rocket.RocketNetwork, bank: rocket.Bank, data: Examples
) -> Iterator[np.ndarray]:
    """Every series' shares at each checkpoint in turn; a series that has ended keeps its last.

    Series go in chunks, padded in time to a power of four, so most sets share one compilation.
    """
    cases, _, horizon = data.x.shape
    room = 4 ** int(np.ceil(np.log2(max(horizon, 1024)) / 2))
    room = room if cases * room * data.x.shape[1] < 2**24 else horizon
    rows = np.arange(-(-cases // _CHUNK) * _CHUNK).reshape(-1, _CHUNK) % cases
    x = np.pad(data.x.swapaxes(1, 2), ((0, 0), (0, room - horizon), (0, 0)))
    bank, chunks = jax.device_put((bank, [(x[part], data.lengths[part]) for part in rows]))
    widths = (network.shares, network.shares, 1, 1)
    totals = [rocket.Totals(*(np.zeros((_CHUNK, n), np.float32) for n in widths))] * len(chunks)  # type: ignore[arg-type]
    for start, stop in zip(np.r_[0, network.times[:-1]], network.times, strict=True):
        results = [
            _advance(bank, total, *chunk, int(start), int(stop), horizon)
            for total, chunk in zip(totals, chunks, strict=True)
        ]
        totals = [total for total, _ in results]
        yield np.concatenate([shares for _, shares in results])[:cases]


@jax.jit
def _advance(
    bank: rocket.Bank, totals: rocket.Totals, x: Array, lengths: Array, *leg: Any
) -> tuple[rocket.Totals, Array]:
    start, stop, horizon = leg
    with jax.default_matmul_precision("highest"):
        weight = rocket.recency(stop, horizon)
        totals = rocket.advance(bank, totals, x, lengths, start, stop, weight)
    return totals, totals.shares()


def _fit_head(shares: np.ndarray, targets: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, ...]:
    """A head's centre, weights and intercept, and its leave-one-out scores (cases, classes).

    A large set is dealt into stratified parts whose heads are averaged, so cost stays linear in
    the number of series. Only a series' own part ever saw it, so its score is still exact.
    """
    count = -(-len(shares) // _MOST_SOLVED_TOGETHER)
    by_class = np.argsort(codes, kind="stable")
    parts = [np.sort(by_class[part::count]) for part in range(count)]
    centre = shares.mean(axis=0)
    room = -(-len(parts[0]) // _ROW_STEP) * _ROW_STEP
    weights, intercept, scores, penalty = 0.0, 0.0, np.zeros(targets.shape), None
    for rows in parts:
        features, gram, scale = _standardise(shares[np.resize(rows, room)], centre, len(rows))
        features, gram = np.asarray(features), np.asarray(gram)[: len(rows), : len(rows)]
        penalty = penalty or best_penalty(gram, targets[rows])
        ridge = solve_ridge(gram, targets[rows], penalty)
        own = features[: len(rows)].T @ ridge.dual.astype(np.float32)
        mean, gain = np.asarray(scale)
        own *= gain[:, None]
        offset = ridge.intercept - mean @ own
        predicted = (
            np.zeros(targets.shape) if count == 1 else _predict(shares, centre, own) + offset
        )
        predicted = np.array(predicted)
        predicted[rows] = ridge.left_out
        weights, intercept, scores = weights + own, intercept + offset, scores + predicted
    return centre, np.divide(weights, count), np.divide(intercept, count), scores / count


@jax.jit
def _standardise(shares: Array, centre: Array, cases: Array) -> tuple[Array, Array, Array]:
    """Scaled features, their Gram matrix, and the means and gains. Rows past `cases` are padding."""
    with jax.default_matmul_precision("highest"):
        features = rocket.views(shares, centre)
        average = (jnp.arange(len(features)) < cases) / cases.astype(jnp.float32)
        mean = average @ features
        features = features - mean[None]
        variance = (average @ jnp.square(features)).reshape(len(_VIEW_WEIGHTS), -1)
        variance += _VARIANCE_FLOOR * variance.mean(axis=1, keepdims=True) + 1e-6
        gain = jnp.sqrt(jnp.array(_VIEW_WEIGHTS)[:, None] / (variance * variance.size)).ravel()
        features = features * gain[None]
        return features, features @ features.T, jnp.stack([mean, gain])


@jax.jit
def _predict(shares: Array, centre: Array, weights: Array) -> Array:
    return jnp.matmul(rocket.views(shares, centre), weights, precision="highest")
