"""`jetsc stream` reads CSV and JSON lines, and gives the same decisions as batch prediction."""

import dataclasses
import io
import json
from unittest import mock

import numpy as np
import pytest

import jetsc
from jetsc.live.records import MAX_LINE_BYTES
from jetsc.training.familiarity import TrainingLimits
from tests.command_line import assert_one_line_error, jetsc_command
from tests.live import as_text, reads, stream, stream_into

CASES = 6


@pytest.fixture(scope="module")
def clf(fitted):
    clf = fitted("sinn", ragged=True).with_rule(jetsc.Threshold(0.9))
    return dataclasses.replace(
        clf, channel_names=("flow", "heat"), familiar=TrainingLimits.anything(2)
    )


@pytest.fixture(scope="module")
def model(clf, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stream") / "model"
    clf.save(folder)
    return folder


@pytest.fixture
def x(ragged_toy):
    return ragged_toy[1].x[:CASES].copy()


def lines(x, form="run-{case},{flow},{heat}"):
    """The series' samples, interleaved."""
    return [
        form.format(case=case, time=time, flow=x[case, 0, time], heat=x[case, 1, time])
        for time in range(x.shape[2])
        for case in range(len(x))
    ]


def warnings(ran):
    return [line for line in ran.err.splitlines() if not line.startswith("note: ")]


def assert_equal_to_batch(rows, clf, x):
    rows, batch = sorted(rows, key=lambda row: row["id"]), clf.decide(x)
    assert [row["id"] for row in rows] == [f"run-{case}" for case in range(len(x))]
    for column in ("label", "time", "forced"):
        assert [str(row[column]) for row in rows] == [str(one) for one in getattr(batch, column)]
    np.testing.assert_allclose([float(r["confidence"]) for r in rows], batch.confidence, atol=1e-4)


@pytest.mark.parametrize(
    ("header", "form", "options"),
    [
        ("", "run-{case},{flow},{heat}", ""),
        ("id,flow,heat", "run-{case},{flow},{heat}", ""),
        ("\ufeffTime, HEAT, Run ID, label, flow\r", "{time}, {heat}, run-{case}, ?, {flow}\r", ""),
        ("id\tnote\tflow\theat\n\t\t\t\n", "run-{case}\tok\t{flow}\t{heat}", ""),
        ("id;flow;heat", "run-{case};{flow};{heat}", ""),
        ("\ufeff;;\r\nid;flow;heat", "run-{case};{flow};{heat}", ""),
        ("Plant log, line 3\nRate,100\n\nid,flow,heat", "run-{case},{flow},{heat}", ""),
        ("Export;;\nid;flow;heat", "run-{case};{flow};{heat}", ""),
        ("# from logger no. 7", "run-{case},{flow},{heat}", ""),
        ("Rate,100,50\nid,flow,heat", "run-{case},{flow},{heat}", "--skip-rows 1"),
        ("id,flow,heat", '"run-{case}" ,{flow},{heat},', ""),
        ("id|flow|heat", "run-{case}|{flow}|{heat}", ""),
        ("unit,b,a", "run-{case},{heat},{flow}", "--id unit --values a,b"),
        ("id,flow,heat", '"run-{case}", "{flow}",{heat};', ""),
        ("", "run-{case}  {flow} {heat}", ""),
        ("", "{time} run-{case} {flow} {heat}", "--sep space --time 0 --id 1"),
    ],
)
def test_csv_as_people_write_it_gives_the_batch_decisions(header, form, options, clf, x):
    text = "\n".join([header, *lines(x, form)])
    text = text.replace(".", ",") if ";" in header else text
    ran = stream(clf, *options.split(), stdin=text)
    assert (ran.status, warnings(ran)) == (0, [])
    assert_equal_to_batch(ran.rows, clf, x)


@pytest.mark.parametrize(
    "form",
    [
        '{{"id": "run-{case}", "heat": {heat}, "flow": {flow}}}',
        '{{"id": "run-{case}", "time": {time}, "value": [{flow}, {heat}]}}',
        '{{"id": "run-{case}", "flow": {flow}}}\n'
        '{{"id": "run-{case}", "values": {{"heat": {heat}}}}}',
        '{{"id": "run-{case}", "values": {{"heat": [{heat}], "flow": [{flow}]}}}}',
    ],
)
def test_json_lines_give_the_batch_decisions(form, clf, model, x):
    ran = jetsc_command("stream", model, stdin="\n".join(lines(x, form)).replace("nan", "null"))
    assert (ran.status, warnings(ran)) == (0, [])
    assert_equal_to_batch(list(map(json.loads, ran.out.splitlines())), clf, x)


def test_a_lone_stream_of_one_channel_needs_no_id(fitted, toy, tmp_path):
    clf, series = fitted("sinn"), toy[1].x[0]
    clf.save(tmp_path)
    for text in ("\n".join(map(str, series)), "\n".join(map(str, ["value", *series]))):
        (row,) = jetsc_command("stream", tmp_path, stdin=text).rows
        assert int(row["time"]) == clf.decide([series]).time[0]
    ran = jetsc_command("stream", tmp_path, stdin='{"pump-7": 0.3}\n{"pump-9": 0.4}')
    assert (ran.status, ran.out, ran.err.count("is an id")) == (1, "", 2)


def test_decisions_come_in_the_order_of_the_lines_that_made_them(clf, x):
    by_series = sorted(lines(x), key=lambda line: line.split(",")[0])
    assert len(set(clf.decide(x).time)) > 1
    ran = stream(clf, stdin="\n".join(by_series))
    assert_equal_to_batch(ran.rows, clf, x)
    unforced = [row["id"] for row in ran.rows if row["forced"] == "False"]
    assert unforced == sorted(unforced)


def test_reads_may_end_anywhere_in_a_line(clf, x):
    text = "\n".join(lines(x)).encode()
    pieces = [text[start : start + 7] for start in range(0, len(text), 7)]
    ran = stream(clf, stdin=mock.Mock(**{"read1.side_effect": [*pieces, b""]}))
    assert_equal_to_batch(ran.rows, clf, x)


def test_bad_lines_are_reported_and_harm_no_stream(clf, x):
    good = [line.encode() for line in lines(x, "run-{case},{time},{flow},{heat}")]
    good[CASES] = b"run-0,1,ERR,inf"
    x[0, :, 1] = np.nan
    header = b"id,time,flow,heat"
    bad = [b"run-1,9", b"\xff\xfe,9,1,2", b",9,1,2", b"run-2,0,1,2", b"x" * 2 * MAX_LINE_BYTES]
    text = b"\n".join([header, *good[: 2 * CASES], *bad, header, *good[2 * CASES :]])
    ran = stream(clf, stdin=text)
    assert_equal_to_batch(ran.rows, clf, x)
    assert ran.status == 1
    causes = ["line 8: taken as a missing", "line 14: skipped: it has 2 cell", "UTF-8", "its id"]
    for cause, line in zip([*causes, "before the last", "limit"], warnings(ran), strict=True):
        assert cause in line


def test_bad_json_lines_are_reported_and_harm_no_stream(clf, x):
    good = lines(x, '{{"id": "run-{case}", "value": [{flow}, {heat}]}}')
    bad = ['{"id": "run-1", "val', "[1]", '{"id": [1], "value": [1, 2]}', '{"id": "run-1"}']
    bad += ['{"id": "run-1", "value": 1}', '{"id": "run-1", "value": [1, Infinity]}']
    bad += [f'{{"id": "{"x" * 2000}", "value": [1, 2]}}', '{"id": 1, "end": "\\ud800"}']
    text = "\n".join([*good[:CASES], *bad, *good[CASES:]]).replace("nan", "null")
    ran = stream(clf, stdin=text)
    assert_equal_to_batch(list(map(json.loads, ran.out.splitlines())), clf, x)
    assert (ran.status, len(warnings(ran))) == (1, len(bad))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,flow,cold\na,1,2", "the model takes flow, heat"),
        ("Plant log\nid,time,flow,cold\na,0,1,2", "line 2: "),
        ("pump,flow,heat\n7,1,2", "name it with --id"),
        ("a,0,1,2", "4 columns and no header"),
        ("id\tflow\theat\na\t1,020\t2\n", "give --decimal ,"),
    ],
)
def test_input_that_could_be_misread_is_refused(text, cause, clf):
    assert_one_line_error(stream(clf, stdin=text), cause)


