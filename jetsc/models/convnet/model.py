"""`EAConvNet`: the settings of the Earliness-Aware ConvNet, and its initial weights."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import jax
import numpy as np

from jetsc.models.convnet.literal import KERNEL_FRACTIONS
from jetsc.models.convnet.network import ConvNetwork
from jetsc.models.shepard import initial_shepard
from jetsc.training.descent import GradientModel
from jetsc.training.network import Examples, Shape, Variables
from jetsc.training.padding import round_up

# The paper's grid of hyperparameters.
GRID: dict[str, tuple[Any, ...]] = {
    "rho": (0.25, 0.5, 1.0, 2.0),
    "pool": (2, 3, 5),
    "dropout": (0.4, 0.5, 0.6),
    "weight_decay": (0.0, 1e-6, 1e-5, 1e-4),
}
# Adam and Muon use decoupled weight decay, which is on another scale than an L2 penalty.
_DECOUPLED_DECAYS = (0.0, 0.005, 0.05, 0.5)
# The lengths that a horizon is rounded up to, so that data sets share compilations.
_HORIZONS = (32, 64, 96, 160, 192, 324, 512, 768, 1024, 1536, 2048, 3072)
_MAX_TAPS = 96  # Without a cap, cost grows with the square of the length.
_SHORT_DEEP_TAPS = (3, 5, 9)
_DEEP_POSITIONS = 32  # The default pooling leaves about this many positions to the last layer.
# The standard deviations of initial weights. Any others, apart from the kernels, start at zero.
_INITIAL_STDS = {"bias_0": 0.5, "centres": 0.3}
_FIRST_LAYER_SCALE = 0.3  # A small initial scale lets the learned filters dominate sooner.
_MIN_RMS = 1e-4  # Differences smaller than this are rounding, and are not amplified.


@dataclass(frozen=True, kw_only=True)
class EAConvNet(GradientModel):
    """An Earliness-Aware Deep Convolutional Network, which learns filters from truncated series.

    It has three branches of three causal convolutions, each branch with its own kernel size. Their
    outputs are max-pooled over time and read by a softmax head. Training on randomly truncated
    series teaches it to classify from early samples.

    It follows *Earliness-Aware Deep Convolutional Networks for Early Time Series Classification*.
    `EAConvNet.paper()` is the published recipe, and the defaults are jetsc's changes to it. The
    training settings are described under `GradientModel`.

    Attributes:
        pool: The pooling factor. By default, it leaves about 32 positions to the last layer.
        differences: Whether to add each channel's first differences as inputs.
        channel_norm: Whether to scale the activations at each position to unit root mean square.
        short_deep_kernels: Whether layers two and three have kernels of 3, 5 and 9 taps, rather
            than the first layer's sizes.
        rich_features: Whether the head reads the mean and the newest value of each of the last
            layer's filters, as well as its maximum.
        knots: The number of times between which the head's weights are interpolated. With 1, the
            weights are the same for every prefix length.
        head: "linear", or "sinn" for Shepard interpolation between one prototype for each class.
        initialisation: "scaled" by each layer's number of inputs, or "uniform" on [-0.5, 0.5].
        round_length: Whether to size the kernels and the pooling for the horizon rounded up to one
            of twelve lengths, so that data sets share compilations.
        weight_decay: By default it is 0.5 with Muon, and 0.05 with another optimiser.

    Examples:
        >>> jetsc.EAConvNet().optimiser
        'muon'
        >>> jetsc.EAConvNet.paper(pool=2).optimiser
        'rmsprop'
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
        """The published recipe. docs/papers.md lists the gaps in it that had to be filled.

        Args:
            **changes: Settings to use in place of the paper's.

        Returns:
            The settings.
        """
        published = cls(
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
        return replace(published, **changes)

    def tuning_grid(self) -> dict[str, tuple[Any, ...]]:
        """The paper's grid, with decays to suit the optimiser. `rho=None` is left as it is."""
        grid = dict(GRID)
        if self.rho is None:
            grid["rho"] = (None,)
        if self.optimiser != "rmsprop":
            grid["weight_decay"] = _DECOUPLED_DECAYS
        return grid

    def default_steps(self, cases: int) -> int:
        """80 steps plus 18 epochs, up to 2,400. Optimisers other than Muon take 2.5 times that."""
        steps = min(80 + 18 * cases // self.batch, 2400)
        return int(steps if self.optimiser == "muon" else 2.5 * steps)

    def network(self, shape: Shape) -> "ConvNetwork":
        length = round_up(shape.horizon, _HORIZONS) if self.round_length else shape.horizon
        taps = [int(np.clip(round(f * length), 2, _MAX_TAPS)) for f in KERNEL_FRACTIONS]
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
        """Draw random weights, and measure the scale of the series' first differences."""

        def draw(path: tuple[Any, ...], blank: np.ndarray) -> np.ndarray:
            name = path[-1].key
            if self.initialisation == "uniform":
                return rng.uniform(-0.5, 0.5, blank.shape).astype(np.float32)
            if name.startswith("kernel"):
                std = math.sqrt(2 / blank[..., 0].size)
                std *= _FIRST_LAYER_SCALE if name.startswith("kernel_0") else 1
            else:
                std = _INITIAL_STDS.get(name, 0.0)
            return rng.normal(0, std, blank.shape).astype(np.float32)

        blank = self.network(shape).blank_variables()
        variables = jax.tree_util.tree_map_with_path(draw, blank)
        if self.differences:
            variables["constants"]["difference_gain"] = _difference_gain(examples)
        if self.head == "sinn":
            variables["params"]["head"]["shepard"] = initial_shepard(shape.classes, 1)
        return variables


def _difference_gain(examples: Examples) -> np.ndarray:
    """The gain (channels,) that gives the first differences unit root mean square."""
    squares = np.square(np.diff(examples.x, axis=-1)).sum(axis=(0, 2), dtype=np.float64)
    rms = np.sqrt(squares / max(1, (examples.lengths - 1).sum()))
    return (1 / np.where(rms > _MIN_RMS, rms, 1)).astype(np.float32)
