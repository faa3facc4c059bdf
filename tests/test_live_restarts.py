"""With `--state` and a source that replays, no failure loses or changes a decision."""

import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from operator import itemgetter
from unittest import mock

import numpy as np
import pytest

import jetsc
from jetsc.cli import service
from jetsc.storage.files import replacing
from tests.command_line import Ran, assert_one_line_error
from tests.live import (
    TIME_FORMATS,
    TIMEOUT,
    as_json,
    as_text,
    assert_decisions,
    batch_rows,
    decisions,
    in_pieces,
    make_log,
    reads,
    running,
    stream,
    stream_into,
    trained_on,
    wait_until,
)
from tests.test_released_formats import INDEX, V1, V2

V2_LINES = V2.with_name("v2_lines")
OLD_STATES = json.loads((V2_LINES / "index.json").read_text())
EVEN = ["id,time,flow,heat", "a,0,0,0", "a,1,0,0"]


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
        training_lines = make_log(x[:, :, :2], kind, spelling)[0] if kind == "even" else lines
        clf = trained_on(base, training_lines, tmp_path / "model", **options)
        return clf, as_json(lines), batch_rows(clf, lines)

    return make


@pytest.fixture(scope="module")
def released_sinn():
    return jetsc.load(V2 / "models" / "sinn")


@pytest.fixture
def fast_clock():
    """Each reading of the clock advances it a minute, so the state is saved after every read."""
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
    for stop in [*sorted(rng.integers(len(lines), size=8).tolist()), len(lines)]:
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


def closed_pipe():
    read_end, write_end = os.pipe()
    os.close(read_end)
    return write_end


@pytest.mark.parametrize(("target", "status"), [(closed_pipe, 141), (lambda: "/dev/full", 2)])
def test_a_decision_that_was_not_written_comes_after_the_restart(target, status, logged, tmp_path):
    clf, lines, expected = logged("even")
    with open(target(), "w") as output:
        options = "--state", tmp_path / "state"
        assert stream_into(output, clf, *options, stdin=as_text(lines)) == status
    assert_decisions(decisions(stream(clf, "--state", tmp_path / "state", stdin="")), expected)
    assert stream(clf, "--state", tmp_path / "state", stdin="").out == ""


def test_an_outlying_time_that_is_sent_again_does_not_count_again(base, tmp_path):
    lines = ["id,time,x,y", *(f"a,{time},0,0" for time in (1, 2, 10**9, 4, 5)), ""]
    for _ in range(2):
        stream(base, "--fixed-time", 9, "--state", tmp_path / "state", stdin="\n".join(lines))
    assert base.streams(jetsc.FixedTime(9)).restore(tmp_path / "state")["a"].time == 5


def test_an_id_that_is_used_again_survives_any_replay(base, tmp_path):
    times = [[1, 2, 10**9, 4], [11, 12], [21, 22]]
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


def test_an_end_at_an_outlying_time_counts_once(base, tmp_path):
    lines = [*run_of([11, 12]), *run_of([21, 22, 23])[:-1], "a,-999,0,0,true", *run_of([31])]
    assert times_decided(base, tmp_path / "state", lines, lines[1:]) == [2, 3, 1]


def test_a_dated_line_that_comes_again_after_the_end_opens_no_stream(base, tmp_path):
    dates = [f"2025-03-{day:02}" for day in range(1, 9)]
    first, second = run_of(dates[:4]), run_of(dates[3:], value=0.5)  # They share a time.
    assert times_decided(base, tmp_path / "state", first + first[2:] + second) == [4, 5]


def test_new_dates_inside_an_ended_run_begin_another_unless_they_are_few(base, tmp_path):
    dates = [f"2025-03-{day:02}" for day in range(1, 20)]
    old, late, back = run_of(dates[:8]), run_of(dates[2:3], 0.2)[:-1], run_of(dates[3:7], 0.5)
    runs = old, back, late + run_of(dates[10:], 0.7)
    assert times_decided(base, tmp_path / "state", *runs) == [8, 4, 9]


