"""Monitors: the model against slow oracles, and what a user sees of one."""

import json
import logging
import re
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from conftest import fingerprint
from sklearn.metrics import average_precision_score, f1_score
from sklearn.model_selection import KFold

import jetsc
from jetsc.datasets.demo import make_demo_recordings, pump_signal
from jetsc.monitoring import Segments, training
from jetsc.monitoring.budget import default_budget
from jetsc.monitoring.splits import divide, recording_fingerprints
from jetsc.monitoring.step import LAP
from jetsc.reporting.monitors import monitor_caveats

GUIDE = Path(__file__).parents[1] / "docs" / "monitors.md"
QUIET = slice(0, 390)  # No demo pump has a fault so soon.


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    """The names that the guide's example leaves, and the folder that it ran in."""
    section = GUIDE.read_text(encoding="utf-8").split("## Example")[1].split("\n## ")[0]
    names, folder = {}, tmp_path_factory.mktemp("tutorial")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for code in re.findall(r"```python\n(.*?)```", section, re.DOTALL):
            exec(code, names)
    return names | {"folder": folder}


@pytest.fixture(scope="module")
def mon(tutorial):
    return replace(tutorial["mon"], channel_names=tutorial["test"].channels)


@pytest.fixture(scope="module")
def pumps():
    return make_demo_recordings()[1]


def same(notices, others):
    """Confidences may differ by rounding."""
    return [n._replace(confidence=0) for n in notices] == [n._replace(confidence=0) for n in others]


def test_the_tutorial_finds_the_faults_within_its_budget(tutorial, pumps):
    result, mon = tutorial["result"], tutorial["mon"]
    assert (mon.normal, mon.expected().supported) == ("normal", True)
    assert result.found >= 0.85 * result.events == 0.85 * 16
    assert result.rate <= 2 * mon.budget.false_alarms
    assert result.repeats <= 1
    assert result.delay < mon.window
    assert {p.name for p in tutorial["folder"].glob("*.png")} == {"delay.png", "pump.png"}

    truth = np.concatenate(pumps.y).astype(str)
    answers = mon.classes[np.concatenate([mon.proba(x) for x in pumps.x]).argmax(axis=1)]
    assert result.accuracy == pytest.approx(np.mean(answers == truth))
    assert result.f1 == pytest.approx(f1_score(truth, answers, average=None))
    assert result.class_events.tolist() == [8, 8, 0]
    scores = np.concatenate([mon.score(x) for x in pumps.x])
    assert result.average_precision == pytest.approx(
        average_precision_score(truth != "normal", scores)
    )


def test_streams_give_the_batchs_answers_through_gaps_faults_and_a_restart(mon, pumps, tmp_path):
    x = np.stack([own[:, 300:1000] for own in pumps.x[:2]])
    x[np.random.default_rng(0).random(x.shape) < 0.05] = np.nan
    x[0, :, :3] = x[0, :, 200:270] = np.nan
    x[1, 1, 30:130], x[1, 2, 600:640] = 2.3, 50 + x[1, 2, 600:640]
    live, probas, notices = mon.streams(), [], {0: [], 1: []}
    for time in range(400):
        updates = live.push_array([0, 1], x[..., time])
        probas.append(updates.proba)
        for stream, found in updates.notices.items():
            notices[stream] += found
    live.save(tmp_path / "state.npz")
    mon.save(tmp_path / "model")
    loaded = jetsc.load(tmp_path / "model")
    assert fingerprint(loaded) == fingerprint(mon)
    live = loaded.streams().restore(tmp_path / "state.npz")
    for stream, update in live.push(dict(enumerate(x[..., 400:]))).items():
        batch = mon.proba(x[stream])
        np.testing.assert_allclose(np.stack(probas)[:, stream], batch[:400], atol=1e-4)
        np.testing.assert_allclose(update.proba, batch[-1], atol=1e-4)
        assert update.time == 700
        assert same([*notices[stream], *update.notices], mon.notices(x[stream]))
        assert {"alarm", "broken", "recovered"} <= {n.kind for n in mon.notices(x[stream])}
    np.testing.assert_allclose(mon.proba(x[0])[:3], [mon.priors] * 3)
    other = replace(mon, calibration=mon.calibration._replace(inverse_temperature=np.float32([2])))
    with pytest.raises(ValueError, match="another model"):
        other.streams().restore(tmp_path / "state.npz")


