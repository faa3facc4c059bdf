"""The sweep as real processes: several devices, signals, the compilation cache, and Ray."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import psutil
import pytest

from jetsc import SINN
from jetsc.datasets.archive import DEMO_SETS
from jetsc.sweep import merge_sweeps, run_sweep

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux signals and folders")

STEPS, TIMEOUT_S = 20, 240
MODELS = {"sinn-paper": SINN.paper(steps=STEPS)}
OPTIONS = ["--models", "sinn-paper", "--steps", str(STEPS)]
SWEEP = [sys.executable, "-m", "jetsc.sweep", *OPTIONS]

# Both demo sets on eight devices, beside a model that diverges, with rules fitted in a pool.
EIGHT_DEVICES = f"""
import jax, jetsc
from jetsc.sweep import local, run_sweep

jax.config.update("jax_num_cpu_devices", 8)
jetsc.compilation.enable_cache()
local.cpu_count, local.MIN_CORES_FOR_POOL = lambda: 2, 2
models = {{
    "sinn-paper": jetsc.SINN.paper(steps={STEPS}),
    "unstable": jetsc.SINN.paper(steps={STEPS}, learning_rate=1e30),
}}
print(run_sweep("demo", models, 3, "out").problems)
"""

# The command, with a second job that never ends, so that a signal is sure to land in mid-job.
STALLING = """
import runpy, signal, threading
from jetsc.sweep import jobs

signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.

def fit_once(*args, fit=jobs.fit_seeds, **options):
    jobs.fit_seeds = lambda *args, **options: threading.Event().wait()
    return fit(*args, **options)

jobs.fit_seeds = fit_once
runpy.run_module("jetsc.sweep", run_name="__main__")
"""

USER_RULE = """
import dataclasses, jetsc

TIMES = 3

def width():
    return TIMES + 1

@dataclasses.dataclass(frozen=True)
class SameAnswer(jetsc.Policy):
    def start(self, classes):
        return {"answer": -1, "run": 0}

    def step(self, memory, proba, time):
        answer = proba.argmax()
        run = memory["run"] * (answer == memory["answer"]) + 1
        return {"answer": answer, "run": run}, answer, run >= TIMES
"""

# A model from the running script, with a helper and a rule from a module. It runs on Ray, then
# locally, and then on Ray again after the module has been changed in the driver only.
USER_MODEL = f"""
import dataclasses, os, pathlib, sys
import flax.linen as nn
import jetsc, user_rule
from jetsc.sweep import run_sweep

FOLDER = os.getcwd()

@dataclasses.dataclass(frozen=True, kw_only=True)
class GRU(jetsc.Recurrent):
    def cell(self):
        pathlib.Path(FOLDER, f"{{os.getpid()}}.pid").touch()
        return nn.GRUCell(user_rule.width())

def sweep(names, out, ray=None):
    models, rules = dict.fromkeys(names, GRU(steps={STEPS})), dict(same=user_rule.SameAnswer())
    return run_sweep("{DEMO_SETS[0]}", models, 1, out, rules=rules, ray=ray, progress=True)

sweep("ab", "ray", sys.argv[1])
sweep("a", "here")
sweep("a", "here")
user_rule.TIMES = 4
sweep("a", "changed", sys.argv[1])
"""

CLUSTER = """
import sys, ray
context = ray.init("local", num_cpus=1, num_gpus=int(sys.argv[1]), include_dashboard=False,
                   object_store_memory=10**8, _node_ip_address="127.0.0.1")
