"""Fitting CausalRocket: one pass through time, with a ridge head solved at each checkpoint.

Features, Gram matrices and solves stay on the devices, which take a seed each. The host reads only
the heads and left-out scores, a checkpoint late, and fits their discriminants meanwhile.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jetsc.models.rocket import ridge
from jetsc.models.rocket.chunks import as_chunk, chunk_size
from jetsc.models.rocket.discriminant import fit_discriminant, guess_discriminant
from jetsc.models.rocket.features import Totals, advance, views
from jetsc.models.rocket.kernels import Bank, draw_bank
from jetsc.models.rocket.network import RocketNetwork, soften
from jetsc.models.rocket.parts import Part, divide, seen_by
from jetsc.series.scores import HeldOut
from jetsc.series.splits import groups_in_class, withheld_share
from jetsc.series.times import period
from jetsc.training.model import Task
from jetsc.training.network import Examples, Variables
from jetsc.training.shards import Shards

_SCALING_ROWS = 128
_VARIANCE_FLOOR = 0.2  # Of a view's mean variance, so that nearly constant features stay small.
_LEAST_VARIANCE = 1e-4
# In the Gram matrix: plain and recent shares, peaks, distances.
_VIEW_WEIGHTS = (1.0, 0.5, 0.5, 0.25)
_TIE_BREAK = 5e-3  # Where all series look alike, rounding must not give away a series' class.
_FIRST_PENALTY, _GUESSED_PENALTY = 3, 4  # Places in PENALTIES; one for when none can be tried.


class _Scaling(NamedTuple):
    centre: Array
    mean: Array
    gain: Array


class _Solved(NamedTuple):
    """A checkpoint's ridge: the mean over the parts, in padded sizes."""

    scaling: _Scaling
    weights: Any
    intercept: Any
    left_out: list[Any]  # for each part
    # On a part's chunks, by another part or -1 for the mean.
    votes: dict[tuple[int, int], list[Any]]


def fit_heads(
    network: RocketNetwork, task: Task, seeds: Sequence[int]
) -> list[tuple[Variables, HeldOut, np.ndarray]]:
    """For each seed: the variables, and left-out scores with their rows."""
    devices = task.devices[: len(seeds)]
    fits: list[tuple[Variables, HeldOut, np.ndarray]] = []
    fitter = _Fitter(network, task.data, Shards(devices))
    for first in range(0, len(seeds), len(devices)):
        rngs = [np.random.default_rng(seed) for seed in seeds[first : first + len(devices)]]
        banks = [draw_bank(network.groups, task.data, rng, gated=network.gated) for rng in rngs]
        noises = [rng.normal(size=(len(task.data.x), task.shape.classes)) for rng in rngs]
        heads: list[list[Any]] = [[] for _ in rngs]
        pending = itertools.pairwise(itertools.chain(fitter.solve(banks), [None]))
        for time, (solved, _) in zip(network.times, pending, strict=True):
            for own, noise, found in zip(heads, noises, fitter.shards.get(solved), strict=False):
                own.append(fitter.head(found, noise, time))
            task.progress(len(rngs) / len(seeds) / len(network.times))
        fits += map(fitter.result, banks, heads)
    return fits


