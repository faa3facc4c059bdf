"""Shepard interpolation (equations 4 and 5 of the SINN paper), and where its nodes start."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.spatial.distance import cdist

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

    def __call__(self, distances: Array) -> Array:
        """Log probabilities (..., classes) from distances (..., nodes)."""
        weights = jax.nn.softmax(-jnp.exp(self.log_exponent) * jnp.log(distances + TOUCHING))
        return jnp.log(weights @ jax.nn.softmax(self.outputs) + _LEAST_PROBABILITY)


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
    for _ in range(_KMEANS_ROUNDS):
        nearest = cdist(points, centres, "sqeuclidean").argmin(axis=1)
        for centre in np.unique(nearest):
            centres[centre] = points[nearest == centre].mean(axis=0)
    return centres
