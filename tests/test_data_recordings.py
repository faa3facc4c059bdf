"""Recordings: a label for each sample, from a column or from a table of events."""

import random

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from jetsc import read_recordings, read_series
from jetsc.io import recordings

nan = np.nan
PLAIN = "flow\n" + "".join(f"{i}.5\n" for i in range(6))
DATED = "time,flow\n" + "".join(f"2024-03-01 08:00:0{i},{i}.5\n" for i in range(6))
TIMED = "time_ms,flow\n" + "".join(f"{i}0,{i}.5\n" for i in range(6))
NIGHT = "time,flow\n" + "".join(
    f"0{3 + (i > 2)}.03.2025 {(21 + i) % 24}:00,{i}.5\n" for i in range(6)
)
COUNTED = "time,flow\n" + "".join(f"{i + 1},{i}.5\n" for i in range(6))


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text, encoding="utf-8")

    return write


def label_initials(logs):
    """The first letter of each label in each recording, with "." for no label."""
    return ["".join("." if label is None else str(label)[0] for label in y) for y in logs.y]


def test_a_column_labels_each_sample_and_skipped_times_are_missing(write):
    rows = [(0, "0.0"), (1, "0.0"), (2, ""), (3, "1.0"), (5, "1.0"), (6, "1"), (7, "1"), (9, "0")]
    rows += [(10, "0"), (11, "0")]
    lines = [f"2020-03-01 15:44:{t:02};{t}.5;{-t};{label};0.0" for t, label in rows]
    header = "datetime;flow;heat;anomaly;changepoint"
    write({"rig/a/1.csv": "\n".join([header, *lines]), "rig/b/1.csv": f"{header}\n{lines[0]}"})
    logs = read_recordings("rig", label="anomaly", group="folder")
    assert label_initials(logs) == ["00.11111.000", "0"]
    assert [type(label) for label in logs.y[0][:3]] == [int, int, type(None)]
    assert_array_equal(logs.x[0][1], [0, -1, -2, -3, nan, -5, -6, -7, nan, -9, -10, -11])
    assert (logs.x[1].shape, logs.channels, logs.interval) == ((2, 1), ("flow", "heat"), 1)
    assert (logs.ids.tolist(), logs.groups.tolist()) == (["a/1", "b/1"], ["a", "b"])
    assert logs.stamp(0, 6) == "2020-03-01 15:44:05"
    later = read_recordings("rig/a/1.csv", reading=logs.reading)
    assert_array_equal(later.x[0], logs.x[0])
    assert label_initials(later) == label_initials(logs)[:1]
    assert read_recordings("rig", reading=logs.reading, use_labels=False).y is None
    with pytest.raises(ValueError, match=r"'anomaly', 'changepoint' could be the label"):
        read_recordings("rig")
    with pytest.raises(ValueError, match="read_recordings"):
        read_series("rig", label="anomaly")


def test_irregular_times_need_a_grid_on_which_labels_last(write):
    times = [("00:00", "ok"), ("00:07", "ok"), ("00:25", "bad"), ("00:26", "bad"), ("00:50", "")]
    write({"a.csv": "time,flow,label\n" + "".join(f"{t},1.5,{y}\n" for t, y in times)})
    with pytest.raises(ValueError, match="every="):
        read_recordings("a.csv")
    logs = read_recordings("a.csv", every="10min")
    assert (label_initials(logs), logs.interval, logs.ids.tolist()) == (["ooobb."], 600, ["a"])
    assert read_recordings("a.csv", every="none").interval is None


def test_recordings_take_no_more_room_than_their_samples():
    frame = pd.DataFrame({"id": np.r_[np.zeros(30_000, int), np.arange(1, 10_000)], "v": 0.5})
    logs = read_recordings(frame)
    assert (len(logs.x), logs.x[0].shape, logs.x[1].shape, logs.y) == (
        10_000,
        (1, 30_000),
        (1, 1),
        None,
    )


