"""Formats other than text tables, and the size limits."""

import bz2
import gzip
import lzma
import tracemalloc
import zipfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jetsc import read_series
from jetsc.io.decode import sources
from jetsc.series import arrays as series

X = np.array([[0.5, 1.25, -2.5], [3.5, np.nan, 4.75], [5.5, 6.5, 0.1]])
Y = ["NA", "007", "NA"]
WIDE = pd.DataFrame(X, columns=["t0", "t1", "t2"]).assign(label=Y, id=["p", "q", "r"])
LONG = pd.DataFrame(
    {
        "id": np.repeat(["p", "q", "r"], 3),
        "time": np.tile(pd.to_datetime(["2024-01-03", "2024-01-02", "2024-01-01"]), 3),
        "value": X[:, ::-1].ravel(),
        "label": np.repeat(Y, 3),
    }
)


def assert_clean(data):
    assert_array_equal(data.x, X)
    assert (data.y.tolist(), data.ids.tolist()) == (Y, ["p", "q", "r"])


@pytest.mark.parametrize("frame", [WIDE, LONG], ids=["wide", "long"])
@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "csv.zip", "parquet", "xlsx"])
def test_what_pandas_writes_reads_back_without_its_index(tmp_path, frame, suffix):
    path = tmp_path / f"mine.{suffix}"
    {"parquet": frame.to_parquet, "xlsx": frame.to_excel}.get(suffix, frame.to_csv)(path)
    assert_clean(read_series(path))


def test_data_frames_may_keep_roles_in_their_index():
    frames = [
        WIDE,
        WIDE.set_index("id"),
        WIDE.set_index("id", drop=False),
        WIDE.set_index("id").rename_axis(None),
        WIDE.convert_dtypes(),
        LONG.set_index(["id", "time"]),
        LONG.set_index("time").rename_axis(None),
        LONG.astype({"label": "category"}).set_axis(range(9, 0, -1)),
    ]
    for frame in frames:
        before = frame.copy()
        assert_clean(read_series(frame))
        pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize("y", [["1", "2", "1"], [1, 2, 1], [True, False, True]])
def test_a_data_frames_labels_keep_their_type(y):
    assert_array_equal(read_series(WIDE.assign(label=y)).y, np.array(y), strict=True)


def test_a_data_frame_without_names_is_a_table_without_a_header():
    assert read_series(pd.DataFrame(X)).y is None
    assert read_series(pd.DataFrame(np.c_[[1, 2, 1], X])).y.tolist() == [1, 2, 1]


