"""Users' text tables, as people and spreadsheets write them."""

import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jetsc.io.hints import read_hints
from jetsc.io.series import read_source

nan = np.nan
WIDE = "id,label,t0,t1,t2\n007,NA,0.5,1.25,-2.5\n008,07A,3.5,,4.75\n009,NA,5.5,6.5,\n"
LONG = """id,time,value,label
007,10,-2.5,NA
008,2,4.75,07A
007,9,1.25,NA
008,0,3.5,07A
009,7,5.5,NA
007,8,0.5,NA
008,1,,07A
009,8,6.5,NA
"""
X = [[0.5, 1.25, -2.5], [3.5, nan, 4.75], [5.5, 6.5, nan]]


@pytest.fixture
def read(tmp_path):
    def read(text, name="mine.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_source(tmp_path / name, read_hints(**options))

    return read


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


SAVED_AS = {
    "plain": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": lambda text: text.replace(",", "\t").replace(".", ","),
    "byte order mark": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "title": lambda text: "Pump runs, March; site 2\nExported,2024\n\n" + text,
    "padded title": lambda text: "Pump runs,,,\n,,,\n" + text,
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n,,,\n"),
    "letter case": lambda text: text.replace("id", "ID").replace("label", "Label"),
    "spaces": lambda text: text.replace(",", " , "),
    "quotes": each_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "margins": each_line(lambda line: f",{line},,"),
    "free text": each_line(lambda line: ("notes," if "id" in line else "seen twice,") + line),
    "missing as text": lambda text: text.replace(",,", ",n/A,"),
    "minus sign": lambda text: text.replace("-", "\N{MINUS SIGN}"),
}


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("text", [WIDE, LONG], ids=["wide", "long"])
def test_every_way_of_saving_gives_the_clean_result(read, text, saved_as):
    data = read(SAVED_AS[saved_as](text))
    assert_array_equal(data.x, X)
    assert data.y.tolist() == ["NA", "07A", "NA"]
    assert data.ids.tolist() == ["007", "008", "009"]


@pytest.mark.parametrize(
    ("text", "options", "y", "ids"),
    [
        ("0.5,1.5\n2.5,3.5\n4.5,5.5", {}, None, None),
        ("1,0.5,1.5\n-1,2.5,3.5\n1,4.5,5.5", {}, [1, -1, 1], None),
        ("  1.0e+00  0.5 1.5\n  2.0e+00  2.5 3.5\n  1.0e+00  4.5 5.5", {}, [1, 2, 1], None),
        ("007,0.5,1.5\n08,2.5,3.5\n007,4.5,5.5", {}, ["007", "08", "007"], None),
        ("run,0.5,1.5\nwalk,2.5,3.5\nrun,4.5,5.5", {}, ["run", "walk", "run"], None),
        ("#a,0.5,1.5\n#b,2.5,3.5\n#a,4.5,5.5", {}, ["#a", "#b", "#a"], None),
        ("p,0.5,1.5,A\nq,2.5,3.5,a\nr,4.5,5.5,a", {}, ["A", "a", "a"], ["p", "q", "r"]),
        ("p,0.5,1.5\nq,2.5,3.5\nr,4.5,5.5", {}, None, ["p", "q", "r"]),
        ("0.5,1.5,1\n2.5,3.5,0\n4.5,5.5,1", {"label": "last"}, [1, 0, 1], None),
        ("7,1,0.5,1.5\n8,0,2.5,3.5\n9,1,4.5,5.5", {"id": 0, "label": "1"}, [1, 0, 1], list("789")),
        (",0,1\n4,0.5,1.5\n2,2.5,3.5\n7,4.5,5.5", {}, None, ["4", "2", "7"]),
        ("0,1,target\n0.5,1.5,3\n2.5,3.5,8\n4.5,5.5,3", {}, [3, 8, 3], None),
        ("Unnamed: 0,y,s1,s2\n0,3,0.5,1.5\n1,8,2.5,3.5\n2,3,4.5,5.5", {}, [3, 8, 3], list("012")),
        ("t10,t9,t11\n1.5,0.5,\n3.5,2.5,\n5.5,4.5,", {}, None, None),
        ("2024-01-31,2024-02-01\n0.5,1.5\n2.5,3.5\n4.5,5.5", {}, None, None),
        ("feb,jan,age\n1.5,0.5,9\n3.5,2.5,9\n5.5,4.5,8", {"values": "Jan,Feb"}, None, None),
        ("t0,t1,age\n0.5,1.5,9\n2.5,3.5,9\n4.5,5.5,8", {"ignore": "age"}, None, None),
        ("t0,t1,label\n0.5,1.5,\n2.5,3.5,?\n4.5,5.5,", {}, None, None),
        ("t0,t1,label\n0.5,1.5,a\n2.5,3.5,\n4.5,5.5,", {"use_labels": False}, None, None),
    ],
)
def test_labels_and_ids_are_kept_apart_from_samples(read, text, options, y, ids):
    data = read(text, **options)
    assert data.x[:, :2].tolist() == [[0.5, 1.5], [2.5, 3.5], [4.5, 5.5]]
    assert np.isnan(data.x[:, 2:]).all()
    assert (None if data.y is None else data.y.tolist()) == y
    assert (None if data.ids is None else data.ids.tolist()) == ids


def test_whole_numbers_need_the_archives_file_name_or_an_option(read):
    text = "1\t7\t3\n2\t9\t4\t6\n1\t5\t5\n"
    assert read(text, "Counts_TRAIN.tsv").y.tolist() == [1, 2, 1]
    assert_array_equal(read(text, label="first").x, [[7, 3, nan], [9, 4, 6], [5, 5, nan]])
    assert read(text, label="none").x[:, 0].tolist() == [1, 2, 1]
    with pytest.raises(ValueError, match="--label first"):
        read(text)
    assert read("0.5\t1.5\n2.5\t3.5", "Unlabelled_TEST.tsv").y is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.5,1.5,1\n2.5,3.5,0\n4.5,5.5,1", "last value of each row may be a label"),
        ("0.5,1.5,1\n2.5,0\n4.5,5.5,6.5,1", "last value of each row may be a label"),
        ("0,0.5,1.5\n0,2.5,3.5\n0,4.5,5.5", "first value of each row may be a label"),
        ("17,0.5,1.5\n5,2.5,3.5\n31,4.5,5.5", "first value of each row may be a label"),
        ("17,a,0.5,1.5\n5,b,2.5,3.5\n31,a,4.5,5.5", "column 0 .*does not look like a sample"),
        ("1,9,5,a\n2,7,3,b\n3,8,8,a", "column 0 .*does not look like a sample"),
        ("".join(f"a,{t / 7},0.5\n" for t in range(20)), "rises like a time"),
        ("0,1,2\n1,0.5,1.5\n2,2.5,3.5\n1,4.5,5.5", "column '0' holds whole numbers"),
        ("V1,V2,V3\n0.5,1.5,1\n2.5,3.5,2", "column 'V3' holds whole numbers"),
        ("0,0.5,1,1.5\n0.3,0.1,0.4,0.1", "--header"),
        ("patient,label,t0,t1\n31,a,0.5,1.5", "column 'patient' is not numbered"),
        ("diagnosis,t0,t1,t2\nflu,0.5,1.5,1", "column 'diagnosis' is not numbered"),
        ("label,class,t0,t1\na,b,1,2", "'label', 'class' could be the label"),
        ("label,t2,t1,t0\na,1,2,3", "forwards or backwards"),
        ("label,t0,t1,t1\na,1,2,3", "name the same sample"),
        ("label,x0,x1,x2,y0,y1\na,1,2,3,4,5", "not channels of one length"),
        ("x,z,label\n1,2,a\n3,4,a", "--layout"),
        ("0.5\n1.5\n0.25", "--layout"),
        ("id,s1,s2\na,1,2\na,3,4", "ids repeat"),
        ("label,t0,t1\na,1,2\n\n,3,4", "row 4, column 'label': the label is missing"),
        ("label,t0,t1\n1,1,2\nNA,3,4", "row 3, column 'label': the label is missing"),
        ("id,t0,t1\na,1,2\nb,4,0.5\nc,2,2\nSumme,7,4.5", "row 5 is the total"),
        ("id,t0,t1\na,1,(2.5)", r"'\(2.5\)' is not a number: correct it"),
        ("id,t0,t1\na,1,2\nExported today", "row 3 has no samples"),
        ("Title\nlabel,t0,t1\na,1,2\nb,3,4\na,5,#DIV/0!", "row 5, column 't1': '#DIV/0!'"),
        ("label,t0,t1\na,1,inf", "row 2, column 't1': the sample is infinite"),
        ("label,t0,t1\na,1,2\nb,1,2\nc,1,2,3", "row 4 has 4 cells, but the header has 3"),
        ('label,t0,t1\n"a,1,2\nb,3,4', "row 2: a quotation mark"),
        ("label;t0;t1\na;1,234;12", "decimals or thousands"),
        ("label;t0;t1\na;1.234;12", "decimals or thousands"),
        ("label;t0;t1\na;1,5;2,5\nb;1.5;2,5", "row 3, column 't0'.*--decimal"),
        ("label;t0;t1\na;1,5;1.234,5", "thousands separators"),
        ("label,t0,t1\n", "no rows"),
        ("\n\n", "no rows"),
        (WIDE.encode("utf-16"), "--encoding"),
        (WIDE.encode("utf-16-le"), "--encoding"),
        ("id,time,v\na,0,1\na,1,2\na,1,3", "row 3 and row 4 have the same id and time"),
        ("id,time,v\na,0,1\na,1,2\n,2,3", "row 4, column 'id': the id is missing"),
        ("id,time,v\na,0,1\na,1,2\na,,3", "row 4: cannot read the time"),
        ("id,time,v,label\na,0,1,x\na,1,2,z", "row 3.*series 'a' has the labels 'x' and 'z'"),
        ("id,time,v,fault\na,0,1,0\na,1,2,0\nb,0,3,1\nb,1,4,1", "'fault' is constant within"),
        ("id,time,v,fault\na,0,1,no\na,1,2,no", "column 'fault'.*--label"),
        ("id,zeit,v\na,1,1\na,0,2", "--time"),
        ("id,idx,v\na,1,1\na,0,2", "'idx' is out of order"),
        ("pump,time,v\n1,0,1\n2,0,2", "same id and time.*--id"),
        ("run_id,userID,t,v\n1,1,0,1\n1,1,1,2", "could be the id"),
        ("id,date,v\na,01/02/2024,1\na,02/01/2024,2", "day or the month first"),
        ("id,time,v\na,23:59,1\na,00:00,2", "midnight"),
    ],
)
def test_ambiguity_gives_one_line_that_names_the_cause(read, text, message):
    with pytest.raises(ValueError, match=rf"^\S*mine\.csv: .*{message}.*\Z"):
        read(text)


