"""Figure 3 of the EA-ConvNets paper: the filters, the feature maps, and the features by class."""

import functools
from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D

from jetsc.classifier import Classifier
from jetsc.plots import style
from jetsc.plots.sample import Sample
from jetsc.training.network import Variables
from jetsc.training.scoring import chunk_size

_BRANCHES = ("short", "medium", "long")
_MAX_EXAMPLES = 5
_FILTERS_IN_ROW = 8


def plot_convnet(clf: Classifier, sample: Sample, classes: np.ndarray) -> Figure:
    """Draw the figure, with feature maps for one series of each class code in `classes`."""
    present = np.unique(sample.codes)
    shown = classes[np.isin(classes, present)][:_MAX_EXAMPLES]
    if not len(shown):
        raise ValueError(f"no series in x has any of those as its {sample.grouping}")
    features = max_over_time(clf, sample)
    examples = [_most_typical(features, np.flatnonzero(sample.codes == code)) for code in shown]

    heights = [3.4, 6.4, style.rows_height(len(present))]
    figure = style.new_figure(12, sum(heights), "What the EA-ConvNet has learned")
    filters, maps, by_class = figure.subfigures(3, 1, squeeze=False, height_ratios=heights)[:, 0]
    _draw_filters(filters, clf)
    _draw_maps(maps, clf, sample, examples)
    means = np.stack([features[sample.codes == code].mean(axis=0) for code in present])
    _draw_features(by_class.subplots(), means, clf.classes[present], sample.grouping)
    return figure


def first_filters(clf: Classifier) -> list[np.ndarray]:
    """Each branch's first-layer filters (taps, channels, filters), as they act on the series.

    The layer may also read first differences. A filter of those equals a filter of the series with
    one more tap, so it is converted and added in.
    """
    trunk, filters = clf.variables["params"]["trunk"], []
    gain = clf.variables.get("constants", {}).get("difference_gain")
    for branch in range(len(_BRANCHES)):
        kernel = trunk[f"kernel_0_{branch}"]
        if gain is not None:
            of_values, of_changes = np.split(np.pad(kernel, ((1, 0), (0, 0), (0, 0))), 2, axis=1)
            kernel = of_values - np.diff(of_changes, axis=0, append=0) * gain[:, None]
        filters.append(kernel)
    return filters


def max_over_time(clf: Classifier, sample: Sample) -> np.ndarray:
    """(cases, features): each last-layer filter's largest activation within each series."""
    size, parts = chunk_size(clf.network), []
    for start in range(0, len(sample.scaled), size):
        last = _feature_maps(clf, sample, np.arange(len(sample.scaled))[start : start + size])[-1]
        parts.append(np.nanmax(last, axis=1))
    return np.concatenate(parts)


@functools.partial(jax.jit, static_argnums=0)
def _run_trunk(network: Any, variables: Variables, x: jax.Array) -> list[jax.Array]:
    return network.apply(variables, x.transpose(2, 0, 1), method="feature_maps")


def _strides(clf: Classifier) -> tuple[int, int, int]:
    """The number of samples for each position of each layer's map. The last layer does not pool."""
    pool = clf.network.pool
    return pool, pool**2, pool**2


def _feature_maps(
    clf: Classifier, sample: Sample, rows: np.ndarray | list[int]
) -> list[np.ndarray]:
    """Each layer's activations (rows, positions, filters), NaN past a series' end."""
    # Rows are repeated up to a fixed batch size, so that the trunk is compiled once.
    padded = sample.scaled[np.resize(rows, max(chunk_size(clf.network), _MAX_EXAMPLES))]
    maps = []
    for layer, stride in zip(
        _run_trunk(clf.network, clf.variables, padded), _strides(clf), strict=True
    ):
        within = np.arange(len(layer)) * stride < sample.lengths[rows, None]
        activations = np.asarray(layer).swapaxes(0, 1)[: len(rows)]
        maps.append(np.where(within[..., None], activations, np.nan))
    return maps


def _most_typical(features: np.ndarray, rows: np.ndarray) -> int:
    """The one of `rows` whose features are nearest to their mean."""
    return rows[np.square(features[rows] - features[rows].mean(axis=0)).sum(axis=1).argmin()]


