"""`scripts/gpu`, with a mock nvidia-smi and stand-ins for the long steps."""

import json
import os
import signal
import subprocess
import sys
import time
import zipfile

import numpy as np
import pytest
from filelock import FileLock
from numpy.testing import assert_array_equal

import jetsc
from benchmarks.__main__ import _parser as benchmark_parser
from scripts.accelerator import pack, run, wheels
from scripts.accelerator.limit import Deadline, run_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the script is for Linux")

SCRIPT = wheels.ROOT / "scripts" / "gpu"
# A step that notes its name, and stalls or fails while a file tells it to.
STEP = """
import pathlib, sys, time
here, name = pathlib.Path(__file__).parent, sys.argv[1]
print("this is", name)
with (here / "ran").open("a") as file:
    print(name, file=file)
if (here / f"stall-{name}").exists():
    time.sleep(60)
sys.exit((here / f"fail-{name}").exists())
"""
# It ignores SIGINT, and starts a process that holds a lock for as long as it lives.
STUBBORN = """
import fcntl, os, signal, sys, time
signal.signal(signal.SIGINT, signal.SIG_IGN)
if os.fork() == 0:
    fcntl.flock(lock := open(sys.argv[1], "w"), fcntl.LOCK_EX)
    print("locked", flush=True)
time.sleep(60)
"""


