"""`explain`, which attributes one decision to parts of its series by occlusion.

Windows of the series are hidden in turn, by replacing their samples, and the model is run again. A
window's importance is the fall in the log odds of the predicted class.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np
from jaxtyping import Float, Shaped
from numpy.typing import ArrayLike

from jetsc.classifier import Classifier
from jetsc.monitoring.explanation import MonitorExplanation
from jetsc.monitoring.monitor import Monitor
from jetsc.series.arrays import as_batch, series_lengths
from jetsc.stopping.policy import Rule

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The window widths are the prefix's length divided by these. Narrow windows locate evidence, and
# wide ones find evidence that is repeated.
_WINDOWS_IN_PREFIX = (16, 8, 4)
_MAX_BACKGROUND_SERIES = 8
_BATCH_VALUES = 2_000_000  # This bounds the memory used on long series with many channels.
_SEGMENT_THRESHOLD = 0.3  # A segment's samples exceed this fraction of the largest importance.
_MIN_SEGMENT_EFFECT = 0.01  # A segment that changes the log odds by less is not reported.

# Given a series (channels, time) and a mask of its hidden samples, a filler gives their new values.
Filler = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Segment(NamedTuple):
    """The consecutive samples `series[..., start:stop]`, which supported a decision.

    Attributes:
        start: The index of the first sample, counting from 0.
        stop: The index after the last sample.
        share: The segment's fraction of all the positive importance in the series.
    """

    start: int
    stop: int
    share: float


@dataclass(frozen=True, eq=False)
class Explanation:
    """One decision, and the samples and channels that drove it, from `explain`.

    Attributes:
        label: The predicted label.
        time: The number of samples seen at the decision.
        confidence: The probability of `label` at that time.
        forced: As in `Decisions`.
        unfamiliar: As in `Decisions`.
        reason: As in `Decisions`.
        stretches: The segments that supported the decision most, strongest first. It may be empty.
        importance: (time,) the fall in the log odds of `label` when each sample is hidden. It is
            negative where a sample counted against the label, and zero after the decision.
        channel_importance: (channels,) the fall in those log odds when a whole channel is hidden.
        series: (channels, time) the series, without padding.
        proba: (time, classes) the probabilities of every prefix.
        classes: (classes,) the label of each column of `proba`.
        channel_names: The channels' names, or None.
    """

    label: Any
    time: int
    confidence: float
    forced: bool
    unfamiliar: bool
    reason: str
    stretches: tuple[Segment, ...]
    importance: Float[np.ndarray, " time"] = field(repr=False)
    channel_importance: Float[np.ndarray, " channels"] = field(repr=False)
    series: Float[np.ndarray, "channels time"] = field(repr=False)
    proba: Float[np.ndarray, "time classes"] = field(repr=False)
    classes: Shaped[np.ndarray, " classes"] = field(repr=False)
    channel_names: tuple[str, ...] | None = field(repr=False)

    def plot(self) -> "Figure":
        """Draw the series with its segments shaded, the importance and the probabilities."""
        from jetsc.plots import plot_explanation

        return plot_explanation(self)


@overload
def explain(
    clf: Classifier,
    series: ArrayLike,
    rule: Rule | None = None,
    *,
    background: ArrayLike | None = None,
) -> Explanation: ...
@overload
def explain(clf: Monitor, series: ArrayLike) -> MonitorExplanation: ...
def explain(
    clf: Classifier | Monitor,
    series: ArrayLike,
    rule: Rule | None = None,
    *,
    background: ArrayLike | None = None,
) -> Explanation | MonitorExplanation:
    """Classify one series, and find the segments and channels that drove the decision.

    Overlapping windows of the samples seen are hidden in turn, and the fall in the log odds of the
    predicted class is measured. This works with any model. It explains why that class led at the
    time of the decision, not why the rule stopped then.

    Args:
        clf: A classifier, or a monitor.
        series: (time,) or (channels, time) one series, or for a monitor one recording.
        rule: A classifier's stopping rule. None uses its default.
        background: Series, such as the training set, whose samples replace the hidden ones. This
            also finds evidence that is the absence of an event. Without it, a hidden window is
            replaced by a straight line and by the channel's mean, and the two effects are averaged.

    Returns:
        An `Explanation`. For a monitor, a `MonitorExplanation` of the channels behind each alarm.

    Examples:
        >>> train, test = jetsc.load_ucr("DemoBellFunnel")
        >>> clf = jetsc.fit(jetsc.CausalRocket(), train.x, train.y)
        >>> why = jetsc.explain(clf, test.x[0], background=train.x)
        >>> why.label, why.importance.shape
        ('cylinder', (64,))
        >>> start, stop, share = why.stretches[0]  # The most important segment.
        >>> stop <= why.time
        True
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
    prefix, code = series[:, :time], clf.classes.tolist().index(label)
    if background is None:
        fillers = _plain_fillers(clf, prefix)
    else:
        fillers = _background_fillers(clf, background, code)
    effects = partial(_occlusion_effects, clf, prefix, code, fillers)

    importance = np.zeros(series.shape[1])
    importance[:time] = _sample_importance(effects, ~np.isnan(prefix).all(axis=0))
    return Explanation(
        **decision,
        stretches=_segments(importance),
        importance=importance,
        channel_importance=effects(np.eye(len(prefix), dtype=bool)[:, :, None]),
        series=series,
        proba=clf.prefix_proba(series[None])[0],
        classes=clf.classes,
        channel_names=clf.channel_names,
    )


