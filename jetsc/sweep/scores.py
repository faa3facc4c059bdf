"""The probabilities that a result keeps, so that rules can be compared with no retraining."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jetsc.series.scores import HeldOut
from jetsc.series.splits import cut_each_class
from jetsc.series.times import coarse_times

MOST_VALUES = 2_000_000  # For held-out series, and again for test series. Each takes two bytes.


def kept_times(output_times: np.ndarray, cases: int, classes: int) -> np.ndarray:
    """A model's `output_times` if test scores at them all take little room, else fewer."""
    few = coarse_times(output_times[-1:])
    is_small = cases * len(output_times) * classes <= MOST_VALUES
    return output_times.astype(np.int64) if is_small or len(output_times) <= len(few) else few


class Scores(NamedTuple):
    """One model's probabilities on the training series that it held out, and on the test series."""

    held: HeldOut
    test: HeldOut
    is_thinned: bool  # The model's output also changes between the times of `test`.

    def packed(self) -> dict[str, np.ndarray]:
        """As arrays of bounded size. Half-precision logs keep the detail near 0 and near 1."""
        arrays: dict[str, np.ndarray] = {"is_thinned": np.array(self.is_thinned)}
        for part, whole in (("held", self.held), ("test", self.test)):
            share = MOST_VALUES / max(whole.scores.size, 1)
            kept = whole.take(cut_each_class(whole.codes, share, 0)) if share < 1 else whole
            logs = np.log(np.maximum(kept.scores, np.finfo(np.float32).tiny)).astype(np.float16)
            fields = kept._replace(scores=logs)._asdict()
            arrays |= {f"{part}_{name}": np.asarray(value) for name, value in fields.items()}
        return arrays

    @classmethod
    def unpacked(cls, arrays: Mapping[str, np.ndarray]) -> "Scores":
        """The inverse of `packed`."""
        parts = []
        for part in ("held", "test"):
            stored = HeldOut(*(arrays[f"{part}_{name}"] for name in HeldOut._fields))
            odds = np.exp(stored.scores.astype(np.float32))
            parts.append(stored._replace(scores=odds / odds.sum(axis=-1, keepdims=True)))
        return cls(parts[0], parts[1], bool(arrays["is_thinned"]))
