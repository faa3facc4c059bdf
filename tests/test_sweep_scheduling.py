"""Job order, sharding and time estimates, tested with jobs that do no work."""

import os
import threading
from dataclasses import dataclass
from types import SimpleNamespace

import jax
import numpy as np
import psutil
import pytest

from jetsc import SINN, CausalRocket, EAConvNet
from jetsc.datasets.archive import ARCHIVE
from jetsc.series import cut_each_class
from jetsc.sweep import cluster, local
from jetsc.sweep.jobs import DataSummary, Job, Recipe
from jetsc.sweep.planning import Request, assign_shards
from jetsc.sweep.results import Cell
from jetsc.sweep.scheduler import TimeEstimator, run_jobs
from jetsc.training import lanes_wanted


@dataclass(frozen=True, kw_only=True)
class ByLastDigit(SINN):
    """Lengths with the same last digit share a program. The estimated time is the length."""

    def programs(self, shape, cases):
        return {shape.horizon % 10}

    def guess_seconds(self, train_cases, test_cases, channels, length, fits=1):
        return length


def job(length=100, seeds=1, model="sinn"):
    cell, data = Cell(f"Set{length}", model, "archive"), DataSummary(100, 100, 1, length)
    return Job(cell, Recipe(ByLastDigit()), tuple(range(seeds)), data)


def compile_one(*_):
    jax.jit(lambda x: -x)(1.0)


def job_output(*_):
    return [(SimpleNamespace(measures={"compilations": 0, "compile_s": 0}), None)]


class Failing:
    """Workers that fail every job."""

    def __init__(self):
        self.lengths = []

    def max_running(self, job):
        return 1

    def look_ahead(self, running, waiting):
        pass

    def run(self, job, data):
        self.lengths.append(job.data.length)
        raise RuntimeError(f"no\n{job.cell.dataset}")


def test_jobs_start_longest_first_grouped_by_program_and_every_failure_is_reported():
    workers = Failing()
    jobs = [job(length) for length in (51, 900, 20, 302, 300, 12)]
    problems = list(run_jobs(jobs, workers, lambda _: None, None, False))
    assert workers.lengths == [900, 300, 20, 302, 12, 51]
    assert {p.reason for p in problems} == {f"RuntimeError: no Set{n}" for n in workers.lengths}


@pytest.mark.parametrize(("platform", "max_running"), [("cpu", 2 * 3), ("gpu", 2 * 3 * 6)])
def test_enough_jobs_run_to_fill_the_lanes_and_they_take_the_devices_in_turn(
    platform, max_running, monkeypatch
):
    memory = {"bytes_limit": 2**35}
    devices = [
        SimpleNamespace(id=n, platform=platform, memory_stats=lambda: memory) for n in range(3)
    ]
    one, firsts = job(), []
    monkeypatch.setattr(
        local, "run_job", lambda *args: firsts.append(args[-2][0].id) or job_output()
    )
    workers = local.LocalDevices(devices, dict.fromkeys(lanes_wanted([one.workload]), 18), 2)
    assert workers.max_running(one) == max_running
    for _ in range(4):
        workers.run(one, (None, None))
    assert firsts == [0, 1, 2, 0]


def test_a_later_job_with_new_programs_is_compiled_ahead_and_charged_for_it(monkeypatch):
    compiled, ready = [], threading.Event()

    def compile_ahead(job, devices):
        compiled.append(job.data.length)
        compile_one()
        ready.set()

    monkeypatch.setattr(Job, "compile_ahead", compile_ahead)
    monkeypatch.setattr(local, "run_job", job_output)
    jobs = [job(length) for length in (90, 81, 70, 62, 52)]
    workers = local.LocalDevices(jax.devices()[:1], {}, 2)
    workers.look_ahead(jobs[:2], jobs[2:])
    assert ready.wait(60)
    seconds = [workers.run(one, (None, None))[0][0].measures["compile_s"] for one in jobs]
    workers.close()
    assert compiled == [62]
    assert np.flatnonzero(seconds).tolist() == [3]