def test_a_channel_a_row_and_a_label_for_a_whole_recording(write):
    rows = "".join(f"{t},{c},{t}.5,{'b' * (c == 'p' and t == 1)}\n" for t in range(3) for c in "pq")
    write(
        {"a.csv": f"time,channel,value,label\n{rows}", "all/up/1.csv": PLAIN, "all/no/2.csv": PLAIN}
    )
    logs = read_recordings("a.csv")
    assert (label_initials(logs), logs.x[0].shape) == ([".b."], (2, 3))
    assert label_initials(read_recordings("all", label="folder")) == ["nnnnnn", "uuuuuu"]
    assert label_initials(read_recordings("all", labels={"1": "a", "2": "b"})) == [
        "bbbbbb",
        "aaaaaa",
    ]
    assert read_recordings("all").y is None


@pytest.mark.parametrize(
    ("recording", "events", "options", "labels"),
    [
        (PLAIN, "start,stop,label\n1,3,a\n3,4,b", {}, ".aab.."),
        (PLAIN, "Log of faults\n\nBegin;End;Type\n4;;b\n\n0;2;a\n1;3;a", {}, "aaa.bb"),
        (PLAIN, "start,stop\n1,3", {"unlabelled": "ok"}, "oeeooo"),
        (PLAIN, "onset,duration,label\n1,2,7", {"unlabelled": 0}, "077000"),
        (PLAIN, "event_id,file,start,stop,label,note\n1,a.csv,0,6,a,x", {}, "aaaaaa"),
        (DATED, "start,stop,label\n1,3,a", {}, ".aa..."),
        (DATED, "from,to,label\n2024-03-01T07:00,2024-03-01T08:00:01.5,a", {}, "aa...."),
        (DATED, "start,end,label\n01/03/2024 08:00:04,01/03/2024 09:00,a", {}, "....aa"),
        (DATED, "start,duration_s,label\n2024-03-01 08:00:02,2,a", {}, "..aa.."),
        (DATED, "start,stop,label\n2024-03-01 08:00:01,,a", {"every": "2s"}, ".aaa"),
        (DATED, "start,duration (mins),label\n2024-03-01 08:00:01,0.05,a", {}, ".aaa.."),
        (
            DATED,
            "date,start,end,label\n1.3.2024,8:00:01,8:00:03,a\n1.3.2024,8:00:05,8:01,b",
            {},
            ".aa..b",
        ),
        (DATED, "date,start,duration,label\n2024-03-01,08:00:01,00:00:02,a", {}, ".aa..."),
        (NIGHT, "start,end,label\n03.03.2025 23:00,04.03.2025 01:00,a", {}, "..aa.."),
        (
            NIGHT,
            "start,end,label\n3.3.2025 23:00:00,4.3.2025 1:00:00,a",
            {"time_format": "%d.%m.%Y %H:%M"},
            "..aa..",
        ),
        (
            NIGHT,
            "Start date,Start time,End date,End time\n2025-03-03,22:00,2025-03-04,01:00",
            {},
            ".eee..",
        ),
        (NIGHT, "date,from,to,label\n2025-03-03,22:00,01:00,a\n2025-03-04,02:00,,b", {}, ".aaa.b"),
        (PLAIN, "start,end,label,start_hr,end_hr\n1,3,a,60,90", {}, ".aa..."),
        (PLAIN, "start,stop,cycle\n0,2,wash\n3,5,spin", {}, "ww.ss."),
        (PLAIN, "start,stop,label\n0,3,door\n2,4,Door", {}, "dddD.."),
        (TIMED, "start (s),stop (s),label\n0.01,0.03,a", {}, ".aa..."),
        (TIMED, "start,stop,label\n10,30,a", {}, ".aa..."),
        (TIMED, "start_row,stop_row,label\n0,2,a", {}, "aa...."),
        (COUNTED, "start,stop,label\n1,3,a", {"events_by": "rows"}, ".aa..."),
        (COUNTED, "start,stop,label\n1,3,a", {"events_by": "times"}, "aa...."),
    ],
)
def test_events_as_people_write_them(write, recording, events, options, labels):
    write({"a.csv": recording, "events.csv": events})
    assert label_initials(read_recordings("a.csv", events="events.csv", **options)) == [labels]


