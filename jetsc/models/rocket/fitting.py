"""Fitting CausalRocket's heads: a ridge regression and a discriminant at each checkpoint.

The training series are divided into parts (`parts.py`), and each part takes one pass through time.
Its features, Gram matrices and solves stay on the device. Only the ridge's weights and its
leave-one-out scores come back to the host, where the discriminants are fitted.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jetsc.models.rocket import ridge
from jetsc.models.rocket.chunks import chunk_size, totals_at_checkpoints
from jetsc.models.rocket.discriminant import fit_discriminant, guess_discriminant
from jetsc.models.rocket.kernels import Bank, draw_bank
from jetsc.models.rocket.network import RocketNetwork, soften
from jetsc.models.rocket.parts import Part, divide, part_size
from jetsc.models.rocket.ridge import Cases
from jetsc.models.rocket.scaling import HALVES, Scaling, fit_scaling, join_halves, scaled_features
from jetsc.series.scores import HeldOut
from jetsc.series.splits import groups_in_class, training_folds, withheld_fraction
from jetsc.series.times import period
from jetsc.training.network import Examples, Variables
from jetsc.training.padding import pad_to

_SCALING_ROWS = 128  # The series from which the features' means and variances are estimated.
# With at least this many groups per series, grouping is ignored in that sample.
_UNGROUPED_RATIO = 0.9
# Leave-one-out scores are kept for about this many series at most, and at least 20 of a class.
_MAX_HELD_OUT, _MIN_PER_CLASS = 20_000, 20
_EARLY = 0.25  # A head reads only half of the features while `time * channels < _EARLY * horizon`.
# Noise of this size is added to the leave-one-out scores. If all series look alike, rounding errors
# could otherwise reveal a series' class.
_TIE_BREAK = 5e-3
# Indices in PENALTIES: where the search starts, and the choice if nothing can be left out.
_FIRST_PENALTY, _GUESSED_PENALTY = 3, 4


class _Head(NamedTuple):
    """The ridge regression at one checkpoint. Its axis of classes is padded."""

    weights: list[Any]  # An array (classes, features / 2) for each half that it reads.
    intercept: Any


def fit_heads(
    network: RocketNetwork, data: Examples, seed: int, progress: Callable[[float], object]
) -> tuple[Variables, HeldOut, np.ndarray]:
    """Draw the kernels, and fit a head at each checkpoint.

    Returns the network's variables, the leave-one-out logits, and the rows of `data` that those are
    for.
    """
    rng, classes = np.random.default_rng(seed), network.shape.classes
    bank = draw_bank(network.groups, data, rng, gated=network.gated)
    held = _held_rows(data, seed, rng)
    fitter = _Fitter(network, data, bank, can_validate=len(np.unique(data.codes[held])) > 1)
    heads, scores = fitter.fit_parts(held, progress)
    scores += _TIE_BREAK / classes * rng.normal(size=scores.shape[1:])[None]

    by_time = [fitter.with_discriminant(n, heads[n], scores[n], held) for n in range(len(heads))]
    *stacked, left_out = map(np.stack, zip(*by_time, strict=True))
    params = dict(zip(("centres", "weights", "intercepts"), stacked, strict=True))
    times, lengths = network.times.astype(np.int64), data.lengths[held]
    latest = period(times, np.minimum(times, lengths[:, None]))
    logits = left_out[latest, np.arange(len(held))[:, None]]
    withheld = withheld_fraction(data.codes, data.groups)[held]
    held_out = HeldOut(times, logits, data.codes[held], lengths, data.groups[held], withheld)
    return {"params": bank.parameters() | params}, held_out, held


def _held_rows(data: Examples, seed: int, rng: np.random.Generator) -> np.ndarray:
    """The rows to keep leave-one-out scores for: those whose class has more than one group.

    Of a very large set, a sample is kept. It has some of every class, and all the rows that a
    gradient model holds out, so that an ensemble's members have rows in common.
    """
    rows = np.flatnonzero(groups_in_class(data.codes, data.groups)[data.codes] > 1)
    shuffled = rng.permutation(rows)
    if len(rows) <= _MAX_HELD_OUT:
        return rows
    codes = data.codes[shuffled]
    by_class = [shuffled[codes == code][:_MIN_PER_CLASS] for code in np.unique(codes)]
    by_networks = np.intersect1d(rows, training_folds(data.codes, seed, data.groups)[0].held_out)
    return np.unique(np.concatenate([shuffled[:_MAX_HELD_OUT], by_networks, *by_class]))


class _Fitter:
    """The fit of one seed. The first part sets each checkpoint's scaling and penalty for all."""

    def __init__(
        self, network: RocketNetwork, data: Examples, bank: Bank, can_validate: bool
    ) -> None:
        self.network, self.data, self.can_validate = network, data, can_validate
        self.bank, self.halves = jax.device_put((bank, list(np.arange(HALVES, dtype=np.int32))))
        (self.device,) = self.bank.lags.devices()
        self.chunk = chunk_size(network, self.device)
        self.scalings: list[list[Scaling]] = []
        self.penalties: list[Array] = []

    def fit_parts(
        self, held: np.ndarray, progress: Callable[[float], object]
    ) -> tuple[list[_Head], np.ndarray]:
        """Return the mean of the parts' heads, and left-out scores (checkpoints, held, classes).

        A series' score is the mean of its leave-one-group-out score in its own part, and the scores
        from the parts that never saw its group. The sum of those is computed as the sum over all
        parts, less the parts that did see the group.
        """
        data, times, classes = self.data, len(self.network.times), self.network.shape.classes
        scores: np.ndarray = np.zeros((times, len(held), classes), np.float32)
        scoring_parts, total, count = np.ones(len(held)), None, 0
        for part in divide(data.codes, data.groups, self.chunk):
            _, in_part, in_held = np.intersect1d(part.rows, held, return_indices=True)
            is_alone = len(part.rows) == len(data.x)
            heads: list[_Head] = []
            for head, fitted, left_out in self._solve(part):
                left_out = _without_bias(left_out[in_part, :classes], part.target_shift[in_part])
                in_sample = 0 if is_alone else fitted[in_part, :classes]
                scores[len(heads), in_held] += left_out - in_sample
                heads.append(head)
                progress(len(part.rows) / len(data.x) / times)
            has_seen = np.isin(data.groups[held], data.groups[part.rows])
            elsewhere = np.setdiff1d(np.flatnonzero(has_seen), in_held)
            scores[:, elsewhere] -= self._score_rows(held[elsewhere], heads)
            total = jax.tree.map(np.add, total, heads) if total else heads
            scoring_parts, count = scoring_parts + ~has_seen, count + 1
        assert total
        if count > 1:
            scores += self._score_rows(held, total)
        mean_heads = jax.tree.map(lambda values: values / count, total)
        return mean_heads, scores / scoring_parts[:, None].astype(np.float32)

    def with_discriminant(
        self, number: int, head: _Head, scores: np.ndarray, held: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Fit checkpoint `number`'s discriminant, and fold it and the scaling into the ridge.

        Returns the head's centre, weights and intercept, and the held rows' leave-one-out logits.
        """
        (_, horizon, classes), codes = self.network.shape, self.data.codes
        if self.can_validate:
            priors = np.bincount(codes) / len(codes)
            group_size = len(codes) / (self.data.groups.max() + 1)
            discriminant = fit_discriminant(scores.astype(float), codes[held], priors, group_size)
        else:
            discriminant = guess_discriminant(scores, self.network.times[number] / horizon)
        scalings = jax.device_get(self.scalings[number])
        centre, mean, gain = (join_halves(list(halves)) for halves in zip(*scalings, strict=True))
        by_ridge = join_halves([half[:classes] for half in head.weights])
        weights = gain[:, None] * (by_ridge.T @ np.float32(discriminant.weights))
        intercept = head.intercept[:classes] @ discriminant.weights + discriminant.intercept
        intercept = intercept - mean @ weights
        left_out = soften(discriminant.left_out)
        return centre, weights, intercept.astype(np.float32), left_out.astype(np.float32)

    def _solve(self, part: Part) -> Iterator[tuple[_Head, np.ndarray, np.ndarray]]:
        """Yield each checkpoint's head, fitted scores and leave-one-out scores, in NumPy.

        A CPU factorises on only one core, so a second thread solves each checkpoint while this one
        computes the features of the next.
        """
        size = len(part.cases.targets)
        cases, picked, picked_cases, blank = jax.device_put(
            (part.cases, part.picked, part.picked_cases, np.zeros((size, size), np.float32))
        )
        start = jax.device_put(np.int32(_FIRST_PENALTY if self.can_validate else _GUESSED_PENALTY))
        with ThreadPoolExecutor(1) as solver:
            solving = []
            if not self.penalties:  # Compile the solves while the first features are computed.
                solver.submit(
                    copy_context().run, self._compile, blank, picked, start, cases, picked_cases
                )
            for number, halves in enumerate(self._features(part.rows)):
                products, panels, weight = blank, [], jax.device_put(np.float32(1 / len(halves)))
                for chunks in halves:
                    chunks += chunks[:1] * (size // self.chunk - len(chunks))
                    half_panels, products = ridge.inner_products(chunks, weight, products)
                    panels.append(half_panels)
                if number == len(self.penalties):
                    penalty = self.penalties[-1] if number else start
                    if self.can_validate:
                        small = ridge.submatrix(products, picked)
                        penalty = ridge.next_penalty(small, penalty, picked_cases)
                    self.penalties.append(penalty)
                work = panels, products, self.penalties[number], cases
                solving.append(solver.submit(copy_context().run, partial(self._ridge, *work)))
                if number:
                    yield solving.pop(0).result()
            yield solving.pop().result()

    def _compile(
        self, products: Array, picked: Array, penalty: Array, cases: Cases, picked_cases: Cases
    ) -> None:
        with jax.default_device(self.device):
            ridge.next_penalty(ridge.submatrix(products, picked), penalty, picked_cases)
            ridge.solve.lower(products, penalty, cases).compile()

    def _ridge(self, panels: list[Any], *system: Any) -> tuple[_Head, np.ndarray, np.ndarray]:
        with jax.default_device(self.device):
            fit = ridge.solve(*system)
            weights = [ridge.primal_weights(half, fit.dual) for half in panels]
        weights, intercept, fitted, left_out = jax.device_get(
            (weights, fit.intercept, fit.fitted, fit.left_out)
        )
        return _Head([half / len(weights) for half in weights], intercept), fitted, left_out

    def _features(self, rows: np.ndarray) -> Iterator[list[list[Array]]]:
        """Yield the scaled features of `rows` at each checkpoint, as chunks for each half."""
        network, chunks = self.network, -(-len(rows) // self.chunk)
        sample, row_weights = slice(0), None
        if not self.scalings:
            rows, sample, row_weights = self._with_scaling_rows(rows)
        each = totals_at_checkpoints(network, self.bank, self.data, rows, self.chunk)
        for number, totals in enumerate(each):
            channels, horizon, _ = network.shape
            is_early = network.times[number] * channels < _EARLY * horizon
            halves = self.halves[: 1 if is_early else HALVES]
            if number == len(self.scalings):
                self.scalings.append([fit_scaling(totals[sample], row_weights, h) for h in halves])
            yield [
                [scaled_features(chunk, scaling, half) for chunk in totals[:chunks]]
                for scaling, half in zip(self.scalings[number], halves, strict=True)
            ]

    def _with_scaling_rows(self, rows: np.ndarray) -> tuple[np.ndarray, slice, Array]:
        """Choose the sample that the scaling is fitted to, adding it to `rows` if need be.

        Returns the new rows, the slice of their chunks that holds the sample, and the weight of
        each row in those chunks.
        """
        cases, count, first = len(self.data.x), min(len(rows), _SCALING_ROWS), 0
        if cases > count and self.data.groups.max() + 1 < _UNGROUPED_RATIO * cases:
            # A part lists one group after another, so its first rows are not a fair sample.
            first = -(-len(rows) // self.chunk)
            sample = np.random.default_rng(0).permutation(cases)[:count]
            rows = np.r_[np.resize(rows, first * self.chunk), sample]
        chunks = -(-_SCALING_ROWS // self.chunk)
        rows = np.resize(rows, max(len(rows), (first + chunks) * self.chunk))
        row_weights = pad_to(np.full(count, 1 / count, np.float32), (chunks * self.chunk,))
        return rows, slice(first, first + chunks), jax.device_put(row_weights)

    def _score_rows(self, rows: np.ndarray, heads: list[_Head]) -> np.ndarray:
        """The scores (checkpoints, rows, classes) that `heads` give to `rows`."""
        classes, most = self.network.shape.classes, part_size(len(self.data.x))
        scores = np.zeros((len(heads), len(rows), classes), np.float32)
        for start in range(0, len(rows), most):
            batch = rows[start : start + most]
            for number, halves in enumerate(self._features(batch)):
                head = jax.device_put(heads[number])
                chunks = jax.device_get(
                    [_ridge_scores(list(c), head) for c in zip(*halves, strict=True)]
                )
                scores[number, start : start + most] = np.vstack(chunks)[: len(batch), :classes]
        return scores


def _without_bias(left_out: np.ndarray, target_shift: np.ndarray) -> np.ndarray:
    """Correct leave-one-out scores for the shift in the mean target that leaving out causes.

    A score includes the other rows' mean target, times the sum of its weights on them. That mean is
    low for the case's own class, which would make weak scores worse than chance.
    """
    return left_out + left_out.sum(axis=1, keepdims=True) * target_shift


@jax.jit
def _ridge_scores(halves: list[Array], head: _Head) -> Array:
    pairs = zip(halves, head.weights, strict=True)
    scores = (jnp.matmul(x.astype(jnp.float32), w.T, precision="highest") for x, w in pairs)
    return sum(scores, head.intercept[None])
