"""Plots of how a model behaves over time, for models that have no learned shapes to draw."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jetsc.classifier import Classifier
from jetsc.models.ensemble import member_variables
from jetsc.plots import style
from jetsc.plots.sample import Sample
from jetsc.training.network import Network, Variables
from jetsc.training.scoring import logit_chunks


def plot_recall(clf: Classifier) -> Figure:
    """Draw the recall of each class over time, on the held-out training series."""
    figure = style.new_figure(9, style.rows_height(len(clf.classes)), type(clf.model).__name__)
    _draw_recall(figure.subplots(), clf)
    return figure


def plot_rocket(clf: Classifier, sample: Sample) -> Figure:
    """Draw the influence of each kernel span on the logits, and each class's recall, over time."""
    spans, influence = span_influence(clf, sample)
    heights = [style.rows_height(len(spans)), style.rows_height(len(clf.classes))]
    figure = style.new_figure(9, sum(heights), "What CausalRocket reads from its fixed kernels")
    by_span, by_class = figure.subplots(2, 1, height_ratios=[height - 1 for height in heights])
    fractions = influence / np.maximum(influence.sum(axis=0), 1e-12)
    style.heat_map_over_time(by_span, clf.held_out.times, fractions, spans, vmax=None)
    title = "Each kernel span's contribution to the variation in class scores"
    style.label_axes(by_span, title, ylabel="span (samples)")
    _draw_recall(by_class, clf)
    return figure


def plot_ensemble(clf: Classifier, sample: Sample) -> Figure:
    """Draw each member's weight and accuracy, and each class's recall, over time."""
    heights = [3.6, style.rows_height(len(clf.classes))]
    figure = style.new_figure(9, sum(heights), "The ensemble and its members")
    by_member, by_class = figure.subplots(2, 1, height_ratios=[height - 1 for height in heights])

    def draw(network: Network, variables: Variables, **line: object) -> None:
        correct = _logits(clf, network, variables, sample).argmax(axis=-1) == sample.codes[:, None]
        by_member.plot(clf.held_out.times, correct.mean(axis=0), drawstyle="steps-post", **line)

    weights = clf.variables["params"]["weights"]
    for number, (model, weight) in enumerate(zip(clf.model.members, weights, strict=True)):  # type: ignore[attr-defined]
        variables = member_variables(clf.variables, number)
        label = f"{type(model).__name__}, weight {weight:.2f}"
        draw(model.network(clf.shape), variables, label=label)
    draw(clf.network, clf.variables, label="together", color="black", ls="--")
    measure = "Accuracy" if sample.labelled else "Agreement with the final answer"
    title = f"{measure} on {len(sample.codes)} of the given series"
    style.label_axes(by_member, title, ylim=(0, 1.04), xlabel="samples seen")
    style.set_sample_axis(by_member, clf.horizon)
    by_member.legend(fontsize="small")
    _draw_recall(by_class, clf)
    return figure


def span_influence(clf: Classifier, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """The kernels' distinct spans in samples, and the influence (spans, times) of each.

    A span's influence is the standard deviation, over the series, of the change in the centred
    logits when its kernels are set to zero.
    """
    params = clf.variables["params"]
    spans = params["lags"].max(axis=1) + 1
    logits = _logits(clf, clf.network, clf.variables, sample)
    spreads = []
    for span in np.unique(spans):
        zeroed = params | {"kernels": params["kernels"] * (spans != span)[:, None, None]}
        contribution = logits - _logits(
            clf, clf.network, clf.variables | {"params": zeroed}, sample
        )
        contribution -= contribution.mean(axis=-1, keepdims=True)
        spreads.append(np.sqrt(contribution.var(axis=0).mean(axis=-1)))
    return np.unique(spans), np.array(spreads)


def _logits(clf: Classifier, network: Network, variables: Variables, sample: Sample) -> np.ndarray:
    """The logits (cases, times, classes) at `held_out.times`, held constant after a series ends."""
    at = np.minimum(clf.held_out.times, sample.lengths[:, None])[..., None] - 1
    chunks = logit_chunks(network, variables, sample.scaled)
    return np.concatenate([np.take_along_axis(logits, at[rows], 1) for rows, logits in chunks])


def _draw_recall(axes: Axes, clf: Classifier) -> None:
    """Draw a heat map of recall by class and time. A class with no held-out series is blank."""
    held = clf.held_out
    correct = held.scores.argmax(axis=-1) == held.codes[:, None]
    recall = np.full((len(clf.classes), len(held.times)), np.nan)
    for code in np.unique(held.codes):
        recall[code] = correct[held.codes == code].mean(axis=0)
    style.heat_map_over_time(axes, held.times, recall, clf.classes, vmax=1)
    title = f"Recall of each class, among {len(held.codes):,} held-out training series"
    style.label_axes(axes, title, ylabel="class")