def test_options_settle_what_the_file_cannot(read):
    assert read("label;t0;t1\na;1,234;12", decimal=",").x.tolist() == [[1.234, 12]]
    assert read("0,0.5,1,1.5\n0.3,0.1,0.4,0.1", header="yes").x.shape == (1, 4)
    assert read("0,0.5,1,1.5\n0.3,0.1,0.4,0.1", header=False).x.shape == (2, 4)
    assert read("label,t2,t1,t0\na,1,2,3", values="t0:t2").x.tolist() == [[3, 2, 1]]
    assert read("label:t0:t1\né:1:2".encode("cp1252"), sep=":", encoding="cp1252").y == ["é"]
    dates = "id,date,v\na,01/02/2024,1\na,02/01/2024,2"
    assert read(dates, time_format="%d/%m/%Y").x.tolist() == [[2, 1]]
    assert read(dates, time="none").x.tolist() == [[1, 2]]
    data = read("u,1,1,5,a\nu,1,0,4,a\nu,2,0,6,b", id="0,1", time=2, label="last")
    assert_array_equal(data.x, [[4, 5], [6, nan]])
    assert data.ids.tolist() == ["u/1", "u/2"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "kind"}, "no column is called 'kind'; the columns are 'id', 'label'"),
        ({"label": "t0", "values": "t0:t2"}, "both name column 't0'"),
        ({"layout": "tall"}, "--layout must be"),
        ({"encoding": "klingon"}, "unknown encoding"),
    ],
)
def test_wrong_options_are_named(read, options, message):
    with pytest.raises(ValueError, match=message):
        read(WIDE, **options)