print(context.address_info["gcs_address"], flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    """One CPU device, and a private home folder and compilation cache."""
    home = tmp_path_factory.mktemp("home")
    # Without this file a Ray head asks cloud metadata hosts where it is, usage statistics or not.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("JAX_", "RAY_", "TPU_"))}
    return inherited | {
        "HOME": str(home),
        "XDG_CACHE_HOME": str(home / "cache"),
        "JAX_PLATFORMS": "cpu",
        "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",  # compiling is most of what these tests cost
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",  # some heads still report that statistics are off
        "TPU_VISIBLE_CHIPS": "",  # a head that finds a TPU asks a metadata host about it
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: loopback only
    }


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    """Three seeds on each demo set, run here on one device."""
    out = tmp_path_factory.mktemp("local")
    return run_sweep("demo", MODELS, 3, out).complete().results


def assert_match(results, local):
    wanted = {(result.dataset, result.seed): result for result in local}
    for result in results:
        other = wanted[result.dataset, result.seed]
        for name in ("full_error", "accuracy", "earliness", "expected_accuracy", "cost_0.8"):
            assert result.measures[name] == pytest.approx(other.measures[name], abs=1e-3)
        np.testing.assert_allclose(result.prefix_curve, other.prefix_curve, atol=0.006)


def stored(folder):
    return merge_sweeps([folder], folder).complete().results


def test_eight_devices_match_one_though_a_model_in_the_same_lanes_diverges(env, local, tmp_path):
    command = [sys.executable, "-c", EIGHT_DEVICES]
    problems = subprocess.check_output(command, env=env, cwd=tmp_path, text=True)
    results = merge_sweeps([tmp_path / "out"], tmp_path / "out").results
    assert [result.model for result in results] == ["sinn-paper"] * 6
    assert {len(result.devices) for result in results} == {8}
    assert_match(results, local)
    assert problems.count("model='unstable'") == problems.count("diverged") == 2


def interrupt(env, folder, number):
    """Send a signal once the first of two jobs is done, and return the exit status and stderr."""
    command = [sys.executable, "-c", STALLING, *OPTIONS, "--jobs-per-device", "1", "--out", folder]
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any(line.startswith("[1/2]") and " left)" in line for line in process.stderr)
            process.send_signal(number)
            return process.wait(TIMEOUT_S), process.stderr.read()
        finally:
            process.kill()


def test_signals_lose_only_the_running_job_and_nothing_is_compiled_twice(env, local, tmp_path):
    status, message = interrupt(env, tmp_path / "stopped", signal.SIGINT)
    assert (status, message.strip()) == (130, "Interrupted. The same command resumes.")
    (first,) = pd.read_csv(tmp_path / "stopped/results.csv").itertuples()
    assert first.compilations > 0

    assert interrupt(env, tmp_path / "killed", signal.SIGKILL)[0] == -signal.SIGKILL
    (kept,) = (tmp_path / "killed").glob("jobs/*/*")
    written = kept.stat().st_mtime_ns
    results = run_sweep("demo", MODELS, out=tmp_path / "killed").complete().results
    assert kept.stat().st_mtime_ns == written
    assert {r.dataset: r.measures["compilations"] for r in results}[first.dataset] == 0
    assert_match(results, local)


@pytest.fixture
def cluster(env, request):
    """A one-core Ray cluster on loopback, as its address and the process that owns it.

    Its parameter is how many GPUs it claims to have.
    """
    pytest.importorskip("ray")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", CLUSTER, str(getattr(request, "param", 0))]
    with subprocess.Popen(command, env=env, **pipes) as head:
        address = head.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        yield address, psutil.Process(head.pid)


def busy_worker(head):
    for process in head.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if "".join(process.cmdline()).startswith("ray::Demo"):
                return process
    return None


def test_ray_matches_the_local_run_though_a_worker_is_killed(env, local, cluster, tmp_path):
    address, head = cluster
    command = [*SWEEP, "--datasets", DEMO_SETS[0], "--ray", address, "--out", tmp_path]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as driver:
        try:
            deadline = time.monotonic() + TIMEOUT_S
            while not (worker := busy_worker(head)):
                assert driver.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.05)
            worker.kill()
            assert not list(tmp_path.glob("jobs/*/*"))
            printed, _ = driver.communicate(timeout=TIMEOUT_S)
        finally:
            driver.kill()
    assert driver.returncode == 0
    assert printed.startswith("Protocol: archive")
    assert f"{DEMO_SETS[0]} (synthetic)" in printed
    (result,) = stored(tmp_path)
    assert_match([result], local)


@pytest.mark.parametrize("cluster", [1], indirect=True)
def test_ray_runs_outside_code_that_matches_in_one_worker_for_each_gpu(env, cluster, tmp_path):
    (tmp_path / "user_rule.py").write_text(USER_RULE)
    (tmp_path / "script.py").write_text(USER_MODEL)
    command = [sys.executable, "script.py", cluster[0]]
    ran = subprocess.run(
        command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=TIMEOUT_S
    )
    assert ran.returncode == 0, ran.stderr
    on_ray, (here,) = stored(tmp_path / "ray"), stored(tmp_path / "here")
    assert_match(on_ray, [here])
    for result in on_ray:
        assert result.source == here.source != ""
        assert result.measures["same_earliness"] == pytest.approx(here.measures["same_earliness"])
    assert "Results reused: 1" in ran.stderr
    assert len(list(tmp_path.glob("*.pid"))) == 2  # the script's process, and one worker
    assert "failed: a worker has other source code for user_rule.width" in ran.stderr
