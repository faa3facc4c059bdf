"""A rule with a finite-sample bound on the accuracy that is lost by stopping early."""

import math
import warnings
from dataclasses import dataclass, replace

import numpy as np

from jetsc.series.scores import Fresh, HeldOut, Scored
from jetsc.stopping.bounds import CANDIDATES, groups_needed, lowest_safe_threshold
from jetsc.stopping.policy import Rule
from jetsc.stopping.rules.balanced import Balanced
from jetsc.stopping.thresholds import Thresholds


@dataclass(frozen=True)
class Guarantee(Rule):
    """Bound the accuracy gap: how often an early answer is wrong where the full series' is right.

    Pass it to `Classifier.certify`, with labelled series that no fitting step has seen. It cannot
    be fitted in the usual way. With probability `1 - delta` over those series, the gap on new
    series from the same distribution is at most `gap`. This does not depend on calibration.

    The policy is that of `Balanced()` with an added minimum confidence, which is chosen by
    Learn-then-Test: a fixed list of values is tested from the highest down, until one fails. The
    p-values are exact binomial ones or, for grouped series, Hoeffding-Bentkus bounds.

    It needs at least `log(delta) / log(1 - gap)` series or groups, which is 45 by default. With
    fewer, or if no value passes, it warns and waits for the end of every series.

    Departures from the paper:
        - The certified threshold is added to `Balanced()`, so it never stops before that would.
        - The bound is on the gap over all series, or within each class. It is not conditional on
          the stopping time.

    Attributes:
        gap: The largest fraction of series that stopping early may turn from right to wrong.
        delta: The probability that the guarantee fails.
        per_class: Whether the bound holds within each class. If not, a rare class may bear all of
            the gap.

    References:
        Ringel et al. (2024).
    """

    gap: float = 0.05
    delta: float = 0.1
    per_class: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_probability("gap")
        self._require_probability("delta")

    def fit(self, held: HeldOut) -> Thresholds:
        """Raise `ValueError`, since the held-out series were used in fitting. See `certify`."""
        raise ValueError(
            "a Guarantee needs series that no fitting step has seen: "
            "use the rule that clf.certify(guarantee, x_new, y_new) returns"
        )

    def certify(self, fresh: Fresh, held: HeldOut) -> Thresholds:
        """Fit `Balanced()` to `held`, and add the lowest minimum confidence that `fresh` allows."""
        promise = f"a gap of at most {self.gap:g}{' in each class' * self.per_class}"
        promise += f" with probability {1 - self.delta:g}"
        subsets = {"": np.ones(len(fresh.codes), bool)}
        if self.per_class:
            subsets = {f" of class {c}": fresh.codes == code for code, c in enumerate(held.classes)}
        needed = groups_needed(self.gap, self.delta)
        for name, rows in subsets.items():
            if (given := len(np.unique(fresh.groups[rows]))) < needed:
                unit = "series" if given == rows.sum() else "groups"
                return _never_stop(f"{promise} needs at least {needed} {unit}{name}, not {given}")

        default = Balanced().fit(held)
        losses = np.concatenate(
            [_gap_losses(default, chunk, fresh.codes, held) for chunk in fresh.chunks]
        )
        # A threshold must pass in every class, so `delta` need not be divided among the classes.
        threshold = -math.inf
        for name, rows in subsets.items():
            safe = lowest_safe_threshold(losses[rows], fresh.groups[rows], self.gap, self.delta)
            if safe is None:
                count = f"{losses[rows, -1].sum()} of {rows.sum()} series{name}"
                return _never_stop(
                    f"{count} are spoilt even by the highest threshold, against {promise}"
                )
            threshold = max(threshold, safe)
        minimum = f", from a score of {threshold:.7g}" if threshold > 0 else ""
        basis = f"{promise}, certified on {len(fresh.codes)} series"
        summary = f"stop as Balanced does{minimum}: {basis}"
        return replace(default, least_confidence=threshold, summary=summary)


def _gap_losses(default: Thresholds, chunk: Scored, codes: np.ndarray, held: HeldOut) -> np.ndarray:
    """(cases, candidates): whether the early answer is wrong while the full series' is right."""
    correct = chunk.proba.argmax(axis=-1) == codes[chunk.rows, None]
    times = default.stops_by_confidence(CANDIDATES, chunk, held.horizon)
    return correct[:, -1:] & ~np.take_along_axis(correct, np.maximum(times - 1, 0), axis=1)


def _never_stop(reason: str) -> Thresholds:
    summary = f"wait for the end of each series: {reason}"
    warnings.warn(f"the rule will {summary}", stacklevel=4)
    return Thresholds.constant(np.inf, summary)
