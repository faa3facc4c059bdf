"""The results of `fit` and `evaluate`, for a terminal or as JSON."""

import json
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from jetsc.cli.output import printable

if TYPE_CHECKING:
    import numpy as np

    from jetsc.monitoring.budget import Outlook
    from jetsc.stopping import Expectation

_MOST_CLASSES, _WEAKEST = 20, 10  # A terminal gets every class up to the first, else the weakest.
_MOST_COUNTS = 3
_LONGEST_LABEL = 30


def expected_measures(expected: "Expectation", priors: "np.ndarray") -> dict[str, float]:
    """What the held-out training series predict, by the names that commands print."""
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
    """What a monitor's held-out training recordings showed, by the names that commands print."""
    names = "events", "detected", "found", "delay", "false_alarms", "quiet_samples", "rate"
    held_out = {f"held_out_{name}": getattr(outlook, name) for name in (*names, "time_on")}
    return held_out | {"budget_supported": outlook.supported}


def write_measures(
    measures: dict[str, Any], by_class: dict[str, list[Any]], weakest_by: str, as_json: bool
) -> None:
    """Write named results and a table of classes. NaN is an unknown value.

    Args:
        measures: Numbers, text, or counts by name with the largest first.
        by_class: The table's columns, of which the first is the label.
        weakest_by: The column that picks the rows to show, if a terminal would get too many.
    """
    rows = zip(*by_class.values(), strict=True)
    classes = [_known(dict(zip(by_class, row, strict=True))) for row in rows]
    if as_json:
        print(json.dumps(_known(measures) | {"classes": classes}))
        return
    shown = {name: value for name, value in _known(measures).items() if value != {}}
    width = max(map(len, shown))
    for name, value in shown.items():
        print(f"{name:{width}}  {_as_text(value)}")
    print("", *_class_lines(classes, weakest_by), sep="\n")


def _balanced_accuracy(expected: "Expectation", priors: "np.ndarray") -> float:
    """The accuracy, moved by what weighing the classes equally does to their mean recall.

    That mean alone would mislead, since the recall of each small class is drawn towards a half.
    """
    import numpy as np

    recall = np.array(expected.recall)
    if not (held := ~np.isnan(recall)).any():
        return math.nan
    move = recall[held].mean() - np.average(recall[held], weights=priors[held])
    return float(np.clip(expected.accuracy + move, 0, 1))


def _known(values: dict[str, Any]) -> dict[str, Any]:
    return {name: None if value != value else value for name, value in values.items()}


def _as_text(value: Any) -> str:
    if isinstance(value, dict):
        counts = [f"{name} ({count})" for name, count in value.items()]
        value = ", ".join(counts[:_MOST_COUNTS] + ["..."] * (len(counts) > _MOST_COUNTS))
    if isinstance(value, float):
        return f"{value:.3f}"
    return "unknown" if value is None else printable(str(value))


def _class_lines(classes: list[dict[str, Any]], weakest_by: str) -> Iterator[str]:
    shown = classes
    if len(classes) > _MOST_CLASSES:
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
    """Labels often differ only at their ends, so the middle goes."""
    half = _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[: half - 3]}...{text[-half:]}"
