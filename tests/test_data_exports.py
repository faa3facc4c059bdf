"""Logs and events as real programs export them, each of a kind that is easy to misread."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from jetsc import Ambiguous, read_recordings, read_series

nan = np.nan
TEN_SECONDS = pd.date_range("2023-06-05 03:00", periods=12, freq="10s")
HALF_SECONDS = "Time (s),level\n" + "".join(f"{t / 2},{t % 7}.25\n" for t in range(12))


def read(text, reader=read_recordings, **options):
    second = {name: io.StringIO(options[name]) for name in ("events", "labels") if name in options}
    return reader(io.StringIO(text), **options | second)


def log(stamps, head="time,level", cells="{row}.5"):
    rows = (
        f"{stamp},{cells.format(row=row, odd=row * 7 % 5)}\n" for row, stamp in enumerate(stamps)
    )
    return head + "\n" + "".join(rows)


def label_initials(logs):
    """The first letter of each label in the first recording, with "." for no label."""
    return "".join("." if label is None else str(label)[0] for label in logs.y[0])


def answered(text, answers, reader=read_recordings, **options):
    """Read text that must raise Ambiguous for each of `answers` in turn, offering that value."""
    for option, value in answers.items():
        with pytest.raises(Ambiguous) as asked:
            read(text, reader, **options)
        assert {(option, value), (option, ...)} & {*asked.value.remedies}
        options[option] = value
    return read(text, reader, **options)


@pytest.mark.parametrize("clock", [" - %H:%M", " %H", " %I %p", " %Hh%M", " %H.%M.%S"])
@pytest.mark.parametrize("day", ["%d/%m/%Y", "%d/%m/%y", "%m/%d/%y"])
def test_days_keep_their_order_whatever_the_clock_looks_like(day, clock):
    logs = read(log(pd.date_range("2022-03-05", periods=120, freq="12h").strftime(day + clock)))
    assert (logs.x[0].tolist(), logs.interval) == ([[t + 0.5 for t in range(120)]], 43200)


@pytest.mark.parametrize("offset", ["GMT%z", "UTC%z", "GMT%z (local time)"])
@pytest.mark.parametrize("start", ["2023-03-26", "2023-10-28 23:00"])
def test_an_offset_after_gmt_has_the_usual_sign(start, offset):
    times = pd.date_range(start, periods=16, freq="15min", tz="UTC").tz_convert("Europe/Paris")
    assert read(log(times.strftime(f"%F %T {offset}"))).x[0].tolist() == [[*np.arange(16) + 0.5]]


def test_a_file_for_each_sensor_is_a_run_for_each_folder(tmp_path):
    for run in ("jog", "walk"):
        (tmp_path / run).mkdir()
        for sensor, unit, lag in (("Accelerometer", "g", 0), ("Gyroscope", "rad/s", 2)):
            times = [(10 * t + lag) / 1000 for t in range(4)]
            text = log(times, f"Time (s),X ({unit}),Y ({unit})", f"{{row}},{len(run)}{{odd}}")
            (tmp_path / run / f"{sensor}.csv").write_text(text)
    with pytest.raises(Ambiguous, match="runs='folder'"):
        read_recordings(tmp_path)
    with pytest.raises(Ambiguous, match="every='10ms'"):
        read_recordings(tmp_path, runs="folder")
    logs = read_recordings(tmp_path, runs="folder", every="10ms")
    assert (logs.ids.tolist(), logs.channels[2]) == (["jog", "walk"], "Gyroscope X (rad/s)")
    assert_array_equal(logs.x[1][[0, 3]], [[0, 1, 2, 3, 3], [nan, 40, 42, 44, 41]])
    assert_array_equal(read_recordings(tmp_path / "walk", reading=logs.reading).x[0], logs.x[1])
    data = read_series(tmp_path, runs="folder", every="10ms", labels={"walk": 0, "jog": 1})
    assert (data.x.shape, data.y.tolist()) == ((2, 4, 5), [1, 0])


@pytest.mark.parametrize("name", ["seconds_elapsed", "uptime (s)"])
def test_a_copy_of_the_clock_is_not_a_channel(name):
    stamps = [f"{17 * 10**17 + t * 10**8},{t / 10}" for t in range(12)]
    logs = answered(log(stamps, f"time,{name},z,x", "{odd},{row}"), {"time": name})
    assert (logs.channels, logs.interval) == (("z", "x"), 0.1)
    assert read(log(range(12), f"time,{name},x", "{odd},{row}")).channels == (name, "x")


@pytest.mark.parametrize(
    "events",
    [
        "onset,duration,label\n1.0,2.0,left",
        "onset\tduration\ttrial_type\n1\t2\tleft",
        "start (s),stop (s),label\n1,3,left",
    ],
)
def test_seconds_do_not_count_as_rows(events):
    logs = answered("pulse\n" + "0.5\n" * 8, {"rate": 2}, events=events)
    assert (label_initials(logs), logs.interval) == ("..llll..", 0.5)
    dated = log(pd.date_range("2023-06-05", periods=8, freq="500ms"))
    answers = {} if "(s)" in events else {"events_time_unit": "s"}
    assert label_initials(answered(dated, answers, events=events)) == "..llll.."


@pytest.mark.parametrize("missing", ["unavailable", "-9999", "NA"])
def test_a_stated_missing_value_ends_the_reading_that_a_grid_holds(missing):
    text = f"time,heat\n0,1\n1,\n2,{missing}\n3,\n6,2\n"
    assert_array_equal(read(text, every=1, missing=missing).x[0], [[1, 1, nan, nan, nan, nan, 2]])


@pytest.mark.parametrize("column", ["entity_id", "sensor_id"])
def test_entities_with_one_value_each_are_channels_on_request(column):
    rows = [f"{name},{t}.5,{time}" for name in "ph" for t, time in enumerate(TEN_SECONDS)]
    text = "\n".join([f"{column},state,last_changed", *rows])
    logs = answered(text, {"channel": column, "time": "last_changed"})
    assert ([x.shape for x in logs.x], logs.channels) == ([(2, 12)], ("h", "p"))


@pytest.mark.parametrize("subjects", [("ann", "bo", "ann"), ("7", "8", "7")])
def test_a_column_of_subjects_is_the_group(subjects):
    rows = [f"{run},{who},{t},{t}.5,x" for run, who in enumerate(subjects) for t in range(2)]
    long = "\n".join(["id,subject,time,v,label", *rows])
    wide = "\n".join(["id,Patient,t0,t1,label", *rows[::2]])
    labels = "\n".join(["id,subject,a,b,label", *rows[::2]])
    bare = "id,t0,t1\n0,1,2\n1,1,2\n2,1,2"
    for text, options in ((long, {}), (wide, {}), (bare, {"labels": labels})):
        data = read(text, read_series, **options)
        assert (data.groups.tolist(), data.x.shape) == (list(subjects), (3, 2))
        assert data.columns["group"] in (("subject",), ("Patient",))
    assert read(long, read_series, group="none", ignore="subject").groups is None
    assert read(long.replace(subjects[1], subjects[0]), read_series).groups is None


@pytest.mark.parametrize(("name", "answers"), [("Time", {"time_unit": "ms"}), ("time_ms", {})])
def test_dated_events_label_times_that_are_an_epoch(name, answers):
    text = log(TEN_SECONDS.as_unit("ms").astype(int), f"{name},level")
    events = "start,end,label\n2023-06-05T03:00:30Z,2023-06-05T03:01:00Z,leak"
    logs = answered(text, answers, events=events)
    assert (label_initials(logs), logs.interval) == ("...lll......", 10)
    local = events.replace("T03", "T05").replace("Z", "")
    logs = answered(text, answers | {"events_timezone": "Europe/Berlin"}, events=local)
    assert label_initials(logs) == "...lll......"


BY_NUMBER = {"events_start": "0", "events_stop": "1"}


@pytest.mark.parametrize(
    ("events", "answers", "labels"),
    [
        ("0.750000\t2.000000\tknock\n4.1\t5.0\thum\n", BY_NUMBER, "..kk.....h.."),
        (
            "Tier,Begin Time - ss.msec,End Time - ss.msec,Annotation\nhand,0.7,1.9,wave",
            {"events_start": "Begin Time - ss.msec", "events_stop": "End Time - ss.msec"},
            "..ww........",
        ),
        (
            '# rig 4\n# kinds: "K"=knock, "H"=hum, "L"=leak\n# sides: "A"=front, "B"=back\n \n'
            "0.7\t1.9\tK\tside:A, loud\n4.1\t5.0\tH\tside:B, soft\n",
            BY_NUMBER | {"label": "2"},
            "..KK.....H..",
        ),
        ("id,start,end,label\n1,0.7,1.9,knock\n2,4.1,5,hum", {}, "..kk.....h.."),
        ("time,text\n0.7,sit\n2.2,walk\n4.1,sit", {"events_stop": "next"}, "..ssswwwwsss"),
        ("time,text\n0.7,sit\n2.2,walk\n4.1,sit", {"events_stop": "none"}, "..s..w...s.."),
        ("onset\tduration\ttrial_type\n0.5\t2\tleft\n1.5\t0\tpress", {}, ".llpl......."),
        ("onset\tduration\ttrial_type\n0.5\t1\tleft\n4.5\tn/a\tpress", {}, ".ll......p.."),
    ],
)
def test_events_of_other_programs(tmp_path, caplog, events, answers, labels):
    log = tmp_path / "logs" / "log.csv"  # Events may name files in the folders beside this one.
    log.parent.mkdir()
    log.write_text(HALF_SECONDS)
    answers = {"events_id": "none"} if events.startswith("id") else answers
    logs = answered("", answers, lambda _, **o: read_recordings(log, **o), events=events)
    assert label_initials(logs) == labels
    assert ("has no length" in caplog.text) == ("n/a" in events)


def test_a_table_of_events_takes_the_options_of_any_table():
    events = 'Rig "2\nfrom:len:what:who\n05|06|23 03h00m30:20:é:ann\n'.encode("cp1252")
    options = {"skip_rows": 1, "sep": ":", "encoding": "cp1252", "header": "yes", "ignore": "who"}
    options |= {"duration": "len", "time_format": "%d|%m|%y %Hh%Mm%S", "time_unit": "s"}
    options = {f"events_{name}": value for name, value in options.items()}
    logs = read_recordings(io.StringIO(log(TEN_SECONDS)), events=io.BytesIO(events), **options)
    assert label_initials(logs) == "...éé......."


def test_dated_events_with_no_header_keep_their_first_row():
    events = "".join(f"{TEN_SECONDS[row]},{TEN_SECONDS[row + 2]},leak\n" for row in (1, 6))
    assert label_initials(answered(log(TEN_SECONDS), BY_NUMBER, events=events)) == ".ll...ll...."


@pytest.mark.parametrize(
    ("rows", "labels"), [(range(12), "000011100000"), (range(20, -9, -2), "0.0.1.1.0.0.")]
)
def test_a_table_of_labels_with_times_is_joined_by_time(rows, labels):
    table = "Time (s),anomaly\n" + "".join(f"{t / 2},{int(4 <= t < 7)}\n" for t in rows)
    assert label_initials(read(HALF_SECONDS, labels=table)) == labels


def test_a_table_of_labels_with_a_date_for_each_recording_is_joined_by_id():
    text = "id,time,v\na,0,1\na,1,2\nb,0,3\nb,1,4"
    logs = read(text, labels="id,date,label\nb,2024-01-02,worn\na,2024-01-01,good")
    assert [y.tolist() for y in logs.y] == [["good"] * 2, ["worn"] * 2]


def test_events_that_are_lists_in_a_cell_get_their_cause():
    with pytest.raises(ValueError, match=r"^row 2, column 'spans' holds several numbers: [^\n]*$"):
        read(HALF_SECONDS, events='file,spans\nlog,"[[4, 13], [30, 38]]"')


@pytest.mark.parametrize("head", ["time,level", "\ufefftime, level", "time,level\nUTC,m"])
def test_a_header_that_comes_again_is_passed_over(head):
    text = log(range(60), head) + log(range(60, 120), head)
    assert read(text).x[0].tolist() == [[t % 60 + 0.5 for t in range(120)]]


def test_data_that_equal_their_first_row_are_not_taken_for_a_header_again():
    data = read("0,1,2\n0,1,2\n3,5,4\n0,1,2", read_series, header="yes", labels="a\nb\na")
    assert (data.x.tolist(), data.y.tolist()) == ([[0, 1, 2], [3, 5, 4], [0, 1, 2]], [*"aba"])


def test_a_column_may_have_one_unit_in_its_cells():
    text = log(TEN_SECONDS, "Time,Heat,Damp", "2{row}.5 °C,{odd}%")
    for variant in (text, text.replace(",", ";").replace(".", ",")):
        logs = read(variant)
        assert (logs.x[0].shape, logs.x[0][:, 1].tolist()) == ((2, 12), [21.5, 2])
    assert logs.columns["units"] == ("Heat (°C)", "Damp (%)")
    by_row = "time,channel,value\n0,heat,20 C\n0,damp,40%\n1,heat,21 C\n1,damp,41%"
    assert read(by_row).x[0].tolist() == [[40, 41], [20, 21]]
    with pytest.raises(ValueError, match=r"column 'Heat': '20\.5 °F' is not a number"):
        read(text.replace("°C", "°F", 1))
    with pytest.raises(ValueError, match=r"'20\.5 °F' is not a number of °C"):
        read(text.replace("°C", "°F"), reading=logs.reading)


@pytest.mark.parametrize("first", [1, 140])
def test_rs_row_names_have_no_place_in_the_header(first):
    stamps = [f'"{first + row}","{time}"' for row, time in enumerate(TEN_SECONDS[:4])]
    logs = read(log(stamps, '"date","heat","label"', "{row}.5,0").replace("3.5,0", "3.5,1"))
    assert (logs.channels, logs.x[0].shape, label_initials(logs)) == (("heat",), (1, 4), "0001")


def test_a_loggers_empty_columns_are_not_channels():
    top = "Logger\t\nSeparator\tTab\n\t\nChannels\t2\t\t\nDelta_X\t0.01\t0.01\t\n*End*\t\t\t\n"
    text = top + "X_Value\tforce\tshake\tComment\n" + "\t-0.86\t1.5\n\t0.25\t-2.5\n" * 4
    logs = answered(text, {"skip_rows": 6})
    assert (logs.x[0].shape, logs.channels) == ((2, 8), ("force", "shake"))


@pytest.mark.parametrize("time_format", ["%F %T %Z", "%F %T"])
@pytest.mark.parametrize("start", ["2023-11-05 05:00", "2023-03-12 06:00"])
def test_local_times_across_a_change_of_the_clocks_need_their_zone(start, time_format):
    times = pd.date_range(start, periods=12, freq="15min", tz="UTC").tz_convert("America/New_York")
    events = f"start,end,label\n{times[8]:%F %R},{times[10]:%F %R},leak"
    logs = answered(
        log(times.strftime(time_format)), {"timezone": "America/New_York"}, events=events
    )
    assert (logs.x[0].tolist(), label_initials(logs)) == ([[*np.arange(12) + 0.5]], "........ll..")


def test_an_event_in_the_repeated_hour_needs_its_offset():
    text, zone = log(["2023-11-05 00:00", "2023-11-05 03:00"]), "America/New_York"
    with pytest.raises(ValueError, match="came twice"):
        read(text, timezone=zone, events="start,end\n2023-11-05 01:30,2023-11-05 04:00")


def test_a_status_word_in_most_rows_is_offered_as_missing():
    text = "time,flow,level\n0,Shutdown,1\n1,Shutdown,3\n2,Shutdown,2\n3,0.5,4"
    assert_array_equal(answered(text, {"missing": "Shutdown"}).x[0][0], [nan, nan, nan, 0.5])


@pytest.mark.parametrize("every", [None, 1])
@pytest.mark.parametrize(("head", "rows"), [("time,level\n", 3), ("", 8)])
@pytest.mark.parametrize("offset", [0, 0.5])
def test_two_sessions_in_one_file_are_not_interleaved(head, rows, offset, every):
    text = log(range(rows)) + head + log(np.arange(rows) + offset, "", "1{row}")[1:]
    logs = answered(text, {"restarts": "split"}, every=every)
    expected = [[[*np.arange(rows) + 0.5]], [[*range(10, 10 + rows)]]]
    assert ([x.tolist() for x in logs.x], logs.ids.tolist()) == (expected, ["1", "2"])
    assert len(read(text, reading=logs.reading).x) == len(read(text, schema=logs.schema).x) == 2
    by_time = read(text, restarts="sort", every=0.5)
    assert len(by_time.x) == 1
    with pytest.raises(Ambiguous, match="restarts="):
        read(text, reading=by_time.reading)


def test_sessions_have_their_own_labels_and_keep_their_series_names(tmp_path):
    def session(label):
        rows = (f"{t},{name},{t}.5,{label}\n" for t in range(3) for name in ("u", "RunID", "v"))
        return "time,channel,value,label\n" + "".join(rows)

    (tmp_path / "a.csv").write_text(session("good") + session("worn"))
    (tmp_path / "b.csv").write_text(session("good"))
    data = read_series(tmp_path, restarts="split")
    assert (data.ids.tolist(), data.y.tolist()) == (["a", "a/2", "b"], ["good", "worn", "good"])
    assert data.x.shape == (3, 2, 3)


@pytest.mark.parametrize(
    "times",
    [
        [*range(10, 20), *range(10)],
        [*range(19, -1, -1)],
        [*range(1, 12), 0, *range(12, 20)],
        [*range(9), 10, 9, *range(11, 20)],
        [*range(8), 15, *range(8, 15), *range(16, 20)],
        [*range(8), *range(11, 15), 8, 9, 10, *range(15, 20)],
    ],
)
def test_rows_that_are_only_out_of_order_are_sorted(times):
    text = "time,v\n" + "".join(f"{t},{t}\n" for t in times)
    assert read(text).x[0].tolist() == [[*range(20)]]


@pytest.mark.parametrize("start", ["2024-05-14 10:16:30", "2024-05-14 09:50", "2016-11-03"])
def test_a_clock_that_is_set_back_a_little_or_by_years_is_ambiguous(start):
    parts = (pd.date_range(first, periods=20, freq="min") for first in ("2024-05-14 10:00", start))
    logs = answered(log([t for part in parts for t in part]), {"restarts": "split"}, every="1min")
    assert [x.ravel().tolist() for x in logs.x] == (np.arange(40) + 0.5).reshape(2, 20).tolist()


def test_a_split_separates_an_earlier_segment_but_not_one_outlying_row():
    times = [*range(20, 26), 27, 26, *range(28, 34), *range(10)]
    assert [x.shape for x in read(log(times), restarts="split").x] == [(1, 14), (1, 10)]


def test_a_session_with_no_row_of_labels_takes_its_series(tmp_path):
    (runs := tmp_path / "runs").mkdir()
    for name, sessions in (("a", 3), ("b", 1)):
        (runs / f"{name}.csv").write_text(log([*range(6)] * sessions))
    (labels := tmp_path / "y.csv").write_text("id,label\na,good\nb,bad\na/3,worn")
    data = read_series(runs, labels=labels, restarts="split")
    assert data.y.tolist() == ["good", "good", "worn", "bad"]


def test_nul_bytes_below_the_first_line_are_not_blamed_on_the_encoding():
    with pytest.raises(ValueError, match="row 3 has NUL bytes"):
        read("time,v\n0,1\n\0\0\x001,2\n2,3")


def test_one_channels_rows_may_follow_anothers():
    by_row = log(range(9), "time,channel,v", "a,{row}") + log(range(9), "", "b,{row}")
    by_column = log(range(9), "time,a,b", "{row},") + log(range(9), "", ",{row}")
    for text in (by_row, by_column):
        assert read(text, every=1).x[0].tolist() == [[*range(9)]] * 2


@pytest.mark.parametrize("every", [None, "10s"])
@pytest.mark.parametrize("origin", ["1970-01-01", "2000-01-01"])
@pytest.mark.parametrize("parts", ["ab", "ba", "abc"])
@pytest.mark.parametrize("epoch", [False, True])
def test_a_clock_that_is_not_set_splits_the_series(epoch, parts, origin, every):
    unset = pd.date_range(origin, periods=4, freq="10s")
    times = [{"a": TEN_SECONDS[:4], "b": unset, "c": TEN_SECONDS[8:]}[part] for part in parts]
    stamps = [int(time.timestamp()) if epoch else time for part in times for time in part]
    text, values = log(stamps, "time_s,v" if epoch else "time,v"), [*np.arange(len(stamps)) + 0.5]
    with pytest.raises(Ambiguous, match="row 6: the clock seems to start again") as asked:
        read(text, every=every)
    assert asked.value.remedies == [("restarts", "split"), ("time", "none")][: 1 if every else 2]
    logs = read(text, restarts="split", every=every)
    assert (len(logs.x), np.hstack(logs.x).tolist(), logs.interval) == (len(parts), [values], 10)


def test_a_clock_that_is_not_set_shows_among_rows_out_of_order():
    stamps = [start + t for start in (1_700_000_000, 0) for t in (1, 0, 3, 2, 5, 4)]
    logs = answered(log(stamps), {"restarts": "split"})
    assert [x.shape for x in logs.x] == [(1, 6)] * 2


def test_no_row_with_a_repeated_time_is_dropped_in_silence(caplog):
    text = log(np.arange(12) // 4)
    with pytest.raises(Ambiguous, match=r"drops 9 of 12 rows.* give time='none' or every='1'"):
        read(text)
    assert read(text, every=1).x[0].tolist() == [[3.5, 7.5, 11.5]]
    assert "leaves out 9 of 12 rows" in caplog.text
    caplog.clear()
    assert answered("t,u,v\n0,1,\n0,,2\n1,3,4\n1,3,4", {"every": "1"}).x[0].shape == (2, 2)
    assert not caplog.text


@pytest.mark.parametrize(
    ("units", "grouped"), [(("degC", "bar"), False), (("m/s2", "K"), False), (("U1", "U2"), True)]
)
def test_a_unit_of_measurement_is_no_group(units, grouped):
    rows = [f"{run},{unit},{t},{t}.5,x" for run, unit in enumerate(units) for t in range(2)]
    long = "\n".join(["id,unit,time,v,label", *rows])
    labels = "\n".join(["id,unit,a,b,label", *rows[::2]])
    for text, options in ((long, {}), ("id,t0,t1\n0,1,2\n1,1,2", {"labels": labels})):
        assert (read(text, read_series, **options).groups is not None) == grouped


def test_a_duration_of_two_parts_needs_the_unit_of_its_first():
    events = "start,duration\n2023-06-05 03:00:10,00:30\n2023-06-05 03:01:00,00:00:10"
    text = log(TEN_SECONDS)
    assert (
        label_initials(answered(text, {"events_time_unit": "min"}, events=events)) == ".eee..e....."
    )
    assert label_initials(read(text, events=events.replace("duration", "duration (min)")))[4] == "."
    assert label_initials(read(text, events=events, events_time_unit="h")) == "." + "e" * 11
    with pytest.raises(ValueError, match="write three parts"):
        read(HALF_SECONDS, events="start (s),duration\n1,00:02")


@pytest.mark.parametrize(
    ("head", "names", "sensors"),
    [
        ("time,value", ["damp", "heat"], True),
        ("time,value", ["sensor1", "sensor2"], True),
        ("time,x", ["Accelerometer", "Gyroscope"], True),
        ("time,value", ["run1", "run2"], False),
        ("time,value", ["pump_a", "pump_b"], False),
        ("time,flow", ["ann", "bo"], False),
    ],
)
def test_sensors_files_may_have_one_header(tmp_path, head, names, sensors):
    for name in names:
        (tmp_path / f"{name}.csv").write_text(log(TEN_SECONDS, head))
    answers = {"runs": "folder"} if sensors else {}
    logs = answered("", answers, lambda _, **options: read_recordings(tmp_path, **options))
    assert [x.shape for x in logs.x] == ([(2, 12)] if sensors else [(1, 12)] * 2)
    assert len(read_recordings(tmp_path, runs="file").x) == 2