def test_a_replayed_end_spares_a_run_that_began_with_an_outlying_time(base, tmp_path):
    lines = run_of([11, 12, 13]) + run_of([-(10**9), 22, 23, 24, 25])
    clf = trained_on(base, ["id,time,flow,heat", "a,0,0,0", "a,1,0,0"])
    assert times_decided(clf, tmp_path / "state", lines[:-2], lines[1:]) == [3, 5]


@pytest.mark.parametrize("outlier", [-(10**9), 10**9])
def test_a_run_that_begins_with_an_outlying_time_is_decided_once(outlier, base, tmp_path):
    lines = run_of([11, 12, 13]) + run_of([outlier, 22, 23, 24]) + run_of([31, 32])
    assert times_decided(base, tmp_path / "state", lines[:10], lines[1:]) == [3, 4, 2]


@pytest.mark.parametrize("spell", [str, TIME_FORMATS["date"]], ids=["counts", "dates"])
@pytest.mark.parametrize("seed", range(3))
def test_stops_inside_any_line_and_replays_from_any_earlier_one_change_nothing(
    seed, spell, base, tmp_path
):
    rng, header = random.Random(seed), "id,time,end,channel,value\n"
    clf, lines = trained_on(base, EVEN), reused_ids(rng, spell)
    options = "--fixed-time", 19, "--every", "none"
    # A counter that is replayed from its id's very first time would start a new run.
    earliest = 0 if spell is not str else 4
    rows, done = [], 0
    for stop in [*sorted(rng.choices(range(earliest, len(lines)), k=6)), len(lines)]:
        starts = [n for n in range(earliest, done) if "true" not in lines[n]]
        start = rng.choice([done, rng.choice(starts or [done]), *starts[-2:]])
        cut = "".join(line[: rng.choice([0, -1, -3, 6])] for line in lines[stop : stop + 1])
        text = header + "".join(lines[start:stop]) + cut * ("true" not in cut)
        rows += stream(clf, *options, "--state", tmp_path / "state", stdin=text).rows
        done = stop
    whole = stream(clf, *options, stdin=header + "".join(lines)).rows
    assert sorted(rows, key=itemgetter("id")) == sorted(whole, key=itemgetter("id"))


@pytest.mark.parametrize("seed", range(2))
def test_a_replay_from_among_thinned_checksums_changes_nothing(seed, base, tmp_path):
    rng, header = random.Random(seed), "id,time,end,channel,value\n"
    clf = trained_on(base, EVEN)
    lines = reused_ids(rng, TIME_FORMATS["date"], runs=20)
    options, rows = ("--fixed-time", 19, "--every", "none"), []
    # The second start's replay stops short, and the third goes on from there.
    with mock.patch("jetsc.live.processor.MIN_CHECKSUMS", 16):
        for part in (lines[:-60], lines[:90], lines[90:-30], lines[:50] + lines[-30:]):
            text = header + "".join(part)
            rows += stream(clf, *options, "--state", tmp_path / "state", stdin=text).rows
    whole = stream(clf, *options, stdin=header + "".join(lines)).rows
    assert sorted(rows, key=itemgetter("id")) == sorted(whole, key=itemgetter("id"))


def reused_ids(rng, spell, runs=None):
    """Return lines for two ids that each have several runs, with pauses and outlying times."""
    by_id = []
    for name in "ab":
        lines, time = [], 100
        for _ in range(runs or rng.randint(2, 4)):
            for step in range(rng.choice([1, 3, 8, 15])):
                time += rng.choice([1, 1, 1, 2, 12])
                for channel in ("flow", "heat"):
                    is_outlier = step > 1 and rng.random() < 0.05
                    stamp = spell(rng.choice([-(10**6), 10**7 + time]) if is_outlier else time)
                    lines.append(f"{name},{stamp},,{channel},{rng.random():.6f}\n")
            lines.append(f"{name},,true,,\n")
        by_id.append(lines)
    order = [which for which, lines in enumerate(by_id) for _ in lines[2:]]
    rng.shuffle(order)
    return [by_id[which].pop(0) for which in [0, 0, 1, 1, *order]]


def test_a_truncated_line_that_does_not_come_again_counts_once_its_stream_goes_on(base, tmp_path):
    options = "--fixed-time", 19, "--state", tmp_path / "state"
    for lines in ("a,1,0,0.5,", "a,2,0,1.5,", "a,3,0,2,\na,,,,true"):
        ran = stream(base, *options, stdin=f"id,time,x,y,end\n{lines}")
    assert [row["time"] for row in ran.rows] == ["3"]


