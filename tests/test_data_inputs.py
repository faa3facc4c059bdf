"""Inputs that are easy to misread: each gives the right series, or asks for what then does."""

import io
import re

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from jetsc import read_series
from jetsc.series import as_batch, encode_labels, time_last

X = np.random.default_rng(0).normal(size=(4, 2, 5)).round(2)
Y = ["a", "b", "a", "b"]
ONE = X[:, 0]


def long(row, head="", end="\n"):
    cells = [
        {"i": i, "t": t, "u": X[i, 0, t], "v": X[i, 1, t], "y": Y[i], "n": 5 * i + t}
        for i in range(4)
        for t in range(5)
    ]
    return head + "".join(row.format(**one) + end for one in cells)


def wide(row, head="", sep=","):
    cells = [[sep.join(map(str, channel)) for channel in one] for one in X]
    return head + "".join(
        row.format(i=i, n=i + 1, u=u, v=v, y=Y[i], a=1 - i % 2, b=i % 2) + "\n"
        for i, (u, v) in enumerate(cells)
    )


ROWS = "r{i},{t},{u},{v},{y}"
NAMES = "run,time,u,v,label\n"
ARFF = "@relation r\n{}" + "".join(f"@attribute t{t} numeric\n" for t in range(5))
ARFF += "@attribute class {{a,b}}\n@data\n"
DAYS = ["2021-01-15", "2021-02-01", "2021-02-15", "2021-03-01", "2021-03-15"]


def dated(time_format):
    names = ",".join(f"ndvi_{pd.Timestamp(day):{time_format}}" for day in DAYS)
    return wide("{y},{u}", f"label,{names}\n")


@pytest.fixture
def read(tmp_path):
    def read(text, name="mine.txt", **options):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return read_series(tmp_path / name, **options)

    return read


READ = {
    "ts content": (wide("{u}:{y}", "# A set\n@problemName P\n@classLabel true a b\n@data\n"), ONE),
    "wide channel rows": (
        wide("{i},u,{u},{y}\n{i},v,{v},", "id,channel,t0,t1,t2,t3,t4,label\n"),
        X,
    ),
    "savetxt": (long("{i} {t} {u} {v} {y}", "# rate 100 gain 2\n# id time u v label\n"), X),
    "savetxt with commas": (long(ROWS, "# " + NAMES), X),
    "savetxt with two separators": (long("{i} {t} {u} {v} {y}", "# " + NAMES), X),
    "percent sign": (long("{i} {t} {u} {v} {y}", "% id time u v label\n"), X),
    "units of every column": (long(ROWS, NAMES + "text,s,V,A,text\n"), X),
    "comments": (long(ROWS, "# rig 2, hall 1, 50, Hz, raw\n" + NAMES), X),
    "units": (long(ROWS, NAMES + ",s,°C,1/min,\n"), X),
    "preamble": (long(ROWS, "Device,DL-1\nRange,0,10,20,30\n\n" + NAMES), X),
    "semicolon ends": (long(ROWS, NAMES, end=";\r\n"), X),
    "kind column": (long("{i},{t},u,{u},{y}\n{i},{t},v,{v},{y}", "id,time,kind,value,label\n"), X),
    "R": (wide('"{n}" {u} "{y}"', '"V1" "V2" "V3" "V4" "V5" "class"\n', " "), ONE),
    "arff id": (wide("'r {i}', {u},\"{y}\"", ARFF.format("@ATTRIBUTE 'id' string\n")), ONE),
    "a note": (long("{i},{t},{u},note {t},{y}", "id,t,flow,note,label\n"), ONE),
    "a count of dimensions": (wide("{i},{n},{u},{y}", "id,dim,t0,t1,t2,t3,t4,label\n"), ONE),
    "iso names": (dated("%Y-%m-%d"), ONE),
    "day-first names": (dated("%d.%m.%Y"), ONE),
}


@pytest.mark.parametrize("kind", READ)
def test_what_the_file_settles_is_read(read, kind):
    data = read(READ[kind][0])
    assert_array_equal(data.x, READ[kind][1])
    assert data.y.tolist() == Y


