"""Monitors: the model against slow oracles, and what a user sees of one."""

import json
import logging
import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from conftest import fingerprint
from sklearn.metrics import f1_score
from sklearn.model_selection import KFold

import jetsc
from jetsc.datasets.demo import make_demo_recordings, pump_signal
from jetsc.monitoring import LEVELS, Heard, Stretches, Tally, fitting, holding, judge
from jetsc.monitoring.alarms import NONE, Trigger
from jetsc.monitoring.budget import least_wait, level_for, usual_budget
from jetsc.monitoring.moves import usual_moves
from jetsc.monitoring.parts import Parts, divide, recording_fingerprints
from jetsc.monitoring.step import LAP
from jetsc.monitoring.traits import activities, affordable_patience, baseline_spans
from jetsc.monitoring.unrest import Review, Unrest
from jetsc.reporting.monitors import monitor_caveats
from jetsc.training.network import Shape
from jetsc.training.scaling import Scaler

GUIDE = Path(__file__).parents[1] / "docs" / "monitors.md"
QUIET = slice(0, 390)  # No demo pump has a fault so soon.


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    """The names that the guide's tutorial leaves, and the folder that it ran in."""
    section = GUIDE.read_text(encoding="utf-8").split("## Tutorial")[1].split("\n## ")[0]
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
    other = replace(mon, calibration=mon.calibration._replace(sharpness=np.float32([2])))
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
    lap = pumps.x[0][:, :2048]  # Whole rounds, so that the hold comes at the same samples.
    for own, most in (replace(mon, normal=None), 1e-4), (mon, 0.05):  # Home settles very slowly.
        laps = own.proba(np.tile(lap, 40)).reshape(40, 2048, -1)
        np.testing.assert_allclose(laps[-1], laps[9], atol=most)

    live, path = mon.streams(), tmp_path / "state.npz"
    live.push({"old": lap[:, :5]})
    live.save(path)
    arrays = dict(np.load(path))
    arrays["status.seen"][:], arrays["status.laps"][:] = LAP - 1, 4
    arrays["intake.spells"][:, 0] = 2**30
    np.savez(path, **arrays)
    live = mon.streams().restore(path)
    update = live.push({"old": np.full((3, 3), np.nan)})["old"]
    assert (update.time, update.reason) == (5 * LAP + 2, "no channel has readings")
    live.save(path)
    assert np.load(path)["intake.spells"].max() <= 2**30 + 1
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


def test_neither_a_constant_channel_nor_a_dead_switch_silences_it(caplog):
    rng, y = np.random.default_rng(0), np.tile(np.repeat(["normal", "high"], [150, 50]), 3)
    *x, new = rng.normal(size=(4, 3, len(y))) + 3 * (y == "high")
    for number, own in enumerate([*x, new]):
        own[1], own[2] = 50, np.arange(len(y)) > 100 * number + 40
    with caplog.at_level(logging.WARNING, "jetsc"):
        mon = jetsc.fit_monitor([*x, x[0]], [y] * 4, window=16, groups=list("abca"))
    assert "never change are not read: 1 " in caplog.text
    assert mon.expected().quiet_samples == 3 * 450  # The copy adds none.
    proba, plain = mon.proba(new), mon.alarms(new)
    new[1], new[2, 360:] = 500, np.nan
    np.testing.assert_array_equal(mon.proba(new), proba)
    assert plain.label.tolist() == mon.alarms(new).label.tolist() == ["high"] * 3
    assert mon.alarms(new).broken.reason.tolist() == ["channel 2 has no readings"]

    labels = [y, np.where(y == "high", "jam", "Normal")]
    result = jetsc.evaluate_monitor(mon, [new, x[1]], labels)
    said = " ".join(monitor_caveats(mon, [new, x[1]], labels, ["b", "b"], result))
    assert "150 samples have labels that the monitor lacks, and count as missed: 'jam'." in said
    assert "1 recordings are in the training set" in said
    assert "2 recordings are from groups" in said


@pytest.mark.parametrize("size", [3, 30, 1e4])
def test_a_fault_far_beyond_any_in_training_raises_an_alarm(mon, pumps, size):
    hum, blocked = pumps.x[1][:, QUIET].copy(), pumps.x[1][:, QUIET].copy()
    hum[2, 250:] += size * np.sin(np.arange(140) * 1.2)
    blocked[:2, 250:] += size * np.array([[-1.2], [0.12]])
    for x in (hum, blocked):
        alarms = mon.alarms(x)
        assert 250 < alarms.time[0] < 250 + mon.window
        assert size < 30 or "far outside" in alarms.reason[0]


