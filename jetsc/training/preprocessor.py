"""Scaling and watching series in one pass: what happens to a sample before the network."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jetsc.ops.blocks import scan_in_blocks
from jetsc.training.familiarity import HealthState, TrainingLimits
from jetsc.training.scaling import Readings, Scaler


class Preprocessed(NamedTuple):
    scaled: Any  # (cases, channels, time)
    observed: Any  # (cases, time)
    fault_codes: Any  # (cases, time)
    state: Any


class Preprocessor(NamedTuple):
    scaler: Scaler
    familiar: TrainingLimits

    def start(self, cases: int) -> tuple[Any, HealthState]:
        return self.scaler.start(cases), self.familiar.start(cases)

    def step(self, state: tuple[Any, HealthState], readings: Readings) -> tuple[Any, Any]:
        """From readings (cases, channels): the new state, the scaled sample and fault_codes (cases,)."""
        scaler, scaled = self.scaler.step(state[0], readings)
        watch = self.familiar.step(state[1], readings)
        return (scaler, watch), (scaled, watch.doubt)

    def _step_in_block(self, state: tuple[Any, HealthState], row: tuple[Readings, Any]) -> Any:
        """A block's padding looks like missing samples, but must lengthen no gap."""
        readings, is_real = row
        (scaler, watch), outputs = self.step(state, readings)
        gap = jnp.where(is_real[:, None], watch.gap, state[1].gap)
        return (scaler, watch._replace(gap=gap)), outputs

    def take(self, x: Any, *, on_host: bool, state: Any = None) -> Preprocessed:
        """Raw series (cases, channels, time), from their start or from an earlier `state`.

        `on_host` takes and gives NumPy arrays, and compiles nothing for a new size.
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