ASKED = {
    "dates as numbers": (dated("%d%m%Y"), {"values": "ndvi_15012021:ndvi_15032021"}, ONE),
    "hours past midnight": (
        wide("{y},{u}", "label,22:00,23:00,00:00,01:00,02:00\n"),
        {"values": "22:00:02:00"},
        ONE,
    ),
    "weeks past new year": (wide("{y},{u}", "label,w51,w52,w1,w2,w3\n"), {"values": "w51:w3"}, ONE),
    "subjects in turns": (
        "patient,t,v\n1,0,5\n2,1,6\n1,2,7\n2,3,8",
        {"id": "patient"},
        [[5, 7], [6, 8]],
    ),
    "subject": (long("{i},{n},{u}", "subject,time,value\n"), {"id": "subject"}, ONE),
    "one-hot": (wide("{u},{a},{b}", "t0,t1,t2,t3,t4,is1,is2\n"), {"label": "is1:is2"}, ONE),
    "no header": (
        long("7,{y},{n},{u},{v},{i}", end=";\n"),
        {"id": 5, "label": 1, "time": 2, "ignore": 0},
        X,
    ),
    "odd preamble": (long(ROWS, 'Rig 5,"2 inch\n' + NAMES), {"skip_rows": 1}, X),
    "channels": (long("{u},{v},a", "ch1,ch2,label\n"), {"layout": "long"}, [np.hstack(X)]),
    "pins": (long("{u},{v},a", "A0,A1,label\n"), {"layout": "long"}, [np.hstack(X)]),
    "electrodes": (
        long("{u},{v},{u},{v}", "F3,F4,O1,O2\n"),
        {"layout": "long"},
        [np.tile(np.hstack(X), (2, 1))],
    ),
    "gap": ("id,t,v\na,0,1\na,1,2\na,2,3\na,500,4", {"every": 1}, [[1, 2, *[3] * 498, 4]]),
    "hours": ("id,t,v\na,22:10,1\na,23:10,2\na,25:10,3", {"every": "1h"}, [[1, 2, 2, 3]]),
    "unnamed channel": (
        "id,t,what,value\na,0,u,1\na,1,v,2\na,2,u,3",
        {"channel": "what"},
        [[[1, np.nan, 3], [np.nan, 2, np.nan]]],
    ),
}


@pytest.mark.parametrize("kind", ASKED)
def test_the_rest_asks_for_a_keyword_that_works(read, kind):
    text, options, x = ASKED[kind]
    with pytest.raises(ValueError, match=f"{next(iter(options))}=") as asked:
        read(text)
    assert "--" not in str(asked.value)
    assert_array_equal(read(text, **options).x, x)


@pytest.mark.parametrize("every", [None, "10min"])
@pytest.mark.parametrize(
    "clock", [("01:50", "02:30", "02:10", "02:50"), ("01:00", "02:00", "02:00", "03:00")]
)
def test_the_autumn_clock_change_reorders_nothing(read, clock, every):
    text = "time,v\n" + "".join(f"2024-10-27 {t},{v}\n" for v, t in enumerate(clock))
    last = "timezone='UTC'" if every else "time='none'"  # A grid needs the times.
    with pytest.raises(ValueError, match=f"row 4.*summer time.* or {last}$"):
        read(text, every=every)
    assert read(text, time="none").x.tolist() == [[0, 1, 2, 3]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("HR|hour|SepsisLabel\n80|1|0\n83|2|1", "monitor"),
        ("0.2 0.3 1.2|-1.0 0.8 2.1\n0.3 0.1 0.2|0.4 0.5 0.6", "several numbers"),
        ('id,signal,label\nr0,"[0.6, -0.8, 0.1]",a', "several numbers"),
        ("fine\n\t5\t1\t7\n\t6\t4\t1\n\njam\n\t2\t3\t9\n\t8\t1\t1\n", "a label and no samples"),
        ("time,run1,run2\n0,0.5,1.5\n1,0.1,0.2\n2,0.3,0.4", "seems to be a series"),
        ("@relation r\n@attribute a numeric\n@data\n{0 1}", "line 4: .*sparse"),
        ("id,t0,t1\np,ERR,ERR\nq,1,2\nr,3,4", "row 2, column 't0'"),
        ("time,v\nMar 5 2024 08:00,ERR\nMar 5 2024 08:01,1\nMar 5 2024 08:02,2", "'ERR'"),
        ("time,tag,value\n2023-10-29 02:50,u,1\n2023-10-29 02:05,v,2", "summer time"),
        ("id\tv\na\t1,020\na\t1,021", "decimals or thousands"),
    ],
)
def test_what_is_not_read_gets_its_cause(read, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text)


def test_accents_in_arff_and_other_formats_by_name(read):
    text = wide("{u},{y}", ARFF.format("")).replace("{a,", "{usé,").replace(",a\n", ",usé\n")
    assert read(text, "mine.arff").y.tolist() == ["usé", "b", "usé", "b"]
    with pytest.raises(ValueError, match=r"\.tsf files are not read"):
        read("@relation r", "mine.tsf")