def test_an_end_forces_the_decision_and_frees_the_id(clf):
    sample, end = '{"id": 7, "flow": 1, "heat": 2}', '{"id": 7, "end": true}'
    text = "\n".join([sample, end, sample, sample, sample, end, end])
    ran = stream(clf, "--fixed-time", 2, stdin=text)
    decisions = [json.loads(line) for line in ran.out.splitlines()]
    assert [(d["id"], d["time"], d["forced"]) for d in decisions] == [(7, 1, True), (7, 2, False)]

    text = "id,flow,heat,end\na,1,2,\nb,1,2,1\na,,,yes"
    assert [row["id"] for row in stream(clf, stdin=text).rows] == ["b", "a"]


def test_state_carries_streams_across_runs_and_no_decision_comes_twice(clf, model, x, tmp_path):
    samples, state, rows = lines(x), ("--state", tmp_path / "state"), []
    ends = ["id,end", *(f"run-{case},true" for case in range(CASES))]
    for part in (samples[:9], samples[9:120], samples[120:], ends):
        rows += jetsc_command("stream", model, *state, stdin="\n".join(part)).rows
    assert_equal_to_batch(rows, clf, x)
    other_rule = jetsc_command("stream", model, *state, "--threshold", 0.5)
    assert_one_line_error(other_rule, "another model or rule")


