"""The plots of classifiers: what they draw, and that users' labels stay plain text."""

import io
from dataclasses import replace
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pytest

import jetsc
from jetsc.plots import plot_model, plot_tradeoff
from jetsc.plots.behaviour import span_influence
from jetsc.plots.convnet import first_filters, max_over_time
from jetsc.plots.sample import select_sample
from jetsc.plots.sinn import nodes

ODD_LABELS = np.array([r"$\bad{$", "$5 to $9", "_<b>&"])


def texts(figure):
    """All the text of the figure as drawn. Maths would come in pieces, or fail to parse."""
    picture = io.BytesIO()
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(picture, format="svg")
    root = ElementTree.fromstring(picture.getvalue())
    return "\n".join(node.text or "" for node in root.iterfind(".//{*}text"))


def line(axes, label):
    return next(line for line in axes.lines if line.get_label().startswith(label)).get_data()


def test_an_evaluation_shows_both_curves_its_point_and_every_decision(fitted, toy):
    result = jetsc.evaluate(fitted("rocket"), toy[1].x, toy[1].y)
    figure = result.plot()
    curves, timing = figure.axes
    np.testing.assert_array_equal(line(curves, "stop at a confidence"), result.threshold_curve)
    np.testing.assert_array_equal(line(curves, "stop at a fixed"), result.prefix_curve)
    assert np.ravel(line(curves, "this rule")).tolist() == [result.earliness, result.accuracy]
    assert sum(bar.get_height() for bar in timing.patches) == len(toy[1].x)
    assert f"Accuracy {result.accuracy:.3f}" in texts(figure)


def test_the_tradeoff_marks_the_current_rule_on_its_curve(fitted):
    clf = fitted("rocket").with_rule(jetsc.Threshold(0.9))
    figure = plot_tradeoff(clf)
    (axes,) = figure.axes
    point = clf.expected()[1::-1]
    assert tuple(axes.containers[0].lines[0].get_xydata()[0]) == point
    assert point in zip(*line(axes, "stop at a confidence"), strict=True)
    assert "stop at confidence 0.9" in texts(figure)


def test_the_tradeoff_says_when_nothing_was_held_out(fitted):
    clf = fitted("rocket")
    clf = replace(clf, held_out=clf.held_out.take(np.arange(0)))
    assert "No series could be held out" in texts(plot_tradeoff(clf))


def test_each_model_is_drawn_with_its_labels_as_text(name, fitted, ragged_toy):
    clf = replace(fitted(name, ragged=True), classes=ODD_LABELS, channel_names=("$a$", "_b"))
    drawn = texts(plot_model(clf, ragged_toy[1].x))
    for label in [*ODD_LABELS, *(clf.channel_names if name in ("convnet", "sinn") else ())]:
        assert label in drawn


def test_a_decision_is_drawn_with_its_segments_and_labels_as_text(fitted, ragged_toy):
    clf = replace(fitted("sinn", ragged=True), classes=ODD_LABELS, channel_names=("$a$", "_b"))
    why = jetsc.explain(clf, ragged_toy[1].x[0], jetsc.FixedTime(20))
    figure = why.plot()
    shaded = [(patch.get_x() - 0.5, patch.get_width()) for patch in figure.axes[0].patches]
    assert shaded
    assert shaded == [(start, stop - start) for start, stop, _ in why.stretches]
    drawn = texts(figure)
    assert all(label in drawn for label in [*ODD_LABELS, *clf.channel_names])


def test_an_unfamiliar_series_and_an_alarms_label_are_named_as_text(fitted, ragged_toy):
    clf = replace(fitted("sinn", ragged=True), classes=ODD_LABELS, channel_names=("a", "$b$"))
    x = ragged_toy[1].x[:3] * np.array([1, 1000])[None, :, None]
    drawn = texts(jetsc.explain(clf, x[0]).plot())
    assert "Unfamiliar series: $b$ is far outside its training range" in drawn
    drawn = texts(jetsc.evaluate(clf, x, ODD_LABELS, jetsc.Alarm("$5 to $9")).plot())
    assert "3 unfamiliar" in drawn
    assert "$5 to $9" in drawn


