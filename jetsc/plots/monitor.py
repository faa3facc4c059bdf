"""A monitor at work on a recording, and its delay against its false alarms."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from jetsc.monitoring.alarms import Alarms
from jetsc.monitoring.budget import Budget
from jetsc.monitoring.events import Stretches, as_recording
from jetsc.monitoring.measures import MonitorMeasures
from jetsc.monitoring.monitor import Monitor
from jetsc.plots import style

_MOST_POINTS = 4000  # Along a recording. A longer one is drawn as the extremes of each stretch.
_MOST_NAMED = 20


def plot_recording(
    monitor: Monitor, recording: Any, y: Any = None, budget: Budget | None = None
) -> Figure:
    """A recording's channels, its labels `y` (time,) if given, the probabilities and the alarms.

    Of many channels, the first few are drawn.
    """
    recording = as_recording(recording, monitor.shape.channels)
    length, alarms = recording.shape[1], monitor.alarms(recording, budget)
    names = style.channel_labels(monitor.channel_names, len(recording))[: style.MOST_CHANNELS]
    events = [code for code, label in enumerate(monitor.classes) if label != monitor.normal]
    colours = {code: style.colour(number) for number, code in enumerate(events)}

    heights = [1.0] * len(names) + [1.8, 0.7]
    title = f"{len(alarms.time):,} alarm{'s' * (len(alarms.time) != 1)} in {length:,} samples"
    figure = style.new_figure(11, 1.4 + sum(heights), title)
    panels = figure.subplots(len(heights), 1, sharex=True, height_ratios=heights)
    for axes, name, values in zip(panels, names, recording, strict=False):
        axes.plot(*_thinned(values), color="0.25", lw=0.6)
        style.tidy(axes, name)
    proba = monitor.proba(recording)
    for code, colour in colours.items():
        panels[-2].plot(*_thinned(proba[:, code]), color=colour, lw=1.1)
    style.tidy(panels[-2], "probability of each event", ylim=(-0.03, 1.03))
    _draw_alarms(panels[-1], alarms, monitor.classes, colours)
    if y is not None and any(label is not None for label in y):
        (labels,), _ = Stretches.of([y], [length], monitor.classes)
        for axes in panels:
            _shade(axes, labels, colours | {-1: style.GREY})
        panels[0].set_title("shaded: the true events", loc="right", fontsize="small")
    style.count_samples(panels[-1], length)
    _add_legend(figure, monitor.classes, colours, len(alarms.broken.time) > 0)
    return figure


def plot_monitor_evaluation(result: MonitorMeasures) -> Figure:
    """Delay, and the share of events found, against false alarms as the level of alarm varies."""
    figure = style.new_figure(10, 4, "Delay against false alarms")
    delay, found = figure.subplots(1, 2, sharex=True)
    rates, curve, budget = result.rates, result.curve, result.budget
    lines = (
        (delay, curve.delay, style.BLUE, "median, of the events found"),
        (delay, curve.wait, style.GREEN, "mean, with a missed event at its whole length"),
        (found, curve.found / max(result.events, 1), style.BLUE, None),
    )
    for axes, values, colour, label in lines:
        axes.plot(rates, values, ".-", color=colour, lw=1, ms=4, label=label)
        own = "this budget's level" if axes is found else None
        axes.plot(result.rate, values[result.level], "o", color=style.ORANGE, ms=8, label=own)
    found.axvline(budget.false_alarms, color="black", ls=":", lw=1, label="the budget")
    delay.axvline(budget.false_alarms, color="black", ls=":", lw=1)
    xlabel = f"false alarms {budget.span}"
    style.tidy(delay, xlabel=xlabel, ylabel="delay (samples)", ylim=(0, None))
    style.tidy(found, xlabel=xlabel, ylabel="share of events found", ylim=(0, 1.03))
    for axes in (delay, found):
        axes.legend(fontsize="small", frameon=False)
    return figure


def _thinned(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The samples seen and the values to draw, so that no spike is lost."""
    if len(values) <= _MOST_POINTS:
        return np.arange(1, len(values) + 1), values
    starts = np.linspace(0, len(values), _MOST_POINTS // 2, endpoint=False).astype(int)
    extremes = [extreme.reduceat(values, starts) for extreme in (np.fmin, np.fmax)]
    return starts.repeat(2) + 1, np.stack(extremes, axis=1).ravel()


def _shade(axes: Axes, stretches: Stretches, colours: dict[int, Any], alpha: float = 0.2) -> None:
    for code, colour in colours.items():
        own = stretches.take(stretches.code == code)
        spans = list(zip(own.start + 0.5, own.lengths, strict=True))
        across = axes.get_xaxis_transform()
        axes.broken_barh(spans, (0, 1), transform=across, color=colour, alpha=alpha, lw=0)


def _draw_alarms(axes: Axes, alarms: Alarms, classes: np.ndarray, colours: dict[int, Any]) -> None:
    for code, colour in colours.items():
        times = alarms.time[alarms.label == classes[code]]
        axes.plot(times, np.full(len(times), 0.65), "v", color=colour, mec="black", mew=0.5, ms=8)
    broken = alarms.broken
    axes.hlines(np.full(len(broken.time), 0.2), broken.time - 0.5, broken.stop + 0.5, "black", lw=4)
    style.tidy(axes, "alarms", xlabel="samples seen", ylim=(0, 1), yticks=[])


def _add_legend(figure: Figure, classes: np.ndarray, colours: dict[int, Any], broken: bool) -> None:
    named = list(colours)[:_MOST_NAMED]
    handles: list[Any] = [Patch(color=colours[code]) for code in named]
    handles += [Line2D([], [], color="black", lw=4)] * broken
    labels = [style.as_text(classes[code]) for code in named] + ["a broken sensor"] * broken
    figure.legend(handles, labels, loc="outside right center", fontsize="small", frameon=False)
