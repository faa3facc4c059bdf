"""The optimisers, on a network's parameters as one vector. Optax has the arithmetic."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jetsc.ops.fusion import unfused
from jetsc.series.namespace import namespace
from jetsc.training.network import Network, Variables, outline

OPTIMISERS = ("adam", "muon", "rmsprop")

_SQUARES_DECAY = 0.99  # Of the mean squared gradient.
_MUON_MOMENTUM = 0.9
_ADAM_SIZE = 0.2  # The usual root mean square of Adam's step, which Muon's is scaled to.
_MUON_RATE = 2.0  # Kernels take this many times the learning rate of the other arrays.


def flatten(tree: Variables | list[Array]) -> Any:
    """A tree of parameters as one float32 vector, on the host or the device."""
    parts = [leaf.ravel() for leaf in jax.tree.leaves(tree)]
    if namespace(*parts) is np:
        return np.concatenate(parts, dtype=np.float32)
    # A CPU copies whole vectors into place. Fused with their reshapes, it goes a value at a time.
    return unfused(jnp.concatenate(list(map(unfused, parts)), dtype=np.float32))


def unflatten(network: Network, vector: Any) -> Variables:
    """The inverse of `flatten`, for a network's parameters."""
    leaves, tree = jax.tree.flatten(outline(network)["params"])
    edges = np.cumsum([leaf.size for leaf in leaves])[:-1]
    parts = zip(namespace(vector).split(vector, edges), leaves, strict=True)
    return jax.tree.unflatten(tree, [a.reshape(leaf.shape).astype(leaf.dtype) for a, leaf in parts])


@functools.lru_cache(maxsize=256)
def initial_moments(name: str, network: Network) -> Any:
    """An optimiser's first state, on the host. Each of them starts from zeros."""
    params = flatten(network.blank_variables()["params"])
    shapes = jax.eval_shape(lambda: descent_direction(name, network, 0.0).init(params))
    return jax.tree.map(lambda leaf: np.broadcast_to(leaf.dtype.type(0), leaf.shape), shapes)


def descent_direction(name: str, network: Network, weight_decay: Any) -> Any:
    """An Optax transformation from a gradient to a step, without the learning rate.

    RMSprop takes the paper's L2 penalty through its gradient; the others decay weights directly.
    """
    import optax  # Slow to import, and only training needs it.

    decay = optax.add_decayed_weights(weight_decay * _mask(network, "kernel", "weights"))
    if name == "rmsprop":
        return optax.chain(decay, optax.scale_by_rms(_SQUARES_DECAY, eps_in_sqrt=False))
    adam = optax.scale_by_adam(b2=_SQUARES_DECAY)
    if name == "adam":
        return optax.chain(adam, decay)
    rates = 1 + (_MUON_RATE - 1) * _mask(network, "kernel")
    return optax.chain(_muon(network, adam), decay, optax.scale(rates))


def _mask(network: Network, *prefixes: str) -> Array:
    """`_named` as a vector of zeros and ones, with one for each parameter."""
    named = zip(
        jax.tree.leaves(outline(network)["params"]), _named(network, *prefixes), strict=True
    )
    return jnp.concatenate([jnp.full(leaf.size, is_named, jnp.float32) for leaf, is_named in named])


def _named(network: Network, *prefixes: str) -> list[bool]:
    """For each array of parameters, whether its name starts with one of `prefixes`."""
    paths = jax.tree.leaves_with_path(outline(network)["params"])
    return [str(path[-1].key).startswith(prefixes) for path, _ in paths]


def _muon(network: Network, adam: Any) -> Any:
    """Muon (Jordan et al. 2024) for the kernels, as (inputs, outputs); `adam` for the rest.

    Muon's momentum is Adam's first moment, so one state serves both.
    """
    import optax

    def update(gradient: Array, state: Any, params: Array) -> tuple[Array, Any]:
        by_adam, state = adam.update(gradient, state, params)
        nesterov = _MUON_MOMENTUM * state.mu + (1 - _MUON_MOMENTUM) * gradient
        steps, momenta = (jax.tree.leaves(unflatten(network, v)) for v in (by_adam, nesterov))
        kernels = np.flatnonzero(_named(network, "kernel"))
        matrices = [unfused(momenta[k].reshape(-1, momenta[k].shape[-1])) for k in kernels]
        orthogonal = lax.platform_dependent(matrices, cpu=_orthogonalised, default=_as_one_stack)
        for k, matrix in zip(kernels, orthogonal, strict=True):
            steps[k] = matrix * (_ADAM_SIZE * max(matrix.shape) ** 0.5)
        return flatten(steps), state

    return optax.GradientTransformation(adam.init, update)


def _orthogonalised(matrices: list[Array]) -> list[Array]:
    """Each of (..., rows, columns) with its singular values near 1, by Newton-Schulz steps."""
    from optax import contrib

    axes = [contrib.MuonDimensionNumbers(-2, -1)] * len(matrices)
    plain = contrib.scale_by_muon(beta=0, nesterov=False, weight_dimension_numbers=axes)
    return plain.update(matrices, plain.init(matrices))[0]


def _as_one_stack(matrices: list[Array]) -> list[Array]:
    """`_orthogonalised` in few launches. Rows and columns of zeros change nothing."""
    if not matrices:
        return []
    room = np.max([matrix.shape for matrix in matrices], axis=0)
    padded = [jnp.pad(m, [(0, spare) for spare in room - m.shape]) for m in matrices]
    (stack,) = _orthogonalised([jnp.stack(padded)])
    return [own[: len(m), : m.shape[1]] for own, m in zip(stack, matrices, strict=True)]