def test_programs_are_dropped_once_many_have_piled_up(monkeypatch):
    monkeypatch.setattr(local, "MAX_CPU_PROGRAMS", 2)
    monkeypatch.setattr(jax, "clear_caches", lambda: cleared.append(length))
    monkeypatch.setattr(local, "run_job", lambda *_: compile_one() or job_output())
    cleared, workers = [], local.LocalDevices(jax.devices()[:1], {}, 1)
    for length in range(1, 8):
        workers.run(job(length), (None, None))
    assert cleared == [4, 7]


@pytest.mark.parametrize(
    ("cores", "jobs", "uses_pool"), [(4, 2, True), (4, 1, False), (2, 2, False)]
)
def test_spare_cores_get_work_if_several_jobs_run(cores, jobs, uses_pool, monkeypatch):
    pids = []
    monkeypatch.setattr(local, "cpu_count", lambda: cores)
    monkeypatch.setattr(
        local, "run_job", lambda *args: pids.append(args[-1].call(os.getpid)) or job_output()
    )
    workers = local.LocalDevices(jax.devices()[:1], {}, jobs)
    workers.run(job(), (None, None))
    workers.close()
    assert (pids != [os.getpid()]) == uses_pool
    assert psutil.pid_exists(pids[0]) != uses_pool


def test_a_worker_refuses_a_job_from_another_jetsc(monkeypatch):
    sent = job()
    assert sent.recipe.key
    monkeypatch.setattr("jetsc.sweep.sources._AS_IMPORTED", "another")
    monkeypatch.setattr(cluster, "enable_cache", lambda: None)
    with pytest.raises(ValueError, match="other source code for jetsc"):
        cluster.SweepWorker().run(sent, None, {})


def test_the_time_estimator_learns_each_models_speed():
    estimator, quick, slow = TimeEstimator(), job(model="quick"), job(model="slow")
    estimator.learn(quick, 2.0)
    estimator.learn(slow, 60.0)
    assert estimator.seconds(quick) == pytest.approx(2)
    assert estimator.seconds(job(1000, model="slow")) > estimator.seconds(slow) == pytest.approx(60)
    assert estimator.time_left([quick] * 40, {slow: 20.0}, at_once=2) == pytest.approx(60)
    assert estimator.time_left([quick], {slow: 20.0}, at_once=8) == pytest.approx(40)


@pytest.mark.parametrize("count", [1, 7, 16])
def test_shards_cover_the_archive_once_with_even_work(count):
    models = {"convnet": EAConvNet(), "rocket": CausalRocket()}
    recipes = {name: Recipe(model) for name, model in models.items()}
    request = Request(list(ARCHIVE), recipes, ["archive"], (0,))
    shards = assign_shards(request, count)
    assert sorted(cell for shard in shards for cell in shard) == sorted(request.grid())
    sizes = {name: DataSummary(e.train, e.test, 1, e.length) for name, e in ARCHIVE.items()}
    work = [
        sum(Job(c, recipes[c.model], (0,), sizes[c.dataset]).estimated_seconds for c in s)
        for s in shards
    ]
    assert max(work) < 1.1 * min(work)
    reordered = Request(list(ARCHIVE)[::-1], recipes, ["archive"], (0,))
    assert assign_shards(reordered, count) == shards


@pytest.mark.parametrize("seed", range(3))
def test_a_subsample_keeps_the_same_fraction_of_every_class(seed):
    y = np.random.default_rng(seed).permutation(np.repeat(["a", "b", "c"], [1, 10, 100]))
    small, large = cut_each_class(y, 0.07, seed), cut_each_class(y, 0.5, seed)
    assert np.unique(y[small], return_counts=True)[1].tolist() == [1, 1, 7]
    assert np.unique(y[large], return_counts=True)[1].tolist() == [1, 5, 50]
    assert set(small) < set(large)
    assert set(large) != set(cut_each_class(y, 0.5, seed + 1))
