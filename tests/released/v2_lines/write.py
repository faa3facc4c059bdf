"""Wrote the files beside it, with jetsc at commit de3d555. Never run it with a later jetsc.

    cd CHECKOUT_OF_de3d555 && PYTHONPATH=. python THIS_FILE

Each state is what `jetsc stream` saved at an awkward moment, for the model `../v2/models/sinn`.
`index.json` has the input that came next, and the rows that commit gave for it.
"""

import json
import shutil
from pathlib import Path

import pandas  # noqa: F401 (It cannot be imported under a mock of standard input.)

from tests.command_line import jetsc_command

HERE = Path(__file__).parent
WIDE, LONG = "id,time,flow,Wärme,end", "id,time,channel,value,end"


def run(name, times, spell=str):
    return [f"{name},{spell(time)},{time % 7 / 4},{time % 5 / 3:.2f}," for time in times]


def rows(name, times, spell=str):
    pairs = ((time, channel) for time in times for channel in ("flow", "Wärme"))
    return [f"{name},{spell(time)},{channel},{time % 7 / 4}," for time, channel in pairs]


def end(name):
    return [f"{name},,,,true"]


def text(header, lines):
    return "\n".join([header, *lines, ""])


def day_first(minute):
    return f"{13 if minute < 0 else 1:02}/{2 + (minute >= 0):02}/2025 09:{abs(minute):02}"


def dated(minute):
    return f"2025-03-14T09:{minute:02}:00Z"


REUSED = [*run("a", range(4)), *end("a"), *run("b", range(5)), *end("b"), *run("a", range(6, 12))]
PARTED = rows("a", range(8), dated)
# name: options, the input before the save, and the input after it
CASES = {
    "counts-replayed": (
        [],
        text(WIDE, REUSED[:-3]),
        text(WIDE, REUSED[1:5] + REUSED[7:] + end("a")),
    ),
    "counts-begun-again": (
        [],
        text(WIDE, run("a", range(5)) + end("a")),
        text(WIDE, run("a", range(5)) + end("a")),
    ),
    "half-a-sample": ([], text(LONG, PARTED[:7]), text(LONG, PARTED[2:] + end("a"))),
    "grid-after-a-leap": (
        ["--every", "2"],
        text(WIDE, run("a", [0, 1, 3, 27])),
        text(WIDE, run("a", [28, 31]) + end("a")),
    ),
    "cut-line": (
        [],
        text(WIDE, run("a", range(4)))[:-1],
        text(WIDE, run("a", range(4, 7)) + end("a")),
    ),
    "replay-under-way": (
        [],
        [text(LONG, PARTED[:9]), text(LONG, PARTED[2:5])],
        text(LONG, PARTED[5:] + end("a")),
    ),
    "day-first": (
        ["--every", "1min"],
        text(WIDE, run("b", [-1], day_first) + run("a", range(3), day_first)),
        text(WIDE, run("a", range(1, 6), day_first) + end("a")),
    ),
}


def stream(state, options, stdin):
    model = HERE.parent / "v2" / "models" / "sinn"
    ran = jetsc_command("stream", model, "--state", state, *options, stdin=stdin)
    assert ran.status == 0, ran.err
    return ran.out


def main():
    index = {}
    for name, (own, before, after) in CASES.items():
        state, options = HERE / f"{name}.npz", ["--fixed-time", "19", *own]
        for stdin in [before] if isinstance(before, str) else before:
            stream(state, options, stdin)
        scratch = Path(shutil.copy(state, HERE / "scratch.npz"))
        index[name] = {"options": options, "in": after, "out": stream(scratch, options, after)}
        scratch.unlink()
    (HERE / "index.json").write_text(json.dumps(index, indent=1) + "\n")


if __name__ == "__main__":
    main()
