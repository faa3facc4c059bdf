"""Order, dealing and forecasts, with jobs that do no work."""

import threading
from concurrent.futures import Future
from dataclasses import dataclass
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from jetsc import SINN, CausalRocket, EAConvNet
from jetsc.datasets.archive import ARCHIVE
from jetsc.series import cut_each_class
from jetsc.sweep import devices, execution
from jetsc.sweep.jobs import DataSummary, Job, Recipe
from jetsc.sweep.planning import Request, deal_shards
from jetsc.sweep.results import Cell
from jetsc.sweep.scheduler import Forecast, run_jobs


@dataclass(frozen=True, kw_only=True)
class ByLastDigit(SINN):
    """Lengths that end alike share a program, and the time is the length."""

    def programs(self, shape, cases):
        return {shape.horizon % 10}

    def guess_seconds(self, train_cases, test_cases, channels, length, fits=1):
        return length


def job(length=100, seeds=1, model="sinn"):
    cell, data = Cell(f"Set{length}", model, "archive"), DataSummary(100, 100, 1, length)
    return Job(cell, Recipe(ByLastDigit()), tuple(range(seeds)), data)


def compile_one(*_):
    jax.jit(lambda x: -x)(1.0)


@pytest.fixture(autouse=True)
def held(monkeypatch):
    """No program is held at first, and none is really dropped."""
    programs = execution.Programs()
    for module in (devices, execution):
        monkeypatch.setattr(module, "HELD", programs)
    monkeypatch.setattr(jax, "clear_caches", lambda: None)


class Failing:
    """Workers that fail every job."""

    lanes = 1

    def __init__(self):
        self.lengths = []

    def has_room(self):
        return True

    def submit(self, job, later, load):
        self.lengths.append(job.data.length)
        future = Future()
        future.set_exception(RuntimeError(f"no\n{job.cell.dataset}"))
        return future


def test_the_longest_job_starts_first_then_its_like_and_every_failure_is_reported():
    workers = Failing()
    jobs = [job(length) for length in (51, 900, 20, 302, 300, 12)]
    problems = list(run_jobs(jobs, workers, None, None, False))
    assert workers.lengths == [900, 300, 20, 302, 12, 51]
    assert {p.reason for p in problems} == {f"RuntimeError: no Set{n}" for n in workers.lengths}


@pytest.mark.parametrize(
    ("seeds", "lengths", "dealt"),
    [
        (1, [900, 90, 9, 1, 1], ["a", "b", "c", "d"]),
        (8, [10], ["abcd"]),
        (3, [10, 90], ["abc", "d"]),
        (4, [50, 50], ["ab", "cd"]),
        (4, [10] * 9, ["a", "b", "c", "d"]),
    ],
)
def test_a_job_gets_its_share_of_the_devices(seeds, lengths, dealt):
    groups = devices.deal_devices("abcd", [job(length, seeds) for length in lengths])
    assert list(map("".join, groups)) == dealt


def test_every_device_gets_work_before_any_gets_more(monkeypatch):
    release, jobs = threading.Event(), [job() for _ in range(6)]

    def run_job(job, train, test, cards):
        release.wait()
        return [(SimpleNamespace(measures={"compilations": 0, "compile_s": 0}), cards[0].id)]

    monkeypatch.setattr(execution, "run_job", run_job)
    cards = [SimpleNamespace(id=number, platform="tpu") for number in range(3)]
    workers = devices.LocalDevices(cards, jobs, jobs_per_device=2)
    futures = [workers.submit(one, [], lambda _: (None, None)) for one in jobs]
    is_full = not workers.has_room()
    release.set()
    assert is_full
    assert [future.result()[0][1] for future in futures] == [0, 1, 2, 0, 1, 2]
    assert workers.has_room()


