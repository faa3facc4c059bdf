"""Migration of saved stream state from format version 1 to the current format."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jetsc.settings import describe
from jetsc.stopping.policy import Policy, step_memories
from jetsc.storage.digests import digest
from jetsc.storage.models import flatten_model
from jetsc.storage.version1 import downgrade_model
from jetsc.streaming.step import StreamState
from jetsc.training.scaling import Running, Scaler

if TYPE_CHECKING:
    from jetsc.classifier import Classifier


def owner(clf: "Classifier", policy: Policy) -> str:
    """The digest by which version 1 identified a classifier and its stopping policy."""
    description, arrays = flatten_model(clf)
    return digest(*downgrade_model(description | {"policy": describe(policy)}, arrays))


def upgrade_streams(
    arrays: Mapping[str, np.ndarray], clf: "Classifier", policy: Policy, initial: StreamState
) -> tuple[np.ndarray, StreamState]:
    """Convert a file's arrays to a mask of the running streams, and their state.

    Version 1 did not store the predicted class, so the policy recomputes it. Its policies had no
    memory.
    """
    decided, was_running = arrays["decided"], arrays["running"]
    running = was_running | ~decided  # A stream now keeps its slot until it has decided.
    state = jax.tree.map(lambda leaf: np.repeat(leaf, running.sum(), axis=0), initial)
    for number, leaf in enumerate(a for a in jax.tree.leaves(state.network) if all(a.shape[1:])):
        leaf[was_running[running]] = arrays[f"network.{number}"]

    decision_proba = np.where(decided[:, None], arrays["decisive_proba"], arrays["proba"])
    time = np.where(decided, arrays["time"], arrays["seen"])
    answer = np.asarray(step_memories(policy, (), decision_proba, time, decided)[1])  # type: ignore[arg-type]
    kept = {name: arrays[name] for name in ("seen", "length", "proba", "decided", "forced")}
    confidence = decision_proba[np.arange(len(time)), answer]
    status = initial.status._replace(
        **kept, doubt=np.zeros_like(time), answer=answer, time=time, confidence=confidence
    )
    scaler = jax.tree.map(lambda leaf: leaf[running], _scaler_state(arrays, clf.scaler))
    return running, state._replace(status=status, preprocessor=(scaler, state.preprocessor[1]))


def _scaler_state(arrays: Mapping[str, np.ndarray], scaler: Scaler) -> Any:
    """Convert the scaler's state.

    Version 1 stored the last standardised value and, for running normalisation, the sum and the sum
    of squares of the raw differences from the first sample.
    """
    score = arrays["scaler.last"]
    if scaler.kind == "global":
        return score.astype(np.float32)
    count = arrays["scaler.count"]
    mean = arrays["scaler.sum"] / np.maximum(count, 1) / scaler.unit
    squares = np.maximum(arrays["scaler.squares"] / scaler.unit**2 - count * mean**2, 0)
    last = mean + score * np.sqrt(squares / np.maximum(count, 1))
    first = scaler.read(np.where(count > 0, arrays["scaler.first"], np.nan))
    return Running(first, *(part.astype(np.float32) for part in (last, count, mean, squares)))
