"""A stream's whole step as a pure JAX function: scaling, network, calibration and rule."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from flax import struct
from jax import Array

from jetsc.pipeline import Pipeline
from jetsc.series.namespace import as_floats
from jetsc.stopping.policy import Policy, start_memories, step_memories
from jetsc.training.network import step_logits
from jetsc.training.scaling import Readings, Scaler


class Status(NamedTuple):
    """Where n streams stand: arrays (n,), and `proba` (n, classes)."""

    seen: Any  # samples so far, missing ones included, up to the horizon
    length: Any  # `seen` at the last observed sample
    proba: Any  # from all the samples so far
    decided: Any
    # These five stay once a stream has decided.
    answer: Any  # the class's code
    time: Any
    confidence: Any
    forced: Any
    doubt: Any  # positive if the stream is unfamiliar


class StreamState(NamedTuple):
    """Every array has the streams first."""

    status: Any  # a named tuple with `seen`, which is 0 only for a new stream
    preprocessor: Any
    memory: Any  # the policy's
    network: Any


@struct.dataclass
class BaseStepper:
    """A classifier or a monitor, as `start` and `step` on any number of streams."""

    pipeline: Pipeline

    @property
    def scaler(self) -> Scaler:
        return self.pipeline.preprocessor.scaler

    def start(self, cases: int) -> StreamState:
        """The state of `cases` streams that have seen nothing."""
        raise NotImplementedError

    def step(self, state: StreamState, sample: Any) -> tuple[StreamState, Any]:
        """Advance each stream by a raw `sample` (cases, channels), in which NaN is missing."""
        state = self.advance(state, self.scaler.read(as_floats(sample)))
        return state, state.status

    def advance(self, state: StreamState, readings: Readings) -> StreamState:
        """`step`, once the scaler has read the sample."""
        raise NotImplementedError

    def obey(self, state: StreamState, commands: Any) -> StreamState:
        """After an operator's `commands` (cases,), of which a classifier has none."""
        return state


@struct.dataclass
class Stepper(BaseStepper):
    """A classifier under one policy."""

    policy: Policy

    def start(self, cases: int) -> StreamState:
        network = self.pipeline.network
        proba = jnp.tile(jnp.asarray(self.pipeline.priors)[None], (cases, 1))
        none, no = jnp.zeros(cases, jnp.int32), jnp.zeros(cases, bool)
        memory = start_memories(self.policy, cases, network.shape.classes)
        _, answer, _ = step_memories(self.policy, memory, proba, none + 1, no)
        status = Status(
            none, none, proba, no, answer, none, proba[jnp.arange(cases), answer], no, none
        )
        return StreamState(
            status, self.pipeline.preprocessor.start(cases), memory, network.start(cases)
        )

    def advance(self, state: StreamState, readings: Readings) -> StreamState:
        pipeline, was = self.pipeline, state.status
        horizon = pipeline.network.shape.horizon
        seen = jnp.minimum(was.seen + 1, horizon)
        preprocessor, (scaled, doubt) = pipeline.preprocessor.step(state.preprocessor, readings)
        network, logits = step_logits(
            pipeline.network, pipeline.variables, state.network, scaled, seen - 1
        )
        observed = readings.present.any(axis=-1)
        heard = observed & (was.seen < horizon)
        proba = jnp.where(heard[:, None], pipeline.calibration.apply(logits, seen), was.proba)
        memory, answer, stop = step_memories(self.policy, state.memory, proba, seen, heard)
        stop &= self.policy.may_stop(doubt)
        # If the sample at the horizon is missing, only a later one shows that the series goes on.
        deciding = ~was.decided & (stop | (observed & (seen == horizon)))

        def until_decided(new: Array, old: Array) -> Array:
            return jnp.where(heard & ~was.decided, new, old)

        status = Status(
            seen=seen,
            length=jnp.where(heard, seen, was.length),
            proba=proba,
            decided=was.decided | deciding,
            answer=until_decided(answer, was.answer),
            time=jnp.where(was.decided, was.time, seen),
            confidence=until_decided(proba[jnp.arange(len(proba)), answer], was.confidence),
            forced=was.forced | (deciding & ~stop),
            doubt=until_decided(doubt, was.doubt),
        )
        return StreamState(status, preprocessor, memory, network)
