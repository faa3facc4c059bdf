"""The EA-ConvNets paper's figures 2, 4 and 5, drawn from tables, and small picture files."""

import io
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from jetsc.sweep import Result
from scripts.common.experiment import Experiment
from scripts.common.tables import published, save_table, write_table

Drawing = Callable[[pd.DataFrame, pd.DataFrame], Figure]  # from a table and its `mean_curves`

_COLUMNS = 4
_MAX_POINTS = 50  # of a stored curve
_DOTS_PER_INCH = 100
_MAX_PIXELS = 640_000
_COLOURS = 64


def mean_curves(results: Sequence[Result], *kinds: str) -> pd.DataFrame:
    """Points of each set's and model's "threshold" or "prefix" curve.

    `accuracy` is the mean over the seeds, and `worst` and `best` are its range.
    """
    rows = []
    for dataset, model in dict.fromkeys((result.dataset, result.model) for result in results):
        seeds = [r for r in results if (r.dataset, r.model) == (dataset, model)]
        for kind in kinds:
            curves = [getattr(result, f"{kind}_curve") for result in seeds]
            seen = np.unique(np.concatenate([curve.earliness for curve in curves]))
            if len(seen) > _MAX_POINTS:
                seen = np.linspace(seen[0], seen[-1], _MAX_POINTS)
            accuracy = np.array([np.interp(seen, *curve) for curve in curves])
            rows += [
                (dataset, model, kind, earliness, point.mean(), point.min(), point.max())
                for earliness, point in zip(seen, accuracy.T, strict=True)
            ]
    columns = ["dataset", "model", "curve", "earliness", "accuracy", "worst", "best"]
    return pd.DataFrame(rows, columns=columns)


def draw_figure2(table: pd.DataFrame, curves: pd.DataFrame) -> Figure:
    figure, axes = _panels(table)
    _draw_curves(axes, curves[curves.model == "convnet"], label="EA-ConvNets", color="C0")
    _draw_curves(axes, curves[curves.model == "convnet-full"], label="EA-ConvNets-Full", color="C1")
    for row in table[table.model == "convnet"].itertuples():
        point, label = (row.ecdire_earliness, row.ecdire_accuracy), "ECDIRE (our reimplementation)"
        axes[row.dataset].plot(*point, "*", color="C3", markersize=11, label=label, zorder=3)
    markers = {"ECTS": "sC2", "EDSC": "^C4", "RelClass": "oC5"}
    for (dataset, method), points in published("early").groupby(["dataset", "method"]):
        if dataset in axes:
            xy, label = (points.earliness, points.accuracy), f"{method} (published)"
            axes[dataset].plot(*xy, markers[method], fillstyle="none", ms=5, label=label)
    return _with_legend(figure)


def draw_figure4(table: pd.DataFrame, curves: pd.DataFrame) -> Figure:
    figure, axes = _panels(table)
    priors = curves.groupby("model", sort=False)
    colours = colormaps["viridis"](np.linspace(0, 0.85, len(priors)))
    for (label, points), colour in zip(priors, colours, strict=True):
        _draw_curves(axes, points, label=label, color=colour)
    return _with_legend(figure)


def draw_figure5(table: pd.DataFrame, curves: pd.DataFrame) -> Figure:
    figure, axes = _panels(table[table.model != "1-NN"])
    for kind, how, line in (("threshold", "by threshold", "-"), ("prefix", "fixed prefixes", ":")):
        style = {"label": f"one EA-ConvNet, {how}", "color": "C0", "linestyle": line}
        _draw_curves(axes, curves[curves.curve == kind], **style)
    baselines = {
        "fixed": ("a network for each length", "C1"),
        "1-NN": ("a 1-NN for each length", "C2"),
    }
    for (name, model), rows in table[table.model != "convnet"].groupby(["dataset", "model"]):
        label, colour = baselines[model]
        axes[name].plot(rows.percent_seen / 100, rows.accuracy, "o--", label=label, color=colour)
    return _with_legend(figure)


def write_png(figure: Figure, path: Path) -> None:
    """Save a figure with a small palette, which keeps it to tens of kilobytes."""
    drawn = io.BytesIO()
    dpi = min(_DOTS_PER_INCH, np.sqrt(_MAX_PIXELS / figure.get_size_inches().prod()))
    figure.savefig(drawn, format="png", dpi=dpi, bbox_inches="tight")
    picture = Image.open(drawn).convert("RGB").quantize(_COLOURS, Image.Quantize.FASTOCTREE)
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path, optimize=True)
    print(f"Wrote {path}", file=sys.stderr)


def save_figure(experiment: Experiment, name: str, figure: Figure) -> None:
    """Write OUT/NAME.png. Any limit from --steps is noted on the figure."""
    if steps := experiment.args.steps:
        figure.text(0, 1, f"At most {steps} training steps", va="bottom", color="firebrick")
    write_png(figure, experiment.args.out / f"{name}.png")


def save_with_figure(
    experiment: Experiment,
    name: str,
    table: pd.DataFrame,
    curves: pd.DataFrame,
    draw: Drawing,
    by: Sequence[str] = ("model",),
) -> None:
    """`save_table`, with NAME_curves.csv and the picture of the two."""
    save_table(experiment, name, table, by)
    write_table(experiment, f"{name}_curves", curves)
    save_figure(experiment, name, draw(table, curves))


def _panels(table: pd.DataFrame) -> tuple[Figure, dict[str, Axes]]:
    """A figure, and its panel for each set of `table`."""
    sets = table.groupby("dataset", sort=False).seeds
    rows = -(-len(sets) // _COLUMNS)
    columns = -(-len(sets) // rows)
    figure = Figure(figsize=(max(8, 3.2 * columns), 2.7 * rows + 1.4), layout="constrained")
    axes = {}
    for index, (name, counts) in enumerate(sets, 1):
        panel = axes[name] = figure.add_subplot(rows, columns, index)
        seeds = " or ".join(map(str, sorted(set(counts))))
        title = f"{name}, {seeds} seed{'' if seeds == '1' else 's'}"
        panel.set_title(title, fontsize=10, parse_math=False)
        panel.set(xlim=(-0.02, 1.02), ylim=(0, 1.03), xlabel="fraction of the series seen")
        panel.set_ylabel("test accuracy")
        panel.grid(alpha=0.25)
    return figure, axes


def _draw_curves(axes: dict[str, Axes], curves: pd.DataFrame, **style: Any) -> None:
    """In each panel, its set's mean curve in a band from the worst seed to the best."""
    for name, points in curves.groupby("dataset"):
        (line,) = axes[name].plot(points.earliness, points.accuracy, **style)
        band = points.earliness, points.worst, points.best
        axes[name].fill_between(*band, color=line.get_color(), alpha=0.15, linewidth=0)


def _with_legend(figure: Figure) -> Figure:
    """Add one legend for all the panels."""
    handles = {
        label: handle
        for panel in figure.axes
        for handle, label in zip(*panel.get_legend_handles_labels(), strict=True)
    }
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=3, frameon=False)
    return figure
