"""A monitor's trigger, the judging of its alarms and its budget, against slow oracles."""

import numpy as np
import pytest

from jetsc import Budget
from jetsc.monitoring import LEVELS, Scores, Segments, Tally, Thresholds, judge
from jetsc.monitoring.budget import outlook
from jetsc.monitoring.events import NONE
from jetsc.monitoring.sensors import Health
from jetsc.monitoring.trigger import NEVER, Trigger
from jetsc.monitoring.windows import affordable_off_delay, best_trial


def trigger(levels, classes=3, normal=0, window=8, off_delay=0.0, bias=0.0, anomaly=NEVER):
    thresholds = Thresholds(*np.float32(np.broadcast_arrays(levels, bias, anomaly)))
    return Trigger(thresholds, np.full(classes, 1 / classes, np.float32), normal, window, off_delay)


def plain(proba, anomaly=0):
    zeros = np.zeros(len(proba), np.float32)
    health = Health(zeros == 0, zeros > 0, zeros.astype(np.int32), zeros)
    return Scores(proba.astype(np.float32), np.float32(zeros + anomaly), health)


def slow_trigger(proba, anomaly, level, bias, window=8, off_delay=6):
    """The alarm that is on after each sample. Class 0 is rest, and stands for an anomaly over 1."""
    evidence, active, found = np.zeros(3), NONE, []
    needed = np.array([2.75, level, level])
    full = np.maximum(needed, 1)
    for odds, score in zip(np.log(proba), anomaly, strict=True):
        leads, is_free = np.zeros(3), active in (NONE, 0)
        for code, other in (1, 2), (2, 1):
            over_rest, over_other = odds[code] - odds[0] + bias, odds[code] - odds[other]
            leads[code] = over_rest if is_free and over_other >= 0 else min(over_rest, over_other)
        if active == 0:
            leads[0] = 3 * (score - 1)
        elif active != NONE or odds.argmax() != 0:
            leads[0] = -5
        else:
            leads[0] = 5 if evidence[0] >= 0.25 else 3 * (score - 1)
        for code, gain in enumerate(np.clip(leads, -5, 5) / window):
            room = max(full[code] - evidence[code], 0)
            evidence[code] += min(gain, room) + 0.1 * max(gain - room, 0)
            evidence[code] = np.clip(evidence[code], 0, full[code] + off_delay * (code == active))
        bars = needed if is_free else np.maximum(full, evidence[active])
        if ready := [code for code in range(3) if code != active and evidence[code] >= bars[code]]:
            active = ready[-1]
            evidence = np.eye(3)[active] * (full[active] if active else 0.25)
        elif active != NONE and evidence[active] == 0:
            active = NONE
        found.append(active)
    return found


