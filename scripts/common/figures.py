"""Figures with a panel of accuracy against earliness for each data set."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jetsc.sweep import Result
from scripts.common.experiment import Experiment

_COLUMNS = 4


def panels(results: Sequence[Result]) -> tuple[Figure, dict[str, Axes]]:
    """A figure, and its panel for each set of `results`."""
    datasets = list(dict.fromkeys(result.dataset for result in results))
    rows = -(-len(datasets) // _COLUMNS)
    columns = -(-len(datasets) // rows)
    figure = Figure(figsize=(max(8, 3.2 * columns), 2.7 * rows + 1.4), layout="constrained")
    axes = {name: figure.add_subplot(rows, columns, i + 1) for i, name in enumerate(datasets)}
    for name, panel in axes.items():
        counts: dict[str, int] = {}
        for result in results:
            if result.dataset == name:
                counts[result.model] = max(counts.get(result.model, 0), result.seed + 1)
        seeds = " or ".join(map(str, sorted(set(counts.values()))))
        title = f"{name}, {seeds} seed{'' if seeds == '1' else 's'}"
        panel.set_title(title, fontsize=9, parse_math=False)
        panel.set(xlim=(-0.02, 1.02), ylim=(0, 1.03), xlabel="share of the series seen")
        panel.set_ylabel("test accuracy")
        panel.grid(alpha=0.25)
    return figure, axes


def draw_curves(
    axes: dict[str, Axes], results: Sequence[Result], model: str, curve: str, **style: Any
) -> None:
    """In each panel, `model`'s mean `curve` over the seeds, in a band from worst seed to best."""
    for dataset, panel in axes.items():
        curves = [getattr(r, curve) for r in results if (r.dataset, r.model) == (dataset, model)]
        if curves:
            earliness = np.unique([own.earliness for own in curves])
            accuracy = np.array([np.interp(earliness, *own) for own in curves])
            (line,) = panel.plot(earliness, accuracy.mean(axis=0), **style)
            band = accuracy.min(axis=0), accuracy.max(axis=0)
            panel.fill_between(earliness, *band, color=line.get_color(), alpha=0.15, linewidth=0)


def add_legend(figure: Figure) -> None:
    """One legend for all the panels."""
    handles = {
        label: handle
        for panel in figure.axes
        for handle, label in zip(*panel.get_legend_handles_labels(), strict=True)
    }
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=3, frameon=False)


def save_figure(experiment: Experiment, name: str, figure: Figure) -> None:
    """Write OUT/NAME.png. A short budget is written on the figure."""
    if steps := experiment.args.steps:
        figure.text(0, 1, f"At most {steps} training steps", va="bottom", color="firebrick")
    path = experiment.args.out / f"{name}.png"
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100, bbox_inches="tight")
    print(f"Wrote {path}", file=sys.stderr)
