"""Whatever is sent again after a restart, the lines that count are those of one unbroken run."""

import json
import random

import numpy as np
import pytest

from jetsc.io.lines import LineReader
from jetsc.io.messages import Remarks
from jetsc.io.options import read_options
from jetsc.io.replays import Replays

HEADER = b"id,time,end,channel,value\n"
EPOCH = np.datetime64("2025-03-14T23:00:00")


def counted(text, saved=None):
    """What counts of a text, by id, and the state after it."""
    remarks = Remarks()
    reader = LineReader(2, read_options(None, ("flow", "heat")), remarks)
    replays = Replays(reader.stamps, remarks)
    if saved:
        replays.restore(json.loads(saved))
    *lines, last = (HEADER + text).split(b"\n")
    messages = replays.sift(reader.read(lines), lines, 0, False)
    messages += replays.sift(reader.read([last]), [last], 0, True)
    said = [(m.stream, m.stamp, repr(m.values), m.ends) for m in messages]
    return said, json.dumps(replays.saved())


def streams_of(said):
    """Each id's lines, less the ends that end nothing."""
    by_id = {}
    for stream, *rest in said:
        own = by_id.setdefault(stream, [])
        own += [rest] * (not rest[2] or bool(own and not own[-1][2]))
    return by_id


def make_lines(rng, spell):
    """Two ids that are used again and again, with pauses, and wild times anywhere."""
    by_id = []
    for stream in "ab":
        lines, time = [], 100
        for _ in range(rng.randint(1, 4)):
            for step in range(rng.choice([1, 3, 8, 50])):
                time += rng.choice([1, 1, 1, 2, 40])
                for channel in ("flow", "heat"):
                    is_wild = rng.random() < (0.3 if step == 0 else 0.03) and len(lines) > 1
                    wild = rng.choice([-(10**8), 10**9, rng.randrange(10**8, 10**9)])
                    stamp = spell(wild if is_wild else time)
                    lines.append(f"{stream},{stamp},,{channel},{rng.random():.6f}\n".encode())
            lines.append(f"{stream},,true,,\n".encode())
        by_id.append(lines[:-1])
    order = [which for which, lines in enumerate(by_id) for _ in lines]
    rng.shuffle(order)
    return [by_id[which].pop(0) for which in order]


@pytest.mark.parametrize("spell", [str, lambda time: str(EPOCH + time)], ids=["counts", "dates"])
@pytest.mark.parametrize("seed", range(20))
def test_stops_inside_any_line_and_replays_from_any_earlier_one_change_nothing(seed, spell):
    rng = random.Random(seed)
    lines = make_lines(rng, spell)
    # A count that comes again from its id's very first line is a new run.
    firsts = {line[:1]: number for number, line in reversed(list(enumerate(lines)))}
    earliest = max(firsts.values()) + 1 if spell is str else 0
    said, saved, done = [], None, 0
    for stop in [*sorted(rng.choices(range(earliest, len(lines)), k=6)), len(lines)]:
        starts = [n for n in range(earliest, done) if b"true" not in lines[n]]
        start = rng.choice([done, rng.choice(starts or [done]), *starts[-2:]])
        cut = lines[stop][: rng.choice([0, -1, -3, 6])] if stop < len(lines) else b""
        cut = b"" if b"true" in cut else cut
        new, saved = counted(b"".join(lines[start:stop]) + cut, saved)
        said, done = said + new, stop
    assert streams_of(said) == streams_of(counted(b"".join(lines))[0])


def test_a_last_line_with_no_break_counts_once_its_stream_goes_on():
    said, saved = counted(b"a,1,,flow,0.5")
    assert said == []
    said, saved = counted(b"a,2,,flow,1.5", saved)
    assert said == [("a", "1", "[0.5]", False)]
    assert [stamp for _, stamp, *_ in counted(b"a,3,,flow,2\n", saved)[0]] == ["2", "3"]


def test_an_ids_history_stays_small_and_hides_no_new_line_behind_wild_times():
    rng = random.Random(0)
    times = [t if t % 7 else rng.randrange(10**5, 10**9) for t in range(5000)]
    _, saved = counted(b"".join(b"a,%d,,flow,1\n" % time for time in times))
    assert len(saved) < 2000
    assert [line[1] for line in counted(b"a,4001,,flow,1\na,5001,,flow,1\n", saved)[0]][
        -1
    ] == "5001"
