"""What a network must do: one function of a prefix, for whole series and for streams."""

import functools
from typing import Any, ClassVar, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

Variables = dict[str, Any]

TRUE_SIZES = "true_sizes"  # The collection that tells a padded network what is not padding.

_USUAL_FLOATS_PER_SAMPLE = 256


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
    groups: np.ndarray  # From 0. Series of one group must be held out together.

    def take(self, rows: np.ndarray) -> "Examples":
        return Examples(*(part[rows] for part in self))


class Network(nn.Module):
    """A Flax module that gives logits for every prefix.

    A subclass defines `start` and `step`. Every other method follows from those two, and may be
    replaced by a faster one that agrees. Series are time-major, (time, cases, channels), finite,
    and no longer than the horizon.
    """

    shape: Shape

    compiler_options: ClassVar[dict[str, Any]] = {}  # XLA's, for training and for whole series.

    @nn.nowrap
    def start(self, cases: int) -> Any:
        """The state of `cases` streams that have seen nothing: arrays with cases first."""
        raise NotImplementedError(f"{type(self).__name__} must define start and step")

    def step(self, state: Any, sample: Array, time: Array) -> tuple[Any, Array]:
        """Advance streams that have seen `time` (cases,) samples by `sample` (cases, channels).

        Returns their new state, and logits (cases, classes).
        """
        raise NotImplementedError(f"{type(self).__name__} must define start and step")

    def __call__(self, x: Array) -> Array:
        """Logits (time, cases, classes) of every prefix, in one causal pass."""

        def advance(network: Network, state: Any, now: tuple[Array, Array]) -> tuple[Any, Array]:
            return network.step(state, *now)

        times = jnp.broadcast_to(jnp.arange(len(x), dtype=jnp.int32)[:, None], x.shape[:2])
        over_time = nn.scan(advance, variable_broadcast=True, split_rngs={"params": False})
        return over_time(self, self.start(x.shape[1]), (x, times))[1]

    def truncated(self, x: Array, lengths: Array) -> Array:
        """Logits (cases, classes) of each series' first `lengths` (cases,) samples."""
        return self(x)[lengths - 1, jnp.arange(x.shape[1])]

    @property
    def output_times(self) -> np.ndarray:
        """The numbers of samples after which the logits may change, from 1 to the horizon."""
        return np.arange(1, self.shape.horizon + 1)

    @property
    def stride(self) -> int:
        """The samples between the prefixes that `windows` scores."""
        return 1

    @property
    def droppable(self) -> int:
        """The width of the dropout mask `keep` that training passes to `windows` and `ends`."""
        return 0

    def windows(self, x: Array, lengths: Array, keep: Array) -> Array:
        """For gradient training: logits (windows, cases, classes) at each multiple of `stride`."""
        return self(x)

    def ends(self, x: Array, lengths: Array, keep: Array) -> Array:
        """For gradient training: `truncated`."""
        return self.truncated(x, lengths)

    @nn.nowrap
    def floats_per_sample(self) -> int:
        """Roughly the working memory of `__call__` for one sample, which sizes its chunks."""
        return _USUAL_FLOATS_PER_SAMPLE + self.shape.channels + self.shape.classes

    @nn.nowrap
    def with_padding(self) -> "Network":
        """A network of round sizes, in which this one can run and so share its compilations.

        Given this one's variables, padded with zeros at the end of each axis, and its `true_sizes`
        as the collection `TRUE_SIZES`, it must give the same logits for the true times and classes.
        """
        return self

    @nn.nowrap
    def true_sizes(self) -> dict[str, int]:
        return {"horizon": self.shape.horizon, "classes": self.shape.classes}

    def declare_variables(self) -> None:
        """Make every variable exist. Any way that traces less than a whole pass is quicker."""
        self(jnp.zeros((self.shape.horizon, 1, self.shape.channels), jnp.float32))

    @nn.nowrap
    def first_variables(self, seed: Any) -> Variables:
        """Variables from the module's own initialisers."""
        return dict(self.init(jax.random.key(seed), method="declare_variables"))

    @nn.nowrap
    def blank_variables(self) -> Variables:
        """Zeros in the structure, shapes and types of this network's variables."""
        return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), outline(self))


class Weighted(nn.Module):
    """A module whose first weights are drawn on the host, which needs no compilation."""

    def weight(self, name: str, *shape: int) -> Array:
        return self.param(name, nn.initializers.zeros, shape, jnp.float32)

    def declare_variables(self) -> None:
        """Flax runs `setup` before any method, even this one."""


@functools.lru_cache(maxsize=256)
def outline(network: Network) -> Variables:
    """The shape and type of each of a network's variables."""
    return jax.eval_shape(network.first_variables, 0)


def prefix_logits(network: Network, variables: Variables, x: Array) -> Array:
    """Logits (cases, time, classes) of scaled series (cases, channels, time), in full precision."""
    cases, _, time = x.shape
    chex.assert_shape(x, (cases, network.shape.channels, time))
    with jax.default_matmul_precision("highest"):  # A GPU would use TF32.
        logits: Any = network.apply(variables, x.transpose(2, 0, 1))
    wanted = f"{type(network).__name__} must give logits (time, cases, classes)"
    chex.assert_shape(logits, (time, cases, network.shape.classes), custom_message=wanted)
    return logits.swapaxes(0, 1)


def step_logits(
    network: Network, variables: Variables, state: Any, sample: Array, time: Array
) -> tuple[Any, Array]:
    """`Network.step`, in full precision."""
    chex.assert_shape([sample, time], [(len(time), network.shape.channels), (len(time),)])
    with jax.default_matmul_precision("highest"):
        new, logits = network.apply(variables, state, sample, time, method="step")
    wanted = f"{type(network).__name__}.step must give a state like start's, and (cases, classes)"
    chex.assert_trees_all_equal_shapes(new, state, custom_message=wanted)
    chex.assert_shape(logits, (len(time), network.shape.classes), custom_message=wanted)
    return new, logits  # type: ignore[return-value]