def test_a_value_out_of_range_neither_raises_an_alarm_by_itself_nor_lets_one_end():
    proba = np.repeat([[0.999, 0.001], [0.01, 0.99], [0.999, 0.001]], [100, 20, 200], axis=0)
    heard = Heard.plainly(proba, np.ones(320, bool))
    heard.signs.strange[20:60] = heard.signs.strange[120:250] = True
    ((_, active),) = Trigger(LEVELS[[20]], np.float32([0.5, 0.5]), 0, 8, 8.0).replay([heard])
    assert 100 <= np.flatnonzero(active == 1)[0] < 110
    assert 250 < np.flatnonzero(active == 1)[-1] < 270


def test_an_alarm_ends_though_rest_is_less_sure_than_it_was_before():
    event = np.repeat([0.001, 0.99, 0.07], [400, 40, 1000])
    heard = Heard.plainly(np.stack([1 - event, event], axis=1), np.ones(len(event), bool))
    ((_, active),) = Trigger(LEVELS[[24]], np.float32([0.9, 0.1]), 0, 8, 8.0).replay([heard])
    assert active[[399, 439, -1], 0].tolist() == [NONE, 1, NONE]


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
    assert stop < over.time < stop + 2 * mon.window

    stepper, heard = mon.as_stepper(), ~np.isnan(x[0])
    status = jax.lax.scan(stepper.step, stepper.start(1), x.T[:, None])[1]
    np.testing.assert_allclose(status.proba[:, 0], mon.proba(x), atol=1e-4)
    np.testing.assert_allclose(mon.proba(x[:, heard]), mon.proba(x)[heard], atol=1e-4)
    assert np.flatnonzero(np.diff(status.active[:, 0])).tolist() == [n.time - 2 for n in notices]


@pytest.mark.parametrize(("fault", "size"), [("blockage", 0.6), ("bearing", 0.7)])
def test_a_faint_fault_keeps_its_alarm_for_a_hundred_windows(mon, fault, size):
    rng, sizes = np.random.default_rng(0), {"blockage": np.zeros(6500), "bearing": np.zeros(6500)}
    sizes[fault][1200:6000] = size
    kept = 0
    for _ in range(8):
        notices = [n for n in mon.notices(pump_signal(rng, **sizes)) if 1200 < n.time < 6000]
        kept += [(n.kind, n.label) for n in notices] == [("alarm", fault)]
    assert kept >= 7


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


def test_a_long_fault_is_held_on_a_machine_that_also_changes_gear():
    rng = np.random.default_rng(0)
    mon = fit_to_geared_machines(rng)
    leaks = [n for n in mon.notices(geared_machine(rng, ["leak"], 3000)[0]) if n.label == "leak"]
    assert (mon.holding, mon.patience) == (["down", "leak", "up"], 8)
    assert [n.kind for n in leaks] == ["alarm", "over"]
    assert leaks[0].time < 400 + mon.window < 3400 < leaks[1].time < 3400 + 2 * mon.window


BUSY = np.repeat(
    [*["ok", "sit", "ok", "walk"] * 6, "ok", "leak", "ok", "jam", "ok"],
    [*[30, 80] * 12, 300, 100, 300, 100, 300],
)


def test_faults_keep_the_hold_where_activities_lose_it_though_they_come_together(monkeypatch):
    waits = iter([10, 99, 10])
    monkeypatch.setattr(holding, "least_wait", lambda *_: next(waits))
    rng = np.random.default_rng(0)
    moves = 5 * np.array([BUSY == "leak", BUSY == "jam", (BUSY == "sit") * 1 - (BUSY == "walk")])
    x = moves + rng.normal(size=(4, *moves.shape)) + rng.normal(0, 10, (4, 3, 1))
    mon = jetsc.fit_monitor(list(x), [BUSY] * 4, normal="ok", window=12)
    assert mon.variables["params"]["spans"].tolist() == [150, 150, 96]
    assert mon.holding == ["jam", "leak"]
    new = rng.normal(size=(3, 4000))
    new[0, 1000:] += 5
    new[1, 600:2000] += 5
    last = mon.notices(new)[-1]
    assert (last.kind, last.label) == ("alarm", "leak")
    assert last.time < 2000 + 2 * mon.window


