"""Threshold rules, and the estimate of a policy's accuracy, on simulated probabilities."""

import json

import numpy as np
import pytest
from scipy.stats import binomtest
from simulated_scores import HORIZON, decide, held_out, measure, probabilities, ragged

from jetsc.metrics import average_cost, harmonic_mean
from jetsc.series import Scored
from jetsc.settings import describe, rebuild
from jetsc.stopping import (
    ECDIRE,
    Balanced,
    BestHarmonicMean,
    FixedTime,
    Guarantee,
    MarginTime,
    MinCost,
    Threshold,
    Thresholds,
    decide_chunk,
    expected_outcome,
    fit_policy,
    threshold_stops,
)
from jetsc.stopping.lookahead import lookahead_thresholds
from jetsc.stopping.replay import Objective, make_replay
from jetsc.stopping.search import falling_thresholds
from jetsc.stopping.selection import select_thresholds

COSTS = np.array([[0, 1, 1], [1, 0, 1], [12, 12, 0]])
GIVEN = [Threshold(0.8), FixedTime(7), FixedTime(fraction=0.5), MarginTime(0.9, -0.2)]
FITTED = [
    BestHarmonicMean(),
    Threshold(),
    FixedTime(),
    MarginTime(),
    ECDIRE(0.9),
    MinCost(0.8),
    Balanced(),
]
ALL = [*GIVEN, *FITTED, MinCost(costs=COSTS, delay=0.5)]

TRAIN = probabilities(300)
NEW = probabilities(4000, seed=1)


def with_gaps(seed):
    """Series of unequal lengths with missing samples. One is empty, and one passes the horizon."""
    held = ragged(probabilities(30, seed=seed), seed)
    lengths = np.r_[0, HORIZON + 9, held.lengths[2:]]
    present = np.random.default_rng(seed).random((30, HORIZON)) < 0.7
    observed = present & (held.times <= lengths[:, None])
    return Scored(slice(30), held.scores, observed, lengths, np.zeros(observed.shape, int))


@pytest.mark.parametrize("rule", ALL, ids=str)
def test_first_stop_equals_asking_after_each_sample(rule):
    policy = fit_policy(rule, TRAIN)
    _, proba, observed, lengths, _ = series = with_gaps(0)
    stop = decide_chunk(policy, series, HORIZON)
    for case, found in enumerate(zip(stop.time, stop.forced, strict=True)):
        seen = np.flatnonzero(observed[case]) + 1
        fired = [time for time in seen if policy.step((), proba[case, time - 1], time)[2]]
        assert found == ((fired[0], False) if fired else (min(lengths[case], HORIZON), True))


@pytest.mark.parametrize("seed", range(3))
def test_all_thresholds_at_once_equal_each_alone(seed):
    series = with_gaps(seed)
    thresholds = np.sort(np.r_[0, 1, np.linspace(0.3, 0.99, 9), series.proba[1, :5].max(axis=-1)])
    each = [
        decide_chunk(fit_policy(Threshold(value), TRAIN), series, HORIZON).time
        for value in thresholds
    ]
    np.testing.assert_array_equal(threshold_stops(thresholds, series, HORIZON), np.transpose(each))


@pytest.mark.parametrize("rule", ALL, ids=str)
def test_the_replay_used_for_fitting_equals_real_decisions(rule):
    held = ragged(TRAIN)
    policy = fit_policy(rule, held)
    np.testing.assert_array_equal(policy.replay(held), decide(policy, held))


@pytest.mark.parametrize("rule", ALL, ids=str)
def test_a_stored_policy_decides_the_same(rule):
    policy = fit_policy(rule, TRAIN)
    loaded = rebuild(json.loads(json.dumps(describe(policy), allow_nan=False)))
    np.testing.assert_array_equal(decide(loaded, TRAIN), decide(policy, TRAIN))
    assert (loaded.rule, loaded.describe()) == (policy.rule, policy.describe())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("cases", [0, 1, 2, 7])
