import numpy as np
import pytest
from scipy.stats import binomtest
from simulated_scores import HORIZON, decide, measure, probabilities, ragged, scored

from jetsc.stopping import Guarantee, Threshold, expected_outcome, fit_policy, threshold_stops
from jetsc.stopping.rules.guarantee import LEVELS


def certified(guarantee, held, chunk=1000):
    chunks = (scored(held, slice(start, start + chunk)) for start in range(0, held.cases, chunk))
    return guarantee.certify(chunks, held.codes, held)


def spoilt(policy, held):
    right_at_the_end = held.scores[:, -1].argmax(axis=-1) == held.codes
    return right_at_the_end & (decide(policy, held)[0] != held.codes)


def overconfident(held):
    scores = held.scores**2
    return held._replace(scores=scores / scores.sum(axis=-1, keepdims=True))


@pytest.mark.parametrize("seed", range(3))
def test_it_equals_testing_thresholds_one_by_one(seed):
    held = ragged(probabilities(200, seed=seed), seed)
    last_passed = None
    for level in LEVELS[::-1]:
        count = int(spoilt(fit_policy(Threshold(level), held), held).sum())
        if binomtest(count, 200, 0.08, alternative="less").pvalue > 0.1:
            break
        last_passed = level
    assert certified(Guarantee(0.08, 0.1), held, chunk=37).thresholds.item() == last_passed


@pytest.mark.parametrize(("gap", "delta", "cases"), [(0.05, 0.1, 150), (0.1, 0.3, 60)])
def test_coverage_holds_for_a_miscalibrated_model(gap, delta, cases):
    world = overconfident(probabilities(20_000))
    correct = world.scores.argmax(axis=-1) == world.codes[:, None]
    times = threshold_stops(LEVELS, scored(world), HORIZON)
    risk = np.mean(correct[:, -1:] & ~np.take_along_axis(correct, times - 1, axis=1), axis=0)

    rng, risks = np.random.default_rng(1), []
    for _ in range(400):
        rows = rng.integers(20_000, size=cases)
        sample = world.take(rows)
        level = certified(Guarantee(gap, delta), sample).thresholds.item()
        risks.append(risk[np.searchsorted(LEVELS, level)])
    broken = int(np.sum(np.array(risks) > gap))
    assert binomtest(broken, 400, delta, alternative="greater").pvalue > 0.01
    assert np.mean(risks) > gap / 3  # it does not keep its promise by waiting


def test_series_that_are_separable_early_stop_early():
    policy = certified(Guarantee(0.05, 0.1), probabilities(500, rate=1.0))
    new = probabilities(4000, seed=1, rate=1.0)
    assert measure(policy, new)[1] < 0.5
    assert spoilt(policy, new).mean() <= 0.05
    assert expected_outcome(policy, new).earliness == pytest.approx(measure(policy, new)[1])


def test_too_few_series_wait_to_the_end_and_say_how_many_are_needed():
    guarantee = Guarantee(0.05, 0.1)
    assert guarantee.series_needed == 45  # 0.95**45 < 0.1 < 0.95**44
    easy = probabilities(45, rate=100.0)
    assert measure(certified(guarantee, easy), easy) == pytest.approx((1, 1 / HORIZON))
    with pytest.warns(UserWarning, match="at least 45 series"):
        policy = certified(guarantee, probabilities(44, rate=100.0))
    assert "at least 45 series" in policy.describe()
    assert measure(policy, easy) == (1, 1)


def test_a_model_that_is_certain_and_wrong_at_first_is_made_to_wait():
    held = probabilities(200)
    held.scores[:, 0] = [1, 0, 0]
    with pytest.warns(UserWarning, match="even by the highest threshold"):
        policy = certified(Guarantee(), held)
    assert measure(policy, held)[1] == 1


def test_only_a_guarantee_can_be_certified():
    with pytest.raises(ValueError, match="takes a Guarantee"):
        certified(Threshold(0.9), probabilities(100))
