"""The values that the template of a monitor's report shows."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jetsc.monitoring.budget import Budget
from jetsc.monitoring.evaluation import MonitorEvaluation, evaluate_monitor
from jetsc.monitoring.events import Segments, as_recordings, lacked_labels
from jetsc.monitoring.monitor import Monitor
from jetsc.monitoring.splits import recording_fingerprints
from jetsc.monitoring.tally import median_delay
from jetsc.series.fingerprints import name_fingerprints
from jetsc.series.groups import group_names

_OVER_BUDGET = 2  # A result over this multiple of its budget is not put down to chance.


def monitor_context(
    monitor: Monitor, x: Any, y: Any, budget: Budget | None, groups: ArrayLike | None
) -> tuple[MonitorEvaluation, dict[str, Any]]:
    """Evaluate a monitor. Returns the evaluation, and the variables for `monitor.html`."""
    from jetsc.plots import plot_recording

    monitor = monitor if budget is None else monitor.with_budget(budget)
    recordings = as_recordings(x, monitor.shape.channels)
    names, result = group_names(groups, len(recordings)), evaluate_monitor(monitor, recordings, y)
    labels, _ = Segments.of(y, [one.shape[1] for one in recordings], monitor.classes)
    busiest, columns = (
        int(np.argmax([len(segments.code) for segments in labels])),
        class_columns(result),
    )
    return result, {
        "monitor": monitor,
        "detection": median_delay(result.curve.detections[:, result.level]),
        "recordings": len(recordings),
        "groups": None if names is None else len(set(names)),
        "classes": [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ],
        "caveats": monitor_caveats(monitor, recordings, y, names, result),
        "curve": result.plot(),
        "example_number": busiest + 1,
        "example": plot_recording(monitor, recordings[busiest], list(y)[busiest]),
    }


def class_columns(result: MonitorEvaluation) -> dict[str, list[Any]]:
    """The results by class, as the columns of a table."""
    return {
        "label": result.classes.tolist(),
        "events": result.class_events.tolist(),
        "found": result.class_found.tolist(),
        "delay": result.class_delay.tolist(),
        "precision": result.precision.tolist(),
        "recall": result.recall.tolist(),
        "f1": result.f1.tolist(),
    }


def monitor_caveats(
    monitor: Monitor,
    x: list[np.ndarray],
    y: Any,
    groups: ArrayLike | None,
    result: MonitorEvaluation,
) -> list[str]:
    """Warnings about `result`, the evaluation on recordings `x` with labels `y` and `groups`."""
    reused = np.isin(recording_fingerprints(x), monitor.seen).sum()
    related = np.isin(name_fingerprints(group_names(groups, len(x))), monitor.seen_groups).sum()
    budget, unknown, broken = result.budget, int(result.unknown.sum()), result.broken_samples
    is_over = result.false_alarms > 1 and result.rate > _OVER_BUDGET * budget.false_alarms
    is_short = result.quiet_samples < result.expected.needed_samples
    unknown_labels = ", ".join(map(repr, lacked_labels(y, x, monitor.classes))) if unknown else ""
    warnings = {
        f"{reused:,} recordings are in the training set, which flatters the results.": reused,
        f"{related:,} recordings are from groups that were trained on: new groups may do "
        "worse.": related,
        result.expected.caveat: not result.expected.supported,
        f"These recordings had {result.rate:.3g} false alarms {budget.span}, which is well over "
        f"the budget of {budget.false_alarms:g}.": is_over,
        f"These recordings have too little quiet time to show that the budget is kept: that takes "
        f"{result.expected.needed_samples:,} samples.": is_short and not is_over,
        f"{unknown:,} samples have labels that the monitor lacks, so it can detect but not "
        f"name them: {unknown_labels:.200}.": unknown and len(monitor.classes) > 1,
        f"An alarm was on for {result.time_on:.0%} of the quiet time, which is well over the "
        f"budget of {budget.time_on:.0%}.": result.time_on > _OVER_BUDGET * budget.time_on,
        f"A sensor was reported as broken for {broken:,} samples.": broken,
    }
    return [text for text, applies in warnings.items() if applies]
