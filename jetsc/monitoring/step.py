"""A monitor as pure JAX functions: a sample at a time for streams, and in blocks for recordings."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array, lax

from jetsc.monitoring.events import NONE
from jetsc.monitoring.network import MAX_BLOCK, Features, choose
from jetsc.monitoring.normal import NormalModel, Views
from jetsc.monitoring.sensors import Health
from jetsc.monitoring.trigger import Scores, Trigger, event_score
from jetsc.pipeline import Pipeline
from jetsc.streaming.step import BaseStepper, StreamState
from jetsc.training.scaling import Readings

LAP = 2**30  # The sample counter wraps here, since JAX's integers have 32 bits.
ACKNOWLEDGE, ACCEPT = 2, 3  # The codes of an operator's commands, which ONNX files use too.

_CALL = MAX_BLOCK  # The samples in one compiled call. Their features fit in the processor's cache.
_CHUNK = 32 * _CALL  # The samples whose results are held in memory at once.


class MonitorStatus(NamedTuple):
    """The outputs of n streams, as arrays (n, ...). The names are also those of ONNX outputs."""

    proba: Any  # (n, classes)
    alarm: Any  # the code of the class whose alarm this sample raised, or -1
    active: Any  # the code of the alarm that is on, or -1
    doubt: Any  # the fault code, which is positive while a sensor is broken
    seen: Any  # the samples so far, less `laps` * 2**30
    laps: Any  # how many times `seen` has wrapped
    anomaly: Any  # whether an anomaly is on
    acknowledged: Any  # whether an operator has acknowledged the alarm or anomaly that is on
    score: Any  # higher where some event is likelier
    contributions: Any  # (n, channels) to the alarm that is on, or else to the anomaly score


def score_chunks(pipeline: Pipeline, recording: np.ndarray) -> Iterator[Scores]:
    """Score a raw recording (channels, time), a chunk at a time."""
    calls, has_begun = _run_in_calls(pipeline, recording, "advance"), False
    for start in range(0, recording.shape[1], _CHUNK):
        samples = min(_CHUNK, recording.shape[1] - start)
        parts = [next(calls) for _ in range(0, samples, _CALL)]
        outputs, health = jax.tree.map(lambda *a, n=samples: np.concatenate(a)[:n], *parts)
        begun = np.logical_or.accumulate(health.valid) | has_begun
        has_begun = begun[-1]
        proba = pipeline.calibration.apply(outputs.logits, np.int32(1))
        proba = np.where(begun[:, None], proba, pipeline.priors[None])
        anomaly = np.where(begun, outputs.anomaly, 0)
        yield Scores(proba, anomaly, health, outputs.contributions, outputs.distances)


def features_at(
    pipeline: Pipeline, recording: np.ndarray, times: np.ndarray
) -> tuple[Features, Views, np.ndarray]:
    """Give the features and views at the sorted positions `times` (n,), and which are valid."""
    calls, found = _run_in_calls(pipeline, recording[:, : times[-1] + 1], "features"), []
    for number, (parts, health) in enumerate(calls):
        first, last = np.searchsorted(times, np.array([number, number + 1]) * _CALL)
        rows = times[first:last] % _CALL
        found.append(jax.tree.map(lambda a, rows=rows: np.asarray(a)[rows], (*parts, health.valid)))
    return jax.tree.map(lambda *parts: np.concatenate(parts), *found)


def _run_in_calls(pipeline: Pipeline, recording: np.ndarray, method: str) -> Iterator[Any]:
    """Yield the result of the network's `method`, and the sensors' health, for each call."""
    on_device = jax.device_put(pipeline)
    state = _start(on_device)
    for start in range(0, recording.shape[1], _CHUNK):
        raw = recording[:, start : start + _CHUNK].T.astype(np.float64)
        raw = np.pad(raw, ((0, -len(raw) % _CALL), (0, 0)), constant_values=np.nan)
        scaled = pipeline.preprocessor.scaler.read(raw[:, None])
        readings = np.stack(scaled, axis=1, dtype=np.float32)
        for first in range(0, len(raw), _CALL):
            state, found = _run(on_device, state, readings[first : first + _CALL], method)
            yield found


@jax.jit
def _start(pipeline: Pipeline) -> Any:
    return pipeline.preprocessor.start(1), pipeline.network.start(1)


@partial(jax.jit, static_argnums=3)
def _run(pipeline: Pipeline, state: Any, stacked: Array, method: str) -> tuple[Any, Any]:
    readings = Readings(stacked[:, 0], stacked[:, 1], stacked[:, 2] > 0)
    sensors, (samples, health) = lax.scan(pipeline.preprocessor.step, state[0], readings)
    memory, found = _apply(pipeline, method, state[1], samples)
    return (sensors, memory), jax.tree.map(lambda part: part[:, 0], (found, health))


def _apply(pipeline: Pipeline, method: str, *arguments: Any) -> Any:
    with jax.default_matmul_precision("highest"):  # A GPU would use TF32.
        return pipeline.network.apply(pipeline.variables, *arguments, method=method)


@struct.dataclass
class MonitorStepper(BaseStepper):
    """A monitor under one budget, as `start` and `step` on any number of streams."""

    trigger: Trigger
    anomaly_weight: Any

    def start(self, cases: int) -> StreamState:
        """Give the initial state of `cases` streams."""
        pipeline, cusum = self.pipeline, self.trigger.start(cases)
        none = jnp.zeros(cases, jnp.int32)
        memory, zeros = pipeline.network.start(cases), jnp.zeros(cases, jnp.float32)
        proba = jnp.tile(jnp.asarray(pipeline.priors)[None], (cases, 1))
        score = self._score(Scores(proba, zeros, Health(*[none] * 4)))
        off, no = cusum.active, none > 0
        status = MonitorStatus(proba, off, off, none, none, none, no, no, score, memory.levels.last)
        return StreamState(status, pipeline.preprocessor.start(cases), cusum, memory)

    def advance(self, state: StreamState, readings: Readings) -> StreamState:
        pipeline, previous, normal = self.pipeline, state.status, self.pipeline.network.normal
        sensors, (sample, health) = pipeline.preprocessor.step(state.preprocessor, readings)
        memory, outputs = _apply(pipeline, "step", state.network, sample, previous.seen)
        scores = Scores(
            pipeline.calibration.apply(outputs.logits, np.int32(1)), outputs.anomaly, health
        )
        cusum = self.trigger.step(state.memory, scores)
        active = jnp.where(cusum.active == normal, NONE, cusum.active)
        contributions = choose(
            active != NONE, outputs.contributions[:, 0], outputs.contributions[:, 1]
        )
        new = scores.proba, self._score(scores), contributions
        proba, score, contributions = choose(
            sample.valid, new, (previous.proba, previous.score, previous.contributions)
        )
        wraps = previous.seen == LAP
        status = MonitorStatus(
            proba=proba,
            alarm=jnp.where(active == previous.active, NONE, active),
            active=active,
            doubt=health.fault,
            seen=jnp.where(wraps, 1, previous.seen + 1),
            laps=previous.laps + wraps,
            anomaly=cusum.active != active,
            acknowledged=previous.acknowledged & (cusum.active == state.memory.active),
            score=score,
            contributions=contributions,
        )
        return StreamState(status, sensors, cusum, memory)

    def apply_commands(self, state: StreamState, commands: Any) -> StreamState:
        """Apply an operator's `commands` (cases,). Only ACKNOWLEDGE and ACCEPT do anything.

        To accept the present as normal, each channel that is off its usual level is shifted to
        that level from now on, and the baseline and the noise are learned afresh.
        """
        status, sensors, memory = state.status, state.preprocessor, state.network
        pipeline, is_on = self.pipeline, state.memory.active != NONE
        is_seen = status.acknowledged | (is_on & (commands == ACKNOWLEDGE))
        status = status._replace(acknowledged=is_seen)
        # The running means do not follow a sensor that is failing, or is beyond the scaler's limit.
        is_followed = sensors.scaler == memory.levels.last
        level = jnp.where(
            is_followed | pipeline.preprocessor.is_glitch(sensors, memory.levels.last),
            memory.levels.last + memory.levels.means[:, 2],
            sensors.scaler,
        )
        parameters = pipeline.variables["params"]
        if "normal" in parameters:
            level = NormalModel(**parameters["normal"]).excess_level(level)
        blank = self.start(len(commands))
        accepted = StreamState(
            status._replace(
                active=blank.status.active, anomaly=is_on & False, acknowledged=is_on & False
            ),
            sensors._replace(offset=sensors.offset + level, scaler=sensors.scaler - level),
            blank.memory,
            blank.network,
        )
        return choose(commands == ACCEPT, accepted, state._replace(status=status))

    def _score(self, scores: Scores) -> Array:
        return event_score(scores, self.pipeline.network.normal, self.anomaly_weight)
