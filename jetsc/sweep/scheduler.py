"""Run jobs on the workers, longest first, storing each result and showing progress."""

import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from tqdm import tqdm

from jetsc.sweep.cluster import RayCluster
from jetsc.sweep.jobs import Job, JobOutput, Loader
from jetsc.sweep.local import LocalDevices
from jetsc.sweep.results import Problem
from jetsc.sweep.store import Store

REFRESH_SECONDS = 1.0
_BAR_FORMAT = "|{bar:16}| {n_fmt}/{total_fmt} jobs, {elapsed}{postfix}"


class TimeEstimator:
    """Predicts run times by scaling each job's estimate by how long finished jobs really took."""

    def __init__(self) -> None:
        self._estimated: defaultdict[str, float] = defaultdict(float)
        self._actual: defaultdict[str, float] = defaultdict(float)

    def learn(self, job: Job, seconds: float) -> None:
        """Record the run time of a finished job."""
        self._estimated[job.cell.model] += job.estimated_seconds
        self._actual[job.cell.model] += seconds

    def seconds(self, job: Job) -> float:
        """A job's run time, scaled by its model's finished jobs, or by all if it has none."""
        model, estimate = job.cell.model, job.estimated_seconds
        if model in self._actual:
            return estimate * self._actual[model] / self._estimated[model]
        if self._actual:
            return estimate * sum(self._actual.values()) / sum(self._estimated.values())
        return estimate

    def time_left(
        self, waiting: Iterable[Job], running: Mapping[Job, float], at_once: int
    ) -> float:
        """Seconds to the end, given how long each running job has run and how many run at once."""
        left = [self.seconds(job) for job in waiting]
        # A job that is nearly due, or overdue, is assumed to need a quarter of its age more.
        left += [max(self.seconds(job) - age, age / 4) for job, age in running.items()]
        return max(sum(left) / at_once, *left, 0.0)


def order_jobs(jobs: Sequence[Job]) -> list[Job]:
    """Order jobs longest first, keeping together those that compile the same programs.

    Such jobs then run at the same time, so their networks can be trained in one batch.

    Args:
        jobs: The jobs, in any order.

    Returns:
        The jobs in the order in which to start them.
    """
    shortest_first = sorted(jobs, key=lambda job: job.estimated_seconds)
    longest = {job.programs: job.estimated_seconds for job in shortest_first}

    def rank(job: Job) -> tuple[float, float]:
        seconds = job.estimated_seconds
        return longest[job.programs] if job.programs else seconds, seconds

    return sorted(jobs, key=rank, reverse=True)


def print_status(message: str, progress: bool) -> None:
    """If `progress` is on, print a line to standard error, above any progress bar."""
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
    estimator, waiting = TimeEstimator(), deque(order_jobs(jobs))
    running: dict[Future[JobOutput], tuple[Job, float]] = {}

    def time_left() -> str:
        ages = {job: time.monotonic() - started for job, started in running.values()}
        at_once = workers.max_running(waiting[0]) if waiting else len(ages) or 1
        return _describe_time_left(estimator.time_left(waiting, ages, at_once))

    with progress_bar(progress, total=len(jobs), bar_format=_BAR_FORMAT) as bar:
        while waiting or running:
            while waiting and len(running) < workers.max_running(waiting[0]):
                job = waiting.popleft()
                running[_start(job, workers, load)] = job, time.monotonic()
            workers.look_ahead([job for job, _ in running.values()], waiting)
            names = ", ".join(f"{job.cell.dataset} {job.cell.model}" for job, _ in running.values())
            bar.set_postfix_str(f"{time_left()}: {names}")
            for future in wait(running, REFRESH_SECONDS, FIRST_COMPLETED).done:
                job, started = running.pop(future)
                if error := future.exception():
                    # Ray wraps a worker's exception, and keeps the original as `cause`.
                    problem = Problem.failure(getattr(error, "cause", error), *job.cell)
                    yield problem
                    status = f"failed: {problem.reason}"
                else:
                    estimator.learn(job, time.monotonic() - started)
                    status = _store(job, future.result(), store)
                bar.update()
                done = len(jobs) - len(waiting) - len(running)
                left = f" ({time_left()})" if done < len(jobs) else ""
                print_status(f"[{done}/{len(jobs)}] {job.name}: {status}{left}", progress)


def _start(job: Job, workers: LocalDevices | RayCluster, load: Loader) -> Future[JobOutput]:
    """Load a job's data and run it, in a new thread."""
    future: Future[JobOutput] = Future()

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


def _store(job: Job, output: JobOutput, store: Store) -> str:
    """Save each seed's result, and return the mean accuracy and earliness as text."""
    for result, arrays in output:
        store.save(job.entry(result.seed), result, arrays)
    accuracy, earliness = (
        sum(result.measures[name] for result, _ in output) / len(output)
        for name in ("accuracy", "earliness")
    )
    return f"accuracy {accuracy:.3f} at earliness {earliness:.3f}"