@pytest.mark.parametrize("options", [[], ["--time", "Date,Time"]])
def test_a_date_and_a_time_column_together_give_the_order(options, clf):
    stamps = ["23:59:00,2025-03-01", "00:01:00,2025-03-02", "23:59:30,2025-03-01"]
    text = "\n".join(["id,Time,Date,flow,heat", *(f"a,{stamp},1,2" for stamp in stamps)])
    ran = stream(clf, "--fixed-time", 9, *options, stdin=text)
    assert warnings(ran)[0].startswith("warning: line 4: skipped: its time is before")
    assert [row["time"] for row in ran.rows] == ["2"]


def test_an_end_record_needs_only_its_id_whatever_the_options(clf):
    sample = '{"unit": "a", "at": 0, "f": 1, "h": 2}'
    text = "\n".join([sample, '{"unit": "a", "end": true}', sample])
    options = ["--id", "unit", "--time", "at", "--values", "f,h", "--fixed-time", "9"]
    ran = stream(clf, *options, stdin=text)
    assert (ran.status, warnings(ran)) == (0, [])
    assert [json.loads(line)["time"] for line in ran.out.splitlines()] == [1, 1]


def test_a_fraction_is_not_taken_for_an_id(clf):
    text = "0.5,1.2,40\n0.6,1.3,41"
    assert_one_line_error(stream(clf, stdin=text), "not an id")
    assert len(stream(clf, "--id", "first", stdin=text).rows) == 2
    assert len(stream(clf, "--id", "none", "--time", 0, stdin=text).rows) == 1


def test_a_stated_decimal_comma_does_not_split_a_lone_value(fitted, tmp_path):
    fitted("sinn").save(tmp_path)
    commas = jetsc_command("stream", tmp_path, "--decimal", ",", stdin="0,31\n1,5")
    assert commas == jetsc_command("stream", tmp_path, stdin="0.31\n1.5")
    assert len(commas.rows) == 1


def test_state_is_not_kept_in_the_models_folder(model):
    assert_one_line_error(jetsc_command("stream", model, "--state", model / "s.npz"), "outside")
    assert not (model / "s.npz").exists()