@pytest.mark.parametrize("rule", ALL, ids=str)
def test_every_rule_works_with_almost_no_series(rule, cases):
    held = probabilities(cases)
    policy = fit_policy(rule, held)
    assert not np.isnan(policy.thresholds).any()
    expected = expected_outcome(policy, held)
    assert expected.cases == cases
    assert 0 < expected.accuracy < 1 if cases else np.isnan(expected.accuracy)


@pytest.mark.parametrize("rule", ALL, ids=str)
def test_every_rule_works_with_series_of_one_sample(rule):
    held = held_out(np.array([1]), TRAIN.scores[:, :1], TRAIN.codes, np.ones(300, int))
    assert expected_outcome(fit_policy(rule, held), held).earliness == 1


def test_given_settings_mean_what_they_say():
    ranked = np.sort(NEW.scores, axis=-1)
    wanted = {
        Threshold(0.8): ranked[..., -1] >= 0.8,
        FixedTime(7): NEW.times >= 7,
        FixedTime(fraction=0.26): NEW.times >= 11,
        FixedTime(1): NEW.times >= 1,
        MarginTime(0.9, 0.1): ranked[..., -1] - ranked[..., -2] >= 0.9 - 0.8 * NEW.times / HORIZON,
    }
    for rule, fires in wanted.items():
        assert (fit_policy(rule, TRAIN).step((), NEW.scores, NEW.times)[2] == fires).all(), rule


def test_ecdire_on_a_worked_example():
    first_class = [  # the probability of class 0, for two series of each class
        [0.9, 0.4, 0.7, 0.9],
        [0.9, 0.8, 0.8, 0.8],
        [0.6, 0.2, 0.1, 0.1],
        [0.6, 0.6, 0.6, 0.6],
    ]
    scores = np.stack([first_class, 1 - np.array(first_class)], axis=-1)
    held = held_out(np.arange(1, 5), scores, np.array([0, 0, 1, 1]), np.full(4, 4))
    # Class 0 is right at time 1 but dips at time 2, so it is safe only from time 3.
    wanted = [[np.inf, np.inf], [np.inf, 0.6], [0.4, 0.8], [0.6, 0.8]]
    np.testing.assert_allclose(fit_policy(ECDIRE(), held).thresholds, wanted)
    np.testing.assert_allclose(fit_policy(ECDIRE(0.5), held).thresholds[:2, 0], [0.8, 0.6])


def best_in_hindsight(score, rules):
    return max(score(*measure(fit_policy(rule, NEW), NEW)) for rule in rules)


THRESHOLDS = [Threshold(value) for value in 1 - np.geomspace(0.002, 0.6, 16)]


@pytest.mark.parametrize(
    ("rule", "candidates"),
    [
        (BestHarmonicMean(), THRESHOLDS),
        (Threshold(), THRESHOLDS),
        (MarginTime(), THRESHOLDS),
        (FixedTime(), [FixedTime(time) for time in range(4, 20, 2)]),
    ],
)
def test_fitted_rules_come_near_the_best_harmonic_mean(rule, candidates):
    reached = harmonic_mean(*measure(fit_policy(rule, TRAIN), NEW))
    assert reached > best_in_hindsight(harmonic_mean, candidates) - 0.01


def test_a_few_series_cannot_mislead_the_best_harmonic_mean():
    policies = [
        fit_policy(BestHarmonicMean(), probabilities(8, seed=seed)) for seed in range(2, 14)
    ]
    worst = min(harmonic_mean(*measure(policy, NEW)) for policy in policies)
    assert worst > best_in_hindsight(harmonic_mean, THRESHOLDS) - 0.03


@pytest.mark.parametrize("alpha", [0.5, 0.8, 0.95])
def test_min_cost_comes_near_the_least_cost(alpha):
    least = -best_in_hindsight(lambda *result: -average_cost(*result, alpha), THRESHOLDS)
    assert average_cost(*measure(fit_policy(MinCost(alpha), TRAIN), NEW), alpha) < least + 0.01


