"""Adam, Muon and RMSprop from Optax, applied to a network's parameters as one flat vector.

With one vector, an update is a few large operations rather than several for every array. Optax is
imported inside the functions, because it is slow to import and only training needs it.
"""

import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jetsc.ops.fusion import unfused
from jetsc.series.namespace import namespace
from jetsc.training.gradient_network import OptimiserMasks, training_hooks
from jetsc.training.network import Network, Variables, variable_shapes

if TYPE_CHECKING:
    from optax import GradientTransformation, OptState

OPTIMISERS = ("adam", "muon", "rmsprop")

_SQUARES_DECAY = 0.99  # The decay rate of the running mean of squared gradients.
_MUON_MOMENTUM = 0.9
_ADAM_SIZE = 0.2  # Muon's step is scaled to this root mean square, which is typical of Adam's.
_MUON_RATE = 2.0  # Muon's arrays take this many times the learning rate of the others.

_AVERAGING = 0.04  # The weight of the newest parameters in their exponential moving average.


def flatten(tree: Variables | list[Array]) -> Any:
    """Concatenate a tree of parameters into one float32 vector, with NumPy or with JAX."""
    parts = [leaf.ravel() for leaf in jax.tree.leaves(tree)]
    if namespace(*parts) is np:
        return np.concatenate(parts, dtype=np.float32)
    # On a CPU, `unfused` lets XLA copy each array whole, rather than a value at a time.
    return unfused(jnp.concatenate(list(map(unfused, parts)), dtype=np.float32))


def unflatten(network: Network, vector: Any) -> Variables:
    """The inverse of `flatten`, for a network's parameters."""
    leaves, tree = jax.tree.flatten(variable_shapes(network)["params"])
    edges = np.cumsum([leaf.size for leaf in leaves])[:-1]
    parts = zip(namespace(vector).split(vector, edges), leaves, strict=True)
    return jax.tree.unflatten(tree, [a.reshape(leaf.shape).astype(leaf.dtype) for a, leaf in parts])


@functools.lru_cache(maxsize=256)
def initial_moments(name: str, network: Network) -> "OptState":
    """The initial state of the optimiser `name`, which is all zeros, as NumPy arrays."""
    params = flatten(network.blank_variables()["params"])
    shapes = jax.eval_shape(lambda: descent_direction(name, network, 0.0).init(params))
    return jax.tree.map(lambda leaf: np.broadcast_to(leaf.dtype.type(0), leaf.shape), shapes)


def descent_direction(
    name: str, network: Network, weight_decay: Array | float
) -> "GradientTransformation":
    """The Optax transformation from a gradient to a step, before the learning rate is applied.

    With RMSprop, weight decay is an L2 penalty that is added to the gradient, as in the EA-ConvNet
    paper. With Adam and Muon it is decoupled from the gradient, as in AdamW.
    """
    import optax

    masks = optimiser_masks(network)
    decay = optax.add_decayed_weights(weight_decay * _flat_mask(network, masks.weight_decay))
    if name == "rmsprop":
        return optax.chain(decay, optax.scale_by_rms(_SQUARES_DECAY, eps_in_sqrt=False))
    adam = optax.scale_by_adam(b2=_SQUARES_DECAY)
    if name == "adam":
        return optax.chain(adam, decay)
    rates = 1 + (_MUON_RATE - 1) * _flat_mask(network, masks.muon)
    return optax.chain(_muon(network, masks.muon, adam), decay, optax.scale(rates))


def update_average(params: Array, average: Array) -> Array:
    """Move the exponential moving `average` of the parameters towards the newest `params`."""
    import optax

    return optax.incremental_update(params, average, _AVERAGING)


def optimiser_masks(network: Network) -> OptimiserMasks:
    """The arrays of `network`'s parameters that weight decay and Muon apply to."""
    return training_hooks(network).optimiser_masks(variable_shapes(network)["params"])


def _flat_mask(network: Network, mask: Variables) -> Array:
    """Expand a bool for each array of parameters into a 0 or 1 for each entry of their vector."""
    params = variable_shapes(network)["params"]
    parts = jax.tree.map(
        lambda leaf, chosen: jnp.full(leaf.size, chosen, jnp.float32), params, mask
    )
    return jnp.concatenate(jax.tree.leaves(parts))


def _muon(
    network: Network, mask: Variables, adam: "GradientTransformation"
) -> "GradientTransformation":
    """Muon (Jordan et al. 2024) for the arrays in `mask`, and `adam` for the rest.

    Muon treats each array as a matrix (inputs, outputs). Its momentum is the same as Adam's first
    moment, so Adam's state serves both.
    """
    import optax

    def update(gradient: Array, state: Any, params: Array) -> tuple[Array, Any]:
        by_adam, state = adam.update(gradient, state, params)
        nesterov = _MUON_MOMENTUM * state.mu + (1 - _MUON_MOMENTUM) * gradient
        steps, momenta = (jax.tree.leaves(unflatten(network, v)) for v in (by_adam, nesterov))
        chosen = np.flatnonzero(jax.tree.leaves(mask))
        matrices = [unfused(momenta[k].reshape(-1, momenta[k].shape[-1])) for k in chosen]
        orthogonal = lax.platform_dependent(matrices, cpu=_orthogonalised, default=_as_one_stack)
        for k, matrix in zip(chosen, orthogonal, strict=True):
            steps[k] = matrix * (_ADAM_SIZE * max(matrix.shape) ** 0.5)
        return flatten(steps), state

    return optax.GradientTransformation(adam.init, update)


def _orthogonalised(matrices: list[Array]) -> list[Array]:
    """Bring the singular values of each matrix, or stack of matrices, near 1 by Newton-Schulz."""
    from optax import contrib

    axes = [contrib.MuonDimensionNumbers(-2, -1)] * len(matrices)
    plain = contrib.scale_by_muon(beta=0, nesterov=False, weight_dimension_numbers=axes)
    return plain.update(matrices, plain.init(matrices))[0]


def _as_one_stack(matrices: list[Array]) -> list[Array]:
    """`_orthogonalised` on one zero-padded stack, so that an accelerator launches fewer kernels.

    Rows and columns of zeros do not change the result.
    """
    if not matrices:
        return []
    largest = np.max([matrix.shape for matrix in matrices], axis=0)
    padded = [jnp.pad(m, [(0, spare) for spare in largest - m.shape]) for m in matrices]
    (stack,) = _orthogonalised([jnp.stack(padded)])
    return [
        padded_result[: len(m), : m.shape[1]]
        for padded_result, m in zip(stack, matrices, strict=True)
    ]
