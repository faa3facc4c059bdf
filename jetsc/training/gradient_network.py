"""The optional methods through which a network can customise its training by gradient descent."""

from typing import NamedTuple

import flax.linen as nn
import jax
from jax import Array
from jaxtyping import Float, Int

from jetsc.training.network import Network, Variables


class OptimiserMasks(NamedTuple):
    """Which parameters get which treatment. Each mask has a bool for each array of parameters.

    Attributes:
        weight_decay: The arrays that weight decay shrinks.
        muon: The arrays that Muon updates, as matrices whose columns are the last axis. Adam
            updates the others. The other optimisers do not read this mask.
    """

    weight_decay: Variables
    muon: Variables


class GradientNetwork(Network):
    """A `Network` with hooks for gradient training, all of them optional.

    A plain `Network` trains as if it had the defaults below. Subclass this one in order to:

    - use dropout: define `dropout_width`, and apply `keep` in `window_logits` and `end_logits`;
    - train on fewer prefixes, for speed: define `stride` and `window_logits`;
    - choose the parameters that weight decay and Muon apply to: define `optimiser_masks`.
    """

    @property
    def stride(self) -> int:
        """The number of samples between the prefixes that `window_logits` scores."""
        return 1

    @property
    def dropout_width(self) -> int:
        """The number of features that dropout can drop, which is the width of `keep`."""
        return 0

    def window_logits(
        self,
        x: Float[Array, "time cases channels"],
        lengths: Int[Array, " cases"],
        keep: Float[Array, "cases dropout_width"],
    ) -> Float[Array, "windows cases classes"]:
        """The logits at the end of each window of `stride` samples, for `truncation="expected"`.

        Args:
            x: A batch of series (time, cases, channels).
            lengths: Their lengths (cases,). The window in which a series ends is scored at that
                end, and the loss ignores later ones.
            keep: The dropout mask (cases, dropout_width): 0 for a feature that is dropped, and
                `1 / (1 - dropout)` for one that is kept.

        Returns:
            Logits (windows, cases, classes).
        """
        return self(x)

    def end_logits(
        self,
        x: Float[Array, "time cases channels"],
        lengths: Int[Array, " cases"],
        keep: Float[Array, "cases dropout_width"],
    ) -> Float[Array, "cases classes"]:
        """`truncated` with the dropout mask `keep`, for `truncation="drawn"`."""
        return self.truncated(x, lengths)

    @nn.nowrap
    def optimiser_masks(self, params: Variables) -> OptimiserMasks:
        """By default, weight decay and Muon apply to the arrays that have two or more axes.

        Args:
            params: The tree of parameters, with a `jax.ShapeDtypeStruct` for each array.

        Returns:
            Two trees of bools with the structure of `params`.
        """
        is_matrix = jax.tree.map(lambda leaf: leaf.ndim >= 2, params)
        return OptimiserMasks(weight_decay=is_matrix, muon=is_matrix)


def training_hooks(network: Network) -> GradientNetwork:
    """`network` if it has the hooks, or else a stand-in that has their defaults.

    Flax's `network.apply(..., method=hooks.end_logits)` runs the method on `network` in both cases.
    """
    return network if isinstance(network, GradientNetwork) else GradientNetwork(network.shape)