@pytest.mark.parametrize("stamp", ["{time}", "17000000000000000{time:02}", "1/3/25 9:{time:02}"])
def test_a_sample_sent_twice_counts_once(stamp, clf, x):
    once = lines(x, f"run-{{case}},{stamp},{{flow}},{{heat}}")
    text = "\n".join(["id,time,flow,heat", *once[:CASES], *once])
    ran = stream(clf, stdin=text)
    assert_equal_to_batch(ran.rows, clf, x)
    assert ran.status == 1
    assert ran.err.count("already has one at this time") == len(warnings(ran)) == CASES


@pytest.mark.parametrize(
    ("rows", "options", "times", "warned"),
    [
        ("a,5,1,2,\na,5,1,2,", "--time none", [2], 0),
        ("a,,1,2,\na,,1,2,", "", [2], 0),
        ("a,5,1,2,\na,5,,,true\na,5,1,2,", "", [1, 1], 0),
        ("a,5,1,2,\na,5,1,2,true\na,5,1,2,", "", [1, 1], 1),
    ],
    ids=["coarse clock", "no stamp", "bare end", "end with a sample"],
)
def test_a_repeated_time_loses_no_end_and_can_be_allowed(rows, options, times, warned, clf):
    text = f"id,time,flow,heat,end\n{rows}"
    ran = stream(clf, "--fixed-time", 9, *options.split(), stdin=text)
    assert [int(row["time"]) for row in ran.rows] == times
    assert len(warnings(ran)) == warned


@pytest.mark.parametrize(
    ("first", "meaning"),
    [("a,1.5,", "a,1.5,nan"), ("a,,", "a,nan,nan"), ("a,False,true", "a,0,1")],
)
def test_a_first_line_with_gaps_or_switch_values_is_a_sample(first, meaning, clf):
    ran, plain = (stream(clf, stdin=f"{row}\na,,2") for row in (first, meaning))
    assert ran == plain
    assert (ran.status, ran.rows[0]["time"]) == (0, "2")


