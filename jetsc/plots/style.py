"""The colours, labels and panels that the figures share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from matplotlib.typing import ColorType

BLUE, ORANGE, GREEN, GREY = "#0072b2", "#d55e00", "#009e73", "#999999"
MAX_CHANNELS = 6

_MAX_LABEL_LENGTH = 24
_MAX_NAMED_ROWS = 60


def new_figure(width: float, height: float, title: str) -> Figure:
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.suptitle(title, fontweight="bold")
    return figure


def colour(index: int) -> ColorType:
    """Ten strong colours, then a paler shade of each."""
    return colormaps["tab20"](2 * (index % 10) + index // 10 % 2)


def as_text(label: object, longest: int = _MAX_LABEL_LENGTH) -> str:
    """A user's label on one short line, escaped so that Matplotlib does not read it as maths."""
    text = " ".join(str(label).split())
    if len(text) > longest:
        text = f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"
    return text.replace("$", r"\$")


def channel_labels(names: Sequence[str] | None, channels: int) -> list[str]:
    if names is not None:
        return [as_text(name) for name in names]
    return ["value"] if channels == 1 else [f"channel {number}" for number in range(channels)]


def largest(values: np.ndarray, count: int) -> np.ndarray:
    """The indices of the `count` largest `values`, in increasing order of index."""
    return np.sort(np.argsort(-values, kind="stable")[:count])


def label_axes(axes: Axes, title: str = "", **labels: Any) -> None:
    """Set the title and any other properties, and remove the top and right borders."""
    axes.set_title(title, loc="left", fontsize="medium")
    axes.spines[["top", "right"]].set_visible(False)
    axes.set(**labels)


def set_sample_axis(axes: Axes, length: int) -> None:
    """Make the x axis count the samples seen, so that the first sample is at 1."""
    axes.set_xlim(0.5, length + 0.5)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))


def rows_height(rows: int) -> float:
    """The height in inches of a heat map with this many named rows, including its titles."""
    return 1.2 + max(1.0, 0.15 * min(rows, _MAX_NAMED_ROWS))


def name_rows(axes: Axes, labels: Sequence[Any] | np.ndarray) -> None:
    """Name a heat map's rows from the top: all of them, or as many as stay legible."""
    rows = range(0, len(labels), -(-len(labels) // _MAX_NAMED_ROWS))
    axes.set_yticks(rows, [as_text(labels[row]) for row in rows], fontsize="small")
    axes.set_ylim(len(labels) - 0.5, -0.5)


def heat_map_over_time(
    axes: Axes, times: np.ndarray, values: np.ndarray, labels: np.ndarray, vmax: float | None
) -> None:
    """Draw `values` (rows, times), with each column extending to the next of `times`."""
    edges = np.append(times, times[-1] + 1) - 0.5
    mesh = axes.pcolormesh(edges, np.arange(len(values) + 1) - 0.5, values, vmin=0, vmax=vmax)
    axes.figure.colorbar(mesh, ax=axes, pad=0.01)
    name_rows(axes, labels)
    set_sample_axis(axes, times[-1])
    axes.set_xlabel("samples seen")
