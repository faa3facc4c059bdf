"""`Network`, the Flax module that a model defines, and the functions that apply one."""

import functools
from typing import Any, ClassVar, NamedTuple, TypeAlias

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PyTree, Shaped

Variables = dict[str, Any]
"""A network's Flax variables: a tree of arrays for each collection, such as `"params"`."""

State: TypeAlias = PyTree[Shaped[Array, "cases ..."]]
"""What a network remembers of its streams: any tree of arrays whose first axis is the cases."""

TRUE_SIZES = "true_sizes"  # The Flax collection that gives a padded network its unpadded sizes.

_DEFAULT_FLOATS_PER_SAMPLE = 256


class Shape(NamedTuple):
    """The sizes that the training data fix.

    Attributes:
        channels: The number of channels.
        horizon: The length of the longest training series, in samples.
        classes: The number of classes.
    """

    channels: int
    horizon: int
    classes: int


class Examples(NamedTuple):
    """Training series, as a model receives them.

    Attributes:
        x: The scaled series (cases, channels, time), all as long as the horizon. A missing sample,
            or one past a series' end, repeats the last value.
        lengths: Each series' number of samples (cases,).
        codes: Each series' class (cases,), numbered from 0.
        groups: Each series' group (cases,), numbered from 0. The series of a group are not
            independent, so they must be held out together.
    """

    x: Float[np.ndarray, "cases channels time"]
    lengths: Int[np.ndarray, " cases"]
    codes: Int[np.ndarray, " cases"]
    groups: Int[np.ndarray, " cases"]

    def take(self, rows: np.ndarray) -> "Examples":
        """The series at `rows`, an array of indices or a boolean mask."""
        return Examples(*(part[rows] for part in self))


class Network(nn.Module):
    """A Flax module that gives logits for every prefix of a series.

    Its inputs are scaled, finite, time-major (time, cases, channels) and no longer than the
    horizon. The logits of a prefix must depend on that prefix alone.

    **Required**

    - `start`: the state of new streams.
    - `step`: the next state and the logits, after one more sample.

    **Optional.** The defaults are derived from those two, and a replacement must agree with them.

    - `__call__` and `truncated`: faster ways to score whole series.
    - `output_times`: for a network whose logits change only at some times.
    - `floats_per_sample`: a better estimate of the memory that scoring takes.
    - `declare_variables`: a quicker way to find the variables' shapes.
    - `with_padding` and `true_sizes`: to share compilations between data sets.

    Any network can be trained by gradient descent. To use dropout, or to speed that training up,
    subclass `jetsc.training.GradientNetwork`.

    Attributes:
        shape: The sizes of the training data.
        compiler_options: Options for XLA, used for training and for scoring whole series.
    """

    shape: Shape

    compiler_options: ClassVar[dict[str, Any]] = {}

    @nn.nowrap
    def start(self, cases: int) -> State:
        """The state of `cases` streams that have seen nothing. Mark an override `@nn.nowrap`."""
        raise NotImplementedError(f"{type(self).__name__} must define start and step")

    def step(
        self, state: State, sample: Float[Array, "cases channels"], time: Int[Array, " cases"]
    ) -> tuple[State, Float[Array, "cases classes"]]:
        """Advance each stream by one sample.

        Args:
            state: The state from `start` or from the previous step.
            sample: Each stream's next sample (cases, channels).
            time: The number of samples that each stream had seen before this one (cases,).

        Returns:
            The new state, with the same shapes as the old, and the logits (cases, classes).
        """
        raise NotImplementedError(f"{type(self).__name__} must define start and step")

    def __call__(
        self, x: Float[Array, "time cases channels"]
    ) -> Float[Array, "time cases classes"]:
        """The logits of every prefix, in one causal pass. By default, this scans `step`."""

        def advance(network: Network, state: State, now: tuple[Array, Array]) -> Any:
            return network.step(state, *now)

        times = jnp.broadcast_to(jnp.arange(len(x), dtype=jnp.int32)[:, None], x.shape[:2])
        over_time = nn.scan(advance, variable_broadcast=True, split_rngs={"params": False})
        return over_time(self, self.start(x.shape[1]), (x, times))[1]

    def truncated(
        self, x: Float[Array, "time cases channels"], lengths: Int[Array, " cases"]
    ) -> Float[Array, "cases classes"]:
        """The logits of one prefix of each series: its first `lengths` samples."""
        return self(x)[lengths - 1, jnp.arange(x.shape[1])]

    @property
    def output_times(self) -> Int[np.ndarray, " times"]:
        """The prefix lengths at which the logits may change, from 1 to the horizon."""
        return np.arange(1, self.shape.horizon + 1)

    @nn.nowrap
    def floats_per_sample(self) -> int:
        """Roughly how many floats `__call__` needs for each sample. It sets the size of a batch."""
        return _DEFAULT_FLOATS_PER_SAMPLE + self.shape.channels + self.shape.classes

    def declare_variables(self) -> None:
        """Make Flax create every variable. By default, this traces a pass over a whole series."""
        self(jnp.zeros((self.shape.horizon, 1, self.shape.channels), jnp.float32))

    @nn.nowrap
    def with_padding(self) -> "Network":
        """A larger network of rounded sizes, which data sets of similar sizes can share.

        The larger network is given this one's variables, padded with zeros at the end of each axis,
        and this one's `true_sizes` as the Flax collection `"true_sizes"`. It must then give the
        same logits as this one, at the unpadded times and classes. By default there is no padding.
        """
        return self

    @nn.nowrap
    def true_sizes(self) -> dict[str, int]:
        """The unpadded sizes, by name. Add any other size that `with_padding` rounds up."""
        return {"horizon": self.shape.horizon, "classes": self.shape.classes}

    @nn.nowrap
    def blank_variables(self) -> Variables:
        """Zeros with the structure, shapes and types of the variables. This needs no override."""
        return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), variable_shapes(self))


