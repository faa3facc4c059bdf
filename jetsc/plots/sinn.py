"""The plot of a SINN's prototypes and their learned weights over time, class by class."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jetsc.classifier import Classifier
from jetsc.plots import style
from jetsc.plots.sample import Sample

_MAX_PANELS = 60
_MAX_COLUMNS = 6
_EXAMPLES_IN_PANEL = 10


def plot_sinn(clf: Classifier, sample: Sample, classes: np.ndarray) -> Figure:
    """Draw a panel for each of the class codes `classes` and each of the most weighted channels."""
    prototypes, weights, node_classes = nodes(clf)
    classes = classes[:_MAX_PANELS]
    max_channels = min(style.MAX_CHANNELS, _MAX_PANELS // len(classes))
    channels = style.largest(weights.mean(axis=(0, 2)), max_channels)
    panels = [(code, channel) for code in classes for channel in channels]
    figure, pairs = _layout(len(panels), len(channels), _title(clf, len(classes), len(channels)))

    series = sample.raw
    if clf.scaler.kind == "running":
        series = np.where(np.isnan(sample.raw), np.nan, sample.scaled)
    names = style.channel_labels(clf.channel_names, clf.shape.channels)
    time = np.arange(1, clf.horizon + 1)
    for (code, channel), (upper, lower) in zip(panels, pairs, strict=True):
        for example in series[sample.codes == code, channel][:_EXAMPLES_IN_PANEL]:
            upper.plot(time, example, color=style.GREY, lw=0.6, alpha=0.4)
        for number, node in enumerate(np.flatnonzero(node_classes == code)):
            upper.plot(time, prototypes[node, channel], color=style.colour(number), lw=1.3)
            lower.plot(time, weights[node, channel], color=style.colour(number), lw=1)
        title = f"class {style.as_text(clf.classes[code])}"
        style.label_axes(upper, title if len(names) == 1 else f"{title}: {names[channel]}")
        style.label_axes(lower, ylim=(0, 1.05 * weights[:, channels].max()))
        for axes in (upper, lower):
            style.set_sample_axis(axes, clf.horizon)
    return figure


def nodes(clf: Classifier) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each node's prototype and weights, both (nodes, channels, time), and its class (nodes,).

    Prototypes are in the data's units or, under running normalisation, in running z-scores.
    """
    params = clf.variables["params"]
    prototypes, weights = params["centres"].T, np.exp(params["log_scales"]).T
    if clf.scaler.kind == "global":
        prototypes = prototypes * clf.scaler.scale[:, None] + clf.scaler.centre[:, None]
    return prototypes, weights, params["shepard"]["outputs"].argmax(axis=1)


def _title(clf: Classifier, classes: int, channels: int) -> str:
    title = "SINN prototypes over series of their class (grey), and their weights"
    if classes < clf.shape.classes:
        title += f"\n{classes} of {clf.shape.classes} classes"
    if channels < clf.shape.channels:
        title += f"\nthe {channels} most weighted of {clf.shape.channels} channels"
    return title


def _layout(panels: int, channels: int, title: str) -> tuple[Figure, list[tuple[Axes, Axes]]]:
    """A pair of axes for each panel, in rows that keep a class's channels together."""
    wanted = np.clip(np.ceil(np.sqrt(panels)), 4, _MAX_COLUMNS)
    columns = min(panels, channels * max(1, int(wanted) // channels))
    rows = -(-panels // columns)
    figure = style.new_figure(max(9, 2.8 * columns), 1.2 + 2.2 * rows, title)
    grid = figure.add_gridspec(2 * rows, columns, height_ratios=[2, 1] * rows)
    pairs = []
    for panel in range(panels):
        row, column = divmod(panel, columns)
        upper, lower = (figure.add_subplot(grid[2 * row + part, column]) for part in (0, 1))
        upper.tick_params(labelbottom=False, labelsize="small")
        lower.tick_params(labelsize="small")
        if column == 0:
            upper.set_ylabel("prototype")
            lower.set_ylabel("weight")
        pairs.append((upper, lower))
    figure.supxlabel("sample", fontsize="medium")
    return figure, pairs