def test_a_workbook_with_several_sheets_needs_a_choice(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        WIDE.to_excel(book, sheet_name="Runs", index=False, startrow=2, startcol=1)
        book.sheets["Runs"]["A1"] = "Pump runs"
        LONG.head(2).to_excel(book, sheet_name="Other")
    assert_clean(read_series(path, sheet="runs"))
    with pytest.raises(ValueError, match="sheet='Runs' or sheet='Other'"):
        read_series(path)


def test_a_sheet_of_notes_is_passed_over(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        book.book.create_sheet("Read me")["A1"] = "Runs from March"
        WIDE.to_excel(book, index=False)
    assert_clean(read_series(path))


def test_numpy_files(tmp_path):
    np.save(tmp_path / "x.npy", X)
    data = read_series(tmp_path / "x.npy")
    assert_array_equal(data.x, X)
    assert data.y is None
    np.savez_compressed(tmp_path / "all.npz", X=X, y=Y, ids=["p", "q", "r"])
    assert_clean(read_series(tmp_path / "all.npz"))
    np.savez(path := tmp_path / "split.npz", a=np.stack([X, -X], 1), b=Y, channels=["u", "v"])
    data = read_series(path, values="a", label="b", channel_names=["v", "u"])
    assert_array_equal(data.x[:, 0], -X)
    with pytest.raises(ValueError, match="values="):
        read_series(path)
    np.savez(path, x=X, y=Y[:2])
    with pytest.raises(ValueError, match="3 series, but the labels"):
        read_series(path)


def test_an_arrays_label_column_is_not_taken_for_a_sample(tmp_path):
    np.save(path := tmp_path / "table.npy", np.c_[[1, 2, 1], X])
    with pytest.raises(ValueError, match="label='first'"):
        read_series(path)
    assert read_series(path, label="first").y.tolist() == [1, 2, 1]
    assert read_series(path, label="none").x.shape == (3, 4)


def test_pickled_arrays_are_refused(tmp_path):
    np.savez(path := tmp_path / "objects.npz", x=X, y=np.array(Y, dtype=object))
    with pytest.raises(ValueError, match="Python objects"):
        read_series(path)


def test_a_zip_of_several_files_needs_a_choice(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "Mine.zip", "w") as archive:
        archive.writestr("Mine_TRAIN.txt", "1 5 6")
        archive.writestr("Mine_TEST.txt", "2 7 8")
    assert read_series(path, member="test").x.tolist() == [[7, 8]]
    with pytest.raises(ValueError, match="member='train' or member='test'"):
        read_series(path)


@pytest.mark.parametrize(
    ("name", "suffixes", "shape"),
    [("GunPoint", ["tsv", "arff"], (50, 150)), ("BasicMotions", ["arff"], (40, 6, 100))],
)
def test_real_files_agree_across_formats(name, suffixes, shape):
    aeon = find_spec("aeon") or pytest.skip("needs the sets that aeon ships")
    folder = Path(aeon.origin).parent / "datasets" / "data" / name
    expected = read_series(folder / f"{name}_TRAIN.ts")
    assert expected.x.shape == shape
    for suffix in suffixes:
        data = read_series(folder / f"{name}_TRAIN.{suffix}")
        assert_allclose(data.x, expected.x, atol=1e-6)
        assert_array_equal(data.y, expected.y, strict=True)


@pytest.mark.parametrize(
    "suffix", ["npy", "npz", "parquet", "xlsx", "xls", "arff", "ts", "zip", "csv.gz", "csv.xz"]
)
@pytest.mark.parametrize("contents", [b"", b"<html>Not found</html>"])
def test_a_damaged_file_gives_one_line_with_its_name(tmp_path, suffix, contents):
    (path := tmp_path / f"bad.{suffix}").write_bytes(contents)
    with pytest.raises(ValueError, match=rf"^\S*bad\.{suffix}: .+\Z"):
        read_series(path)


def test_a_missing_file_is_an_os_error(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.csv"):
        read_series(tmp_path / "absent.csv")


def assert_refused_in_little_memory(path):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="past the limit"):
            read_series(path)
        assert tracemalloc.get_traced_memory()[1] < 12 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip"])
def test_compressed_files_are_measured_before_they_are_expanded(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(sources, "MAX_BYTES", 2**24)
    path, megabyte = tmp_path / f"big.csv.{suffix}", b"1" * 2**20
    if suffix == "zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("big.csv", megabyte * 17)
    else:
        path.write_bytes({"gz": gzip, "bz2": bz2, "xz": lzma}[suffix].compress(megabyte) * 17)
    assert_refused_in_little_memory(path)


def test_a_large_file_is_refused_unread(tmp_path):
    with open(path := tmp_path / "big.csv", "wb") as file:
        file.truncate(sources.MAX_BYTES + 1)
    assert_refused_in_little_memory(path)


def test_padding_counts_towards_the_limit(tmp_path):
    (path := tmp_path / "ragged.csv").write_text("0.5,1.5\n" * 5000 + "0.5," * 60_000)
    assert_refused_in_little_memory(path)
    rows = [f"{i},0,1\n" for i in range(1, 16_000)] + [f"0,{t},1\n" for t in range(16_000)]
    path.write_text("id,time,value\n" + "".join(rows))
    assert_refused_in_little_memory(path)


def test_stated_sizes_are_checked_before_loading(tmp_path, monkeypatch):
    with open(path := tmp_path / "huge.npy", "wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
        np.lib.format.write_array_header_1_0(file, header)
    assert_refused_in_little_memory(path)
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD20000"] = 1
    book.save(path := tmp_path / "sparse.xlsx")
    assert_refused_in_little_memory(path)
    WIDE.to_parquet(path := tmp_path / "small.parquet")
    monkeypatch.setattr(series, "MAX_VALUES", 10)
    monkeypatch.setattr("pyarrow.parquet.ParquetFile.read", lambda *_, **__: pytest.fail("loaded"))
    assert_refused_in_little_memory(path)