@pytest.mark.parametrize(
    "stamps",
    [
        ("-0.5", "9", "10"),
        ("1700000000000000001", "1700000000000000002", "1700000000000000003"),
        ("2024-01-09", "2024-01-10 08:00", "2024-01-10T08:00:00.5"),
        ("2024-10-27T02:30+02:00", "2024-10-27T02:10+01:00", "2024-10-27T01:20Z"),
        ("2024-1-9 8:5:9", "2024-1-9 8:5:10", "2024-1-9 8:10:0"),
        ("2024/1/9", "2024/1/10", "2024/2/1"),
        ("02.01.2024", "31.01.2024", "01.02.2024"),
        ("1/2/24 11:00 AM", "1/2/24 1:00 PM", "1/13/24 9:00 AM"),
        ("01/02/2024 9:00", "01/02/2024 10:00", "01/02/2024 10:01"),
        ("13-May-2024 1:00 AM", "13-May-2024 11:00 AM", "13-May-2024 1:00 PM"),
        ("Jan 19 2024 08:00", "Feb 1 2024 08:00", "May 2 2024 07:00"),
        ("9 Jan 2024", "1 Feb 2024", "2 Apr 2024"),
        ("9:59:59", "10:00:00", "10:00:00.25"),
        ("0 days 23:00:00", "2 days 00:00:00", "10 days 00:00:00"),
    ],
    ids=lambda stamps: stamps[0],
)
def test_long_rows_are_ordered_by_time(read, stamps):
    text = "Series ID,Time (UTC),v\n" + "".join(f"a,{stamps[i]},{i}\n" for i in (2, 0, 1))
    assert read(text, every="none").x.tolist() == [[0, 1, 2]]


