"""One gradient step, and a compiled round of many. Pure functions of one replica."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jetsc.ops.fusion import unfused
from jetsc.training import augment
from jetsc.training.network import Examples, Network, Variables

_AVERAGE_DECAY = 0.96
_MOMENT_DECAY = 0.99  # Of the mean squared gradient, for either optimiser.
_SHORTEST_MEAN = 1.001  # A mean length of one sample would make a logarithm infinite.


@dataclass(frozen=True)
class Program:
    """The settings that shape the compiled code. Fits that share one share a compilation."""

    network: Network
    optimiser: str
    draws_truncation: bool
    augments: bool


class Knobs(NamedTuple):
    """The settings that are traced, so that they can differ between replicas."""

    rho: Any
    dropout: Any
    weight_decay: Any
    label_smoothing: Any
    augment: Any


class TrainState(NamedTuple):
    """`average` follows the parameters slowly; it is what validation sees."""

    variables: Variables
    average: Variables
    optimiser: optax.OptState


class Round(NamedTuple):
    """The first `steps` of `rows` (steps, batch) and `rates` (steps,) are used."""

    steps: Any
    rows: Any
    rates: Any
    seed: Any
    knobs: Knobs


def initial_state(program: Program, variables: Variables) -> TrainState:
    """On the host: every optimiser here starts from zeros."""
    outline = jax.eval_shape(_optimiser(program.optimiser, 0.0).init, variables["params"])
    zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), outline)
    return TrainState(variables, variables["params"], zeros)


def run_round(program: Program, state: TrainState, plan: Round, data: Examples) -> TrainState:
    """Take a round's steps in one dispatch, with the data on the device."""

    def take_step(step: Array, state: TrainState) -> TrainState:
        batch = data.take(plan.rows[step])
        key = jax.random.fold_in(jax.random.key(plan.seed), step)
        return train_step(program, state, batch, plan.knobs, plan.rates[step], key)

    return lax.fori_loop(0, plan.steps, take_step, state)


def train_step(
    program: Program, state: TrainState, batch: Examples, knobs: Knobs, rate: Array, key: Array
) -> TrainState:
    def objective(params: Variables) -> Array:
        return loss(program, {**state.variables, "params": params}, batch, knobs, key)

    params = state.variables["params"]
    optimiser = _optimiser(program.optimiser, knobs.weight_decay)
    updates, moments = optimiser.update(jax.grad(objective)(params), state.optimiser, params)
    params = jax.tree.map(lambda value, update: value - rate * update, params, updates)
    average = optax.incremental_update(params, state.average, 1 - _AVERAGE_DECAY)
    return TrainState({**state.variables, "params": params}, average, moments)


def loss(
    program: Program, variables: Variables, batch: Examples, knobs: Knobs, key: Array
) -> Array:
    """Mean cross-entropy under the truncation prior: at one draw, or in expectation."""
    network: Any = program.network
    x, lengths = jnp.transpose(batch.x, (2, 0, 1)), jnp.asarray(batch.lengths)
    size = (1 + augment.DRAWS + network.droppable, len(lengths))
    draws = jax.random.uniform(key, size, jnp.float32)
    for_length, for_jitter, for_dropout = jnp.split(draws, [1, 1 + augment.DRAWS])
    if program.augments:
        x = unfused(augment.jitter(x, lengths, for_jitter, knobs.augment))
    keep = unfused(jnp.where(knobs.dropout <= for_dropout.T, 1 / (1 - knobs.dropout), 0))

    mean_length = knobs.rho * network.shape.horizon
    if program.draws_truncation:
        cut = draw_truncation(for_length[0], mean_length, lengths)
        logits = network.apply(variables, x, cut, keep, method="ends")[None]
        shares = jnp.ones(logits.shape[:2], jnp.float32)
    else:
        logits = network.apply(variables, x, lengths, keep, method="windows")
        shares = window_shares(len(logits), network.stride, mean_length, lengths)
    chex.assert_shape(logits, (*shares.shape, network.shape.classes))
    targets = jax.nn.one_hot(batch.codes, network.shape.classes, dtype=jnp.float32)[None]
    targets = optax.smooth_labels(targets, knobs.label_smoothing)
    return (shares * optax.softmax_cross_entropy(logits, targets)).sum(axis=0).mean()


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


def _optimiser(name: str, weight_decay: Any) -> optax.GradientTransformation:
    """The direction of descent, without its learning rate.

    RMSprop takes the paper's L2 penalty through its gradient; Adam decays weights directly.
    """
    decay = optax.add_decayed_weights(weight_decay, _decayed)
    if name == "rmsprop":
        return optax.chain(decay, optax.scale_by_rms(_MOMENT_DECAY, eps_in_sqrt=False))
    return optax.chain(optax.scale_by_adam(b2=_MOMENT_DECAY), decay)


def _decayed(params: Variables) -> Variables:
    return jax.tree_util.tree_map_with_path(
        lambda path, _: str(path[-1].key).startswith(("kernel", "weights")), params
    )
