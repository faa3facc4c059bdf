"""Raw logs: folders of runs, labels from elsewhere, irregular times, and remembered readings."""

import argparse
import json
import math
import pickle
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from jetsc import read_series
from jetsc.cli import inputs
from jetsc.io.costs import read_costs
from jetsc.io.decode import delimited, runs
from jetsc.io.parse import cells

nan = np.nan
STAYS = {
    "stays/31.txt": "Time,Parameter,Value\n00:00,StayID,31\n00:00,Age,61\n00:00,Height,-1\n"
    "00:20,HR,70\n00:20,HR,72\n01:00,Na,139\n01:01,HR,80\n02:30,HR,-1\n",
    "stays/4.txt": "Time,Parameter,Value\n00:00,StayID,4\n00:00,Age,45\n00:00,Height,180\n"
    "25:10,HR,90\n",
    "outcomes.txt": "StayID,Days,Died\n31,5,1\n9,2,0\n4,3,0\n",
}


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(files):
        files = {"mine.csv": files} if isinstance(files, str) else files
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text, encoding="utf-8")
        return next(iter(files))

    return write


@pytest.fixture
def stays(write):
    write(STAYS)
    return read_series("stays", labels="outcomes.txt", label="Died", every="1h", missing=-1)


def saved(data):
    return json.loads(json.dumps(data.reading))


def test_a_folder_of_irregular_logs_with_its_outcomes(stays):
    assert (stays.ids.tolist(), stays.y.tolist()) == (["4", "31"], [0, 1])
    assert stays.channels == ("Age", "HR", "Height", "Na")
    expected = [[61] * 4, [nan, 72, 80, nan], [nan] * 4, [nan, 139, 139, 139]]
    assert_array_equal(stays.x[1, :, :4], expected)
    assert np.isnan(stays.x[1, :, 4:]).all()
    assert_array_equal(stays.x[0, 1], [nan] * 26 + [90])
    assert [stays.stamp(0, n) for n in (0, 1, 27)] == [None, "00:00:00", "26:00:00"]
    assert pickle.loads(pickle.dumps(stays)).stamp(1, 2) == "01:00:00"
    assert stays.columns["left out"] == ("StayID", "Days")
    assert stays.columns["label"] == ("Died",)


def test_later_files_need_no_options_whatever_their_form(stays, write):
    assert saved(stays) == stays.reading
    again = read_series("stays", labels="outcomes.txt", reading=saved(stays))
    assert_array_equal(again.x, stays.x)
    assert again.y.tolist() == [0, 1]
    one = read_series("stays/4.txt", reading=saved(stays))
    assert (one.ids.tolist(), one.columns["absent"]) == (["4"], ("Na",))
    for text in (
        STAYS["stays/4.txt"].replace(",", ";"),
        "id,time,height,age,HR\n4,0:00,180,45,-1\n4,25:10,,,90",
        "id\ttime\tchannel\tv\n4\t0 min\tAge\t45\n4\t0 min\tHeight\t180\n4\t1510 min\tHR\t90",
    ):
        assert_array_equal(read_series(write(text), reading=saved(stays)).x, stays.x[:1])
    assert read_series("stays/4.txt", reading=saved(stays), every="2h").x.shape == (1, 4, 14)


def test_a_renamed_channel_is_not_taken_for_an_absent_one(stays, write):
    with pytest.raises(ValueError, match=r"channels are .*Pulse.*the model takes Age, HR"):
        read_series(write(STAYS["stays/31.txt"].replace("HR", "Pulse")), reading=stays.reading)