def test_a_two_digit_year_that_may_come_first_does_not_reorder_rows(read):
    text = "id,time,v\na,24-03-30,0\na,24-03-31,1\na,24-04-01,2"
    with pytest.raises(ValueError, match="year first or last"):
        read(text)
    assert read(text, time_format="%y-%m-%d").x.tolist() == [[0, 1, 2]]
    for rows in (
        "a,30-03-24,0\na,31-03-24,1\na,01-04-24,2",
        "a,01-04-24,2\na,31-03-24,1\na,30-03-24,0",
    ):
        assert read(f"id,time,v\n{rows}").x.tolist() == [[0, 1, 2]]


def test_a_channel_of_true_and_false_may_have_gaps(read):
    data = read("id,time,v,open\na,0,1,True\na,1,2,\na,2,3,False")
    assert_array_equal(data.x, [[[1, 2, 3], [1, nan, 0]]])


def test_a_date_and_a_time_column_go_together(read):
    text = "id,time,date,v\na,08:00,2024-01-02,2\na,09:00,2024-01-01,1"
    assert read(text).x.tolist() == [[1, 2]]


def test_a_label_may_be_written_once(read):
    assert read("id,t,v,label\na,0,1,\na,1,2,up\nb,0,3,down\nb,1,4,").y.tolist() == ["up", "down"]


def test_one_accented_label_has_one_spelling(read):
    assert read("label,t0,t1\ncafe\u0301,1,2\ncaf\xe9,3,4").y.tolist() == ["caf\xe9"] * 2


