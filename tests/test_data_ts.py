"""The .ts parser."""

import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jetsc.io.decode.ts import read_ts
from jetsc.io.hints import Hints

nan = np.nan
LABELLED = "@classLabel true a b c\n@data\n"
STAMPED = "@timeStamps true\n" + LABELLED


def parse(text):
    return read_ts(text.split("\n"), Hints())


def test_the_rows_decide_lengths_where_the_header_disagrees():
    data = parse(
        "# note\n% note\n@EQUALLENGTH true\n@seriesLength 9\n@missing false\n"
        + LABELLED
        + "1,?,3:4:a\n\n5:6,7:c"
    )
    assert_array_equal(data.x, [[[1, nan, 3], [4, nan, nan]], [[5, nan, nan], [6, 7, nan]]])
    assert data.y.tolist() == ["a", "c"]


def test_without_labels_no_channel_is_taken_for_one():
    data = parse("@classLabel false\n@data\n1,2:3,4\n5,6:7,8")
    assert data.y is None
    assert data.x.tolist() == [[[1, 2], [3, 4]], [[5, 6], [7, 8]]]


def test_time_stamps_order_the_samples():
    data = parse(STAMPED + "(2007-01-01 00:01:00,2),(2007-01-01 00:00:00,1):a")
    assert data.x.tolist() == [[[1, 2]]]
    assert parse(STAMPED + "(10,2),(9,1):(10,4),(9,3):a").x.tolist() == [[[1, 2], [3, 4]]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LABELLED + "1,2:a\n1,x:b", "line 4: .*'x'"),
        (LABELLED + "1,2:a\n1,inf:b", "line 4: .*infinite"),
        (LABELLED + "1,2:a\n1,2", "line 4: .*no label"),
        (LABELLED + "1,2:3,4", "line 3: .*no label"),
        (LABELLED + "1,2:a\n1,2:3,4:b", "line 4: found 2 channel"),
        ("@dimensions 3\n" + LABELLED + "1,2:a", "line 4: .*expected 3"),
        ("@classLabel false\n@data\n1,2:0\n3,4:1", "line 3: ends in a label"),
        ("@targetLabel true\n@data\n1,2:0.5", "regression"),
        ("@problemName x\n@data\n1,2:0", "line 2: .*@classLabel"),
        (STAMPED + "1,2:a", r"line 4: .*\(time,value\)"),
        (STAMPED + "(0,1),(0,2):a", "line 4 .*same id and time"),
        (STAMPED + "(0,1):(1,2):a", "line 4: .*different time stamps"),
        (STAMPED + "(0,1),(soon,2):a", "line 4: .*'soon'"),
        (LABELLED + "1,2:a\n1,2:d", "line 4: 'd' is not a label"),
        ("@classLabel true 1 2\n@data\n1,2:3,4:1.0\n1,2:3", "line 4: '3' .*cut off"),
        ("@equalLength true\n@class_label false\n@data\n1,2\n3,4\n5", "line 6: is cut off"),
        (STAMPED + "(0,1),(1,2),(2,1),(500,3):a", "line 4: the times are uneven"),
        ("<html>", "line 1"),
        (LABELLED, "no series"),
        ("", "no @data"),
        pytest.param(LABELLED + "1:a\n" * 3000 + "1," * 100_000 + "1:a", "limit", id="padding"),
    ],
)
def test_faults_are_named_with_their_line(text, message):
    with pytest.raises(ValueError, match=message):
        parse(text)


def random_file(rng):
    """A valid file, with the series and labels that it holds."""
    channels, labelled, stamped = rng.randint(1, 3), rng.random() < 0.7, rng.random() < 0.2
    x = np.full((rng.randint(1, 4), channels, 6), nan)
    labels = [rng.choice(["07A", "A", "a", "NA", "banana"]) for _ in x]
    header = [
        f"@classLabel {labelled} 07A A a NA banana",
        f"@timeStamps {stamped}",
        "# a:b",
        "@missing x",
    ]
    rng.shuffle(header)
    lines = [*header, rng.choice(["@data", "@DATA "])]
    for one, label in zip(x, labels, strict=True):
        length, parts = rng.randint(2, 6), []
        for samples in one:
            length = length if stamped else rng.randint(2, 6)
            samples[:length] = [
                rng.choice([nan, rng.gauss(0, 1e9), rng.gauss(0, 1e-9)]) for _ in range(length)
            ]
            cells = [str(value).replace("nan", "?") for value in samples[:length]]
            parts.append(",".join(f"({t},{c})" if stamped else c for t, c in enumerate(cells)))
        lines.append(":".join(parts + [label] * labelled))
    return "\n".join(lines), x, labels if labelled else None


def test_random_files_read_back_exactly():
    rng = random.Random(0)
    for _ in range(200):
        text, x, labels = random_file(rng)
        data = parse(text)
        assert_array_equal(data.x, x[..., : data.x.shape[-1]])
        assert np.isnan(x[..., data.x.shape[-1] :]).all()
        assert (None if data.y is None else data.y.tolist()) == labels


def test_damaged_files_load_or_give_one_line():
    rng = random.Random(1)
    pieces = [*",:()?@#\n\0 -e.", "", "@data", "1e999", "true", "9" * 30, "é"]
    messages = []
    for _ in range(1500):
        text = random_file(rng)[0]
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice(pieces) + text[at + rng.choice([0, 1, 20]) :]
        try:
            data = parse(text)
        except ValueError as error:
            messages.append(str(error))
        else:
            assert data.x.ndim == 3
            assert not np.isinf(data.x).any()
            assert data.y is None or len(data.y) == len(data.x)
    assert 100 < len(messages) < 1400
    assert all(m.startswith(("line ", "there ")) and "\n" not in m for m in messages)
