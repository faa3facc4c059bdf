"""`evaluate` against the definitions of its measures."""

import math

import numpy as np
import pytest

import jetsc
from jetsc import pipeline
from jetsc.evaluation import CURVE_THRESHOLDS, evaluate_rules
from jetsc.series.arrays import as_batch, series_lengths


@pytest.fixture(params=[False, True], ids=["equal", "ragged"])
def case(request, fitted, toy, ragged_toy):
    test = (ragged_toy if request.param else toy)[1]
    return fitted("sinn", ragged=request.param), test.x, test.y


def test_measures_equal_their_definitions(case):
    clf, x, y = case
    result = jetsc.evaluate(clf, x, y)
    decisions, lengths = clf.decide(x), series_lengths(as_batch(x))
    accuracy, earliness = np.mean(decisions.label == y), np.mean(decisions.time / lengths)
    assert (result.accuracy, result.earliness) == pytest.approx((accuracy, earliness))
    assert result.harmonic_mean == pytest.approx(2 / (1 / accuracy + 1 / (1 - earliness)))
    assert result.cost(0.8) == pytest.approx(0.8 * (1 - accuracy) + 0.2 * earliness)
    assert result.full_error == pytest.approx(np.mean(clf.predict(x) != y))
    assert result.expected == clf.expected()
    np.testing.assert_array_equal(result.decision_times, decisions.time)
    np.testing.assert_array_equal(result.forced, decisions.forced)
    np.testing.assert_allclose(result.final_proba, clf.predict_proba(x), atol=1e-6)


def test_the_prefix_curve_uses_the_length_of_each_series(case):
    clf, x, y = case
    labels, lengths = clf.classes[clf.prefix_proba(x).argmax(-1)], series_lengths(as_batch(x))
    wanted = [
        np.mean([labels[i, math.ceil(k * n / 20) - 1] == y[i] for i, n in enumerate(lengths)])
        for k in range(1, 21)
    ]
    result = jetsc.evaluate(clf, x, y)
    np.testing.assert_allclose(result.prefix_curve.accuracy, wanted)
    assert result.prefix_auc == pytest.approx(np.mean(wanted))


def test_the_threshold_curve_is_one_evaluation_for_each_threshold(case):
    clf, x, y = case
    results = jetsc.evaluate_rules(clf, x, y, map(jetsc.Threshold, CURVE_THRESHOLDS[:-1]))
    curve = results[0].threshold_curve
    np.testing.assert_allclose(curve.accuracy[:-1], [result.accuracy for result in results])
    np.testing.assert_allclose(curve.earliness[:-1], [result.earliness for result in results])
    assert curve.accuracy[-1] == pytest.approx(1 - results[0].full_error)
    assert curve.accuracy.min() < results[0].threshold_auc < curve.accuracy.max()


def test_a_cost_matrix_picks_the_answers(fitted, toy):
    clf, test = fitted("sinn"), toy[1]
    rule = jetsc.MinCost(costs=[[0, 1, 1], [1, 0, 1], [1e6, 1e6, 0]], delay=1e6)
    result = jetsc.evaluate(clf, test.x, test.y, rule)
    assert (result.decision_codes == 2).all()
    np.testing.assert_array_equal(
        clf.decide(test.x, rule).label, clf.classes[result.decision_codes]
    )


def test_series_past_the_horizon_are_decided_at_it(fitted, toy):
    clf, test = fitted("sinn"), toy[1]
    result = jetsc.evaluate(clf, np.tile(test.x, 2), test.y, jetsc.FixedTime(fraction=1))
    assert result.earliness == 0.5
    np.testing.assert_allclose(result.prefix_curve.accuracy[9:], result.accuracy)


def test_an_unknown_label_is_an_error_and_an_empty_series_is_late(fitted, toy):
    clf, test = fitted("sinn"), toy[1]
    x = np.stack([test.x[0], np.full_like(test.x[0], np.nan)])
    result = jetsc.evaluate(clf, x, ["unheard of", str(clf.predict(x)[1])], jetsc.FixedTime(4))
    assert result.true_codes[0] == -1
    assert (result.accuracy, result.full_error) == (0.5, 0.5)
    assert result.earliness == pytest.approx((4 / clf.horizon + 1) / 2)


def test_results_name_their_normalisation(fitted, ragged_toy):
    test = ragged_toy[1]
    for kind in ("global", "running"):
        clf = fitted("sinn", ragged=True, normalise=kind)
        assert jetsc.evaluate(clf, test.x, test.y).normalise == kind


def test_a_large_batch_is_reduced_on_the_device_to_the_same_results(
    name, fitted, ragged_toy, monkeypatch
):
    clf, (_, test) = fitted(name, ragged=True), ragged_toy
    x, y = np.tile(test.x, (3, 1, 1)), np.tile(test.y, 3)
    costs = jetsc.MinCost(costs=[[0, 3, 4], [1, 0, 2], [2, 2, 0]], delay=0.3)
    rules = [None, costs, jetsc.FixedTime(7), jetsc.Alarm(clf.classes[0], false_alarms=0.2)]
    on_host = evaluate_rules(clf, x, y, rules)
    monkeypatch.setattr(pipeline, "_WORTH_COMPILING", 0)
    monkeypatch.setattr(pipeline, "score_chunks", None)
    for found, wanted in zip(evaluate_rules(clf, x, y, rules), on_host, strict=True):
        for field in ("decision_codes", "decision_times", "forced", "unfamiliar", "lengths"):
            np.testing.assert_array_equal(getattr(found, field), getattr(wanted, field))
        for field in ("confidence", "final_proba", "prefix_curve"):
            np.testing.assert_allclose(getattr(found, field), getattr(wanted, field), atol=1e-5)
        # A probability within rounding of one of the curve's thresholds may fall on either side.
        assert (
            np.mean(np.abs(np.subtract(found.threshold_curve, wanted.threshold_curve)) > 1e-6)
            < 0.03
        )
