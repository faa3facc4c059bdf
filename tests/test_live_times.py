"""Live lines are read and placed in time as a file's rows are."""

import dataclasses
import io
from unittest import mock

import numpy as np
import pytest

import jetsc
from jetsc.live.tracks import SampleBuilder
from tests.command_line import assert_one_line_error
from tests.live import (
    TIME_FORMATS,
    as_json,
    as_text,
    assert_decisions,
    batch_rows,
    decisions,
    in_pieces,
    make_log,
    one_by_one,
    reads,
    stream,
    trained_on,
)
from tests.logs import ROWS, random_log


@pytest.fixture
def base(fitted):
    return fitted("sinn", ragged=True).with_rule(jetsc.Threshold(0.95))


@pytest.fixture
def x(ragged_toy):
    return ragged_toy[1].x[:6]


def trained(base, x, folder, kind, spelling):
    """Return a model and a log for it. A model of even times learns from a log with no gaps."""
    lines, options = make_log(x, kind, spelling)
    training_lines = make_log(x[:, :, :2], kind, spelling)[0] if kind == "even" else lines
    return trained_on(base, training_lines, folder, **options), lines


@pytest.mark.parametrize("spelling", TIME_FORMATS)
@pytest.mark.parametrize("kind", ["even", "rows", "grid"])
def test_a_log_replayed_with_no_options_gives_the_files_decisions(
    kind, spelling, base, x, tmp_path
):
    clf, lines = trained(base, x, tmp_path, kind, spelling)
    expected, rng = batch_rows(clf, lines), np.random.default_rng(0)
    assert {forced for _, _, _, forced, _ in expected} == {"True", "False"}
    for form in (lines, as_json(lines)):
        ran = stream(clf, stdin=in_pieces(form, rng))
        assert (ran.status, len(decisions(ran))) == (0, len(x)), ran.err
        assert_decisions(decisions(ran), expected)


@pytest.mark.parametrize("seed", range(36))
def test_one_log_reads_the_same_live_however_it_is_written(seed, base):
    """The model remembers this log, or else knows only the step and is given the log's options."""
    log = random_log(seed)
    plain = f"time,flow,heat\n2020-01-13,0,0\n{np.datetime64('2020-01-13T00:00:00') + log.step},0,0"
    known, options = ((log.text, log.options), (plain, {}))[seed % 2]
    options = options | {"channel_names": log.channels}
    reading = jetsc.read_recordings(io.BytesIO(known.encode()), **options).reading
    clf = dataclasses.replace(base, reading=reading, channel_names=log.channels)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in log.options.items()]
    pieces = log.text.encode().splitlines(keepends=True) if seed % 3 else [log.text.encode()]
    push = jetsc.Streams.push_array
    with mock.patch.object(jetsc.Streams, "push_array", autospec=True, side_effect=push) as pushed:
        ran = stream(clf, "--fixed-time", ROWS, *flags * (seed % 2), stdin=reads(pieces))
    assert (ran.status, "not read as a time" in ran.err) == (0, False), ran.err
    samples = np.concatenate([call.args[2] for call in pushed.call_args_list])
    np.testing.assert_array_equal(samples.T, log.x)
    as_file = jetsc.read_recordings(io.BytesIO(log.text.encode()), reading=reading, **log.options)
    assert ran.rows[0]["stamp"] == as_file.stamp(0, ROWS)


@pytest.mark.parametrize("place", [0, 1, 4])
@pytest.mark.parametrize("outlier", ["2099-01-01T00:00:00", "1970-01-01T00:00:00"])
@pytest.mark.parametrize("kind", ["even", "grid", "unknown"])
def test_one_outlying_time_harms_no_later_line(kind, outlier, place, base):
    rows = [f"a,2025-03-14T00:{minute:02}:00,{minute / 9},1" for minute in range(10)]
    options = {"grid": {"every": "1min"}, "unknown": {"every": "none"}}.get(kind, {})
    lines = ["id,time,flow,heat", *rows]
    clf = trained_on(base.with_rule(jetsc.FixedTime(8)), lines, **options)
    lines[1 + place] = f"a,{outlier},0,1"
    ran = stream(clf, stdin=in_pieces(lines, np.random.default_rng(place)))
    (row,) = ran.rows
    assert (row["time"], row["forced"]) == ("8", "False")
    assert row["stamp"] in ("2025-03-14T00:07:00", "2025-03-14T00:08:00")
    assert ran.err.count("warning") <= 1


