"""A monitor's model of normal, and monitors with few labels or none."""

import logging

import numpy as np
import pytest
from conftest import fingerprint

import jetsc
from jetsc.monitoring.events import NONE, Segments
from jetsc.monitoring.normal import NormalModel, Views
from jetsc.monitoring.splits import divide
from tests.command_line import jetsc_command


def plant(seed, length=3000):
    """Two sensors that move together, one of their own, and an idle pump."""
    rng = np.random.default_rng(seed)
    load, own = np.sin(np.arange(length) / 40 + seed), rng.normal(size=(3, length))
    return np.stack([load + 0.1 * own[0], 10 + 2 * load + 0.2 * own[1], own[2], np.zeros(length)])


@pytest.fixture(scope="module")
def mon():
    x = [plant(seed) for seed in range(5)]
    x[0][2, 1000:1150] += 6  # Nobody has labelled these two faults.
    x[3][2, 400:500] += 6
    return jetsc.fit_monitor(x)


@pytest.mark.parametrize(
    ("channel", "change", "named"), [(2, 6, {2}), (0, 0.8, {0, 1}), (3, 1, {3})], ids=str
)
def test_with_no_labels_a_long_fault_is_one_anomaly_that_says_where(mon, channel, change, named):
    x = plant(7, 6000)
    x[channel, 1000:5000] += change
    anomalies = mon.alarms(x).anomalies
    (row,) = np.flatnonzero((anomalies.stop > 1000) & (anomalies.time < 5000))
    assert 1000 < anomalies.time[row] < 1020 < 5000 < anomalies.stop[row] < 5200
    assert channel in anomalies.channels[row]
    assert set(anomalies.channels[row]) <= named
    y = np.repeat(["normal", "fault", "normal"], [1000, 4000, 1000])
    result = jetsc.evaluate_monitor(mon, [x], [y])
    assert (result.detected, result.found, result.average_precision > 0.99) == (1, 0, True)


def test_with_no_labels_the_budget_is_kept_and_a_larger_one_is_spent(mon):
    x, y = [plant(seed) for seed in range(10, 20)], [["normal"] * 3000] * 10
    usual, large = (jetsc.evaluate_monitor(mon, x, y, jetsc.Budget(n, 1600, 0.2)) for n in (1, 8))
    assert (mon.budget, mon.classes.tolist()) == (jetsc.Budget(1, 1600), ["normal"])
    assert usual.rate <= 1.5 < 3 < large.rate <= 12
    assert usual.time_on <= mon.budget.time_on


def test_a_stream_that_opens_in_a_fault_says_so_and_recovers(mon):
    x = plant(8)
    x[2, :600] += 6
    anomaly, *_, last = mon.notices(x)
    assert (anomaly.kind, anomaly.channels) == ("anomaly", (2,))
    assert "opened so" in anomaly.reason
    assert last.kind == "over"


def test_an_unlike_machine_can_be_accepted_and_is_then_watched(mon, tmp_path):
    x = plant(9)
    x[2] += 40
    x[2, 2500:] += 6
    mon.save(tmp_path / "model")
    loaded = jetsc.load(tmp_path / "model")
    assert fingerprint(loaded) == fingerprint(mon)
    live = loaded.streams()
    update = live.push({"new": x[:, :500]})["new"]
    assert (update.anomaly, update.active) == (True, None)
    assert [n[:3] for n in update.notices] == [n[:3] for n in mon.notices(x[:, :500])]
    assert not live.accept("new").anomaly
    update = live.push({"new": x[:, 500:2400]})["new"]
    assert (update.anomaly, update.broken) == (False, False)
    assert live.push({"new": x[:, 2400:]})["new"].anomaly


def test_a_channel_that_disagrees_with_its_partner_can_be_accepted(mon):
    x, live = plant(9), mon.streams()
    x[0, 300:] += 0.8
    assert live.push({"a": x[:, :500]})["a"].anomaly
    live.accept("a")
    assert [n for n in live.push({"a": x[:, 500:]})["a"].notices if n.time > 1000] == []


def test_accepting_at_a_glitch_does_not_make_it_the_new_level(mon):
    x, live = plant(9), mon.streams()
    x[2, 499] = 1e3
    live.push({"a": x[:, :500]})
    live.accept("a")
    update = live.push({"a": x[:, 500:1000]})["a"]
    assert (update.anomaly, update.broken) == (False, False)


@pytest.mark.parametrize("labels", [[0, 1], ["OK", "leak"], [False, True]], ids=str)
def test_with_no_labels_any_usual_name_for_rest_is_understood(mon, labels):
    x = plant(7)
    x[2, 2000:] += 6
    result = jetsc.evaluate_monitor(mon, [x], [np.repeat(labels, [2000, 1000])])
    assert (result.events, result.detected, result.quiet_samples) == (1, 1, 2000)


