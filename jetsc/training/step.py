"""The loss and the gradient step for one network, and a round of steps in one compiled call.

The loss is cross-entropy on truncated series. The truncation lengths follow a geometric prior, as
in the EA-ConvNet paper, so that a network learns to classify from early samples.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jetsc.ops.fusion import unfused
from jetsc.training import augment
from jetsc.training.gradient_network import training_hooks
from jetsc.training.network import TRUE_SIZES, Network, Variables
from jetsc.training.optimisers import (
    descent_direction,
    flatten,
    initial_moments,
    unflatten,
    update_average,
)

NEVER_TRUNCATED = 1e9  # This `rho` is so large that the prior never truncates a series.

_MIN_MEAN_LENGTH = 1.001  # A mean length of one sample would make a logarithm infinite.
_IMPOSSIBLE = -1e9  # The logit that masks a padded class.


@dataclass(frozen=True)
class Program:
    """The settings that determine the compiled code. Fits with equal ones share a compilation."""

    network: Network
    batch: int
    optimiser: str
    draws_truncation: bool
    augments: bool


class Hyperparameters(NamedTuple):
    """The settings that are arguments of the compiled code, so that they can vary freely."""

    rho: Any
    dropout: Any
    weight_decay: Any
    label_smoothing: Any
    augment: Any


class Weights(NamedTuple):
    """What a gradient step changes. The parameters and their average are flat vectors."""

    params: Any
    average: Any  # The exponential moving average of `params`, which validation scores.
    moments: Any  # The optimiser's state.


class TrainState(NamedTuple):
    """Everything about one network in training, apart from its data."""

    weights: Weights
    constants: Variables  # Every Flax collection other than the parameters.
    hyperparameters: Hyperparameters


class Batch(NamedTuple):
    """The series of one training step.

    Attributes:
        x: Scaled series (cases, channels, time).
        lengths: Each series' number of samples (cases,).
        codes: Each series' class (cases,), numbered from 0.
    """

    x: Float[Array | np.ndarray, "cases channels time"]
    lengths: Int[Array | np.ndarray, " cases"]
    codes: Int[Array | np.ndarray, " cases"]


class Round(NamedTuple):
    """The inputs of a round: a fixed number of training steps that run in one compiled call.

    `batches`, the learning `rates` and the random `seeds` have a leading axis of steps. Only the
    first `steps` of them are taken, and the rest are padding.
    """

    batches: Batch
    rates: Any
    seeds: Any
    steps: Any


def initial_state(
    program: Program, variables: Variables, hyperparameters: Hyperparameters
) -> TrainState:
    """The state before the first step, as NumPy arrays, from variables that are already padded."""
    params = flatten(variables["params"])
    weights = Weights(params, params, initial_moments(program.optimiser, program.network))
    constants = {name: tree for name, tree in variables.items() if name != "params"}
    return TrainState(weights, constants, hyperparameters)


def run_round(program: Program, state: TrainState, plan: Round, *, fixed: bool) -> TrainState:
    """Take all the steps of a round.

    If `fixed`, the loop runs over the padding too and discards those updates, because a GPU would
    wait for the host at every iteration of a loop of variable length. A CPU skips the padding.
    """

    def take_step(step: Array, before: Weights) -> Weights:
        batch = jax.tree.map(lambda steps: steps[step], plan.batches)
        now, key = state._replace(weights=before), jax.random.key(plan.seeds[step])
        after = train_step(program, now, batch, plan.rates[step], key)
        if not fixed:
            return after
        return jax.tree.map(lambda a, b: lax.select(step < plan.steps, a, b), after, before)

    iterations = len(plan.rates) if fixed else plan.steps
    return state._replace(weights=lax.fori_loop(0, iterations, take_step, state.weights))


def train_step(
    program: Program, state: TrainState, batch: Batch, rate: Array, key: Array
) -> Weights:
    """Take one gradient step. This is a pure function, for use under `jax.jit`.

    Args:
        program: The network and the other static settings.
        state: The weights, constants and hyperparameters before the step.
        batch: The series to train on.
        rate: The learning rate.
        key: The random key for truncation, augmentation and dropout.

    Returns:
        The new parameters, their moving average and the optimiser's state.
    """
    (params, average, moments), constants, settings = state

    def objective(tree: Variables) -> Array:
        return loss(program, {**constants, "params": tree}, batch, settings, key)

    gradient = jax.grad(objective)(jax.tree.map(unfused, unflatten(program.network, params)))
    optimiser = descent_direction(program.optimiser, program.network, settings.weight_decay)
    direction, moments = optimiser.update(flatten(gradient), moments, params)
    params = params - rate * direction
    return Weights(params, update_average(params, average), moments)


def loss(
    program: Program, variables: Variables, batch: Batch, settings: Hyperparameters, key: Array
) -> Array:
    """The batch's mean cross-entropy, at one drawn truncation or in expectation over the prior."""
    network: Any = program.network
    hooks = training_hooks(network)
    x, lengths = jnp.transpose(batch.x, (2, 0, 1)), jnp.asarray(batch.lengths)
    size = (1 + augment.DRAWS + hooks.dropout_width, len(lengths))
    draws = jax.random.uniform(key, size, jnp.float32)
    for_length, for_jitter, for_dropout = jnp.split(draws, [1, 1 + augment.DRAWS])
    if program.augments:
        x = unfused(augment.jitter(x, lengths, for_jitter, settings.augment))
    keep = unfused(jnp.where(settings.dropout <= for_dropout.T, 1 / (1 - settings.dropout), 0))

    classes = variables[TRUE_SIZES]["classes"]
    mean_length = settings.rho * variables[TRUE_SIZES]["horizon"]
    if program.draws_truncation:
        cut = draw_truncation(for_length[0], mean_length, lengths)
        logits = network.apply(variables, x, cut, keep, method=hooks.end_logits)[None]
        weights = jnp.ones(logits.shape[:2], jnp.float32)
    else:
        logits = network.apply(variables, x, lengths, keep, method=hooks.window_logits)
        weights = window_probabilities(len(logits), hooks.stride, mean_length, lengths)
    chex.assert_shape(logits, (*weights.shape, network.shape.classes))
    is_class = jnp.arange(network.shape.classes)[None, None] < classes
    logits = jnp.where(is_class, logits, _IMPOSSIBLE)
    truth = jax.nn.one_hot(batch.codes, network.shape.classes, dtype=jnp.float32)[None]
    smoothing = settings.label_smoothing
    targets = (1 - smoothing) * truth + smoothing / classes * is_class
    return -(weights[..., None] * targets * jax.nn.log_softmax(logits)).sum() / len(lengths)


def draw_truncation(uniform: Array, mean: Array, lengths: Array) -> Array:
    """Turn `uniform` draws into geometric lengths (cases,) of this `mean`, at most `lengths`."""
    drawn = 1 + jnp.floor(jnp.log1p(-uniform) / _log_survival(mean))
    return jnp.minimum(drawn, lengths.astype(drawn.dtype)).astype(jnp.int32)


def window_probabilities(windows: int, stride: int, mean: Array, lengths: Array) -> Array:
    """The probability (windows, cases) that a drawn truncation ends in each window."""
    edges = jnp.arange(windows + 1)[:, None] * stride
    beyond = jnp.exp(edges.astype(jnp.float32) * _log_survival(mean))
    beyond = jnp.where(edges < lengths[None], beyond, 0)
    return beyond[:-1] - beyond[1:]


def _log_survival(mean: Array) -> Array:
    """The log of the probability of seeing one more sample, which the paper calls rho."""
    return jnp.log1p(-1 / jnp.maximum(mean, _MIN_MEAN_LENGTH))
