"""The report's page: no scripts, no outside links, and none of the series' values."""

import base64
import io
import os
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from jetsc.classifier import Classifier
from jetsc.evaluation import Evaluation, evaluate_rules
from jetsc.reporting import findings
from jetsc.reporting.channels import channel_effects
from jetsc.series.arrays import as_batch
from jetsc.series.groups import group_names
from jetsc.stopping import Alarm, FixedTime, Rule, Threshold
from jetsc.storage.files import replacing
from jetsc.version import __version__

_MARK = b'<meta name="generator" content="jetsc report">'  # Near the top of the template.
_MARK_WITHIN = 512

_FIXED_TIMES = (0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1)
_THRESHOLDS = (0, 0.1, 0.2, 0.35, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.995, 0.999)
_ALARM_BUDGETS = (0.01, 0.02, 0.05, 0.1, 0.2)
_MOST_MIX_UPS = 10


def write_report(
    clf: Classifier,
    x: Any,
    y: Any,
    path: str | os.PathLike[str],
    rule: Rule | None = None,
    *,
    groups: Any = None,
    title: str = "How the classifier does",
) -> Evaluation:
    """Evaluate `clf`, write what that shows as one HTML page, and return the evaluation.

    Args:
        x: (cases, time), (cases, channels, time) or a list of series, none of them trained on.
        y: (cases,) their labels.
        path: A new file, or an earlier report. No other file is ever replaced.
        rule: The stopping rule; None is the classifier's own.
        groups: (cases,) the subject or machine of each series, which widens the intervals.
    """
    check_report_path(path)
    batch = as_batch(x, clf.shape.channels)
    names = group_names(groups, len(batch))
    result, rivals = _evaluate(clf if rule is None else clf.with_rule(rule), batch, y)
    template = _templates().get_template("report.html")
    page = template.render(_facts(clf, batch, names, result), title=title, **rivals)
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


def _evaluate(clf: Classifier, batch: np.ndarray, y: Any) -> tuple[Evaluation, dict[str, Any]]:
    """The classifier's own rule, and the rules that it is shown beside, from one scoring pass."""
    watched = (clf.policy.rule or clf.policy).watched_class(clf.classes)
    budgets = () if watched is None else _ALARM_BUDGETS
    families: dict[str, list[Rule]] = {
        "by_time": [FixedTime(fraction=share) for share in _FIXED_TIMES],
        "by_threshold": [Threshold(value) for value in _THRESHOLDS],
        "by_budget": [Alarm(clf.classes.tolist()[watched or 0], budget) for budget in budgets],
    }
    rules = [rule for family in families.values() for rule in family]
    result, *others = evaluate_rules(clf, batch, y, [None, *rules])
    results = iter(others)
    rivals = {name: [next(results) for _ in family] for name, family in families.items()}
    return result, {**rivals, "watched": watched}


def _facts(
    clf: Classifier, batch: np.ndarray, names: np.ndarray | None, result: Evaluation
) -> dict[str, Any]:
    groups = np.arange(len(batch)) if names is None else names
    effects, swapped = channel_effects(clf, batch, result)
    classes, reading = findings.class_rows(result, groups), clf.reading or {}
    return {
        "clf": clf,
        "result": result,
        "accuracy": findings.Share.of(result.decision_codes == result.true_codes, groups),
        "classes": classes,
        "may_be_guessing": findings.may_be_guessing(classes),
        "mix_ups": findings.mix_ups(result, _MOST_MIX_UPS),
        "reliability": findings.reliability(result, groups),
        "reasons": findings.reason_counts(result),
        "caveats": findings.caveats(clf, batch, names, result),
        "effects": effects,
        "swapped": swapped,
        "groups": None if names is None else len(set(names)),
        "step": _step(reading),
        "label_columns": reading.get("roles", {}).get("label", []),
        "model": type(clf.model).__name__,
        "version": __version__,
    }


def _step(reading: dict[str, Any]) -> str | None:
    """The time between samples, if the training files gave it with a unit."""
    step = reading.get("step") if reading.get("every") in (None, "none") else reading["every"]
    return step if step and step[-1].isalpha() else None


def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("jetsc.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"percent": _percent, "commas": "{:,.0f}".format, "picture": _picture}
    return templates


def _percent(share: float) -> str:
    """Whole percents, which never round to "all" or "none"."""
    if np.isnan(share):
        return "unknown"
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def _picture(confusion: np.ndarray) -> str:
    """A PNG as a data address, with a pixel for each cell: blue if right, and orange if wrong."""
    from matplotlib.image import imsave

    right = np.eye(len(confusion), dtype=bool)[..., None]
    colours = np.where(right, (0, 0.45, 0.7), (0.84, 0.37, 0))
    strength = np.sqrt(confusion / np.maximum(confusion.sum(axis=1, keepdims=True), 1))
    picture = io.BytesIO()
    imsave(picture, 1 - strength[..., None] * (1 - colours), format="png")
    return f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
