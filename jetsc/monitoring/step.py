"""A monitor as pure JAX functions: a sample at a time for streams, and in blocks for recordings."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array, lax

from jetsc.monitoring.alarms import NONE, Heard, Trigger
from jetsc.monitoring.events import Stretches
from jetsc.monitoring.network import LONGEST_ROUND, Features, MonitorNetwork, if_heard
from jetsc.monitoring.sentry import Sentry, Signs
from jetsc.series.namespace import as_floats
from jetsc.stopping.calibration import Calibration
from jetsc.streaming.step import StreamState
from jetsc.training.network import Variables, step_logits
from jetsc.training.scaling import Readings, Scaler

LAP = 2**30  # Samples are counted in laps, since JAX's whole numbers end at about two billion.

_BLOCK = LONGEST_ROUND  # Samples to a compiled call: their features stay in the processor's cache.
_CHUNK = 32 * _BLOCK  # Samples on the host at once.


class MonitorStatus(NamedTuple):
    """Where n streams stand: arrays (n,), and `proba` (n, classes)."""

    proba: Any
    alarm: Any  # the code of the class whose alarm this sample raised, or -1
    active: Any  # the code of the alarm that is on, or -1
    doubt: Any  # positive while a sensor is broken
    seen: Any  # samples so far, less `laps` * 2**30
    laps: Any


@struct.dataclass
class Watcher:
    """All that stands between a raw sample and a probability, as a JAX tree."""

    network: MonitorNetwork = struct.field(pytree_node=False)
    variables: Variables
    sentry: Sentry
    calibration: Calibration | None  # None until the head is fitted
    priors: Any  # (classes,): the answer before any sample

    def proba(self, logits: Any) -> Any:
        assert self.calibration is not None
        return self.calibration.apply(logits, np.int32(1))

    def hear(self, recording: np.ndarray) -> Iterator[Heard]:
        """A raw recording (channels, time), a chunk at a time."""
        blocks, has_begun = self._blocks(recording), False
        for start in range(0, recording.shape[1], _CHUNK):
            samples = min(_CHUNK, recording.shape[1] - start)
            parts = [next(blocks) for _ in range(0, samples, _BLOCK)]
            logits, signs = jax.tree.map(lambda *own, n=samples: np.concatenate(own)[:n], *parts)
            begun = np.logical_or.accumulate(signs.heard) | has_begun
            has_begun = begun[-1]
            yield Heard(np.where(begun[:, None], self.proba(logits), self.priors[None]), signs)

    def features(
        self, recording: np.ndarray, labels: Stretches, times: np.ndarray
    ) -> tuple[Features, np.ndarray]:
        """The features at the sorted positions `times` (n,), and whether each was heard."""
        found, read = [], recording[:, : times[-1] + 1]
        for number, (features, signs) in enumerate(self._blocks(read, labels)):
            first, last = np.searchsorted(times, np.array([number, number + 1]) * _BLOCK)
            rows = times[first:last] % _BLOCK
            found.append([np.asarray(part)[rows] for part in (*features, signs.heard)])
        shares, measures, heard = map(np.concatenate, zip(*found, strict=True))
        return Features(shares, measures), heard

    def _blocks(
        self, recording: np.ndarray, labels: Stretches | None = None
    ) -> Iterator[tuple[Any, Signs]]:
        """Each block's logits, or its features if the `labels` are known. The last is padded."""
        own = jax.device_put(self)
        state = _start(own)
        for start in range(0, recording.shape[1], _CHUNK):
            raw = recording[:, start : start + _CHUNK].T.astype(np.float64)
            raw = np.pad(raw, ((0, -len(raw) % _BLOCK), (0, 0)), constant_values=np.nan)
            readings = np.stack(self.sentry.scaler.read(raw[:, None]), axis=1, dtype=np.float32)
            series = [readings]
            if labels is not None:
                is_labelled, codes = labels.at(start + np.arange(len(raw)))
                series.append(np.where(is_labelled, codes, NONE)[:, None])
            for first in range(0, len(raw), _BLOCK):
                blocks = (part[first : first + _BLOCK] for part in series)
                state, found = _run_block(own, state, *blocks)
                yield found


@jax.jit
def _start(watcher: Watcher) -> Any:
    return watcher.sentry.start(1), watcher.network.start(1)


@jax.jit
def _run_block(watcher: Watcher, state: Any, block: Array, *codes: Array) -> tuple[Any, Any]:
    readings = Readings(block[:, 0], block[:, 1], block[:, 2] > 0)
    taken: Any = lax.scan(watcher.sentry.step, state[0], readings)
    guard, (scaled, signs) = taken
    method = "features" if codes else "advance"
    with jax.default_matmul_precision("highest"):
        memory, found = watcher.network.apply(
            watcher.variables, state[1], scaled, signs, *codes, method=method
        )
    return (guard, memory), jax.tree.map(lambda part: part[:, 0], (found, signs))


@struct.dataclass
class MonitorStepper:
    """A monitor under one budget, as `start` and `step` on any number of streams."""

    watcher: Watcher
    trigger: Trigger

    @property
    def scaler(self) -> Scaler:
        return self.watcher.sentry.scaler

    def start(self, cases: int) -> StreamState:
        """The state of `cases` streams that have seen nothing."""
        watcher, tension, none = (
            self.watcher,
            self.trigger.start(cases),
            jnp.zeros(cases, jnp.int32),
        )
        proba = jnp.tile(jnp.asarray(watcher.priors)[None], (cases, 1))
        status = MonitorStatus(proba, tension.active, tension.active, none, none, none)
        return StreamState(
            status, watcher.sentry.start(cases), tension, watcher.network.start(cases)
        )

    def step(self, state: StreamState, sample: Any) -> tuple[StreamState, MonitorStatus]:
        """Advance each stream by a raw `sample` (cases, channels), in which NaN is missing."""
        state = self.advance(state, self.scaler.read(as_floats(sample)))
        return state, state.status

    def advance(self, state: StreamState, readings: Readings) -> StreamState:
        """`step`, once the scaler has read the sample."""
        watcher, was = self.watcher, state.status
        guard, (scaled, signs) = watcher.sentry.step(state.intake, readings)
        memory = state.network._replace(levels=state.network.levels.doubting(signs.doubt > 0))
        memory, logits = step_logits(watcher.network, watcher.variables, memory, scaled, was.seen)
        memory, proba = if_heard(
            signs.heard, (memory, watcher.proba(logits)), (state.network, was.proba)
        )
        tension = self.trigger.step(state.memory, proba, signs)
        lapped = was.seen == LAP
        status = MonitorStatus(
            proba=proba,
            alarm=jnp.where(tension.active == was.active, NONE, tension.active),
            active=tension.active,
            doubt=signs.doubt,
            seen=jnp.where(lapped, 1, was.seen + 1),
            laps=was.laps + lapped,
        )
        return StreamState(status, guard, tension, memory)
