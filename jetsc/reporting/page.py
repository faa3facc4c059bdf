"""`write_report`, which renders a report as one HTML file with no scripts or external links."""

import base64
import io
import os
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2
import numpy as np
from numpy.typing import ArrayLike

from jetsc.classifier import Classifier
from jetsc.evaluation import Evaluation
from jetsc.monitoring.budget import Budget
from jetsc.monitoring.evaluation import MonitorEvaluation
from jetsc.monitoring.monitor import Monitor
from jetsc.reporting.classifiers import classifier_context
from jetsc.reporting.monitors import monitor_context
from jetsc.series.labels import Labels
from jetsc.stopping import Rule
from jetsc.storage.files import replacing
from jetsc.version import __version__

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# An existing file is recognised as a report by this tag, within so many bytes of its start.
_MARK = b'<meta name="generator" content="jetsc report">'
_MARK_WITHIN = 512
_DPI = 130
_UNIT_SECONDS = {"days": 86_400, "hours": 3600, "minutes": 60}


def write_report(
    model: Classifier | Monitor,
    x: ArrayLike,
    y: Labels,
    path: str | os.PathLike[str],
    rule: Rule | None = None,
    *,
    budget: Budget | None = None,
    groups: ArrayLike | None = None,
    title: str | None = None,
) -> Evaluation | MonitorEvaluation:
    """Evaluate a classifier or a monitor, and write the results as one self-contained HTML page.

    Args:
        model: The fitted classifier or monitor.
        x: Test series, as `evaluate` takes them, or recordings, as `evaluate_monitor` does. They
            should not include training data.
        y: Their labels, in the form that the same function takes.
        path: A new file, or an earlier report. No other file is ever replaced.
        rule: A classifier's stopping rule. None uses its default.
        budget: A monitor's false alarm budget. None uses its default.
        groups: (cases,) the subject or machine of each series or recording. A classifier's
            confidence intervals then allow for the correlation within groups.
        title: The page's heading.

    Returns:
        The result of `evaluate` or `evaluate_monitor`.
    """
    check_report_path(path)
    kind = "monitor" if isinstance(model, Monitor) else "classifier"
    if (rule if kind == "monitor" else budget) is not None:
        raise ValueError("a classifier takes a rule, and a monitor takes a budget")
    result: Evaluation | MonitorEvaluation
    if isinstance(model, Monitor):
        result, context = monitor_context(model, x, y, budget, groups)
    else:
        result, context = classifier_context(
            model if rule is None else model.with_rule(rule), x, y, groups
        )
    common = {"result": result, "title": title or f"How the {kind} does", "version": __version__}
    page = _templates().get_template(f"{kind}.html").render(context | common)
    check_report_path(path)
    with replacing(Path(path).expanduser().resolve()) as file:
        file.write(page.encode(errors="replace"))
    return result


def check_report_path(path: str | os.PathLike[str]) -> None:
    """Check that `write_report` may write to a path, before any slow work is done.

    Args:
        path: The report's file.

    Raises:
        FileNotFoundError: If its folder does not exist.
        PermissionError: If its folder is not writable.
        FileExistsError: If it exists and is not a jetsc report.
    """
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
    templates.filters |= {
        "percent": _percent,
        "commas": "{:,.0f}".format,
        "confusion_image": _confusion_image,
    }
    templates.filters |= {"rounded": _rounded, "duration": _duration, "image": _image}
    return templates


def _percent(fraction: float) -> str:
    """Format as a whole percentage, without rounding anything to 0% or 100%."""
    if np.isnan(fraction):
        return "unknown"
    return "<1%" if 0 < fraction < 0.01 else ">99%" if 0.99 < fraction < 1 else f"{fraction:.0%}"


def _rounded(number: float) -> str:
    """Format as a whole number from 10 upwards, and to two significant digits below that."""
    if np.isnan(number):
        return "unknown"
    return (
        f"{number:,.0f}"
        if number >= 10
        else np.format_float_positional(number, 2, fractional=False, trim="-")
    )


def _duration(seconds: float) -> str:
    unit = next(
        (unit for unit, length in _UNIT_SECONDS.items() if seconds >= 2 * length), "seconds"
    )
    return f"{_rounded(seconds / _UNIT_SECONDS.get(unit, 1))} {unit}"


def _confusion_image(confusion: np.ndarray) -> str:
    """A PNG data URL with a pixel for each cell: blue on the diagonal, and orange off it."""
    from matplotlib.image import imsave

    right = np.eye(len(confusion), dtype=bool)[..., None]
    colours = np.where(right, (0, 0.45, 0.7), (0.84, 0.37, 0))
    strength = np.sqrt(confusion / np.maximum(confusion.sum(axis=1, keepdims=True), 1))
    picture = io.BytesIO()
    imsave(picture, 1 - strength[..., None] * (1 - colours), format="png")
    return _data_url(picture)


def _image(figure: "Figure") -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=_DPI)
    return _data_url(picture)


def _data_url(picture: io.BytesIO) -> str:
    return f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
