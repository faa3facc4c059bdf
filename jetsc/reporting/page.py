"""The report's page: one file, with no scripts and no outside links."""

import base64
import io
import os
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from jetsc.classifier import Classifier
from jetsc.monitoring.budget import Budget
from jetsc.monitoring.monitor import Monitor
from jetsc.reporting.classifiers import classifier_facts
from jetsc.reporting.monitors import monitor_facts
from jetsc.stopping import Rule
from jetsc.storage.files import replacing
from jetsc.version import __version__

_MARK = b'<meta name="generator" content="jetsc report">'  # Near the top of the template.
_MARK_WITHIN = 512
_DOTS_AN_INCH = 130
_UNITS = {"days": 86_400, "hours": 3600, "minutes": 60}


def write_report(
    model: Classifier | Monitor,
    x: Any,
    y: Any,
    path: str | os.PathLike[str],
    rule: Rule | None = None,
    *,
    budget: Budget | None = None,
    groups: Any = None,
    title: str | None = None,
) -> Any:
    """Evaluate a classifier or monitor, write one HTML page about it, and return the evaluation.

    Args:
        x, y: as `evaluate` or `evaluate_monitor` takes them, with none that was trained on.
        path: A new file, or an earlier report. No other file is ever replaced.
        rule, budget: A classifier's stopping rule, or a monitor's budget; None is its own.
        groups: (cases,) the subject or machine of each, which widens a classifier's intervals.
    """
    check_report_path(path)
    kind = "monitor" if isinstance(model, Monitor) else "classifier"
    if (rule if kind == "monitor" else budget) is not None:
        raise ValueError("a classifier takes a rule, and a monitor takes a budget")
    result: Any
    if isinstance(model, Monitor):
        result, facts = monitor_facts(model, x, y, budget, groups)
    else:
        result, facts = classifier_facts(
            model if rule is None else model.with_rule(rule), x, y, groups
        )
    common = {"result": result, "title": title or f"How the {kind} does", "version": __version__}
    page = _templates().get_template(f"{kind}.html").render(facts | common)
    check_report_path(path)
    with replacing(Path(path).expanduser().resolve()) as file:
        file.write(page.encode(errors="replace"))
    return result


def check_report_path(path: str | os.PathLike[str]) -> None:
    """Refuse a `path` that cannot be written, or holds anything but a report."""
    place = Path(path).expanduser().resolve()
    if not place.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {place.parent}")
    if not os.access(place.parent, os.W_OK):
        raise PermissionError(f"cannot write a report in {place.parent}: it is not writable")
    if place.exists() and not (place.is_file() and _is_report(place)):
        raise FileExistsError(f"{path} exists and is not a jetsc report: choose another name")


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return _MARK in file.read(_MARK_WITHIN)


def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("jetsc.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"percent": _percent, "commas": "{:,.0f}".format, "picture": _picture}
    templates.filters |= {"figure": _figure, "duration": _duration, "drawn": _drawn}
    return templates


def _percent(share: float) -> str:
    """Whole percents, which never round to "all" or "none"."""
    if np.isnan(share):
        return "unknown"
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def _figure(number: float) -> str:
    """Two or three figures, with no exponent."""
    if np.isnan(number):
        return "unknown"
    return (
        f"{number:,.0f}"
        if number >= 10
        else np.format_float_positional(number, 2, fractional=False, trim="-")
    )


def _duration(seconds: float) -> str:
    unit = next((unit for unit, length in _UNITS.items() if seconds >= 2 * length), "seconds")
    return f"{_figure(seconds / _UNITS.get(unit, 1))} {unit}"


def _picture(confusion: np.ndarray) -> str:
    """A PNG as a data address, with a pixel for each cell: blue if right, and orange if wrong."""
    from matplotlib.image import imsave

    right = np.eye(len(confusion), dtype=bool)[..., None]
    colours = np.where(right, (0, 0.45, 0.7), (0.84, 0.37, 0))
    strength = np.sqrt(confusion / np.maximum(confusion.sum(axis=1, keepdims=True), 1))
    picture = io.BytesIO()
    imsave(picture, 1 - strength[..., None] * (1 - colours), format="png")
    return _address(picture)


def _drawn(figure: Any) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=_DOTS_AN_INCH)
    return _address(picture)


def _address(picture: io.BytesIO) -> str:
    return f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