@pytest.mark.parametrize(
    ("costs", "busy", "stuck", "tried", "kept"),
    [
        ((10, 10, 10), "a", "b", ["", "abc"], "abc"),
        ((10, 10, 12), "a", "", ["", "abc", "bc"], "bc"),
        ((10, 99, 99), "a", "b", ["", "abc", "c"], "c"),
        ((10, 99, 3), "a", "", ["", "abc", "bc"], ""),
        ((10, 99, 50), "a", "bc", ["", "abc"], ""),
        ((0, 0, 100), "", "", ["", "abc"], "abc"),
        ((0, 0, 102), "", "", ["", "abc"], ""),
    ],
)
def test_a_hold_that_makes_alarms_late_is_taken_from_those_to_blame(
    monkeypatch, costs, busy, stuck, tried, kept
):
    """Each class's hold adds its cost to a wait of 100. The `busy` are activities."""
    names, trials = np.array([*"abc-"]), []

    def attempt(holds):
        trials.append("".join(names[holds]))
        on = np.full((len(LEVELS), 4), 20)
        on[np.searchsorted(LEVELS, 1)] += holds * (4 + 2 * np.isin(names, [*stuck]))
        tally = SimpleNamespace(
            wait=100 + np.dot(costs, holds[:3]), wrongly_on=on, quiet_samples=99
        )
        return holding.Trial(trials[-1], tally)

    monkeypatch.setattr(holding, "least_wait", lambda tally, _: tally.wait)
    assert holding.best_trial(attempt, names != "-", names == busy, 8).watcher == kept
    assert trials == tried


def test_a_fault_that_looks_like_the_changes_at_rest_loses_its_hold_and_no_other_does():
    rng = np.random.default_rng(1)
    y = np.repeat([*["ok", "surge", "ok", "leak"] * 4, "ok"], [*[300, 80] * 8, 300])
    x = rng.normal(size=(4, 2, len(y))) + 5 * np.array([y == "surge", y == "leak"])
    x[:, 0] += np.cumsum(5 * (rng.random((4, len(y))) < 1 / 700), axis=1)
    x += rng.normal(0, 10, (4, 2, 1))
    assert jetsc.fit_monitor(list(x), [y] * 4).holding == ["leak"]


@pytest.mark.parametrize(
    ("before", "leads", "after"),
    [
        (0, [0, 3, 1], 1),
        (0, [0, 3, 6], 0),
        (3, [0, 3, 6], 2),
        (6, [0, 3, 6], 7),
        (6, [0, -3, 6], 5),
    ],
)
def test_a_fault_must_lead_a_free_activity_to_start_its_hold_but_not_to_keep_it(
    before, leads, after
):
    holds, still = np.float32([[0, 0], [1, 1], [0, 0]]), np.zeros((1, 1))
    unrest = Unrest(None, np.full((1, 2), before), None)
    found = unrest.after(
        1, Review(np.float32([leads]), still, still, still), holds, 0 * holds, 0 * holds
    )
    assert found.tolist() == [[after, after]]


def test_activities_are_common_and_crowded_and_the_baseline_suits_the_longest_fault():
    y = np.r_[np.repeat(["leak", "ok"], [100, 5]), BUSY[:1620]]  # Crowded, but rare.
    labels, classes = Stretches.of([y], [len(y)])
    priors = np.unique(y, return_counts=True)[1] / len(y)
    assert classes[activities(labels, priors, 1, 16)].tolist() == ["sit", "walk"]
    assert not activities(labels, priors, 1, 1).any()
    assert activities(labels, priors, NONE, 1).all()
    events, faults = labels[0].take(labels[0].code != 1), np.zeros((4, 3))
    faults[0, 0] = faults[2, :2] = 1
    spans = [baseline_spans(events, faults, window).tolist() for window in (2, 16)]
    assert spans == [[128, 120, 16], [150, 128, 128]]


def swaying(rng, streams, length, sway):
    """(streams, length) of unit noise on a wave, whose period is about two of a leak's windows."""
    phases = rng.uniform(0, 2 * np.pi, (streams, 1))
    return rng.normal(size=(streams, length)) + sway * np.sin(np.arange(length) / 6 + phases)


def fit_to_leaks(rng, sway, grain=1e-3):
    y = np.tile(np.repeat(["ok", "leak"], [300, 100]), 4)[:-101]
    leaks = np.tile(np.r_[np.zeros(300), np.arange(100) / 4], 4)[:-101]
    x = swaying(rng, 4, len(y), sway) + rng.normal(0, 20, (4, 1)) + leaks
    return jetsc.fit_monitor(list(grain * np.round(x / grain)), [y] * 4)