class _Fitter:
    """The training series, laid out on the devices."""

    def __init__(self, network: RocketNetwork, data: Examples, shards: Shards) -> None:
        self.network, self.data, self.shards = network, data, shards
        self.size = size = chunk_size(network, shards.devices[0])
        self.parts = divide(data.codes, data.groups, size)
        self.seen = seen_by(self.parts, data.groups)
        # Series can be left out of the classes that have another group.
        self.scored = groups_in_class(data.codes, data.groups)[data.codes] > 1
        self.can_validate = len(np.unique(data.codes[self.scored])) > 1

        lots = [np.resize(p.rows, (-(-len(p.rows) // size), size)) for p in self.parts]
        self.bounds = list(itertools.pairwise(np.cumsum([0, *map(len, lots)])))
        rows, sampled = np.concatenate(lots), max(1, _SCALING_ROWS // size)
        self.sample = np.arange(sampled) % len(rows)
        if len(rows) > sampled and data.groups.max() + 1 < len(data.x):
            # The first chunks are then no fair sample.
            self.sample += len(rows)
            spread = np.linspace(0, len(data.x) - 1, sampled * size).astype(int)
            rows = np.r_[
                rows, np.concatenate([p.rows for p in self.parts])[spread].reshape(-1, size)
            ]
        self.chunks = [
            shards.share(
                (as_chunk(network, data.x[own], size, rows.size), np.int32(data.lengths[own]))
            )
            for own in rows
        ]
        self.cases = shards.share([(p.cases, p.picked, p.picked_cases) for p in self.parts])

    def solve(self, banks: list[Bank]) -> Iterator[_Solved]:
        """Each checkpoint's ridge in turn. Nothing here waits for a device."""
        shards, run, bank = self.shards, self.shards.run, self.shards.put(banks)
        totals = [shards.put([self.network.blank_totals(self.size)]) for _ in self.chunks]
        penalty = shards.put([np.int32(_FIRST_PENALTY if self.can_validate else _GUESSED_PENALTY)])
        for _, legs in itertools.groupby(self.network.legs, lambda leg: leg.head):
            for leg in shards.share([leg[:3] for leg in legs]):
                totals = [
                    run(advance, bank, own, shared=(*chunk, *leg), donate=1)
                    for own, chunk in zip(totals, self.chunks, strict=True)
                ]
            scaling = run(_fit_scaling, [totals[number] for number in self.sample])
            fits: list[ridge.Ridge] = []
            for (first, last), (cases, picked, few) in zip(self.bounds, self.cases, strict=True):
                chunks = [run(_scaled, own, scaling) for own in totals[first:last]]
                chunks += chunks[:1] * (len(cases.targets) // self.size - len(chunks))
                features, gram, small = run(ridge.gram_matrix, chunks, shared=(cases, picked))
                if self.can_validate and not fits:
                    penalty = run(ridge.next_penalty, small, penalty, shared=(few,))
                fits.append(run(ridge.solve_ridge, features, gram, penalty, shared=(cases,)))
            yield self._together(fits, totals, scaling)

    def _together(
        self, fits: list[ridge.Ridge], totals: list[Totals], scaling: _Scaling
    ) -> _Solved:
        run, heads, votes = self.shards.run, [fit[:2] for fit in fits], {}
        heads.append(run(_mean, heads) if len(fits) > 1 else heads[0])
        for number, (first, last) in enumerate(self.bounds if len(fits) > 1 else []):
            chunks = [run(_scaled, own, scaling) for own in totals[first:last]]
            for voter in [-1, *np.flatnonzero(self.seen[self.parts[number].rows].any(axis=0))]:
                votes[number, int(voter)] = [run(_vote, own, *heads[voter]) for own in chunks]
        return _Solved(scaling, *heads[-1], [fit.left_out for fit in fits], votes)  # type: ignore[call-arg]

    def head(self, solved: _Solved, noise: np.ndarray, time: int) -> tuple[Any, ...]:
        """A checkpoint's centre, weights and intercept, and the scored series' left-out logits."""
        (_, horizon, classes), codes = self.network.shape, self.data.codes
        scores = _TIE_BREAK / classes * noise
        for number, part in enumerate(self.parts):
            scores[part.rows] += self._left_out(solved, number, part)
        if self.can_validate:
            priors, group_size = (
                np.bincount(codes) / len(codes),
                len(codes) / (self.data.groups.max() + 1),
            )
            logits = fit_discriminant(scores[self.scored], codes[self.scored], priors, group_size)
        else:
            logits = guess_discriminant(scores[self.scored], time / horizon)
        centre, mean, gain = solved.scaling
        weights = gain[:, None] * (solved.weights[:classes].T @ np.float32(logits.weights))
        intercept = solved.intercept[:classes] @ logits.weights + logits.intercept - mean @ weights
        return centre, weights, np.float32(intercept), np.float32(soften(logits.left_out))

    def _left_out(self, solved: _Solved, number: int, part: Part) -> np.ndarray:
        """A series' scores from its own part without its group, and the parts that never saw it."""
        real = np.s_[: len(part.rows), : self.network.shape.classes]
        scores = solved.left_out[number][real].astype(float)
        # A left-out score carries the others' mean target, as far as its weights on them sum to
        # one. That mean lacks the case's own class, so weak scores would be worse than chance.
        scores += scores.sum(axis=1, keepdims=True) * part.missing_share
        seen = self.seen[part.rows]
        for (own, voter), chunks in solved.votes.items():
            if own == number:
                votes = np.concatenate(chunks)[real]
                scores += votes * len(self.parts) if voter < 0 else -votes * seen[:, [voter]]
        return scores / (1 + (~seen).sum(axis=1, keepdims=True))

    def result(self, bank: Bank, heads: list[Any]) -> tuple[Variables, HeldOut, np.ndarray]:
        *stacked, left_out = map(np.stack, zip(*heads, strict=True))
        params = dict(zip(("centres", "weights", "intercepts"), stacked, strict=True))
        rows, times = np.flatnonzero(self.scored), self.network.times.astype(np.int64)
        _, lengths, codes, groups = (part[rows] for part in self.data._replace(x=self.data.codes))
        latest = period(times, np.minimum(times, lengths[:, None]))
        scores = left_out[latest, np.arange(len(rows))[:, None]]
        withheld = withheld_share(self.data.codes, self.data.groups)[rows]
        held_out = HeldOut(times, scores, codes, lengths, groups, withheld)
        return {"params": bank.parameters() | params}, held_out, rows


def _fit_scaling(chunks: list[Totals]) -> _Scaling:
    """Scaling that gives feature vectors a mean square norm near 1."""
    totals = jax.tree.map(lambda *parts: jnp.concatenate(parts), *chunks)
    centre = _mean_row(totals.shares())
    features = views(totals, centre)
    mean = _mean_row(features)
    shares, peaks = totals.plain.shape[1], totals.peaks.shape[1]
    by_view = jnp.split(
        _mean_row(jnp.square(features - mean[None])), np.cumsum([shares, shares, peaks])
    )
    weight = sum(own * len(view) for own, view in zip(_VIEW_WEIGHTS, by_view, strict=True))
    gains = [
        own / weight / (variance + _VARIANCE_FLOOR * variance.mean() + _LEAST_VARIANCE)
        for own, variance in zip(_VIEW_WEIGHTS, by_view, strict=True)
        if len(variance)
    ]
    return _Scaling(centre, mean, jnp.sqrt(jnp.concatenate(gains)))


def _mean_row(rows: Array) -> Array:
    """As a product, which a CPU does several times faster than a sum down the columns."""
    return jnp.matmul(jnp.full(len(rows), 1 / len(rows), jnp.float32), rows, precision="highest")


def _scaled(totals: Totals, scaling: _Scaling) -> Array:
    return (views(totals, scaling.centre) - scaling.mean[None]) * scaling.gain[None]


def _mean(heads: list[Any]) -> Any:
    return jax.tree.map(lambda *parts: sum(parts) / len(parts), *heads)


def _vote(features: Array, weights: Array, intercept: Array) -> Array:
    return jnp.matmul(features, weights.T, precision="highest") + intercept[None]