def test_the_extremes_of_alpha():
    assert measure(fit_policy(MinCost(0), TRAIN), NEW)[1] == pytest.approx(1 / HORIZON)
    full_accuracy = np.mean(NEW.scores[:, -1].argmax(axis=-1) == NEW.codes)
    assert measure(fit_policy(MinCost(1), TRAIN), NEW)[0] > full_accuracy - 0.003


@pytest.mark.parametrize("cases", [5, 30, 300])
def test_min_cost_never_waits_when_one_sample_costs_more_than_any_answer(cases):
    # Answering class 1 costs at most 1. With so rare a class, that answer's score is near 0.
    rule = MinCost(costs=[[0, 1], [100, 0]], delay=1.1 * HORIZON)
    policy = fit_policy(rule, probabilities(cases, classes=2))
    chance = np.geomspace(1e-4, 1, 200)
    assert policy.step((), np.stack([1 - chance, chance], axis=1), 1)[2].all()


def test_a_cost_matrix_changes_the_answer_and_lowers_its_cost():
    policy = fit_policy(MinCost(costs=COSTS, delay=2), TRAIN)
    np.testing.assert_array_equal(
        policy.step((), NEW.scores[:50], 1)[1], (NEW.scores[:50] @ COSTS).argmin(-1)
    )
    assert policy.step((), np.array([0.6, 0.25, 0.15]), 1)[1] == 2

    def cost(policy):
        answers, times = decide(policy, NEW)
        return np.mean(COSTS[NEW.codes, answers] + 2 * times / HORIZON)

    assert cost(policy) < 0.9 * min(cost(fit_policy(rule, TRAIN)) for rule in THRESHOLDS)


def test_the_units_of_costs_do_not_matter():
    in_euros = MinCost(costs=400 * (1 - np.eye(3)) + [[5], [-20], [0]], delay=100)
    found, wanted = (decide(fit_policy(rule, TRAIN), NEW) for rule in (in_euros, MinCost(0.8)))
    np.testing.assert_array_equal(found, wanted)
    rules = MinCost(costs=COSTS, delay=2), MinCost(costs=COSTS * 64 + 3, delay=128)
    np.testing.assert_array_equal(*(decide(fit_policy(rule, TRAIN), NEW) for rule in rules))


def bursts(cases, seed):
    """Evidence comes in two pairs of samples, so the best threshold is high, low, high, low."""
    rate = np.zeros(HORIZON)
    rate[[0, 1, 14, 15]] = 0.5, 1, 0.3, 4
    return probabilities(cases, seed=seed, rate=rate)


def test_looking_ahead_beats_a_falling_threshold_where_evidence_comes_in_bursts():
    held, new = bursts(3000, 0), bursts(4000, 1)
    policy = fit_policy(MinCost(0.6), held)
    line = falling_thresholds(
        replay := make_replay(held), replay.smoothed_loss(), Objective(0.4 / 0.6), 1 / 3
    )
    simple = Thresholds(held.times, line[:, None], 1 / 3)
    found, other = (average_cost(*measure(each, new), 0.6) for each in (policy, simple))
    assert found < other - 0.002


def test_looking_ahead_is_selected_only_where_it_gains():
    objective = Objective.of_alpha(0.6)
    assert "looking ahead" in select_thresholds(bursts(3000, 0), objective).describe()
    assert "looking ahead" not in select_thresholds(TRAIN, objective).describe()


def test_backward_induction_finds_the_exact_threshold():
    # Waiting one sample reveals the class, so stop if the risk is below the cost of that sample.
    rng = np.random.default_rng(0)
    first = rng.random(3000)
    codes = (rng.random(3000) < first).astype(int)
    second_class = np.stack([first, codes], axis=1)
    scores = np.stack([1 - second_class, second_class], axis=-1)
    replay = make_replay(held_out(np.array([1, 2]), scores, codes, np.full(3000, 2)))
    found = lookahead_thresholds(replay, replay.loss, delay=0.4)
    np.testing.assert_allclose(found[0], 0.8, atol=0.04)


