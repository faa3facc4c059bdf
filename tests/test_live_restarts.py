"""With `--state` and a source that replays, no failure loses or changes a decision."""

import contextlib
import io
import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from unittest import mock

import numpy as np
import pytest

import jetsc
from jetsc.cli import service
from jetsc.cli.answers import DecisionRelay
from jetsc.io.options import read_options
from jetsc.storage.files import replacing
from tests.live import (
    as_json,
    assert_decisions,
    batch_rows,
    decisions,
    in_pieces,
    make_log,
    remembering,
    stream,
)
from tests.test_released_formats import INDEX, V1

PATIENCE = 300  # seconds; only a failure waits this long


@pytest.fixture
def base(fitted):
    return fitted("sinn", ragged=True).with_rule(jetsc.Threshold(0.95))


@pytest.fixture
def logged(base, ragged_toy, tmp_path, tmp_path_factory, monkeypatch):
    """A model in `tmp_path / "model"`, JSON lines for it, and the batch's decisions."""
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)

    def make(kind, spelling="date"):
        x = ragged_toy[1].x[:6]
        lines, options = make_log(x, kind, spelling)
        shown = make_log(x[:, :, :2], kind, spelling)[0] if kind == "even" else lines
        clf = remembering(base, shown, tmp_path / "model", **options)
        return clf, as_json(lines), batch_rows(clf, lines)

    return make


@pytest.fixture
def hurried():
    """Each look at the clock takes a minute, so the state is saved after every read."""
    with mock.patch.object(service, "time") as clock:
        clock.monotonic.side_effect = itertools.count(step=60)
        yield


@pytest.mark.parametrize("spelling", ["number", "date"])
@pytest.mark.parametrize("kind", ["even", "rows", "grid"])
def test_restarts_anywhere_with_any_replay_give_the_batchs_decisions(
    kind, spelling, logged, tmp_path
):
    clf, lines, expected = logged(kind, spelling)
    rng, state, rows, saved = np.random.default_rng(1), tmp_path / "state", [], 0
    for stop in [*sorted(rng.integers(len(lines), size=12).tolist()), len(lines)]:
        kept = state.read_bytes() if state.exists() else b""
        start = int(rng.choice([0, saved, rng.integers(saved + 1)]))
        ran = stream(clf, "--state", state, stdin=in_pieces(lines[start:stop], rng))
        assert ran.status == 0, ran.err
        rows += decisions(ran)
        if stop < len(lines) and rng.random() < 0.4:  # as though it was killed before it saved
            state.write_bytes(kept)
        else:
            saved = stop
    assert_decisions(rows, expected)
    if spelling == "date":
        assert stream(clf, "--state", state, stdin="\n".join(lines)).out == ""


@pytest.mark.parametrize("failure", [BrokenPipeError(), OSError(28, "No space left on device")])
def test_a_decision_that_was_not_written_comes_after_the_restart(failure, logged, tmp_path):
    clf, lines, expected = logged("even")
    live = jetsc.Streams(clf, follow=False)
    relay = DecisionRelay(live, read_options(clf.reading))
    source = mock.Mock(buffer=io.BytesIO("\n".join([*lines, ""]).encode()))
    output = mock.Mock(**{"flush.side_effect": failure, "fileno.side_effect": OSError})
    with (
        mock.patch("sys.stdin", source),
        mock.patch("sys.stdout", output),
        pytest.raises(type(failure)),
    ):
        service.Service(relay, tmp_path / "state", 60, 60).run()
    assert_decisions(decisions(stream(clf, "--state", tmp_path / "state", stdin="")), expected)
    assert stream(clf, "--state", tmp_path / "state", stdin="").out == ""


def test_a_wild_time_that_is_sent_again_does_not_count_again(base, tmp_path):
    lines = ["id,time,x,y", *(f"a,{time},0,0" for time in (1, 2, 10**9, 4, 5)), ""]
    for _ in range(2):
        stream(base, "--fixed-time", 9, "--state", tmp_path / "state", stdin="\n".join(lines))
    assert base.streams(jetsc.FixedTime(9)).restore(tmp_path / "state")["a"].time == 5


