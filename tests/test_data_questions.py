"""Every Ambiguous error that the reader can raise, with its advice followed exactly."""

import argparse
import ast
import io
import pickle
import re
import shlex
import traceback
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import jetsc.io
from jetsc import Ambiguous, read_recordings, read_series
from jetsc.cli import inputs
from jetsc.io.hints import read_hints
from jetsc.io.infer.clock import infer_time_format
from jetsc.io.parse.times import parse_times
from jetsc.io.recordings import read_recording_source
from jetsc.io.series import read_source

PLAIN = "flow\n" + "0.5\n1.5\n" * 3
COUNTED = "time,flow\n" + "".join(f"{t + 1},{t}.5\n" for t in range(6))
DATED = "time,flow\n" + "".join(f"2024-03-01 08:00:0{t},{t}.5\n" for t in range(6))
ZONED = re.sub(r"(:0\d),", r"\1Z,", DATED)
EPOCH = "time,flow\n" + "".join(f"{1709280000 + t},{t}.5\n" for t in range(6))
WINTER = "time,flow\n" + "".join(f"2024-{1 + t // 2:02}-{1 + t % 2:02},{t}.5\n" for t in range(4))
RUN = "t,u\n0,0.5\n1,1.5\n"
STAMPS = "start,stop\n2024-03-01 08:00:01{0},2024-03-01 08:00:03{0}"
# What only the user knows. The reader shows a placeholder for these.
USERS_VALUES = {"rate": 2, "timezone": "UTC", "events_timezone": "UTC", "time_format": "%Hx%M"}


def saved(save, *arrays, **named):
    save(stream := io.BytesIO(), *arrays, **named)
    return stream.getvalue()


def write_zip(stream):
    with zipfile.ZipFile(stream, "w") as archive:
        for name in ("a.csv", "b.csv"):
            archive.writestr(name, RUN)


def write_workbook(stream):
    with pd.ExcelWriter(stream, engine="openpyxl") as book:
        for name in ("One", "Two runs"):
            pd.DataFrame({"t": [0, 1], "u": 0.5}).to_excel(book, sheet_name=name, index=False)