def test_state_under_an_unexpanded_tilde_is_resumed(model, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    command = ("stream", model, "--fixed-time", 2, "--state=~/streams.npz")
    first, second = (jetsc_command(*command, stdin="a,1,2") for _ in range(2))
    assert (first.rows, [row["time"] for row in second.rows]) == ([], ["2"])
    assert (tmp_path / "streams.npz").exists()


def test_lines_after_a_decision_are_noticed_without_a_flood(clf):
    text = "\n".join(f"{stream},1,2" for _ in range(4) for stream in "abcde")
    ran = stream(clf, "--fixed-time", 2, stdin=text)
    assert (ran.status, len(ran.rows)) == (0, 5)
    assert ran.err.startswith("note: 'a', 'b', 'c' and 2 more: more lines came after the decision")
    assert len(ran.err.splitlines()) <= 2


def test_an_unfamiliar_stream_is_named_at_once_and_in_its_decision(fitted, tmp_path):
    clf = dataclasses.replace(fitted("sinn", ragged=True), channel_names=("flow", "heat"))
    clf.save(tmp_path / "model")
    command = "stream", tmp_path / "model", "--fixed-time", 2, "--state", tmp_path / "state"
    first = jetsc_command(*command, stdin="a,0,1e6\na,0,0\na,0,0")
    assert (first.status, first.rows) == (0, [])
    (warning,) = first.err.splitlines()
    assert "'a' is unfamiliar" in warning
    last = jetsc_command(*command, stdin="id,flow,heat,end\na,0,0,true")
    (row,) = last.rows
    assert (row["unfamiliar"], row["time"], last.err) == ("True", "4", "")
    assert row["reason"] == "heat is far outside its training range"
    assert row["reason"] in warning


@pytest.mark.parametrize(
    "gained", ["rssi", "message_id", "date", "cycle", "channel", "channel value", "end"]
)
@pytest.mark.parametrize("keys", [["id", "time"], ["time"], ["id"]], ids=" and ".join)
def test_a_key_that_a_feed_gains_is_left_out(gained, keys, clf, tmp_path):
    records = [{key: {"id": "a", "time": time}[key] for key in keys} for time in range(6)]
    for time, record in enumerate(records):
        record |= {"flow": time / 9, "heat": 1}
    plain = stream(clf, "--fixed-time", 6, stdin=as_text(map(json.dumps, records)))
    later = [json.dumps(one | dict.fromkeys(gained.split(), -one["flow"])) for one in records]
    for lines in ([json.dumps(records[0]), *later[1:3]], later[3:]):
        ran = stream(clf, "--fixed-time", 6, "--state", tmp_path / "state", stdin=as_text(lines))
        assert (ran.status, f"'{gained.split()[-1]}': left out" in ran.err) == (0, True)
    assert ran.out == plain.out != ""


@pytest.mark.parametrize("gained", ["step", "sample", "channel"])
def test_a_key_that_comes_beside_whole_samples_is_left_out(gained, clf):
    records = [{"id": "a", "value": [n / 9, 1]} | ({gained: 7} if n else {}) for n in range(3)]
    ran = stream(clf, "--fixed-time", 3, stdin=as_text(map(json.dumps, records)))
    assert (ran.status, json.loads(ran.out)["time"]) == (0, 3)
    assert f"note: '{gained}': left out" in ran.err


def test_a_quoted_cell_with_line_breaks_reads_as_in_a_file(clf):
    text = 'id,note,flow,heat\na,ok,1,2\na,"see\n\nb,log,3,4\nc",2,1\n"d\ne",ok,1,1\na,"""",0,0\n'
    data = jetsc.read_series(io.StringIO(text), ignore="note", time="none")
    for pieces in ([text.encode()], text.encode().splitlines(keepends=True)):
        ran = stream(clf, "--fixed-time", 9, stdin=reads(pieces))
        assert ([row["id"] for row in ran.rows], ran.status) == (list(data.ids), 0)
        confidences = [float(row["confidence"]) for row in ran.rows]
        expected = clf.decide(data.x, jetsc.FixedTime(9)).confidence
        np.testing.assert_allclose(confidences, expected, atol=1e-4)


@pytest.mark.parametrize("below", [2, 80])
def test_a_stray_quotation_mark_costs_only_its_own_line(below, clf):
    lines = ["id,flow,heat", "a,1,2", '"b,1,2', *(f"c{n},1,2" for n in range(below))]
    ran = stream(clf, stdin=reads(f"{line}\n".encode() for line in lines))
    assert (len(ran.rows), len(warnings(ran))) == (1 + below, 1)
    assert "line 3: skipped: a quotation mark" in ran.err


def test_titles_and_units_may_come_a_line_at_a_time(clf):
    lines = ["Export;;", "id;time;flow;heat", ";s;l/min;°C", "a;0;0,5;1", "a;1;0,25;2"]
    ran = stream(clf, stdin=reads(f"{line}\n".encode() for line in lines))
    assert (ran.status, ran.out) == (
        0,
        stream(clf, stdin="id,time,flow,heat\na,0,.5,1\na,1,.25,2").out,
    )


@pytest.mark.parametrize("top", ["Rate,100,50\nid,flow,heat\n", "id,0,1\n"])
def test_a_header_that_comes_before_any_sample_is_not_taken_for_one(top, clf):
    unnamed = dataclasses.replace(clf, channel_names=None)
    ran = stream(unnamed, stdin=reads([top.encode(), None, b"a,1,2\n"]))
    assert (ran.status, ran.out) == (0, stream(unnamed, stdin="a,1,2").out)


def test_the_output_is_utf_8_whatever_the_locale(clf, tmp_path):
    with open(tmp_path / "out", "w", encoding="cp1252") as output:
        assert stream_into(output, clf, stdin="насос,1,2") == 0
    assert "\nнасос," in (tmp_path / "out").read_text(encoding="utf-8")  # noqa: RUF001