class HostInitialised(nn.Module):
    """A module that only declares its weights. Its model draws their values with NumPy.

    Flax's initialisers would have to be compiled for every new shape.
    """

    def weight(self, name: str, *shape: int) -> Array:
        """Declare a float32 parameter."""
        return self.param(name, nn.initializers.zeros, shape, jnp.float32)

    def declare_variables(self) -> None:
        """Create the weights. Flax runs `setup` before any method, so the body is empty."""


def init_variables(network: Network, seed: int | Array) -> Variables:
    """Variables drawn by the network's Flax initialisers."""
    return dict(network.init(jax.random.key(seed), method="declare_variables"))


@functools.lru_cache(maxsize=256)
def variable_shapes(network: Network) -> Variables:
    """A `jax.ShapeDtypeStruct` for each of a network's variables."""
    return jax.eval_shape(functools.partial(init_variables, network), 0)


def prefix_logits(
    network: Network, variables: Variables, x: Float[Array | np.ndarray, "cases channels time"]
) -> Float[Array, "cases time classes"]:
    """Score every prefix of some series, with matrix products in full precision.

    Args:
        network: The network to apply.
        variables: Its variables.
        x: Scaled series (cases, channels, time).

    Returns:
        Logits (cases, time, classes). Those at index `t` are for the first `t + 1` samples.
    """
    cases, _, time = x.shape
    chex.assert_shape(x, (cases, network.shape.channels, time))
    with jax.default_matmul_precision("highest"):  # A GPU would otherwise use TF32.
        logits: Any = network.apply(variables, x.transpose(2, 0, 1))
    wanted = f"{type(network).__name__} must give logits (time, cases, classes)"
    chex.assert_shape(logits, (time, cases, network.shape.classes), custom_message=wanted)
    return logits.swapaxes(0, 1)


def step_logits(
    network: Network,
    variables: Variables,
    state: State,
    sample: Float[Array, "cases channels"],
    time: Int[Array, " cases"],
) -> tuple[State, Float[Array, "cases classes"]]:
    """Apply `Network.step` in full precision, and check the shapes that it returns."""
    chex.assert_shape([sample, time], [(len(time), network.shape.channels), (len(time),)])
    with jax.default_matmul_precision("highest"):
        new, logits = network.apply(variables, state, sample, time, method="step")
    wanted = f"{type(network).__name__}.step must give a state like start's, and (cases, classes)"
    chex.assert_trees_all_equal_shapes(new, state, custom_message=wanted)
    chex.assert_shape(logits, (len(time), network.shape.classes), custom_message=wanted)
    return new, logits  # type: ignore[return-value]
