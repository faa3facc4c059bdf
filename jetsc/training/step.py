"""One gradient step, and a compiled round of many. Pure functions of one replica.

A round either trains or validates. Both run the same steps, so both are one program: a validating
round counts its right answers and throws its updates away.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jetsc.metrics import PREFIXES
from jetsc.ops.fusion import unfused
from jetsc.series.namespace import namespace
from jetsc.training import augment
from jetsc.training.network import TRUE_SIZES, Examples, Network, Variables, outline

NEVER_TRUNCATED = 1e9  # A mean length, in horizons.

_MOMENT_DECAY = 0.99  # Of the mean squared gradient, for either optimiser.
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

    @property
    def validating(self) -> "Program":
        """Validation needs every window, which a drawn truncation does not score."""
        return replace(self, draws_truncation=False)


class Knobs(NamedTuple):
    """The settings that are traced, so that they can differ between replicas."""

    rho: Any
    dropout: Any
    weight_decay: Any
    label_smoothing: Any
    augment: Any
    averaging: Any  # The weight of each step's parameters in their running average.


class Weights(NamedTuple):
    """Parameters are one vector, so that an update is one kernel and not one for each array."""

    params: Any
    average: Any  # It follows the parameters slowly, and is what validation sees.
    optimiser: Any


class Record(NamedTuple):
    """What early stopping remembers."""

    steps: Any
    right: Any  # Answers, in the validation that is under way.
    most_right: Any
    best: Any  # The latest average that got so many right.
    stale: Any  # Validations since the first that did.


class TrainState(NamedTuple):
    weights: Weights
    record: Record
    constants: Variables  # Every collection but the parameters.
    decayed: Any  # For each parameter, whether weight decay acts on it.


class Leg(NamedTuple):
    """A stretch of training, or one validation. A replica that has lost `patience` skips it."""

    rows: Any  # (steps, batch), with -1 in a validation's empty places
    rates: Any  # (steps,)
    seeds: Any  # (steps,)
    knobs: Knobs
    validates: Any
    patience: Any


class Round(NamedTuple):
    """A piece of a leg, padded to a fixed length, of which the first `steps` count."""

    leg: Leg
    steps: Any
    is_last: Any


def initial_state(program: Program, variables: Variables) -> TrainState:
    """On the host, from padded variables. Every optimiser here starts from zeros."""
    named = jax.tree.leaves_with_path(variables["params"])
    params = np.concatenate([np.ravel(leaf) for _, leaf in named], dtype=np.float32)
    decays = [str(path[-1].key).startswith(("kernel", "weights")) for path, _ in named]
    decayed = np.repeat(decays, [np.size(leaf) for _, leaf in named])
    moments = jax.eval_shape(_optimiser(program.optimiser, 0.0).init, params)
    zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), moments)
    record = Record(np.int32(0), np.int32(0), np.int32(-1), params, np.int32(0))
    constants = {name: tree for name, tree in variables.items() if name != "params"}
    return TrainState(Weights(params, params, zeros), record, constants, decayed)


def unflatten(network: Network, params: Any) -> Variables:
    """A network's tree of parameters, from their vector on the host or the device."""
    leaves, tree = jax.tree.flatten(outline(network)["params"])
    edges = np.cumsum([leaf.size for leaf in leaves])[:-1]
    parts = zip(namespace(params).split(params, edges), leaves, strict=True)
    return jax.tree.unflatten(tree, [a.reshape(leaf.shape).astype(leaf.dtype) for a, leaf in parts])


def run_round(
    program: Program, state: TrainState, plan: Round, data: Examples, *, fixed: bool
) -> TrainState:
    """Take a round's steps in one dispatch, with the data on the device.

    A `fixed` round runs its whole length and masks the spare steps, as a GPU would wait for the
    host at each turn of a loop with a traced count. A CPU does better to skip them.
    """
    leg, before = plan.leg, state.weights
    going = state.record.stale < leg.patience
    steps = jnp.where(going, plan.steps, 0)

    def take_step(step: Array, carried: tuple[Weights, Array]) -> tuple[Weights, Array]:
        rows, key = leg.rows[step], jax.random.key(leg.seeds[step])
        now = state._replace(weights=carried[0])
        weights, right = train_step(program, now, data.take(rows), leg.knobs, leg.rates[step], key)
        after = weights, carried[1] + right.sum(where=rows >= 0, dtype=jnp.int32)
        return _choose(step < steps, after, carried) if fixed else after

    first = before._replace(params=_choose(leg.validates, before.average, before.params))
    turns = len(leg.rates) if fixed else steps
    after, right = lax.fori_loop(0, turns, take_step, (first, jnp.int32(0)))
    trained = state.record._replace(steps=state.record.steps + steps)
    counted = state.record._replace(right=state.record.right + right)
    counted = _choose(going & plan.is_last, _judge(counted, before.average), counted)
    weights, record = _choose(leg.validates, (before, counted), (after, trained))
    return state._replace(weights=weights, record=record)