@pytest.mark.parametrize(
    ("recording", "events", "message"),
    [
        (PLAIN, "start,stop,label\n0,5,a\n1,2,a\n3,4,b", "row 2 and row 4 give one sample two"),
        (PLAIN, "start,stop,label\n1,3,a\n4,7,a", "row 3: .* has 6 rows"),
        (PLAIN, "start,stop,label\n-1,3,a", "row 2: .* has 6 rows"),
        (PLAIN, "start,stop,label\n3,3,a", "the stop must be after the start"),
        (PLAIN, "start,stop,label\n0.5,3,a", "the recordings have no times"),
        (PLAIN, "start,stop,label\n0,1,a\n1,2,a\nsoon,3,a", "row 4, column 'start': cannot read"),
        (PLAIN, "start,stop,label\n0,1,a\n1,3,", "row 3, column 'label': the label is missing"),
        (PLAIN, "when,label\n1,a", "no one column is called start"),
        (PLAIN, "id,start,stop,label\na,0,1,a\nqq,1,3,a", "row 3.* there is no recording 'qq'"),
        (PLAIN, "start,stop,cause,crew\n0,1,a,b", "could be the label"),
        (PLAIN.replace("2.5", '""'), "start,stop,label\n1,3,a", "there are empty ones"),
        (COUNTED, "start,stop,label\n1,3,a", "events_by='rows' or events_by='times'"),
        (DATED, "start,duration\n2024-03-01 08:00:01,2", "'duration' has no unit"),
        (
            DATED,
            "date,start,end\n2024-03-01,8:00,9:00\n2024-03-02,,",
            "row 3.* the time is missing",
        ),
        (DATED, "date,start,end date,end\n2024-03-01,8:00,2024-03-02,", "the time is missing"),
        (DATED, "date,start,end\n2024-03-01,8:00:02,8:00", "the stop must be after the start"),
        (DATED, "date,start,end\n2024-03-01,1,3", "may count rows or be times of day"),
        (DATED, "date,start,end\n2024-03-01,8:00,8:99", "cannot read '8:99'"),
        (DATED, "start,stop\n2024-03-02 08:00,2024-03-02 09:00", "runs from 2024-03-01T08:00:00"),
        (DATED, "start,stop\n2024-03-01 08:00Z,2024-03-01 09:00Z", "with no time zone"),
    ],
)
def test_events_that_cannot_be_right_are_refused(write, recording, events, message):
    write({"a.csv": recording, "events.csv": events})
    with pytest.raises(ValueError, match=f"^events.csv: .*{message}"):
        read_recordings("a.csv", events="events.csv")


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
@pytest.mark.parametrize(
    "length", [{"duration": "42 min"}, {"duration": "00:42:00"}, {"duration (h)": 0.7}], ids=str
)
def test_a_duration_covers_the_same_samples_as_its_end(unit, length):
    times = pd.date_range("2025-06-02", periods=6000, freq="70s", unit=unit)
    frame, starts = pd.DataFrame({"time": times, "flow": 0.5}), times[::60].astype(str)
    (y,) = read_recordings(frame, events=pd.DataFrame({"start": starts} | length)).y
    assert_array_equal(y == "event", np.arange(6000) % 60 < 36)


@pytest.mark.parametrize("time_format", ["%d.%m.%Y %H:%M", "%m/%d/%Y %H:%M", "%d/%m/%y %H:%M"])
def test_a_run_past_midnight_shows_where_the_day_is(time_format):
    def read(*segments):
        times = [pd.date_range(start, periods=rows, freq="1min") for start, rows in segments]
        stamps = times[0].append(times[1:]).strftime(time_format)
        return read_recordings(pd.DataFrame({"time": stamps, "flow": 0.5}))

    night, day = read(("2025-03-04 20:00", 9000)), read(("2025-03-04 08:00", 50))
    assert (night.x[0].shape, night.interval, day.interval) == ((1, 9000), 60, 60)
    kept = night.reading["time_format"], day.reading["time_format"]
    assert kept == (time_format.replace("%H:%M", "%X"), None)