def test_expectations_give_no_credit_for_a_lucky_fit():
    rng, estimated, replayed = np.random.default_rng(0), [], []
    for _ in range(60):  # the answers are coin flips, so any rule's true accuracy is a half
        scores = np.where(np.eye(2)[rng.integers(2, size=(20, HORIZON))], 0.6, 0.4)
        held = held_out(TRAIN.times, scores, rng.integers(2, size=20), np.full(20, HORIZON))
        policy = fit_policy(FixedTime(), held)
        estimated.append(expected_outcome(policy, held).accuracy)
        replayed.append(measure(policy, held)[0])
    assert np.mean(replayed) > 0.57
    assert np.mean(estimated) == pytest.approx(0.5, abs=0.04)


def test_the_accuracy_interval_has_its_coverage():
    # The interval allows for correlated held-out results. At an accuracy of a half among three
    # classes, it assumes twice the variance of independent series. Listing each series twice, as
    # if it were two independent ones, gives exactly that, so the coverage should be the stated 90%.
    policy = FixedTime(1).fit(TRAIN)
    truth, _ = measure(policy, NEW)
    assert truth == pytest.approx(0.5, abs=0.02)
    twice = np.arange(100) // 2
    draws = (probabilities(50, seed=seed).take(twice) for seed in range(2, 202))
    estimates = [expected_outcome(policy, held._replace(groups=np.arange(100))) for held in draws]
    assert 0.83 < np.mean([e.accuracy_low < truth < e.accuracy_high for e in estimates]) < 0.97


def test_on_independent_series_the_interval_covers_and_is_little_wider_than_the_binomial_one():
    policy = fit_policy(Threshold(0.8), TRAIN)
    truth, _ = measure(policy, NEW)
    covered, relative_widths = [], []
    for seed in range(2, 202):
        held = probabilities(50, seed=seed)
        expected = expected_outcome(policy, held)
        exact = binomtest(int(np.sum(policy.replay(held)[0] == held.codes)), 50).proportion_ci(0.9)
        covered.append(expected.accuracy_low < truth < expected.accuracy_high)
        width = expected.accuracy_high - expected.accuracy_low
        relative_widths.append(width / (exact.high - exact.low))
    assert np.mean(covered) > 0.9
    assert 1 < np.mean(relative_widths) < 1.25


def test_a_time_between_the_held_out_ones_is_estimated_exactly():
    sparse = TRAIN._replace(times=np.array([1, 5, 40]), scores=TRAIN.scores[:, [0, 4, 39]])
    expected = expected_outcome(fit_policy(FixedTime(12), sparse), sparse)
    right = np.sum(TRAIN.scores[:, 4].argmax(axis=-1) == TRAIN.codes)
    assert expected[:2] == pytest.approx(((right + 1) / 302, 12 / 40))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Threshold(90), "from 0 to 1"),
        (lambda: Threshold(float("nan")), "finite"),
        (lambda: Threshold("0.9"), "number"),
        (lambda: FixedTime(0.5), "fraction"),
        (lambda: FixedTime(0), "from 1"),
        (lambda: FixedTime(3, 0.5), "not both"),
        (lambda: ECDIRE(95), "from 0 to 1"),
        (lambda: MarginTime(0.5), "both start and end"),
        (lambda: MinCost(), "either alpha"),
        (lambda: MinCost(0.5, delay=1), "either alpha"),
        (lambda: MinCost(costs=[[0, 1], [1]], delay=1), "square"),
        (lambda: MinCost(costs=COSTS, delay=-1), "delay"),
        (lambda: Guarantee(gap=0), "above 0"),
        (lambda: fit_policy(MinCost(costs=1 - np.eye(2), delay=1), TRAIN), "3 classes"),
        (lambda: fit_policy(fit_policy(ECDIRE(), probabilities(9, 4)), TRAIN), "3 classes"),
        (lambda: fit_policy(0.9, TRAIN), r"Threshold\(0.9\)"),
        (lambda: fit_policy(Guarantee(), TRAIN), "certify"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