def _judge(record: Record, average: Array) -> Record:
    """Close a validation of the weights `average`."""
    return record._replace(
        right=jnp.int32(0),
        most_right=jnp.maximum(record.right, record.most_right),
        best=_choose(record.right >= record.most_right, average, record.best),
        stale=_choose(record.right > record.most_right, jnp.int32(0), record.stale + 1),
    )


def _choose(condition: Array, if_so: Any, if_not: Any) -> Any:
    return jax.tree.map(lambda a, b: lax.select(condition, a, b), if_so, if_not)


def train_step(
    program: Program, state: TrainState, batch: Examples, knobs: Knobs, rate: Array, key: Array
) -> tuple[Weights, Array]:
    """The new weights, and how many of each series' prefixes (cases,) the old ones got right."""

    def objective(tree: Variables) -> tuple[Array, Array]:
        return loss(program, {**state.constants, "params": tree}, batch, knobs, key)

    params, average, moments = state.weights
    tree = jax.tree.map(unfused, unflatten(program.network, params))
    by_array, logits = jax.grad(objective, has_aux=True)(tree)
    # A CPU copies whole vectors into place. Fused with their reshapes, it goes a value at a time.
    parts = [unfused(part.ravel()) for part in jax.tree.leaves(by_array)]
    gradient = jnp.concatenate(parts, dtype=params.dtype)
    optimiser = _optimiser(program.optimiser, knobs.weight_decay * state.decayed)
    update, moments = optimiser.update(unfused(gradient), moments, params)
    params = params - rate * update
    weights = Weights(params, knobs.averaging * params + (1 - knobs.averaging) * average, moments)
    return weights, right_prefixes(logits, batch, program.network.stride, knobs.rho)


def loss(
    program: Program, variables: Variables, batch: Examples, knobs: Knobs, key: Array
) -> tuple[Array, Array]:
    """Mean cross-entropy under the truncation prior, at one draw or in expectation; and logits."""
    network: Any = program.network
    x, lengths = jnp.transpose(batch.x, (2, 0, 1)), jnp.asarray(batch.lengths)
    size = (1 + augment.DRAWS + network.droppable, len(lengths))
    draws = jax.random.uniform(key, size, jnp.float32)
    for_length, for_jitter, for_dropout = jnp.split(draws, [1, 1 + augment.DRAWS])
    if program.augments:
        x = unfused(augment.jitter(x, lengths, for_jitter, knobs.augment))
    keep = unfused(jnp.where(knobs.dropout <= for_dropout.T, 1 / (1 - knobs.dropout), 0))

    classes = variables[TRUE_SIZES]["classes"]
    mean_length = knobs.rho * variables[TRUE_SIZES]["horizon"]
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
    targets = (1 - knobs.label_smoothing) * truth + knobs.label_smoothing / classes * is_class
    return -(shares[..., None] * targets * jax.nn.log_softmax(logits)).sum() / len(lengths), logits


def right_prefixes(logits: Array, batch: Examples, stride: int, rho: Array) -> Array:
    """(cases,): right answers at the twenty standard prefixes, each at its nearest window's end.

    A model that trains on whole series is asked about the whole series each time.
    """
    lengths = batch.lengths[None]
    seen = -(-jnp.arange(1, PREFIXES + 1)[:, None] * lengths // PREFIXES)
    nearest, last = (seen + stride // 2) // stride - 1, (lengths - 1) // stride
    is_whole = (seen == lengths) | (rho >= NEVER_TRUNCATED)
    windows = jnp.where(is_whole, last, jnp.maximum(nearest, 0))
    answers = jnp.take_along_axis(logits.argmax(axis=-1), windows, axis=0, mode="clip")
    return (answers == batch.codes[None]).sum(axis=0)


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


def _optimiser(name: str, weight_decay: Any) -> Any:
    """The direction of descent, without its learning rate.

    RMSprop takes the paper's L2 penalty through its gradient; Adam decays weights directly.
    """
    import optax  # Slow to import, and only training needs it.

    decay = optax.add_decayed_weights(weight_decay)
    if name == "rmsprop":
        return optax.chain(decay, optax.scale_by_rms(_MOMENT_DECAY, eps_in_sqrt=False))
    return optax.chain(optax.scale_by_adam(b2=_MOMENT_DECAY), decay)