def test_drawn_filters_respond_as_the_first_layer_does(fitted):
    clf = fitted("convnet", ragged=True)
    x = np.random.default_rng(0).normal(size=(20, 2))
    changes = np.diff(x, axis=0) * clf.variables["constants"]["difference_gain"]
    inputs = np.concatenate([x[1:], changes], axis=1)
    for branch, drawn in enumerate(first_filters(clf)):
        kernel = clf.variables["params"]["trunk"][f"kernel_0_{branch}"]
        expected = np.tensordot(inputs[-len(kernel) :], kernel, 2)
        np.testing.assert_allclose(np.tensordot(x[-len(drawn) :], drawn, 2), expected, atol=1e-5)


def test_features_by_class_read_nothing_past_a_series_end(fitted, ragged_toy):
    clf, x = fitted("convnet", ragged=True), ragged_toy[1].x[:1, :, :24]
    sample = select_sample(clf, x, ragged_toy[1].y[:1])
    spoiled = sample._replace(scaled=np.where(np.arange(40) < 24, sample.scaled, np.float32(50)))
    features = max_over_time(clf, sample)
    assert features.shape == (1, 288)
    np.testing.assert_allclose(max_over_time(clf, spoiled), features, atol=1e-5)
    assert not np.allclose(max_over_time(clf, spoiled._replace(lengths=np.array([40]))), features)


def test_prototypes_are_in_the_datas_units_and_belong_to_their_class(fitted, ragged_toy):
    clf = fitted("sinn", ragged=True)
    prototypes, weights, node_classes = nodes(clf)
    np.testing.assert_array_equal(clf.predict(prototypes), clf.classes[node_classes])
    np.testing.assert_allclose(prototypes[:, 1].mean(), np.nanmean(ragged_toy[0].x[:, 1]), atol=3)
    assert weights.shape == prototypes.shape


def test_only_spans_whose_kernels_are_alive_have_influence(fitted, toy):
    clf = fitted("rocket")
    params = clf.variables["params"]
    longest = params["lags"].max(axis=1) == params["lags"].max()
    alone = params | {"kernels": params["kernels"] * longest[:, None, None]}
    clf = replace(clf, variables={"params": alone})
    _, influence = span_influence(clf, select_sample(clf, toy[1].x, toy[1].y))
    assert influence[-1].max() > 0.1
    np.testing.assert_allclose(influence[:-1], 0, atol=1e-4)


def test_forty_classes_are_each_named_without_overlap(small):
    labels = np.array([f"a long name for a fault, number {code}" for code in range(40)])
    x = np.random.default_rng(0).normal(size=(120, 40))
    figure = plot_model(jetsc.fit(small["rocket"], x, np.tile(labels, 3)), x)
    figure.draw_without_rendering()
    names = figure.axes[1].get_yticklabels()
    assert len({name.get_text() for name in names}) == 40
    boxes = [name.get_window_extent() for name in names]
    assert all(box.count_overlaps(boxes) == 1 and box.x0 >= 0 for box in boxes)


def test_a_large_set_is_sampled_and_keeps_its_rare_class(fitted):
    y = np.array(["rise"] * 5000 + ["fall", "unknown"])
    sample = select_sample(fitted("sinn"), np.zeros((len(y), 60)), y)
    assert len(sample.raw) <= 128
    assert set(fitted("sinn").classes[sample.codes]) == {"rise", "fall"}


def test_classes_can_be_chosen_and_mistakes_are_named(fitted, toy):
    clf, x = fitted("sinn"), toy[1].x
    figure = plot_model(clf, x, classes=["wave"])
    assert [axes.get_title("left") for axes in figure.axes] == ["class wave", ""]
    with pytest.raises(ValueError, match="no class 'flat'"):
        plot_model(clf, x, classes=["wave", "flat"])
    with pytest.raises(ValueError, match="all NaN"):
        plot_model(clf, np.full((2, 40), np.nan))
