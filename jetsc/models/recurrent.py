"""Any Flax recurrent cell as an early classifier."""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
from jax import Array

from jetsc.training.descent import GradientModel
from jetsc.training.network import Network, Shape


@dataclass(frozen=True, kw_only=True)
class Recurrent(GradientModel):
    """A recurrent cell with a linear read-out. A subclass defines `cell`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("dropout", lambda share: share == 0, "0, as a cell has nothing to drop")

    def cell(self) -> nn.RNNCellBase:
        """A new cell, such as `nn.GRUCell(32)`."""
        raise NotImplementedError(f"{type(self).__name__} must define cell")

    def network(self, shape: Shape) -> "RecurrentNetwork":
        return RecurrentNetwork(shape, self.cell())


class RecurrentNetwork(Network):
    cell: nn.RNNCellBase

    @nn.nowrap
    def start(self, cases: int) -> Any:
        one = self.cell.initialize_carry(jax.random.key(0), (1, self.shape.channels))
        return jax.tree.map(lambda leaf: leaf.repeat(cases, axis=0), one)

    @nn.compact
    def step(self, state: Any, sample: Array, time: Array) -> tuple[Any, Array]:
        state, output = self.cell(state, sample)
        return state, nn.Dense(self.shape.classes)(output)
