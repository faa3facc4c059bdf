"""Rules on any classifier's probabilities, exporting a jetsc model's, and policies in NumPy."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from simulated_scores import probabilities

import jetsc
from jetsc import HeldOut, evaluate_scores, pipeline
from jetsc.settings import describe

TIMES = np.array([5, 10, 20, 30, 40])
TRAIN, TEST = (probabilities(60, seed=seed) for seed in (0, 1))
PROBA, Y = TRAIN.scores[:, TIMES - 1], TRAIN.codes
LENGTHS = np.resize([40, 2, 5, 13, 20, 37], 60)
RULES = [
    jetsc.Balanced(),
    jetsc.BestHarmonicMean(),
    jetsc.MinCost(0.1),
    jetsc.MinCost(costs=[[0, 5, 5], [1, 0, 1], [1, 1, 0]], delay=1),
    jetsc.Threshold(0.0),
    jetsc.FixedTime(2),
    jetsc.MarginTime(0.1, 0),
    jetsc.ECDIRE(),
]


@dataclass(frozen=True)
class NumPyThreshold(jetsc.Policy):
    """Stop at the first confident sample, with a memory that grows."""

    value: float = 0.9

    def start(self, classes):
        return []

    def step(self, memory, proba, time):
        if np.max(proba) >= self.value:
            return memory, int(np.argmax(proba)), True
        return [*memory, time], int(np.argmax(proba)), False


def assert_same_decisions(found, wanted):
    for name in ("decision_codes", "decision_times", "forced", "accuracy", "earliness"):
        assert_array_equal(getattr(found, name), getattr(wanted, name), name)


@pytest.mark.parametrize("rule", [jetsc.Threshold(0.9), NumPyThreshold(0.9)], ids=str)
@pytest.mark.parametrize("lengths", [np.full(60, 40), LENGTHS], ids=["equal", "unequal"])
def test_the_measures_are_those_of_a_plain_loop_over_checkpoints(rule, lengths):
    seen = np.minimum(TIMES, lengths[:, None])
    proba = np.take_along_axis(TEST.scores, seen[..., None] - 1, axis=1)
    right, earliness = [], []
    for rows, times, code, length in zip(proba, seen, TEST.codes, lengths, strict=True):
        at = next((at for at, row in enumerate(rows) if row.max() >= 0.9), -1)
        right.append(rows[at].argmax() == code)
        earliness.append(times[at] / length)
    test = HeldOut.from_proba(proba, TEST.codes, TIMES, lengths=lengths)
    found = evaluate_scores(rule, HeldOut.from_proba(PROBA, Y, TIMES), test)
    assert (found.accuracy, found.earliness) == pytest.approx((np.mean(right), np.mean(earliness)))
    assert found.cost(0.8) == pytest.approx(0.8 * (1 - np.mean(right)) + 0.2 * np.mean(earliness))
    assert found.full_error == np.mean(proba[:, -1].argmax(axis=1) != TEST.codes)


@pytest.mark.parametrize("rule", RULES, ids=str)
def test_no_rule_stops_before_the_first_checkpoint(rule):
    held = HeldOut.from_proba(PROBA, Y, TIMES)
    found = evaluate_scores(rule, held, held)
    assert found.decision_times.min() >= TIMES[0]
    assert_array_equal(found.policy.replay(held), (found.decision_codes, found.decision_times))
    assert found.prefix_curve.accuracy[0] == found.majority_accuracy
    assert found.expected.earliness == pytest.approx(found.earliness)


def test_many_checkpoints_are_thinned_within_their_own_range():
    times = np.arange(50, 210)
    held = HeldOut.from_proba(TRAIN.scores.repeat(4, axis=1), Y, times, lengths=np.full(60, 300))
    assert held.coarse().times[[0, -1]].tolist() == [50, 209]


@pytest.mark.parametrize(
    ("labels", "given"), [([1, 2, 3], False), ([-1.0, 0, 7], False), (["z", "a", "m"], True)]
)
def test_the_kind_of_label_changes_nothing(labels, given):
    plain = HeldOut.from_proba(PROBA, Y, TIMES)
    held = HeldOut.from_proba(PROBA, np.array(labels)[Y], TIMES, classes=labels if given else None)
    found = evaluate_scores(jetsc.Alarm(labels[1]), held, held)
    assert_same_decisions(found, evaluate_scores(jetsc.Alarm(1), plain, plain))
    assert found.classes.tolist() == labels


def test_a_class_may_have_no_series():
    held = HeldOut.from_proba(PROBA[Y < 2], Y[Y < 2], TIMES, classes=range(3))
    found = evaluate_scores(jetsc.Balanced(), held, HeldOut.from_proba(PROBA, Y, TIMES))
    assert found.accuracy > 0.8


def test_unequal_lengths_may_be_a_list_or_padded_with_anything():
    rows = [series[:length] for series, length in zip(TRAIN.scores, LENGTHS, strict=True)]
    listed, past = HeldOut.from_proba(rows, Y), LENGTHS[:, None, None] < TRAIN.times[:, None]
    assert_array_equal(listed.lengths, LENGTHS)
    for padding, lengths in [(np.nan, None), (0, LENGTHS), (-7, LENGTHS)]:
        padded = HeldOut.from_proba(np.where(past, padding, TRAIN.scores), Y, lengths=lengths)
        np.testing.assert_equal(padded._asdict(), listed._asdict())
    short = HeldOut.from_proba([series[:13] for series in rows], Y)
    assert evaluate_scores(jetsc.Threshold(1), short, listed).decision_times.max() == 13
    assert evaluate_scores(jetsc.Threshold(1), listed, short).earliness == 1


def test_a_series_with_no_row_for_its_end_keeps_its_last_checkpoint():
    held = HeldOut.from_proba(
        [PROBA[0], PROBA[1, :2], PROBA[2]], range(3), TIMES, lengths=[40, 13, 40]
    )
    assert_array_equal(held.scores[1], PROBA[1, [0, 1, 1, 1, 1]])


def test_groups_widen_the_interval():
    alone, grouped = (
        evaluate_scores(jetsc.FixedTime(5), held, held).expected
        for held in (
            HeldOut.from_proba(PROBA, Y, TIMES, groups=g) for g in (None, list("abc") * 20)
        )
    )
    assert grouped.accuracy_low < alone.accuracy_low


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"proba": np.log(PROBA)}, "log probabilities"),
        ({"proba": np.log(PROBA) + 3}, "logits"),
        ({"proba": PROBA.swapaxes(1, 2), "times": None}, "classes seem to be on the second axis"),
        ({"proba": list(PROBA.swapaxes(0, 1))}, "axis=1"),
        ({"proba": PROBA[..., 0]}, "a column for every class"),
        ({"proba": []}, "for each series"),
        ({"proba": np.where(TIMES[:, None] > 20, np.nan, PROBA)}, "give lengths="),
        ({"y": Y + 1, "classes": [0, 1, 2]}, "label 3 is not among"),
        ({"y": Y % 2 + 1}, "give classes="),
        ({"classes": [0, 1, 1]}, "a different label for each column"),
        ({"times": TIMES / 40}, "whole numbers of samples"),
        ({"times": TIMES - 5}, "from 1"),
        ({"times": TIMES[::-1]}, "5 increasing"),
        ({"times": TIMES[1:]}, "5 increasing"),
        ({"times": None, "lengths": LENGTHS}, "give times="),
        ({"lengths": LENGTHS[1:]}, "59 lengths"),
    ],
)
def test_a_mistake_is_named(change, cause):
    with pytest.raises(ValueError, match=cause):
        HeldOut.from_proba(**{"proba": PROBA, "y": Y, "times": TIMES} | change)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (HeldOut.from_proba(PROBA, Y + 1, TIMES), "the same labels"),
        (HeldOut.from_proba(PROBA, Y), "the same times"),
        (PROBA, "must come from HeldOut.from_proba"),
    ],
)
def test_sets_that_do_not_match_are_refused(other, cause):
    with pytest.raises(ValueError, match=cause):
        evaluate_scores(jetsc.Balanced(), HeldOut.from_proba(PROBA, Y, TIMES), other)


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"scores": np.log(TRAIN.scores)}, "log prob"), ({"codes": Y + 1}, "from 1")],
)
def test_a_tuple_made_by_hand_is_checked_where_it_is_used(change, cause):
    wrong, rule = TRAIN._replace(**change), jetsc.MinCost(0.8)
    for use in (
        rule.fit,
        rule.fit(TRAIN).replay,
        NumPyThreshold().replay,
        lambda held: evaluate_scores(jetsc.Alarm(1), held, TRAIN),
        lambda test: evaluate_scores(rule, TRAIN, test),
    ):
        with pytest.raises(ValueError, match=cause):
            use(wrong)


def test_held_out_gives_the_classifiers_own_policy(fitted, tmp_path):
    clf = fitted("rocket")
    clf.save(tmp_path / "model")
    held = clf.held_out
    rebuilt = HeldOut.from_proba(held.scores, held.classes[held.codes], held.times)
    for source in (held, jetsc.load(tmp_path / "model").held_out, rebuilt):
        assert describe(jetsc.Balanced().fit(source)) == describe(clf.policy.noting(rule=None))


@pytest.mark.parametrize("width", [25, 40, 50])
def test_a_models_scores_give_what_evaluate_does(width, fitted, toy):
    clf, (x, y) = fitted("rocket"), (toy[1].x, [*toy[1].y[1:], "new"])
    x = [np.pad(series, (0, 10), "edge")[: width - case % 7] for case, series in enumerate(x)]
    for rule in (jetsc.Balanced(), jetsc.Threshold(1.0)):
        found = evaluate_scores(rule, clf.held_out, clf.scores(x, y))
        wanted = jetsc.evaluate(clf, x, y, rule)
        assert_same_decisions(found, wanted)
        assert (found.prefix_auc, found.expected) == (wanted.prefix_auc, wanted.expected)


def test_a_numpy_policy_decides_batches_of_any_size(fitted, toy, monkeypatch):
    clf, x, y = fitted("rocket"), toy[1].x.copy(), toy[1].y
    x[0], x[1, 3:12] = np.nan, np.nan
    wanted = jetsc.evaluate(clf, x, y, jetsc.Threshold(0.9))
    assert_array_equal(clf.decide(x, NumPyThreshold()).time, wanted.decision_times)
    assert clf.expected(NumPyThreshold()) == wanted.expected
    monkeypatch.setattr(pipeline, "_WORTH_COMPILING", 0)
    assert_same_decisions(jetsc.evaluate(clf, x, y, NumPyThreshold()), wanted)


def test_a_numpy_policy_is_told_what_streams_need(fitted, toy):
    clf = fitted("rocket").with_rule(NumPyThreshold())
    with pytest.raises(ValueError, match=r"NumPyThreshold\.step.*jax\.numpy"):
        clf.streams().push_array([0], toy[1].x[:1])
    with pytest.raises(ValueError, match=r"jax\.numpy"):
        clf.as_decider()(toy[1].x)


@pytest.mark.parametrize("times", [[0, 2], [2, 1], [0.5, 1.0]])
def test_checkpoints_must_count_samples_upwards(fitted, times):
    with pytest.raises(ValueError, match="increasing whole numbers"):
        fitted("sinn").held_out.at(times)


def test_a_step_that_swaps_its_class_and_its_flag_is_refused(fitted):
    class Swapped(jetsc.Policy):
        def step(self, memory, proba, time):
            return memory, proba.max() > 0.8, proba.argmax()

    with pytest.raises(ValueError, match="in that order"):
        Swapped().replay(fitted("sinn").held_out)