@pytest.mark.parametrize("seed", range(3))
def test_the_trigger_agrees_with_a_slow_oracle(seed):
    rng = np.random.default_rng(seed)
    believed = np.repeat(rng.choice([0, 0, 1, 2], 40), rng.geometric(1 / 40, 40))
    proba = np.exp(4 * np.eye(3)[believed] + 1.5 * rng.normal(size=(len(believed), 3)))
    anomaly = rng.normal(0.5, 1, len(proba) // 9 + 1).repeat(9)[: len(proba)]
    levels, biases = LEVELS[[15, 28]], [0.5, -0.5]
    ((_, active),) = trigger(levels, off_delay=6.0, bias=biases, anomaly=1).replay(
        [plain(proba, anomaly)]
    )
    assert set(active.ravel()) == {NONE, 0, 1, 2}
    for found, level, bias in zip(active.T, levels, biases, strict=True):
        assert found.tolist() == slow_trigger(proba, anomaly, level, bias)


def test_one_event_raises_one_alarm_though_it_flickers_or_is_of_doubtful_kind():
    rest, fault, either = [0.98, 0.01, 0.01], [0.05, 0.9, 0.05], [0.02, 0.49, 0.49]
    event = ([fault] * 10 + [rest] * 2) * 5
    proba = np.array([rest] * 30 + event + [rest] * 30 + event + [rest] * 30 + [either] * 10)
    ((_, active),) = trigger(LEVELS[[15]], window=20).replay([plain(proba)])
    on = active[:, 0] != NONE
    assert (np.flatnonzero(on[1:] & ~on[:-1]) + 1).tolist() == [31, 121, 211]


def test_a_value_out_of_range_neither_raises_an_alarm_by_itself_nor_lets_one_end():
    scores = plain(
        np.repeat([[0.999, 0.001], [0.01, 0.99], [0.999, 0.001]], [100, 20, 200], axis=0)
    )
    scores.health.extreme[20:60] = scores.health.extreme[120:250] = True
    ((_, active),) = trigger(LEVELS[[20]], 2, off_delay=8.0).replay([scores])
    assert 100 <= np.flatnonzero(active == 1)[0] < 110
    assert 250 < np.flatnonzero(active == 1)[-1] < 270


def test_lost_readings_slow_an_alarm_but_do_not_end_one():
    def active(loss):
        scores = plain(np.tile([1, np.exp(2.1)], (60, 1)))
        scores.health.loss[:] = loss
        return next(trigger([1], 2, window=16).replay([scores]))[1][:, 0] != NONE

    for loss in 0, 0.1, 0.2:
        assert (~active(loss)).sum() == int(16 / (2.1 - 6 * loss))
    assert active(np.arange(60) > 10)[10:].all()


def slow_delays(active, raised, truth, normal, slack):
    """Each event's delay to an alarm with its code, and the repeats."""
    delays, repeats, times = [], 0, range(len(truth))
    for start, (code, label) in enumerate(truth):
        if code in (None, normal) or (start and truth[start - 1][1] == label):
            continue
        stop = next((t for t in times[start:] if truth[t][1] != label), len(truth))
        other = max((t + 1 for t in range(start) if truth[t][0] not in (None, code)), default=0)
        own = [t for t in raised if raised[t] == code and other - slack <= t < stop + slack]
        own = [t for t in own if t >= start or (active[t : start + 1] == active[t]).all()]
        delays.append(max(own[0] - start, 0) if own else np.nan)
        repeats += sum(t < stop for t in own[1:])
    return delays, repeats


def slow_judgement(active, truth, normal, slack):
    """Delays and detections; and false, misnamed and repeated alarms."""
    raised = {
        t: on for t, on in enumerate(active) if on != NONE and (t == 0 or on != active[t - 1])
    }
    counts = {"false": 0, "misnamed": 0}
    for t, on in raised.items():
        near = set(truth[max(t - slack, 0) : t + slack + 1]) - {None, normal}
        if truth[t] is not None and not (near if on == normal else on in near):
            counts["false" if normal in (NONE, truth[t]) else "misnamed"] += 1
    delays, repeats = slow_delays(active, raised, [(code, code) for code in truth], normal, slack)
    alike = [(code if code in (None, normal) else 9, code) for code in truth]
    detections, _ = slow_delays(active, dict.fromkeys(raised, 9), alike, normal, slack)
    return delays, detections, *counts.values(), repeats


@pytest.mark.parametrize("normal", [0, NONE])
@pytest.mark.parametrize("seed", range(3))
def test_judging_agrees_with_a_slow_oracle(seed, normal):
    rng = np.random.default_rng(seed)
    truth = np.repeat(rng.choice([None, 0, 1, 2], 40), rng.integers(1, 60, 40))
    believed = np.repeat(rng.integers(3, size=len(truth)), 12)[: len(truth)]
    proba = np.eye(3)[believed] * 30 + rng.random((len(truth), 3))
    chunks = [plain(part, 2) for part in np.split(proba, [len(truth) // 3])]
    (labels,), _ = Segments.of([truth], [len(truth)], np.arange(3))
    alarm = trigger(LEVELS, normal=normal, anomaly=1)
    tally = judge(alarm, chunks, labels, 8)
    active = np.concatenate([active for _, active in alarm.replay(chunks)])
    for level in (0, 20, 27):
        delays, detections, *counts = slow_judgement(active[:, level], list(truth), normal, 4)
        np.testing.assert_array_equal(tally.delays[:, level], delays)
        np.testing.assert_array_equal(tally.detections[:, level], detections)
        assert [tally.false_alarms[level], tally.misnamed[level], tally.repeats[level]] == counts
        wrong = [
            t
            for t, (code, on) in enumerate(zip(truth, active[:, level], strict=True))
            if on != NONE and (code == normal if normal == 0 else code not in (None, on))
        ]
        assert tally.wrongly_on[level].sum() == len(wrong)
        overdue = [t for t in wrong if not set(truth[max(t - 20, 0) : t + 1]) - {None, normal}]
        assert tally.overdue[level] == len(overdue)
    assert (tally.wrongly_on[0] > 0).all()
    assert tally.false_alarms[0] > 0 < tally.found[0]
    assert tally.quiet_samples == sum(code is not None and normal in (NONE, code) for code in truth)


def test_a_budget_keeps_a_false_alarm_in_hand_bounds_the_time_on_and_is_spent_on_misses():
    false_alarms, none, steps = np.zeros(48, int), np.zeros(48, int), np.arange(48)
    false_alarms[:6] = 1, 9, 5, 3, 1, 1
    delays = np.where(steps < 9, 5.0 * steps, np.nan)[None]
    event = none[:1], np.array([99]), delays, delays
    tally = Tally(np.array(100), *event, false_alarms, none, none, none, np.zeros((48, 2)))

    def level(tally, allowed, time_on=0.05):
        return outlook(tally, None, Budget(allowed, 100, time_on), None).choice.level

    assert [level(tally, n) for n in (10, 6, 4, 2, 1, 0.5, 1e-9)] == [0, 2, 3, 4, 6, 7, 8]
    latched = tally._replace(overdue=np.maximum(40 - 10 * steps, 0))
    assert [level(latched, 10, time_on) for time_on in (0.05, 0.25, 1)] == [4, 2, 0]
    assert level(tally._replace(misnamed=1 * (delays[0] < 12)), 10) == 3
    no_sooner = tally._replace(delays=np.maximum(delays, 25))
    assert level(no_sooner, 10) == 5
    missed, silent = (
        no_sooner._replace(detections=delays * np.nan),
        tally._replace(false_alarms=none),
    )
    assert [
        outlook(t, silent, Budget(11, 100), None).choice.level for t in (no_sooner, missed)
    ] == [5, 0]

    both = outlook(tally, tally, Budget(12, 100), None)
    assert (both.choice, both.false_alarms) == ((2, 3), 8)


@pytest.mark.parametrize(("gap", "off_delay"), [(10, 0), (50, 3), (500, 8)])
def test_an_alarm_saves_no_more_evidence_than_the_gaps_between_events_allow(gap, off_delay):
    rests = [gap, gap, gap, 900, 900, 900, 900]
    # Neither an unlabelled sample nor a second stage is a rest.
    y = np.concatenate([np.repeat([0, 1, None, 1, 2], [rest, 20, 1, 20, 9]) for rest in rests])
    labels, _ = Segments.of([y], [len(y)])
    assert affordable_off_delay(labels, 0, 10) == off_delay
    assert affordable_off_delay(labels, NONE, 10) == 0


@pytest.mark.parametrize(
    ("precisions", "best"),
    [
        ({32: 0.98}, 32),
        ({32: 0.2, 128: 0.5, 512: 0.9}, 512),
        ({32: 0.2, 128: 0.5, 512: 0.505}, 128),
        ({32: 0.5, 128: 0.4, 8: 0.6}, 8),
        ({32: 0.5, 128: 0.5, 8: 0.5}, 32),
    ],
)
def test_the_window_moves_only_for_a_clear_gain(precisions, best):
    untried = dict(precisions)
    assert best_trial(lambda window: (untried.pop(window), window), 32, 1000) == best
    assert not untried
