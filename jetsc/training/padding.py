"""Padding a network to rounded sizes, so that data sets of similar sizes share compiled code.

Variables are padded only for training and scoring. A classifier holds and saves them unpadded.
"""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jetsc.training.network import TRUE_SIZES, Network, Variables, variable_shapes


def round_up(size: int, sizes: Sequence[int]) -> int:
    """The first of `sizes` that is at least `size`, or `size` itself if there is none."""
    return next((round_size for round_size in sizes if round_size >= size), size)


def shared_network(network: Network) -> Network:
    """The network to compile in place of `network`.

    Only networks of one channel are padded, because multivariate data sets seldom have the same
    number of channels, and so could not share a program.
    """
    return network.with_padding() if network.shape.channels == 1 else network


def pad_to(array: Any, shape: Sequence[int]) -> Any:
    """Pad `array` to `shape`, with zeros at the end of each axis."""
    if array.shape == tuple(shape):
        return array
    padded = np.zeros(shape, array.dtype)
    padded[tuple(map(slice, array.shape))] = jax.device_get(array)
    return padded


def pad_variables(network: Network, variables: Variables) -> Variables:
    """Pad the variables of `network` for `shared_network(network)`, and add the unpadded sizes."""
    if (shared := shared_network(network)) is not network:
        variables = jax.tree.map(
            lambda a, leaf: pad_to(a, leaf.shape), variables, variable_shapes(shared)
        )
    return {**variables, TRUE_SIZES: jax.tree.map(np.int32, network.true_sizes())}


def crop_variables(network: Network, padded: Variables) -> Variables:
    """The inverse of `pad_variables`."""
    variables = {name: tree for name, tree in padded.items() if name != TRUE_SIZES}
    return jax.tree.map(
        lambda a, leaf: np.array(a[tuple(map(slice, leaf.shape))]),
        variables,
        variable_shapes(network),
    )
