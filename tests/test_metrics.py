"""The measures of accuracy and earliness, against their definitions."""

import math
import statistics
from fractions import Fraction

import numpy as np
import pytest

from jetsc.metrics import (
    Curve,
    average_cost,
    curve_area,
    fraction_seen,
    harmonic_mean,
    prefix_times,
)


def test_harmonic_mean_matches_the_standard_library():
    accuracy, earliness = np.random.default_rng(0).random((2, 50))
    wanted = [
        statistics.harmonic_mean([a, 1 - e]) for a, e in zip(accuracy, earliness, strict=True)
    ]
    np.testing.assert_allclose(harmonic_mean(accuracy, earliness), wanted)


def test_always_wrong_at_the_last_sample_scores_zero():
    assert harmonic_mean(0.0, 1.0) == 0


def test_average_cost_weighs_error_by_alpha():
    assert average_cost(0.9, 0.5, alpha=0.8) == pytest.approx(0.8 * 0.1 + 0.2 * 0.5)
    with pytest.raises(ValueError, match="alpha"):
        average_cost(0.9, 0.5, alpha=80)


def test_prefix_times_are_exact_ceilings():
    lengths = np.arange(1, 400)
    wanted = [[math.ceil(Fraction(k * int(n), 20)) for k in range(1, 21)] for n in lengths]
    np.testing.assert_array_equal(prefix_times(lengths), wanted)


def test_an_empty_series_has_finite_measures():
    np.testing.assert_array_equal(fraction_seen([0, 2, 8], [0, 8, 8]), [1, 0.25, 1])
    assert (prefix_times([0]) == 1).all()


def test_curve_area_extends_both_ends_as_constants():
    curve = Curve(np.array([0.2, 0.6]), np.array([0.5, 1.0]))
    assert curve_area(curve) == pytest.approx(0.2 * 0.5 + 0.4 * 0.75 + 0.4 * 1.0)
