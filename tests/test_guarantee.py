"""The Guarantee rule, and the Learn-then-Test procedure that certifies it."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest
from simulated_scores import HORIZON, decide, fresh, measure, probabilities, ragged, scored

from jetsc.stopping import Balanced, Guarantee, Threshold, expected_outcome
from jetsc.stopping.bounds import CANDIDATES, groups_needed, lowest_safe_threshold

# On held-out series this easy the default rule stops very early, so the guarantee must correct it.
EASY = probabilities(200, rate=100.0)
EASY.scores[:] = 0.5 * EASY.scores + 0.5 / 3
HASTY = Balanced().fit(EASY)


def certified(guarantee, held, chunk=1000):
    return guarantee.certify(fresh(held, chunk), EASY)


def wrong_only_early(policy, held):
    right_at_the_end = held.scores[:, -1].argmax(axis=-1) == held.codes
    return right_at_the_end & (decide(policy, held)[0] != held.codes)


def overconfident(held):
    scores = held.scores**2
    return held._replace(scores=scores / scores.sum(axis=-1, keepdims=True))


@pytest.mark.parametrize("seed", range(3))
def test_it_equals_testing_thresholds_one_by_one(seed):
    held = ragged(probabilities(200, seed=seed), seed)
    last_passed = None
    for threshold in CANDIDATES[::-1]:
        count = int(wrong_only_early(replace(HASTY, least_confidence=threshold), held).sum())
        if binomtest(count, 200, 0.08, alternative="less").pvalue > 0.1:
            break
        last_passed = threshold
    assert certified(Guarantee(0.08, 0.1), held, chunk=37).least_confidence == last_passed


@pytest.mark.parametrize(("gap", "delta", "cases"), [(0.05, 0.1, 150), (0.1, 0.3, 60)])
def test_coverage_holds_for_a_miscalibrated_model(gap, delta, cases):
    population = overconfident(probabilities(5000))
    correct = population.scores.argmax(axis=-1) == population.codes[:, None]
    times = HASTY.stops_by_confidence(CANDIDATES, scored(population), HORIZON)
    risk = np.mean(correct[:, -1:] & ~np.take_along_axis(correct, times - 1, axis=1), axis=0)

    rng, risks = np.random.default_rng(1), []
    for _ in range(200):
        rows = rng.integers(5000, size=cases)
        sample = population.take(rows)._replace(groups=np.arange(cases))
        threshold = certified(Guarantee(gap, delta), sample).least_confidence or CANDIDATES[-1]
        risks.append(risk[np.searchsorted(CANDIDATES, threshold)])
    broken = int(np.sum(np.array(risks) > gap))
    assert binomtest(broken, 200, delta, alternative="greater").pvalue > 0.01
    assert np.mean(risks) > gap / 3  # it does not keep its promise by waiting


def test_series_that_are_separable_early_stop_early():
    policy = certified(Guarantee(0.05, 0.1), probabilities(500, rate=1.0))
    new = probabilities(4000, seed=1, rate=1.0)
    assert measure(policy, new)[1] < 0.5
    assert wrong_only_early(policy, new).mean() <= 0.05
    assert expected_outcome(policy, new).earliness == pytest.approx(measure(policy, new)[1])


def test_too_few_series_wait_to_the_end_and_say_how_many_are_needed():
    guarantee = Guarantee(0.05, 0.1)
    assert groups_needed(0.05, 0.1) == 45  # 0.95**45 < 0.1 < 0.95**44
    easy = probabilities(45, rate=100.0)
    assert measure(certified(guarantee, easy), easy) == pytest.approx((1, 2 / HORIZON))
    with pytest.warns(UserWarning, match="at least 45 series"):
        policy = certified(guarantee, probabilities(44, rate=100.0))
    assert "at least 45 series" in policy.describe()
    assert measure(policy, easy) == (1, 1)


def test_a_model_that_is_certain_and_wrong_at_first_is_made_to_wait():
    held = probabilities(200)
    held.scores[:, :2] = [1, 0, 0]
    with pytest.warns(UserWarning, match="even by the highest threshold"):
        policy = certified(Guarantee(), held)
    assert measure(policy, held)[1] == 1


def test_only_a_guarantee_can_be_certified():
    with pytest.raises(ValueError, match="takes a Guarantee"):
        certified(Threshold(0.9), probabilities(100))


def test_it_never_stops_before_the_default():
    held, new = probabilities(300), probabilities(1000, seed=1)
    policy = Guarantee(0.5, 0.1).certify(fresh(probabilities(300, seed=2)), held)
    np.testing.assert_array_equal(decide(policy, new), decide(Balanced().fit(held), new))


def test_per_class_protects_a_rare_class_that_shows_late():
    def draw(cases, seed):
        held = probabilities(cases, seed=seed)
        held.scores[held.codes == 2, :10] = [0.98, 0.01, 0.01]
        return held.take((held.codes != 2) | (np.arange(cases) % 12 == 0))

    new = draw(6000, 1)
    policies = [certified(Guarantee(0.1, 0.1, each), draw(3000, 0)) for each in (False, True)]
    lost = [wrong_only_early(policy, new)[new.codes == 2].mean() for policy in policies]
    assert lost[0] > 0.5
    assert lost[1] <= 0.1
    with pytest.warns(UserWarning, match="at least 22 series of class 2"):
        certified(Guarantee(0.1, 0.1, per_class=True), draw(300, 0))


def test_with_groups_the_bound_holds_for_new_groups():
    rng, groups = np.random.default_rng(0), np.arange(400) // 10
    risk = np.linspace(1, 0, len(CANDIDATES))
    thresholds = [
        lowest_safe_threshold(rng.random(40)[groups, None] < risk, groups, 0.2, 0.1)
        for _ in range(300)
    ]
    risks = risk[np.searchsorted(CANDIDATES, thresholds)]
    assert np.mean(risks > 0.2) < 0.1
    assert risks.mean() > 0.05
