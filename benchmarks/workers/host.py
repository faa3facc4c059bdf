"""An estimate of the host's work for a sweep of the archive, from the jobs of some real sets.

It is the processor time of the jobs' own threads, which queue for one interpreter lock. XLA's
threads, the reader's and the processes that fit rules have other cores. Compiling is done first.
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
    """A least-squares fit to `sets`, summed over the archive. They train for a few `steps`."""
    devices, cores, sizes, taken = jax.local_devices()[:1], SpareCores(1), [], []
    for number, own in enumerate([sets[0], *sets]):
        started = time.thread_time()
        data = jetsc.load_ucr(own, data_dir)
        summary, reading = summarise(*data), time.thread_time() - started
        # Two lengths of training tell the cost of a step from that of a series.
        recipe = Recipe(MODELS[name].with_most_steps(steps * (1 + 4 * (number % 2))))
        job = Job(Cell(own, name, "archive"), recipe, (0,), summary)
        job.compile_ahead(devices)
        started = time.thread_time()
        with threadpool_limits(1):
            run_job(job, *data, devices, cores)
        taken.append((reading, time.thread_time() - started))
        sizes.append(_sizes(job))
    cores.close()
    # The first job compiles the small programs that all share.
    rates = [nnls(np.array(sizes[1:]), own)[0] for own in np.transpose(taken[1:])]
    reading, rest = (np.sum([_sizes(job) for job in archive_jobs(name)], axis=0) @ r for r in rates)
    return {"reading_s": reading, "host_s": rest}


def _sizes(job: Job) -> list[float]:
    """One, and millions of samples: in the training set, in the test set and in all batches."""
    train, test, _, length, *_ = job.data
    batches = sum(steps * program.batch for stage in job.workload for program, steps in stage)  # type: ignore[attr-defined]
    return [1, *(length * cases / 1e6 for cases in (train, test, batches))]
