"""The probabilities stored with each result, so that rules can be compared without retraining."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jetsc.series.scores import HeldOut
from jetsc.series.splits import cut_each_class
from jetsc.series.times import coarse_times

# The limit on stored probabilities, for the held-out series and again for the test series.
MAX_STORED_VALUES = 2_000_000


def kept_times(output_times: np.ndarray, cases: int, classes: int) -> np.ndarray:
    """The times at which to store test probabilities: all `output_times` if they fit the limit."""
    coarse = coarse_times(output_times[-1:])
    is_small = cases * len(output_times) * classes <= MAX_STORED_VALUES
    if is_small or len(output_times) <= len(coarse):
        return output_times.astype(np.int64)
    return coarse


class Scores(NamedTuple):
    """One model's class probabilities over time.

    Attributes:
        held: Those on held-out training series, to which stopping rules are fitted.
        test: Those on the test series, on which the rules are scored.
        is_thinned: Whether `test` omits times at which the model's output changes.
    """

    held: HeldOut
    test: HeldOut
    is_thinned: bool

    def packed(self) -> dict[str, np.ndarray]:
        """Convert to named arrays for storage, with a stratified subsample if there are too many.

        Probabilities are stored as float16 logarithms, which keep their precision near 0 and 1.
        """
        arrays: dict[str, np.ndarray] = {"is_thinned": np.array(self.is_thinned)}
        for part, whole in (("held", self.held), ("test", self.test)):
            fraction = MAX_STORED_VALUES / max(whole.scores.size, 1)
            kept = whole.take(cut_each_class(whole.codes, fraction, 0)) if fraction < 1 else whole
            logs = np.log(np.maximum(kept.scores, np.finfo(np.float32).tiny)).astype(np.float16)
            fields = kept._replace(scores=logs)._asdict()
            arrays |= {f"{part}_{name}": np.asarray(value) for name, value in fields.items()}
        return arrays

    @classmethod
    def unpacked(cls, arrays: Mapping[str, np.ndarray]) -> "Scores":
        """The inverse of `packed`. Probabilities are renormalised to undo rounding."""
        parts = []
        for part in ("held", "test"):
            stored = HeldOut(*(arrays[f"{part}_{name}"] for name in HeldOut._fields))
            proba = np.exp(stored.scores.astype(np.float32))
            parts.append(stored._replace(scores=proba / proba.sum(axis=-1, keepdims=True)))
        return cls(parts[0], parts[1], bool(arrays["is_thinned"]))
