"""Earliness-Aware Deep Convolutional Networks: the settings, and the first weights."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import jax
import numpy as np

from jetsc.models.convnet.network import ConvNetwork
from jetsc.models.shepard import initial_shepard
from jetsc.training.descent import GradientModel
from jetsc.training.network import Examples, Shape, Variables
from jetsc.training.padding import round_up

GRID: dict[str, tuple[Any, ...]] = {
    "rho": (0.25, 0.5, 1.0, 2.0),
    "pool": (2, 3, 5),
    "dropout": (0.4, 0.5, 0.6),
    "weight_decay": (0.0, 1e-6, 1e-5, 1e-4),
}
_DIRECT_DECAYS = (0.0, 0.005, 0.05, 0.5)  # Adam and Muon decay weights directly.
_HORIZONS = (32, 64, 96, 160, 192, 324, 512, 768, 1024, 1536, 2048, 3072)
_KERNEL_SHARES = (0.03, 0.05, 0.10)  # Of the length, one for each branch.
_MOST_TAPS = 96  # Without a cap, cost grows with the square of the length.
_SHORT_DEEP_TAPS = (3, 5, 9)
_DEEP_POSITIONS = 32
_FIRST_SPREADS = {"bias_0": 0.5, "centres": 0.3}  # Other weights but the kernels start at zero.
_FIRST_LAYER_SCALE = 0.3  # Small random filters are sooner outweighed by learned ones.
_LEAST_SPREAD = 1e-4  # Differences smaller than this are rounding, and are not amplified.


@dataclass(frozen=True, kw_only=True)
class EAConvNet(GradientModel):
    """Three convolutional branches, max-over-time and a softmax, trained on truncated series.

    The defaults are our recipe; `EAConvNet.paper()` is the printed one.

    Attributes:
        pool: The pooling factor; by default, one that leaves about 32 positions to the last layer.
        differences: Add each channel's first differences as an input.
        channel_norm: Scale each position's activations to unit root mean square.
        short_deep_kernels: Layers two and three have 3, 5 and 9 taps, not the first layer's.
        rich_features: Read each last filter's mean and newest value beside its maximum.
        knots: The head's weights are interpolated between this many times; 1 fixes them.
        head: "linear", or "sinn" for Shepard interpolation between one node a class.
        initialisation: "scaled" by each layer's inputs, or "uniform" on [-0.5, 0.5].
        weight_decay: By default 0.5 with Muon, and 0.05 with another optimiser.
        round_length: Size the kernels and pooling for the next of twelve round lengths, not for
            the horizon itself, so that data sets share compilations.
    """

    pool: int | None = None
    differences: bool = True
    channel_norm: bool = True
    short_deep_kernels: bool = True
    rich_features: bool = True
    knots: int = 8
    head: Literal["linear", "sinn"] = "linear"
    initialisation: Literal["scaled", "uniform"] = "scaled"
    round_length: bool = True
    rho: float | None = 0.5
    dropout: float = 0.05
    weight_decay: float = None  # type: ignore[assignment]
    batch: int = 16
    optimiser: Literal["adam", "muon", "rmsprop"] = "muon"
    learning_rate: float = 0.003
    label_smoothing: float = 0.1
    augment: float = 1.5

    def __post_init__(self) -> None:
        if self.weight_decay is None:
            self._set("weight_decay", 0.5 if self.optimiser == "muon" else 0.05)
        super().__post_init__()
        self._require_count("pool", optional=True)
        self._require_count("knots")
        self._require_choice("head", ("linear", "sinn"))
        self._require_choice("initialisation", ("scaled", "uniform"))

    @classmethod
    def paper(cls, **changes: Any) -> Self:
        """The recipe as printed. docs/papers.md lists the gaps that had to be filled."""
        printed = cls(
            pool=3,
            differences=False,
            channel_norm=False,
            short_deep_kernels=False,
            rich_features=False,
            knots=1,
            initialisation="uniform",
            round_length=False,
            rho=1.0,
            truncation="drawn",
            dropout=0.4,
            weight_decay=1e-5,
            steps=3000,
            batch=50,
            optimiser="rmsprop",
            learning_rate=0.001,
            label_smoothing=0.0,
            augment=0.0,
            refit=False,
        )
        return replace(printed, **changes)

    def tuning_grid(self) -> dict[str, tuple[Any, ...]]:
        """The paper's grid. A model with `rho=None` stays untruncated."""
        grid = dict(GRID)
        if self.rho is None:
            grid["rho"] = (None,)
        if self.optimiser != "rmsprop":
            grid["weight_decay"] = _DIRECT_DECAYS
        return grid

    def default_steps(self, cases: int) -> int:
        """Some steps to get going, then 18 passes over the data. Adam needs over twice as many."""
        steps = min(80 + 18 * cases // self.batch, 2400)
        return int(steps if self.optimiser == "muon" else 2.5 * steps)

    def network(self, shape: Shape) -> "ConvNetwork":
        length = round_up(shape.horizon, _HORIZONS) if self.round_length else shape.horizon
        taps = [int(np.clip(round(s * length), 2, _MOST_TAPS)) for s in _KERNEL_SHARES]
        deep_taps = _SHORT_DEEP_TAPS if self.short_deep_kernels else taps
        pool = self.pool or max(1, round(math.sqrt(length / _DEEP_POSITIONS)))
        return ConvNetwork(
            shape,
            taps=(tuple(taps), tuple(deep_taps), tuple(deep_taps)),
            pool=min(pool, shape.horizon),
            differences=self.differences,
            channel_norm=self.channel_norm,
            rich_features=self.rich_features,
            knots=self.knots,
            shepard_head=self.head == "sinn",
            round_horizon=length if self.round_length else None,
        )

    def initial_variables(
        self, shape: Shape, examples: Examples, rng: np.random.Generator
    ) -> Variables:
        def draw(path: tuple[Any, ...], blank: np.ndarray) -> np.ndarray:
            name = path[-1].key
            if self.initialisation == "uniform":
                return rng.uniform(-0.5, 0.5, blank.shape).astype(np.float32)
            if name.startswith("kernel"):
                spread = math.sqrt(2 / blank[..., 0].size)
                spread *= _FIRST_LAYER_SCALE if name.startswith("kernel_0") else 1
            else:
                spread = _FIRST_SPREADS.get(name, 0.0)
            return rng.normal(0, spread, blank.shape).astype(np.float32)

        blank = self.network(shape).blank_variables()
        variables = jax.tree_util.tree_map_with_path(draw, blank)
        if self.differences:
            variables["constants"]["difference_gain"] = _difference_gain(examples)
        if self.head == "sinn":
            variables["params"]["head"]["shepard"] = initial_shepard(shape.classes, 1)
        return variables


def _difference_gain(examples: Examples) -> np.ndarray:
    """(channels,): the gain that gives first differences unit root mean square."""
    squares = np.square(np.diff(examples.x, axis=-1)).sum(axis=(0, 2), dtype=np.float64)
    spread = np.sqrt(squares / max(1, (examples.lengths - 1).sum()))
    return (1 / np.where(spread > _LEAST_SPREAD, spread, 1)).astype(np.float32)