def test_a_replayed_end_neither_counts_a_truncated_line_nor_ends_its_run(base, tmp_path):
    lines, rows = ["id,time,x,y,end", *run_of([1, 2]), *run_of([3, 4, 5])], []
    for text in (
        "\n".join(lines[:6]),
        as_text([lines[0], *lines[2:5]]),
        as_text(lines[:1] + lines[5:]),
    ):
        rows += stream(base, "--fixed-time", 19, "--state", tmp_path / "state", stdin=text).rows
    assert [row["time"] for row in rows] == ["2", "3"]


def test_an_end_that_came_first_after_a_restart_is_known_in_a_later_replay(base, tmp_path):
    lines = run_of([1, 2, 3]) + run_of([4, 5, 6, 7])
    assert times_decided(base, tmp_path / "state", lines[:3], lines[3:6], lines[2:]) == [3, 4]


def test_a_run_like_the_last_is_no_replay_of_it(base, tmp_path):
    run = run_of(range(6))
    parts = run + run[:3], run[3:] + run_of(range(1, 6), value=1) + run
    assert times_decided(base, tmp_path / "state", *parts) == [6, 6, 5, 6]


def test_only_so_many_ended_ids_are_remembered(base, tmp_path):
    lines = ["id,time,x,y,end", *(f"{name},2025-03-14,0,0,true" for name in range(300))]
    options = "--state", tmp_path / "state"
    with mock.patch("jetsc.live.repeats.MAX_ENDED_IDS", 50):
        assert len(stream(base, *options, stdin=as_text(lines)).rows) == 300
    again = [int(row["id"]) for row in stream(base, *options, stdin=as_text(lines)).rows]
    assert again == list(range(len(again)))
    assert 100 < len(again) <= 250


def test_dates_outlast_the_checksums_of_ended_ids(base, tmp_path):
    days = [f"2025-03-{day:02}" for day in range(1, 5)]
    lines = [line.replace("a", str(name), 1) for name in range(120) for line in run_of(days)]
    with mock.patch.multiple("jetsc.live.repeats", _MAX_ENDED_LINES=50, _FEW_LINES=2):
        assert times_decided(base, tmp_path / "state", lines, lines[1:]) == [4] * 120


def test_the_state_remembers_the_zone_and_refuses_another(base, tmp_path):
    def run(clock, *zone):
        text = f"id,time,x,y\na,2025-03-14 {clock},0,0\n"
        return stream(base, "--state", tmp_path / "state", *zone, stdin=text)

    assert run("09:00", "--timezone", "Asia/Tokyo").status == 0
    assert "came again" in run("09:00").err
    assert_one_line_error(run("09:01", "--timezone", "UTC"), "saved with Asia/Tokyo")


@pytest.mark.parametrize(
    ("change", "cause"), [({"version": 99}, "upgrade jetsc"), ({"seen": 7}, "damaged")]
)
def test_a_record_that_cannot_be_read_is_refused_and_kept(change, cause, base, tmp_path):
    stream(base, "--state", state := tmp_path / "state", stdin="a,0,0")
    live = base.streams().restore(state)
    live.notes["jetsc stream"] |= change
    live.save(state)
    saved = state.read_bytes()
    assert_one_line_error(stream(base, "--state", state, stdin="a,0,0"), cause)
    assert state.read_bytes() == saved


def test_a_truncated_line_is_replaced_by_the_whole_one(base, tmp_path):
    header, first, second = "id,time,x,y\n", "a,1,0,0\n", "a,2,0,0.75\n"
    base = trained_on(base, [header, first])
    options = "--fixed-time", 2, "--state", tmp_path / "state"
    cut = stream(base, *options, stdin=header + first + second[:-2])
    assert (cut.status, cut.rows) == (0, [])
    assert "no line break" in cut.err
    whole = stream(base, *options[:2], stdin=header + first + second).rows
    assert stream(base, *options, stdin=header + second).rows == whole != []