def test_a_bad_sample_spoils_no_other_stream_and_a_closed_id_starts_anew(mon, pumps):
    live, sample = mon.streams(), pumps.x[0][:, 0]
    first = live.push({"a": sample, "b": [1, np.inf, 1]})
    assert (first["a"].time, first["b"].time) == (1, 0)
    assert "infinite" in first["b"].error
    live.push({"a": pumps.x[0][:, 1:9]})
    assert live.close("a").time == 9
    again = live.push({"a": dict(zip(mon.channel_names, sample, strict=True))})["a"]
    np.testing.assert_array_equal(again.proba, first["a"].proba)


def test_an_answer_depends_on_no_later_sample(mon, pumps):
    np.testing.assert_allclose(
        mon.proba(pumps.x[0][:, :601]), mon.proba(pumps.x[0])[:601], atol=1e-6
    )


def test_a_long_signal_does_not_drift_and_no_counter_overflows(mon, pumps, tmp_path):
    lap = pumps.x[0][:, :2048]  # Whole blocks, so that the baseline freezes at the same samples.
    laps = mon.proba(np.tile(lap, 40)).reshape(40, 2048, -1)
    np.testing.assert_allclose(laps[-1], laps[9], atol=1e-4)

    live, path = mon.streams(), tmp_path / "state.npz"
    live.push({"old": lap[:, :5]})
    live.save(path)
    arrays = dict(np.load(path))
    arrays["status.seen"][:], arrays["status.laps"][:] = LAP - 1, 4
    arrays["preprocessor.spells"][:, 0] = 2**30
    np.savez(path, **arrays)
    live = mon.streams().restore(path)
    update = live.push({"old": np.full((3, 3), np.nan)})["old"]
    assert (update.time, update.reason) == (5 * LAP + 2, "no channel has readings")
    live.save(path)
    assert np.load(path)["preprocessor.spells"].max() <= 2**30 + 1
    assert json.loads(arrays["header"].tobytes())["format_version"] == 3


@pytest.mark.parametrize(
    ("channels", "value", "reason"),
    [
        (0, 31.0, "flow is stuck"),
        (0, 0.0, "flow is (stuck|far outside its training range)"),
        (1, np.nan, "pressure has no readings"),
        (slice(None), np.nan, "no channel has readings"),
        (slice(None), [[31.0], [2.3], [0.1]], "no channel is changing"),
    ],
)
def test_a_broken_sensor_is_reported_as_that_and_recovers(mon, pumps, channels, value, reason):
    whole = pumps.x[1]
    x = np.concatenate([whole[:, :100], whole[:, QUIET], whole[:, 100:]], axis=1)
    x[channels, 100:490] = value
    alarms, plain = mon.alarms(x), mon.alarms(whole)
    assert all(re.fullmatch(reason, words) for words in alarms.broken.reason)
    assert 100 < alarms.broken.time[0] < 100 + mon.window
    assert 490 < alarms.broken.stop[-1] <= 492 + mon.window
    assert alarms.label.tolist() == plain.label.tolist()
    assert len(plain.broken.time) == 0


def test_a_sensor_that_is_mostly_missing_in_short_spells_is_reported(mon, pumps):
    x, times = pumps.x[1].copy(), np.arange(pumps.x[1].shape[1])
    x[1, times % 200 < 8] = np.nan
    assert len(mon.alarms(x).broken.time) == 0
    x[1, (times % 20 > 0) & (times < 350)] = np.nan
    broken = mon.alarms(x).broken
    assert broken.reason.tolist() == ["pressure has no readings"]
    assert broken.time[0] < 2 * mon.window < 350 - 20 < broken.stop[0] <= 352 + mon.window


def test_lost_readings_raise_few_false_alarms(mon, pumps):
    x, y = np.tile(pumps.x, (4, 1, 1)), 4 * list(pumps.y)
    x[np.random.default_rng(0).random(x.shape) < 0.3] = np.nan
    trusting = replace(mon, familiar=mon.familiar._replace(usual_loss=np.ones(3, np.float32)))
    before, after = (jetsc.evaluate_monitor(own, list(x), y) for own in (trusting, mon))
    assert after.false_alarms < 0.7 * before.false_alarms
    assert after.found >= 0.9 * before.found


@pytest.mark.parametrize("size", [3, 30, 1e4])
def test_a_fault_far_beyond_any_in_training_raises_an_alarm(mon, pumps, size):
    hum, blocked = pumps.x[1][:, QUIET].copy(), pumps.x[1][:, QUIET].copy()
    hum[2, 250:] += size * np.sin(np.arange(140) * 1.2)
    blocked[:2, 250:] += size * np.array([[-1.2], [0.12]])
    for x in (hum, blocked):
        alarms = mon.alarms(x)
        assert 250 < alarms.time[0] < 250 + mon.window
        assert size < 30 or "far outside" in alarms.reason[0]