def test_a_later_job_with_new_programs_is_compiled_ahead_and_charged_for_it(monkeypatch):
    compiled, ready = [], threading.Event()

    def compile_ahead(job, cards):
        compiled.append(job.data.length)
        compile_one()
        ready.set()

    def run_job(*_):
        assert ready.wait(60)  # So it was compiled while this job ran.
        return [(SimpleNamespace(measures={"compilations": 0, "compile_s": 0}), None)]

    monkeypatch.setattr(Job, "compile_ahead", compile_ahead)
    monkeypatch.setattr(execution, "run_job", run_job)
    jobs = [job(length) for length in (90, 81, 70, 62, 52)]
    workers, seconds = devices.LocalDevices(jax.devices()[:1], jobs, jobs_per_device=2), []
    for number, one in enumerate(jobs):
        ((result, _),) = workers.submit(one, jobs[number + 1 :], lambda _: (None, None)).result()
        seconds.append(result.measures["compile_s"])
    workers.close()
    assert compiled == [62]
    assert np.flatnonzero(seconds).tolist() == [3]


@pytest.mark.parametrize(
    ("lengths", "cleared_before"),
    [([1, 2, 3, 4, 5, 6, 7], [4, 7]), ([1, 2, 3, 13, 4, 5], [4]), ([1, 2, 3, 4, 5, 6, 11], [6])],
)
def test_programs_are_dropped_once_many_have_piled_up_unless_a_job_wants_them(
    monkeypatch, lengths, cleared_before
):
    cleared, jobs = [], list(map(job, lengths))
    monkeypatch.setattr(execution, "PROGRAMS_KEPT", 2)
    monkeypatch.setattr(execution, "MOST_PROGRAMS", 4)
    monkeypatch.setattr(jax, "clear_caches", lambda: cleared.append(one.data.length))
    monkeypatch.setattr(execution, "run_job", compile_one)
    for number, one in enumerate(jobs):
        execution.run_here(one, (None, None), None, devices.programs_of(jobs[number + 1 :]))
    assert cleared == cleared_before


def test_a_worker_refuses_a_job_from_another_jetsc(monkeypatch):
    sent = job()
    assert sent.recipe.key
    monkeypatch.setattr("jetsc.sweep.sources._AS_IMPORTED", "another")
    with pytest.raises(ValueError, match="other source code for jetsc"):
        execution.run_in_worker(sent, None, None, set())


def test_the_forecast_learns_each_models_speed():
    forecast, quick, slow = Forecast(), job(model="quick"), job(model="slow")
    forecast.learn(quick, 2.0)
    forecast.learn(slow, 60.0)
    assert forecast.seconds(quick) == pytest.approx(2)
    assert forecast.seconds(job(1000, model="slow")) > forecast.seconds(slow) == pytest.approx(60)
    assert forecast.time_left([quick] * 40, {slow: 20.0}, lanes=2) == pytest.approx(60)
    assert forecast.time_left([quick], {slow: 20.0}, lanes=8) == pytest.approx(40)


@pytest.mark.parametrize("count", [1, 7, 16])
def test_shards_cover_the_archive_once_with_even_work(count):
    models = {"convnet": EAConvNet(), "rocket": CausalRocket()}
    recipes = {name: Recipe(model) for name, model in models.items()}
    request = Request(list(ARCHIVE), recipes, ["archive"], (0,))
    shares = deal_shards(request, count)
    assert sorted(cell for share in shares for cell in share) == sorted(request.grid())
    sizes = {name: DataSummary(e.train, e.test, 1, e.length) for name, e in ARCHIVE.items()}
    work = [sum(Job(c, recipes[c.model], (0,), sizes[c.dataset]).guess for c in s) for s in shares]
    assert max(work) < 1.1 * min(work)
    reordered = Request(list(ARCHIVE)[::-1], recipes, ["archive"], (0,))
    assert deal_shards(reordered, count) == shares


@pytest.mark.parametrize("seed", range(3))
def test_a_cut_keeps_its_share_of_every_class(seed):
    y = np.random.default_rng(seed).permutation(np.repeat(["a", "b", "c"], [1, 10, 100]))
    small, large = cut_each_class(y, 0.07, seed), cut_each_class(y, 0.5, seed)
    assert np.unique(y[small], return_counts=True)[1].tolist() == [1, 1, 7]
    assert np.unique(y[large], return_counts=True)[1].tolist() == [1, 5, 50]
    assert set(small) < set(large)
    assert set(large) != set(cut_each_class(y, 0.5, seed + 1))
