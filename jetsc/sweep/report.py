"""A sweep's report: one self-contained HTML page, and its tables and figures as LaTeX and SVG."""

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

# Beyond these sizes, which fit an article's page, headings are rotated and a table spans pages.
_LATEX_HEADING_CHARACTERS, _LATEX_PAGE_ROWS = 48, 40
_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
    | {"[": "{[}", "*": "{*}"}  # At the start of a row, LaTeX reads these as part of the \\.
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
    """Renders a sweep. Its tables are DataFrames of text, which serve both HTML and LaTeX."""

    def __init__(self, sweep: Sweep, published: bool) -> None:
        self._sweep, self._table, self._published = sweep, sweep.table(), published
        by_protocol = self._table.groupby("protocol", sort=False)
        self._protocols = {name: _protocol_section(table, published) for name, table in by_protocol}
        self._plotted: dict[tuple[str, str], list[Result]] = defaultdict(list)
        for result in sweep.results:
            if result.resample == 0:
                self._plotted[result.protocol, result.dataset].append(result)
        rule_table = sweep.rule_table()
        self._figures = _macros(self._table["model"])
        self._rule_figures = _macros(rule_table["rule"])
        self._rules = {
            key: _rules_section(tables, self._rule_figures)
            for key, tables in rule_tables(rule_table)
        }

    def page(self) -> str:
        """The HTML of the report."""
        results = self._sweep.results
        return _TEMPLATES.get_template("report.html").render(
            results=results,
            problems=self._sweep.problems,
            protocols=self._protocols,
            published=self._published,
            plotted=self._plotted,
            figures=self._figures,
            rules=self._rules,
            rule_figures=self._rule_figures,
            settings=dict.fromkeys((r.model, json.dumps(r.settings)) for r in results),
            devices=sorted({device for result in results for device in result.devices}),
            totals=self._table[list(TIMINGS)].sum(),
            headings=HEADINGS,
        )

    def latex_files(self) -> Iterator[tuple[str, str]]:
        """Yield the path and LaTeX source of each table."""
        for protocol, section in self._protocols.items():
            tables = {"published": section["published"]}
            if section["means"] is not None:  # Transposed, since it is too wide for a page.
                tables["means"] = section["means"].T.rename_axis("Measure")
            for measure in section["sets"].columns.intersection(list(HEADINGS)):
                by_set = section["sets"][measure].unstack("model", fill_value="", sort=False)
                tables[measure] = by_set.rename_axis("Data set")
            for measure, comparison in section["comparisons"].items():
                tables[f"pairs-{measure}"] = comparison["pairs"]
            for name, table in tables.items():
                if table is not None:
                    yield f"{LATEX}/{protocol}-{name}.tex", _latex(table)
        for key, section in self._rules.items():
            for name, table in section["tables"].items():
                yield f"{LATEX}/{_rules_file_stem(*key)}-{name}.tex", _latex(table)

    def figure_files(self) -> Iterator[tuple[str, str]]:
        """Yield the path and SVG source of each figure."""
        for (protocol, dataset), results in self._plotted.items():
            for curve in ("prefix_curve", "threshold_curve"):
                path = f"{FIGURES}/{protocol}-{curve}-{distinct_name(dataset)}.svg"
                yield path, self._figures.chart(results, curve, legend=True)
        for protocol, section in self._protocols.items():
            for measure, comparison in section["comparisons"].items():
                diagram = self._figures.critical_difference(comparison["ranks"])
                yield f"{FIGURES}/{protocol}-ranks-{measure}.svg", diagram
        for key, section in self._rules.items():
            for name, figure in section["figures"].items():
                yield f"{FIGURES}/{_rules_file_stem(*key)}-{name}.svg", figure


