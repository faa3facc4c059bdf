"""Estimate the host's work in a sweep of the UCR archive, from the jobs of some real data sets.

This counts only the CPU time of the jobs' threads, which contend for the GIL. XLA, the file reader
and the processes that fit rules can use other cores. Compilation is done beforehand, untimed.
"""

import time

import jax
import numpy as np
from scipy.optimize import nnls
from threadpoolctl import threadpool_limits

import jetsc
from benchmarks.workers.programs import archive_jobs
from jetsc.models import MODELS
from jetsc.sweep import Cell, Job, Recipe, SpareCores, run_job, summarise


def seconds(name: str, sets: list[str], data_dir: str | None, steps: int) -> dict[str, float]:
    """Regress the time of short jobs on `sets` on their sizes, and extrapolate to the archive."""
    devices, cores, sizes, taken = jax.local_devices()[:1], SpareCores(1), [], []
    for number, dataset in enumerate([sets[0], *sets]):
        started = time.thread_time()
        data = jetsc.load_ucr(dataset, data_dir)
        summary, reading = summarise(*data), time.thread_time() - started
        # Alternating two step counts separates the cost per step from the cost per series.
        recipe = Recipe(MODELS[name].with_most_steps(steps * (1 + 4 * (number % 2))))
        job = Job(Cell(dataset, name, "archive"), recipe, (0,), summary)
        job.compile_ahead(devices)
        started = time.thread_time()
        with threadpool_limits(1):
            run_job(job, *data, devices, cores)
        taken.append((reading, time.thread_time() - started))
        sizes.append(_sizes(job))
    cores.close()
    # The first job is dropped, since it compiles the small programs that all jobs share.
    rates = [nnls(np.array(sizes[1:]), times)[0] for times in np.transpose(taken[1:])]
    reading, rest = (np.sum([_sizes(job) for job in archive_jobs(name)], axis=0) @ r for r in rates)
    return {"reading_s": reading, "host_s": rest}


def _sizes(job: Job) -> list[float]:
    """The regressors: 1, and millions of samples in the training set, test set and all batches."""
    train, test, _, length, *_ = job.data
    batches = sum(steps * program.batch for stage in job.workload for program, steps in stage)  # type: ignore[attr-defined]
    return [1, *(length * cases / 1e6 for cases in (train, test, batches))]