def test_midnight_settles_a_year_that_is_first_but_not_visits_a_month_apart():
    hours = pd.date_range("2025-03-04", periods=72, freq="1h").strftime("%y-%m-%d %H:%M")
    logs = read_recordings(pd.DataFrame({"time": hours, "flow": 0.5}))
    assert (logs.x[0].shape, logs.schema.time_format) == ((1, 72), "%y-%m-%d %X")
    visits = [f"0{month}/01/2025 {hour}:00" for month in range(1, 7) for hour in (7, 19)]
    with pytest.raises(ValueError, match="give time_format="):
        read_recordings(pd.DataFrame({"time": visits, "flow": 0.5}), every="1d")


def test_a_pause_that_may_be_a_day_or_a_month_is_refused():
    rows = [(i, f"03/04/2025 {hour}:00") for i in range(20) for hour in (8, 16)]
    frame = pd.DataFrame([*rows, (0, "03/05/2025 16:00")], columns=["id", "time"])
    with pytest.raises(ValueError, match=r"the samples depend on which"):
        read_recordings(frame.assign(flow=0.5))
    daily = pd.DataFrame({"time": [f"03/0{day}/2025" for day in range(1, 7)], "flow": 0.5})
    events = pd.DataFrame({"start": ["03/03/2025"], "duration (days)": 3})
    with pytest.raises(ValueError, match="the day or the month first"):
        read_recordings(daily, events=events)
    assert label_initials(read_recordings(daily, events=events, time_format="%m/%d/%Y")) == [
        "..eee."
    ]


def test_an_event_with_a_time_of_day_but_no_date_is_not_passed_over(write):
    write({"a.csv": DATED})
    clocks = pd.date_range("2024-03-01 08:00", periods=4, freq="1s").time
    events = pd.DataFrame(
        {"date": pd.Timestamp("2024-03-01"), "from": clocks[::2], "to": clocks[1::2]}
    )
    assert label_initials(read_recordings("a.csv", events=events)) == ["e.e..."]
    events.loc[1, "date"] = None
    with pytest.raises(ValueError, match="row 1, column 'date': the date is missing"):
        read_recordings("a.csv", events=events)


def test_a_recording_that_no_event_names_brings_a_warning(write, caplog):
    write({f"runs/r{i}.csv": PLAIN for i in (1, 2, 3)} | {"e.csv": "id,start,stop\nr1,0,2\nr3,,"})
    assert label_initials(read_recordings("runs", events="e.csv")) == ["ee....", "......", "......"]
    assert caplog.text.endswith("so they have none: 'r2'.\n")


def test_events_among_the_recordings_give_subjects_and_serve_any_part_of_them(write):
    events = "id,subject,label,start,stop\nr1,7,sit,0,2\nr2,8,walk,2,6\nr3,7,,,\n"
    write({f"logs/runs/r{i}.csv": PLAIN for i in (1, 2, 3)} | {"logs/events.csv": events})
    for source in ("logs", "logs/runs"):
        logs = read_recordings(source, events="events.csv")
        assert label_initials(logs) == ["ss....", "..wwww", "......"]
        assert (logs.groups.tolist(), logs.interval) == (["7", "8", "7"], None)
    part = read_recordings("logs/runs/r2.csv", events="events.csv", reading=logs.reading)
    assert (label_initials(part), part.groups.tolist()) == (["..wwww"], ["8"])
    with pytest.raises(ValueError, match="events="):
        read_recordings("logs")
    with pytest.raises(ValueError, match="is for recordings"):
        read_series("logs/runs", events="logs/events.csv")
    write({"logs/runs/r4.csv": PLAIN})
    with pytest.raises(ValueError, match="no row gives the subject of recording 'r4'"):
        read_recordings("logs", events="events.csv")
    assert read_recordings("logs", events="events.csv", group="none").groups is None