def test_an_unreadable_time_in_a_replay_opens_no_stream_on_a_grid(base, tmp_path):
    clf = trained_on(base, ["id,time,flow,heat", "a,0,0,0"], every=1)
    lines = run_of([0, 1, "soon", 3, 4])
    assert times_decided(clf, tmp_path / "state", lines, lines[2:]) == [5]


@pytest.mark.parametrize("earlier", ["", '{"id": "a"}\n', '{"id": "a"}\n{"id": "b", "lab'])
def test_a_decision_is_not_glued_to_a_line_that_a_full_disk_cut(earlier, base, tmp_path):
    (out := tmp_path / "out").write_text(earlier)
    with out.open("a") as log:
        line = '{"id": "b", "value": [0, 0], "end": true}'
        stream_into(log, base, "--state", tmp_path / "state", stdin=line)
    *before, last = out.read_text().splitlines()
    assert (before, json.loads(last)["id"]) == (earlier.splitlines(), "b")


def test_streams_are_not_resumed_on_another_grid(logged, tmp_path):
    clf, lines, _ = logged("grid")
    stream(clf, "--state", tmp_path / "state", stdin=lines[0])
    ran = stream(clf, "--state", tmp_path / "state", "--every", "2h", stdin=lines[1])
    assert_one_line_error(ran, "saved under --every 1h: send each an end under that first, or")
    end = json.dumps({"id": json.loads(lines[0])["id"], "end": True})
    stream(clf, "--state", tmp_path / "state", stdin=end)
    assert stream(clf, "--state", tmp_path / "state", "--every", "2h", stdin=lines[1]).status == 0


def test_a_quiet_input_is_saved_and_an_idle_stream_is_forced(base, tmp_path, fast_clock):
    state, seen = tmp_path / "state", []

    def pieces():
        for piece in [b"a,0,0\n", *[None] * 11]:
            seen.append(list(base.streams(jetsc.FixedTime(9)).restore(state)))
            yield piece

    options = "--fixed-time", 9, "--save-every", 200, "--idle", "10min"
    ran = stream(base, "--state", state, *options, stdin=reads(pieces()))
    assert [ids for ids, _ in itertools.groupby(seen)] == [[], ["a"], []]
    assert [(row["id"], row["time"], row["forced"]) for row in ran.rows] == [("a", "1", "True")]
    assert "'a' is idle" in ran.err


def test_streams_that_version_1_saved_as_decided_count_as_delivered(tmp_path):
    facts = INDEX[V1]["streams"]["sinn"]
    clf = jetsc.load(V1 / "models" / facts["model"])
    state = shutil.copy(V1 / "streams" / "sinn.npz", tmp_path)
    live = clf.streams().restore(state)
    named = [one for one in live if isinstance(one, str | int)]
    waiting = {one: live.close(one).label for one in named if not live[one].decided}
    assert 0 < len(waiting) < len(named)
    ends = "\n".join(json.dumps({"id": one, "end": True}) for one in named)
    ran = stream(clf, "--state", state, stdin=ends)
    assert {row["id"]: row["label"] for row in decisions(ran)} == waiting


@pytest.mark.parametrize("name", OLD_STATES)
def test_a_state_of_format_2_resumes_whole(name, released_sinn, tmp_path):
    case, state = OLD_STATES[name], shutil.copy(V2_LINES / f"{name}.npz", tmp_path)
    for text in ("", case["in"]):  # The first start saves it in the present format.
        ran = stream(released_sinn, "--state", state, *case["options"], stdin=text)
    assert ran.status == 0, ran.err
    (wanted,) = Ran(0, case["out"], "").rows
    key = tuple(wanted[column] for column in ("id", "label", "time", "forced", "stamp"))
    assert_decisions(ran.rows, {key: float(wanted["confidence"])})
    assert len(ran.rows) == 1


def test_a_save_removes_what_a_killed_save_left_and_nothing_else(tmp_path):
    path, other = tmp_path / "a[1].npz", tmp_path / "a[1].npz.notes.tmp"
    for leftover in (other, tmp_path / f"a[1].npz.{'0f' * 8}.tmp"):
        leftover.write_text("half")
    with replacing(path) as slower:
        slower.write(b"slower")
        with replacing(path) as faster:
            faster.write(b"faster")
    assert (set(tmp_path.iterdir()), path.read_bytes()) == ({path, other}, b"slower")


