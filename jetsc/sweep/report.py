"""The report: one page with no scripts or outside links, and its tables and figures as files."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from jetsc.metrics import Curve
from jetsc.sweep.comparison import compare
from jetsc.sweep.results import COST_ALPHAS, TIMINGS, Result, Sweep
from jetsc.sweep.rule_comparison import RuleTables, rule_tables
from jetsc.sweep.store import FIGURES, LATEX, distinct_name
from jetsc.sweep.tables import beside_published, shared_means

HEADINGS = {
    "accuracy": "Accuracy",
    "earliness": "Earliness",
    "harmonic_mean": "Harmonic mean",
    "prefix_auc": "Prefix AUC",
    "threshold_auc": "Threshold AUC",
    "full_error": "Full-length error",
    **{f"cost_{alpha}": f"Cost {alpha}" for alpha in COST_ALPHAS},
    "balanced_rule_accuracy": "Balanced rule: accuracy",
    "balanced_rule_earliness": "Balanced rule: earliness",
    "balanced_rule_harmonic_mean": "Balanced rule: harmonic mean",
    "fit_s": "Fit, s",
}
HIGHER_IS_BETTER = {"harmonic_mean": True, "prefix_auc": True, "full_error": False}
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222")
DASHES = ("none", "6 3", "2 2")
CHART_WIDTH, CHART_HEIGHT = 400, 200

_LATEX_HEADING_ROOM, _LATEX_PAGE_ROWS = 48, 40  # characters and rows that fit an article's page
_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
    | {"[": "{[}", "*": "{*}"}  # at the start of a row, these would belong to the \\ before it
    | dict.fromkeys("\r\n", " ")
)
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("jetsc.sweep", "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


class Report:
    """What is shown of a sweep. Tables are DataFrames of text, for the page and LaTeX alike."""

    def __init__(self, sweep: Sweep, published: bool) -> None:
        self._sweep, self._table, self._published = sweep, sweep.table(), published
        by_protocol = self._table.groupby("protocol", sort=False)
        self._protocols = {name: _protocol(table, published) for name, table in by_protocol}
        self._drawn: dict[tuple[str, str], list[Result]] = defaultdict(list)
        for result in sweep.results:
            if result.resample == 0:
                self._drawn[result.protocol, result.dataset].append(result)
        rule_table = sweep.rule_table()
        self._figures = _macros(self._table["model"])
        self._rule_figures = _macros(rule_table["rule"])
        self._rules = {key: _rules(own, self._rule_figures) for key, own in rule_tables(rule_table)}

    def page(self) -> str:
        results = self._sweep.results
        return _TEMPLATES.get_template("report.html").render(
            results=results,
            problems=self._sweep.problems,
            protocols=self._protocols,
            published=self._published,
            drawn=self._drawn,
            figures=self._figures,
            rules=self._rules,
            rule_figures=self._rule_figures,
            settings=dict.fromkeys((r.model, json.dumps(r.settings)) for r in results),
            devices=sorted({device for result in results for device in result.devices}),
            totals=self._table[list(TIMINGS)].sum(),
            headings=HEADINGS,
        )

    def latex_files(self) -> Iterator[tuple[str, str]]:
        """The path and text of each table."""
        for protocol, shown in self._protocols.items():
            tables = {"published": shown["published"]}
            if shown["means"] is not None:  # Its measures would not fit across a page.
                tables["means"] = shown["means"].T.rename_axis("Measure")
            for measure in shown["sets"].columns.intersection(list(HEADINGS)):
                by_set = shown["sets"][measure].unstack("model", fill_value="", sort=False)
                tables[measure] = by_set.rename_axis("Data set")
            for measure, comparison in shown["comparisons"].items():
                tables[f"pairs-{measure}"] = comparison["pairs"]
            for name, table in tables.items():
                if table is not None:
                    yield f"{LATEX}/{protocol}-{name}.tex", _latex(table)
        for key, shown in self._rules.items():
            for name, table in shown["tables"].items():
                yield f"{LATEX}/{_rules_name(*key)}-{name}.tex", _latex(table)

    def figure_files(self) -> Iterator[tuple[str, str]]:
        """The path and text of each figure."""
        for (protocol, dataset), results in self._drawn.items():
            for curve in ("prefix_curve", "threshold_curve"):
                path = f"{FIGURES}/{protocol}-{curve}-{distinct_name(dataset)}.svg"
                yield path, self._figures.chart(results, curve, legend=True)
        for protocol, shown in self._protocols.items():
            for measure, comparison in shown["comparisons"].items():
                diagram = self._figures.critical_difference(comparison["ranks"])
                yield f"{FIGURES}/{protocol}-ranks-{measure}.svg", diagram
        for key, shown in self._rules.items():
            for name, figure in shown["figures"].items():
                yield f"{FIGURES}/{_rules_name(*key)}-{name}.svg", figure


def _macros(names: pd.Series) -> Any:
    """The figures' macros, with a colour for each of the models or rules in `names`."""
    styles = {name: _style(index) for index, name in enumerate(names.unique())}
    return _TEMPLATES.get_template("figures.html").make_module(
        {"styles": styles, "points": _points, "width": CHART_WIDTH, "height": CHART_HEIGHT}
    )