@pytest.mark.parametrize("every", [None, "1min"])
@pytest.mark.parametrize(
    ("form", "odd"),
    [
        ("2025031400{:02}00", "0"),
        ("2025-03-14 00:{:02}", "01/02/24 00:00"),
        ("01/02/2025 00:{:02}", "02/13/2025 00:00"),
    ],
)
def test_a_stamp_of_another_kind_does_not_change_how_the_rest_read(form, odd, every, base):
    lines = ["id,time,flow,heat", *(f"a,{form.format(minute)},0,1" for minute in range(8))]
    training_lines = [*lines, "b,13/02/2025 00:00,0,1"] if "/" in form else lines
    clf = trained_on(base.with_rule(jetsc.FixedTime(9)), training_lines, every=every)
    reads = lines[:3], [*lines[3:5], f"b,{odd},0,1"], lines[4:]
    pieces = ["\n".join([*read, ""]).encode() for read in reads]
    ran = stream(clf, stdin=mock.Mock(**{"read1.side_effect": [*pieces, b""]}))
    assert_decisions([row for row in ran.rows if row["id"] == "a"], batch_rows(clf, lines))


@pytest.mark.parametrize("place", [0, 4], ids=["first start", "restart"])
@pytest.mark.parametrize("odd", ["14 Mar 2025 00:00", "2025-03-14T00:00:00Z", "0:00"])
def test_an_odd_first_timestamp_does_not_fix_the_format(odd, place, base, tmp_path):
    header, *rows = ["id,time,flow,heat", *(f"a,2025-03-14 00:0{m},{m / 9},1" for m in range(8))]
    clf = trained_on(base.with_rule(jetsc.FixedTime(7)), [header, *rows], every="1min")
    options = "--state", tmp_path / "state"
    stream(clf, *options, stdin=as_text([header, *rows[:place]]))
    ran = stream(clf, *options, stdin=one_by_one([header, f"b,{odd},0,1", *rows[place:]]))
    assert_decisions(ran.rows, batch_rows(clf, [header, *rows]))
    assert ran.err.count("warning") == 1


def test_another_format_takes_over_with_a_warning_once_most_stamps_have_it(base, tmp_path):
    header, *rows = ["id,time,flow,heat", *(f"a,2025-03-14 00:0{m},{m / 9},1" for m in range(8))]
    clf = trained_on(base.with_rule(jetsc.FixedTime(7)), [header, *rows], every="1min")
    options = "--state", tmp_path / "state"
    stream(clf, *options, stdin=as_text([header, *rows[:4]]))
    respelled = as_text([header, *rows[4:]]).replace("2025-03-14", "14 Mar 2025")
    ran = stream(clf, *options, stdin=respelled)
    assert_decisions(ran.rows, batch_rows(clf, [header, *rows]))
    assert "times are now read as '%d %b %Y %X'" in ran.err


def test_channels_that_are_sent_a_moment_apart_fill_one_sample(base):
    lines = ["id,time,flow,heat", *(f"a,{time},{time / 90},1" for time in range(0, 60, 10))]
    clf = trained_on(base.with_rule(jetsc.FixedTime(9)), lines)
    apart = [f"a,{time},flow,{time / 90}\na,{time + 1},heat,1" for time in range(0, 60, 10)]
    ran = stream(clf, stdin="\n".join(["id,time,channel,value", *apart]))
    (whole,) = stream(clf, stdin="\n".join(lines)).rows
    assert (ran.status, ran.rows) == (0, [whole | {"stamp": "51"}])


