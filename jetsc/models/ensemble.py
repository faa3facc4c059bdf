"""Several models that answer as one, with weights fitted on the series that all held out."""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from jetsc.metrics import PREFIXES, prefix_times
from jetsc.models.convnet import EAConvNet
from jetsc.models.rocket import CausalRocket
from jetsc.ops.minimise import most_probable
from jetsc.series.scores import HeldOut
from jetsc.series.times import period
from jetsc.training.model import Model, Task, Trained
from jetsc.training.network import Network, Shape, Variables, Weighted
from jetsc.training.schedule import Workload
from jetsc.training.scoring import Scorer, scorer_for

_LOOKS = 2.0  # A series' prefixes are correlated: together they count as this many cases.
_WEIGHT_SPREAD = 0.4  # Prior standard deviation of each log weight, about an equal share.
_LOG_WEIGHT_LIMITS = (-5.0, 2.0)


@dataclass(frozen=True)
class Ensemble(Model):
    """A weighted sum of its members' logits, with weights fitted on held-out series."""

    members: tuple[Model, ...] = (CausalRocket(), EAConvNet())

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(
            "members",
            lambda members: len(members) > 0 and all(isinstance(m, Model) for m in members),
            "one or more models, such as (CausalRocket(), SINN())",
        )

    def network(self, shape: Shape) -> "EnsembleNetwork":
        return EnsembleNetwork(shape, tuple(member.network(shape) for member in self.members))

    def fit(self, task: Task, seeds: Sequence[int]) -> list[Trained]:
        fits = [member.fit(task.part(1 / len(self.members)), seeds) for member in self.members]
        return [self.combine(for_seed) for for_seed in zip(*fits, strict=True)]

    def combine(self, members: Sequence[Trained]) -> Trained:
        """The ensemble of `members`, fitted to one task."""
        rows = functools.reduce(np.intersect1d, (np.sort(member.rows) for member in members))
        times = functools.reduce(np.union1d, (member.held_out.times for member in members))
        held = [_restrict(member, rows, times) for member in members]
        evidence = np.stack(
            [scipy.special.log_softmax(own.scores, axis=-1) for own in held], axis=-1
        )
        weights = _fit_weights(held[0]._replace(scores=evidence))

        variables: Variables = {"params": {"weights": weights}}
        for number, member in enumerate(members):
            for collection, tree in member.variables.items():
                variables.setdefault(collection, {})[f"members_{number}"] = tree
        withheld = np.mean([own.withheld for own in held], axis=0)
        model = replace(self, members=tuple(member.model for member in members))
        return Trained(
            model, variables, held[0]._replace(scores=evidence @ weights, withheld=withheld), rows
        )

    def workload(self, shape: Shape, cases: int) -> Workload:
        return [stage for member in self.members for stage in member.workload(shape, cases)]

    def programs(self, shape: Shape, cases: int) -> set[Hashable]:
        return set().union(*(member.programs(shape, cases) for member in self.members))

    def compile_ahead(self, shape: Shape, cases: int, seeds: int, devices: Sequence[Any]) -> None:
        for member in self.members:
            member.compile_ahead(shape, cases, seeds, devices)

    def with_most_steps(self, steps: int) -> Self:
        return replace(self, members=tuple(m.with_most_steps(steps) for m in self.members))

    def guess_seconds(self, *sizes: int, **named: int) -> float:
        return sum(member.guess_seconds(*sizes, **named) for member in self.members)

    def usual_inverse_temperature(self, fraction_seen: np.ndarray) -> np.ndarray:
        # One overconfident member is enough to make the sum so.
        return np.min(
            [member.usual_inverse_temperature(fraction_seen) for member in self.members], axis=0
        )


class EnsembleNetwork(Network, Weighted):
    members: tuple[Network, ...]

    def setup(self) -> None:
        self.weights = self.weight("weights", len(self.members))

    def __call__(self, x: Array) -> Array:
        return _combine(self.weights, [member(x) for member in self.members])

    def truncated(self, x: Array, lengths: Array) -> Array:
        return _combine(self.weights, [member.truncated(x, lengths) for member in self.members])

    def step(self, state: tuple[Any, ...], sample: Array, time: Array) -> tuple[Any, Array]:
        pairs = zip(self.members, state, strict=True)
        states, logits = zip(*(m.step(own, sample, time) for m, own in pairs), strict=True)
        return states, _combine(self.weights, logits)

    @nn.nowrap
    def start(self, cases: int) -> tuple[Any, ...]:
        return tuple(member.start(cases) for member in self.members)

    @nn.nowrap
    def floats_per_sample(self) -> int:
        return max(member.floats_per_sample() for member in self.members)


@scorer_for.register(EnsembleNetwork)
class EnsembleScorer(Scorer):
    """Each member runs in its own programs, which are compiled already."""

    def __init__(self, network: EnsembleNetwork, variables: Variables, deciding: int = 0) -> None:
        self._weights = jax.device_get(variables["params"]["weights"])
        self._members = [
            scorer_for(member, member_variables(variables, number), deciding)
            for number, member in enumerate(network.members)
        ]
        self.device, self.cases = self._members[0].device, max(m.cases for m in self._members)
        self.pauses = min((member.pauses for member in self._members), key=len)

    def score(self, x: np.ndarray, start: int = 0, memory: Any = None) -> tuple[np.ndarray, Any]:
        pairs = zip(self._members, memory or [None] * len(self._members), strict=True)
        logits, memory = zip(*(member.score(x, start, own) for member, own in pairs), strict=True)
        return _combine(self._weights, logits), memory

    def pieces(self, x: np.ndarray) -> list[Any]:
        return [self.score(x)[0]]


def member_variables(variables: Variables, number: int) -> Variables:
    name = f"members_{number}"
    return {kind: tree[name] for kind, tree in variables.items() if name in tree}


def _combine(weights: Any, logits: Sequence[Any]) -> Any:
    """The weighted sum of log probabilities, less a constant for each prefix."""
    return sum(w * own for w, own in zip(weights, logits, strict=True))


def _restrict(member: Trained, rows: np.ndarray, times: np.ndarray) -> HeldOut:
    _, _, own = np.intersect1d(rows, member.rows, return_indices=True)
    return member.held_out.take(own).at(times)


def _fit_weights(held: HeldOut) -> np.ndarray:
    """(members,) from log probabilities (cases, times, classes, members), shrunk to equal."""
    periods = period(held.times, prefix_times(held.lengths))
    evidence = np.take_along_axis(held.scores, periods[..., None, None], axis=1)
    *_, classes, members = evidence.shape
    truth = np.eye(classes, dtype=np.float32)[held.codes.repeat(PREFIXES)]
    rows, precision = (
        (evidence.reshape(-1, classes, members), truth),
        np.eye(members) / _WEIGHT_SPREAD**2,
    )
    log_weights = most_probable(_log_loss, rows, precision, _LOG_WEIGHT_LIMITS)
    return (np.exp(log_weights) / members).astype(np.float32)


def _log_loss(log_weights: Array, evidence: Array, truth: Array) -> Array:
    """The loss at weights that are `exp(log_weights)` times an equal share."""
    logits = evidence @ (jnp.exp(log_weights) / len(log_weights))
    return _LOOKS / PREFIXES * -(truth * jax.nn.log_softmax(logits)).sum()
