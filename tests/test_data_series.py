"""Arrays and labels at the boundary."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from jetsc.io.spreadsheet import as_cell
from jetsc.series.arrays import Dataset, as_batch, series_lengths
from jetsc.series.labels import encode_labels, label_codes, parse_labels

nan = np.nan


def test_unequal_lengths_are_the_same_as_a_list_or_padded():
    series = [[1, 2, 3, 4], [5, 6, 7], [1, 2, 3, 4, 5, 6]]
    padded = np.array([[1, 2, 3, 4, nan, nan], [5, 6, 7, nan, nan, nan], [1, 2, 3, 4, 5, 6]])
    forms = [
        series,
        [np.array([one]) for one in series],
        pd.Series(series),
        np.array(series, dtype=object),
        padded,
        pd.DataFrame(padded),
        np.ma.masked_equal(np.nan_to_num(padded).astype(int), 0),
    ]
    for form in forms:
        assert_array_equal(as_batch(form), padded[:, None], strict=True)
    assert series_lengths(as_batch(series)).tolist() == [4, 3, 6]


def test_a_series_ends_at_its_last_observed_sample():
    rng = np.random.default_rng(0)
    batch = np.where(rng.random((200, 2, 5)) < 0.75, nan, 1.0)
    expected = [
        max((t + 1 for t in range(5) if not np.isnan(one[:, t]).all()), default=0) for one in batch
    ]
    assert set(expected) == set(range(6))
    assert series_lengths(batch).tolist() == expected


@pytest.mark.parametrize(
    ("x", "channels", "message"),
    [
        ([[1, 2], [3, np.inf]], None, "series 1 is infinite at sample 1"),
        ([], None, "no series"),
        (np.zeros((0, 5)), None, "no series"),
        (np.zeros((3, 0)), None, "no samples"),
        (np.zeros(5), None, r"pass \[x\]"),
        (np.zeros((2, 2, 2, 2)), None, r"\(cases, channels, time\)"),
        (np.zeros((4, 9, 1)), None, "transpose"),
        (np.zeros((4, 9, 1)), 1, "transpose"),
        (np.zeros((4, 9, 3)), 3, "transpose"),
        (np.zeros((4, 2, 9)), 3, "2 channel.* takes 3"),
        ([np.zeros((2, 5)), np.zeros((3, 5))], None, "series 1 has 3 channels"),
        ([["a", "b"]], None, "not text"),
        (np.ones((2, 2), complex), None, "real numbers"),
        (Dataset(np.zeros((2, 2))), None, r"pass its \.x"),
    ],
)
def test_bad_series_are_named(x, channels, message):
    with pytest.raises(ValueError, match=message):
        as_batch(x, channels)


def test_one_sample_of_several_channels_is_a_prefix():
    assert as_batch(np.zeros((4, 3, 1)), channels=3).shape == (4, 3, 1)


def test_padding_past_the_limit_is_refused_before_it_is_allocated():
    series = [np.zeros(1_000_000)] + [np.zeros(1)] * 1000
    tracemalloc.start()
    with pytest.raises(ValueError, match="past the limit"):
        as_batch(series)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**22


@pytest.mark.parametrize(
    "y", [["07B", "07A"], ["a", "A"], ["banana", "NA"], [1, -1], [8, 3], [True, False], [1.5, 0.5]]
)
@pytest.mark.parametrize("container", [list, np.array, pd.Series, pd.Categorical])
def test_labels_come_back_as_given(y, container):
    classes, codes = encode_labels(container(y), 2)
    assert_array_equal(classes[codes], np.array(y), strict=True)
    assert codes.tolist() == label_codes(classes, y, 2).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "no labels"),
        ([1, 2], "3 series but 2 labels"),
        ([7, 7, 7], "at least 2 classes"),
        (["a", None, "b"], "series 1 is missing"),
        (np.array([1, 2, nan]), "series 2 is missing"),
        (["a", "", "b"], "series 1 is missing"),
        ([1, "1", 2], "mix numbers and text"),
        (np.eye(3), "one label a series"),
    ],
)
def test_bad_labels_are_named(y, message):
    with pytest.raises(ValueError, match=message):
        encode_labels(y, 3)


@pytest.mark.parametrize(
    ("classes", "y", "codes"),
    [
        ([1, 2], ["2", "1.0", "x"], [1, 0, -1]),
        ([1, 2], [2.0, 3.0], [1, -1]),
        (["1", "2", "x"], [2, 1], [1, 0]),
        (["007", "7"], [7], [1]),
        (["007", "a"], ["7", "A", "a"], [-1, -1, 1]),
        ([False, True], ["True"], [1]),
        ([2**60, 2**60 + 1], [2**60 + 1], [1]),
    ],
)
def test_labels_match_across_types(classes, y, codes):
    assert label_codes(np.array(classes), y, len(y)).tolist() == codes


def test_labels_of_another_task_are_refused():
    with pytest.raises(ValueError, match=r"none of the labels \('cat'\).*\(1, 2\)"):
        label_codes(np.array([1, 2]), ["cat"], 1)


def test_only_plain_whole_numbers_in_a_file_become_integers():
    assert parse_labels(["1.0000000e+00", "-1", "2.0000000e+001"]).tolist() == [1, -1, 20]
    for texts in (["007", "7"], ["1E3", "2"], ["1.1", "1.10"], ["9" * 30, "1"]):
        assert parse_labels(texts).tolist() == texts


def test_formulas_stay_text_in_a_spreadsheet():
    for text in ("=1+1", "+A1", "-2+3", "@SUM(A1)", "\tx", " =1"):
        assert as_cell(text) == "'" + text
    for value in ("-1", "+2.5e3", -1, "pump-7", ""):
        assert as_cell(value) == value


def test_listing_sets_and_options_imports_nothing_heavy():
    code = "import sys, jetsc.datasets.archive, jetsc.io.errors; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"jax", "pandas", "scipy", "pooch"} & set(loaded)