def rows(head, row, count=12):
    cells = ({"n": n, "t": n // 3, "word": "pqr"[n % 3], "code": 7 + n % 3} for n in range(count))
    return "\n".join([head, *(row.format(**one) for one in cells)])


# Each case is some files (or one file's text), and then any options.
# A file called e.csv holds events.
SERIES = {
    "encoding": [{"a.csv": "t,é\n0,1\n1,2".encode("cp1252")}],
    "two-byte text": [{"a.csv": RUN.encode("utf-16-le")}],
    "member": [{"a.zip": saved(write_zip)}],
    "sheet": [{"a.xlsx": saved(write_workbook)}],
    "array's name": [{"a.npz": saved(np.savez, a=np.full((2, 3), 0.5), b=[0, 1])}],
    "array's axes": [{"a.npy": saved(np.save, np.full((2, 5, 3), 0.5))}],
    "array's labels": [{"a.npy": saved(np.save, [[1, 0.5, 1.5], [2, 0.25, 0.75], [1, 0.5, 0.5]])}],
    "decimal mark": ["label;t0;t1\na;1,234;12"],
    "header": ["0,0.5,1,1.5\n0.3,0.1,0.4,0.1"],
    "title": ["Channels,2,2\nEnd,,\nx,u,v\n0,0.5,1.5\n1,2.5,0.5", {"layout": "long"}],
    "layout": ["x,z,label\n1,2,a\n3,1,a"],
    "series in columns": ["time,run1,run2\n0,0.5,1.5\n1,0.1,0.2\n2,0.3,0.4"],
    "transposed runs": [dict.fromkeys(["r/p.txt", "r/q.txt"], "0.5 1.5 2.5\n3.5 2.5 1.5")],
    "deep folders": [dict.fromkeys(["r/good/ann/1.csv", "r/worn/bo/1.csv"], RUN)],
    "sensors": [{"r/a/acc.csv": RUN, "r/a/gyro.csv": RUN.replace("u", "v")}],
    "two labels": ["label,class,t0,t1\na,b,1,2"],
    "whole numbers at an end": ["0.5,1.5,1\n2.5,3.5,0\n4.5,5.5,1"],
    "unlike a sample": ["17,a,0.5,1.5\n5,b,2.5,3.5\n31,a,4.5,5.5"],
    "label in the middle": ["0.1,a,0.5,1.5\n0.7,b,2.5,3.5\n0.2,a,4.5,5.5"],
    "rises like a time": [rows("a,0.05,0.5", "a,{n}.5,0.5", 20)],
    "stray columns": ["age,mass,t0,t1,t2\n31,7,0.5,1.5,1"],
    "one-hot": ["t0,t1,is1,is2\n0.5,1.5,1,0\n2.5,3.5,0,1"],
    "unequal runs": ["label,x0,x1,x2,y0,y1\na,1,2,3,4,5"],
    "backwards": ["label,t2,t1,t0\na,1,2,3"],
    "status words": ["t,u,v\n0,Off line,-\n1,0.5,1\n2,ERR,2", {"missing": "-1"}],
    "words": [rows("time,host,cpu,status", "{n},web-{code},0.{n},{word}")],
    "entities": [rows("entity_id,time,state", "{word},{t},0.{n}")],
    "an id a row": ["id,time,v\na,0,1\nb,1,2"],
    "words that may name channels": [
        rows("id,time,test,amount", "a,{n},{word},{n}.5"),
        {"every": 1},
    ],
    "codes that may name series": [rows("time,rig,u,v", "{t},{code},{n}.5,0.{n}"), {"every": 1}],
    "codes that may name channels": [
        rows("id,time,code,value", "a,{n},{code},{n}.5"),
        {"every": 1},
    ],
    "two values": [rows("time,sensor,value,quality", "{t},{word},{n},0.{n}")],
    "false counter": ["id,time,CO,NO\na,0,0.1,0.5\na,1,0.2,0.25"],
    "constant": ["id,time,v,fault\na,0,1,0\na,1,2,0\nb,0,3,1\nb,1,4,1"],
    "subject": ["patient,t,v\n1,0,5\n2,1,6\n1,2,7\n2,3,8"],
    "temperature": ["id,T,p\na,290.5,1.5\na,280.5,2.5"],
    "unsorted counter": ["id,idx,v\na,1,1\na,0,2"],
    "unnamed time": ["id,zeit,v\na,0,2\na,1,1"],
    "unnamed dates": ["id,seen,v\na,2024-01-01,2\na,2024-01-02,1"],
    "second clock": [rows("time,uptime,v", "{n},{n}0,{code}")],
    "second clock of a stated time": [rows("time,uptime,v", "{n},{n}0,{code}"), {"time": "time"}],
    "unknown format": ["time,v\n1x10,1\n1x11,2"],
    "day or month": ["id,date,v\na,01/02/2024,1\na,02/01/2024,2"],
    "zone's name": ["time,v\n2023-11-05 01:00 EDT,1\n2023-11-05 01:00 EST,2"],
    "summer time": ["time,v\n2024-10-27 02:30,1\n2024-10-27 02:00,2\n2024-10-27 02:30,3"],
    "midnight": ["time,v\n23:59,1\n00:00,2"],
    "new year": ["time,v\nDec 31 23:00,1\nJan 1 00:00,2", {"every": "1h"}],
    "uneven": ["t,v\n0,1\n1,2\n2,3\n9,4"],
    "repeated": ["t,v\n0,1\n1,2\n1,3"],
    "repeated alike": ["t,v\n0,1\n1,2\n1,2"],
    "repeated for a channel": ["t,channel,v\n0,a,1\n0,b,2\n1,a,3\n1,a,4"],
    "restart": [RUN + "2,2.5\n" + RUN.replace("0,", "0.5,").replace("1,", "1.5,")],
    "sensors alike": [dict.fromkeys(["r/heat.csv", "r/damp.csv"], RUN.replace("u", "value"))],
    "step with a unit": [COUNTED, {"every": "2s"}],
    "step with no unit": [DATED, {"every": 2}],
    "two ids": [
        {"a.csv": "id,t0,t1\na,1,2\nb,3,4", "y.csv": "from,to,label\na,b,1\nb,a,0"},
        {"labels": "y.csv"},
    ],
}
RECORDINGS = {
    "label's code": ["flow,mode,label\n0.5,3,a\n1,3,a\n0,5,b\n2,3,a", {"time": "none"}],
    "bounds": [{"a.csv": COUNTED, "e.csv": "1.5 2.5 knock loud\n3.5 4.5 hum soft"}],
    "numbered events": [{"a.csv": PLAIN, "e.csv": "id,start,stop\n1,0,2\n2,3,4"}],
    "no subject": [
        {"r/a.csv": PLAIN, "r/b.csv": PLAIN, "e.csv": "id,subject,start,stop\na,7,0,2"},
    ],
    "rows or times": [{"a.csv": COUNTED, "e.csv": "start,stop\n1,3"}],
    "rows or hours": [{"a.csv": DATED, "e.csv": "date,start,stop\n2024-03-01,1,3"}],
    "seconds": [{"a.csv": PLAIN, "e.csv": "start,stop\n0.5,1.5"}],
    "rows or seconds": [{"a.csv": PLAIN, "e.csv": "start,stop\n1.0,2.0"}],
    "rows or seconds by dates": [{"a.csv": DATED, "e.csv": "start,stop\n1.0,2.0"}],
    "starts' unit": [{"a.csv": DATED, "e.csv": "start,stop\n0.5,2.5"}],
    "durations' unit": [{"a.csv": DATED, "e.csv": "start,duration\n2024-03-01 08:00:01,2"}],
    "minutes or hours": [{"a.csv": DATED, "e.csv": "start,duration\n2024-03-01 08:00:01,0:02"}],
    "units or machines": [{"a.csv": PLAIN, "e.csv": "start,stop,label,unit\n1,3,a,bar"}],
    "epoch's unit": [{"a.csv": EPOCH, "e.csv": STAMPS.format("Z")}],
    "recordings' zone": [{"a.csv": DATED, "e.csv": STAMPS.format("Z")}],
    "events' zone": [{"a.csv": ZONED, "e.csv": STAMPS.format("")}],
    "events' days": [
        {"a.csv": WINTER, "e.csv": "start,stop\n01/02/2024,02/02/2024"},
        {"every": "1d"},
    ],
    "recordings' days": [
        {"a.csv": DATED.replace("2024-03-01", "03/01/2024"), "e.csv": STAMPS.format("")}
    ],
}
CASES = SERIES | RECORDINGS


def in_python(source, options, recordings):
    (read_recordings if recordings else read_series)(source, **options)


def advice_in_python(error):
    """The remedies as the message writes them, which must be valid Python."""
    calls = re.split(r"(?:, | or )(?=\w+=)", str(error).rpartition(" give ")[2])
    keywords = [ast.parse(f"f({call})").body[0].value.keywords[0] for call in calls]
    return [(keyword.arg, ast.literal_eval(keyword.value)) for keyword in keywords]


def on_the_command_line(source, options, recordings):
    parser = argparse.ArgumentParser()
    inputs.add_files(parser, "series")
    inputs.add_file_options(parser)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    args = parser.parse_args([source, *flags])
    (read_recording_source if recordings else read_source)(
        args.file, read_hints(**inputs.file_options(args))
    )


def advice_on_the_command_line(error):
    """The remedies as the message writes them, split as a shell would split them."""
    flags = re.split(r"(?:, | or )(?=--)", str(error).rpartition(" give ")[2])
    words = [shlex.split(flag.replace("=", " ", "=" in flag.split()[0])) for flag in flags]
    pairs = [(flag[2:].replace("-", "_"), value) for flag, value in words]
    return [(option, ... if value == option.upper() else value) for option, value in pairs]


def write(case):
    """Write a case's files in the working folder. Returns its source and options."""
    files, options = [*CASES[case], {}][:2]
    files = {"a.csv": files} if isinstance(files, str) else files
    for name, contents in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return Path(next(iter(files))).parts[0], options | (
        {"events": "e.csv"} if "e.csv" in files else {}
    )


def questions(attempt, advice, source, options, recordings):
    """Follow the first advice of each question until the source is read. Returns the questions."""
    asked = []
    for _ in range(5):
        try:
            attempt(source, options, recordings)
        except Ambiguous as error:
            asked.append((error, options))
            option, value = advice(error)[0]
            options = options | {option: USERS_VALUES[option] if value is ... else value}
        else:
            return asked
    pytest.fail(f"the advice goes round in circles: {asked[-1][0]}")


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    ("attempt", "advice"),
    [(in_python, advice_in_python), (on_the_command_line, advice_on_the_command_line)],
    ids=["python", "command line"],
)
def test_following_the_advice_reads_the_source(tmp_path, monkeypatch, attempt, advice, case):
    monkeypatch.chdir(tmp_path)
    source, options = write(case)
    asked = questions(attempt, advice, source, options, case in RECORDINGS)
    assert asked
    for error, given in asked:
        assert ("--" in str(error)) == (attempt is on_the_command_line)
        assert str(pickle.loads(pickle.dumps(error))) == str(error)
        # Other advice may be wrong for this source, but it must settle this question.
        for option, value in advice(error)[1:]:
            outcome = "read"
            try:
                attempt(source, given | {option: value}, case in RECORDINGS)
            except ValueError as other:
                outcome = str(other)
            assert error.cause not in outcome or option == "encoding"  # A wrong one fails alike.


def first_live_stamps_question():
    with pytest.raises(Ambiguous, match="does not show where its day is") as asked:
        infer_time_format(pa.array(["01/02/2024 08:00"]), "time", read_hints())
    return asked.value


def test_the_advice_about_a_first_live_stamp_gives_each_order():
    stamps, days = pa.array(["01/02/2024 08:00"]), []
    for time_format in first_live_stamps_question().choices:
        times = parse_times(
            stamps, infer_time_format(stamps, "time", read_hints(time_format=time_format))
        )
        days.append(times.format_time(times.values[0]))
    assert days == ["2024-02-01T08:00:00", "2024-01-02T08:00:00"]


def test_the_cases_cover_every_place_that_asks(tmp_path, monkeypatch):
    places = set()
    for path in Path(jetsc.io.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            called = isinstance(node, ast.Raise) and getattr(node.exc, "func", None)
            if getattr(called, "id", None) in (
                "Ambiguous",
                "ambiguous_format",
                "_ambiguous_channel",
            ):
                places.add((path.name, node.lineno))
    errors = [first_live_stamps_question()]
    for number, case in enumerate(CASES):
        (tmp_path / str(number)).mkdir()
        monkeypatch.chdir(tmp_path / str(number))
        asked = questions(in_python, advice_in_python, *write(case), case in RECORDINGS)
        errors += [error for error, _ in asked]
    for error in errors:
        frames = traceback.extract_tb(error.__traceback__)
        places -= {(Path(frame.filename).name, frame.lineno) for frame in frames}
    assert not places
