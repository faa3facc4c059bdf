"""Why a classifier made one decision: hide each stretch, and see how the answer's odds fall."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from jetsc.classifier import Classifier
from jetsc.monitoring.importance import MonitorExplanation
from jetsc.monitoring.monitor import Monitor
from jetsc.results import Attribution, Stretch
from jetsc.series.arrays import as_batch, series_lengths
from jetsc.stopping.policy import Rule

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WINDOWS_IN_PREFIX = (16, 8, 4)  # Narrow windows locate evidence; wide ones find it if repeated.
_MOST_BACKGROUND = 8
_BATCH_VALUES = 2_000_000  # Bounds memory on long series with many channels.
_STRETCH_LEVEL = 0.3  # Of the largest importance.
_LEAST_EFFECT = 0.01  # In log odds: a stretch that does less is rounding error or as good as.

# What to show in place of a series (channels, time) where a mask of that shape hides it.
Filler = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Explanation(Attribution):
    """The result of `explain`."""

    def plot(self) -> "Figure":
        """The series with its stretches shaded, the importance and the probabilities."""
        from jetsc.plots import plot_explanation

        return plot_explanation(self)


def explain(
    clf: Classifier | Monitor, series: Any, rule: Rule | None = None, *, background: Any = None
) -> Any:
    """Decide on one series, (time,) or (channels, time), and find the stretches that drove it.

    Returns an `Explanation`. For a monitor, it returns a `MonitorExplanation` of the channels that
    drove each alarm in a recording.

    Args:
        rule: The stopping rule; None is the classifier's own.
        background: Series, such as the training set, whose samples stand in for hidden ones. This
            also finds evidence that is the absence of an event. Without them, a hidden stretch
            is replaced by a straight line, and by a typical level.
    """
    if isinstance(clf, Monitor):
        if rule is not None or background is not None:
            raise ValueError(
                "a monitor takes no rule or background; with_budget changes its alarms"
            )
        return MonitorExplanation.of(clf, series)
    series = _one_series(series, clf.shape.channels)
    decisions = clf.decide(series[None], rule)._asdict()
    decision = {name: values[0].item() for name, values in decisions.items()}
    label, time = decision["label"], decision["time"]
    if time == 0:
        raise ValueError("the series has no samples, so there is nothing to explain")
    seen, code = series[:, :time], clf.classes.tolist().index(label)
    fillers = _plain_fillers(clf, seen) if background is None else _borrowed(clf, background, code)
    effects = partial(_hiding_effects, clf, seen, code, fillers)

    importance = np.zeros(series.shape[1])
    importance[:time] = _sample_importance(effects, ~np.isnan(seen).all(axis=0))
    return Explanation(
        **decision,
        stretches=_stretches(importance),
        importance=importance,
        channel_importance=effects(np.eye(len(seen), dtype=bool)[:, :, None]),
        series=series,
        proba=clf.prefix_proba(series[None])[0],
        classes=clf.classes,
        channel_names=clf.channel_names,
    )


def _one_series(series: Any, channels: int) -> np.ndarray:
    """(channels, length), without padding."""
    shape = np.shape(series)
    if len(shape) not in (1, 2) or (1, *shape)[-2] != channels:
        wanted = "(time,)" if channels == 1 else f"({channels}, time)"
        raise ValueError(f"explain takes one series of shape {wanted}, such as x[0], not {shape}")
    batch = as_batch([series], channels)
    return batch[0, :, : max(1, series_lengths(batch)[0])]


def _sample_importance(
    effects: Callable[[np.ndarray], np.ndarray], observed: np.ndarray
) -> np.ndarray:
    """(time,): each window's effect spread over its samples, averaged over windows and widths."""
    time = np.arange(len(observed))
    by_width = []
    for width in sorted({-(-len(time) // count) for count in _WINDOWS_IN_PREFIX}):
        last = len(time) - width
        starts = np.union1d(np.arange(0, last, -(-width // 2)), last)[:, None]
        by_width.append((starts <= time) & (time < starts + width) & observed)
    windows = np.concatenate(by_width)
    per_sample = effects(windows[:, None]) / np.maximum(windows.sum(axis=1), 1)
    parts = np.split(per_sample, np.cumsum([len(own) for own in by_width])[:-1])
    means = [
        part @ own / np.maximum(own.sum(axis=0), 1)
        for part, own in zip(parts, by_width, strict=True)
    ]
    return np.mean(means, axis=0)


def _hiding_effects(
    clf: Classifier, seen: np.ndarray, code: int, fillers: list[Filler], masks: np.ndarray
) -> np.ndarray:
    """(masks,): the mean fall in the answer's log odds. Missing samples stay missing."""
    variants = [(mask, fill) for mask in masks for fill in fillers]
    falls = []
    batch = max(1, _BATCH_VALUES // seen.size)
    for start in range(0, len(variants), batch):
        series = [seen]
        for mask, fill in variants[start : start + batch]:
            hidden = mask & ~np.isnan(seen)
            series.append(np.where(hidden, fill(seen, hidden), seen))
        log_odds = _log_odds(clf.predict_proba(np.array(series)), code)
        falls.append(log_odds[0] - log_odds[1:])
    return np.concatenate(falls).reshape(len(masks), -1).mean(axis=1)


def _log_odds(proba: np.ndarray, code: int) -> np.ndarray:
    """The rivals are summed, because `1 - p` rounds to zero for a confident answer."""
    proba = np.maximum(proba.astype(np.float64), np.finfo(np.float32).tiny)
    return np.log(proba[:, code]) - np.log(np.delete(proba, code, axis=1).sum(axis=1))


def _plain_fillers(clf: Classifier, seen: np.ndarray) -> list[Filler]:
    """A straight line removes a stretch's shape, and a typical level removes its height too."""
    level = clf.scaler.centre
    if clf.scaler.kind == "running":
        level = np.ma.masked_invalid(seen).mean(axis=1).filled(0)

    def line(series: np.ndarray, hidden: np.ndarray) -> np.ndarray:
        time, kept = np.arange(series.shape[1]), ~hidden & ~np.isnan(series)
        filled = np.broadcast_to(level[:, None], series.shape).copy()
        for channel in np.flatnonzero(kept.any(axis=1) & hidden.any(axis=1)):
            filled[channel] = np.interp(time, time[kept[channel]], series[channel, kept[channel]])
        return filled

    return [line, lambda series, hidden: level[:, None]]


def _borrowed(clf: Classifier, background: Any, code: int) -> list[Filler]:
    """Fillers that lend the samples of a few series which the model puts in other classes."""
    batch = as_batch(background, clf.shape.channels)
    others = (clf.predict_proba(batch).argmax(axis=-1) != code) & (series_lengths(batch) > 0)
    rows = np.flatnonzero(others)
    if not len(rows):
        raise ValueError("the background needs a series that the model puts in another class")

    def lend(lender: np.ndarray, series: np.ndarray, hidden: np.ndarray) -> np.ndarray:
        lent = np.full(series.shape, np.nan)
        lent[:, : lender.shape[1]] = lender[:, : series.shape[1]]
        return np.where(np.isnan(lent), series, lent)

    return [partial(lend, batch[row]) for row in rows[:: -(-len(rows) // _MOST_BACKGROUND)]]


def _stretches(importance: np.ndarray) -> tuple[Stretch, ...]:
    support = importance.clip(min=0)
    strong = support > _STRETCH_LEVEL * support.max()
    runs = np.flatnonzero(np.diff(strong, prepend=False, append=False)).reshape(-1, 2).tolist()
    stretches = [
        Stretch(start, stop, float(support[start:stop].sum() / support.sum()))
        for start, stop in runs
        if support[start:stop].sum() >= _LEAST_EFFECT
    ]
    return tuple(sorted(stretches, key=lambda stretch: -stretch.share))