@pytest.mark.parametrize(("rarest", "suggested"), [(0, 0), (1, 102)])
def test_a_usual_name_for_rest_is_suggested_before_the_commonest_label(caplog, rarest, suggested):
    y = np.repeat([rarest, 102, 2, 102] * 3, [20, 80, 30, 80] * 3)
    x = np.random.default_rng(0).normal(size=(2, 1, len(y))) + y % 7
    assert jetsc.fit_monitor(list(x), [y] * 2, window=16).normal is None
    assert f"If {suggested} should not" in caplog.text


def shifted_pump(length, start, stop, size):
    """Blocked from `start` to `stop`; or with a negative `size`, running more freely."""
    noise = np.random.default_rng(0).normal(size=(3, length))
    x = np.array([[31], [2.3], [1]]) + np.array([[0.5], [0.05], [0.16]]) * noise
    x[:2, start:stop] += size * np.array([[-1.2], [0.12]])
    return x


@pytest.mark.parametrize("lost", [np.s_[:0], np.s_[7::8], np.s_[300:1775]], ids=str)
def test_a_fault_that_lasts_for_hours_has_one_alarm_which_ends_with_it(mon, lost):
    start, stop = 2000, 2000 + 200 * mon.window
    x = shifted_pump(stop + 500, start, stop, 1)
    x[:, lost] = np.nan
    alarm, over = notices = [notice for notice in mon.notices(x) if notice.label]
    assert (alarm.label, over.kind) == ("blockage", "over")
    assert start < alarm.time < start + 2 * mon.window
    assert stop < over.time < stop + 3 * mon.window

    stepper = mon.as_stepper()
    status = jax.lax.scan(stepper.step, stepper.start(1), x.T[:, None])[1]
    np.testing.assert_allclose(status.proba[:, 0], mon.proba(x), atol=1e-4)
    np.testing.assert_allclose(status.score[:, 0], mon.score(x), rtol=1e-3, atol=1e-2)
    assert np.flatnonzero(np.diff(status.active[:, 0])).tolist() == [n.time - 2 for n in notices]


@pytest.mark.parametrize("fault", ["blockage", "bearing"])
def test_a_fault_keeps_its_alarm_for_a_hundred_windows_but_not_without_freezing(mon, fault):
    rng, sizes = np.random.default_rng(0), {"blockage": np.zeros(6500), "bearing": np.zeros(6500)}
    sizes[fault][1200:6000] = 0.9
    pumps = [pump_signal(rng, **sizes) for _ in range(8)]
    parameters = {k: v for k, v in mon.variables["params"].items() if k != "normal"}

    def kept(monitor):
        found = ([n[:2] for n in monitor.notices(x) if 1200 < n.time < 6000] for x in pumps)
        return sum(notices == [("alarm", fault)] for notices in found)

    assert kept(mon) >= 7
    if fault == "blockage":  # A bearing's hum is no level, so a baseline cannot absorb it.
        assert kept(replace(mon, variables={"params": parameters})) <= 4


def geared_machine(rng, kinds, leak=110):
    """A change of gear moves one channel for good. A leak lowers the other while it lasts."""
    speed, labels = [np.full(400, rng.normal(0, 4))], ["normal"] * 400
    for kind in kinds:
        change = {"up": 5, "down": -5, "leak": 0}[kind]
        length, pause = leak if kind == "leak" else rng.integers(80, 140), rng.integers(300, 600)
        speed.append(speed[-1][-1] + change * np.minimum(np.arange(length + pause) / length, 1))
        labels += [kind] * length + ["normal"] * pause
    x = np.stack([np.concatenate(speed), rng.normal(0, 4) - 2.5 * np.equal(labels, "leak")])
    return x + rng.normal(size=x.shape), np.array(labels)


def fit_to_geared_machines(rng):
    x, y = zip(*(geared_machine(rng, ["up", "leak", "down"] * 2) for _ in range(4)), strict=True)
    stop = np.flatnonzero(y[0] == "down")[-1]  # One log ends in a change of gear.
    return jetsc.fit_monitor([x[0][:, :stop], *x[1:]], [y[0][:stop], *y[1:]])


