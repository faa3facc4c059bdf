"""Independent replicas (seeds, folds, candidates) of one program, sharded over devices."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jetsc.training.network import Examples
from jetsc.training.step import Program, Round, TrainState, run_round

_MOST_VECTORISED = 8
_FEWEST_PADDED_CASES = 512
_MOST_PADDED_VALUES = 2**22


class Replicas:
    """Runs rounds for up to `count` replicas: `pmap` across devices, and `vmap` within each.

    `width` replicas share a device's call. On a CPU that is one, as `vmap` over weights is slower
    there than taking turns. Every call has the same shape, however many replicas are still active.
    """

    def __init__(
        self,
        program: Program,
        data: Examples,
        count: int,
        devices: Sequence[Any],
        width: int | None = None,
    ) -> None:
        devices = tuple(devices[:count])
        if width is None:
            on_cpu = devices[0].platform == "cpu"
            width = 1 if on_cpu else min(-(-count // len(devices)), _MOST_VECTORISED)
        self._grid = (len(devices), width)
        self._run = _sharded(program, devices, width)
        if (rows := padded_cases(len(data.x), data.x[0].size)) > len(data.x):
            data = data.take(np.arange(rows) % len(data.x))
        mesh = jax.sharding.Mesh(np.array(devices), "replicas")
        self._data = jax.device_put(data, jax.NamedSharding(mesh, jax.P()))

    def advance(self, states: Sequence[TrainState], plans: Sequence[Round]) -> list[TrainState]:
        """Each state after its round. States go in and come back as host arrays."""
        size, advanced = self._grid[0] * self._grid[1], []
        for start in range(0, len(states), size):
            group = list(zip(states[start : start + size], plans[start:], strict=False))
            idle = (group[0][0], group[0][1]._replace(steps=np.int32(0)))
            stacked = jax.tree.map(self._stack, *group, *[idle] * (size - len(group)))
            result = jax.device_get(self._run(*stacked, self._data))
            for replica in range(len(group)):
                advanced.append(_pick(result, divmod(replica, self._grid[1])))
        return advanced

    def _stack(self, *leaves: np.ndarray) -> np.ndarray:
        return np.stack(leaves).reshape(*self._grid, *np.shape(leaves[0]))


def padded_cases(cases: int, values_each: int) -> int:
    """Small sets are padded to a power of two, so that those of one shape share a compilation."""
    rows = max(_FEWEST_PADDED_CASES, 1 << (cases - 1).bit_length())
    return rows if rows * values_each <= _MOST_PADDED_VALUES else cases


def _pick(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)


@functools.lru_cache(maxsize=16)
def _sharded(program: Program, devices: tuple[Any, ...], width: int) -> Callable[..., TrainState]:
    def on_device(states: TrainState, plans: Round, data: Examples) -> TrainState:
        run = functools.partial(run_round, program, data=data)
        if width > 1:
            return jax.vmap(run)(states, plans)
        return _pick(run(_pick(states, 0), _pick(plans, 0)), None)

    return jax.pmap(on_device, in_axes=(0, 0, None), devices=devices)