def _macros(names: pd.Series) -> Any:
    """The Jinja macros that draw figures, with a line style for each model or rule in `names`."""
    styles = {name: _style(index) for index, name in enumerate(names.unique())}
    return _TEMPLATES.get_template("figures.html").make_module(
        {"styles": styles, "points": _points, "width": CHART_WIDTH, "height": CHART_HEIGHT}
    )


def _rules_file_stem(protocol: str, model: str, setting: str) -> str:
    return f"{protocol}-rules-{distinct_name(model)}-{setting}"


def _rules_section(scores: RuleTables, macros: Any) -> dict[str, Any]:
    """The tables and figures that compare stopping rules on one model, by name."""
    tables = {"cost": _as_text(scores.cost_by_rule()).rename_axis("Rule")}
    tables["sets"] = _as_text(scores.by_set).rename_axis("Data set")
    alphas = scores.rank.apply(lambda ranks: ranks.index)
    figures = {
        "alpha": _lines(macros, alphas, scores.rank, "alpha", "mean rank"),
        "pareto": _lines(macros, *scores.pareto_fronts(), "earliness", "accuracy"),
    }
    if min(scores.by_set.shape) > 1:
        comparison = _comparison(scores.by_set, higher_is_better=False)
        tables["pairs"] = comparison["pairs"]
        figures["ranks"] = macros.critical_difference(comparison["ranks"])
    return {"sets": len(scores.by_set), "tables": tables, "figures": figures}


def _lines(macros: Any, x: pd.DataFrame, y: pd.DataFrame, x_label: str, y_label: str) -> str:
    """An SVG chart with a line for each column. Axis limits are rounded outwards to tenths."""
    ticks, scaled = [], []
    for values in (x, y):
        low = np.floor(10 * values.min(axis=None)) / 10
        span = max(np.ceil(10 * values.max(axis=None)) / 10 - low, 0.1)
        ticks.append([f"{tick:.3g}" for tick in np.linspace(low, low + span, 5)])
        scaled.append((values - low) / span)
    curves = {name: Curve(*(axis[name].to_numpy() for axis in scaled)) for name in y}
    return macros.lines(curves, x_label, y_label, *ticks)


def _protocol_section(table: pd.DataFrame, published: bool) -> dict[str, Any]:
    """The tables of one protocol's results. A table with nothing to show is None."""
    # Results of storage format 1 lack some measures.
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
    if len(complete := errors.dropna()) > 1:
        errors.loc[f"Mean of {len(complete)} sets"] = complete.mean()
    return _as_text(errors).rename_axis("Data set") if len(errors) else None


def _as_text(numbers: pd.DataFrame) -> pd.DataFrame:
    return numbers.map("{:.3f}".format, na_action="ignore").fillna("").astype(str)


def _latex(table: pd.DataFrame) -> str:
    def escape(cell: Any) -> str:
        return str(cell).translate(_LATEX_ESCAPES)

    cells = table.reset_index(allow_duplicates=True).map(escape).rename_axis(columns=None)
    first, *others = map(escape, cells.columns)
    if sum(map(len, others)) > _LATEX_HEADING_CHARACTERS:
        others = [rf"\rotatebox{{90}}{{{heading}}}" for heading in others]
    return cells.set_axis([first, *others], axis=1).to_latex(
        index=False,
        escape=False,
        column_format="l" + "r" * len(others),
        longtable=len(cells) > _LATEX_PAGE_ROWS,
    )


def _style(index: int) -> dict[str, str]:
    """The line style of the `index`-th series. The dashes change when the colours run out."""
    cycle, colour = divmod(index, len(COLOURS))
    return {"colour": COLOURS[colour], "dashes": DASHES[cycle % len(DASHES)]}


def _points(curve: Curve) -> str:
    """The curve as the points of an SVG polyline, without repeats."""
    x, y = curve.earliness * CHART_WIDTH, (1 - curve.accuracy) * CHART_HEIGHT
    return " ".join(dict.fromkeys(f"{a:.1f},{b:.1f}" for a, b in zip(x, y, strict=True)))