def test_every_layout_of_random_series_agrees(read):
    rng = random.Random(0)
    for _ in range(10):
        x = np.full((4, 2, 12), nan)
        for one, length in zip(x, [*rng.sample(range(1, 12), 3), 12], strict=True):
            one[:, :length] = [[rng.gauss(0, 1) for _ in range(length)] for _ in one]
        seen = np.argwhere(~np.isnan(x[:, 0])).tolist()
        rng.shuffle(seen)
        names = ",".join(f"{channel}_{t}" for channel in "xy" for t in range(12))
        layouts = [
            [f"id,{names}"]
            + [f"{i}," + ",".join(map(str, one.ravel())) for i, one in enumerate(x)],
            ["id,t,x,y"] + [f"{i},{t},{x[i, 0, t]},{x[i, 1, t]}" for i, t in seen],
            ["id,t,variable,value"]
            + [f"{i},{t},{'xy'[c]},{x[i, c, t]}" for i, t in seen for c in (1, 0)],
        ]
        for lines in layouts:
            data = read("\n".join(lines))
            assert_array_equal(data.x[np.argsort(data.ids)], x)
            assert (data.channels, data.y) == (("x", "y"), None)


def test_channels_are_matched_to_a_model_by_name(read):
    text = "id,time,T,Flow,spare\na,0,1,2,9\na,1,3,4,8"
    data = read(text, channel_names=("flow", "T"))
    assert (data.x.tolist(), data.channels) == ([[[2, 4], [1, 3]]], ("flow", "T"))
    with pytest.raises(ValueError, match="the model takes flow, heat"):
        read(text, channel_names=("flow", "heat"))
    renamed = read(text, channel_names=("flow", "heat"), values="Flow,T")
    assert_array_equal(renamed.x, data.x)
    with pytest.raises(ValueError, match="the channels are pump, flow"):
        read("pump,time,flow\n1,0,5\n2,1,6", channel_names=("flow",))


def test_damaged_tables_load_or_give_a_value_error(read):
    rng = random.Random(2)
    pieces = [*',;"\n\t .-e', "", "label", "1e999", "\ufeff"]
    messages = []
    for _ in range(300):
        text = rng.choice([WIDE, LONG, WIDE.partition("\n")[2]])
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice(pieces) + text[at + rng.choice([0, 1, 15]) :]
        try:
            assert not np.isinf(read(text).x).any()
        except ValueError as error:
            messages.append(str(error))
    assert 30 < len(messages) < 290
    assert not [message for message in messages if "cannot be read" in message]


@pytest.mark.parametrize("readings", [("0.5", "0.25", "0.75"), ("4", "7", "4")])
def test_a_measurement_named_like_a_counter_is_not_dropped(read, readings):
    text = "id,time,CO,NO\n" + "".join(f"a,{t},0.{t},{no}\n" for t, no in enumerate(readings))
    with pytest.raises(ValueError, match="'NO' is named like a row counter"):
        read(text)
    assert read(text, values="CO,NO").channels == ("CO", "NO")
    assert read(text, channel_names=["NO", "CO"]).channels == ("NO", "CO")
    assert read(text, ignore="NO").channels == ("CO",)
    assert read("No,id,time,CO\n2,a,1,0.5\n1,a,0,0.25\n").channels == ("CO",)


@pytest.mark.parametrize("name", ["T", "T (K)"])
def test_a_temperature_is_not_taken_for_the_time(read, name):
    text = f"id,{name},p\na,290.5,1.5\na,280.5,2.5\n"
    with pytest.raises(ValueError, match="may be the time or a measurement"):
        read(text)
    assert_array_equal(read(text, time="none").x, [[[290.5, 280.5], [1.5, 2.5]]])
    assert_array_equal(read(text, time=name).x, [[2.5, 1.5]])
    timed = f"id,time,{name},p\na,0,290.5,1.5\na,1,280.5,2.5\n"
    assert read(timed).channels == read(timed, time="time").channels == (name, "p")


def test_a_group_column_is_no_sample(read):
    long = "id,who,time,v\na,ann,0,1\na,ann,1,2\nb,bo,0,3\nb,bo,1,4"
    for text in (long, "id,who,t0,t1\na,ann,1,2\nb,bo,3,4"):
        data = read(text, group="who")
        assert (data.x.tolist(), data.groups.tolist()) == ([[1, 2], [3, 4]], ["ann", "bo"])
    assert read(WIDE).groups is None
