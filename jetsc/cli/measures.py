"""Prints the results of `jetsc fit` and `jetsc evaluate`, as aligned text or as JSON."""

import json
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from jetsc.cli.output import printable

if TYPE_CHECKING:
    import numpy as np

    from jetsc.monitoring.budget import Outlook
    from jetsc.stopping import Expectation

_MAX_CLASSES, _WEAKEST = 20, 10  # With more than 20 classes, text shows only the 10 weakest.
_MAX_COUNTS = 3
_MAX_LABEL_LENGTH = 30


def expected_measures(expected: "Expectation", priors: "np.ndarray") -> dict[str, float]:
    """Return a classifier's expected performance, estimated on held-out training series."""
    measures = {
        "accuracy": expected.accuracy,
        "accuracy_low": expected.accuracy_low,
        "accuracy_high": expected.accuracy_high,
        "balanced_accuracy": _balanced_accuracy(expected, priors),
        "earliness": expected.earliness,
        "cost": expected.cost,
    }
    return {f"expected_{name}": float(v) for name, v in measures.items() if v is not None}


def outlook_measures(outlook: "Outlook") -> dict[str, Any]:
    """Return a monitor's performance on held-out training recordings."""
    names = "events", "detected", "found", "delay", "false_alarms", "quiet_samples", "rate"
    held_out = {f"held_out_{name}": getattr(outlook, name) for name in (*names, "time_on")}
    return held_out | {"budget_supported": outlook.supported}


def write_measures(
    measures: dict[str, Any], by_class: dict[str, list[Any]], weakest_by: str, as_json: bool
) -> None:
    """Print named results and a table of classes. NaN is printed as unknown.

    Args:
        measures: The results by name: numbers, text, or dictionaries of counts, largest first.
        by_class: The table's columns, of which the first is the label.
        weakest_by: If there are too many classes for text, those lowest in this column are shown.
        as_json: Whether to print one JSON object, which always has every class.
    """
    rows = zip(*by_class.values(), strict=True)
    classes = [_nan_to_none(dict(zip(by_class, row, strict=True))) for row in rows]
    if as_json:
        print(json.dumps(_nan_to_none(measures) | {"classes": classes}))
        return
    shown = {name: value for name, value in _nan_to_none(measures).items() if value != {}}
    width = max(map(len, shown))
    for name, value in shown.items():
        print(f"{name:{width}}  {_as_text(value)}")
    print("", *_class_lines(classes, weakest_by), sep="\n")


def _balanced_accuracy(expected: "Expectation", priors: "np.ndarray") -> float:
    """Estimate balanced accuracy as the accuracy plus (mean recall - prior-weighted recall).

    The mean recall alone would be biased, since each small class's estimate is shrunk towards 0.5.
    That bias largely cancels in the difference.
    """
    import numpy as np

    recall = np.array(expected.recall)
    if not (estimated := ~np.isnan(recall)).any():
        return math.nan
    shift = recall[estimated].mean() - np.average(recall[estimated], weights=priors[estimated])
    return float(np.clip(expected.accuracy + shift, 0, 1))


def _nan_to_none(values: dict[str, Any]) -> dict[str, Any]:
    return {name: None if value != value else value for name, value in values.items()}


def _as_text(value: Any) -> str:
    if isinstance(value, dict):
        counts = [f"{name} ({count})" for name, count in value.items()]
        value = ", ".join(counts[:_MAX_COUNTS] + ["..."] * (len(counts) > _MAX_COUNTS))
    if isinstance(value, float):
        return f"{value:.3f}"
    return "unknown" if value is None else printable(str(value))


def _class_lines(classes: list[dict[str, Any]], weakest_by: str) -> Iterator[str]:
    shown = classes
    if len(classes) > _MAX_CLASSES:
        shown = sorted(classes, key=lambda row: (row[weakest_by] is None, row[weakest_by]))
        shown = shown[:_WEAKEST]
    table = [list(classes[0])]
    for label, *values in (row.values() for row in shown):
        table.append([_shortened(printable(str(label))), *map(_as_text, values)])
    first, *others = (max(map(len, column)) for column in zip(*table, strict=True))
    for label, *cells in table:
        yield "  ".join([label.ljust(first), *map(str.rjust, cells, others)])
    if shown is not classes:
        lowest = f"lowest {weakest_by.removeprefix('expected_')}"
        yield f"(the {_WEAKEST} of {len(classes)} classes with the {lowest}; --json has all)"


def _shortened(text: str) -> str:
    """Shorten a long label in the middle, since labels often differ only at their ends."""
    half = _MAX_LABEL_LENGTH // 2
    return text if len(text) <= _MAX_LABEL_LENGTH else f"{text[: half - 3]}...{text[-half:]}"
