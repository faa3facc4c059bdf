"""Data on which a default could be confidently wrong: rare classes, copies, subjects and noise."""

import logging
from dataclasses import replace

import numpy as np
import pytest

import jetsc
from jetsc.series import splits
from jetsc.series.groups import effective_cases, find_copies, joined
from jetsc.testing import LENGTH


def rare_faults(cases, seed):
    """Noise, in which one series in twenty has an obvious fault from the tenth sample."""
    x, is_fault = (
        np.random.default_rng(seed).normal(size=(cases, LENGTH)),
        np.arange(cases) % 20 == 0,
    )
    x[is_fault, 9:] += 4
    return x, np.where(is_fault, "fault", "ok")


def weak_signal(cases, seed):
    """Two classes, about three in four of which can be told apart."""
    y = np.arange(cases) % 2
    return np.random.default_rng(seed).normal(size=(cases, LENGTH)) + 0.25 * y[:, None], y


def subjects(count, seed):
    """Ten noisy runs of each subject, whose own shape says nothing of its class."""
    rng, groups = np.random.default_rng(seed), np.arange(10 * count) // 10
    x = rng.normal(size=(count, LENGTH))[groups] + rng.normal(0, 0.6, (len(groups), LENGTH))
    return x, groups % 2, groups + 100 * seed


def test_a_rare_fault_is_waited_for(name, small):
    model = replace(small[name], steps=150) if name == "convnet" else small[name]
    result = jetsc.evaluate(jetsc.fit(model, *rare_faults(200, 0)), *rare_faults(400, 1))
    assert result.recall.min() > 0.94
    assert 9 / LENGTH < result.earliness < 0.5
    assert result.majority_accuracy == 0.95


@pytest.mark.parametrize("noise", [0, 0.02], ids=["exact", "near"])
def test_copies_do_not_flatter(name, noise, small, caplog):
    x, y = weak_signal(60, 0)
    twice = np.r_[x, x + np.random.default_rng(1).normal(0, noise, x.shape)], np.r_[y, y]
    clf = jetsc.fit(small[name], *twice)
    result = jetsc.evaluate(clf, *weak_signal(500, 2))
    assert "the 120 series count as 60 groups" in caplog.text
    assert result.expected.accuracy < result.accuracy + 0.19  # Three standard errors for 60.
    assert result.expected.accuracy_high - result.expected.accuracy_low > 0.16


def test_an_oversampled_class_is_as_hard_as_it_was(small):
    x, y = weak_signal(80, 0)
    rows = np.r_[np.flatnonzero(y == 0), np.flatnonzero(y == 1)[:5].repeat(8)]
    result = jetsc.evaluate(jetsc.fit(small["rocket"], x[rows], y[rows]), *weak_signal(400, 1))
    assert result.expected.recall_low[1] < result.recall[1] < result.expected.recall_high[1]
    assert result.expected.recall[1] < 0.9


def test_with_groups_the_interval_holds_for_new_subjects(name, small):
    x, y, groups = subjects(12, 0)
    clf = jetsc.fit(small[name], x, y, groups=groups)
    expected = clf.expected()
    assert expected.accuracy_low < 0.55
    assert expected.accuracy < 0.7
    with pytest.raises(ValueError, match="group 3 was given to fit"):
        clf.certify(jetsc.Guarantee(), *subjects(1, 1)[:2], groups=[3.0] * 10)
    with pytest.raises(ValueError, match="need their groups"):
        clf.certify(jetsc.Guarantee(), *subjects(1, 1)[:2])


def test_groups_that_span_the_parts_of_a_large_set_do_not_leak(small, monkeypatch):
    monkeypatch.setattr("jetsc.models.rocket.parts._MAX_SOLVED_TOGETHER", 128)
    rng, groups = np.random.default_rng(0), np.arange(600) // 100
    x = rng.normal(size=(6, LENGTH))[groups] + rng.normal(0, 0.6, (600, LENGTH))
    assert jetsc.fit(small["rocket"], x, groups % 2, groups=groups).expected().accuracy < 0.75


def test_the_interval_holds_a_half_for_random_labels(small):
    held = []
    for seed in range(20):
        x = np.random.default_rng(seed).normal(size=(20 + 4 * seed, LENGTH))
        expected = jetsc.fit(small["rocket"], x, np.arange(len(x)) % 2).expected()
        held.append(expected.accuracy_low <= 0.5 <= expected.accuracy_high)
    assert sum(held) >= 16


def test_many_classes_with_two_series_each_are_waited_for(small):
    rng = np.random.default_rng(0)
    shapes, y = rng.normal(size=(100, LENGTH)), np.arange(200) % 100
    train, test = (shapes[y] + rng.normal(0, 0.7, (200, LENGTH)) for _ in range(2))
    result = jetsc.evaluate(jetsc.fit(small["rocket"], train, y), test, y)
    assert result.full_error < 0.6
    assert result.accuracy > 1 - result.full_error - 0.08


def test_the_default_rule_loses_little_and_waits_longer_with_less_evidence(small):
    def result(cases):
        rng, y = np.random.default_rng(cases), np.arange(cases + 300) % 2
        x = rng.normal(size=(len(y), LENGTH)) + 1.2 * y[:, None]
        return jetsc.evaluate(
            jetsc.fit(small["rocket"], x[:cases], y[:cases]), x[cases:], y[cases:]
        )

    few, many = result(8), result(200)
    assert few.earliness > many.earliness
    assert many.accuracy > 1 - many.full_error - 0.03