def test_with_no_resting_label_the_last_class_may_have_one_example():
    labels, classes = Segments.of([np.repeat(list("abababababc"), 100)], [1100])
    parts = divide([plant(0, 1100)], labels, None, np.zeros(1, np.uint64), classes, NONE, seed=0)
    assert parts.held_out(0).tolist() == [True, True, False]


def test_a_dead_channel_raises_no_anomaly_through_its_partner_and_hides_none(mon):
    x = plant(11)
    x[1, 300:] = np.nan
    x[2, 2500:] += 6
    alarms = mon.alarms(x)
    assert alarms.broken.reason.tolist() == ["channel 1 has no readings"]
    assert (alarms.anomalies.stop - alarms.anomalies.time)[:-1].sum() < 100
    assert (2500 < alarms.anomalies.time[-1] < 2520, alarms.anomalies.channels[-1][0]) == (True, 2)


def test_a_distance_without_a_channel_is_that_of_the_others():
    rng = np.random.default_rng(0)
    values = np.float32(rng.normal(size=(500, 4, 3)) @ rng.normal(size=(3, 3)))
    views = Views(values, np.float32(rng.normal(size=(500, 5, 3))))
    model = NormalModel.fit(views)
    for kept in [0, 1, 2], [0, 2]:
        found, _ = model.distances(views, np.tile(~np.isin(range(3), kept), (500, 1)))
        for view in range(4):
            offsets = values[:, view] - model.mean[view]
            offsets -= (view == 1) * np.einsum("npc,pc->nc", views.predictors, model.coefficients)
            covariance = np.linalg.inv(model.precision[view])[np.ix_(kept, kept)]
            squares = [row @ np.linalg.solve(covariance, row) for row in offsets[:, kept]]
            np.testing.assert_allclose(
                found[:, view], np.log(np.divide(squares, 3) + 0.1), atol=1e-3
            )


def test_one_example_of_a_label_is_enough_and_a_constant_channel_moves_no_probability(caplog):
    x, y = plant(0, 1500), np.repeat(["ok", "jam", "ok"], [700, 200, 600])
    x[2] += 4 * (y == "jam")
    with caplog.at_level(logging.WARNING, "jetsc"):
        mon = jetsc.fit_monitor([x], [y], window=16)
    assert "even of one event" in caplog.text
    new = plant(1, 1500)
    new[2, 300:500] += 4
    proba = mon.proba(new)
    new[3, 1000:] = 1
    np.testing.assert_allclose(mon.proba(new)[:1010], proba[:1010], atol=1e-5)
    alarms = mon.alarms(new)
    assert (alarms.label.tolist(), alarms.channels) == (["jam"], [(2,)])
    assert (alarms.anomalies.channels[-1], alarms.anomalies.stop[-1]) == ((3,), 1500)


def test_a_head_does_not_learn_the_age_at_which_faults_began():
    rng, y = np.random.default_rng(0), np.repeat(["ok", "fault"], [100, 500])
    x = rng.normal(size=(7, 4, 600))
    x[1:, 0, 100:] += 0.8
    mon = jetsc.fit_monitor(list(x), [["ok"] * 600] + [y] * 6)
    is_fault = mon.proba(rng.normal(size=(4, 3000)))[:, 0] > 0.5
    assert is_fault[300:].mean() < 0.15


def test_the_commands_fit_explain_report_and_accept_with_no_labels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, new = plant(0, 6000), plant(1, 900)
    new[2, 600:] += 6
    for name, values in {"train": x, "new": new}.items():
        np.savetxt(f"{name}.csv", values.T, "%.3f", ",", header="a,b,c,d", comments="")
    ran = jetsc_command("fit", "train.csv", "--monitor", "--out", "model", "--quiet")
    assert (ran.status, "mostly normal" in ran.err) == (0, True)
    last = jetsc_command("predict", "model", "new.csv").rows[-1]
    assert (last["kind"], last["channels"]) == ("anomaly", "c")
    last = jetsc_command("explain", "model", "new.csv", "--plot", "why.png").rows[-1]
    assert (last["channel"], last["stop"], float(last["share"]) > 0.8) == ("c", "900", True)
    y = np.repeat(["normal", "fault"], [600, 300])
    jetsc.write_report(jetsc.load("model"), [new], [y], "page.html")
    assert "<b>1 of 1</b>" in (tmp_path / "page.html").read_text()

    stream, lines = (
        ("stream", "model", "--state", "state", "--ends"),
        (tmp_path / "new.csv").read_text(),
    )
    assert jetsc_command(*stream, stdin=lines).rows[-1]["kind"] == "anomaly"
    assert "no open stream '7'" in jetsc_command(*stream, "--accept", 7).err
    assert jetsc_command(*stream, "--acknowledge", 0, "--accept", 0).status == 0
    rows = jetsc_command(*stream, stdin="a,b,c,d\n").rows
    assert [(row["kind"], row["time"]) for row in rows] == [
        ("acknowledged", "900"),
        ("over", "900"),
    ]
