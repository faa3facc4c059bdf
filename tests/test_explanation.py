"""`explain` on series with a planted event, and against a plain occlusion loop."""

import numpy as np
import pytest

import jetsc

WHOLE = jetsc.FixedTime(fraction=1.0)
EVENT = slice(18, 24)


def planted(cases, seed):
    """Noise with a spike up, a spike down or nothing at EVENT, in the first of two channels."""
    rng = np.random.default_rng(seed)
    codes = np.arange(cases) % 3
    x = rng.normal(0, 0.3, (cases, 2, 40))
    x[:, 0, EVENT] += np.array([3, -3, 0])[codes, None]
    return x, np.array(["up", "down", "quiet"])[codes]


@pytest.fixture(scope="module")
def spiked(small):
    return jetsc.fit(small["sinn"], *planted(45, 0))


def overlap(segment):
    """Intersection over union with the planted event."""
    found, true = set(range(segment.start, segment.stop)), set(range(EVENT.start, EVENT.stop))
    return len(found & true) / len(found | true)


def test_finds_the_planted_segment(name, small):
    (train, labels), (x, y) = planted(45, 0), planted(9, 1)
    clf = jetsc.fit(small[name], train[:, 0], labels)
    for series, label in zip(x[y != "quiet", 0], y[y != "quiet"], strict=True):
        why = jetsc.explain(clf, series, WHOLE)
        assert why.label == label
        assert overlap(why.stretches[0]) >= 0.5
        assert EVENT.start <= why.importance.argmax() < EVENT.stop


def test_finds_the_channel(spiked):
    x, _ = planted(3, 1)
    deciding, idle = jetsc.explain(spiked, x[0], WHOLE).channel_importance
    assert deciding > 3 * abs(idle)


def test_a_background_finds_an_event_that_is_absent(spiked):
    x, y = planted(12, 1)
    for series in x[y == "quiet"]:
        why = jetsc.explain(spiked, series, WHOLE, background=planted(45, 0)[0])
        assert why.label == "quiet"
        assert overlap(why.stretches[0]) >= 0.5


def test_importance_equals_hiding_one_window_at_a_time(fitted, toy):
    clf, (train, test) = fitted("sinn"), toy
    series, donor, time = test.x[0], train.x[2], 21
    why = jetsc.explain(clf, series, jetsc.FixedTime(time), background=[donor])

    def log_odds(values):
        proba = clf.predict_proba([values[:time]])[0].astype(float)
        return np.log(proba[clf.classes == why.label][0] / proba[clf.classes != why.label].sum())

    expected = np.zeros(len(series))
    for width, hop in [(2, 1), (3, 2), (6, 3)]:
        effects = [[] for _ in range(time)]
        for start in {*range(0, time - width, hop), time - width}:
            hidden = series.copy()
            hidden[start : start + width] = donor[start : start + width]
            effect = (log_odds(series) - log_odds(hidden)) / width
            for sample in range(start, start + width):
                effects[sample].append(effect)
        expected[:time] += np.array([np.mean(covering) for covering in effects]) / 3
    assert expected.max() > 0.05
    np.testing.assert_allclose(why.importance, expected, atol=1e-4)


def test_explains_the_default_decision_from_the_past_alone(name, fitted, toy):
    clf, x = fitted(name), toy[1].x[:3]
    for series, *decision in zip(x, *clf.decide(x), strict=True):
        why = jetsc.explain(clf, series)
        assert [getattr(why, field) for field in jetsc.Decisions._fields] == pytest.approx(decision)
        assert not why.importance[why.time :].any()
        fractions = [segment.share for segment in why.stretches]
        assert fractions == sorted(fractions, reverse=True)
        assert sum(fractions) <= 1 + 1e-9
        other_future = np.where(np.arange(len(series)) < why.time, series, 1e6)
        np.testing.assert_array_equal(jetsc.explain(clf, other_future).importance, why.importance)


def test_gaps_have_no_importance_and_padding_is_dropped(spiked):
    series = planted(3, 1)[0][0]
    series[:, [0, 20]] = series[1, :30] = series[:, 35:] = np.nan
    given = series.copy()
    why = jetsc.explain(spiked, series, WHOLE)
    assert (why.time, why.forced, why.importance.shape) == (35, True, (35,))
    assert why.importance[[0, 20]].tolist() == [0, 0]
    assert np.isfinite(why.importance).all()
    assert EVENT.start <= why.importance.argmax() < EVENT.stop
    np.testing.assert_array_equal(series, given)


def test_running_normalisation_ignores_offset_and_gain(small, toy):
    train, test = toy
    clf = jetsc.fit(small["rocket"], train.x, train.y, normalise="running")
    plain, moved = (jetsc.explain(clf, x, WHOLE) for x in (test.x[0], 500 + 8 * test.x[0]))
    assert plain.stretches
    np.testing.assert_allclose(moved.importance, plain.importance, atol=1e-2)


def test_a_decision_at_the_first_sample_and_a_series_past_the_horizon(fitted, toy):
    clf, series = fitted("sinn"), toy[1].x[0]
    assert jetsc.explain(clf, series, jetsc.FixedTime(1)).time == 1
    long = jetsc.explain(clf, np.tile(series, 2), WHOLE)
    assert (long.time, len(long.importance)) == (40, 80)


def test_mistakes_are_named(fitted, toy, spiked):
    clf, x = fitted("sinn"), toy[1].x
    with pytest.raises(ValueError, match=r"one series of shape \(time,\)"):
        jetsc.explain(clf, x)
    with pytest.raises(ValueError, match=r"one series of shape \(2, time\)"):
        jetsc.explain(spiked, np.zeros((40, 2)))
    with pytest.raises(ValueError, match="no samples"):
        jetsc.explain(clf, np.full(40, np.nan))
    with pytest.raises(ValueError, match="another class"):
        jetsc.explain(clf, x[0], WHOLE, background=x[:1])