@pytest.mark.parametrize("seed", range(4))
def test_the_fast_path_for_regular_lines_changes_nothing(seed, base, x, tmp_path):
    clf, lines = trained(base, x, tmp_path, "even", "number")
    rng = np.random.default_rng(seed)
    for place in rng.integers(8, len(lines), size=12):
        cells = lines[place - rng.integers(8)].split(",")
        cells[1] = rng.choice([cells[1], "", "soon", "99999999", "5"])
        lines.insert(place, ",".join(cells))
    options = "--fixed-time", 15, *("--every", "none") * (seed % 2)
    fast = stream(clf, *options, stdin="\n".join(lines))
    with mock.patch.object(SampleBuilder, "place_fast", return_value=False):
        assert stream(clf, *options, stdin="\n".join(lines)) == fast
    assert len({row["id"] for row in fast.rows}) == len(x)


def test_a_late_reading_on_a_grid_counts_if_its_sample_is_open(base):
    lines = ["id,time,sensor,reading", "a,0,flow,1", "a,0,heat,1", "a,8,flow,2", "a,7,heat,0"]
    lines += ["a,6,flow,-1", "a,15,flow,0"]
    clf = trained_on(base.with_rule(jetsc.FixedTime(3)), lines, every=10)
    ran = stream(clf, stdin="\n".join(lines))
    assert ran.status == 0
    assert_decisions(ran.rows, batch_rows(clf, lines))
    assert "line 8: too late" in stream(clf, stdin="\n".join([*lines, "a,9,heat,1"])).err


def test_words_sentinels_and_unknown_channels_read_as_in_the_file(base):
    lines = ["id;time;flow;heat", "a;0;0,5;OFF", "a;1;-99;on", "a;2;1,020;ON", "b;0;1;off"]
    clf = trained_on(base.with_rule(jetsc.FixedTime(3)), lines, missing=-99)
    ran = stream(clf, stdin="\n".join(lines))
    assert (ran.status, ran.err) == (0, "")
    assert_decisions(ran.rows, batch_rows(clf, lines))
    by_row = "id;time;channel;value\nb;0;FLOW;1\nb;0;rssi;weak\nb;0;heat;off"
    other = stream(clf, stdin=by_row)
    assert (other.status, other.rows) == (0, ran.rows[1:])
    assert "'rssi': left out" in other.err


@pytest.mark.parametrize(
    ("trained_with", "text", "cause", "fix"),
    [
        ({"every": "1h"}, "id,flow,heat\na,1,2", "each line needs a time", "--every none"),
        ({"every": "1h"}, "id,time,flow,heat\na,5,1,2", "plain numbers", "--time-unit h"),
        ({"every": "1h"}, "id,time,flow,heat\na,1/2/2025,1,2", "its day", "--time-format %d/%m/%Y"),
        ({}, "id,time,flow,heat\na,1:00,1,2\na,4:00,1,2\na,7:00,1,2", "step", "--every none"),
    ],
)
def test_ambiguous_times_are_refused_with_the_option_that_resolves_them(
    trained_with, text, cause, fix, base
):
    lines = ["id,time,flow,heat", "a,0:00,1,2", "a,1:00,2,3"]
    clf = trained_on(base, lines, **trained_with)
    ran = stream(clf, stdin=text + "\n")
    assert_one_line_error(ran, cause)
    assert fix.split()[0] in ran.err
    assert stream(clf, *fix.split(), stdin=text).status == 0


def test_uneven_times_are_noticed_where_the_model_has_no_step(base):
    text = "id,time,x,y\n" + "\n".join(f"a,{time},0,0" for time in (0, 1, 2, 500))
    assert "uneven" in stream(base, stdin=text).err
    assert "uneven" not in stream(base, "--every", "none", stdin=text).err


def runs_of(base, times, *options, spell=str, **trained_with):
    """Stream one id's lines at these times, to a model with a fixed step and no early stop."""
    lines = ["id,time,flow,heat", *(f"a,{spell(time)},{n},1" for n, time in enumerate(times))]
    training_lines = ["id,time,flow,heat", f"a,{spell(0)},0,0", f"a,{spell(1)},0,0"]
    clf = trained_on(base.with_rule(jetsc.FixedTime(19)), training_lines, **trained_with)
    return stream(clf, *options, stdin=in_pieces(lines, np.random.default_rng(0)))


