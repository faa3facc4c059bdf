"""Temperature scaling over time, on simulated logits."""

import numpy as np
import pytest
from scipy.special import softmax
from simulated_scores import HORIZON, logits, ragged

from jetsc.stopping import Calibration, fit_calibration

EVEN = np.full(3, 1 / 3)


def test_apply_matches_its_formula_period_by_period():
    priors = np.array([0.7, 0.2, 0.1], np.float32)
    calibration = Calibration(np.array([1, 4]), np.array([0.25, 2], np.float32), np.log(priors))
    scores = np.random.default_rng(0).standard_normal((5, 6, 3))
    proba = calibration.apply(scores, np.arange(1, 7))
    assert proba.dtype == np.float32
    early = softmax(0.25 * scores[:, :3] + 0.75 * np.log(priors), axis=-1)
    np.testing.assert_allclose(proba[:, :3], early, atol=1e-6)
    np.testing.assert_allclose(proba[:, 3:], softmax(2 * scores[:, 3:], axis=-1), atol=1e-6)
    np.testing.assert_array_equal(calibration.apply(scores[2, 4], 5), proba[2, 4])


@pytest.mark.parametrize("cases", [600, 3000])  # all prefixes, and a sample of them
def test_a_temperature_that_drifts_is_undone(cases):
    held = logits(cases, rate=0.1)
    distortion = np.geomspace(0.5, 4, HORIZON)
    calibration, _ = fit_calibration(held._replace(scores=held.scores * distortion[:, None]), EVEN)
    np.testing.assert_allclose((calibration.inverse_temperature * distortion)[4:], 1, atol=0.2)


def test_uninformative_scores_give_way_to_the_priors():
    priors = np.array([0.8, 0.1, 0.1])
    codes = np.random.default_rng(1).choice(3, 800, p=priors)
    _, calibrated = fit_calibration(logits(800)._replace(codes=codes), priors)
    assert np.abs(calibrated.scores - priors).mean() < 0.03


@pytest.mark.parametrize("cases", [1, 5, 40])
def test_perfectly_separated_series_do_not_make_it_certain(cases):
    held = logits(cases)
    scores = np.broadcast_to(2 * np.eye(3)[held.codes, None], held.scores.shape)
    _, calibrated = fit_calibration(held._replace(scores=scores), EVEN)
    assert softmax([2, 0, 0])[0] < calibrated.scores.max() < 1 - 0.05 / (cases + 2)


def test_with_no_series_the_temperature_is_one():
    calibration, calibrated = fit_calibration(logits(0), EVEN)
    assert (calibration.inverse_temperature == 1).all()
    assert calibrated.scores.shape == (0, HORIZON, 3)


def test_the_prior_guess_holds_until_data_outweigh_it():
    guess = np.linspace(0.3, 1, HORIZON)
    np.testing.assert_allclose(
        fit_calibration(logits(0), EVEN, guess)[0].inverse_temperature, guess, 1e-6
    )
    calibration, _ = fit_calibration(logits(3000, rate=0.1), EVEN, guess)
    np.testing.assert_allclose(calibration.inverse_temperature[4:], 1, atol=0.2)


def test_huge_logits_stay_finite():
    held = logits(30)
    _, calibrated = fit_calibration(held._replace(scores=held.scores * 1e6), EVEN)
    np.testing.assert_allclose(calibrated.scores.sum(axis=-1), 1, atol=1e-6)


def test_rows_past_the_end_repeat_the_last_one():
    held = ragged(logits(50))
    _, calibrated = fit_calibration(held, EVEN)
    last = calibrated.scores[np.arange(50), held.lengths - 1]
    np.testing.assert_array_equal(calibrated.scores[:, -1], last)


def test_scores_that_are_not_finite_are_refused():
    held = logits(5)
    held.scores[2, 3, 1] = np.nan
    with pytest.raises(ValueError, match="not finite"):
        fit_calibration(held, EVEN)