def test_a_long_fault_keeps_its_alarm_on_a_machine_that_also_changes_gear():
    rng = np.random.default_rng(0)
    mon = fit_to_geared_machines(rng)
    leaks = [n for n in mon.notices(geared_machine(rng, ["leak"], 3000)[0]) if n.label == "leak"]
    assert [n.kind for n in leaks] == ["alarm", "over"]
    assert leaks[0].time < 400 + mon.window < 3400 < leaks[1].time < 3400 + 2 * mon.window


def test_an_early_event_does_not_become_the_level_of_rest(mon):
    x = shifted_pump(6000, 3000, 6000, 0.8)
    x[:2, 100:330] += 1.4 * np.array([[-1.2], [0.12]])
    assert [(n.kind, n.label) for n in mon.notices(x) if n.time > 3000] == [("alarm", "blockage")]


def test_an_alarm_names_the_channels_that_drove_it_and_explain_agrees(mon, pumps):
    named = {"bearing": [], "blockage": []}
    for x in pumps.x:
        alarms, why = mon.alarms(x), jetsc.explain(mon, x)
        np.testing.assert_allclose(why.channel_importance.sum(axis=1), 1)
        for notice, stop, shares in zip(
            why.notices, why.stops, why.channel_importance, strict=True
        ):
            if notice.label and stop - notice.time > 100:
                named[notice.label].append(mon.channel_names[shares.argmax()])
                row = alarms.time.tolist().index(notice.time)
                assert (alarms.stop[row], alarms.channels[row]) == (stop, notice.channels)
    assert named["bearing"].count("vibration") > 2 / 3 * len(named["bearing"])
    assert set() < set(named["blockage"]) <= {"flow", "pressure"}


@pytest.mark.parametrize("value", [np.nan, 2.3])
def test_one_dead_or_stuck_channel_does_not_blind_the_others(mon, pumps, value):
    x = np.array(pumps.x)
    x[:, 1, 100:] = value
    whole, broken = (jetsc.evaluate_monitor(mon, list(own), pumps.y) for own in (pumps.x, x))
    assert broken.broken_samples > 0.9 * x[:, 1].size
    assert broken.found >= whole.found - 2
    assert broken.rate <= 2 * mon.budget.false_alarms


def test_a_fault_of_a_new_kind_is_an_anomaly_on_its_channel(mon):
    x = shifted_pump(2500, 0, 0, 0)
    x[1, 1000:1600] += np.random.default_rng(1).normal(0, 0.25, 600)
    anomaly, *_, over = mon.notices(x)
    assert (anomaly.kind, anomaly.label, anomaly.channels) == ("anomaly", None, ("pressure",))
    assert 1000 < anomaly.time < 1000 + 3 * mon.window < 1600 < over.time < 1600 + 4 * mon.window
    result = jetsc.evaluate_monitor(
        mon, [x], [np.repeat(["normal", "hiss", "normal"], [1000, 600, 900])]
    )
    assert (result.found, result.detected, result.false_alarms) == (0, 1, 0)


def test_an_operator_can_acknowledge_an_alarm_or_accept_a_new_working_point(mon, tmp_path):
    x, live = shifted_pump(6000, 1000, 6000, 1.5), mon.streams()
    x[:2, 5000:] += np.array([[-1.2], [0.12]])
    assert live.push({"a": x[:, :500], "b": x[:, :1500]})["b"].active == "blockage"
    assert not live.acknowledge("a").acknowledged
    (notice,) = live.acknowledge("b").notices
    assert notice[:3] == ("acknowledged", "blockage", 1500)
    live.save(tmp_path / "state")
    live = mon.streams().restore(tmp_path / "state")
    update = live.push({"b": x[:, 1500:2000]})["b"]
    assert (update.active, update.acknowledged, update.notices) == ("blockage", True, ())
    update = live.accept("b")
    assert (update.active, update.acknowledged, update.notices[0].kind) == (None, False, "over")
    (alarm,) = live.push({"b": x[:, 2000:]})["b"].notices
    assert alarm.label == "blockage"
    assert 5000 < alarm.time < 5000 + 2 * mon.window


def test_caveats_name_unknown_labels_and_reused_recordings(mon, tutorial):
    train = tutorial["train"]
    x, y = train.x[:1], [np.where(train.y[0] == "bearing", "jam", train.y[0])]
    said = " ".join(monitor_caveats(mon, x, y, None, jetsc.evaluate_monitor(mon, x, y)))
    assert "can detect but not name them: 'jam'." in said
    assert "1 recordings are in the training set" in said


