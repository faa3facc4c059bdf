"""The Schema: one log in any format, what is shown and taken back, and what a model keeps."""

import io
import json
import pickle
from dataclasses import FrozenInstanceError
from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from jetsc import Ambiguous, Schema, read_recordings, read_series
from jetsc.io.parse.times import parse_times
from tests.logs import random_log

nan = np.nan


def read(text, reader=read_recordings, **options):
    return reader(io.BytesIO(text.encode()), **options)


def log(stamps, head="time,v"):
    return head + "\n" + "".join(f"{stamp},{row}.5\n" for row, stamp in enumerate(stamps))


@pytest.mark.parametrize("seed", range(150))
def test_one_log_reads_the_same_however_it_is_written(seed):
    written = random_log(seed)
    bounds = [written.start + timedelta(seconds=row * written.step) for row in (9, 15)]
    events = pd.DataFrame({"start": bounds[:1], "stop": bounds[1:]})
    first = read(written.text, events=events, **written.options)
    again = ({"schema": first.schema}, {"reading": json.loads(json.dumps(first.reading))})
    for logs in (first, *(read(written.text, events=events, **known) for known in again)):
        order = [[name.lower() for name in logs.channels].index(one) for one in written.channels]
        assert_array_equal(logs.x[0][order], written.x)
        assert logs.interval == written.step
        assert np.flatnonzero(logs.y[0] == "event").tolist() == list(range(9, 15))


@pytest.mark.parametrize("seed", range(150))
def test_without_its_options_a_log_is_read_right_or_asked_about(seed):
    written = random_log(seed)
    try:
        logs = read(written.text, channel_names=written.channels)
    except Ambiguous as question:
        logs = read(written.text, channel_names=written.channels, **written.options)
        asked = question.option
    else:
        asked = None
    assert asked in (None, *written.options)
    assert_array_equal(logs.x[0], written.x)


def test_a_schema_shows_what_was_inferred_and_is_taken_back_edited():
    text = "Rig 2\nid;Time;flow;door;note;label\n"
    text += "".join(
        f"a;13.01.2024 8:0{t};{t},5 l;{['open', 'closed'][t % 2]};x;ok\n" for t in range(3)
    )
    schema = read(text, read_series).schema
    assert (schema.skip_rows, schema.sep, schema.decimal, schema.layout) == (1, ";", ",", "long")
    assert (schema.id, schema.time, schema.label) == (("id",), ("Time",), ("label",))
    assert (schema.values, schema.ignore) == (("flow", "door"), ("note",))
    assert (schema.time_format, schema.step, schema.units) == ("%d.%m.%Y %X", "1min", {"flow": "l"})
    assert "    time_format='%d.%m.%Y %X',\n" in repr(schema)
    assert Schema.from_dict(json.loads(json.dumps(schema.as_dict()))) == schema
    with pytest.raises(FrozenInstanceError):
        schema.every = "30s"

    edited = schema.replace(values=["door"], states={"door": ["Open", "closed"]}, every="30s")
    assert read(text, read_series, schema=edited).x.tolist() == [[0, 0, 1, 1, 0]]
    data = read(text, read_series, schema=edited, every="2min", timezone="Asia/Tokyo")
    assert (data.x.tolist(), data.stamp(0, 2)) == ([[0, 0]], "2024-01-13T08:02:00+09:00")
    with pytest.raises(ValueError, match="no column is called 'Time'"):
        read(text.replace("Time", "Date"), read_series, schema=schema)


@pytest.mark.parametrize(
    "text",
    [
        "id,label,x_0,x_1,y_0,y_1\na,p,1,2,3,4\nb,q,5,6,7,8",
        "1,0.5,1.5\n2,2.5,3.5\n1,4.5,5.5",
        ",t1,t0,t2,subject\n4,1,0,2,ann\n2,3,2,4,bo",
        "time,parameter,value\n0,RecordID,7\n0,a,1\n0,b,2\n1,a,3",
        "@timeStamps true\n@classLabel true a\n@data\n(1,5),(0,4):a",
    ],
)
def test_an_unedited_schema_gives_the_same_again(text):
    first = read(text, read_series)
    again = read(text, read_series, schema=pickle.loads(pickle.dumps(first.schema)))
    for field in ("x", "y", "ids", "groups", "channels"):
        assert_array_equal(getattr(again, field), getattr(first, field))


@pytest.mark.parametrize(
    "text",
    [
        "t,u,v\n0,1,4\n1,2,6\n2,3,5",
        "t,channel,value\n0,u,1\n0,v,4\n1,u,2\n1,v,6\n2,u,3\n2,v,5",
        "id,u_0,u_1,u_2,v_0,v_1,v_2\na,1,2,3,4,6,5",
    ],
)
def test_edited_channels_are_picked_and_ordered(text):
    schema = read(text, read_series).schema
    for channels, x in ((["v", "u"], [[[4, 6, 5], [1, 2, 3]]]), (["v"], [[4, 6, 5]])):
        data = read(text, read_series, schema=schema.replace(channels=channels))
        assert (data.x.tolist(), data.channels) == (x, tuple(channels))
        assert read(text, read_series, schema=data.schema).x.tolist() == x
    with pytest.raises(ValueError, match="the channels are u, v"):
        read(text, read_series, schema=schema.replace(channels=["w"]))


