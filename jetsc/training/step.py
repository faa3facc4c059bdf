"""One gradient step, and a compiled round of many. Pure functions of one replica."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from jetsc.ops.fusion import unfused
from jetsc.training import augment
from jetsc.training.network import TRUE_SIZES, Network, Variables
from jetsc.training.optimisers import descent_direction, flatten, initial_moments, unflatten

NEVER_TRUNCATED = 1e9  # A mean length, in horizons.

_AVERAGING = 0.04  # The weight of each step's parameters in their running average.
_SHORTEST_MEAN = 1.001  # A mean length of one sample would make a logarithm infinite.
_IMPOSSIBLE = -1e9  # The logit of a class that is padding.


@dataclass(frozen=True)
class Program:
    """The settings that shape the compiled code. Fits that share one share a compilation."""

    network: Network
    batch: int
    optimiser: str
    draws_truncation: bool
    augments: bool


class Hyperparameters(NamedTuple):
    """The settings that are traced, so that they can differ between replicas."""

    rho: Any
    dropout: Any
    weight_decay: Any
    label_smoothing: Any
    augment: Any


class Weights(NamedTuple):
    """Parameters are one vector, so that an update is one kernel and not one for each array."""

    params: Any
    average: Any  # It follows the parameters slowly, and is what validation sees.
    moments: Any  # The optimiser's state.


class TrainState(NamedTuple):
    weights: Weights
    constants: Variables  # Every collection but the parameters.
    hyperparameters: Hyperparameters


class Batch(NamedTuple):
    x: Any  # (cases, channels, time)
    lengths: Any  # (cases,)
    codes: Any  # (cases,)


class Round(NamedTuple):
    """A fixed number of steps, of which the first `steps` count. The rest have steps first."""

    batches: Batch
    rates: Any
    seeds: Any
    steps: Any


def initial_state(
    program: Program, variables: Variables, hyperparameters: Hyperparameters
) -> TrainState:
    """On the host, from padded variables."""
    params = flatten(variables["params"])
    weights = Weights(params, params, initial_moments(program.optimiser, program.network))
    constants = {name: tree for name, tree in variables.items() if name != "params"}
    return TrainState(weights, constants, hyperparameters)


def run_round(program: Program, state: TrainState, plan: Round, *, fixed: bool) -> TrainState:
    """Take a round's steps in one dispatch.

    A `fixed` round runs its whole length and masks the spare steps, as a GPU would wait for the
    host at each turn of a loop with a traced count. A CPU does better to skip them.
    """

    def take_step(step: Array, before: Weights) -> Weights:
        batch = jax.tree.map(lambda steps: steps[step], plan.batches)
        now, key = state._replace(weights=before), jax.random.key(plan.seeds[step])
        after = train_step(program, now, batch, plan.rates[step], key)
        if not fixed:
            return after
        return jax.tree.map(lambda a, b: lax.select(step < plan.steps, a, b), after, before)

    turns = len(plan.rates) if fixed else plan.steps
    return state._replace(weights=lax.fori_loop(0, turns, take_step, state.weights))


def train_step(
    program: Program, state: TrainState, batch: Batch, rate: Array, key: Array
) -> Weights:
    """The weights after one step on `batch`."""
    (params, average, moments), constants, settings = state

    def objective(tree: Variables) -> Array:
        return loss(program, {**constants, "params": tree}, batch, settings, key)

    by_array = jax.grad(objective)(jax.tree.map(unfused, unflatten(program.network, params)))
    optimiser = descent_direction(program.optimiser, program.network, settings.weight_decay)
    direction, moments = optimiser.update(flatten(by_array), moments, params)
    params = params - rate * direction
    return Weights(params, _AVERAGING * params + (1 - _AVERAGING) * average, moments)


def loss(
    program: Program, variables: Variables, batch: Batch, settings: Hyperparameters, key: Array
) -> Array:
    """Mean cross-entropy under the truncation prior, at one draw or in expectation."""
    network: Any = program.network
    x, lengths = jnp.transpose(batch.x, (2, 0, 1)), jnp.asarray(batch.lengths)
    size = (1 + augment.DRAWS + network.droppable, len(lengths))
    draws = jax.random.uniform(key, size, jnp.float32)
    for_length, for_jitter, for_dropout = jnp.split(draws, [1, 1 + augment.DRAWS])
    if program.augments:
        x = unfused(augment.jitter(x, lengths, for_jitter, settings.augment))
    keep = unfused(jnp.where(settings.dropout <= for_dropout.T, 1 / (1 - settings.dropout), 0))

    classes = variables[TRUE_SIZES]["classes"]
    mean_length = settings.rho * variables[TRUE_SIZES]["horizon"]
    if program.draws_truncation:
        cut = draw_truncation(for_length[0], mean_length, lengths)
        logits = network.apply(variables, x, cut, keep, method="ends")[None]
        shares = jnp.ones(logits.shape[:2], jnp.float32)
    else:
        logits = network.apply(variables, x, lengths, keep, method="windows")
        shares = window_shares(len(logits), network.stride, mean_length, lengths)
    chex.assert_shape(logits, (*shares.shape, network.shape.classes))
    is_class = jnp.arange(network.shape.classes)[None, None] < classes
    logits = jnp.where(is_class, logits, _IMPOSSIBLE)
    truth = jax.nn.one_hot(batch.codes, network.shape.classes, dtype=jnp.float32)[None]
    smoothing = settings.label_smoothing
    targets = (1 - smoothing) * truth + smoothing / classes * is_class
    return -(shares[..., None] * targets * jax.nn.log_softmax(logits)).sum() / len(lengths)


def draw_truncation(uniform: Array, mean: Array, lengths: Array) -> Array:
    """Geometric lengths (cases,) with the given mean, cut at each series' end."""
    drawn = 1 + jnp.floor(jnp.log1p(-uniform) / _log_survival(mean))
    return jnp.minimum(drawn, lengths.astype(drawn.dtype)).astype(jnp.int32)


def window_shares(windows: int, stride: int, mean: Array, lengths: Array) -> Array:
    """(windows, cases): the chance that `draw_truncation` ends in each window."""
    edges = jnp.arange(windows + 1)[:, None] * stride
    beyond = jnp.exp(edges.astype(jnp.float32) * _log_survival(mean))
    beyond = jnp.where(edges < lengths[None], beyond, 0)
    return beyond[:-1] - beyond[1:]


def _log_survival(mean: Array) -> Array:
    """The log of the paper's rho, the chance of seeing one more sample."""
    return jnp.log1p(-1 / jnp.maximum(mean, _SHORTEST_MEAN))