def test_one_glitch_is_no_event(mon, pumps):
    x = pumps.x[1].copy()
    x[0, 200] = -1e6
    assert mon.alarms(x).label.tolist() == mon.alarms(pumps.x[1]).label.tolist()
    assert mon.alarms(x).broken.time.tolist() == [201]


def test_the_budget_changes_with_no_retraining_and_says_when_it_is_unsupported(mon, caplog):
    outlooks = [mon.expected(jetsc.Budget(count, "hour")) for count in (0.01, 1, 2, 4)]
    levels = [outlook.level for outlook in outlooks]
    assert levels == sorted(levels, reverse=True)
    assert levels[0] > levels[-1]
    assert [outlook.supported for outlook in outlooks] == [False, True, True, True]
    assert mon.expected(jetsc.Budget(4, 3600))[1:] == outlooks[3][1:]
    with caplog.at_level(logging.WARNING, "jetsc"):
        assert mon.with_budget(jetsc.Budget(1, "week")).variables is mon.variables
    assert "too little quiet data" in caplog.text
    with pytest.raises(ValueError, match="sample_seconds"):
        replace(mon, sample_seconds=None).with_budget(jetsc.Budget(1, "hour"))


@pytest.mark.parametrize(
    ("seconds", "budget"),
    [(None, (1, 1150)), (0.02, (2.7, "minute")), (30, (2.6, "day")), (3600, (0.15, "week"))],
)
def test_the_default_budget_is_put_in_time_if_it_can_be(mon, seconds, budget):
    assert default_budget(mon.held_out, 23, seconds) == jetsc.Budget(*budget)


def two_tones(seconds):
    labels = np.where(np.arange(seconds) // 100 % 2, "fast", "slow")
    phase = np.cumsum(np.where(labels == "fast", 1.3, 0.5))
    return np.sin(phase) + np.random.default_rng(0).normal(0, 0.2, seconds), labels


def test_one_recording_with_no_resting_label_and_more_samples_than_rows(monkeypatch, caplog):
    x, y = two_tones(3000)
    rows, fit_heads = [], training.fit_heads
    monkeypatch.setattr(training, "_MAX_ROWS", 300)
    monkeypatch.setattr(training, "fit_heads", lambda *a: rows.append(a[0]) or fit_heads(*a))
    with caplog.at_level(logging.WARNING, "jetsc"):
        mon = jetsc.fit_monitor([x[:2400]], [y[:2400]])
    assert "parts of the recordings" in caplog.text
    assert len(rows[0].codes) == 300
    assert (mon.normal, mon.expected().supported, mon.budget.per) == (None, True, 800)
    assert 8 <= mon.window <= 20
    assert mon.alarms(x[2400:]).label.tolist() == ["slow", "fast"] * 3


def test_groups_and_copies_are_held_out_whole():
    train, _ = make_demo_recordings()
    x, y = [*train.x, train.x[0].copy()], [*train.y, train.y[0]]
    labels, classes = Segments.of(y, list(map(len, y)))
    names, copies = np.array([*"aabbccdde"]), recording_fingerprints(x)
    folds = divide(x, labels, names, copies, classes, 2, 0).folds(0)
    assert folds[0] == folds[8]
    assert folds[:8:2].tolist() == folds[1:8:2].tolist()
    assert sorted(folds[:8:2]) == [0, 1, 2, 3]


def test_unlabelled_samples_may_be_spelled_in_several_ways():
    for y in ([0, 0, None, None, 1], np.array([0, 0, np.nan, np.nan, 1]), [*"aa", "", "", "b"]):
        (found,), _ = Segments.of([y], [5])
        assert jax.tree.map(np.ndarray.tolist, found) == ([0, 4], [2, 5], [0, 1])


def test_a_words_capitals_make_no_other_label_but_a_letters_do(caplog):
    y = ["ok", "OK ", "Leak", "ok", "A", "a", "OK", " ", "ok"]
    with caplog.at_level(logging.WARNING, "jetsc"):
        (found,), classes = Segments.of([y], [len(y)])
    assert "'OK' as 'ok'" in caplog.text
    assert classes[found.code].tolist() == ["ok", "Leak", "ok", "A", "a", "ok", "ok"]
    (later,), _ = Segments.of([["LEAK", "Ok", "new"]], [3], classes)
    assert later.code.tolist() == [1, 3, -1]


X, Y = two_tones(400)


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (np.stack([X, X]), Y, {}, r"pass \[x\] and \[y\]"),
        ([np.stack([X, X], axis=1)], [Y], {}, "transpose"),
        ([X, np.stack([X, X])], [Y, Y], {}, r"recording 1: .*expected \(1, time\)"),
        ([np.r_[X[:-1], np.inf]], [Y], {}, "sample 399 .* is infinite"),
        ([Y], [Y], {}, "real numbers"),
        ([X], [Y[1:]], {}, "400 samples, but its labels"),
        ([X], None, {"normal": None}, "cannot be None"),
        ([X], [[None] * 400], {}, "no sample"),
        ([X], [["leak"] * 400], {}, "needs 2 labels"),
        ([X], [X], {}, "measurements"),
        ([X * np.nan], [Y], {}, "all missing"),
        ([X], [np.where(np.arange(400) % 100 < 30, Y, "")], {}, "--unlabelled normal"),
        ([X * 0], [Y], {}, "ever changes"),
        ([X], [Y], {"normal": "ok"}, "not a label"),
        ([X], [Y], {"window": 2.5}, "window must be"),
        ([X], [Y], {"groups": [1, 2]}, "groups has shape"),
        ([X], [Y], {"budget": 0.1}, "jetsc.Budget"),
        ([X], [Y], {"budget": jetsc.Budget(1, "hour")}, "sample_seconds"),
        ([X], [Y], {"sample_seconds": 0}, "above 0"),
    ],
)
def test_bad_input_gets_a_clear_error(x, y, options, message):
    with pytest.raises(ValueError, match=message):
        jetsc.fit_monitor(x, y, **options)


