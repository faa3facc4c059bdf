"""What happens to raw samples before a network sees them: scaling, and the health check.

The health check (`familiarity.py`) flags series that are unlike the training series. Both are
causal, and run in one pass over time.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jetsc.ops.blocks import scan_in_blocks
from jetsc.training.familiarity import HealthState, TrainingLimits
from jetsc.training.scaling import Readings, Scaler


class Preprocessed(NamedTuple):
    """The result of preprocessing a batch of series."""

    scaled: Float[Array | np.ndarray, "cases channels time"]
    observed: Bool[Array | np.ndarray, "cases time"]  # False where every channel is missing.
    fault_codes: Int[Array | np.ndarray, "cases time"]  # 0 for a series that looks normal.
    state: Any  # Pass this to `Preprocessor.take` to continue.


class Preprocessor(NamedTuple):
    """A fitted scaler and the limits of the health check, applied together."""

    scaler: Scaler
    familiar: TrainingLimits

    def start(self, cases: int) -> tuple[Any, HealthState]:
        """The state of `cases` streams that have seen nothing."""
        return self.scaler.start(cases), self.familiar.start(cases)

    def step(self, state: tuple[Any, HealthState], readings: Readings) -> tuple[Any, Any]:
        """Process `readings` (cases, channels). Returns (state, (scaled sample, fault codes))."""
        scaler, scaled = self.scaler.step(state[0], readings)
        health = self.familiar.step(state[1], readings)
        return (scaler, health), (scaled, health.doubt)

    def _step_in_block(self, state: tuple[Any, HealthState], row: tuple[Readings, Any]) -> Any:
        """`step` for a padded block. Padding looks like missing samples, but is not a gap."""
        readings, is_real = row
        (scaler, health), outputs = self.step(state, readings)
        gap = jnp.where(is_real[:, None], health.gap, state[1].gap)
        return (scaler, health._replace(gap=gap)), outputs

    def take(self, x: Any, *, on_host: bool, state: Any = None) -> Preprocessed:
        """Preprocess raw series (cases, channels, time), from their start or from `state`.

        With `on_host`, it takes and returns NumPy arrays, and a new size of batch needs no new
        compilation. Otherwise it is a pure JAX function.
        """
        readings = self.scaler.read(x.transpose(2, 0, 1))
        if on_host:
            rows = readings, np.ones(readings.present.shape[:2], bool)
            state, outputs = scan_in_blocks(
                Preprocessor.start, Preprocessor._step_in_block, self, rows, state
            )
        else:
            state, outputs = lax.scan(self.step, state or self.start(len(x)), readings)
        scaled, fault_codes = outputs
        return Preprocessed(
            scaled.transpose(1, 2, 0), readings.present.any(axis=-1).T, fault_codes.T, state
        )