def test_the_command_line_shows_columns_and_names_options_as_flags(write, capsys):
    write(STAYS)
    parser = argparse.ArgumentParser()
    inputs.add_files(parser, "series")
    inputs.add_file_options(parser)

    def read(line, **settings):
        args = parser.parse_args(line.split())
        return inputs.read_file(args.file, args, None, **settings)

    with pytest.raises(
        ValueError, match=r"'Days', 'Died' could be the label: give --label Days or"
    ):
        read("stays --labels outcomes.txt --every 1h", labelled=True)
    data = read("stays --labels outcomes.txt --label Died --every 1h --missing -1", labelled=True)
    assert "  left out  StayID, Days" in inputs.describe_columns(data)
    assert_array_equal(read("stays/4.txt", labelled=False, reading=data.reading).x, data.x[:1])
    assert "missing: Na" in capsys.readouterr().err


def slow_grid(readings, step, channels):
    """For each grid time, each channel's last reading at or before it."""
    readings = sorted(readings, key=lambda reading: reading[0])
    first, last = readings[0][0], readings[-1][0]
    return [
        [
            [nan, *(v for t, c, v in readings if c == name and t <= first + k * step and v == v)][
                -1
            ]
            for k in range(math.ceil((last - first) / step) + 1)
        ]
        for name in channels
    ]


@pytest.mark.parametrize(
    ("write_time", "every"),
    [
        (str, 5),
        (lambda t: f"{t / 10 + 1.7e9:.1f}", "0.5"),
        (lambda t: f"{t}:00", "5h"),
        (lambda t: str(pd.Timestamp("2024-02-28 23:59:50") + pd.Timedelta(seconds=t)), "5s"),
        (lambda t: f"{pd.Timestamp('2024-01-30') + pd.Timedelta(hours=t):%d.%m.%Y %H:%M}", "5H"),
    ],
    ids=["whole", "fractions", "elapsed", "iso", "day first"],
)
def test_the_grid_is_the_latest_reading_of_the_series_own_past(write, write_time, every):
    rng = random.Random(0)
    for _ in range(4):
        rows = [
            (rng.choice("pqr"), rng.randrange(3, 40), rng.choice("ab"), rng.choice([nan, i, -i]))
            for i in range(50)
        ]
        text = "".join(f"{s},{write_time(t)},{c},{v}\n" for s, t, c, v in rows)
        data = read_series(write("id,time,channel,value\n" + text), every=every)
        for name, x in zip(data.ids, data.x, strict=True):
            expected = slow_grid([row[1:] for row in rows if row[0] == name], 5, "ab")
            assert_array_equal(x[:, : len(expected[0])], expected)
            assert np.isnan(x[:, len(expected[0]) :]).all()


