"""Running a network inside one of round sizes, so that data sets share compiled programs.

Padding lasts only as long as a computation: what a classifier holds and saves has its true sizes.
"""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jetsc.training.network import TRUE_SIZES, Network, Variables, outline


def round_up(size: int, sizes: Sequence[int]) -> int:
    """The first of `sizes` that holds `size`, or `size` itself if none does."""
    return next((round_size for round_size in sizes if round_size >= size), size)


def shared_network(network: Network) -> Network:
    """The network that is compiled. Sets with several channels seldom match, so are not padded."""
    return network.with_padding() if network.shape.channels == 1 else network


def pad_to(array: Any, shape: Sequence[int]) -> Any:
    """`array` with zeros at the end of each axis."""
    if array.shape == tuple(shape):
        return array
    padded = np.zeros(shape, array.dtype)
    padded[tuple(map(slice, array.shape))] = jax.device_get(array)
    return padded


def pad_variables(network: Network, variables: Variables) -> Variables:
    """The variables with which `shared_network(network)` answers as `network` does."""
    if (shared := shared_network(network)) is not network:
        variables = jax.tree.map(lambda a, room: pad_to(a, room.shape), variables, outline(shared))
    return {**variables, TRUE_SIZES: jax.tree.map(np.int32, network.true_sizes())}


def crop_variables(network: Network, padded: Variables) -> Variables:
    """The inverse of `pad_variables`."""
    own = {name: tree for name, tree in padded.items() if name != TRUE_SIZES}
    return jax.tree.map(
        lambda a, room: np.array(a[tuple(map(slice, room.shape))]), own, outline(network)
    )
