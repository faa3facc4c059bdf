"""report.html: one file with no scripts and no links to others. The charts are inline SVG."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import jinja2
import pandas as pd

from jetsc.metrics import Curve
from jetsc.sweep.comparison import Comparison, compare
from jetsc.sweep.results import COST_ALPHAS, Result, Sweep
from jetsc.sweep.tables import results_table, seed_means, shared_sets

HEADINGS = {
    "accuracy": "Accuracy",
    "earliness": "Earliness",
    "harmonic_mean": "Harmonic mean",
    "prefix_auc": "Prefix AUC",
    "threshold_auc": "Threshold AUC",
    "full_error": "Full-length error",
    **{f"cost_{alpha}": f"Cost {alpha}" for alpha in COST_ALPHAS},
}
HIGHER_IS_BETTER = {"harmonic_mean": True, "prefix_auc": True, "full_error": False}
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222")
DASHES = ("none", "6 3", "2 2")
CHART_WIDTH, CHART_HEIGHT = 400, 200

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("jetsc.sweep", "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render_report(sweep: Sweep) -> str:
    results = sweep.results
    models = _group(results, "model")
    return _TEMPLATES.get_template("report.html").render(
        results=results,
        problems=sweep.problems,
        protocols={name: _protocol(group) for name, group in _group(results, "protocol").items()},
        styles={model: _style(index) for index, model in enumerate(models)},
        settings={
            model: sorted({json.dumps(result.settings) for result in group})
            for model, group in models.items()
        },
        devices=sorted({device for result in results for device in result.devices}),
        totals=sweep.table()[["fit_s", "compile_s", "score_s", "compilations"]].sum(),
        headings=HEADINGS,
        width=CHART_WIDTH,
        height=CHART_HEIGHT,
    )


def _group(results: Sequence[Result], attribute: str) -> dict[str, list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[getattr(result, attribute)].append(result)
    return dict(groups)


def _style(index: int) -> dict[str, str]:
    lap, colour = divmod(index, len(COLOURS))
    return {"colour": COLOURS[colour], "dashes": DASHES[lap % len(DASHES)]}


def _protocol(results: Sequence[Result]) -> dict[str, Any]:
    shared = shared_sets(seed_means(results_table(results)))
    return {
        "shared": len(shared.index.unique("dataset")),
        "means": shared.groupby("model", sort=False).mean().to_dict("index"),
        "comparisons": _comparisons(shared),
        "datasets": {name: _dataset(group) for name, group in _group(results, "dataset").items()},
    }


def _comparisons(shared: pd.DataFrame) -> dict[str, Comparison]:
    if min(len(shared.index.unique(level)) for level in ("dataset", "model")) < 2:
        return {}
    return {
        measure: compare(shared[measure].unstack("model"), higher)
        for measure, higher in HIGHER_IS_BETTER.items()
    }


def _dataset(results: Sequence[Result]) -> dict[str, Any]:
    models = {}
    for model, seeds in _group(results, "model").items():
        measures = pd.DataFrame([result.measures for result in seeds])
        models[model] = {
            "seeds": seeds,
            "mean": measures.mean().to_dict(),
            "spread": measures.std().to_dict() if len(seeds) > 1 else None,
            "prefix_curve": [_points(result.prefix_curve) for result in seeds],
            "threshold_curve": [_points(result.threshold_curve) for result in seeds],
        }
    return {"synthetic": results[0].synthetic, "models": models}


def _points(curve: Curve) -> str:
    """The curve as the points of an SVG polyline, without repeats."""
    x, y = curve.earliness * CHART_WIDTH, (1 - curve.accuracy) * CHART_HEIGHT
    return " ".join(dict.fromkeys(f"{a:.1f},{b:.1f}" for a, b in zip(x, y, strict=True)))
