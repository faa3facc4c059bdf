"""Order, dealing and forecasts, with jobs that do no work."""

import threading
from concurrent.futures import Future

import numpy as np
import pytest

from jetsc import SINN, CausalRocket, EAConvNet
from jetsc.datasets.archive import ARCHIVE
from jetsc.series import cut_each_class
from jetsc.sweep import workers as devices
from jetsc.sweep.jobs import DataSummary, Job, Recipe
from jetsc.sweep.planning import Request, deal_shards
from jetsc.sweep.results import Cell
from jetsc.sweep.scheduler import Forecast, run_jobs
from jetsc.sweep.workers import LocalDevices


def job(length=100, seeds=1, model="sinn"):
    cell = Cell(f"Set{length}", model, "archive")
    return Job(cell, Recipe(SINN()), tuple(range(seeds)), DataSummary(100, 100, 1, length))


class Failing:
    """Workers that fail every job."""

    lanes = 1

    def __init__(self):
        self.lengths, self.shares = [], []

    def has_room(self):
        return True

    def submit(self, job, share, load):
        self.lengths.append(job.data.length)
        self.shares.append(share)
        future = Future()
        future.set_exception(RuntimeError(f"no\n{job.cell.dataset}"))
        return future


def test_the_longest_job_starts_first_and_every_failure_is_reported():
    workers = Failing()
    jobs = [job(length) for length in (50, 900, 20, 300)]
    problems = list(run_jobs(jobs, workers, None, None, False))
    assert workers.lengths == [900, 300, 50, 20]
    guesses = [own.guess for own in jobs]
    assert workers.shares[0] == pytest.approx(guesses[1] / sum(guesses))
    assert workers.shares[-1] == 1
    assert {p.reason for p in problems} == {f"RuntimeError: no Set{n}" for n in workers.lengths}


@pytest.fixture
def held_jobs(monkeypatch):
    """Jobs run until the test ends, or until `release` is set, and return their devices."""
    release = threading.Event()
    monkeypatch.setattr(devices, "run_job", lambda *args: release.wait() and args[-1])
    yield release
    release.set()


@pytest.mark.parametrize(
    ("seeds", "shares", "dealt"),
    [
        (1, [0.9, 0.9, 0.9, 1], ["a", "b", "c", "d"]),
        (8, [1], ["abcd"]),
        (3, [0.9, 1], ["abc", "d"]),
        (4, [0.5, 1], ["ab", "cd"]),
        (4, [0.01, 0.01, 0.01, 0.01], ["a", "b", "c", "d"]),
    ],
)
def test_every_device_gets_work_before_any_gets_more(held_jobs, seeds, shares, dealt):
    workers, futures = LocalDevices("abcd", jobs_per_device=2), []
    for share in shares * 2:
        assert workers.has_room()
        futures.append(workers.submit(job(seeds=seeds), share, lambda name: (None, None)))
    assert not workers.has_room()
    held_jobs.set()
    assert ["".join(future.result()) for future in futures] == dealt * 2
    assert workers.has_room()


def test_compiled_programs_are_dropped_once_many_have_piled_up(monkeypatch):
    cleared = []
    monkeypatch.setattr(devices, "_programs_held", 0)
    monkeypatch.setattr(devices, "PROGRAMS_KEPT", 2)
    monkeypatch.setattr(devices.jax, "clear_caches", lambda: cleared.append(number))
    monkeypatch.setattr(devices, "run_job", lambda *_: devices.jax.jit(lambda x: -x)(1.0))
    for number in range(7):  # noqa: B007
        devices.run_and_tidy(None, None, None, None)
    assert cleared == [2, 5]


def test_a_ray_worker_refuses_a_job_from_another_jetsc(monkeypatch):
    sent = job()
    assert sent.recipe.key
    monkeypatch.setattr("jetsc.sweep.sources._AS_IMPORTED", "another")
    with pytest.raises(ValueError, match="other source code for jetsc"):
        devices._run_on_ray(sent, None, None)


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