def test_one_step_of_a_coarse_channel_is_no_endless_leak():
    rng, time = np.random.default_rng(0), np.arange(2000) - 600
    mon = fit_to_leaks(rng, sway=0, grain=3)
    for size, rise, last in (3, 1, "over"), (12, 100, "alarm"):
        for own in swaying(rng, 3, len(time), 0) + size * np.clip(time / rise, 0, 1):
            notices = [notice for notice in mon.notices(3 * np.round(own / 3)) if notice.label]
            assert notices[-1].kind == last


def test_a_channels_own_oscillation_makes_no_leak_of_a_jump():
    rng, time = np.random.default_rng(0), np.arange(2000) - 600
    mon = fit_to_leaks(rng, sway=2)

    def ends_on(size, rise):
        new = swaying(rng, 10, len(time), 2) + size * np.clip(time / rise, 0, 1)
        return sum(mon.notices(own)[-1].kind == "alarm" for own in new)

    assert ends_on(4, 1) == 0
    assert sum(ends_on(size, 1) for size in (6, 8, 11)) <= 5
    assert ends_on(12, 100) == ends_on(25, 600) == 10


def test_a_small_jump_is_no_endless_leak_but_a_small_leak_or_a_large_jump_is():
    rng = np.random.default_rng(0)
    mon = fit_to_leaks(rng, sway=0)
    stepper, time = mon.as_stepper(), np.arange(3000) - 600
    jumps = [(3, 1), (4, 100), (6, 1), (12, 1), (12, 8)]  # Size, and samples taken.
    moves = [*jumps, (25, 1), (12, 100), (8, 100), (12, 100)]
    new = np.array([size * np.clip(time / rise, 0, 1) for size, rise in moves])
    new += rng.normal(size=new.shape)
    new[-2, [615, 640, 660, 1500]] += 15  # Spikes are no jumps,
    new[-1, 580:700] = np.nan  # and nor is a change across a gap.
    status = jax.lax.scan(stepper.step, stepper.start(len(new)), new.T[..., None])[1]
    for own, proba in zip(new, status.proba.swapaxes(0, 1), strict=True):
        np.testing.assert_allclose(proba, mon.proba(own), atol=1e-4)
    is_on = status.active != NONE
    assert is_on[1200:, : len(jumps)].mean(axis=0).max() < 0.05
    assert is_on[750:, len(jumps) :].all()

    leak, noise = 25 * np.clip(time / 100, 0, 1), rng.normal(size=len(time))
    mended = np.where(time < 400, leak, 4) + np.roll(leak, 1500) * (time > 900)
    last = mon.notices(mended + noise)[-1]  # What is left of one leak does not hide the next.
    assert (last.kind, 2100 < last.time < 2100 + mon.window) == ("alarm", True)
    small_machine = [notice for notice in mon.notices((leak + noise) / 5) if notice.time > 600]
    assert [notice.kind for notice in small_machine] == ["alarm"]


def raw_moves(parts, classes):
    """Unscaled, with -9999 for no reading, a window of 16, and class 0 as rest."""
    ones = np.ones(len(parts.x[0]))
    scaler = Scaler("global", 0 * ones, ones, -9999 * ones[None], ones > 0)
    return usual_moves(parts, scaler, Shape(len(ones), 16, classes), 0)


def test_every_shift_has_a_reach_but_only_one_that_seldom_jumps_has_a_climb():
    rng, time = np.random.default_rng(0), np.arange(600)
    during = (time >= 200) & (time < 280)
    ramp = np.interp(time, [200, 280], [0, 2]) * during
    moves = {
        "ramp": ramp,
        "ramp down": -ramp,
        "ramp that ends before its label": ramp * (time < 265),
        "hump that settles": np.interp(time, [200, 250, 260], [0, 2, 0.5]) * during,
        "step": 1.0 * during,
        "step in a label that starts early": 1.0 * (during & (time > 240)),
        "step in a label that starts late": 1.0 * ((time > 185) & (time < 280)),
        "step in a quarter of the events": ramp,
        "step that then grows": 3 * during + ramp,
        "ramp on a coarse sensor": ramp,
    }
    x = np.array([*moves.values()]) + rng.normal(0, 0.1, (12, len(moves), len(time)))
    x[:3, 7] += 2 * during - ramp
    x[:, 9] = np.round(2 * x[:, 9]) / 2
    x[..., ::50] = -9999
    labels, _ = Stretches.of([1 * during] * 12, [600] * 12)
    parts = Parts(list(x), labels, np.arange(12), np.ones(12, bool))
    found = raw_moves(parts, 2)
    assert found.shifted[1].all()
    np.testing.assert_allclose(found.climb[1], [1.85, 1.85, 1.45, 0.47, *[0] * 6], rtol=0.05)
    np.testing.assert_allclose(
        found.reach[1], [*found.climb[1, :4], 0.9, 0.9, 0.45, 1.8, 4.8, 1.8], rtol=0.1
    )


