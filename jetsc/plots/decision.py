"""The plot of one explained decision."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jetsc.explanation import Explanation
from jetsc.plots import style

_MAX_OTHER_CLASSES = 4
_MAX_REASON_LENGTH = 80


def plot_explanation(explanation: Explanation) -> Figure:
    """Draw a series with its important segments shaded, the importance, and the probabilities.

    At most six channels are drawn, the most important ones. The probabilities are those of the
    predicted class and of the four other classes that peak highest.

    Args:
        explanation: The result of `jetsc.explain`.
    """
    count, length = explanation.series.shape
    channels = style.largest(explanation.channel_importance, style.MAX_CHANNELS)
    verb = "Forced to choose" if explanation.forced else "Chose"
    title = (
        f"{verb} class {style.as_text(explanation.label)} after {explanation.time:,} of {length:,} "
        f"samples, with confidence {explanation.confidence:.2f}"
    )
    if explanation.unfamiliar:
        title += f"\nUnfamiliar series: {style.as_text(explanation.reason, _MAX_REASON_LENGTH)}"
    heights = [max(1.1, 2.2 / len(channels))] * len(channels) + [1.2, 1.6]
    figure = style.new_figure(10, 1.6 + sum(heights), title)
    panels = figure.subplots(len(heights), 1, sharex=True, height_ratios=heights)
    *by_channel, importance, proba = panels

    names = style.channel_labels(explanation.channel_names, count)
    for axes, channel in zip(by_channel, channels, strict=True):
        _draw_channel(axes, explanation, channel)
        effect = f": importance {explanation.channel_importance[channel]:.2g}"
        style.label_axes(axes, names[channel] + effect if count > 1 else "", ylabel="value")
    shading = "shaded: what drove it" if explanation.stretches else "no segment stands out"
    by_channel[0].set_title(f"{shading}; grey: not read", loc="right", fontsize="small")
    _draw_importance(importance, explanation.importance)
    _draw_probabilities(proba, explanation)
    for axes in panels:
        axes.axvline(explanation.time + 0.5, color="black", ls=":", lw=1)
    style.set_sample_axis(proba, length)
    figure.align_ylabels()
    return figure


def _draw_channel(axes: Axes, explanation: Explanation, channel: int) -> None:
    values, seen = explanation.series[channel], explanation.time
    time = np.arange(1, len(values) + 1)
    axes.plot(time[seen - 1 :], values[seen - 1 :], color=style.GREY, lw=1)
    axes.plot(time[:seen], values[:seen], ".-", color=style.BLUE, ms=3, lw=1.3)
    for segment in explanation.stretches:
        axes.axvspan(segment.start + 0.5, segment.stop + 0.5, color=style.ORANGE, alpha=0.25, lw=0)


def _draw_importance(axes: Axes, importance: np.ndarray) -> None:
    edges = np.arange(len(importance) + 1) + 0.5
    axes.stairs(importance.clip(min=0), edges, fill=True, color=style.ORANGE, label="for")
    axes.stairs(importance.clip(max=0), edges, fill=True, color=style.BLUE, label="against")
    style.label_axes(axes, ylabel="importance\n(log odds a sample)")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", frameon=False)


def _draw_probabilities(axes: Axes, explanation: Explanation) -> None:
    proba, classes = explanation.proba, explanation.classes
    answer = classes == explanation.label
    shown = style.largest(np.where(answer, np.inf, proba.max(axis=0)), _MAX_OTHER_CLASSES + 1)
    time, lines = np.arange(1, len(proba) + 1), []
    for number, code in enumerate(shown):
        width = 2.2 if answer[code] else 1
        lines += axes.plot(time, proba[:, code], color=style.colour(number), lw=width)
    labels = [f"class {style.as_text(label)}" for label in classes[shown]]
    axes.legend(
        lines, labels, loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", frameon=False
    )
    style.label_axes(axes, ylabel="probability", xlabel="samples seen", ylim=(-0.03, 1.03))