def test_an_edited_step_is_a_grid():
    text = log(range(5), "time_s,v")
    schema = Schema.from_dict(json.loads(json.dumps(read(text).schema.as_dict())))
    logs = read(text, schema=schema.replace(step="2s"))
    assert (logs.x[0].tolist(), logs.interval) == ([[0.5, 2.5, 4.5]], 2)
    assert read(text, schema=schema).schema.every is None


def test_a_format_that_the_samples_do_not_depend_on_stays_open():
    text = log(["04/03/2024", "05/03/2024", "06/03/2024"])
    schema = read(text).schema
    assert (schema.time_format, schema.step, read(text, schema=schema).interval) == (None,) * 3
    assert read(text, schema=schema.replace(time_format="%d/%m/%Y")).interval == 86400


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timezone": "Mars/Olympus"}, "timezone=... must be a name such as"),
        ({"timezone": "../x"}, "timezone=... must be a name such as"),
        ({"time_unit": "weeks"}, "time_unit=... must be ns, us"),
        ({"time_format": "dd/mm"}, "time_format=... must be a strptime format"),
        ({"time_format": "%Q"}, "is no strptime format"),
        ({"rate": 0}, "rate=... must be a number"),
        ({"events_sep": ";"}, "events_sep=... needs a table given as events="),
        ({"events": [1], "events_by": "days"}, "events_by=... must be 'rows' or 'times'"),
        ({"reading": {"colour": "red"}}, "not one that this version"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        read(log(range(3)), **options)


@pytest.mark.parametrize(
    ("stamps", "row"),
    [
        (["13/01/2024", "14/01/2024", "01/15/2024"], 4),
        (["13/01/2024", "14-01-2024", "15/01/2024"], 3),
        (["13/01/2024", "14/01/24", "15/01/2024"], 3),
        (["2024-01-01 08:00Z", "2024-01-01 08:01", "2024-01-01 08:02Z"], 3),
        (["2024-01", "2024-02", "2024-03-15"], 4),
        (["0", "1", "0:02"], 4),
    ],
)
def test_a_row_in_another_format_than_its_columns_is_an_error(stamps, row):
    with pytest.raises(ValueError, match=f"row {row}: cannot read the time .* like the others"):
        read(log(stamps), every="none")


@pytest.mark.parametrize(
    ("stamps", "message"),
    [
        (["2023-03-12 01:30", "2023-03-12 02:30"], "row 3.* in America/New_York"),
        (["2023-07-01 01:30 EDT", "2023-07-01 02:30 PDT"], "row 3.* in America/New_York"),
        ([f"2023-11-05 {t}" for t in ("3:00", "0:00", "1:30", "4:00", "0:30")], "came twice"),
    ],
)
def test_a_time_that_does_not_fit_the_zone_is_an_error(stamps, message):
    with pytest.raises(ValueError, match=message):
        read(log(stamps), timezone="America/New_York", every="30min")


@pytest.mark.parametrize("rows", [slice(None), slice(None, None, -1), slice(4, None)])
def test_the_repeated_hour_is_told_apart_by_the_order_of_the_rows(rows):
    times = pd.date_range("2023-11-05 04:00", periods=8, freq="30min", tz="UTC")
    stamps = times.tz_convert("America/New_York").strftime("%F %R")
    lines = [
        f"{stamp},{name},{t}\n" for t, stamp in enumerate(stamps) for name in "ab"[: 2 - t % 2]
    ]
    lines = lines[6:] if rows.start else lines[rows]
    logs = read("time,channel,value\n" + "".join(lines), timezone="America/New_York")
    assert logs.x[0][0].tolist() == list(range(rows.start or 0, 8))
    assert_array_equal(logs.x[0][1, ::2], logs.x[0][0, ::2])


def test_a_stamp_is_read_alike_whatever_else_is_in_its_batch():
    for time_format, stamps in {
        "%d/%m/%Y %X": ["31/01/2024 08:00:00", "1/2/2024 1", "1/2/2024 5:00 PM", "soon", None],
        "%Y-%m-%d %X %z": ["2024-01-31T08:00:00Z", "2024-01-31 08:00 GMT+1", "2024-01-31 08:00"],
        "number": ["1700000000000000001", " 7", "soon"],
    }.items():
        schema = Schema(time_format=time_format)
        whole = parse_times(pa.array(stamps), schema)
        alone = [parse_times(pa.array([stamp], pa.string()), schema) for stamp in stamps]
        assert whole.values.tolist() == [one.values.item() for one in alone]
        assert whole.valid.tolist() == [one.valid.item() for one in alone]
        assert whole.valid[:2].all()


def test_a_model_keeps_the_zone_the_unit_and_the_order_of_day_and_month():
    autumn = [f"2023-10-29 {t}" for t in ("01:30", "02:00", "02:30", "02:00", "02:30")]
    summer = read(log(["2023-07-01 08:00", "2023-07-01 08:30"]), timezone="Europe/Berlin")
    assert read(log(autumn), reading=summer.reading).x[0].shape == (1, 5)
    epoch = read(log([0, 500]), time_unit="ms").reading
    assert read(log([500, 1000]), reading=epoch).interval == 0.5
    assert read(log([1, 1.5], "time_s,v"), reading=epoch).interval == 0.5
    monthly = read(log(["13/01/2024", "14/01/2024"]), every="1d").reading
    assert read(log(["01.02.24", "03.02.24"]), reading=monthly).x[0].shape == (1, 3)
    for training in (["2024-01-13", "2024-01-14"], ["01/01/2024 8:00", "01/01/2024 9:00"]):
        unsure = read(log(training)).reading
        with pytest.raises(Ambiguous, match="time_format="):
            read(log(["01/02/24", "03/02/24"]), reading=unsure, every="1d")


def test_a_model_keeps_the_options_of_its_events_where_they_suit():
    text, options = log(range(6), "time_s,v"), {"events_start": 0, "events_stop": 1}
    reading = read(text, events=io.StringIO("0.5 2.5 knock"), **options).reading
    for events in ("3.5 4.5 hum", "kind,from,to\nhum,3.5,4.5"):
        logs = read(text, events=io.StringIO(events), reading=reading)
        assert logs.y[0].tolist() == [None] * 4 + ["hum", None]


FORMAT_2_READING = {
    **dict.fromkeys(("step", "time_format", "time_axis", "header", "sheet", "unlabelled")),
    "layout": "long",
    "headed": True,
    "width": 5,
    "mark": "flow",
    "roles": {"id": ["rig"], "time": ["when"], "label": ["fault"], "ignore": ["age"]},
    "by_file": False,
    "channels": ["flow", "door"],
    "sparse": ["door"],
    "states": {"door": ["shut", "ajar"]},
    "every": "1d",
    "day_first": False,
    "decimal": ",",
    "missing": ["ERR"],
    "skip_rows": 1,
    "sep": ":",
    "encoding": "cp1252",
}


def test_a_reading_of_format_2_still_settles_all_that_it_did():
    text = 'a "b\nrig:when:door:flow:age:fault\né:01/02/24:ajar:1,500:3:x\né:01/04/24:shut:ERR:3:x'
    migrated = Schema.from_dict(FORMAT_2_READING).as_dict()
    for reading in (FORMAT_2_READING, migrated):
        data = read_series(io.BytesIO(text.encode("cp1252")), reading=reading)
        assert_array_equal(data.x, [[[1.5, 1.5, nan], [1, 1, 0]]])
        assert (data.ids.tolist(), data.y.tolist()) == (["é"], ["x"])
        lacking = read("rig,when,flow\na,01/02/24,1\na,01/03/24,2", read_series, reading=reading)
        assert lacking.columns["absent"] == ("door",)


@pytest.mark.parametrize("time_format", ["ISO8601", "mixed"])
def test_a_reading_of_format_2_may_have_one_of_pandas_formats(time_format):
    reading = FORMAT_2_READING | {"time_format": time_format, "day_first": None, "every": "1h"}
    stamps = ["2024-02-01T23:00", "20240202T0000", "2024-02-02 02:00:00.0"]
    data = read(log(stamps, "when,flow").replace(".5", ""), read_series, reading=reading)
    assert (data.x[0, 0].tolist(), data.stamp(0, 1)) == ([0, 1, 1, 2], "2024-02-01T23:00:00")
    with pytest.raises(Ambiguous, match="day or the month first"):
        read("when,flow\n01/02/2024,1\n02/02/2024,2", read_series, reading=reading)


@pytest.mark.parametrize(
    ("stamps", "step"),
    [
        (["Jan 31 23:00:00", "Feb  1 01:00:00"], 2),
        (["01-31 23:00", "02-01 01:00"], 2),
        (["2024-Q1", "2024-Q2"], 91 * 24),
        (["1h30m", "3h30m"], 2),
        (["1:5:3", "3:5:3"], 2),
    ],
)
def test_stamps_with_no_year_or_no_day(stamps, step):
    assert read(log(stamps), every="1h").x[0].tolist() == [[0.5] * step + [1.5]]


def test_mixed_formats_are_read_on_request_where_each_shows_its_day():
    stamps = ["2024-02-01 08:00Z", "1 Feb 2024 11:00 GMT+0200", "February 1 2024 10:00 UTC"]
    assert read(log(stamps), time_format="mixed").interval == 3600
    for other in ("01/02/2024 11:00Z", "2024-02-01 11:00"):
        with pytest.raises(ValueError, match="row 5: cannot read the time"):
            read(log([*stamps, other]), time_format="mixed")