@pytest.fixture
def default_sighup():
    """Undo nohup, if the tests run under it, since child processes would ignore SIGHUP too."""
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, before)


@pytest.mark.usefixtures("default_sighup")
def test_killed_at_random_points_it_still_gives_every_decision(logged, tmp_path):
    clf, lines, expected = logged("grid")
    rng, state, out = np.random.default_rng(0), tmp_path / "state", tmp_path / "out"
    command = sys.executable, "-m", "jetsc", "stream", tmp_path / "model", "--state", state
    stops = sorted(rng.integers(20, len(lines), size=2).tolist())
    for stop, number in zip(stops, (signal.SIGHUP, signal.SIGKILL), strict=True):
        pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
        with (
            out.open("a") as log,
            running(*command, "--save-every=1", stdout=log, **pipes) as child,
        ):
            print(*lines[:stop], "{", sep="\n", file=child.stdin, flush=True)
            assert any("not a JSON object" in line for line in child.stderr)  # It has read them.
            saved = state.read_bytes()
            second = stream(clf, "--state", state, stdin=as_text(lines))
            assert_one_line_error(second, "another command is using")
            if number == signal.SIGKILL:
                wait_until(lambda saved=saved: state.read_bytes() != saved)  # though it is quiet
                print(*lines[stop:][: rng.integers(60)], sep="\n", file=child.stdin, flush=True)
                time.sleep(rng.uniform(0, 0.02))
            child.send_signal(number)
            assert child.wait(TIMEOUT) == (130 if number == signal.SIGHUP else -number)
            assert state.read_bytes() != saved
    last = stream(clf, "--state", state, stdin="\n".join(lines[stops[-1] - 10 :]))
    assert_decisions([*map(json.loads, out.read_text().splitlines()), *decisions(last)], expected)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "model",
        "out",
        "state",
        "state.lock",
    ]


def minutes(start, count):
    return [str(np.datetime64(start) + np.timedelta64(n, "m")) for n in range(count)]


def samples_after(clf, state, *parts):
    """Run the command once for each list of timestamps.

    Returns, after each, the open stream's samples plus held lines, and the rows written so far.
    """
    counts, rows = [], 0
    for stamps in parts:
        text = as_text(["id,time,flow,heat", *(f"a,{stamp},0,0" for stamp in stamps)])
        with mock.patch("jetsc.live.processor.MIN_CHECKSUMS", 16):
            rows += len(stream(clf, "--every", "none", "--state", state, stdin=text).rows)
        tracks = clf.streams().restore(state).notes["jetsc stream"]["tracks"]
        counts.append((tracks["count"][0] + len(tracks["held"][0]), rows))
    return counts


@pytest.mark.parametrize(
    "stamps",
    [
        minutes("2024-05-14", 500) + minutes("2000-01-01", 600),
        minutes("2024-05-14", 30) + minutes("2000-01-01", 600),
        [0, *range(1715644800, 1715645400)],
        [*range(1715644800, 1715645000), *range(10), *range(1715944800, 1715945400)],
    ],
    ids=["set back", "set back early", "unset at first", "unset for a while"],
)
def test_a_clock_that_was_wrong_leaves_a_replay_provable(stamps, base, tmp_path):
    once, *again = samples_after(
        base, tmp_path / "state", stamps, stamps, stamps[1:], stamps[-499:]
    )
    assert again == [once] * 3


def test_a_stop_during_a_replay_counts_no_line_again(base, tmp_path):
    stamps = minutes("2024-05-14", 920)
    counts = samples_after(base, tmp_path / "state", stamps[:900], stamps[:39], stamps[900:])
    assert [samples for samples, _ in counts] == [900, 900, 920]


@pytest.mark.parametrize("odd", ["0", "1970-01-01 00:00"])
def test_odd_stamps_after_a_restart_leave_the_order_of_day_and_month_known(odd, base, tmp_path):
    may, june = ([f"{day}/2024 08:0{n}" for n in range(9)] for day in ("31/05", "01/06"))
    *_, once, again = samples_after(base, tmp_path / "state", may, [odd] * 2, june, june)
    assert again == once