def _rules_name(protocol: str, model: str, setting: str) -> str:
    return f"{protocol}-rules-{distinct_name(model)}-{setting}"


def _rules(own: RuleTables, macros: Any) -> dict[str, Any]:
    """The tables and figures that compare rules over one model, by name."""
    tables = {"cost": _as_text(own.cost_by_rule()).rename_axis("Rule")}
    tables["sets"] = _as_text(own.by_set).rename_axis("Data set")
    alphas = own.rank.apply(lambda ranks: ranks.index)
    figures = {
        "alpha": _lines(macros, alphas, own.rank, "alpha", "mean rank"),
        "pareto": _lines(macros, *own.pareto_fronts(), "earliness", "accuracy"),
    }
    if min(own.by_set.shape) > 1:
        comparison = _comparison(own.by_set, higher_is_better=False)
        tables["pairs"] = comparison["pairs"]
        figures["ranks"] = macros.critical_difference(comparison["ranks"])
    return {"sets": len(own.by_set), "tables": tables, "figures": figures}


def _lines(macros: Any, x: pd.DataFrame, y: pd.DataFrame, x_label: str, y_label: str) -> str:
    """A line for each column, on axes that run between the tenths around the values."""
    ticks, shares = [], []
    for values in (x, y):
        low = np.floor(10 * values.min(axis=None)) / 10
        span = max(np.ceil(10 * values.max(axis=None)) / 10 - low, 0.1)
        ticks.append([f"{tick:.3g}" for tick in np.linspace(low, low + span, 5)])
        shares.append((values - low) / span)
    curves = {name: Curve(*(own[name].to_numpy() for own in shares)) for name in y}
    return macros.lines(curves, x_label, y_label, *ticks)


def _protocol(table: pd.DataFrame, published: bool) -> dict[str, Any]:
    """The tables of one protocol's results. One that has nothing to show is None."""
    # Results of format 1 lack some measures.
    measures, shared = [name for name in HEADINGS if name in table], shared_means(table)
    runs = table.groupby(["dataset", "model"], sort=False)
    spread = runs[measures].std().map(" ± {:.3f}".format, na_action="ignore").fillna("")
    sets = _as_text(runs[measures].mean()) + spread.astype(str)
    sets.insert(0, "Runs", runs.size())
    count, models = (len(shared.index.unique(level)) for level in ("dataset", "model"))
    means = shared.groupby("model", sort=False)[measures].agg(lambda m: m.mean(skipna=False))
    means = _as_text(means).rename(columns=HEADINGS).rename_axis("Model")
    return {
        "sets": sets,
        "synthetic": set(table["dataset"][table["synthetic"]]),
        "shared": count,
        "means": means if count > 1 else None,
        "comparisons": {
            measure: _comparison(shared[measure].unstack("model"), higher)
            for measure, higher in HIGHER_IS_BETTER.items()
            if min(count, models) > 1
        },
        "published": _published(table) if published else None,
    }


def _comparison(scores: pd.DataFrame, higher_is_better: bool) -> dict[str, Any]:
    comparison = compare(scores, higher_is_better)
    rows = [
        (f"{better} against {worse}", *record, f"{p_value:.2g}")
        for better, worse, *record, p_value in comparison.pairs
    ]
    pairs = pd.DataFrame(rows, columns=["Pair", "Wins", "Ties", "Losses", "p"]).set_index("Pair")
    return {"ranks": comparison, "pairs": pairs}


def _published(table: pd.DataFrame) -> pd.DataFrame | None:
    errors = beside_published(table)
    if len(whole := errors.dropna()) > 1:
        errors.loc[f"Mean of {len(whole)} sets"] = whole.mean()
    return _as_text(errors).rename_axis("Data set") if len(errors) else None


def _as_text(numbers: pd.DataFrame) -> pd.DataFrame:
    return numbers.map("{:.3f}".format, na_action="ignore").fillna("").astype(str)


def _latex(table: pd.DataFrame) -> str:
    def escape(cell: Any) -> str:
        return str(cell).translate(_LATEX_ESCAPES)

    cells = table.reset_index(allow_duplicates=True).map(escape).rename_axis(columns=None)
    first, *others = map(escape, cells.columns)
    if sum(map(len, others)) > _LATEX_HEADING_ROOM:
        others = [rf"\rotatebox{{90}}{{{heading}}}" for heading in others]
    return cells.set_axis([first, *others], axis=1).to_latex(
        index=False,
        escape=False,
        column_format="l" + "r" * len(others),
        longtable=len(cells) > _LATEX_PAGE_ROWS,
    )


def _style(index: int) -> dict[str, str]:
    lap, colour = divmod(index, len(COLOURS))
    return {"colour": COLOURS[colour], "dashes": DASHES[lap % len(DASHES)]}


def _points(curve: Curve) -> str:
    """The curve as the points of an SVG polyline, without repeats."""
    x, y = curve.earliness * CHART_WIDTH, (1 - curve.accuracy) * CHART_HEIGHT
    return " ".join(dict.fromkeys(f"{a:.1f},{b:.1f}" for a, b in zip(x, y, strict=True)))