@pytest.mark.parametrize("wild", [None, 2, 4])
def test_an_id_that_is_used_again_survives_any_replay(wild, base, tmp_path):
    times = [[1, 2, 3, 4, 5], [11, 12, 13], [21, 22, 23, 24]]
    if wild:
        times[0][wild] = 10**9
    lines = [line for run in times for line in (*(f"a,{t},0,0," for t in run), "a,,,,true")]
    options = "--fixed-time", 9, "--state", tmp_path / "state"
    for stop in range(1, len(lines)):
        for start in {min(1, stop), stop - 1}:
            (tmp_path / "state").write_bytes(b"")
            texts = (
                "\n".join(["id,time,x,y,end", *part, ""]) for part in (lines[:stop], lines[start:])
            )
            rows = [row for text in texts for row in stream(base, *options, stdin=text).rows]
            assert [int(row["time"]) for row in rows] == list(map(len, times)), (start, stop)


def test_an_id_that_ended_may_start_its_times_anew_after_a_restart(base, tmp_path):
    text = "id,time,x,y,end\na,0,0,0,\na,1,0,0,\na,2,0,0,true"
    runs = [stream(base, "--state", tmp_path / "state", stdin=text).rows for _ in range(2)]
    assert runs[0] == runs[1] != []


def run_of(times, value=0):
    return [*(f"a,{time},{value},0," for time in times), "a,,,,true"]


def times_decided(clf, state, *runs):
    """The time of each decision, where the command is started once for each list of lines."""
    texts = ("\n".join(["id,time,flow,heat,end", *lines, ""]) for lines in runs)
    ran = [stream(clf, "--fixed-time", 19, "--state", state, stdin=text) for text in texts]
    return [int(row["time"]) for one in ran for row in one.rows]


@pytest.mark.parametrize("last", [3, 5, 8])
@pytest.mark.parametrize("cut", [0, 2])
def test_a_new_run_within_the_old_ones_times_is_no_replay(last, cut, base, tmp_path):
    old, new = run_of(range(6)), run_of(range(1, last + 1), value=0.5)
    assert times_decided(base, tmp_path / "state", old, old[2:], new[:cut], new[cut:]) == [6, last]


@pytest.mark.parametrize(("end", "times"), [([], [5, 4]), (run_of([]), [3, 2, 4])])
def test_a_clock_that_was_wrong_for_a_while_loses_no_later_run(end, times, base, tmp_path):
    dates = [f"2025-03-{day:02}" for day in range(1, 9)]
    old = run_of(dates[:3])[:-1] + end + run_of(["2099-01-01", "2099-01-02"])
    assert times_decided(base, tmp_path / "state", old, old, run_of(dates[4:])) == times


def test_an_end_at_a_wild_time_counts_once(base, tmp_path):
    lines = [*run_of([11, 12]), *run_of([21, 22, 23])[:-1], "a,-999,0,0,true", *run_of([31])]
    assert times_decided(base, tmp_path / "state", lines, lines[1:]) == [2, 3, 1]


def test_a_dated_line_that_comes_again_after_the_end_opens_no_stream(base, tmp_path):
    dates = [f"2025-03-{day:02}" for day in range(1, 9)]
    first, second = run_of(dates[:4]), run_of(dates[3:], value=0.5)  # They share a time.
    assert times_decided(base, tmp_path / "state", first + first[2:] + second) == [4, 5]


def test_a_replayed_end_spares_a_run_that_began_with_a_wild_time(base, tmp_path):
    lines = run_of([11, 12, 13]) + run_of([-(10**9), 22, 23, 24, 25])
    clf = remembering(base, ["id,time,flow,heat", "a,0,0,0", "a,1,0,0"], tmp_path / "model")
    assert times_decided(clf, tmp_path / "state", lines[:-2], lines[1:]) == [3, 5]


@pytest.mark.parametrize("wild", [-(10**9), 10**9])
def test_a_run_that_begins_with_a_wild_time_is_decided_once(wild, base, tmp_path):
    lines = run_of([11, 12, 13]) + run_of([wild, 22, 23, 24]) + run_of([31, 32])
    assert times_decided(base, tmp_path / "state", lines[:10], lines[1:]) == [3, 4, 2]