@pytest.mark.parametrize(
    "fields", [(0, 10), (np.nan, 10), (1, "1h"), (1, 0.5), (1, None), (1, 9, 0), (1, 9, 2)]
)
def test_a_bad_budget_is_refused(fields):
    with pytest.raises(ValueError, match="Budget: "):
        jetsc.Budget(*fields)


def test_a_label_never_seen_is_a_missed_event_and_quiet_recordings_can_be_scored(mon, pumps):
    x, y = pumps.x[0], np.where(pumps.y[0] == "bearing", "leak", pumps.y[0])
    result = jetsc.evaluate_monitor(mon, [x], [y])
    assert (result.events, result.class_events.sum(), result.misnamed) == (4, 2, 2)
    assert (result.found, result.detected) == (2, 4)
    assert result.unknown.sum() == (y == "leak").sum()
    predicted = mon.classes[mon.proba(x).argmax(axis=1)]
    assert result.macro_f1 == pytest.approx(f1_score(y, predicted, average="macro"))
    quiet = jetsc.evaluate_monitor(mon, [x[:, QUIET]] * 2, [y[QUIET], [None] * 390])
    assert (quiet.events, quiet.quiet_samples, np.isnan(quiet.delay)) == (0, 390, True)


def test_a_rival_reads_only_the_past_and_its_quick_ridge_is_scikit_learns(mon, pumps, monkeypatch):
    from benchmarks import detectors, monitors, sliding

    monkeypatch.setattr(sliding, "WINDOWS", (2, 32))
    monkeypatch.setattr(sliding, "_TUNING_ROWS", 900)
    rival = sliding.minirocket()._replace(transform=sliding.boosting().transform, settings=(1, 30))
    codes = [np.searchsorted(mon.classes, y.astype(str)) for y in pumps.y]
    training = sliding.Training(pumps.x, codes, pumps.ids)
    tuned = sliding.tune(rival, training)
    assert tuned.window == 32
    proba = sliding.fit_sliding(rival, training, tuned)
    early = np.arange(99)
    np.testing.assert_allclose(
        proba(pumps.x[0][:, :99], early), proba(pumps.x[0], early), atol=1e-4
    )
    far = detectors.distance(training, 2)
    np.testing.assert_allclose(far(pumps.x[0][:, :99], early), far(pumps.x[0], early))

    features, labels = np.random.default_rng(0).normal(size=(60, 9)), np.arange(60) % 3
    quick, slow = (
        list(held_out(rival, features, labels, KFold(2)))
        for held_out in (rival.held_out, sliding.boosting().held_out)
    )
    np.testing.assert_allclose(quick, slow, atol=1e-3)
    monkeypatch.setattr(monitors, "_MOST_SCORED", 10**6)
    ours = monitors.scores(lambda x, times: mon.proba(x)[times], pumps, mon.classes, 2)
    assert ours["macro_f1"] == pytest.approx(jetsc.evaluate_monitor(mon, pumps.x, pumps.y).macro_f1)
