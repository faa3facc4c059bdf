"""Where one program's lanes lie on the devices, and the compiled round that runs in them."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from jetsc.training.step import Batch, Program, Round, TrainState, run_round

_AXIS = "devices"
_ROUND_STEPS, _CPU_ROUND_STEPS = 10, 50  # Only an accelerator pays for a round's spare steps.
_ROUND_VALUES = 2**22  # Of one lane's batches. Very wide series get shorter rounds.
# What XLA puts in a CUDA graph by default, and loops, so that a round is one graph.
_IN_ONE_GRAPH = "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,CONDITIONAL,WHILE"
_COMPILER_OPTIONS: dict[str, dict[str, Any]] = {
    "cpu": {"xla_backend_optimization_level": 1},  # LLVM's later passes make a step no faster.
    "gpu": {"xla_gpu_enable_command_buffer": _IN_ONE_GRAPH},
}


class Layout(NamedTuple):
    """A program's lanes: `width` on each of `devices`.

    With `fixed` rounds, every round has the same number of steps, as an accelerator needs.
    """

    program: Program
    devices: tuple[Any, ...]
    width: int
    fixed: bool

    @property
    def lanes(self) -> int:
        return len(self.devices) * self.width

    @property
    def round_steps(self) -> int:
        channels, horizon, _ = self.program.network.shape
        fitting = _ROUND_VALUES // (self.program.batch * channels * horizon)
        return int(np.clip(fitting, 1, _ROUND_STEPS if self.fixed else _CPU_ROUND_STEPS))

    @property
    def sharding(self) -> jax.NamedSharding:
        """Of arrays (devices, width, ...)."""
        return jax.NamedSharding(jax.sharding.Mesh(np.array(self.devices), _AXIS), jax.P(_AXIS))

    def in_every_lane(self, state: TrainState) -> TrainState:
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
    """`run_round` in every lane."""
    run = functools.partial(run_round, layout.program, fixed=layout.fixed)

    def on_one_device(states: TrainState, plans: Round) -> TrainState:
        if layout.width > 1:
            return jax.vmap(run)(states, plans)
        alone = jax.tree.map(lambda leaf: leaf[0], (states, plans))
        return jax.tree.map(lambda leaf: leaf[None], run(*alone))

    def training_round(states: TrainState, plans: Round) -> TrainState:
        return jax.pmap(on_one_device, _AXIS, devices=layout.devices)(states, plans)

    options = _COMPILER_OPTIONS.get(layout.devices[0].platform, {})  # `pmap` itself takes none.
    options = options | layout.program.network.compiler_options
    return jax.jit(training_round, out_shardings=layout.sharding, compiler_options=options)