def test_an_event_that_falls_back_reaches_only_where_it_ends_however_late():
    time = np.arange(3000) - 500
    during = (time >= 0) & (time < 2000)
    moves = np.array([np.where(time < 600, 25, 5), 4 + 26 * np.exp(-time.clip(0) / 1000)]) * during
    x = moves + np.random.default_rng(0).normal(0, 0.1, (4, *moves.shape))
    labels, _ = Stretches.of([1 * during] * 4, [3000] * 4)
    found = raw_moves(Parts(list(x), labels, np.arange(4), np.ones(4, bool)), 2)
    np.testing.assert_allclose(found.reach[1], moves[:, 2499], rtol=0.05)


def test_a_lasting_tilt_is_no_endless_flick():
    rng, y = np.random.default_rng(0), np.tile(np.repeat(["rest", "flick"], [110, 40]), 12)
    flicks = np.tile(np.r_[np.zeros(110), np.sin(np.linspace(0, 2 * np.pi, 40))], 12)
    x = rng.normal(0, 0.04, (4, 1, len(y))) + rng.normal(0, 0.1, (4, 1, 1)) + flicks
    mon = jetsc.fit_monitor(list(x), [y] * 4)
    for tilt in (-1, 0.5, 1):
        last = mon.notices(rng.normal(0, 0.04, 3000) + tilt * (np.arange(3000) > 1000))[-1]
        assert (last.kind, last.label) == ("over", "flick")
        assert last.time < 1000 + 50 * mon.window


@pytest.mark.parametrize("lost", [0, 0.3])
def test_only_a_move_to_one_side_that_ends_with_its_event_is_a_shift(lost):
    rng, time = np.random.default_rng(0), np.arange(600)
    during = (time >= 200) & (time < 280)
    moves = {
        "step": 1.0 * during,
        "step in a loose label": -1.0 * (during & (time < 230)),
        "slow to recover": np.interp(time, [200, 280, 400], [0, 1, 0]),
        "step in a quarter of the events": 1.0 * during,
        "louder": during * rng.normal(size=len(time)),
        "swing": during * np.sin(np.pi * (time - 200) / 40),
        "new working point": np.interp(time, [200, 280], [0, 1]),
        "drift": time / 200,
        "nothing": 0.0 * time,
    }
    x = np.array([*moves.values()]) + rng.normal(0, 0.1, (12, len(moves), len(time)))
    x[3:, 3] -= during
    x[rng.random(x.shape) < lost] = np.nan
    labels, _ = Stretches.of([1 * during] * 11 + [np.full(600, 2)], [600] * 12)
    parts = Parts(list(x), labels, np.arange(12), np.ones(12, bool))
    shifted = raw_moves(parts, 3).shifted
    assert shifted[1].tolist() == [True] * 4 + [False] * 5
    assert shifted[2].all()  # It never came beside rest.


@pytest.mark.parametrize("tails", [(5, 5, 5, 5), (0, 0, 0, 40)])
def test_a_fault_is_a_shift_though_recordings_end_before_it_has_faded(tails):
    y = [np.repeat([0, 1, 0], [200, 10_000, tail]) for tail in tails]
    rng = np.random.default_rng(0)
    x = [rng.normal(size=(1, len(own))) + 5 * (np.arange(len(own)) > 205) for own in y]
    parts = Parts(x, Stretches.of(y, list(map(len, y)))[0], np.arange(4), np.ones(4, bool))
    assert raw_moves(parts, 2).shifted[1].tolist() == [True]


@pytest.mark.parametrize(("gap", "patience"), [(10, 0), (50, 3), (500, 8)])
def test_an_alarm_is_no_more_patient_than_the_gaps_between_events_allow(gap, patience):
    rests = [gap, gap, gap, 900, 900, 900, 900]
    # Neither an unlabelled sample nor a second stage is a rest.
    y = np.concatenate([np.repeat([0, 1, None, 1, 2], [rest, 20, 1, 20, 9]) for rest in rests])
    labels, _ = Stretches.of([y], [len(y)])
    assert affordable_patience(labels, 0, 10) == patience
    assert affordable_patience(labels, NONE, 10) == 0