def test_formulas_without_values_are_named(tmp_path):
    book = openpyxl.Workbook()
    for row in (["id", "t", "v", "w", "label"], ["a", 0, 1, "=C2", "x"], ["a", 1, 2, "=C3", "x"]):
        book.active.append(row)
    book.save(path := tmp_path / "book.xlsx")
    with pytest.raises(ValueError, match="column 'w' has formulas with no stored values"):
        read_series(path)
    assert read_series(path, ignore="w").x.tolist() == [[1, 2]]


def test_an_array_with_time_before_channels(tmp_path):
    np.savez(path := tmp_path / "x.npz", x=X.transpose(0, 2, 1), y=Y)
    with pytest.raises(ValueError, match="time_axis=1"):
        read_series(path)
    data = read_series(path, time_axis=1)
    assert_array_equal(data.x, X)
    assert_array_equal(
        read_series(X[..., :1].transpose(0, 2, 1), reading=data.reading).x, X[..., :1]
    )
    assert as_batch(read_series(path, time_axis=2).x[:3]).shape == (3, 5, 2)
    np.savez(path, x=ONE[..., None], y=Y)
    assert_array_equal(read_series(path).x, ONE)


FRAME = pd.DataFrame(ONE).add_prefix("t")
PANEL = pd.DataFrame({"v": ONE.ravel()}, pd.MultiIndex.from_product([range(4), range(5)]))
RUNS = [pd.DataFrame(one.T, columns=["u", "v"]) for one in X]
NESTED = pd.DataFrame({name: [pd.Series(row) for row in X[:, c]] for c, name in enumerate("uv")})


@pytest.mark.parametrize(
    ("x", "fix", "expected"),
    [
        (X.transpose(0, 2, 1), "x.transpose(0, 2, 1)", X),
        (X.transpose(0, 2, 1), "jetsc.series.time_last(x)", X.transpose(0, 2, 1)),
        (ONE[0][:, None], "x.T", X[:1, :1]),
        (RUNS, "jetsc.read_series(tables).x", X),
        (PANEL, "jetsc.read_series(table).x", X[:, :1]),
        (FRAME.assign(id=range(4), label=[0, 1, 0, 1]), "jetsc.read_series(table).x", X[:, :1]),
        (FRAME.set_axis([*"abcde"], axis=1), "table.to_numpy()", X[:, :1]),
    ],
)
def test_ambiguous_objects_are_refused_with_a_fix_that_works(x, fix, expected):
    with pytest.raises(ValueError, match=re.escape(fix)):
        as_batch(x)
    names = {"jetsc": __import__("jetsc.series"), "x": x, "table": x, "tables": x}
    assert_array_equal(as_batch(as_batch(eval(fix, names))), expected)


def test_a_column_is_prefixes_of_one_sample_but_not_whole_series():
    assert as_batch(ONE[:, :1], 1).shape == as_batch(time_last(ONE[:, :1])).shape == (4, 1, 1)
    with pytest.raises(ValueError, match=r"pass x\.T"):
        as_batch(ONE[:, :1], 1, whole=True)


def test_other_objects_are_read():
    holes = FRAME.astype("Float64").mask(FRAME > 1)
    assert_array_equal(as_batch(holes)[:, 0], np.where(ONE > 1, np.nan, ONE))
    assert_array_equal(read_series(holes).x, as_batch(holes)[:, 0])
    assert_array_equal(as_batch(NESTED), X)
    data = read_series(NESTED.assign(label=Y))
    assert (data.x.tolist(), data.y.tolist()) == (X.tolist(), Y)
    text = long(ROWS, NAMES)
    table = pa.table(pd.read_csv(io.StringIO(text)))
    for source in (io.StringIO(text), io.BytesIO(text.encode()), table):
        assert_array_equal(read_series(source).x, X)
    with pytest.raises(ValueError, match="expected a file"):
        read_series(7)


def test_polars_frames():
    polars = pytest.importorskip("polars")
    frame = polars.read_csv(long(ROWS, NAMES).encode())
    assert_array_equal(read_series(frame).x, X)
    assert_array_equal(as_batch(polars.DataFrame(ONE, orient="row")), X[:, :1])
    with pytest.raises(ValueError, match="read_series"):
        as_batch(frame)


def test_an_xarrays_axes_go_by_name():
    xarray = pytest.importorskip("xarray")
    array = xarray.DataArray(X, dims=("case", "band", "time"))
    for dims in (("case", "time", "band"), ("time", "band", "case")):
        assert_array_equal(as_batch(array.transpose(*dims)), X)
        assert_array_equal(read_series(array.transpose(*dims)).x, X)


def test_measurements_are_not_classes():
    for y in (X.ravel(), X.ravel().astype(str)):
        with pytest.raises(ValueError, match="look like measurements"):
            encode_labels(y, 40)
    assert len(encode_labels(np.arange(40.0), 40)[0]) == 40
