"""Fill values, empty channels, and series that are unlike the training ones."""

import dataclasses

import jax
import numpy as np
import pytest

import jetsc
from jetsc.series.outliers import without_outliers
from jetsc.testing import toy_series
from jetsc.training.familiarity import TrainingLimits
from jetsc.training.preprocessor import Preprocessor
from jetsc.training.scaling import Scaler

FILL = 4294967295


def with_fills(x, seed, share=0.005):
    return np.where(np.random.default_rng(seed).random(x.shape) < share, FILL, x)


def test_fill_values_are_missing_samples(name, small, ragged_toy):
    train, test = ragged_toy
    clf = jetsc.fit(small[name], with_fills(train.x, 0), train.y)
    x = with_fills(test.x, 1, share=0.02)
    np.testing.assert_array_equal(
        clf.prefix_proba(x), clf.prefix_proba(np.where(x == FILL, np.nan, x))
    )
    assert jetsc.evaluate(clf, x, test.y).accuracy >= 0.9


@pytest.mark.parametrize(
    ("kind", "fills", "spread"),
    [
        ("often", [-999], 1),
        ("one class", [], 620),
        ("pulses", [], 8),
        ("glitches", [], 1),
        ("second level", [], 400),
    ],
)
def test_what_counts_as_a_fill(kind, fills, spread):
    rng, codes = np.random.default_rng(0), np.arange(100) % 2
    x, draw = rng.normal(size=(100, 50)), rng.random((100, 50))
    x = {
        "often": np.where(draw < 0.6, -999, x),
        "one class": np.where((draw < 0.05) & (codes[:, None] == 1), 4095, x),
        "pulses": np.where(np.arange(50) % 25 == 0, 40, x),
        "glitches": np.where(draw < 0.01, 1e6 * (1 + draw), x),
        "second level": np.where(draw < 0.2, 1000 + x, x),
    }[kind]
    values, found = without_outliers(x, codes)
    assert found.tolist() == fills
    assert values.std() == pytest.approx(spread, rel=0.1)


def test_a_channel_that_was_empty_in_training_is_not_used(name, small, ragged_toy):
    train, test = ragged_toy
    x, quiet = train.x.copy(), test.x.copy()
    x[:, 1] = quiet[:, 1] = np.nan
    x[0, 0, -1] = 2
    clf = jetsc.fit(small[name], x, train.y)
    np.testing.assert_array_equal(clf.prefix_proba(test.x), clf.prefix_proba(quiet))
    assert not clf.decide(test.x).unfamiliar.any()


def broken(x):
    """The second channel dead, stuck, and in larger and smaller units; the first, offset."""
    x = x[:5].copy()
    x[0, 1], x[1, 1] = np.nan, 100
    x[2, 1] *= 1.8
    x[3, 1] = 100 + (x[3, 1] - 100) / 1000
    x[4, 0] += 50
    return x


def test_a_broken_series_is_named_in_every_output_and_waits(name, fitted, ragged_toy):
    clf = dataclasses.replace(fitted(name, ragged=True), channel_names=("flow", "heat"))
    x, y = broken(ragged_toy[1].x), ragged_toy[1].y[:5]
    decisions = clf.decide(x)
    far = "is far outside its training range"
    wanted = [
        "heat has no readings",
        "heat is stuck",
        f"heat {far}",
        "heat is stuck",
        f"flow {far}",
    ]
    assert decisions.reason.tolist() == wanted
    assert decisions.unfamiliar.all()
    assert decisions.forced.all()
    assert jetsc.evaluate(clf, x, y).reason.tolist() == wanted
    live = clf.streams()
    early = live.push_array(range(5), x[..., :19])
    assert early.unfamiliar.all()
    assert not early.decided.any()
    live.push_array(range(5), x[..., 19:])
    ended = live.close_all().values()
    assert [(u.reason, u.time) for u in ended] == list(zip(wanted, decisions.time, strict=True))


def test_the_pure_function_and_explanations_know_it_too(fitted, ragged_toy):
    clf, x = fitted("sinn", ragged=True), broken(ragged_toy[1].x)
    assert (jax.jit(clf.as_decider())(x).doubt > 0).all()
    assert jetsc.explain(clf, x[1]).reason == "channel 1 is stuck"


def test_a_fault_after_the_decision_does_not_change_it(fitted, ragged_toy):
    clf, x = fitted("sinn", ragged=True), ragged_toy[1].x.copy()
    x[..., 15] = 1e4
    assert not clf.decide(x, jetsc.FixedTime(5)).unfamiliar.any()
    assert clf.decide(x, jetsc.FixedTime(18)).unfamiliar.all()


