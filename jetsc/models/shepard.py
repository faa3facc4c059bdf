"""Shepard interpolation (equations 4 and 5 of the SINN paper), and the initial nodes for it.

A node is a prototype with a class distribution. The output for an input is the mean of the nodes'
distributions, weighted by a negative power of the input's distance from each.
"""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # SciPy loads its submodules on first use, so this import is cheap.
from jax import Array, lax

from jetsc.training.network import HostInitialised

_EPSILON = 1e-6  # This is added to distances, whose inverse would be infinite at a node.
_MIN_PROBABILITY = 1e-12  # This keeps a logarithm finite.
_INITIAL_CLASS_LOGIT = 6.0
_INITIAL_EXPONENT = 4.0
_KMEANS_ROUNDS = 10


class ShepardLayer(HostInitialised):
    """Averages the nodes' class distributions (the paper's `u`) by `distance ** -exponent`."""

    nodes: int
    classes: int

    def setup(self) -> None:
        self.log_exponent = self.weight("log_exponent")
        self.outputs = self.weight("outputs", self.nodes, self.classes)

    def __call__(self, distances: Array, true_sizes: Mapping[str, Array] | None = None) -> Array:
        """Log probabilities (..., classes) from distances (..., nodes).

        In a padded network, `true_sizes` gives the numbers of nodes and classes that are real.
        """
        log_weights = -jnp.exp(self.log_exponent) * jnp.log(distances + _EPSILON)
        outputs = self.outputs
        if true_sizes:
            log_weights = _mask_padding(true_sizes["nodes"], log_weights)
            outputs = _mask_padding(true_sizes["classes"], outputs)
        return jnp.log(jax.nn.softmax(log_weights) @ jax.nn.softmax(outputs) + _MIN_PROBABILITY)


def _mask_padding(count: Array, logits: Array) -> Array:
    """Set all but the first `count` logits on the last axis to minus infinity."""
    index = lax.broadcasted_iota(jnp.int32, logits.shape, logits.ndim - 1)
    return jnp.where(index < count, logits, -jnp.inf)


def initial_shepard(classes: int, nodes_per_class: int) -> dict[str, np.ndarray]:
    """Initial parameters, in which each node predicts one class. The nodes are in class order."""
    one_hot = np.repeat(np.eye(classes, dtype=np.float32), nodes_per_class, axis=0)
    return {
        "log_exponent": np.array(np.log(_INITIAL_EXPONENT), np.float32),
        "outputs": one_hot * np.float32(_INITIAL_CLASS_LOGIT + np.log(classes)),
    }


def class_centres(
    points: np.ndarray, codes: np.ndarray, classes: int, count: int, rng: np.random.Generator
) -> np.ndarray:
    """`count` k-means centres for each class, in class order (classes * count, features)."""
    return np.concatenate([_kmeans(points[codes == code], count, rng) for code in range(classes)])


def _kmeans(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Lloyd's algorithm. Unlike SciPy's, it accepts repeated points, and fewer than `count`."""
    centres = points[np.resize(rng.permutation(len(points)), count)]
    nearest = np.full(len(points), -1)
    for _ in range(_KMEANS_ROUNDS):
        distances = scipy.spatial.distance.cdist(points, centres, "sqeuclidean")
        before, nearest = nearest, distances.argmin(axis=1)
        if (nearest == before).all():
            break
        for centre in np.unique(nearest):
            centres[centre] = points[nearest == centre].mean(axis=0)
    return centres