def test_series_normalised_whole_get_running_normalisation(small, toy, caplog):
    train, test = toy
    whole = (train.x - train.x.mean(axis=1, keepdims=True)) / train.x.std(axis=1, keepdims=True)
    whole[0] = 0
    with caplog.at_level(logging.WARNING, "jetsc"):
        clf = jetsc.fit(small["rocket"], whole.round(4), train.y)
    assert caplog.text.count("\n") == 1
    assert clf.scaler.kind == "running"
    assert jetsc.evaluate(clf, 30 * test.x + 500, test.y).accuracy > 0.9
    assert jetsc.fit(small["rocket"], whole, train.y, normalise="global").scaler.kind == "global"
    assert jetsc.fit(small["rocket"], train.x, train.y).scaler.kind == "global"


@pytest.mark.parametrize("seed", range(10))
def test_folds_keep_groups_whole_and_every_class_in_training(seed):
    rng = np.random.default_rng(seed)
    groups = joined(rng.integers(2 + 2 * seed, size=60))
    codes = np.unique(np.where(rng.random(60) < 0.1, 4, groups % 4), return_inverse=True)[1]
    folds = splits.folds(codes, seed, groups=groups)
    for train, held_out in folds:
        assert sorted([*train, *held_out]) == list(range(60))
        assert not set(groups[train]) & set(groups[held_out])
        assert set(codes[train]) == set(codes)
    held = np.concatenate([fold.held_out for fold in folds])
    assert len(held) == len(set(held)) >= (30 if seed > 4 else 0)


@pytest.mark.parametrize("length", [10, 200])
def test_copies_are_found_but_tight_classes_are_not_copies(length):
    rng, codes = np.random.default_rng(0), np.arange(90) % 3
    x = (50 * codes[:, None, None] + rng.normal(size=(90, 1, length))).astype(np.float32)
    x[[3, 6]], x[4] = x[0], x[1] + 0.01
    wanted = np.arange(90)
    wanted[[3, 6, 4]] = 0, 0, 1
    np.testing.assert_array_equal(joined(find_copies(x, codes)), joined(wanted))


def test_effective_cases_lie_between_the_groups_and_the_series():
    rng, groups = np.random.default_rng(0), np.arange(2000) // 10
    assert effective_cases(rng.random(200)[groups], groups) == pytest.approx(200)
    assert effective_cases(rng.random(2000), groups) > 1500
    assert effective_cases(np.ones(2000), groups) == 200


@pytest.mark.parametrize(
    ("groups", "cause"),
    [([1, 2], "one for each"), (["a"] * 45, "none could be"), ([None] * 45, "missing")],
)
def test_bad_groups_are_named(groups, cause, toy):
    with pytest.raises(ValueError, match=cause):
        jetsc.fit(jetsc.SINN(), toy[0].x, toy[0].y, groups=groups)


def test_measures_for_each_class(fitted, toy):
    clf, test = fitted("sinn"), toy[1]
    rule = jetsc.MinCost(costs=[[0, 1, 2], [3, 0, 4], [5, 6, 0]], delay=60)
    y = np.where(test.y == "wave", "rise", test.y)
    result, decided = jetsc.evaluate(clf, test.x, y, rule), clf.decide(test.x, rule)
    counts = [[np.sum((y == a) & (decided.label == b)) for b in clf.classes] for a in clf.classes]
    np.testing.assert_array_equal(result.confusion, counts)
    np.testing.assert_allclose(result.recall, [counts[0][0] / 10, counts[1][1] / 20, np.nan])
    assert result.balanced_accuracy == pytest.approx(result.recall[:2].mean())
    cost = np.sum(np.multiply(counts, rule.costs)) / 30 + 60 * result.earliness
    assert result.rule_cost == pytest.approx(cost)


@pytest.mark.parametrize("name", ["rocket", "sinn"])
def test_a_rare_class_from_one_machine_is_still_waited_for(name, small, caplog):
    x, y = rare_faults(200, 0)
    clf = jetsc.fit(small[name], x, y, groups=np.where(y == "fault", 99, np.arange(200) // 10))
    result = jetsc.evaluate(clf, *rare_faults(400, 1))
    assert result.recall.min() > 0.9
    assert result.expected.accuracy_low < 0.95
    assert "nothing is known of their recall: fault" in caplog.text


def test_set_points_are_not_copies_but_jittered_oversampling_is():
    rng, codes = np.random.default_rng(0), np.arange(200) // 100
    x = rng.normal(size=(200, 1, LENGTH)).astype(np.float32)
    modes = x + rng.choice(np.float32([0, 30]), (200, 1, 1))
    assert len(set(find_copies(modes, codes))) == 200
    x[100:] = x[100:104].repeat(25, axis=0) + rng.normal(0, 0.25, (100, 1, LENGTH))
    assert len(set(find_copies(x, codes))) == 104


def test_hundreds_of_classes_with_weak_scores_are_waited_for():
    rng = np.random.default_rng(0)
    shapes, y = rng.normal(size=(300, 24)), np.arange(600) % 300
    train, test = (shapes[y] + rng.normal(0, 0.8, (600, 24)) for _ in range(2))
    result = jetsc.evaluate(jetsc.fit(jetsc.CausalRocket(features=500), train, y), test, y)
    assert result.accuracy > 1 - result.full_error - 0.05 > 0.1
    assert result.expected.accuracy_low < result.accuracy < result.expected.accuracy_high


def test_copied_training_series_cannot_certify(small):
    x, y = weak_signal(60, 0)
    with pytest.raises(ValueError, match="given to fit"):
        jetsc.fit(small["rocket"], np.r_[x, x], np.r_[y, y]).certify(jetsc.Guarantee(), x, y)