@pytest.mark.parametrize(("start", "stop"), [(0, 30), (2000, 2600), (12_000, 15_600)])
def test_the_return_from_an_excursion_leaves_no_alarm_on(mon, start, stop):
    x = shifted_pump(stop + 3000, start, stop, -1.25)
    x[2, 13_000:] += 0.3  # A channel that has settled elsewhere has no say.
    notices = mon.notices(x)
    assert notices[-1].kind == "over"
    assert notices[-1].time < stop + 60 * mon.window


def test_an_early_event_does_not_become_the_level_of_rest(mon):
    x = shifted_pump(6000, 3000, 6000, 0.8)
    x[:2, 100:330] += 1.4 * np.array([[-1.2], [0.12]])
    assert [(n.kind, n.label) for n in mon.notices(x) if n.time > 3000] == [("alarm", "blockage")]


def test_one_glitch_is_no_event(mon, pumps):
    x = pumps.x[1].copy()
    x[0, 200] = -1e6
    assert mon.alarms(x).label.tolist() == mon.alarms(pumps.x[1]).label.tolist()
    assert mon.alarms(x).broken.time.tolist() == [201]


def test_the_budget_changes_with_no_retraining_and_says_when_it_is_unsupported(mon, caplog):
    outlooks = [mon.expected(jetsc.Budget(count, "hour")) for count in (0.01, 1, 4, 20)]
    levels = [outlook.level for outlook in outlooks]
    assert levels == sorted(levels, reverse=True)
    assert levels[0] > levels[-1]
    assert [outlook.supported for outlook in outlooks] == [False, True, True, True]
    assert mon.expected(jetsc.Budget(4, 3600))[1:] == outlooks[2][1:]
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
    assert usual_budget(mon.held_out, 23, seconds) == jetsc.Budget(*budget)


def test_the_level_keeps_a_false_alarm_in_hand_and_ignores_a_dip():
    false_alarms, none = np.zeros(len(LEVELS), int), np.zeros(len(LEVELS), int)
    false_alarms[:6] = 1, 9, 5, 3, 1, 1
    delays = np.where(np.arange(len(LEVELS)) < 9, 5.0 * np.arange(len(LEVELS)), np.nan)[None]
    tally = Tally(np.array(100), none[:1], np.array([99]), delays, false_alarms, none, none, None)
    assert [level_for(tally, n) for n in (10, 6, 4, 2, 1, 0.5, 1e-9)] == [0, 2, 3, 4, 6, 7, 8]
    assert level_for(tally._replace(delays=np.maximum(delays, 25)), 10) == 5  # none is any sooner
    assert level_for(tally._replace(misnamed=1 * (delays[0] < 12)), 10) == 3
    sooner = tally._replace(false_alarms=np.maximum(6 - np.arange(len(LEVELS)), 0))
    assert least_wait(sooner, 2) == np.mean([30, 25, 20, 10, 0])  # with 0, 1, 2, 4 and 6 false


def slow_judgement(active, truth, normal, slack):
    """Delays, and false, misnamed and repeated alarms, from each sample's alarm and label."""
    times = range(len(truth))
    raised = [t for t in times if active[t] != NONE and (t == 0 or active[t] != active[t - 1])]
    counts = {"false": 0, "misnamed": 0, "repeats": 0}
    for t in raised:
        if truth[t] is not None and active[t] not in truth[max(t - slack, 0) : t + slack + 1]:
            counts["false" if normal in (NONE, truth[t]) else "misnamed"] += 1
    delays = []
    for start in times:
        code = truth[start]
        if code in (None, normal) or (start and truth[start - 1] == code):
            continue
        stop = next((t for t in times[start:] if truth[t] != code), len(truth))
        other = max((t + 1 for t in range(start) if truth[t] not in (None, code)), default=0)
        own = [t for t in raised if active[t] == code and other - slack <= t < stop + slack]
        own = [t for t in own if t >= start or (active[t : start + 1] == code).all()]
        delays.append(max(own[0] - start, 0) if own else np.nan)
        counts["repeats"] += sum(t < stop for t in own[1:])
    return delays, *counts.values()


