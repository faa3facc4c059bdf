"""Commands that run out of disk or memory."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure

from jetsc.cli.output import save_plot
from jetsc.storage.files import replacing
from tests.command_line import assert_one_line_error, jetsc_command

resource = pytest.importorskip("resource")


@contextlib.contextmanager
def files_up_to(size):
    """The system refuses a write past this size, as it does on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_an_export_that_fails_part_way_leaves_nothing_to_block_the_next(tmp_path):
    def export(folder):
        return jetsc_command("datasets", "DemoBellFunnel", "--export", tmp_path / folder)

    def contents(folder):
        return {path.name: path.read_bytes() for path in (tmp_path / folder).iterdir()}

    export("whole")
    first, second = (len(contents("whole")[f"DemoBellFunnel-{s}.csv"]) for s in ("train", "test"))
    with files_up_to((first + second) // 2):
        assert first < second
        assert_one_line_error(export("cut"), "too large")
    assert contents("cut") == {}
    assert export("cut").status == 0
    assert_one_line_error(export("cut"), "File exists")
    assert contents("cut") == contents("whole")


@pytest.mark.parametrize("suffix", ["png", "SVG", "pdf"])
def test_a_picture_that_does_not_fit_leaves_the_old_one(suffix, tmp_path):
    figure, path = Figure(), tmp_path / f"curve.{suffix}"
    figure.subplots()
    save_plot(figure, path)
    old = path.read_bytes()
    assert suffix.lower().encode() in old[:200].lower()
    with files_up_to(len(old) // 2), pytest.raises(OSError, match="too large"):
        save_plot(figure, path)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {path.name: old}


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        read = pool.submit(pipe.read_bytes)
        with replacing(pipe) as file:
            file.write(b"picture")
        assert read.result() == b"picture"
    assert pipe.is_fifo()


@pytest.mark.parametrize("arrays", [np, jnp], ids=["numpy", "jax"])
def test_a_fit_that_runs_out_of_memory_says_so_in_one_line(arrays, toy, tmp_path, monkeypatch):
    monkeypatch.setattr("jetsc.training.scaling.Scaler.fit", lambda *_: arrays.ones((2**25,) * 2))
    np.savez(tmp_path / "train.npz", x=toy[0].x, y=toy[0].y)
    ran = jetsc_command("fit", tmp_path / "train.npz", "--out", tmp_path / "model", "--quiet")
    assert ran.status == 2
    assert ran.err.splitlines()[-1].startswith("error: out of memory")
    assert not (tmp_path / "model").exists()
