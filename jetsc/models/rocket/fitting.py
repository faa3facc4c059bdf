"""Fitting CausalRocket: one pass through time for each part, with a ridge at each checkpoint.

Features, Gram matrices and solves stay on the device, which holds one part at a time. The host
reads only the heads and the left-out scores, and fits their discriminants.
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
from jetsc.models.rocket.scaling import HALVES, Scaling, fit_scaling, joined, scaled_features
from jetsc.series.scores import HeldOut
from jetsc.series.splits import groups_in_class, training_folds, withheld_fraction
from jetsc.series.times import period
from jetsc.training.network import Examples, Variables
from jetsc.training.padding import pad_to

_SCALING_ROWS = 128
_MOSTLY_SINGLE = 0.9  # Groups for each series.
_MOST_HELD_OUT, _FEWEST_IN_CLASS = 20_000, 20
_EARLY = 0.25  # A head reads half the features while its prefix has under this many values a time.
_TIE_BREAK = 5e-3  # Where all series look alike, rounding must not give away a series' class.
_FIRST_PENALTY, _GUESSED_PENALTY = 3, 4  # Places in PENALTIES; one for when none can be tried.


class _Head(NamedTuple):
    """A checkpoint's ridge, with padded classes."""

    weights: list[Any]  # for each half that it reads, (classes, half the features)
    intercept: Any


def fit_heads(
    network: RocketNetwork, data: Examples, seed: int, progress: Callable[[float], object]
) -> tuple[Variables, HeldOut, np.ndarray]:
    """The variables, and left-out scores with their rows."""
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
    """The series to keep left-out scores for: those whose class has another group.

    Of very many, a sample with some of every class, and those that an ensemble's networks hold out.
    """
    rows = np.flatnonzero(groups_in_class(data.codes, data.groups)[data.codes] > 1)
    shuffled = rng.permutation(rows)
    if len(rows) <= _MOST_HELD_OUT:
        return rows
    codes = data.codes[shuffled]
    by_class = [shuffled[codes == code][:_FEWEST_IN_CLASS] for code in np.unique(codes)]
    by_networks = np.intersect1d(rows, training_folds(data.codes, seed, data.groups)[0].held_out)
    return np.unique(np.concatenate([shuffled[:_MOST_HELD_OUT], by_networks, *by_class]))


