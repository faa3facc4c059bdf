"""The one-sided Alarm rule, and its limit on false alarms."""

import numpy as np
import pytest
from scipy.stats import binomtest
from simulated_scores import HORIZON, decide, fresh, probabilities

import jetsc
from jetsc.stopping import Alarm, expected_outcome, fit_policy

NEW = probabilities(4000, seed=1, rate=0.05)


def false_alarms(policy):
    peaks = policy.signal(NEW.scores[NEW.codes != 2], NEW.times).max(axis=1)
    return np.mean(peaks >= policy.threshold)


def test_it_stops_early_only_for_its_label():
    policy = fit_policy(Alarm(2, 0.1), probabilities(600, rate=0.05))
    answers, times = decide(policy, NEW)
    assert (times[answers != 2] == HORIZON).all()
    assert times[answers == 2].mean() < 0.8 * HORIZON
    assert np.mean(answers[NEW.codes != 2] == 2) == pytest.approx(false_alarms(policy))
    expected = expected_outcome(policy, probabilities(600, rate=0.05))
    assert expected.recall[2] == pytest.approx(np.mean(answers[NEW.codes == 2] == 2), abs=0.08)


@pytest.mark.parametrize("cases", [8, 40, 300])
def test_the_budget_holds_on_average_and_is_used(cases):
    policies = (Alarm(2, 0.1).fit(probabilities(cases, seed=s, rate=0.05)) for s in range(2, 102))
    assert (0.06 if cases > 8 else -1) < np.mean(list(map(false_alarms, policies))) < 0.11


def test_a_budget_is_not_spent_where_the_classes_are_clear():
    clear = probabilities(600, rate=3.0)
    answers, _ = decide(Alarm(2, 0.3).fit(clear), clear)
    assert np.mean(answers[clear.codes != 2] == 2) < 0.15
    assert np.mean(answers[clear.codes == 2] == 2) == 1


def test_a_certified_budget_holds_with_its_probability():
    samples = [probabilities(150, seed=seed, rate=0.05) for seed in range(2, 202)]
    rates = [false_alarms(Alarm(2, 0.1, delta=0.1).certify(fresh(s), s)) for s in samples]
    assert binomtest(int(np.sum(np.array(rates) > 0.1)), 200, 0.1, "greater").pvalue > 0.01
    assert np.mean(rates) > 0.04
    with pytest.raises(ValueError, match="at least 22 independent"):
        Alarm(2, 0.1).certify(fresh(probabilities(20)), NEW)


def test_an_alarm_through_a_classifier(fitted, toy):
    clf, test = fitted("rocket"), toy[1]
    result = jetsc.evaluate(clf, test.x, test.y, Alarm("wave", 0.1))
    positive = test.y == "wave"
    assert result.alarm[:2] == (1, np.mean(result.decision_codes[~positive] == 2))
    assert result.alarm.time == result.decision_times[positive].mean() < 20
    assert jetsc.evaluate(clf, test.x, test.y).alarm is None
    jetsc.testing.check_rule(Alarm("wave", 0.1))
    with pytest.raises(ValueError, match="'wane'"):
        jetsc.fit(jetsc.SINN(), test.x, test.y, rule=Alarm("wane"))


def test_a_fault_far_beyond_training_still_raises_its_alarm(fitted, toy):
    clf, rule = fitted("rocket"), Alarm("rise", 0.1)
    x = toy[1].x[toy[1].y == "rise"] + 30 * (np.arange(40) >= 7)
    decisions, live = clf.decide(x, rule), clf.streams(rule).push_array(range(len(x)), x[:, :20])
    assert (decisions.label == "rise").all()
    assert decisions.unfamiliar.all()
    assert live.decided.all()
    assert (live.time == decisions.time).all()
    assert clf.decide(x).forced.all()
