"""The default rule made as cautious as a guarantee needs, after Ringel et al. (2024)."""

import math
import warnings
from dataclasses import dataclass, replace

import numpy as np

from jetsc.series.scores import Fresh, HeldOut, Scored
from jetsc.stopping.bounds import LEVELS, groups_needed, lowest_safe_level
from jetsc.stopping.policy import Rule
from jetsc.stopping.rules.balanced import Balanced
from jetsc.stopping.thresholds import Thresholds


@dataclass(frozen=True)
class Guarantee(Rule):
    """With probability 1 - `delta`, at most the share `gap` of series is spoilt by stopping early.

    A series is spoilt if the early answer is wrong where the full-length one is right. With
    `per_class`, that holds within each class. It never stops before `Balanced()` would. Pass this
    to `Classifier.certify` with series that no fitting step has seen.
    """

    gap: float = 0.05
    delta: float = 0.1
    per_class: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_chance("gap")
        self._require_chance("delta")

    def fit(self, held: HeldOut) -> Thresholds:
        raise ValueError(
            "a Guarantee needs series that no fitting step has seen: "
            "use the rule that clf.certify(guarantee, x_new, y_new) returns"
        )

    def certify(self, fresh: Fresh, held: HeldOut) -> Thresholds:
        """One level must pass in every class, so the classes need not share `delta`."""
        promise = f"a gap of at most {self.gap:g}{' in each class' * self.per_class}"
        promise += f" with probability {1 - self.delta:g}"
        lots = {"": np.ones(len(fresh.codes), bool)}
        if self.per_class:
            lots = {f" of class {c}": fresh.codes == code for code, c in enumerate(held.classes)}
        needed = groups_needed(self.gap, self.delta)
        for name, rows in lots.items():
            if (given := len(np.unique(fresh.groups[rows]))) < needed:
                unit = "series" if given == rows.sum() else "groups"
                return _wait(f"{promise} needs at least {needed} {unit}{name}, not {given}")

        default = Balanced().fit(held)
        spoilt = np.concatenate(
            [_spoilt(default, chunk, fresh.codes, held) for chunk in fresh.chunks]
        )
        level = -math.inf
        for name, rows in lots.items():
            safe = lowest_safe_level(spoilt[rows], fresh.groups[rows], self.gap, self.delta)
            if safe is None:
                count = f"{spoilt[rows, -1].sum()} of {rows.sum()} series{name}"
                return _wait(f"{count} are spoilt even by the highest threshold, against {promise}")
            level = max(level, safe)
        summary = f"stop as Balanced does{f', from a score of {level:.7g}' * (level > 0)}: "
        summary += f"{promise}, certified on {len(fresh.codes)} series"
        return replace(default, least_confidence=level, summary=summary)


def _spoilt(default: Thresholds, chunk: Scored, codes: np.ndarray, held: HeldOut) -> np.ndarray:
    """(n, levels): whether each level gets a series wrong though its full length is right."""
    correct = chunk.proba.argmax(axis=-1) == codes[chunk.rows, None]
    times = default.stops_by_confidence(LEVELS, chunk, held.horizon)
    return correct[:, -1:] & ~np.take_along_axis(correct, np.maximum(times - 1, 0), axis=1)


def _wait(reason: str) -> Thresholds:
    summary = f"wait for the end of each series: {reason}"
    warnings.warn(f"the rule will {summary}", stacklevel=4)
    return Thresholds.constant(np.inf, summary)