@pytest.mark.parametrize("normal", [0, NONE])
@pytest.mark.parametrize("seed", range(3))
def test_judging_agrees_with_a_slow_oracle(seed, normal):
    rng = np.random.default_rng(seed)
    truth = np.repeat(rng.choice([None, 0, 1, 2], 40), rng.integers(1, 60, 40))
    believed = np.repeat(rng.integers(3, size=len(truth)), 12)[: len(truth)]
    proba = np.eye(3)[believed] * 3 + rng.random((len(truth), 3))
    trigger, cut = Trigger(LEVELS, np.full(3, 1 / 3, np.float32), normal, 8, 0.0), len(truth) // 3
    chunks = [Heard.plainly(part, np.ones(len(part), bool)) for part in np.split(proba, [cut])]
    (labels,), _ = Stretches.of([truth], [len(truth)], np.arange(3))
    tally = judge(trigger, chunks, labels)
    active = np.concatenate([active for _, active in trigger.replay(chunks)])
    for level in (0, 20, 27):
        delays, *counts = slow_judgement(active[:, level], list(truth), normal, 4)
        np.testing.assert_array_equal(tally.delays[:, level], delays)
        assert [own[level] for own in tally[-4:-1]] == counts
        assert tally.wrongly_on[level].sum() == sum(
            code is not None and normal in (NONE, code) and on not in (NONE, code)
            for code, on in zip(truth, active[:, level], strict=True)
        )
    assert (tally.wrongly_on[0] > 0).tolist() == [normal == NONE, True, True]
    assert tally.false_alarms[0] > 0 < tally.found[0]
    quiet = sum(code is not None and normal in (NONE, code) for code in truth)
    assert tally.quiet_samples == quiet


def test_one_event_raises_one_alarm_though_it_flickers_or_is_of_doubtful_kind():
    rest, fault, either = [0.98, 0.01, 0.01], [0.05, 0.9, 0.05], [0.02, 0.49, 0.49]
    event = ([fault] * 10 + [rest] * 2) * 5
    proba = np.array([rest] * 30 + event + [rest] * 30 + event + [rest] * 30 + [either] * 10)
    trigger = Trigger(LEVELS, np.full(3, 1 / 3, np.float32), 0, 20, 0.0)
    ((_, active),) = trigger.replay([Heard.plainly(proba, np.ones(len(proba), bool))])
    on = active[:, 15] != NONE
    assert (np.flatnonzero(on[1:] & ~on[:-1]) + 1).tolist() == [31, 121, 211]


def slow_trigger(proba, level, window, patience):
    """The alarm that is on after each sample, if classes are equally common and 0 is rest."""
    evidence, usual, active, found = np.zeros(3), np.zeros(3), NONE, []
    full, rested, clarity = max(level, 1), window, 0
    for scores in np.log(proba):
        rested = min(rested + (active == NONE), 65 * window)
        for code, other in (1, 2), (2, 1):
            rivals = [0] if active == NONE and code == scores.argmax() else [0, other]
            lead, most = np.clip(scores[code] - scores[rivals].max(), -5, 5), full
            alone = np.clip(scores[code] - scores[0], -5, 5) if code == scores.argmax() else lead
            if active == NONE or lead < 0:
                usual[code] += (alone - usual[code]) / (rested if active == NONE else 128 * window)
            if active == code:
                if lead > 0:
                    clarity += (np.interp(lead, [2, 4], [0, 1]) - clarity) / (2 * window)
                lead += (1 - clarity) * max(-usual[code] / 2, 0) * (other != scores.argmax())
                most += (1 - clarity) * patience
            evidence[code] = np.clip(evidence[code] + lead / window, 0, most)
        needed = level if active == NONE else max(full, evidence[active])
        if ready := [code for code in (1, 2) if code != active and evidence[code] >= needed]:
            active, evidence, clarity = ready[-1], full * np.eye(3)[ready[-1]], 0
        elif active != NONE and evidence[active] == 0:
            active = NONE
        found.append(active)
    return found


@pytest.mark.parametrize("seed", range(3))
def test_the_trigger_agrees_with_a_slow_oracle(seed):
    rng = np.random.default_rng(seed)
    believed = np.repeat(rng.choice([0, 0, 1, 2], 40), rng.geometric(1 / 40, 40))
    proba = np.exp(3 * np.eye(3)[believed] + 2 * rng.normal(size=(len(believed), 3)))
    trigger = Trigger(LEVELS[[15, 28]], np.full(3, 1 / 3, np.float32), 0, 8, 6.0)
    ((_, active),) = trigger.replay([Heard.plainly(proba, np.ones(len(proba), bool))])
    assert set(active.ravel()) == {NONE, 1, 2}
    assert active.T.tolist() == [slow_trigger(proba, level, 8, 6) for level in trigger.level]


