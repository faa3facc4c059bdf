"""Helpers for testing `jetsc stream`: synthetic logs, models for them, and mock standard inputs."""

import contextlib
import dataclasses
import io
import itertools
import json
import subprocess
import time
from unittest import mock

import numpy as np

import jetsc
from jetsc.cli import main
from jetsc.training.familiarity import TrainingLimits
from tests.command_line import jetsc_command

TIMEOUT = 300  # seconds; only a failure waits this long
CHANNELS = ("flow", "heat")
EPOCH = np.datetime64("2025-03-14T23:00:00")
TIME_FORMATS = {
    "number": str,
    "fraction": lambda minutes: f"{minutes / 600:.7f}",
    "elapsed": lambda minutes: f"{23 + minutes // 60}:{minutes % 60:02}",
    "date": lambda minutes: str(EPOCH + 60 * minutes),
}


def make_log(x, kind, spelling, seed=0):
    """Return series (cases, 2, time) as CSV lines in time order, and the options to read them.

    `kind` is "even" (a sample in each row, with some rows left out), "rows" (one reading in each
    row) or "grid" (the same, at irregular times). `spelling` is a key of `TIME_FORMATS`.
    """
    rng, spell, rows = np.random.default_rng(seed), TIME_FORMATS[spelling], []
    for case, series in enumerate(np.round(x, 3)):
        series = series[:, : np.flatnonzero(~np.isnan(series).all(axis=0))[-1] + 1]
        for step, sample in enumerate(series.T.tolist()[: 5 if case == 2 else None]):
            time = 60 * step + 7 * case
            if kind == "even" and (step < 2 or rng.random() < 0.9):
                rows.append((time, f"run-{case},{spell(time)},{sample[0]},{sample[1]}"))
            for name, value in zip(CHANNELS, sample, strict=True):
                at = time + int(rng.integers(90)) * (kind == "grid")
                silent = kind == "grid" and case == 1 and 2 < step < 16
                if kind != "even" and not silent and (name == "flow" or rng.random() < 0.8):
                    value = -1 if rng.random() < 0.1 else value
                    rows.append((at, f"run-{case},{spell(at)},{name},{value}"))
    header = "id,time,flow,heat" if kind == "even" else "id,time,sensor,reading"
    every = {"number": "60", "fraction": "0.1"}.get(spelling, "1h")
    options = {"missing": -1} | ({"every": every} if kind == "grid" else {})
    return [header, *(line for _, line in sorted(rows, key=lambda row: row[0]))], options


def trained_on(clf, lines, folder=None, **options):
    """Return `clf` as if trained on a file of these lines, via saving it in any `folder`."""
    data = jetsc.read_series(io.StringIO("\n".join(lines)), **options)
    clf = dataclasses.replace(
        clf, reading=data.reading, channel_names=data.channels, familiar=TrainingLimits.anything(2)
    )
    if folder is None:
        return clf
    clf.save(folder)
    return jetsc.load(folder)


def batch_rows(clf, lines):
    """Decide these lines as one file. Return {(id, label, time, forced, stamp): confidence}."""
    data = jetsc.read_series(io.StringIO("\n".join(lines)), reading=clf.reading)
    made = clf.decide(data.x)
    return {
        (
            stream,
            str(made.label[i]),
            str(made.time[i]),
            str(made.forced[i]),
            stamp or "",
        ): confidence
        for i, (stream, confidence) in enumerate(zip(data.ids, made.confidence, strict=True))
        for stamp in [data.stamp(i, made.time[i])]
    }


def assert_decisions(rows, expected):
    """Check that the rows are exactly the expected decisions, allowing duplicates."""
    keys = [tuple(str(row[c]) for c in ("id", "label", "time", "forced", "stamp")) for row in rows]
    assert set(keys) == set(expected)
    confidences = [float(row["confidence"]) for row in rows]
    np.testing.assert_allclose(confidences, [expected[key] for key in keys], atol=1e-4)


def as_json(lines):
    """Return CSV lines as JSON lines, with an end flag after each stream's last line."""
    names, *rows = (line.split(",") for line in lines)
    last = {row[0]: position for position, row in enumerate(rows)}
    records = []
    for position, row in enumerate(rows):
        values = (
            {row[2]: row[3]} if "sensor" in names else dict(zip(names[2:], row[2:], strict=True))
        )
        records.append({"id": row[0], "time": row[1]} | {k: float(v) for k, v in values.items()})
        records += [{"id": row[0], "end": True}] * (last[row[0]] == position)
    return list(map(json.dumps, records))


def as_text(lines):
    return "".join(f"{line}\n" for line in lines)


def reads(pieces):
    """A standard input that gives these pieces. None is a pause."""
    return mock.Mock(**{"read1.side_effect": itertools.chain(pieces, [b""])})


def one_by_one(lines):
    """A standard input that gives a line at each read."""
    return reads(f"{line}\n".encode() for line in lines)


def in_pieces(lines, rng):
    """A standard input that gives the lines in reads of random sizes."""
    text = as_text(lines).encode()
    cuts = [0, *sorted(rng.integers(len(text) + 1, size=6).tolist()), len(text)]
    return reads(filter(None, (text[start:stop] for start, stop in itertools.pairwise(cuts))))


def stream(clf, *options, stdin):
    """Run the command, with no time spent on loading the model."""
    with mock.patch("jetsc.loading.load", return_value=clf):
        return jetsc_command("stream", "model", *options, stdin=stdin)


def stream_into(output, clf, *options, stdin):
    """The exit status of the command, with an open file as its standard output."""
    with (
        mock.patch("jetsc.loading.load", return_value=clf),
        mock.patch("jetsc.compilation.enable_cache"),
        mock.patch("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode()))),
        mock.patch("sys.stdout", output),
    ):
        return main(["stream", "model", *map(str, options)])


def wait_until(done):
    deadline = time.monotonic() + TIMEOUT
    while not done():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextlib.contextmanager
def running(*command, **streams):
    """Run a child process, and kill it on leaving the block."""
    with subprocess.Popen(command, text=True, **streams) as child:
        try:
            yield child
        finally:
            child.kill()


def decisions(ran):
    """Return a command's output rows, whether it wrote JSON or CSV."""
    is_json = ran.out.startswith("{")
    return list(map(json.loads, ran.out.splitlines())) if is_json else ran.rows