def _one_series(series: ArrayLike, channels: int) -> np.ndarray:
    """Check that `series` is one series, and return it as (channels, time) without padding."""
    shape = np.shape(series)
    if len(shape) not in (1, 2) or (1, *shape)[-2] != channels:
        wanted = "(time,)" if channels == 1 else f"({channels}, time)"
        raise ValueError(f"explain takes one series of shape {wanted}, such as x[0], not {shape}")
    batch = as_batch([series], channels)
    return batch[0, :, : max(1, series_lengths(batch)[0])]


def _sample_importance(
    effects: Callable[[np.ndarray], np.ndarray], observed: np.ndarray
) -> np.ndarray:
    """The importance (time,) of each sample, from windows of each width that overlap by half.

    `effects` maps masks (windows, 1, time) to their effects (windows,). A window's effect is
    divided among its `observed` samples, and then averaged over the windows and the widths.
    """
    time = np.arange(len(observed))
    by_width = []
    for width in sorted({-(-len(time) // count) for count in _WINDOWS_IN_PREFIX}):
        last = len(time) - width
        starts = np.union1d(np.arange(0, last, -(-width // 2)), last)[:, None]
        by_width.append((starts <= time) & (time < starts + width) & observed)
    windows = np.concatenate(by_width)
    per_sample = effects(windows[:, None]) / np.maximum(windows.sum(axis=1), 1)
    parts = np.split(per_sample, np.cumsum([len(masks) for masks in by_width])[:-1])
    means = [
        part @ masks / np.maximum(masks.sum(axis=0), 1)
        for part, masks in zip(parts, by_width, strict=True)
    ]
    return np.mean(means, axis=0)


def _occlusion_effects(
    clf: Classifier, prefix: np.ndarray, code: int, fillers: list[Filler], masks: np.ndarray
) -> np.ndarray:
    """The fall in the log odds of class `code` under each mask, averaged over the fillers.

    Each mask broadcasts to the shape of `prefix`, (channels, time). Missing samples stay missing.
    """
    variants = [(mask, fill) for mask in masks for fill in fillers]
    drops = []
    batch = max(1, _BATCH_VALUES // prefix.size)
    for start in range(0, len(variants), batch):
        series = [prefix]
        for mask, fill in variants[start : start + batch]:
            hidden = mask & ~np.isnan(prefix)
            series.append(np.where(hidden, fill(prefix, hidden), prefix))
        log_odds = _log_odds(clf.predict_proba(np.array(series)), code)
        drops.append(log_odds[0] - log_odds[1:])
    return np.concatenate(drops).reshape(len(masks), -1).mean(axis=1)


def _log_odds(proba: np.ndarray, code: int) -> np.ndarray:
    """The other classes are summed, because `1 - p` rounds to zero for a confident prediction."""
    proba = np.maximum(proba.astype(np.float64), np.finfo(np.float32).tiny)
    return np.log(proba[:, code]) - np.log(np.delete(proba, code, axis=1).sum(axis=1))


def _plain_fillers(clf: Classifier, prefix: np.ndarray) -> list[Filler]:
    """Linear interpolation removes a window's shape, and the mean removes its level too."""
    level = clf.scaler.centre
    if clf.scaler.kind == "running":
        level = np.ma.masked_invalid(prefix).mean(axis=1).filled(0)

    def line(series: np.ndarray, hidden: np.ndarray) -> np.ndarray:
        time, kept = np.arange(series.shape[1]), ~hidden & ~np.isnan(series)
        filled = np.broadcast_to(level[:, None], series.shape).copy()
        for channel in np.flatnonzero(kept.any(axis=1) & hidden.any(axis=1)):
            filled[channel] = np.interp(time, time[kept[channel]], series[channel, kept[channel]])
        return filled

    return [line, lambda series, hidden: level[:, None]]


def _background_fillers(clf: Classifier, background: ArrayLike, code: int) -> list[Filler]:
    """Fillers that copy from a few background series which the model puts in other classes."""
    batch = as_batch(background, clf.shape.channels)
    others = (clf.predict_proba(batch).argmax(axis=-1) != code) & (series_lengths(batch) > 0)
    rows = np.flatnonzero(others)
    if not len(rows):
        raise ValueError("the background needs a series that the model puts in another class")

    def copy_from(donor: np.ndarray, series: np.ndarray, hidden: np.ndarray) -> np.ndarray:
        copied = np.full(series.shape, np.nan)
        copied[:, : donor.shape[1]] = donor[:, : series.shape[1]]
        return np.where(np.isnan(copied), series, copied)

    return [
        partial(copy_from, batch[row]) for row in rows[:: -(-len(rows) // _MAX_BACKGROUND_SERIES)]
    ]


def _segments(importance: np.ndarray) -> tuple[Segment, ...]:
    """The runs of samples with high positive importance, strongest first."""
    support = importance.clip(min=0)
    strong = support > _SEGMENT_THRESHOLD * support.max()
    runs = np.flatnonzero(np.diff(strong, prepend=False, append=False)).reshape(-1, 2).tolist()
    segments = [
        Segment(start, stop, float(support[start:stop].sum() / support.sum()))
        for start, stop in runs
        if support[start:stop].sum() >= _MIN_SEGMENT_EFFECT
    ]
    return tuple(sorted(segments, key=lambda segment: -segment.share))