@pytest.mark.parametrize("spell", [str, TIME_FORMATS["date"]], ids=["counts", "dates"])
@pytest.mark.parametrize("gridded", [False, True])
@pytest.mark.parametrize(
    ("times", "lengths", "warning"),
    [
        ([0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3], [7, 4], "begins anew"),
        ([0, 1, 2, 3, 4, 5, 6, 2, 3, 4, 5, 6, 7], [7, 6], "begins anew"),
        ([0, 1, 2, 5, 3, 4, 6], [7], "before the last"),
        ([0, 1, 2, 3, 1], [4], "before the last"),
    ],
)
def test_a_clock_that_starts_again_begins_a_run_and_a_late_line_does_not(
    times, lengths, warning, gridded, spell, base
):
    every = ("1" if spell is str else "1min") if gridded else None
    ran = runs_of(base, times, spell=spell, every=every)
    assert ([int(row["time"]) for row in ran.rows], ran.status) == (lengths, 1)
    assert warning in ran.err


def test_a_backlog_of_dated_lines_begins_no_run(base):
    ran = runs_of(base, [0, 1, 9, 10, *range(2, 9), 11], spell=TIME_FORMATS["date"])
    assert ([row["time"] for row in ran.rows], ran.err.count("skipped")) == (["12"], 7)


@pytest.mark.parametrize("options", [(), ("--every", "1min"), ("--every", "none")])
def test_an_id_that_comes_back_the_next_day_with_no_end_gets_a_decision(options, base):
    times = [*range(20), *range(1440, 1460)]
    ran = runs_of(base, times, *options, spell=TIME_FORMATS["date"])
    assert [row["stamp"] for row in ran.rows] == [TIME_FORMATS["date"](t) for t in (18, 1458)]
    assert (ran.status, ran.err.count("begins anew")) == (1, 1)


def test_an_outlying_last_time_begins_no_run(base):
    assert len(runs_of(base, [0, 1, 2, 10**6]).rows) == 1


def test_a_sensor_that_lags_on_a_grid_begins_no_run(base):
    lines = ["id,time,sensor,reading", "a,0,flow,1", "a,0,heat,1", "a,8,flow,2", "a,9,flow,1"]
    lines += [*(f"a,{time},heat,{time}" for time in range(1, 8)), "a,15,flow,0"]
    clf = trained_on(base.with_rule(jetsc.FixedTime(3)), lines, every=10)
    ran = stream(clf, stdin=as_text(lines))
    assert ran.status == 0
    assert_decisions(ran.rows, batch_rows(clf, lines))


def test_plain_numbers_take_their_unit(base):
    training_lines = ["id,time,flow,heat", "a,0:00,1,2", "a,1:00,2,3"]
    clf = trained_on(base.with_rule(jetsc.FixedTime(9)), training_lines)
    text = "id,time,flow,heat\na,0,1,2\na,60,1,2\na,240,1,2"
    assert stream(clf, "--time-unit", "min", stdin=text).rows[0]["time"] == "5"


@pytest.mark.parametrize("every", ["1h", "none"])
def test_an_hourly_log_has_its_repeated_hour_twice_for_each_channel(every, base):
    clf = trained_on(base, ["id,time,flow,heat", "a,0,0,0"])
    stamps = (f"2025-10-26 {hour:02}:00" for hour in (0, 1, 2, 2, 3))
    lines = [f"a,{stamp},{name},1" for stamp in stamps for name in ("flow", "heat")]
    options = "--fixed-time", 9, "--timezone", "Europe/Berlin", "--every", every
    ran = stream(clf, *options, stdin=as_text(["id,time,channel,value", *lines]))
    assert (ran.status, [row["time"] for row in ran.rows]) == (0, ["5"])
