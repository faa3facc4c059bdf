"""A fitted stopping rule, how it is applied to series, and its stored form."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jetsc.series.scores import period
from jetsc.stopping.rules import RULES, Rule


@dataclass(frozen=True, eq=False)
class Policy:
    """Stop once a signal reaches the threshold for the current period and the current answer.

    The signal is the answer's probability less `rival_weight` times the runner-up's: the
    confidence at weight 0, the margin at 1. With `costs`, 1 - expected cost stands in for each
    probability. A policy has no memory, so streams and batches stop at the same time.
    """

    rule: Rule  # what was asked for
    summary: str
    times: np.ndarray = field(repr=False)  # (P,) the start of each period, from 1
    thresholds: np.ndarray = field(repr=False)  # (P, K), or (P, 1) if shared; inf: do not stop
    rival_weight: float = field(default=0.0, repr=False)
    costs: np.ndarray | None = field(default=None, repr=False)  # (K, K) [true class, answer]

    def choose(self, proba: ArrayLike) -> np.ndarray:
        """The class to answer: probabilities (..., K) -> codes (...)."""
        return merits(proba, self.costs).argmax(axis=-1)

    def stops(self, proba: ArrayLike, time: ArrayLike) -> np.ndarray:
        """Whether to stop on probabilities (..., K) after `time` (...) samples -> bool (...)."""
        return self.accepts(*top_two(proba, self.costs), time)

    def accepts(
        self, answer: np.ndarray, confidence: np.ndarray, rival: np.ndarray, time: ArrayLike
    ) -> np.ndarray:
        """`stops`, given the result of `top_two`."""
        column = answer if self.thresholds.shape[1] > 1 else 0
        threshold = self.thresholds[period(self.times, time), column]
        return confidence - self.rival_weight * rival >= threshold

    def describe(self) -> str:
        """One line saying what the policy does."""
        return self.summary

    def __str__(self) -> str:
        return self.summary


def constant_policy(rule: Rule, summary: str, threshold: float) -> Policy:
    """One confidence threshold for all times and classes."""
    return Policy(rule, summary, np.array([1]), np.array([[threshold]], float))


def merits(proba: ArrayLike, costs: np.ndarray | None) -> np.ndarray:
    """1 - the expected cost of each answer (..., K). With no `costs`, that is its probability."""
    proba = np.asarray(proba)
    return proba if costs is None else proba @ (1 - costs).astype(proba.dtype)


def top_two(
    proba: ArrayLike, costs: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The best answer, its merit and the runner-up's merit: (..., K) -> three of (...)."""
    merit = merits(proba, costs)
    best = np.partition(merit, -2, axis=-1)[..., -2:].astype(np.float64)
    return merit.argmax(axis=-1), best[..., 1], best[..., 0]


def first_stop(
    policy: Policy, proba: np.ndarray, observed: np.ndarray, lengths: np.ndarray, horizon: int
) -> tuple[np.ndarray, np.ndarray]:
    """Samples seen at each series' decision (n,), and whether it was forced (n,).

    `proba` is (n, T, K) and `observed` (n, T). A policy fires only at an observed sample; if it
    never does, the decision is forced at the series' end or the horizon.
    """
    fires = policy.stops(proba, np.arange(1, proba.shape[1] + 1)) & observed
    forced = ~fires.any(axis=1)
    return np.where(forced, np.minimum(lengths, horizon), fires.argmax(axis=1) + 1), forced


def threshold_stops(
    levels: np.ndarray, proba: np.ndarray, observed: np.ndarray, lengths: np.ndarray, horizon: int
) -> np.ndarray:
    """`first_stop`'s times (n, G) for each of the increasing constant thresholds `levels` (G,)."""
    confidence = np.where(observed, proba.max(axis=-1), -np.inf)
    return np.minimum(first_reaching(confidence, levels) + 1, np.minimum(lengths, horizon)[:, None])


def first_reaching(signal: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Where each row of `signal` (n, T) first reaches each increasing level (G,); T if never.

    That index is the number of running maxima below the level, so one histogram serves all levels.
    """
    count, bins = len(signal), len(levels) + 1
    reached = np.searchsorted(levels, np.maximum.accumulate(signal, axis=1), side="right")
    cells = reached + bins * np.arange(count)[:, None]
    histogram = np.bincount(cells.ravel(), minlength=count * bins).reshape(count, bins)
    return histogram.cumsum(axis=1)[:, :-1]


def policy_to_tree(policy: Policy) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """A policy as JSON-able settings and named arrays."""
    meta = {
        "rule": next(name for name, kind in RULES.items() if isinstance(policy.rule, kind)),
        "settings": asdict(policy.rule),
        "summary": policy.summary,
        "rival_weight": policy.rival_weight,
    }
    arrays = {"times": policy.times, "thresholds": policy.thresholds}
    return meta, arrays if policy.costs is None else {**arrays, "costs": policy.costs}


def policy_from_tree(meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> Policy:
    """The inverse of `policy_to_tree`. Raises ValueError if the parts do not make a policy."""
    try:
        policy = Policy(
            RULES[meta["rule"]](**meta["settings"]),
            str(meta["summary"]),
            np.asarray(arrays["times"], np.int64),
            np.asarray(arrays["thresholds"], np.float64),
            float(meta["rival_weight"]),
            np.asarray(arrays["costs"], np.float64) if "costs" in arrays else None,
        )
    except (KeyError, TypeError) as error:
        raise ValueError(f"the stored stopping rule is damaged: {error!r}") from error
    if policy.thresholds.ndim != 2 or policy.thresholds.shape[:1] != policy.times.shape:
        raise ValueError("the stored stopping rule is damaged: its thresholds and times differ")
    return policy
