"""Shepard interpolation (equations 4 and 5 of the SINN paper), and where its nodes start."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # Its parts load on first use, and only fitting needs them.
from jax import Array, lax

from jetsc.training.network import Weighted

TOUCHING = 1e-6  # Added to distances, whose inverse is infinite at a node.
_LEAST_PROBABILITY = 1e-12  # Keeps a logarithm finite.
_OWN_CLASS_LOGIT = 6.0
_FIRST_EXPONENT = 4.0
_KMEANS_ROUNDS = 10


class ShepardLayer(Weighted):
    """Each node's class distribution `u`, averaged with weights `distance ** -exponent`."""

    nodes: int
    classes: int

    def setup(self) -> None:
        self.log_exponent = self.weight("log_exponent")
        self.outputs = self.weight("outputs", self.nodes, self.classes)

    def __call__(self, distances: Array, true_sizes: Mapping[str, Array] | None = None) -> Array:
        """Log probabilities (..., classes) from distances (..., nodes), leaving out any padding."""
        closeness = -jnp.exp(self.log_exponent) * jnp.log(distances + TOUCHING)
        outputs = self.outputs
        if true_sizes:
            closeness = _only_first(true_sizes["nodes"], closeness)
            outputs = _only_first(true_sizes["classes"], outputs)
        return jnp.log(jax.nn.softmax(closeness) @ jax.nn.softmax(outputs) + _LEAST_PROBABILITY)


def _only_first(count: Array, logits: Array) -> Array:
    places = lax.broadcasted_iota(jnp.int32, logits.shape, logits.ndim - 1)
    return jnp.where(places < count, logits, -jnp.inf)


def initial_shepard(classes: int, nodes_per_class: int) -> dict[str, np.ndarray]:
    """A layer whose nodes, in class order, each stand for their own class."""
    own_class = np.repeat(np.eye(classes, dtype=np.float32), nodes_per_class, axis=0)
    return {
        "log_exponent": np.array(np.log(_FIRST_EXPONENT), np.float32),
        "outputs": own_class * np.float32(_OWN_CLASS_LOGIT + np.log(classes)),
    }


def class_centres(
    points: np.ndarray, codes: np.ndarray, classes: int, count: int, rng: np.random.Generator
) -> np.ndarray:
    """(classes * count, features): `count` k-means centres of each class, in class order."""
    return np.concatenate([_kmeans(points[codes == code], count, rng) for code in range(classes)])


def _kmeans(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Lloyd's rounds. Unlike SciPy's, they take repeated points and fewer points than centres."""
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
