"""How a program's lanes are arranged on the devices, and the compiled round that runs them all.

A lane is a slot that trains one network. A round is a few training steps in one compiled call.
"""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from jetsc.training.step import Batch, Program, Round, TrainState, run_round

_AXIS = "devices"
# An accelerator also computes a round's unused steps, so its rounds are shorter.
_ROUND_STEPS, _CPU_ROUND_STEPS = 10, 50
_ROUND_VALUES = 2**22  # The most values in one lane's batches. Very wide series get shorter rounds.
# XLA's default commands for a CUDA graph, plus loops, so that a whole round is one graph.
_IN_ONE_GRAPH = "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,CONDITIONAL,WHILE"
_COMPILER_OPTIONS: dict[str, dict[str, Any]] = {
    # Higher levels of LLVM's optimisation take longer to compile, and make a step no faster.
    "cpu": {"xla_backend_optimization_level": 1},
    "gpu": {"xla_gpu_enable_command_buffer": _IN_ONE_GRAPH},
}


class Layout(NamedTuple):
    """The lanes of one program: `width` lanes on each of `devices`.

    If `fixed`, every round computes the same number of steps, as an accelerator needs.
    """

    program: Program
    devices: tuple[jax.Device, ...]
    width: int
    fixed: bool

    @property
    def lanes(self) -> int:
        return len(self.devices) * self.width

    @property
    def round_steps(self) -> int:
        """The most steps in a round."""
        channels, horizon, _ = self.program.network.shape
        affordable = _ROUND_VALUES // (self.program.batch * channels * horizon)
        return int(np.clip(affordable, 1, _ROUND_STEPS if self.fixed else _CPU_ROUND_STEPS))

    @property
    def sharding(self) -> jax.NamedSharding:
        """The sharding of arrays (devices, width, ...), whose first axis spans the devices."""
        return jax.NamedSharding(jax.sharding.Mesh(np.array(self.devices), _AXIS), jax.P(_AXIS))

    def in_every_lane(self, state: TrainState) -> TrainState:
        """`state` broadcast to arrays (devices, width, ...)."""
        lanes = len(self.devices), self.width
        return jax.tree.map(lambda leaf: np.broadcast_to(leaf, lanes + np.shape(leaf)), state)

    def blank_round(self) -> Round:
        """A round in which no lane takes a step, as host arrays (devices, width, ...)."""
        lanes = len(self.devices), self.width
        steps = (*lanes, self.round_steps)
        cases, series = (*steps, self.program.batch), self.program.network.shape[:2]
        x, codes = np.zeros((*cases, *series), np.float32), np.zeros(cases, np.int32)
        batches, rates = Batch(x, codes + 1, codes), np.zeros(steps, np.float32)
        return Round(batches, rates, np.zeros(steps, np.int32), np.zeros(lanes, np.int32))


@functools.lru_cache(maxsize=128)
def compiled_round(layout: Layout) -> Any:
    """The jitted function that takes one round of steps in every lane.

    Args:
        layout: The program and its lanes, from `Lanes.layout`.

    Returns:
        A function from the lanes' states and the round's inputs to their new states. Every array
            has the leading axes (devices, width).
    """
    run = functools.partial(run_round, layout.program, fixed=layout.fixed)

    def on_one_device(states: TrainState, plans: Round) -> TrainState:
        if layout.width > 1:
            return jax.vmap(run)(states, plans)
        alone = jax.tree.map(lambda leaf: leaf[0], (states, plans))
        return jax.tree.map(lambda leaf: leaf[None], run(*alone))

    def training_round(states: TrainState, plans: Round) -> TrainState:
        return jax.pmap(on_one_device, _AXIS, devices=layout.devices)(states, plans)

    # `pmap` takes no compiler options, so it is wrapped in `jit`.
    options = _COMPILER_OPTIONS.get(layout.devices[0].platform, {})
    options = options | layout.program.network.compiler_options
    return jax.jit(training_round, out_shardings=layout.sharding, compiler_options=options)
