"""Keeping the workers busy, longest job first, and storing each result as it arrives."""

import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from tqdm import tqdm

from jetsc.sweep.cluster import RayCluster
from jetsc.sweep.jobs import Job, Loader, Outcome
from jetsc.sweep.local import LocalDevices
from jetsc.sweep.results import Problem
from jetsc.sweep.store import Store

REFRESH_SECONDS = 1.0
_BAR = "|{bar:16}| {n_fmt}/{total_fmt} jobs, {elapsed}{postfix}"


class Forecast:
    """First guesses, corrected for each model by the time that its finished jobs took."""

    def __init__(self) -> None:
        self._guessed: defaultdict[str, float] = defaultdict(float)
        self._taken: defaultdict[str, float] = defaultdict(float)

    def learn(self, job: Job, seconds: float) -> None:
        self._guessed[job.cell.model] += job.guess
        self._taken[job.cell.model] += seconds

    def seconds(self, job: Job) -> float:
        model = job.cell.model
        if model in self._taken:
            return job.guess * self._taken[model] / self._guessed[model]
        if self._taken:
            return job.guess * sum(self._taken.values()) / sum(self._guessed.values())
        return job.guess

    def time_left(
        self, waiting: Iterable[Job], running: Mapping[Job, float], at_once: int
    ) -> float:
        """Seconds to the end, given how long each running job has run and how many run at once."""
        left = [self.seconds(job) for job in waiting]
        # A job that is overdue is taken to be nearly done, in proportion to its age.
        left += [max(self.seconds(job) - age, age / 4) for job, age in running.items()]
        return max(sum(left) / at_once, *left, 0.0)


def in_order(jobs: Sequence[Job]) -> list[Job]:
    """Longest first, but each job follows the longest that has its programs, to share its lanes."""
    leads = {job.programs: job.guess for job in sorted(jobs, key=lambda job: job.guess)}

    def rank(job: Job) -> tuple[float, float]:
        return leads[job.programs] if job.programs else job.guess, job.guess

    return sorted(jobs, key=rank, reverse=True)


def say(message: str, progress: bool) -> None:
    """A line on standard error, above any progress bar."""
    if progress:
        tqdm.write(message, file=sys.stderr)


def progress_bar(progress: bool, **settings: Any) -> tqdm:
    """A bar that is drawn on a terminal only; a log file gets just the messages."""
    return tqdm(leave=False, dynamic_ncols=True, disable=None if progress else True, **settings)


def run_jobs(
    jobs: Sequence[Job],
    workers: LocalDevices | RayCluster,
    load: Loader,
    store: Store,
    progress: bool,
) -> Iterator[Problem]:
    """Run every job, and yield a problem for each that fails."""
    forecast, waiting = Forecast(), deque(in_order(jobs))
    running: dict[Future[Outcome], tuple[Job, float]] = {}

    def time_left() -> str:
        ages = {job: time.monotonic() - started for job, started in running.values()}
        at_once = workers.room(waiting[0]) if waiting else len(ages) or 1
        return _describe_time_left(forecast.time_left(waiting, ages, at_once))

    with progress_bar(progress, total=len(jobs), bar_format=_BAR) as bar:
        while waiting or running:
            while waiting and len(running) < workers.room(waiting[0]):
                job = waiting.popleft()
                running[_start(job, workers, load)] = job, time.monotonic()
            workers.look_ahead([job for job, _ in running.values()], waiting)
            names = ", ".join(f"{job.cell.dataset} {job.cell.model}" for job, _ in running.values())
            bar.set_postfix_str(f"{time_left()}: {names}")
            for future in wait(running, REFRESH_SECONDS, FIRST_COMPLETED).done:
                job, started = running.pop(future)
                if error := future.exception():
                    # Ray wraps errors.
                    problem = Problem.failure(getattr(error, "cause", error), *job.cell)
                    yield problem
                    news = f"failed: {problem.reason}"
                else:
                    forecast.learn(job, time.monotonic() - started)
                    news = _store(job, future.result(), store)
                bar.update()
                done = len(jobs) - len(waiting) - len(running)
                left = f" ({time_left()})" if done < len(jobs) else ""
                say(f"[{done}/{len(jobs)}] {job.name}: {news}{left}", progress)


def _start(job: Job, workers: LocalDevices | RayCluster, load: Loader) -> Future[Outcome]:
    future: Future[Outcome] = Future()

    def run() -> None:
        try:
            future.set_result(workers.run(job, load(job.cell.dataset)))
        except BaseException as error:
            future.set_exception(error)

    # A daemon, unlike an executor's thread, does not keep an interrupted process alive.
    threading.Thread(target=run, name="jetsc-job", daemon=True).start()
    return future


def _describe_time_left(seconds: float) -> str:
    if seconds < 90:
        return f"about {max(1, round(seconds / 5)) * 5} s left"
    if seconds < 90 * 60:
        return f"about {seconds / 60:.0f} min left"
    return f"about {seconds / 3600:.1f} h left"


def _store(job: Job, outcome: Outcome, store: Store) -> str:
    """Save each seed's result, and say how the job did."""
    for result, arrays in outcome:
        store.save(job.entry(result.seed), result, arrays)
    accuracy, earliness = (
        sum(result.measures[name] for result, _ in outcome) / len(outcome)
        for name in ("accuracy", "earliness")
    )
    return f"accuracy {accuracy:.3f} at earliness {earliness:.3f}"