@pytest.mark.parametrize("missing", [0, 0.9], ids=["dense", "sparse"])
def test_ordinary_series_are_familiar(missing, small):
    def draw(cases, seed):
        data = toy_series(cases, seed)
        data.x[:, 1][np.random.default_rng(seed).random(data.x[:, 1].shape) < missing] = np.nan
        return data

    train = draw(45, 0)
    clf = jetsc.fit(small["rocket"], train.x, train.y)
    assert clf.decide(draw(500, 1).x, jetsc.FixedTime(fraction=1)).unfamiliar.mean() < 0.01


def test_a_trip_to_zero_and_a_glitch_on_an_offset_are_no_fills(small):
    x, y = 230 + np.random.default_rng(0).normal(size=(6, 40)), np.arange(6) % 2
    x[1::2, 20:] = 0
    assert (jetsc.fit(small["rocket"], x, y).predict(x) == y).all()
    x = 1e6 + 1e-4 * np.random.default_rng(0).normal(size=(6, 40))
    x[:2, 5] = 1e6 + 0.03
    assert not jetsc.fit(small["rocket"], x, y).scaler.fills.size


def test_one_broken_training_series_does_not_hide_later_ones(small, ragged_toy):
    train, test = ragged_toy
    x = train.x.copy()
    x[1, 1], x[2, 1] = np.nan, 100
    clf = jetsc.fit(small["rocket"], x, train.y)
    assert clf.decide(broken(test.x)).unfamiliar.all()


def test_a_dead_sensor_is_caught_though_the_first_sample_tells_the_class(small):
    y = np.arange(100) % 2
    x = np.random.default_rng(0).normal(size=(100, 40)) + 9 * y[:, None]
    assert jetsc.fit(small["rocket"], x, y).decide(np.zeros((1, 40))).unfamiliar.all()


def test_a_signal_ten_times_fainter_is_unfamiliar(fitted, toy):
    clf, x = fitted("rocket"), toy[1].x
    whole = clf.decide(x / 10, jetsc.FixedTime(fraction=1))
    assert set(whole.reason) == {"channel 0 is far fainter than in training"}
    assert clf.decide(x / 10).unfamiliar.all()
    assert not clf.decide(0.7 * x, jetsc.FixedTime(fraction=1)).unfamiliar.any()


def doubts_of(train, test):
    scaler = Scaler.fit(train, np.arange(len(train)) % 2, "global")
    familiar = TrainingLimits.fit(scaler.read(train.transpose(2, 0, 1)), "global")
    return Preprocessor(scaler, familiar).take(test, on_host=True).fault_codes


@pytest.mark.parametrize("kind", ["rare events", "own gains"])
def test_ordinary_series_with_many_channels_are_seldom_in_doubt(kind):
    rng, shape = np.random.default_rng(0), (104, 60, 100)
    x = rng.normal(size=shape) * np.exp(rng.normal(0, 0.5, (*shape[:2], 1)))
    x = rng.poisson(0.1, shape).astype(float) if kind == "rare events" else x
    assert (doubts_of(x[:40], x[40:]) != 0).mean() < 0.04


@pytest.mark.parametrize("value", [3, np.nan])
def test_an_idle_channel_is_familiar_in_a_series_longer_than_most(value):
    x = np.random.default_rng(0).normal(size=(60, 2, 70))
    x[:, 1], x[1:, :, 20:] = value, np.nan
    assert (doubts_of(x, x[:1]) <= 0).all()


def test_a_faint_burst_does_not_pass_for_the_quiet_before_an_ordinary_one():
    burst = 7
    x = np.random.default_rng(0).normal(size=(60, 1, burst + 40))
    x[..., burst:] *= 10
    assert (doubts_of(x[:40], x[40:] / 10)[:, burst:] != 0).mean() > 0.99
    assert (doubts_of(x[:40], x[40:]) != 0).mean() < 0.01


def test_the_least_travel_is_that_of_the_faintest_series_after_as_many_changes():
    rng = np.random.default_rng(0)
    x = np.where(rng.random((12, 2, 30)) < 0.1, np.nan, rng.normal(size=(12, 2, 30)))
    scaler = Scaler.fit(x, np.arange(12) % 2, "global")
    familiar = TrainingLimits.fit(scaler.read(x.transpose(2, 0, 1)), "global")
    for counts in [1, 7], [16, 3]:
        faintest = [
            min(np.abs(np.diff(own[~np.isnan(own)]))[:count].sum() for own in x[:, channel])
            for channel, count in enumerate(counts)
        ]
        found = familiar._floors_at(np.array([counts]))[0, 0]
        np.testing.assert_allclose(1.5 * found * scaler.scale, faintest, rtol=1e-4)
