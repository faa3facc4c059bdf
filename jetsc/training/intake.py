"""Scaling and watching series in one pass: what happens to a sample before the network."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

from jetsc.training.familiarity import Familiar, Watch
from jetsc.training.scaling import Readings, Scaler

# Series and samples to a compiled call on the host. One program then serves data of any size.
_CASES, _SAMPLES = 64, 64


class Intake(NamedTuple):
    scaler: Scaler
    familiar: Familiar

    def start(self, cases: int) -> tuple[Any, Watch]:
        return self.scaler.start(cases), self.familiar.start(cases)

    def step(self, state: tuple[Any, Watch], readings: Readings) -> tuple[Any, Any]:
        """From readings (cases, channels): the new state, the scaled sample and doubts (cases,)."""
        scaler, scaled = self.scaler.step(state[0], readings)
        watch = self.familiar.step(state[1], readings)
        return (scaler, watch), (scaled, watch.doubt)

    def take(self, x: Any, *, on_host: bool) -> tuple[Any, Any, Any]:
        """Raw series (cases, channels, time) scaled; what was observed, and doubts (cases, time).

        `on_host` takes and gives NumPy arrays, and compiles nothing for a new size.
        """
        readings = self.scaler.read(x.transpose(2, 0, 1))
        if on_host:
            scaled, doubts = self._in_blocks(readings)
        else:
            _, (scaled, doubts) = lax.scan(self.step, self.start(len(x)), readings)
        return scaled.transpose(1, 2, 0), readings.present.any(axis=-1).T, doubts.T

    def _in_blocks(self, readings: Readings) -> tuple[np.ndarray, np.ndarray]:
        time, cases, _ = readings.present.shape
        padding = (0, -time % _SAMPLES), (0, -cases % _CASES), (0, 0)
        readings = Readings(*(np.pad(part, padding) for part in readings))
        scaled, doubts = (
            np.empty_like(readings.coarse),
            np.empty(readings.present.shape[:2], np.int32),
        )
        own = jax.device_put(self)
        for first_case in range(0, cases, _CASES):
            state = _start(own)
            for first_sample in range(0, time, _SAMPLES):
                at = np.s_[first_sample : first_sample + _SAMPLES, first_case : first_case + _CASES]
                block = Readings(*(part[at] for part in readings))
                state, (scaled[at], doubts[at]) = _scan(own, state, block)
        return scaled[:time, :cases], doubts[:time, :cases]


@jax.jit
def _start(intake: Intake) -> Any:
    return intake.start(_CASES)


@jax.jit
def _scan(intake: Intake, state: Any, readings: Readings) -> Any:
    return lax.scan(intake.step, state, readings)
