"""A literal implementation of the EA-ConvNet paper, one series at a time, to read beside it.

The paper is *Earliness-Aware Deep Convolutional Networks for Early Time Series Classification*.
This version is far too slow to use. The tests check the fast forms in `trunk.py`, and the training
step, against it under `EAConvNet.paper()`. docs/papers.md lists the choices that were made where
the paper is silent.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

FILTERS = (48, 48, 96)
"""The number of filters in each layer of an EA-ConvNet's branch (section 5.2 of the paper)."""

# Section 3.2.2: each branch's filter size, as a fraction of the series' length.
KERNEL_FRACTIONS = (0.03, 0.05, 0.10)


class Layer(NamedTuple):
    weights: Array  # A convolution's are (taps, inputs, filters), with the newest tap last.
    bias: Array


class Weights(NamedTuple):
    branches: list[list[Layer]]  # The paper's three "channels", of three layers each.
    output: Layer


def convolve(series: Array, layer: Layer) -> Array:
    """Section 2, first equation: `o[i] = sum_j g[j] d[i - j]`, for a series (time, inputs).

    The paper centres each filter on `i`. Here it ends at `i`, so that it reads no later sample.
    """
    taps = len(layer.weights)
    padded = jnp.pad(series, ((taps - 1, 0), (0, 0)))
    terms = (padded[j : j + len(series)] @ layer.weights[j] for j in range(taps))
    return sum(terms, layer.bias[None])


def max_pool(activations: Array, factor: int) -> Array:
    """Section 2, second equation, with section 3.2.2's regions, which do not overlap."""
    regions = range(0, len(activations), factor)
    return jnp.stack([activations[start : start + factor].max(axis=0) for start in regions])


def features(weights: Weights, series: Array, pool: int) -> Array:
    """Section 3.2.2: `F_i(T) = max_j O_i(T)[j]`, for every branch's last filters (288,)."""
    maxima = []
    for first, second, third in weights.branches:
        hidden = max_pool(jax.nn.relu(convolve(series, first)), pool)
        hidden = max_pool(jax.nn.relu(convolve(hidden, second)), pool)
        maxima.append(jax.nn.relu(convolve(hidden, third)).max(axis=0))
    return jnp.concatenate(maxima)


def logits(weights: Weights, series: Array, pool: int, keep: Array | float = 1.0) -> Array:
    """Section 3.2.3's output layer (classes,). `keep` is SpatialDropout's mask on the features."""
    return (features(weights, series, pool) * keep) @ weights.output.weights + weights.output.bias


def loss(
    weights: Weights, batch: Sequence[Array], labels: Sequence[int], pool: int, keeps: Array
) -> Array:
    """Section 3.2.3's cross-entropy, `-sum_i log p_y(T_i)`, divided by the size of the batch."""
    cases = zip(batch, labels, keeps, strict=True)
    terms = [jax.nn.log_softmax(logits(weights, x, pool, keep))[y] for x, y, keep in cases]
    return -jnp.mean(jnp.stack(terms))


def rmsprop(
    weights: Weights, squares: Weights, gradient: Weights, rate: float, decay: float
) -> tuple[Weights, Weights]:
    """Section 5.2's optimiser and L2 penalty: the new weights, and mean squared gradients."""

    def penalised(layer: Layer, layer_gradient: Layer) -> Layer:
        return Layer(layer_gradient.weights + decay * layer.weights, layer_gradient.bias)

    gradient = jax.tree.map(penalised, weights, gradient, is_leaf=lambda n: isinstance(n, Layer))
    squares = jax.tree.map(lambda s, g: 0.99 * s + 0.01 * g**2, squares, gradient)
    steps = jax.tree.map(lambda g, s: rate * g / (jnp.sqrt(s) + 1e-8), gradient, squares)
    return jax.tree.map(jnp.subtract, weights, steps), squares


def initial_weights(length: int, classes: int, rng: np.random.Generator) -> Weights:
    """Algorithm 1, line 3: uniform on [-0.5, 0.5]."""

    def layer(*shape: int) -> Layer:
        return Layer(*(jnp.float32(rng.uniform(-0.5, 0.5, size)) for size in (shape, shape[-1])))

    sizes = [max(2, round(fraction * length)) for fraction in KERNEL_FRACTIONS]
    widths = list(zip((1, *FILTERS), FILTERS, strict=False))
    branches = [[layer(taps, *width) for width in widths] for taps in sizes]
    return Weights(branches, layer(len(sizes) * FILTERS[-1], classes))


def train(
    x: np.ndarray,
    labels: np.ndarray,
    rho: float,
    should_stop: Callable[[Weights], bool],
    rng: np.random.Generator,
    *,
    pool: int = 3,
    dropout: float = 0.4,
    decay: float = 1e-5,
    rate: float = 1e-3,
    batch: int = 50,
) -> Weights:
    """Algorithm 1, on series (cases, length). `should_stop` validates, as in lines 10 and 11."""
    weights = initial_weights(x.shape[1], labels.max() + 1, rng)
    squares = jax.tree.map(jnp.zeros_like, weights)
    while True:
        rows = rng.integers(len(x), size=batch)  # Line 5.
        cuts = rng.geometric(1 - rho, batch)  # Line 6: P(s) = rho ** (s - 1) * (1 - rho).
        truncated = [x[row, :cut, None] for row, cut in zip(rows, cuts, strict=True)]  # Line 7.
        keeps = (rng.random((batch, len(weights.output.weights))) >= dropout) / (1 - dropout)
        gradient = jax.grad(loss)(weights, truncated, labels[rows], pool, keeps)  # Lines 8 and 9.
        weights, squares = rmsprop(weights, squares, gradient, rate, decay)
        if should_stop(weights):
            return weights