def two_tones(seconds):
    labels = np.where(np.arange(seconds) // 100 % 2, "fast", "slow")
    phase = np.cumsum(np.where(labels == "fast", 1.3, 0.5))
    return np.sin(phase) + np.random.default_rng(0).normal(0, 0.2, seconds), labels


def test_one_recording_with_no_resting_label_and_more_samples_than_rows(monkeypatch, caplog):
    x, y = two_tones(3000)
    rows, fit_heads = [], fitting.fit_heads
    monkeypatch.setattr(fitting, "_MOST_ROWS", 300)
    monkeypatch.setattr(fitting, "fit_heads", lambda *a: rows.append(a[0]) or fit_heads(*a))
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
    labels, classes = Stretches.of(y, list(map(len, y)))
    names, copies = np.array([*"aabbccdde"]), recording_fingerprints(x)
    folds = divide(x, labels, names, copies, classes, 2, 0).folds(0)
    assert folds[0] == folds[8]
    assert folds[:8:2].tolist() == folds[1:8:2].tolist()
    assert sorted(folds[:8:2]) == [0, 1, 2, 3]


def test_unlabelled_samples_may_be_spelled_in_several_ways():
    for y in ([0, 0, None, None, 1], np.array([0, 0, np.nan, np.nan, 1]), [*"aa", "", "", "b"]):
        (found,), _ = Stretches.of([y], [5])
        assert jax.tree.map(np.ndarray.tolist, found) == ([0, 4], [2, 5], [0, 1])


def test_a_words_capitals_make_no_other_label_but_a_letters_do(caplog):
    y = ["ok", "OK ", "Leak", "ok", "A", "a", "OK", " ", "ok"]
    with caplog.at_level(logging.WARNING, "jetsc"):
        (found,), classes = Stretches.of([y], [len(y)])
    assert "'OK' as 'ok'" in caplog.text
    assert classes[found.code].tolist() == ["ok", "Leak", "ok", "A", "a", "ok", "ok"]
    (later,), _ = Stretches.of([["LEAK", "Ok", "new"]], [3], classes)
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
        ([X], None, {}, "no labels"),
        ([X], [[None] * 400], {}, "no sample"),
        ([X], [["ok"] * 400], {}, "needs 2 labels"),
        ([X], [X], {}, "measurements"),
        ([X], [np.arange(400) > 300], {}, "too few stretches"),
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


@pytest.mark.parametrize("fields", [(0, 10), (np.nan, 10), (1, "1h"), (1, 0.5), (1, None)])
def test_a_bad_budget_is_refused(fields):
    with pytest.raises(ValueError, match="Budget: "):
        jetsc.Budget(*fields)


def test_a_label_never_seen_is_a_missed_event_and_quiet_recordings_can_be_scored(mon, pumps):
    x, y = pumps.x[0], np.where(pumps.y[0] == "bearing", "leak", pumps.y[0])
    result = jetsc.evaluate_monitor(mon, [x], [y])
    assert (result.events, result.class_events.sum(), result.misnamed) == (4, 2, 2)
    assert result.unknown.sum() == (y == "leak").sum()
    quiet = jetsc.evaluate_monitor(mon, [x[:, QUIET]] * 2, [y[QUIET], [None] * 390])
    assert (quiet.events, quiet.quiet_samples, np.isnan(quiet.delay)) == (0, 390, True)


def test_a_rival_reads_only_the_past_and_its_quick_ridge_is_scikit_learns(mon, pumps, monkeypatch):
    from benchmarks import monitors, sliding

    monkeypatch.setattr(sliding, "WINDOWS", (2, 32))
    monkeypatch.setattr(sliding, "_TUNING_ROWS", 900)
    rival = sliding.minirocket()._replace(transform=sliding.boosting().transform, settings=(1, 30))
    codes = [np.searchsorted(mon.classes, y.astype(str)) for y in pumps.y]
    training = sliding.Training(pumps.x, codes, pumps.ids)
    tuned = sliding.tune(rival, training)
    assert tuned.window == 32
    proba = sliding.fit_sliding(rival, training, tuned)
    np.testing.assert_allclose(proba(pumps.x[0][:, :99]), proba(pumps.x[0])[:99], atol=1e-4)

    features, labels = np.random.default_rng(0).normal(size=(60, 9)), np.arange(60) % 3
    quick, slow = (
        list(held_out(rival, features, labels, KFold(2)))
        for held_out in (rival.held_out, sliding.boosting().held_out)
    )
    np.testing.assert_allclose(quick, slow, atol=1e-3)
    ours, result = (
        monitors.scores(mon.proba, pumps, mon.with_budget(jetsc.Budget(1, 3600))),
        jetsc.evaluate_monitor(mon, pumps.x, pumps.y),
    )
    assert ours["macro_f1"] == pytest.approx(result.macro_f1)
    assert ours["wait_4"] <= result.wait