def test_a_replay_may_start_between_the_channels_of_a_runs_first_time(base, tmp_path):
    rows = [f"a,{time},{name},0,\n" for time in range(3) for name in ("flow", "heat")]
    clf = remembering(base, ["id,time,flow,heat", "a,0,0,0"], tmp_path / "model")
    texts = ("".join(["id,time,channel,value,end\n", *r, "a,,,,true\n"]) for r in (rows, rows[1:]))
    runs = [stream(clf, "--state", tmp_path / "state", stdin=text).rows for text in texts]
    assert list(map(len, runs)) == [1, 0]


def test_a_line_that_its_source_cut_gives_way_to_the_whole_one(base, tmp_path):
    header, first, second = "id,time,x,y\n", "a,1,0,0\n", "a,2,0,0.75\n"
    base = remembering(base, [header, first], tmp_path / "model")
    options = "--fixed-time", 2, "--state", tmp_path / "state"
    cut = stream(base, *options, stdin=header + first + second[:-2])
    assert (cut.status, cut.rows) == (0, [])
    assert "no line break" in cut.err
    whole = stream(base, *options[:2], stdin=header + first + second).rows
    assert stream(base, *options, stdin=header + second).rows == whole != []


def test_an_unreadable_time_in_a_replay_opens_no_stream_on_a_grid(base, tmp_path):
    clf = remembering(base, ["id,time,flow,heat", "a,0,0,0"], tmp_path / "model", every=1)
    lines = run_of([0, 1, "soon", 3, 4])
    assert times_decided(clf, tmp_path / "state", lines, lines[2:]) == [5]


@pytest.mark.parametrize("earlier", ["", '{"id": "a"}\n', '{"id": "a"}\n{"id": "b", "lab'])
def test_a_decision_is_not_glued_to_a_line_that_a_full_disk_cut(earlier, base, tmp_path):
    (out := tmp_path / "out").write_text(earlier)
    relay = DecisionRelay(jetsc.Streams(base, follow=False), read_options())
    source = mock.Mock(buffer=io.BytesIO(b'{"id": "b", "value": [0, 0], "end": true}'))
    with out.open("a") as log, mock.patch("sys.stdin", source), mock.patch("sys.stdout", log):
        service.Service(relay, tmp_path / "state", 60, 60).run()
    *before, last = out.read_text().splitlines()
    assert (before, json.loads(last)["id"]) == (earlier.splitlines(), "b")


def test_streams_are_not_resumed_on_another_grid(logged, tmp_path):
    clf, lines, _ = logged("grid")
    stream(clf, "--state", tmp_path / "state", stdin=lines[0])
    ran = stream(clf, "--state", tmp_path / "state", "--every", "2h", stdin=lines[1])
    assert (ran.status, ran.err) == (2, "error: the streams were saved under --every 1h\n")


def test_a_quiet_input_is_saved_and_an_idle_stream_is_forced(base, tmp_path, hurried):
    state, seen = tmp_path / "state", []

    def read():
        seen.append(list(base.streams(jetsc.FixedTime(9)).restore(state)))
        return {1: b"a,0,0\n", 12: b""}.get(len(seen))

    with mock.patch("jetsc.cli.arrivals._read", read):
        options = "--fixed-time", 9, "--save-every", 200, "--idle", "10min"
        ran = stream(base, "--state", state, *options, stdin="")
    assert [ids for ids, _ in itertools.groupby(seen)] == [[], ["a"], []]
    assert [(row["id"], row["time"], row["forced"]) for row in ran.rows] == [("a", "1", "True")]
    assert "'a' is idle" in ran.err


def test_streams_that_version_1_saved_as_decided_count_as_delivered(tmp_path):
    facts = INDEX["streams"]["sinn"]
    clf = jetsc.load(V1 / "models" / facts["model"])
    state = shutil.copy(V1 / "streams" / "sinn.npz", tmp_path)
    live = clf.streams().restore(state)
    named = [one for one in live if isinstance(one, str | int)]
    waiting = {one: live.close(one).label for one in named if not live[one].decided}
    assert 0 < len(waiting) < len(named)
    ends = "\n".join(json.dumps({"id": one, "end": True}) for one in named)
    ran = stream(clf, "--state", state, stdin=ends)
    assert {row["id"]: row["label"] for row in decisions(ran)} == waiting


