"""`Ensemble`: a weighted sum of several models' logits, with weights fitted on held-out series."""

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
from jaxtyping import Float, Int

from jetsc.metrics import PREFIXES, prefix_times
from jetsc.models.convnet import EAConvNet
from jetsc.models.rocket import CausalRocket
from jetsc.ops.minimise import map_estimate
from jetsc.series.scores import HeldOut
from jetsc.series.times import period
from jetsc.training.model import Model, Task, Trained
from jetsc.training.network import HostInitialised, Network, Shape, State, Variables
from jetsc.training.schedule import Workload
from jetsc.training.scoring import Scorer, scorer_for

# A series' prefixes are correlated, so together they count as this many independent cases.
_EFFECTIVE_PREFIXES = 2.0
_WEIGHT_SPREAD = 0.4  # The prior standard deviation of each log weight, around equal weights.
_LOG_WEIGHT_LIMITS = (-5.0, 2.0)


@dataclass(frozen=True)
class Ensemble(Model):
    """A weighted sum of several models' log probabilities.

    Each member is fitted as it would be alone. The weights minimise the log loss on the series that
    every member held out, and are shrunk towards equal.

    Attributes:
        members: The models to combine. By default, CausalRocket and the EA-ConvNet.

    Examples:
        >>> model = jetsc.Ensemble((jetsc.CausalRocket(), jetsc.SINN()))
        >>> len(model.members)
        2
    """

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
        """Fit every member for each seed, and then the weights."""
        fits = [member.fit(task.part(1 / len(self.members)), seeds) for member in self.members]
        return [self.combine(for_seed) for for_seed in zip(*fits, strict=True)]

    def combine(self, members: Sequence[Trained]) -> Trained:
        """Join members that were fitted to the same task, and fit their weights."""
        rows = functools.reduce(np.intersect1d, (np.sort(member.rows) for member in members))
        times = functools.reduce(np.union1d, (member.held_out.times for member in members))
        held = [_held_out_at(member, rows, times) for member in members]
        log_proba = np.stack(
            [scipy.special.log_softmax(part.scores, axis=-1) for part in held], axis=-1
        )
        weights = _fit_weights(held[0]._replace(scores=log_proba))

        variables: Variables = {"params": {"weights": weights}}
        for number, member in enumerate(members):
            for collection, tree in member.variables.items():
                variables.setdefault(collection, {})[f"members_{number}"] = tree
        withheld = np.mean([part.withheld for part in held], axis=0)
        model = replace(self, members=tuple(member.model for member in members))
        return Trained(
            model, variables, held[0]._replace(scores=log_proba @ weights, withheld=withheld), rows
        )

    def workload(self, shape: Shape, cases: int) -> Workload:
        return [stage for member in self.members for stage in member.workload(shape, cases)]

    def programs(self, shape: Shape, cases: int) -> set[Hashable]:
        return set().union(*(member.programs(shape, cases) for member in self.members))

    def compile_ahead(
        self, shape: Shape, cases: int, seeds: int, devices: Sequence[jax.Device]
    ) -> None:
        for member in self.members:
            member.compile_ahead(shape, cases, seeds, devices)

    def with_most_steps(self, steps: int) -> Self:
        return replace(self, members=tuple(m.with_most_steps(steps) for m in self.members))

    def guess_seconds(self, *sizes: int, **named: int) -> float:
        return sum(member.guess_seconds(*sizes, **named) for member in self.members)

    def usual_inverse_temperature(self, fraction_seen: np.ndarray) -> np.ndarray:
        # One overconfident member is enough to make the sum overconfident.
        return np.min(
            [member.usual_inverse_temperature(fraction_seen) for member in self.members], axis=0
        )


class EnsembleNetwork(Network, HostInitialised):
    """Runs every member, and sums their logits with the fitted weights."""

    members: tuple[Network, ...]

    def setup(self) -> None:
        self.weights = self.weight("weights", len(self.members))

    def __call__(
        self, x: Float[Array, "time cases channels"]
    ) -> Float[Array, "time cases classes"]:
        return _weighted_sum(self.weights, [member(x) for member in self.members])

    def truncated(
        self, x: Float[Array, "time cases channels"], lengths: Int[Array, " cases"]
    ) -> Float[Array, "cases classes"]:
        return _weighted_sum(
            self.weights, [member.truncated(x, lengths) for member in self.members]
        )

    def step(
        self,
        state: tuple[State, ...],
        sample: Float[Array, "cases channels"],
        time: Int[Array, " cases"],
    ) -> tuple[tuple[State, ...], Float[Array, "cases classes"]]:
        pairs = zip(self.members, state, strict=True)
        states, logits = zip(*(m.step(carry, sample, time) for m, carry in pairs), strict=True)
        return states, _weighted_sum(self.weights, logits)

    @nn.nowrap
    def start(self, cases: int) -> tuple[State, ...]:
        return tuple(member.start(cases) for member in self.members)

    @nn.nowrap
    def floats_per_sample(self) -> int:
        return max(member.floats_per_sample() for member in self.members)


@scorer_for.register(EnsembleNetwork)
class EnsembleScorer(Scorer):
    """Scores each member with its own scorer, whose programs were compiled when it was fitted."""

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
        logits, memory = zip(
            *(member.score(x, start, carry) for member, carry in pairs), strict=True
        )
        return _weighted_sum(self._weights, logits), memory

    def pieces(self, x: np.ndarray) -> list[Any]:
        return [self.score(x)[0]]


def member_variables(variables: Variables, number: int) -> Variables:
    """The variables of the member at index `number`, from those of the ensemble."""
    name = f"members_{number}"
    return {kind: tree[name] for kind, tree in variables.items() if name in tree}


def _weighted_sum(weights: Any, logits: Sequence[Any]) -> Any:
    """Sum weighted logits. This equals the weighted sum of log probabilities plus a constant."""
    return sum(weight * member for weight, member in zip(weights, logits, strict=True))


def _held_out_at(member: Trained, rows: np.ndarray, times: np.ndarray) -> HeldOut:
    """A member's held-out scores for the training series `rows`, at `times`."""
    _, _, positions = np.intersect1d(rows, member.rows, return_indices=True)
    return member.held_out.take(positions).at(times)


def _fit_weights(held: HeldOut) -> np.ndarray:
    """Fit weights (members,) to log probabilities (cases, times, classes, members)."""
    periods = period(held.times, prefix_times(held.lengths))
    log_proba = np.take_along_axis(held.scores, periods[..., None, None], axis=1)
    *_, classes, members = log_proba.shape
    truth = np.eye(classes, dtype=np.float32)[held.codes.repeat(PREFIXES)]
    rows, precision = (
        (log_proba.reshape(-1, classes, members), truth),
        np.eye(members) / _WEIGHT_SPREAD**2,
    )
    log_weights = map_estimate(_log_loss, rows, precision, _LOG_WEIGHT_LIMITS)
    return (np.exp(log_weights) / members).astype(np.float32)


def _log_loss(log_weights: Array, log_proba: Array, truth: Array) -> Array:
    """The summed log loss, when the weights are `exp(log_weights) / members`."""
    logits = log_proba @ (jnp.exp(log_weights) / len(log_weights))
    return _EFFECTIVE_PREFIXES / PREFIXES * -(truth * jax.nn.log_softmax(logits)).sum()
