"""`jetsc stream` on lines of text, beside `push_array` on the same samples."""

import contextlib
import io
import json
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import jetsc
from jetsc import cli

_PIPE_BYTES = 2**16
_EPOCH = np.datetime64("2025-03-14T00:00:00")
_LINES = {
    "CSV": lambda stream, _, value: f"pump-{stream},{value}",
    "CSV with dates": lambda stream, stamp, value: f"pump-{stream},{stamp},{value}",
    "JSON with dates": lambda stream, stamp, value: json.dumps(
        {"id": f"pump-{stream}", "time": stamp, "value": value}
    ),
}


class _Pipe(io.BytesIO):
    """A fake standard input with pipe-sized reads. It timestamps them, to exclude start-up."""

    def __init__(self, text: bytes) -> None:
        super().__init__(text)
        self.times: list[float] = []

    def read1(self, size: int | None = -1) -> bytes:
        self.times.append(time.perf_counter())
        return super().read1(_PIPE_BYTES)


def rates(path: str, streams: int, turns: int) -> dict[str, Any]:
    """The median samples a second for each input format. No stream stops before its end."""
    clf = jetsc.load(path)
    samples = (
        np.resize(np.load(f"{path}.npy"), (streams, clf.horizon)).T[:-1].astype(float).round(4)
    )
    texts = {form: "".join(_lines(form, samples)).encode() for form in _LINES}
    live = jetsc.Streams(clf, jetsc.FixedTime(clf.horizon), follow=False)
    seconds: dict[str, list[float]] = {form: [] for form in ("push_array", *texts)}
    for _ in range(turns):
        started = time.perf_counter()
        for tick in samples:
            live.push_array(range(streams), tick)
        seconds["push_array"].append(time.perf_counter() - started)
        live.close_all()
        for form, text in texts.items():
            seconds[form].append(_command(["stream", path, f"--fixed-time={clf.horizon}"], text))
    return {"rates": {form: samples.size / np.median(taken) for form, taken in seconds.items()}}


def _lines(form: str, samples: np.ndarray) -> Iterator[str]:
    yield "id,time,value\n" * (form == "CSV with dates")
    for second, tick in enumerate(samples.tolist()):
        stamp = str(_EPOCH + second)
        yield from (f"{_LINES[form](stream, stamp, value)}\n" for stream, value in enumerate(tick))


def _command(arguments: list[str], text: bytes) -> float:
    """The seconds from the command's first read to its last."""
    pipe: Any = _Pipe(text)
    stdin, sys.stdin = sys.stdin, io.TextIOWrapper(pipe)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            if status := cli.main(arguments):
                raise SystemExit(status)
    finally:
        sys.stdin = stdin
    return pipe.times[-1] - pipe.times[0]