def _draw_filters(section: SubFigure, clf: Classifier) -> None:
    """Every filter in a cell of its own, strongest first, on the channel that it weighs most."""
    section.suptitle("First-layer filters, strongest first, each scaled to its cell")
    panels = section.subplots(1, len(_BRANCHES))
    for axes, name, kernel in zip(panels, _BRANCHES, first_filters(clf), strict=True):
        strength = np.linalg.norm(kernel, axis=0)
        order = np.argsort(-strength.max(axis=0))
        channels = strength.argmax(axis=0)[order]
        shapes = kernel[:, channels, order].T
        shapes = 0.42 * shapes / np.maximum(np.abs(shapes).max(axis=1, keepdims=True), 1e-12)
        row, column = np.divmod(np.arange(len(order))[:, None], _FILTERS_IN_ROW)
        lines = np.stack([column + np.linspace(0, 0.75, len(kernel)), shapes - row], axis=-1)
        colours = [style.colour(channel) for channel in channels]
        axes.add_collection(LineCollection(list(lines), colors=colours, linewidths=1))
        axes.autoscale()
        axes.set_title(f"{name} branch: {len(kernel)} samples", fontsize="medium")
        axes.set(xticks=[], yticks=[])
    if 1 < clf.shape.channels <= 10:  # Past ten, colours repeat.
        names = style.channel_labels(clf.channel_names, clf.shape.channels)
        keys = [Line2D([], [], color=style.colour(channel)) for channel in range(len(names))]
        panels[-1].legend(keys, names, loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")


def _draw_maps(section: SubFigure, clf: Classifier, sample: Sample, examples: list[int]) -> None:
    count = f"{len(examples)} of {len(clf.classes)} classes"
    section.suptitle(f"Feature maps of a typical series from {count} (brighter is more active)")
    maps = _feature_maps(clf, sample, examples)
    grid = section.subplots(len(maps) + 1, len(examples), sharex=True, sharey="row", squeeze=False)
    inputs = np.where(np.isnan(sample.raw), np.nan, sample.scaled)
    for axes, row in zip(grid[0], examples, strict=True):
        axes.plot(np.arange(1, clf.horizon + 1), inputs[row].T, lw=1)
        style.label_axes(axes, f"{sample.grouping} {style.as_text(clf.classes[sample.codes[row]])}")
    grid[0, 0].set_ylabel("scaled input")
    for number, (layer, stride) in enumerate(zip(maps, _strides(clf), strict=True), start=1):
        extent = (0.5, layer.shape[1] * stride + 0.5, len(_BRANCHES), 0)
        top = max(np.nanquantile(layer, 0.995), 1e-6)
        for axes, activations in zip(grid[number], layer, strict=True):
            axes.imshow(activations.T, "magma", aspect="auto", extent=extent, vmin=0, vmax=top)
            axes.hlines(range(1, len(_BRANCHES)), *extent[:2], color="white", lw=1)
        grid[number, 0].set_yticks(np.arange(len(_BRANCHES)) + 0.5, _BRANCHES, fontsize="small")
        grid[number, 0].set_ylabel(f"layer {number}")
    for axes in grid[-1]:
        style.set_sample_axis(axes, clf.horizon)
        axes.set_xlabel("sample")


def _draw_features(axes: Axes, means: np.ndarray, labels: np.ndarray, grouping: str) -> None:
    """Draw `means` (classes, features), sorted in each branch by the class that is most active."""
    branch = np.arange(means.shape[1]) * len(_BRANCHES) // means.shape[1]
    order = np.lexsort((-np.ptp(means, axis=0), means.argmax(axis=0), branch))
    extent = (0, len(_BRANCHES), len(means) - 0.5, -0.5)
    image = axes.imshow(
        means[:, order], "magma", aspect="auto", interpolation="nearest", extent=extent, vmin=0
    )
    axes.figure.colorbar(image, ax=axes, pad=0.01)
    axes.vlines(range(1, len(_BRANCHES)), *extent[2:], color="white", lw=2)
    axes.set_xticks(np.arange(len(_BRANCHES)) + 0.5, [f"{name} branch" for name in _BRANCHES])
    style.name_rows(axes, labels)
    axes.set_title(f"The {means.shape[1]} features after max-over-time: mean by {grouping}")
