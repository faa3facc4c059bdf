"""Keeping the workers busy, longest job first, and storing each result as it arrives."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Protocol

from jetsc.sweep.devices import Loader
from jetsc.sweep.forecast import Forecast
from jetsc.sweep.jobs import Job, Outcome
from jetsc.sweep.progress import Progress, describe_error, describe_time_left
from jetsc.sweep.results import Problem
from jetsc.sweep.store import Store

REFRESH_SECONDS = 1.0


class Workers(Protocol):
    """Somewhere to run jobs: this machine's devices, or a cluster."""

    @property
    def lanes(self) -> int:
        """How many jobs run at once."""

    def describe(self) -> str: ...

    def has_room(self) -> bool: ...

    def submit(self, job: Job, share: float, load: Loader) -> Future[Outcome]: ...


def run_jobs(
    jobs: Sequence[Job], workers: Workers, load: Loader, store: Store, progress: Progress
) -> Iterator[Problem]:
    """Run every job, and yield a problem for each that fails."""
    forecast, waiting = Forecast(), list(jobs)
    running: dict[Future[Outcome], tuple[Job, float]] = {}

    def time_left() -> str:
        ages = {job: time.monotonic() - started for job, started in running.values()}
        return describe_time_left(forecast.time_left(waiting, ages, workers.lanes))

    with progress.jobs(len(jobs)) as bar:
        while waiting or running:
            while waiting and workers.has_room():
                waiting.sort(key=forecast.seconds)
                share = forecast.seconds(waiting[-1]) / sum(map(forecast.seconds, waiting))
                job = waiting.pop()
                running[workers.submit(job, share, load)] = job, time.monotonic()
            names = ", ".join(f"{job.cell.dataset} {job.cell.model}" for job, _ in running.values())
            bar.set_postfix_str(f"{time_left()}: {names}")
            for future in wait(running, REFRESH_SECONDS, FIRST_COMPLETED).done:
                job, started = running.pop(future)
                if error := future.exception():
                    reason = describe_error(getattr(error, "cause", error))  # Ray wraps errors
                    yield Problem("failed", *job.cell, reason)
                    news = f"failed: {reason}"
                else:
                    forecast.learn(job, time.monotonic() - started)
                    news = _store(job, future.result(), store)
                bar.update()
                done = len(jobs) - len(waiting) - len(running)
                left = f" ({time_left()})" if done < len(jobs) else ""
                progress.say(f"[{done}/{len(jobs)}] {', '.join(job.cell)}: {news}{left}")


def _store(job: Job, outcome: Outcome, store: Store) -> str:
    """Save each seed's result, and say how the job did."""
    for result, predictions in outcome:
        store.save(job.entry(result.seed), result, predictions)
    accuracy, earliness = (
        sum(result.measures[name] for result, _ in outcome) / len(outcome)
        for name in ("accuracy", "earliness")
    )
    return f"accuracy {accuracy:.3f} at earliness {earliness:.3f}"
