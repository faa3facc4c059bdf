"""One step of streaming inference as a pure JAX function: scaling, network, calibration, rule."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jaxtyping import Bool, Float, Int, Real

from jetsc.pipeline import Pipeline
from jetsc.series.namespace import as_floats
from jetsc.stopping.policy import Policy, start_memories, step_memories
from jetsc.training.network import step_logits
from jetsc.training.scaling import Readings, Scaler


class Status(NamedTuple):
    """The outputs of a classifier's streams after their latest sample.

    The fields from `answer` onwards stop changing once a stream has decided. The names are also
    those of the ONNX outputs and of the arrays in saved stream state.

    Attributes:
        seen: The number of samples so far, including missing ones, up to the horizon.
        length: The value of `seen` at the last observed sample.
        proba: The class probabilities, from all the samples so far.
        decided: Whether the stream has decided.
        answer: The index in `classes` of the decision, or of the best guess so far.
        time: The number of samples seen at the decision, or so far.
        confidence: The probability of `answer` at that time.
        forced: Whether the horizon forced the decision before the rule stopped.
        doubt: The fault code, which is positive if the stream is unlike the training data.
    """

    seen: Int[Array, " cases"]
    length: Int[Array, " cases"]
    proba: Float[Array, "cases classes"]
    decided: Bool[Array, " cases"]
    answer: Int[Array, " cases"]
    time: Int[Array, " cases"]
    confidence: Float[Array, " cases"]
    forced: Bool[Array, " cases"]
    doubt: Int[Array, " cases"]


class StreamState(NamedTuple):
    """Everything that streams carry from one sample to the next, as arrays (cases, ...).

    Attributes:
        status: A `Status`, or a monitor's equivalent. Its `seen` is 0 only for a new stream.
        preprocessor: The state of the scaling and of the sensor checks.
        memory: The state of the stopping policy, or of a monitor's alarms.
        network: The state of the network.
    """

    status: Any
    preprocessor: Any
    memory: Any
    network: Any


@struct.dataclass
class BaseStepper:
    """The interface of a streaming classifier or monitor: `start` and `step`, batched over streams.

    A stepper is a JAX pytree, so its weights can be arguments of a compiled function.
    """

    pipeline: Pipeline

    @property
    def scaler(self) -> Scaler:
        return self.pipeline.preprocessor.scaler

    def start(self, cases: int) -> StreamState:
        """Give the initial state of `cases` streams."""
        raise NotImplementedError

    def step(
        self, state: StreamState, sample: Real[Array | np.ndarray, "cases channels"]
    ) -> tuple[StreamState, Any]:
        """Advance each stream by one sample.

        Args:
            state: The result of `start`, or the state from the previous step.
            sample: (cases, channels) raw values, with NaN for a missing one.

        Returns:
            The next state, and its `status`.
        """
        state = self.advance(state, self.scaler.read(as_floats(sample)))
        return state, state.status

    def advance(self, state: StreamState, readings: Readings) -> StreamState:
        """Advance each stream by a sample that `Scaler.read` has already converted to float32."""
        raise NotImplementedError

    def apply_commands(self, state: StreamState, commands: Int[Array, " cases"]) -> StreamState:
        """Apply an operator's command to each stream. Only monitors have commands."""
        return state


@struct.dataclass
class Stepper(BaseStepper):
    """The streaming step of a classifier under one stopping policy. Its status is a `Status`."""

    policy: Policy

    def start(self, cases: int) -> StreamState:
        network = self.pipeline.network
        proba = jnp.tile(jnp.asarray(self.pipeline.priors)[None], (cases, 1))
        zeros, false = jnp.zeros(cases, jnp.int32), jnp.zeros(cases, bool)
        memory = start_memories(self.policy, cases, network.shape.classes)
        # The policy's answer to the priors stands until a sample is observed.
        _, answer, _ = step_memories(self.policy, memory, proba, zeros + 1, false)
        status = Status(
            seen=zeros,
            length=zeros,
            proba=proba,
            decided=false,
            answer=answer,
            time=zeros,
            confidence=proba[jnp.arange(cases), answer],
            forced=false,
            doubt=zeros,
        )
        return StreamState(
            status, self.pipeline.preprocessor.start(cases), memory, network.start(cases)
        )

    def advance(self, state: StreamState, readings: Readings) -> StreamState:
        pipeline, previous = self.pipeline, state.status
        horizon = pipeline.network.shape.horizon
        seen = jnp.minimum(previous.seen + 1, horizon)
        preprocessor, (scaled, fault_codes) = pipeline.preprocessor.step(
            state.preprocessor, readings
        )
        network, logits = step_logits(
            pipeline.network, pipeline.variables, state.network, scaled, seen - 1
        )
        observed = readings.present.any(axis=-1)
        valid = observed & (previous.seen < horizon)
        proba = jnp.where(valid[:, None], pipeline.calibration.apply(logits, seen), previous.proba)
        memory, answer, stop = step_memories(self.policy, state.memory, proba, seen, valid)
        stop &= self.policy.may_stop(fault_codes)
        # A missing sample at the horizon may be padding after a shorter series, which would be
        # decided at its true end. So only an observed sample forces the decision here.
        deciding = ~previous.decided & (stop | (observed & (seen == horizon)))

        def until_decided(new: Array, old: Array) -> Array:
            return jnp.where(valid & ~previous.decided, new, old)

        status = Status(
            seen=seen,
            length=jnp.where(valid, seen, previous.length),
            proba=proba,
            decided=previous.decided | deciding,
            answer=until_decided(answer, previous.answer),
            time=jnp.where(previous.decided, previous.time, seen),
            confidence=until_decided(proba[jnp.arange(len(proba)), answer], previous.confidence),
            forced=previous.forced | (deciding & ~stop),
            doubt=until_decided(fault_codes, previous.doubt),
        )
        return StreamState(status, preprocessor, memory, network)