def test_a_save_removes_what_a_killed_save_left_and_nothing_else(tmp_path):
    path, other = tmp_path / "a[1].npz", tmp_path / "a[1].npz.notes.tmp"
    for leftover in (other, tmp_path / f"a[1].npz.{'0f' * 8}.tmp"):
        leftover.write_text("half")
    with replacing(path) as slower:
        slower.write(b"slower")
        with replacing(path) as faster:
            faster.write(b"faster")
    assert (set(tmp_path.iterdir()), path.read_bytes()) == ({path, other}, b"slower")


@contextlib.contextmanager
def running(*command, **streams):
    with subprocess.Popen(command, text=True, **streams) as child:
        try:
            yield child
        finally:
            child.kill()


def wait_until(done):
    deadline = time.monotonic() + PATIENCE
    while not done():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_killed_at_random_points_it_still_gives_every_decision(logged, tmp_path):
    clf, lines, expected = logged("grid")
    rng, state, out = np.random.default_rng(0), tmp_path / "state", tmp_path / "out"
    command = sys.executable, "-m", "jetsc", "stream", tmp_path / "model", "--state", state
    stops = sorted(rng.integers(20, len(lines), size=3).tolist())
    for stop, number in zip(stops, (signal.SIGKILL, signal.SIGHUP, signal.SIGKILL), strict=True):
        pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
        with (
            out.open("a") as log,
            running(*command, "--save-every=1", stdout=log, **pipes) as child,
        ):
            print(*lines[:stop], "{", sep="\n", file=child.stdin, flush=True)
            assert any("not a JSON object" in line for line in child.stderr)  # It has read them.
            saved = state.read_bytes()
            if number == signal.SIGKILL:
                wait_until(lambda saved=saved: state.read_bytes() != saved)  # though it is quiet
                print(*lines[stop:][: rng.integers(60)], sep="\n", file=child.stdin, flush=True)
                time.sleep(rng.uniform(0, 0.02))
            child.send_signal(number)
            assert child.wait(PATIENCE) == (130 if number == signal.SIGHUP else -number)
            assert state.read_bytes() != saved
    last = stream(clf, "--state", state, stdin="\n".join(lines[stops[-1] - 10 :]))
    assert_decisions([*map(json.loads, out.read_text().splitlines()), *decisions(last)], expected)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "out", "state"]


def test_it_sits_between_an_mqtt_subscriber_and_publisher(logged, tmp_path):
    broker = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
    if not (broker and shutil.which("mosquitto_sub")):
        pytest.skip("mosquitto and mosquitto-clients are not installed")
    _, lines, expected = logged("rows")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    config = tmp_path / "mosquitto.conf"
    config.write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\n")
    at, pipe = ("-h", "127.0.0.1", "-p", port, "-q", "1"), subprocess.PIPE
    source = "mosquitto_sub", *at, "-c", "-i", "jetsc", "-t", "plant/readings"
    sink = "mosquitto_sub", *at, "-c", "-i", "watcher", "-t", "plant/decisions"
    command = sys.executable, "-m", "jetsc", "stream", tmp_path / "model"
    with contextlib.ExitStack() as stack:
        stack.enter_context(running(broker, "-c", config))
        for subscriber in (source, sink):  # From then on, the broker keeps their messages.
            wait_until(lambda s=subscriber: subprocess.run([*s, "-E"], check=False).returncode == 0)
        readings = stack.enter_context(running(*source, stdout=pipe))
        relay = stack.enter_context(running(*command, stdin=readings.stdout, stdout=pipe))
        publisher = "mosquitto_pub", *at, "-l", "-t"
        stack.enter_context(running(*publisher, "plant/decisions", stdin=relay.stdout))
        text = "\n".join([*lines, ""]).encode()
        subprocess.run([*publisher, "plant/readings"], input=text, check=True, timeout=PATIENCE)
        enough = "-C", str(len(expected)), "-W", str(PATIENCE)
        received = subprocess.run([*sink, *enough], stdout=pipe, check=True).stdout
    assert_decisions(list(map(json.loads, received.splitlines())), expected)
