"""Any Flax recurrent cell as an early classifier."""

from dataclasses import dataclass

import flax.linen as nn
import jax
from jax import Array
from jaxtyping import Float, Int

from jetsc.training.descent import GradientModel
from jetsc.training.network import Network, Shape, State


@dataclass(frozen=True, kw_only=True)
class Recurrent(GradientModel):
    """An early classifier made of a Flax recurrent cell and a linear read-out.

    A subclass defines `cell`. The training settings are those of `GradientModel`, except that
    `dropout` must be 0.

    Examples:
        >>> import flax.linen as nn
        >>> class SmallGRU(jetsc.Recurrent):
        ...     def cell(self):
        ...         return nn.GRUCell(16)
        >>> SmallGRU(steps=200).steps
        200
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("dropout", lambda dropout: dropout == 0, "0, as a cell has nothing to drop")

    def cell(self) -> nn.RNNCellBase:
        """Make a new cell, such as `nn.GRUCell(32)`."""
        raise NotImplementedError(f"{type(self).__name__} must define cell")

    def network(self, shape: Shape) -> "RecurrentNetwork":
        return RecurrentNetwork(shape, self.cell())


class RecurrentNetwork(Network):
    """Applies `cell` to each sample, and a dense layer to its output."""

    cell: nn.RNNCellBase

    @nn.nowrap
    def start(self, cases: int) -> State:
        one = self.cell.initialize_carry(jax.random.key(0), (1, self.shape.channels))
        return jax.tree.map(lambda leaf: leaf.repeat(cases, axis=0), one)

    @nn.compact
    def step(
        self, state: State, sample: Float[Array, "cases channels"], time: Int[Array, " cases"]
    ) -> tuple[State, Float[Array, "cases classes"]]:
        state, output = self.cell(state, sample)
        return state, nn.Dense(self.shape.classes)(output)
