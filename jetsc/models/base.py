"""The contract between a model's settings, its network and the code that fits it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

Variables = dict[str, Any]


class Shape(NamedTuple):
    """The sizes that training data fix. `horizon` is the longest training length."""

    channels: int
    horizon: int
    classes: int


class Examples(NamedTuple):
    """Training series: `x` (cases, channels, horizon), scaled and filled; the rest (cases,)."""

    x: np.ndarray
    lengths: np.ndarray
    codes: np.ndarray

    def take(self, rows: np.ndarray) -> "Examples":
        return Examples(self.x[rows], self.lengths[rows], self.codes[rows])


class Network(nn.Module):
    """One function of a prefix, computed three ways that must agree.

    Series are time-major, (time, cases, channels), finite, and no longer than the horizon.
    """

    shape: Shape

    def __call__(self, x: Array) -> Array:
        """Logits (time, cases, classes) of every prefix, in one causal pass."""
        raise NotImplementedError

    def truncated(self, x: Array, lengths: Array) -> Array:
        """Logits (cases, classes) of each series' first `lengths` samples, by the plain model."""
        raise NotImplementedError

    def step(self, state: Any, sample: Array, time: Array) -> tuple[Any, Array]:
        """Advance streams that have seen `time` (cases,) samples by `sample` (cases, channels)."""
        raise NotImplementedError

    @nn.nowrap
    def start(self, cases: int) -> Any:
        """The state of `cases` streams that have seen nothing: zeros, with cases first."""
        raise NotImplementedError

    @nn.nowrap
    def floats_per_sample(self) -> int:
        """Roughly the working memory of `__call__` for one sample, which sizes its chunks."""
        raise NotImplementedError

    @nn.nowrap
    def blank_variables(self) -> Variables:
        """Zeros in the structure, shapes and types of this network's variables."""
        x = jax.ShapeDtypeStruct((1, 1, self.shape.channels), jnp.float32)
        outline = jax.eval_shape(lambda x: self.init(jax.random.key(0), x), x)
        return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), outline)


class Weighted(nn.Module):
    """A module whose first weights are drawn on the host, which needs no compilation."""

    def weight(self, name: str, *shape: int) -> Array:
        return self.param(name, nn.initializers.zeros, shape, jnp.float32)


@dataclass(frozen=True, kw_only=True)
class Model:
    """A model's settings. Those left as None are chosen from the training data by `fit`."""

    def __post_init__(self) -> None:
        """Keep settings as plain, hashable values, so that they compare and save."""
        for name, value in vars(self).items():
            plain = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
            object.__setattr__(self, name, tuple(plain) if isinstance(plain, list) else plain)

    def network(self, shape: Shape) -> Network:
        raise NotImplementedError

    def usual_sharpness(self, share_seen: np.ndarray) -> np.ndarray:
        """The factor that usually calibrates the logits, after each share of a series."""
        return np.ones_like(share_seen)

    def _require(self, name: str, holds: Callable[[Any], bool], wanted: str) -> None:
        value = getattr(self, name)
        try:
            valid = holds(value)
        except TypeError:
            valid = False
        if not valid:
            raise ValueError(f"{type(self).__name__}: {name} must be {wanted}, not {value!r}")

    def _require_count(self, name: str, least: int = 1, optional: bool = False) -> None:
        self._require(
            name,
            lambda n: (optional and n is None) or (isinstance(n, int) and n >= least),
            f"a whole number of at least {least}",
        )

    def _require_choice(self, name: str, choices: Sequence[str]) -> None:
        self._require(name, lambda value: value in choices, f"one of {', '.join(choices)}")


@dataclass(frozen=True, kw_only=True)
class GradientModel(Model):
    """The settings that every model trained by gradient descent has.

    Its network has two more methods, which take `x`, `lengths` and a dropout mask `keep` (cases,
    `droppable`): `ends` is `truncated` for training, and `windows` gives logits (windows, cases,
    classes) at every multiple of its `stride`.

    Attributes:
        rho: The mean of the geometric truncation prior, as a fraction of the horizon. Draws past
            a series' end count as its full length. None trains on full lengths only.
        truncation: "expected" averages the loss over the prior; "drawn" cuts each series once.
        steps: The most training steps; by default they grow with the training set.
        augment: The strength of random shifts, stretches and gains; 0 for none.
        refit: After early stopping, finish on all the data while the learning rate falls to
            zero. Otherwise keep the weights that were best on the validation series.
    """

    rho: float | None = 1.0
    truncation: Literal["expected", "drawn"] = "expected"
    dropout: float = 0.0
    weight_decay: float = 0.0
    steps: int | None = None
    batch: int = 32
    optimiser: Literal["adam", "rmsprop"] = "adam"
    learning_rate: float = 0.01
    label_smoothing: float = 0.0
    augment: float = 0.0
    refit: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("rho", lambda rho: rho is None or 0 < rho < np.inf, "positive, or None")
        self._require("learning_rate", lambda rate: 0 < rate < np.inf, "positive")
        self._require("augment", lambda strength: 0 <= strength <= 5, "between 0 and 5")
        for name in ("dropout", "weight_decay", "label_smoothing"):
            self._require(name, lambda share: 0 <= share < 1, "at least 0 and under 1")
        self._require_count("steps", optional=True)
        self._require_count("batch")
        self._require_choice("truncation", ("expected", "drawn"))
        self._require_choice("optimiser", ("adam", "rmsprop"))

    def candidates(self, shape: Shape, codes: np.ndarray) -> list[Self]:
        """Settings with nothing left open, simplest first; `fit` keeps the best on validation."""
        return [replace(self, steps=self.steps or self.default_steps(len(codes)))]

    def default_steps(self, cases: int) -> int:
        raise NotImplementedError

    def initial_variables(
        self, shape: Shape, examples: Examples, rng: np.random.Generator
    ) -> Variables:
        raise NotImplementedError