class _Fitter:
    """One seed's fit. The first part settles each checkpoint's scaling and penalty."""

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
        """The mean of the parts' heads, and left-out scores (checkpoints, held rows, classes).

        A series' score is the mean of its own part's without its group, and of the parts that
        never saw that group. Those are all the parts' votes, less the votes of those that did.
        """
        data, times, classes = self.data, len(self.network.times), self.network.shape.classes
        scores: np.ndarray = np.zeros((times, len(held), classes), np.float32)
        voters, total, count = np.ones(len(held)), None, 0
        for part in divide(data.codes, data.groups, self.chunk):
            _, own, places = np.intersect1d(part.rows, held, return_indices=True)
            is_alone = len(part.rows) == len(data.x)
            heads: list[_Head] = []
            for head, fitted, left_out in self._solve(part):
                left_out = _without_bias(left_out[own, :classes], part.missing_share[own])
                scores[len(heads), places] += left_out - (0 if is_alone else fitted[own, :classes])
                heads.append(head)
                progress(len(part.rows) / len(data.x) / times)
            has_seen = np.isin(data.groups[held], data.groups[part.rows])
            elsewhere = np.setdiff1d(np.flatnonzero(has_seen), places)
            scores[:, elsewhere] -= self._votes(held[elsewhere], heads)
            total = jax.tree.map(np.add, total, heads) if total else heads
            voters, count = voters + ~has_seen, count + 1
        assert total
        if count > 1:
            scores += self._votes(held, total)
        mean_heads = jax.tree.map(lambda values: values / count, total)
        return mean_heads, scores / voters[:, None].astype(np.float32)

    def with_discriminant(
        self, number: int, head: _Head, scores: np.ndarray, held: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """A checkpoint's centre, weights and intercept, and the held rows' left-out logits."""
        (_, horizon, classes), codes = self.network.shape, self.data.codes
        if self.can_validate:
            priors = np.bincount(codes) / len(codes)
            group_size = len(codes) / (self.data.groups.max() + 1)
            logits = fit_discriminant(scores.astype(float), codes[held], priors, group_size)
        else:
            logits = guess_discriminant(scores, self.network.times[number] / horizon)
        scalings = jax.device_get(self.scalings[number])
        centre, mean, gain = (joined(list(own)) for own in zip(*scalings, strict=True))
        by_ridge = joined([half[:classes] for half in head.weights])
        weights = gain[:, None] * (by_ridge.T @ np.float32(logits.weights))
        intercept = head.intercept[:classes] @ logits.weights + logits.intercept - mean @ weights
        left_out = soften(logits.left_out)
        return centre, weights, intercept.astype(np.float32), left_out.astype(np.float32)

    def _solve(self, part: Part) -> Iterator[tuple[_Head, np.ndarray, np.ndarray]]:
        """Each checkpoint's head, fitted scores and left-out scores, on the host.

        A CPU factorises on one core, so a second thread solves while this one makes features.
        """
        size = len(part.cases.targets)
        cases, picked, few, blank = jax.device_put(
            (part.cases, part.picked, part.picked_cases, np.zeros((size, size), np.float32))
        )
        start = jax.device_put(np.int32(_FIRST_PENALTY if self.can_validate else _GUESSED_PENALTY))
        with ThreadPoolExecutor(1) as solver:
            solving = []
            if not self.penalties:  # It compiles the solves while the first features are made.
                solver.submit(copy_context().run, self._compile, blank, picked, start, cases, few)
            for number, halves in enumerate(self._features(part.rows)):
                products, panels, weight = blank, [], jax.device_put(np.float32(1 / len(halves)))
                for chunks in halves:
                    chunks += chunks[:1] * (size // self.chunk - len(chunks))
                    own, products = ridge.inner_products(chunks, weight, products)
                    panels.append(own)
                if number == len(self.penalties):
                    penalty = self.penalties[-1] if number else start
                    if self.can_validate:
                        small = ridge.submatrix(products, picked)
                        penalty = ridge.next_penalty(small, penalty, few)
                    self.penalties.append(penalty)
                work = panels, products, self.penalties[number], cases
                solving.append(solver.submit(copy_context().run, partial(self._ridge, *work)))
                if number:
                    yield solving.pop(0).result()
            yield solving.pop().result()

    def _compile(
        self, products: Array, picked: Array, penalty: Array, cases: Any, few: Any
    ) -> None:
        with jax.default_device(self.device):
            ridge.next_penalty(ridge.submatrix(products, picked), penalty, few)
            ridge.solve.lower(products, penalty, cases).compile()

    def _ridge(self, panels: list[Any], *system: Any) -> tuple[_Head, np.ndarray, np.ndarray]:
        with jax.default_device(self.device):
            fit = ridge.solve(*system)
            weights = [ridge.primal_weights(own, fit.dual) for own in panels]
        weights, intercept, fitted, left_out = jax.device_get(
            (weights, fit.intercept, fit.fitted, fit.left_out)
        )
        return _Head([own / len(weights) for own in weights], intercept), fitted, left_out

    def _features(self, rows: np.ndarray) -> Iterator[list[list[Array]]]:
        """At each checkpoint, for each half that its head reads, the chunks of `rows`' features."""
        network, chunks = self.network, -(-len(rows) // self.chunk)
        sample, shares = slice(0), None
        if not self.scalings:
            rows, sample, shares = self._with_scaling_rows(rows)
        each = totals_at_checkpoints(network, self.bank, self.data, rows, self.chunk)
        for number, totals in enumerate(each):
            channels, horizon, _ = network.shape
            is_early = network.times[number] * channels < _EARLY * horizon
            halves = self.halves[: 1 if is_early else HALVES]
            if number == len(self.scalings):
                self.scalings.append([fit_scaling(totals[sample], shares, h) for h in halves])
            yield [
                [scaled_features(own, scaling, half) for own in totals[:chunks]]
                for scaling, half in zip(self.scalings[number], halves, strict=True)
            ]

    def _with_scaling_rows(self, rows: np.ndarray) -> tuple[np.ndarray, slice, Array]:
        """The first part's `rows` and any added for scaling; their chunks; and each row's share."""
        cases, count, first = len(self.data.x), min(len(rows), _SCALING_ROWS), 0
        if cases > count and self.data.groups.max() + 1 < _MOSTLY_SINGLE * cases:
            # A part lists its groups one after another, so its first rows are no fair sample.
            first = -(-len(rows) // self.chunk)
            spread = np.random.default_rng(0).permutation(cases)[:count]
            rows = np.r_[np.resize(rows, first * self.chunk), spread]
        chunks = -(-_SCALING_ROWS // self.chunk)
        rows = np.resize(rows, max(len(rows), (first + chunks) * self.chunk))
        shares = pad_to(np.full(count, 1 / count, np.float32), (chunks * self.chunk,))
        return rows, slice(first, first + chunks), jax.device_put(shares)

    def _votes(self, rows: np.ndarray, heads: list[_Head]) -> np.ndarray:
        """(checkpoints, rows, classes): the scores that `heads` give to `rows`."""
        classes, most = self.network.shape.classes, part_size(len(self.data.x))
        votes = np.zeros((len(heads), len(rows), classes), np.float32)
        for start in range(0, len(rows), most):
            own = rows[start : start + most]
            for number, halves in enumerate(self._features(own)):
                head = jax.device_put(heads[number])
                chunks = jax.device_get([_vote(list(c), head) for c in zip(*halves, strict=True)])
                votes[number, start : start + most] = np.vstack(chunks)[: len(own), :classes]
        return votes


def _without_bias(left_out: np.ndarray, missing_share: np.ndarray) -> np.ndarray:
    """A left-out score carries the others' mean target, as far as its weights on them sum to one.

    That mean lacks the case's own class, so weak scores would be worse than chance.
    """
    return left_out + left_out.sum(axis=1, keepdims=True) * missing_share


@jax.jit
def _vote(halves: list[Array], head: _Head) -> Array:
    pairs = zip(halves, head.weights, strict=True)
    votes = (jnp.matmul(x.astype(jnp.float32), w.T, precision="highest") for x, w in pairs)
    return sum(votes, head.intercept[None])