@pytest.fixture(autouse=True)
def mock_card(tmp_path, monkeypatch):
    tool = tmp_path / "nvidia-smi"
    tool.write_text("#!/bin/sh\necho 'Mock card, 1 MiB'\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setenv("PYTHON", sys.executable)
    return tool


@pytest.fixture
def call(tmp_path, monkeypatch):
    """Run the command with two stand-in steps a part; returns its status and the steps run."""
    (tmp_path / "step.py").write_text(STEP)
    steps = {p: {name: ["step", name] for name in (f"{p}1", f"{p}2")} for p in run.PARTS}
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(run, "plan", lambda *_: steps)
    monkeypatch.setattr(run, "_DESCRIBE_JAX", "print('jax 0 on gpu')")

    def call(*words):
        (tmp_path / "ran").write_text("")
        status = run.main(["--out", str(tmp_path / "out"), *words])
        return status, (tmp_path / "ran").read_text().split()

    return call


def write_wheel(folder, name, source):
    with zipfile.ZipFile(folder / f"{name}-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", source)
        wheel.writestr(f"{name}-1.0.dist-info/METADATA", f"Name: {name}\nVersion: 1.0\n")


def test_each_call_runs_the_next_part_and_a_failure_holds_up_no_other(call, tmp_path, capsys):
    (tmp_path / "fail-tests1").touch()
    assert call() == (0, ["cold1", "cold2"])
    assert call() == (0, ["benchmarks1", "benchmarks2"])
    assert call() == (run.FAILED, ["tests1", "tests2"])
    assert "Left: sweep, compiled." in capsys.readouterr().out
    assert call() == (0, ["sweep1", "sweep2"])
    assert call() == (0, ["compiled1", "compiled2"])
    assert call() == (run.FAILED, [])
    (tmp_path / "fail-tests1").unlink()
    assert call("tests") == (0, ["tests1", "tests2"])
    assert call() == (0, [])
    assert call("--precision", "tf32") == (0, ["cold1", "cold2"])
    out = tmp_path / "out" / "default"
    assert "Mock card" in (out / "card.txt").read_text()
    assert "this is sweep2" in (out / "sweep.log").read_text()


def test_a_stopped_part_goes_on_from_its_stopped_step_even_in_another_folder(call, tmp_path):
    (tmp_path / "stall-sweep2").touch()
    assert call("sweep", "--minutes", "0.07") == (run.STOPPED, ["sweep1", "sweep2"])
    (tmp_path / "stall-sweep2").unlink()
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    assert call("sweep", "--out", str(moved)) == (0, ["sweep2"])
    assert "sweep2: stopped at the time limit" in (moved / "default" / "times.txt").read_text()


def test_a_step_that_outlasts_a_whole_call_holds_up_no_other(call, tmp_path):
    (tmp_path / "stall-cold1").touch()
    assert call("--minutes", "0.04") == (run.STOPPED, ["cold1"])
    assert call() == (run.FAILED, ["cold2"])
    assert call() == (0, ["benchmarks1", "benchmarks2"])


def test_a_command_that_will_not_stop_is_killed_with_its_children(tmp_path):
    now, lock, log = time.monotonic(), tmp_path / "lock", tmp_path / "log"
    command = [sys.executable, "-c", STUBBORN, str(lock)]
    assert run_until(Deadline(now + 2, now + 2.2), command, os.environ, tmp_path, log) is None
    assert 2.2 <= time.monotonic() - now < 20
    assert log.read_text() == "locked\n"
    FileLock(lock).acquire(timeout=20)


def test_ten_minutes_include_the_shutdown():
    deadline = Deadline.within(10)
    assert deadline.interrupt + 15 < deadline.kill < time.monotonic() + 585


def test_wheels_supply_only_what_the_python_lacks(call, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(run.NEEDS, "tests", ["jetsc-test-extra"])
    words = ["tests", "--wheels", str(tmp_path)]
    with pytest.raises(SystemExit, match="2"):
        call(*words)
    assert "pack --also jetsc-test-extra`" in capsys.readouterr().err
    write_wheel(tmp_path, "jetsc_test_extra", "")
    write_wheel(tmp_path, "filelock", "raise ImportError('hides the installed one')")
    (tmp_path / "step.py").write_text("import jetsc_test_extra, filelock\n" + STEP)
    assert call(*words) == (0, ["tests1", "tests2"])


@pytest.mark.parametrize(
    ("words", "card_works", "cause"),
    [
        ([], False, "nvidia-smi finds no GPU"),
        ([], True, "JAX does not see the GPU"),
        (["swep"], True, "no part 'swep'"),
        (["--minutes", "0"], True, "--minutes must be above 0"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(tmp_path, mock_card, words, card_works, cause):
    if not card_works:
        mock_card.write_text("#!/bin/sh\nexit 9\n")
    done = subprocess.run([SCRIPT, "--out", "out", *words], cwd=tmp_path, capture_output=True)
    assert done.returncode == run.MISTAKE
    assert cause in done.stderr.decode()
    assert not (tmp_path / "out").exists()


def test_the_real_sweep_starts_and_a_signal_leaves_it_to_resume(tmp_path):
    command = [SCRIPT, "sweep", "--rehearse", "--datasets", "demo", "--out", tmp_path]
    env = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    manifests = tmp_path / "default-rehearsal" / "sweep" / "manifests"
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as script:
        while script.poll() is None and not any(manifests.glob("*.json")):
            time.sleep(0.05)
        script.send_signal(signal.SIGTERM)
    assert script.returncode == run.INTERRUPTED
    progress = json.loads((tmp_path / "default-rehearsal" / "progress.json").read_text())
    assert progress == {"sweep": {}}


def test_the_plan_names_what_exists(tmp_path):
    parts = run.plan(run._parser().parse_args([]), tmp_path)
    assert tuple(parts) == run.PARTS
    assert all((wheels.ROOT / command[-1]).is_file() for command in parts["tests"].values())
    for command in (parts["benchmarks"] | parts["compiled"]).values():
        assert len(benchmark_parser().parse_args(command[1:]).lengths) == 1
    assert "--models convnet,sinn,rocket --seeds 3" in " ".join(parts["sweep"]["paper"])
    assert set(wheels.dependencies()) > pack.ASSUMED


def test_packed_sets_load_exactly_and_are_the_default_data(tmp_path, monkeypatch):
    x, y = np.random.default_rng(0).normal(size=(6, 9)), np.array([-1, 1, 1, -1, 1, -1])
    x[1, 5:] = x[2, 3] = np.nan
    for split in ("TRAIN", "TEST"):
        np.savez(tmp_path / f"GunPoint_{split}.npz", x=x, y=y)
    packed, asked = tmp_path / "a" / "b" / "packed", []
    for module in (pack, run):
        monkeypatch.setattr(module, "SETS", packed)
    monkeypatch.setattr(pack, "WHEELS", tmp_path)
    monkeypatch.setattr(pack, "pack_wheels", lambda names, *_: asked.extend(names))
    assert pack.main(["--datasets", "gunpoint", "--data-dir", str(tmp_path), "--also", "rich"]) == 0
    assert {"pooch", "platformdirs", "openpyxl", "rich"} <= set(asked) - pack.ASSUMED

    monkeypatch.delenv("JETSC_DATA", raising=False)
    env = run.environment(run._parser().parse_args([]), tmp_path)
    assert env["JETSC_DATA"] == str(packed)
    assert len(list(packed.glob("GunPoint_T*.tsv.gz"))) == 2
    for data in jetsc.load_ucr("GunPoint", packed):
        assert_array_equal(data.x, x)
        assert_array_equal(data.y, y)


def test_setup_refuses_two_clashing_cuda_versions():
    done = subprocess.run([SCRIPT.with_name("setup"), "bench", "cuda12"], capture_output=True)
    assert (done.returncode, b"cuda13" in done.stderr) == (2, True)
