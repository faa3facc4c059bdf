"""The commands, and the report, on a monitor."""

import io
import json
from unittest import mock

import numpy as np
import pytest

import jetsc
from jetsc.cli import service
from jetsc.datasets.demo import make_demo_recordings
from jetsc.live import runs
from tests.command_line import assert_one_line_error, jetsc_command
from tests.live import as_text, decisions, in_pieces, reads, stream

HEADER = "id,time,flow,heat"
EPOCH = np.datetime64("2025-03-14T23:00:00")
LENGTH, STARTS, LASTS = 400, (100, 260), 50
FAULT = "<b>=leak"


def make_lines(name, seed, times=range(LENGTH)):
    values = np.random.default_rng(seed).normal(size=(LENGTH, 2)).round(3)
    for start in STARTS:
        values[start : start + LASTS, 0] += 4
    return [f"{name},{EPOCH + t},{a},{b}" for t, (a, b) in zip(times, values, strict=True)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Recordings, a table of their events, and the monitor that `jetsc fit` made of them."""
    folder = tmp_path_factory.mktemp("monitor")
    for split, names in (("train", "abc"), ("test", "de")):
        lines = [line for name in names for line in make_lines(name, ord(name))]
        events = [f"{name},{s},{s + LASTS},{FAULT}" for name in names for s in STARTS]
        (folder / f"{split}.csv").write_text("\n".join([HEADER, *lines]))
        (folder / f"{split}-events.csv").write_text("\n".join(["id,start,stop,label", *events]))
    options = [
        "--monitor",
        "--unlabelled",
        "ok",
        "--window",
        "16",
        "--per",
        "300",
        "--json",
        "--quiet",
    ]
    data = folder / "train.csv", "--events", folder / "train-events.csv"
    ran = jetsc_command("fit", *data, *options, "--out", folder / "model")
    assert ran.status == 0, ran.err
    (folder / "fit.json").write_text(ran.out)
    return folder


@pytest.fixture(scope="module")
def monitor(folder):
    return jetsc.load(folder / "model")


def batch(monitor, lines):
    """What the file of these lines gives, as (id, kind, time, stamp)."""
    logs = jetsc.read_recordings(io.StringIO("\n".join([HEADER, *lines])), reading=monitor.reading)
    return sorted(
        (name, notice.kind, notice.time, logs.stamp(case, notice.time))
        for case, name in enumerate(logs.ids)
        for notice in monitor.notices(logs.x[case])
    )


def said(rows):
    return sorted((row["id"], row["kind"], int(row["time"]), row["stamp"]) for row in rows)


def test_fit_learns_from_a_log_of_faults_and_keeps_its_options(folder, monitor):
    printed = json.loads((folder / "fit.json").read_text())
    assert (monitor.window, monitor.normal, monitor.sample_seconds) == (16, "ok", 1)
    assert (monitor.budget, monitor.channel_names) == (jetsc.Budget(1, 300), ("flow", "heat"))
    assert (printed["held_out_events"], printed["held_out_found"]) == (6, 6)


def test_evaluate_and_the_report_give_the_librarys_results_under_any_budget(folder, monitor):
    data = folder / "model", folder / "test.csv", "--events", folder / "test-events.csv"
    logs = jetsc.read_recordings(data[1], events=data[3], reading=monitor.reading)
    result = jetsc.evaluate_monitor(monitor, logs.x, logs.y, jetsc.Budget(30, "hour"))
    budget = "--false-alarms", 30, "--per", "hour"
    printed = json.loads(jetsc_command("evaluate", *data, *budget, "--json").out)
    assert printed.items() >= result.summary().items() >= {"events": 4, "found": 4}.items()
    assert printed["budget"] == "30 false alarms an hour"
    assert [row["f1"] for row in printed["classes"]] == result.f1.tolist()

    assert jetsc_command("report", *data, *budget, "--out", folder / "page.html").status == 0
    page = (folder / "page.html").read_text()
    assert "<b>4 of 4</b>" in page
    assert "where the budget is 30<" in page
    assert (page.count("data:image/png"), FAULT in page, "&lt;b&gt;=leak" in page) == (
        2,
        False,
        True,
    )


def test_evaluate_warns_of_training_recordings(folder):
    data = folder / "model", folder / "train.csv", "--events", folder / "train-events.csv"
    assert "3 recordings are in the training set" in jetsc_command("evaluate", *data).err


def test_predict_lists_each_alarm_once(folder, monitor):
    ran = jetsc_command("predict", folder / "model", folder / "test.csv")
    lines = (folder / "test.csv").read_text().splitlines()[1:]
    assert said(ran.rows) == [row for row in batch(monitor, lines) if row[1] == "alarm"]
    assert [row["label"] for row in ran.rows] == [FAULT] * 4


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("predict model test.csv --threshold 0.9", "--threshold is for a classifier"),
        ("predict model test.csv --false-alarms 2", "such as --per hour"),
        ("evaluate model test.csv", "or their file with --events"),
        ("explain model test.csv --background train.csv", "--background is for a classifier"),
        ("stream model --accept d", "need the --state"),
        ("fit train.csv --out new --window 9", "--window is for a monitor"),
        ("fit train.csv --out new --events train-events.csv", "jetsc fit --monitor"),
        (
            "fit train.csv --out new --monitor --id id --label id --every none --per day",
            "--interval",
        ),
    ],
)
def test_options_that_do_not_fit_are_refused(command, cause, folder, monkeypatch):
    monkeypatch.chdir(folder)
    assert_one_line_error(jetsc_command(*command.split()), cause)


def test_a_log_of_faults_alone_asks_for_a_label_for_rest(folder):
    data = folder / "train.csv", "--events", folder / "train-events.csv"
    ran = jetsc_command("fit", *data, "--monitor", "--normal", "fine", "--out", folder / "new")
    assert (ran.status, ran.err.endswith("--unlabelled fine\n")) == (2, True)


def test_restarts_and_replays_neither_lose_nor_repeat_a_row(monitor, tmp_path):
    gapped = make_lines("e", 1, [time + 90 * (time > 200) for time in range(LENGTH)])
    lines = [line for pair in zip(make_lines("d", 0), gapped, strict=True) for line in pair]
    rng, rows, done = np.random.default_rng(0), [], 0
    for stop in (215, 230, 403, 560, len(lines)):
        again = in_pieces([HEADER, *lines[rng.integers(done + 1) : stop]], rng)
        ran = stream(monitor, "--ends", "--state", tmp_path / "state", stdin=again)
        assert ran.status == 0, ran.err
        rows, done = rows + ran.rows, stop
    assert said(rows) == batch(monitor, lines)
    assert {row["kind"] for row in rows} == {"alarm", "over", "broken", "recovered"}
    assert stream(monitor, "--state", tmp_path / "state", "--per", 9, stdin=HEADER).status == 0


def test_a_kill_just_after_an_alarm_does_not_repeat_it(monitor, tmp_path):
    lines, state, kept = make_lines("d", 0)[80:150], tmp_path / "state", []

    def pieces():
        for piece in (as_text([HEADER, *lines]).encode(), None):
            kept.append(state.read_bytes())
            yield piece

    with mock.patch.object(service, "_SAVE_INTERVAL_FACTOR", 0):
        assert len(stream(monitor, "--state", state, stdin=reads(pieces())).rows) == 1
    state.write_bytes(kept[1])
    assert stream(monitor, "--state", state, stdin="\n".join([HEADER, *lines, ""])).rows == []


def test_a_long_gap_costs_little_and_keeps_the_count(monitor):
    def run(gap):
        lines = make_lines("d", 0, [time + gap * (time > 200) for time in range(LENGTH)])
        return lines, said(stream(monitor, "--ends", stdin="\n".join([HEADER, *lines])).rows)

    with mock.patch.object(runs, "_MAX_PENDING_VALUES", 10):
        lines, rows = run(2000)
    assert rows == batch(monitor, lines)
    later = [(kind, time + (10**8 - 2000) * (time > 2000)) for _, kind, time, _ in rows]
    assert [row[1:3] for row in run(10**8)[1]] == later


def test_a_day_in_doubt_is_asked_for_since_gaps_would_go_unseen(monitor, tmp_path):
    lines = make_lines("d", 0, [time + 300 * (time > 200) for time in range(LENGTH)])
    written = "\n".join([HEADER, *lines]).replace("2025-03-14T", "25/03/04 ")
    assert_one_line_error(stream(monitor, stdin=written), "give --time-format")
    assert stream(monitor, "--every", "none", stdin=written).status == 0
    state = "--state", tmp_path / "state.npz"
    ran = stream(
        monitor, *state, "--ends", "--time-format", "%y/%m/%d %H:%M:%S", stdin=written + "\n"
    )
    assert stream(monitor, *state, stdin='{"id": "d", "end": true}').status == 0
    assert [row[:3] for row in said(ran.rows)] == [row[:3] for row in batch(monitor, lines)]


def test_input_that_lacks_its_header_is_told_so(monitor):
    lines = "\n".join(f"{line},ok" for line in make_lines("d", 0))
    assert_one_line_error(stream(monitor, stdin=lines), "needs its header")


def test_what_is_kept_of_a_stream_does_not_grow(monitor, tmp_path):
    def size_after(times):
        lines = (f"d,{EPOCH + time},flow,0" for time in times)
        options = "--state", tmp_path / "state", "--every", "1000s"
        assert stream(monitor, *options, stdin=as_text(["id,time,channel,value", *lines])).err == ""
        return (tmp_path / "state").stat().st_size

    with mock.patch("jetsc.live.processor.MIN_CHECKSUMS", 16):
        assert size_after(range(400)) + 300 > size_after(range(400, 4000))


def test_a_clock_that_is_set_back_does_not_blind_it(monitor, tmp_path):
    lines = make_lines("d", 0)[:90] + make_lines("d", 0, range(-(10**4), LENGTH - 10**4))
    state = "--state", tmp_path / "state"
    first = stream(monitor, *state, stdin="\n".join([HEADER, *lines[:300], ""]))
    assert "begins anew" in first.err
    (row,) = stream(monitor, *state, stdin="\n".join([HEADER, *lines[300:], ""])).rows
    assert 0 <= (np.datetime64(row["stamp"]) - EPOCH).astype(int) + 10**4 - STARTS[1] < LASTS


def counted(lines):
    """The lines with seconds since the device started in place of dates."""
    rows = (line.split(",") for line in lines)
    return [f"{name},{(np.datetime64(at) - EPOCH).astype(int)},{a},{b}" for name, at, a, b in rows]


def test_a_device_that_restarts_with_the_command_is_no_replay(monitor, tmp_path):
    options, header = ("--state", tmp_path / "state"), "id,time_s,flow,heat"
    with mock.patch("jetsc.live.processor.MIN_CHECKSUMS", 16):  # Its first times are forgotten.
        before = counted(make_lines("d", 0, range(0, LENGTH)))
        assert len(stream(monitor, *options, stdin=as_text([header, *before])).rows) == 2
        after = as_text([header, *counted(make_lines("d", 1))[30:]])
        ran = stream(monitor, *options, stdin=after)
    assert ran.rows == stream(monitor, stdin=after).rows
    assert (len(ran.rows), ran.status, ran.err.count("begins anew")) == (2, 1, 1)


@pytest.mark.parametrize("epoch", [False, True])
def test_dates_prove_a_replay_that_goes_back_past_the_checksums(epoch, monitor, tmp_path):
    lines, options = make_lines("d", 0), ("--state", tmp_path / "state")
    if epoch:
        lines = counted(make_lines("d", 0, range(1_700_000_000, 1_700_000_000 + LENGTH)))
    with mock.patch("jetsc.live.processor.MIN_CHECKSUMS", 16):
        ran = [
            stream(monitor, *options, stdin=as_text([HEADER, *part]))
            for part in (lines[:200], lines[5:] + lines)
        ]
    assert [(one.status, len(one.rows)) for one in ran] == [(0, 1), (0, 1)]


@pytest.mark.parametrize("start", [-EPOCH.astype(int), 30, 200, 370])
def test_a_dated_clock_that_comes_back_earlier_loses_no_reading(start, monitor, tmp_path):
    """The device's first lines too were dated 1970, until it learned the time."""
    unset = make_lines("d", 2, range(-EPOCH.astype(int), LENGTH - EPOCH.astype(int)))[:1]
    before, after = make_lines("d", 0)[1:], make_lines("d", 1, range(start, start + LENGTH))
    options = "--state", tmp_path / "state"
    with mock.patch("jetsc.live.processor.MIN_CHECKSUMS", 16):
        ran = [
            stream(monitor, *options, stdin=as_text([HEADER, *part]))
            for part in (unset + before, after[:5], after[5:])
        ]
    assert said(ran[2].rows) == [row for row in batch(monitor, after) if row[1] == "alarm"]
    assert (ran[1].err + ran[2].err).count("begins anew") == 1


def test_an_ids_rows_come_in_time_order_after_a_restart(monitor, tmp_path):
    lines = make_lines("d", 0, [time + 90 * (time > 230) for time in range(LENGTH)])
    options = "--ends", "--state", tmp_path / "state"
    stream(monitor, *options, stdin=as_text([HEADER, *lines[:231]]))
    rows = stream(monitor, *options, stdin=as_text([HEADER, *lines[231:]])).rows
    times = [int(row["time"]) for row in rows]
    assert (times, rows[0]["kind"]) == (sorted(times), "broken")


@pytest.mark.parametrize("back", [125, 10**4])
def test_an_alarm_ends_when_the_clock_is_set_back(back, monitor):
    later = make_lines("d", 1, range(130 - back, 130 - back + LENGTH))
    with mock.patch("jetsc.live.processor.MIN_CHECKSUMS", 16):
        ran = stream(monitor, "--ends", stdin=as_text([HEADER, *make_lines("d", 0)[:130], *later]))
    assert [row["kind"] for row in ran.rows] == ["alarm", "over"] * 3
    assert said(ran.rows[2:]) == batch(monitor, later)
    assert (ran.rows[1]["time"], ran.rows[1]["label"], ran.status) == ("130", FAULT, 1)


def test_local_times_go_through_the_autumn_change_in_their_zone(monitor, tmp_path):
    start = np.datetime64("2025-10-26T01:00:00") - 120  # An alarm is on when the clocks go back.
    offset = (start - EPOCH).astype(int)
    utc = make_lines("d", 0, range(offset, offset + LENGTH))
    local = make_lines("d", 0, [offset + t + 3600 * (1 + (t < 120)) for t in range(LENGTH)])
    options, rows = ("--ends", "--timezone", "Europe/Berlin", "--state", tmp_path / "state"), []
    for part in (local[:110], local[50:200], local[100:]):
        ran = stream(monitor, *options, stdin=as_text([HEADER, *part]))
        assert ran.status == 0, ran.err
        rows += ran.rows
    assert [row[:3] for row in said(rows)] == [row[:3] for row in batch(monitor, utc)]
    assert "see --timezone" in stream(monitor, stdin=as_text([HEADER, *local])).err


def test_an_end_for_a_mistyped_id_brings_a_note(monitor):
    lines = '{"id": "pump-10", "flow": 0.1, "heat": 0.2}\n{"id": "%s", "end": true}\n'
    assert "no stream with that id" not in stream(monitor, stdin=lines % "pump-10").err
    assert "no stream with that id" in stream(monitor, stdin=lines % "pump-1O").err


def test_a_silent_source_is_reported_in_the_form_of_its_lines(monitor):
    source = reads([b'{"id": 7, "flow": 0.1, "heat": 0.2}\n', None, None])
    with mock.patch.object(service, "time", **{"monotonic.side_effect": range(0, 10**6, 60)}):
        (row,) = decisions(stream(monitor, "--idle", "1min", stdin=source))
    assert row == {**row, "id": 7, "kind": "broken", "label": None, "confidence": None, "time": 1}


def test_the_demo_recordings_export_as_they_are(tmp_path):
    assert jetsc_command("datasets", "demopump", "--export", tmp_path).status == 0
    logs = jetsc.read_recordings(tmp_path / "DemoPump-test.csv")
    test = make_demo_recordings()[1]
    np.testing.assert_array_equal(logs.x, test.x)
    np.testing.assert_array_equal(logs.y, test.y)
    assert (logs.interval, logs.channels) == (test.interval, test.channels)
