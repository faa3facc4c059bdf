"""Plots of a monitor: its alarms on one recording, and its detection delay against false alarms."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.typing import ColorType
from numpy.typing import ArrayLike

from jetsc.monitoring.budget import Budget
from jetsc.monitoring.evaluation import MonitorEvaluation
from jetsc.monitoring.events import Segments, as_recording
from jetsc.monitoring.explanation import MonitorExplanation
from jetsc.monitoring.monitor import Monitor
from jetsc.monitoring.notices import Alarms
from jetsc.plots import style

_MAX_POINTS = 4000  # A longer recording is drawn as the minimum and maximum of each segment.
_MAX_LEGEND_CLASSES = 20
_ANOMALY_COLOUR = "#7b3294"


def plot_recording(
    monitor: Monitor, recording: ArrayLike, y: Any = None, budget: Budget | None = None
) -> Figure:
    """Draw a recording with a monitor's scores, and a bar for the duration of each alarm.

    At most six channels are drawn, those that contributed most to the alarms.

    Args:
        monitor: The fitted monitor.
        recording: (channels, time), or (time,) for one channel.
        y: (time,) the true label of each sample, to shade the true events.
        budget: The false alarm budget. None uses the monitor's default.
    """
    monitor = monitor if budget is None else monitor.with_budget(budget)
    recording = as_recording(recording, monitor.shape.channels)
    length, alarms = recording.shape[1], monitor.alarms(recording)
    importance = MonitorExplanation.of(monitor, recording).channel_importance.sum(axis=0)
    shown = style.largest(importance, style.MAX_CHANNELS)
    names = style.channel_labels(monitor.channel_names, len(recording))
    events = [code for code, label in enumerate(monitor.classes) if label != monitor.normal]
    colours = {code: style.colour(number) for number, code in enumerate(events)}

    heights = [1.0] * len(shown) + [1.8, 0.7]
    figure = style.new_figure(
        11, 1.4 + sum(heights), f"{_alarm_counts(alarms)} in {length:,} samples"
    )
    panels = figure.subplots(len(heights), 1, sharex=True, height_ratios=heights)
    for axes, channel in zip(panels, shown, strict=False):
        axes.plot(*_decimated(recording[channel]), color="0.25", lw=0.6)
        style.label_axes(axes, names[channel])
    _draw_scores(panels[-2], monitor, recording, colours)
    _draw_alarms(panels[-1], alarms, monitor.classes, colours)
    if y is not None and any(label is not None for label in y):
        (labels,), _ = Segments.of([y], [length], monitor.classes)
        for axes in panels:
            _shade(axes, labels, colours | {-1: style.GREY})
        panels[0].set_title("shaded: the true events", loc="right", fontsize="small")
    style.set_sample_axis(panels[-1], length)
    _add_legend(figure, monitor.classes, colours, alarms)
    return figure


def plot_monitor_evaluation(result: MonitorEvaluation) -> Figure:
    """Draw detection delay and event recall against the false alarm rate, as the threshold varies.

    Args:
        result: The result of `jetsc.evaluate_monitor`.
    """
    figure = style.new_figure(10, 4, "Delay against false alarms")
    delay, found = figure.subplots(1, 2, sharex=True)
    rates, curve, budget = result.rates, result.curve, result.budget
    lines = (
        (delay, curve.delay, style.BLUE, "median, of the events found"),
        (delay, curve.wait, style.GREEN, "mean, with a missed event at its whole length"),
        (found, curve.detected / max(result.events, 1), style.GREEN, "by any alarm or anomaly"),
        (found, curve.found / max(result.events, 1), style.BLUE, "under their marker_label label"),
    )
    for axes, values, colour, label in lines:
        axes.plot(rates, values, ".-", color=colour, lw=1, ms=4, label=label)
        marker_label = "this budget's level" if axes is found else None
        axes.plot(
            result.rate, values[result.level], "o", color=style.ORANGE, ms=8, label=marker_label
        )
    found.axvline(budget.false_alarms, color="black", ls=":", lw=1, label="the budget")
    delay.axvline(budget.false_alarms, color="black", ls=":", lw=1)
    xlabel = f"false alarms {budget.span}"
    style.label_axes(delay, xlabel=xlabel, ylabel="delay (samples)", ylim=(0, None))
    style.label_axes(found, xlabel=xlabel, ylabel="fraction of events found", ylim=(0, 1.03))
    for axes in (delay, found):
        axes.legend(fontsize="small", frameon=False)
    return figure


def _decimated(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The times and values to draw. A long signal keeps each segment's extremes, so spikes show."""
    if len(values) <= _MAX_POINTS:
        return np.arange(1, len(values) + 1), values
    starts = np.linspace(0, len(values), _MAX_POINTS // 2, endpoint=False).astype(int)
    extremes = [extreme.reduceat(values, starts) for extreme in (np.fmin, np.fmax)]
    return starts.repeat(2) + 1, np.stack(extremes, axis=1).ravel()


def _shade(
    axes: Axes, segments: Segments, colours: dict[int, ColorType], alpha: float = 0.2
) -> None:
    for code, colour in colours.items():
        of_class = segments.take(segments.code == code)
        spans = list(zip(of_class.start + 0.5, of_class.lengths, strict=True))
        across = axes.get_xaxis_transform()
        axes.broken_barh(spans, (0, 1), transform=across, color=colour, alpha=alpha, lw=0)


def _alarm_counts(alarms: Alarms) -> str:
    named, others = len(alarms.time), len(alarms.anomalies.time)
    anomalies = f" and {others:,} anomal{'y' if others == 1 else 'ies'}" if others else ""
    return f"{named:,} alarm{'s' * (named != 1)}{anomalies}"


def _draw_scores(
    axes: Axes, monitor: Monitor, recording: np.ndarray, colours: dict[int, ColorType]
) -> None:
    if not colours:
        axes.plot(*_decimated(monitor.score(recording)), color=_ANOMALY_COLOUR, lw=0.8)
        style.label_axes(axes, "anomaly score")
        return
    proba = monitor.proba(recording)
    for code, colour in colours.items():
        axes.plot(*_decimated(proba[:, code]), color=colour, lw=1.1)
    style.label_axes(axes, "probability of each event", ylim=(-0.03, 1.03))


def _draw_alarms(
    axes: Axes, alarms: Alarms, classes: np.ndarray, colours: dict[int, ColorType]
) -> None:
    def draw(starts: np.ndarray, stops: np.ndarray, height: float, colour: ColorType) -> None:
        heights = np.full(len(starts), height)
        axes.hlines(heights, starts - 0.5, stops + 0.5, [colour], lw=6)
        axes.plot(starts, heights, "|", color=colour, ms=10)  # This keeps a brief alarm visible.

    for code, colour in colours.items():
        is_class = alarms.label == classes[code]
        draw(alarms.time[is_class], alarms.stop[is_class], 0.7, colour)
    draw(alarms.anomalies.time, alarms.anomalies.stop, 0.7, _ANOMALY_COLOUR)
    draw(alarms.broken.time, alarms.broken.stop, 0.25, "black")
    style.label_axes(axes, "alarms", xlabel="samples seen", ylim=(0, 1), yticks=[])


def _add_legend(
    figure: Figure, classes: np.ndarray, colours: dict[int, ColorType], alarms: Alarms
) -> None:
    entries = [
        (style.as_text(classes[code]), colours[code])
        for code in list(colours)[:_MAX_LEGEND_CLASSES]
    ]
    entries += [("an anomaly", _ANOMALY_COLOUR)] * (len(alarms.anomalies.time) > 0)
    entries += [("a broken sensor", "black")] * (len(alarms.broken.time) > 0)
    handles, labels = [Patch(color=colour) for _, colour in entries], [name for name, _ in entries]
    figure.legend(handles, labels, loc="outside right center", fontsize="small", frameon=False)
