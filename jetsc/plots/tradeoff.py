"""Plots of accuracy against earliness, as measured on a test set or estimated in training."""

import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jetsc.classifier import Classifier
from jetsc.evaluation import Evaluation
from jetsc.metrics import PREFIXES, Curve, fraction_seen
from jetsc.plots.style import BLUE, GREEN, GREY, ORANGE, as_text, label_axes, new_figure
from jetsc.stopping import Expectation, FixedTime, Threshold

_THRESHOLDS = (*(step / 20 for step in range(20)), 0.975, 0.99, 0.995, 0.999, 0.9999, 1.0)
_NAMED_THRESHOLDS = (0.9, 0.99, 0.7, 0.5, 0.8, 0.95, 0.6, 0.3, 0.999)  # The most useful first.
_NAME_SPACING = 0.07
_MAX_RULE_LENGTH = 240
_EARLINESS = "earliness (fraction of the series seen)"


def plot_evaluation(result: Evaluation) -> Figure:
    """Draw accuracy against earliness, and a histogram of the decision times.

    The first panel has the threshold curve, the prefix curve, and the evaluated rule's result
    beside the one expected from training.

    Args:
        result: The result of `jetsc.evaluate`.
    """
    figure = new_figure(
        11,
        4.8,
        f"Accuracy {result.accuracy:.3f} at earliness {result.earliness:.3f} on "
        f"{len(result.lengths):,} series ({result.normalise} normalisation)",
    )
    curves, timing = figure.subplots(1, 2, width_ratios=[3, 2])
    _draw_curves(curves, result.threshold_curve, result.prefix_curve)
    if result.expected.cases:
        _mark_expected(curves, result.expected, "expected from training (90% interval)", GREY)
    curves.plot(result.earliness, result.accuracy, "o", color=ORANGE, ms=9, label="this rule")
    _finish(curves, result.policy.describe())
    _draw_timing(timing, result)
    return figure


def plot_tradeoff(clf: Classifier) -> Figure:
    """Draw the accuracy and earliness to expect of each confidence threshold and fixed time.

    Every point is `clf.expected(rule)`, which comes from the held-out training series, so no test
    set is needed. The classifier's default rule is marked.

    Args:
        clf: The fitted classifier.
    """
    expected = clf.expected()
    figure = new_figure(7.5, 5, f"What to expect, from {expected.cases:,} held-out training series")
    axes = figure.subplots()
    if not expected.cases:
        axes.set_axis_off()
        axes.text(0.5, 0.5, "No series could be held out: each class needs more.", ha="center")
        return figure

    by_threshold = {value: clf.expected(Threshold(value)) for value in _THRESHOLDS}
    by_time = [clf.expected(FixedTime(fraction=k / PREFIXES)) for k in range(PREFIXES + 1)]
    _draw_curves(axes, _as_curve([*by_threshold.values(), by_time[-1]]), _as_curve(by_time))
    _name_thresholds(axes, by_threshold)
    label = (
        f"this rule: accuracy {expected.accuracy:.2f} (90% interval), "
        f"earliness {expected.earliness:.2f}"
    )
    _mark_expected(axes, expected, label, ORANGE)
    _finish(axes, clf.policy.describe())
    return figure


def _as_curve(points: list[Expectation]) -> Curve:
    return Curve(*np.array([(point.earliness, point.accuracy) for point in points]).T)


def _draw_curves(axes: Axes, by_threshold: Curve, by_time: Curve) -> None:
    axes.plot(*by_threshold, ".-", color=BLUE, ms=4, label="stop at a confidence threshold")
    axes.plot(*by_time, "--", color=GREEN, label="stop at a fixed time")


def _mark_expected(axes: Axes, expected: Expectation, label: str, colour: str) -> None:
    accuracy = expected.accuracy
    error_bar = np.maximum(
        [[accuracy - expected.accuracy_low], [expected.accuracy_high - accuracy]], 0
    )
    axes.errorbar(
        expected.earliness, accuracy, error_bar, fmt="D", color=colour, capsize=4, label=label
    )


def _name_thresholds(axes: Axes, by_threshold: dict[float, Expectation]) -> None:
    """Write thresholds beside their points, leaving out those that would overlap."""
    named: list[tuple[float, float]] = []
    for value in _NAMED_THRESHOLDS:
        point = by_threshold[value].earliness, by_threshold[value].accuracy
        if all(np.hypot(*np.subtract(point, other)) > _NAME_SPACING for other in named):
            named.append(point)
            axes.plot(*point, "o", color=BLUE, ms=5)
            axes.annotate(f"{value:g}", point, (2, -13), textcoords="offset points", color=BLUE)


def _finish(axes: Axes, rule: str) -> None:
    title = textwrap.fill(f"Rule: {as_text(rule, _MAX_RULE_LENGTH)}", 80)
    limits = max(0, axes.dataLim.ymin - 0.2), 1.04
    label_axes(axes, title, xlabel=_EARLINESS, ylabel="accuracy", xlim=(-0.04, 1.02), ylim=limits)
    axes.grid(alpha=0.25)
    axes.legend(loc="best", fontsize="small")


def _draw_timing(axes: Axes, result: Evaluation) -> None:
    seen = fraction_seen(result.decision_times, result.lengths)
    right = result.decision_codes == result.true_codes
    axes.hist(
        [seen[right], seen[~right]],
        bins=PREFIXES,
        range=(0, 1),
        stacked=True,
        color=[BLUE, ORANGE],
        label=[f"right ({right.sum():,})", f"wrong ({(~right).sum():,})"],
    )
    counts = f"{result.forced.sum():,} forced, {result.unfamiliar.sum():,} unfamiliar"
    title = f"When decisions came ({counts})"
    label_axes(axes, title, xlabel=_EARLINESS, ylabel="series")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    axes.legend(fontsize="small")
