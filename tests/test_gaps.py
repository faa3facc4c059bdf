"""Series and recordings that lose readings."""

import itertools
from dataclasses import replace

import jax
import numpy as np
import pytest

import jetsc
from jetsc.monitoring.sensors import SensorCheck
from jetsc.training.familiarity import TrainingLimits
from jetsc.training.preprocessor import Preprocessor
from jetsc.training.scaling import Scaler

LENGTH, WINDOW = 100, 16
LOSSY = "channel 0 has lost more readings than in training"


def bursts(cases, seed):
    """Noise. One class has a burst at samples 15 to 24, and shows it again at the end."""
    x, y = np.random.default_rng(seed).normal(size=(cases, LENGTH)), np.arange(cases) % 2
    x[y == 1, 15:25] += 3
    x[y == 1, 70:] += 6
    return x, y


def without(x, start, stop):
    x = x.copy()
    x[..., start:stop] = np.nan
    return x


def scattered(x, share):
    return np.where(np.random.default_rng(7).random(x.shape) < share, np.nan, x)


def unlimited(fitted):
    endless = np.full_like(fitted.familiar.usual_loss, np.inf)
    return replace(fitted, familiar=fitted.familiar._replace(usual_loss=endless))


@pytest.fixture(scope="module")
def clf(small):
    return jetsc.fit(small["rocket"], *bursts(60, 0))


def test_a_series_that_lost_its_evidence_waits_and_is_marked(clf):
    x, y = bursts(60, 1)
    x = without(x, 10, 30)
    trusting, result = (jetsc.evaluate(own, x, y) for own in (unlimited(clf), clf))
    assert trusting.accuracy < 0.7
    assert result.accuracy > 0.9
    assert set(result.reason) == {LOSSY}
    assert result.forced.all()


def test_scattered_losses_padding_and_a_gap_after_the_decision_cost_no_earliness(clf):
    x, _ = bursts(60, 1)
    whole = clf.decide(x)
    assert whole.time.max() < 50
    np.testing.assert_array_equal(clf.decide(without(x, 50, 70)).time, whole.time)
    assert clf.decide(scattered(x, 0.05)).time.mean() < whole.time.mean() + 3
    for kept in scattered(x, 0.05), without(x, 50, LENGTH):
        assert not clf.decide(kept, jetsc.FixedTime(fraction=1)).unfamiliar.any()


def test_gaps_like_those_in_training_cost_no_earliness_but_longer_ones_do(small):
    (x, y), (new, truth) = bursts(60, 0), bursts(60, 1)
    x[::3, :12] = np.nan
    clf = jetsc.fit(small["rocket"], x, y)
    result = jetsc.evaluate(clf, without(new, 1, 13), truth)
    assert not result.unfamiliar.any()
    assert result.earliness < 0.4
    assert result.accuracy > 0.9
    assert clf.decide(without(new, 1, 30)).unfamiliar.all()


def test_batches_the_pure_function_and_restarted_streams_agree(clf, tmp_path):
    x = bursts(6, 1)[0]
    x[0, 10:30] = x[1, :8] = x[2, 3:6] = x[2, 8:12] = x[3, 3:6] = x[4, 5:] = np.nan
    wanted, pure = clf.decide(x), jax.jit(clf.as_decider())(x)
    assert wanted.reason.tolist() == 3 * [LOSSY] + 3 * [""]
    assert (pure.time.tolist(), clf.reasons(np.asarray(pure.doubt)).tolist()) == (
        wanted.time.tolist(),
        wanted.reason.tolist(),
    )
    live = clf.streams()
    live.push_array(range(6), x[:, None, :10])  # Some are in a gap.
    live.save(tmp_path / "state.npz")
    live = clf.streams().restore(tmp_path / "state.npz")
    live.push_array(range(6), x[:, None, 10:])
    ended = [(update.reason, update.time) for update in live.close_all().values()]
    assert ended == list(zip(wanted.reason, wanted.time, strict=True))


def slow_loss(series):
    """Each channel's samples in gaps that a reading has ended, less one for each gap."""
    lost = []
    for channel in np.isnan(series):
        runs = [(missing, len(list(run))) for missing, run in itertools.groupby(channel)]
        lost.append(sum(length - 1 for missing, length in runs[:-1] if missing))
    return np.array(lost)


def test_the_mark_agrees_with_a_slow_oracle():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(70, 2, LENGTH))
    x[:, 1] = scattered(x[:, 1], 0.3)
    train, test = x[:40], x[40:]
    test = np.where(rng.random((30, 1, LENGTH)) < rng.uniform(0, 0.4, (30, 1, 1)), np.nan, test)
    scaler = Scaler.fit(train, np.arange(40) % 2, "running")
    fitted = TrainingLimits.fit(scaler.read(train.transpose(2, 0, 1)), "running")
    usual = 1.25 * np.quantile([slow_loss(own) for own in train], 0.95, axis=0)
    np.testing.assert_allclose(fitted.usual_loss, usual, rtol=0.1)

    alone = TrainingLimits.anything(2)._replace(
        usual_loss=fitted.usual_loss, harmless_loss=fitted.harmless_loss
    )
    marked = Preprocessor(scaler, alone).take(test, on_host=True).fault_codes > 0
    lost = np.array([[slow_loss(own[:, : t + 1]) for t in range(LENGTH)] for own in test])
    np.testing.assert_array_equal(marked, np.maximum(lost - fitted.usual_loss, 0).mean(-1) > 3)
    assert 0.2 < marked[:, -1].mean() < 0.8


def health_of(train, recording):
    check = SensorCheck.fit(train, np.arange(len(train)) % 2, WINDOW)
    readings = check.scaler.read(recording.T[:, None])
    return jax.tree.map(np.ravel, jax.lax.scan(check.step, check.start(1), readings)[1][1])


def test_a_monitors_loss_fades_and_is_judged_against_its_training():
    *train, new = np.random.default_rng(0).normal(size=(21, 2, 8 * WINDOW))
    new[0, 20:24] = np.nan
    weights = (1 - 1 / WINDOW) ** np.arange(len(new.T)) / WINDOW
    wanted = np.convolve(np.isnan(new).mean(axis=0), weights)[: len(weights)]
    np.testing.assert_allclose(health_of(np.array(train), new).loss, wanted, atol=1e-6)
    assert health_of(scattered(np.array(train), 0.3), scattered(new, 0.3)).loss.mean() < 0.01


def test_a_switchs_gaps_count_but_its_death_does_not_slow_alarms_for_ever():
    x = np.random.default_rng(0).normal(size=(21, 2, 8 * WINDOW))
    x[:, 1] = np.arange(21)[:, None] % 2
    x[-1, :, 10:26] = x[-1, 1, 40:] = np.nan
    loss = health_of(x[:-1], x[-1]).loss
    assert loss[26] == pytest.approx((1 - (1 - 1 / WINDOW) ** 16) * (1 - 1 / WINDOW))
    assert loss[-1] < 0.01


def test_a_channel_that_loses_most_readings_in_brief_gaps_is_reported():
    *train, new = np.random.default_rng(0).normal(size=(21, 2, 8 * WINDOW))
    assert not health_of(np.array(train), scattered(new, 0.2)).fault.any()
    new[1, np.arange(len(new.T)) % 4 > 0] = np.nan
    assert health_of(np.array(train), new).fault[-1] == 2  # The second channel has no readings.