def test_a_step_with_a_unit_needs_times_with_one(write):
    text = "id,time_ms,v\na,0,1\na,1500,2"
    assert read_series(write(text), every="1s").x.tolist() == [[1, 1, 2]]
    reading = read_series(write(text), every=1000).reading
    assert read_series(write("id,Time (s),v\na,0,1\na,1.5,2"), reading=reading).x.shape == (1, 3)
    for text, every, message in [
        ("id,time,v\na,0,1\na,9,2", "1s", "plain numbers"),
        ("id,time,v\na,0:00,1\na,9:00,2", 1, "the step needs a unit"),
        ("id,time,v\na,0,1\na,9,2", "soon", "must be above 0"),
        ("id,time,v\na,0,1\na,1e30,2", 1, "past the limit"),
        ("id,t0,t1\na,0,1", 1, "needs a long table's times"),
        ("id,time,v\na,01/02/2024,1\na,02/02/2024,2", "1d", "day or the month first"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_series(write(text), every=every)


def test_even_times_may_jitter_and_later_files_keep_their_rate(write):
    data = read_series(write("id,time,v\na,0,1\na,0.11,2\na,0.2,3\na,0.3,4\na,0.4,5"))
    assert (data.x.tolist(), data.stamp(0, 2)) == ([[1, 2, 3, 4, 5]], "0.11")
    later = read_series(write("id,time,v\nb,0,1\nb,0.1,2\nb,0.4,3"), reading=saved(data))
    assert_array_equal(later.x, [[1, 2, nan, nan, 3]])
    assert [later.stamp(0, n) for n in (3, 5)] == ["0.1", "0.4"]
    with pytest.raises(ValueError, match=r"model's step is 0\.1"):
        read_series(write("id,time,v\nb,0,1\nb,1,2\nb,2,3"), reading=saved(data))
    months = "id,date,v\n" + "".join(f"a,2024{month:02}01,{month}\n" for month in (11, 12, 9, 10))
    assert read_series(write(months)).x.tolist() == [[9, 10, 11, 12]]
    quarters = "time,v\n2024Q1,2\n2023Q4,1\n2024Q2,3"
    assert read_series(write(quarters)).x.tolist() == [[1, 2, 3]]
    assert read_series(write("id,t0,t1\na,1,2")).stamp(0, 1) is None


@pytest.mark.parametrize(
    ("training", "options", "later"),
    [
        (
            "unit,clock,v,fault\na,0,1,x\na,1,2,x",
            {"id": 0, "time": 1, "label": 3},
            "V;Unit;Clock\n2;a;1\n1;a;0",
        ),
        ("id,time,v\na,0,1\na,1,2", {}, "id,t0,t1\na,1,2"),
        ("label,t0\na,1", {"layout": "wide"}, "id,time,v\na,0,1\na,1,2"),
        ("id,t0,t1,age\na,1,2,50", {"ignore": "age"}, "id,t0,t1\na,1,2"),
        ("id,t1,t0\na,1,2", {"values": "t0:t1"}, "id,t1,t0\na,2,1"),
        ("1,5,6\n2,7,8", {"label": "first"}, "9,1,2"),
        (
            "id,date,v\na,13/01/2024,1\na,14/01/2024,2",
            {"every": "1d"},
            "id,date,v\na,01/02/24,1\na,02/02/24,2",
        ),
        ("id,t,v\na,1h0,1\na,1h1,2", {"time_format": "%Hh%M"}, "id,t,v\na,9h10,2\na,9h9,1"),
        ("id,t,v\na,1h0,1\na,1h1,2", {"time_format": "%Hh%M"}, "id,t,v\na,9:10,2\na,9:09,1"),
        ("id;t0;t1\na;0,5;2", {}, "id;t0;t1\na;1,000;2,000"),
        ('a "b\nid:t0:t1\na:3:4', {"skip_rows": 1, "sep": ":"}, 'c "d\nid:t0:t1\na:1:2'),
        ('a "b\nid:t0:t1\na:3:4', {"skip_rows": 1, "sep": ":"}, "id,t0,t1\na,1,2"),
        ("id,t,v\na,0,1\na,5,2\na,6,1", {"every": "none"}, "id,t,v\na,0,1\na,99,2"),
    ],
)
def test_a_reading_applies_as_far_as_it_suits(write, training, options, later):
    reading = saved(read_series(write(training), **options))
    assert read_series(write(later), reading=reading).x.tolist() == [[1, 2]]


def test_every_column_of_words_with_no_role_is_named_at_once(write):
    rows = "".join(f"{t},web-{t % 3},{t / 7},{'xyz'[t % 3]}\n" for t in range(9))
    with pytest.raises(ValueError, match=r"'host' holds words.* So too for 'status'"):
        read_series(write("time,host,cpu,status\n" + rows))


def test_two_words_are_a_channel_whose_coding_carries_over(write):
    head = "id,time,mode,door,site,label\n"
    data = read_series(write(head + "a,0,Manual,open,Oslo,x\na,1,AUTO,open,Oslo,x"))
    assert (data.x.tolist(), data.columns["left out"]) == ([[[1, 0], [1, 1]]], ("site",))
    later = read_series(write(head + "b,0,manual,Closed,Rome,"), reading=saved(data))
    assert later.x.tolist() == [[[1], [0]]]
    with pytest.raises(ValueError, match="row 2, column 'mode': 'test' is not a number"):
        read_series(write(head + "b,0,test,open,Rome,"), reading=saved(data))
    switches = "time,sensor,state\n0,door,open\n0,pump,ON\n1,door,closed\n1,pump,ON"
    assert read_series(write(switches)).x.tolist() == [[[1, 0], [1, 1]]]
    by_row = "time,channel,value\n0,pump,ON\n0,flow,2.5\n1,pump,OFF\n1,flow,"
    assert read_series(write(by_row + "3")).x.tolist() == [[[2.5, 3], [1, 0]]]
    with pytest.raises(ValueError, match=r"'OFF' is not a number"):
        read_series(write(by_row + "OFF"))


def test_a_sentinel_is_a_missing_sample_and_no_missing_label(write):
    data = read_series(write("label,t0,t1,t2\n-1,-1.0,ERR,3.5"), missing=[-1, "err"])
    with pytest.raises(ValueError, match=r"'ERR' is not a number.*missing="):
        read_series(write("label,t0,t1\na,1,2\nb,ERR,3"))
    assert_array_equal(data.x, [[nan, nan, 3.5]])
    assert data.y.tolist() == [-1]
    assert np.isnan(read_series(np.array([[-1.0, -9.0]]), missing=np.array([-1, -9])).x).all()
    assert_array_equal(read_series(np.float32([[0.5, -99.9]]), missing=-99.9).x, [[0.5, nan]])


def test_a_value_fixed_for_a_run_is_a_channel_on_request(write):
    path = write("id,time,v,age,label\na,0,1,50,x\na,1,2,50,x\nb,0,3,60,z\nb,1,4,60,z")
    with pytest.raises(ValueError, match="values='v,age'"):
        read_series(path)
    data = read_series(path, values="v,age")
    assert data.x[:, 1].tolist() == [[50, 50], [60, 60]]
    assert_array_equal(read_series(path, reading=data.reading).x, data.x)


def test_folders_give_labels_or_groups(write):
    run = "u,v\n{},1.5\n0.5,0.25\n".format
    files = {"r/ann/run10.csv": run(2), "r/ann/run2.csv": run(1), "r/bo/x.csv": run(3)}
    write(files | {"r/README.txt": "Notes", "r/.hidden.csv": "", "r/plot.png": ""})
    data = read_series("r")
    assert (data.x[:, 0, 0].tolist(), data.ids.tolist()) == ([1, 2, 3], ["run2", "run10", "x"])
    assert data.y.tolist() == ["ann", "ann", "bo"]
    assert data.columns["skipped"] == ("README.txt", "plot.png")
    assert read_series("r/bo", reading=data.reading).y.tolist() == ["bo"]
    assert read_series(list(files)).y.tolist() == ["ann", "ann", "bo"]
    data = read_series("r", group="folder", labels={"x": 0, "run2": 1, "run10": 0})
    assert (data.groups.tolist(), data.y.tolist()) == (["ann", "ann", "bo"], [1, 0, 0])
    assert read_series("r", group="folder").y is read_series("r/ann").y is None
    write({"d/good/ann/1.csv": run(1), "d/worn/ann/1.csv": run(2)})
    with pytest.raises(ValueError, match="label='folder1'"):
        read_series("d")
    data = read_series("d", label="folder1", group="folder2")
    assert (data.y.tolist(), data.groups.tolist()) == (["good", "worn"], ["ann", "ann"])


def test_runs_of_other_kinds(write):
    write({"a/1.csv": "trial,t,u,v\n1,0,1,2\n1,1,3,5", "a/2.csv": "V;T;trial\n6;0;1\n7;1;1"})
    data = read_series("a")
    assert_array_equal(data.x, [[[1, 3], [2, 5]], [[nan, nan], [6, 7]]])
    assert data.ids.tolist() == ["1", "2"]
    write({"t/p.csv": "trial,t,u,v\n1,0,1,2\n2,0,3,5\n2,1,4,6", "t/q.csv": "trial,t,u,v\n1,0,6,7"})
    for options in ({}, {"id": "trial", "every": 1}):
        assert read_series("t", **options).ids.tolist() == ["p/1", "p/2", "q/1"]
    write({"w/1.csv": "label,t0,t1\nx,1,2\nz,3,4\nz,3,4", "w/2.csv": "label,t0,t1,t2\nx,5,6,7"})
    assert read_series("w").x.shape == (4, 3)
    write({"n/1.txt": "0.5\n0.25\n", "n/2.txt": "1.5\n"})
    assert_array_equal(read_series("n").x, [[0.5, 0.25], [1.5, nan]])
    x = np.random.default_rng(0).normal(size=(2, 3, 9))
    for name, one in zip(("p.npy", "q.npy"), x, strict=True):
        np.save(name, one)
    data = read_series(["p.npy", "q.npy"], time_axis=1)
    assert_array_equal(data.x, x)
    assert_array_equal(read_series("q.npy", reading=data.reading).x, x[1:])
    write({"a/3.csv": "trial,t,u\n1,0,1\n1,1,oops"})
    with pytest.raises(ValueError, match=r"^a: 3, row 3, column 'u': 'oops'"):
        read_series("a")


@pytest.mark.parametrize("top", ["", "t,u,v\n", "\ufeffRig 2\n\nt,u,v\ns,V,A\n"])
def test_small_files_read_together_equal_those_read_one_by_one(write, monkeypatch, top):
    rng, files = random.Random(0), {}
    for run in range(12):
        rows = [f"{t},{rng.random():.2f},{rng.gauss(0, 1):.2f}" for t in range(rng.randint(3, 6))]
        rows.insert(rng.randint(1, 3), rng.choice(["", ",,", '9,"1.5",']))
        header = top.replace("u,v", "v,u") if run == 7 else top
        files[f"r/{run}.csv"] = (
            header + rng.choice(["\n", "\r\n"]).join(rows) + rng.choice(["", "\n"])
        )
    write(files)
    together = read_series("r", time=0, every=1)
    write({"r/3.csv": top + "0,1,2\n\n1,oops,3"})
    with pytest.raises(ValueError, match=rf"3, row {top.count(chr(10)) + 3}, .*'oops'"):
        read_series("r", time=0, every=1)
    write({"r/3.csv": top + '0,1,2\n1,"3'})
    with pytest.raises(ValueError, match=r"3\.csv: row .*quotation mark"):
        read_series("r", time=0, every=1)
    write(files)
    monkeypatch.setattr(runs, "_SMALL_FILE", 0)
    assert_array_equal(read_series("r", time=0, every=1).x, together.x)


def test_runs_that_may_be_transposed_are_ambiguous(write):
    write({"a/p.txt": "0.5 1.5 2.5\n3.5 2.5 1.5", "a/q.txt": "1.5 0.5 2.5\n2.5 3.5 1.5"})
    with pytest.raises(ValueError, match="time_axis=1"):
        read_series("a")
    data = read_series("a", time_axis=1, time="none")
    assert data.x[0].tolist() == [[0.5, 1.5, 2.5], [3.5, 2.5, 1.5]]
    assert_array_equal(read_series("a/q.txt", reading=saved(data)).x, data.x[1:])
    write({f"b/{run}.csv": "T1,T2\n0.5,1.5\n0.25,2.5\n0.5,0.5" for run in "pq"})
    with pytest.raises(ValueError, match="layout='long'"):
        read_series("b")
    write({f"c/{run}.csv": "t,name,value\n0,u,1\n0,v,2\n1,u,3\n1,v,4" for run in "pq"})
    with pytest.raises(ValueError, match="channel="):
        read_series("c")
    assert read_series("c", channel="name").x.tolist() == [[[1, 3], [2, 4]]] * 2
    write({"d/p.csv": "0.5,1.5", "d/q.csv": "2.5,3.5"})
    assert read_series("d", labels={"q": "worn", "p": "good"}).y.tolist() == ["good", "worn"]


@pytest.mark.parametrize(
    ("head", "row", "option"),
    [
        ("id,time,test,amount", "a,{n},{word},{n}.5", {"channel": "test"}),
        ("id,time,code,value", "a,{n},{code},{n}.5", {"channel": "code"}),
        (
            "id,time,test,mean,peak",
            "a,{n},{word},{n}.5,0.{n}",
            {"channel": "test", "values": "mean"},
        ),
        ("time,pump,value", "{t},{word},{n}.5", {"id": "pump"}),
        ("time,rig,u,v", "{t},{code},{n}.5,0.{n}", {"id": "rig"}),
    ],
)
def test_a_grid_does_not_mix_readings_that_a_column_tells_apart(write, head, row, option):
    rows = (row.format(n=n, t=n // 3, word="pqr"[n % 3], code=7 + n % 3) for n in range(12))
    path = write("\n".join([head, *rows]))
    with pytest.raises(ValueError, match=f"{next(iter(option.values()))}' may say whose"):
        read_series(path, every=1)
    data = read_series(path, every=1, **option)
    assert len(data.channels if "channel" in option else data.ids) == 3


@pytest.mark.parametrize(
    "time_format",
    [
        "%d/%m/%Y %H:%M:%S",
        "%m/%d/%Y, %I:%M %p",
        "%d. %m. %Y %H:%M:%S,0",
        "%Y/%m/%d %H:%M",
        "%d-%b-%Y %H:%M:%S",
        "%a %b %d %H:%M:%S %Y",
        "%Y%m%d%H%M%S",
        "%Y%m%dT%H%M%S",
        "%Y-%m-%d %H:%M:%S UTC",
        "%H:%M:%S, %d/%m/%Y",
        "Mo., %d.%m.%Y %H:%M",
        "%A, %B %dth %Y at %I:%M%p",
        "%d%b%Y:%H:%M:%S",
        "%d-%b-%y %H:%M",
        "%d %b '%y %H:%M",
        "%d/%m/%Y; %Hh%Mm%Ss",
        "%Y-%m-%d %a %H:%M",
        "%dth of %B %Y %H:%M",
        "%H:%M:%S GMT+0000 %a %b %d %Y",
    ],
)
def test_every_format_of_a_date_gives_the_same_grid(write, time_format):
    times = pd.date_range("2024-01-31 11:30", periods=4, freq="750min")
    text = "time\tv\n" + "".join(f"{time:{time_format}}\t{v}\n" for v, time in enumerate(times))
    data = read_series(write(text), every="375min")
    assert data.x.tolist() == [[0, 0, 1, 1, 2, 2, 3]]
    assert data.stamp(0, 3).removesuffix("Z") == "2024-02-01T00:00:00"


@pytest.mark.parametrize(
    "labels",
    [
        "label,id\nworn,2\ngood,01\nspare,3",
        "file;state\nruns/2.csv;worn\n01.csv;good",
        "id,state\n1.0,good\n2.0,worn\n2.0,worn",
        "01,good\n2,worn",
    ],
)
def test_labels_are_joined_by_id_however_it_is_written(write, labels):
    write({"runs/01.csv": "t,v\n0,1\n1,2", "runs/2.csv": "t,v\n0,3\n1,4", "runs/y.csv": labels})
    assert read_series("runs", labels="runs/y.csv").y.tolist() == ["good", "worn"]


def test_a_table_of_labels_may_hold_groups_or_go_by_position(write):
    write({"x.csv": "id,t0,t1\na,1,2\nb,3,4", "y.csv": "id,who,fault\nb,bo,1\na,ann,0"})
    data = read_series("x.csv", labels="y.csv", group="who")
    assert (data.y.tolist(), data.groups.tolist()) == ([0, 1], ["ann", "bo"])
    write({"bare.txt": "1 2\n3 4", "y.txt": "5\n2"})
    assert read_series("bare.txt", labels="y.txt").y.tolist() == [5, 2]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("id,label\na,1", "no row for series 'b'"),
        ("id,label\na,1\nb,0\na,0", "series 'a' has the labels '1' and '0'"),
        ("id,label\na,1\nb,", "row 3, column 'label': the label is missing"),
        ("from,to,label\na,b,1\nb,a,0", "could both hold the series' ids"),
        ("label\n1\n0", "needs a column of ids"),
    ],
)
def test_labels_that_do_not_fit_are_refused(write, labels, message):
    write({"x.csv": "id,t0,t1\na,1,2\nb,3,4", "y.csv": labels})
    with pytest.raises(ValueError, match=rf"^y\.csv: .*{message}"):
        read_series("x.csv", labels="y.csv")


def test_a_channel_a_row_is_found_beside_other_numbers(write):
    path = write("time,sensor,value,quality\n0,u,1,0.5\n1,v,2,0.25\n2,u,3,0.5")
    with pytest.raises(ValueError, match=r"'sensor' names the channel.*values="):
        read_series(path, every=2)
    assert_array_equal(read_series(path, every=2, values="value").x, [[[1, 3], [nan, 2]]])


def test_frames_take_labels_by_position_and_cells_of_any_type():
    months = pd.period_range("2024-01", periods=2, freq="M")
    frames = [pd.DataFrame({"time": months, "v": [first, "2.5"]}) for first in (0.5, 1.5)]
    data = read_series(frames, labels=["up", "down"])
    assert (data.x.tolist(), data.y.tolist()) == ([[0.5, 2.5], [1.5, 2.5]], ["up", "down"])


def test_a_series_has_one_group(write):
    with pytest.raises(ValueError, match="series 'a' has the groups 'ann' and 'bo'"):
        read_series(write("id,who,t,v\na,ann,0,1\na,bo,1,2"), group="who")


def test_costs_are_read_like_any_table(write):
    for text in (",b,a\nb,0,2.5\na,7,0", "Costs\n\ntrue;a;b\na;0;7\nb;2,5;0"):
        assert read_costs(write(text), np.array(["a", "b"])).tolist() == [[0, 7], [2.5, 0]]
    with pytest.raises(ValueError, match="decimals or thousands"):
        read_costs(write("\ta\tb\na\t0\t1,020\nb\t1\t0"), np.array(["a", "b"]))


@pytest.mark.parametrize("decimal", ".,")
def test_batches_of_numbers_equal_cell_by_cell(decimal):
    rng = random.Random(0)
    pool = [
        "1",
        "-2.5",
        "2,5",
        " 3 ",
        "+4",
        "1e-3",
        ".5",
        "",
        "NA",
        "true",
        "0x1",
        "1_0",
        "x",
        "0.1",
    ]
    for _ in range(200):
        batch = rng.choices(pool, k=2)
        numbers, unreadable, _ = cells.parse_numbers(pa.array(batch), decimal)
        slow = [cells.parse_number(cell.strip(), decimal) for cell in batch]
        assert_array_equal(numbers, np.array(slow, dtype=float))
        assert unreadable.tolist() == [number is None for number in slow]


def test_the_fast_split_equals_the_csv_modules(monkeypatch):
    def split(data):
        found = delimited.split_lines(data, ",", 3)
        return found[1].tolist(), [cells.as_text(c).at().tolist() for c in found[0]]

    rng = random.Random(0)
    pool = ["1", "", " é", '"a,b"', '"a""b"', ' "c"', '"d\ne"', 'f"']
    rows = [",".join(rng.choices(pool, [9, 3, 3, 3, 3, 1, 1, 1], k=3)) for _ in range(200)]
    texts = [rng.choice(["\n", "\r\n"]).join(rng.sample(rows, 3)).encode() for _ in range(100)]
    fast = list(map(split, texts))
    monkeypatch.setattr(delimited, "_MAX_ARROW_COLUMNS", 0)
    assert fast == list(map(split, texts))
