"""Running pure functions for several seeds at once, one on each device, under `pmap`."""

import functools
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import jax
import numpy as np

_AXIS = "seeds"


class Shards:
    """Trees with a value for each device. A lone device has no axis for that, and uses `jit`."""

    def __init__(self, devices: Sequence[Any]) -> None:
        self.devices = tuple(devices)
        self._mesh = jax.sharding.Mesh(np.array(devices), _AXIS) if len(devices) > 1 else None

    def put(self, trees: Sequence[Any]) -> Any:
        """One of the host's `trees` on each device. Spare devices repeat the first."""
        if self._mesh is None:
            return self.share(trees[0])
        spare = [trees[0]] * (len(self.devices) - len(trees))
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *trees, *spare)
        return jax.device_put(stacked, jax.NamedSharding(self._mesh, jax.P(_AXIS)))

    def share(self, tree: Any) -> Any:
        """The same tree on every device."""
        with jax.default_device(self.devices[0]):
            return jax.device_put(tree, self._mesh and jax.NamedSharding(self._mesh, jax.P()))

    def run(
        self, function: Callable[..., Any], *own: Any, shared: Sequence[Any] = (), donate: Any = ()
    ) -> Any:
        """`function(*own, *shared)` on each device. `donate` is the place of a spent argument."""
        axes = (0,) * len(own) + (None,) * len(shared)
        with jax.default_device(self.devices[0]):
            return _compiled(function, axes, donate, self.devices)(*own, *shared)

    def get(self, tree: Any) -> list[Any]:
        """Each device's value, on the host."""
        tree = jax.device_get(tree)
        if self._mesh is None:
            return [tree]
        return [jax.tree.map(itemgetter(number), tree) for number in range(len(self.devices))]


@functools.cache
def _compiled(
    function: Callable[..., Any],
    axes: tuple[int | None, ...],
    donate: Any,
    devices: tuple[Any, ...],
) -> Callable[..., Any]:
    if len(devices) == 1:
        return jax.jit(function, donate_argnums=donate)
    return jax.pmap(function, _AXIS, in_axes=axes, donate_argnums=donate, devices=devices)