def test_a_large_folder_is_read_in_parts_that_give_the_same(write, monkeypatch):
    events = "file,subject,label,start,stop\na/1.csv,7,1,0,2\nb/1.csv,8,jam,2,6\nc/1.csv,7,,,\n"
    swapped = "flow,time,note\n" + "".join(
        f"{i}.25,2024-03-01 09:00:0{i},\n" for i in (0, 1, 2, 3, 4, 6)
    )
    swapped = swapped.replace(",\n", ",checked\n", 1)
    write({"all/a/1.csv": DATED, "all/b/1.csv": swapped, "all/c/1.csv": DATED, "e.csv": events})

    def read():
        logs = read_recordings("all", events="e.csv", unlabelled=0)
        arrays = [one.tolist() for one in (*logs.x, *logs.y, logs.ids, logs.groups)]
        return repr((arrays, logs.channels, logs.interval, logs.stamp(1, 2)))

    whole = read()
    assert "['1', '1', '0', '0', '0', '0']" in whole
    monkeypatch.setattr(recordings, "_PART_BYTES", 1)
    assert read() == whole
    with pytest.raises(ValueError, match=r"there is no recording 'a/1\.csv'"):
        read_recordings("all/a", events="e.csv")


def test_a_code_for_the_label_is_not_taken_for_a_channel():
    frame = pd.DataFrame({"flow": [0.5, 1, 0, 2], "mode": [3, 3, 5, 3], "label": [*"aaba"]})
    frame["note"] = ["", "oiled", "", ""]
    with pytest.raises(ValueError, match="'mode' changes only when the label does"):
        read_recordings(frame, time="none")
    assert read_recordings(frame, ignore="mode").channels == ("flow",)
    assert read_recordings(frame, values="flow,mode").channels == ("flow", "mode")


def test_an_empty_row_of_a_frame_keeps_its_place():
    events = pd.DataFrame({"start": [2], "stop": [3], "label": [True]})
    logs = read_recordings(pd.DataFrame({"v": [0.5, nan, 1.5]}), events=events, unlabelled=False)
    assert_array_equal(logs.x[0], [[0.5, nan, 1.5]])
    assert [repr(label) for label in logs.y[0]] == ["False", "False", "True"]


@pytest.mark.parametrize("seed", range(8))
def test_a_column_and_events_by_row_or_time_agree(seed):
    rng, rows, events = random.Random(seed), [], []
    for name in "abc":
        row, time = 0, rng.randrange(100)
        for _ in range(rng.randrange(2, 6)):
            label, length, start = rng.choice(["x", "y", None]), rng.randrange(4, 9), time
            for step in range(length):
                rows.append((name, time, rng.random(), label))
                time += 2 if step == 1 and rng.random() < 0.5 else 1
            events += [(name, label, row, row + length, start, time)] * (label is not None)
            row += length
    rng.shuffle(events)
    frame = pd.DataFrame(rows, columns=["id", "time", "v", "label"])
    events = pd.DataFrame(events, columns=["id", "label", "start", "stop", "from", "to"])
    logs = read_recordings(frame.sample(frac=1, random_state=seed).sort_values("id"))
    for name, x, y in zip(logs.ids, logs.x, logs.y, strict=True):
        part = frame[frame.id == name]
        assert_array_equal(x[0, part.time - part.time.min()], part.v)
        assert pd.Series(y[part.time - part.time.min()]).fillna("").tolist() == list(
            part.label.fillna("")
        )
    for by, unused in (("rows", ["from", "to"]), ("times", ["start", "stop"])):
        joined = read_recordings(frame, events=events.drop(columns=unused), events_by=by)
        assert label_initials(joined) == label_initials(logs)
        assert joined.channels == ("v",)
