"""The benchmark that estimates the GPU and host work in a sweep of the whole UCR archive."""

import sys
from collections.abc import Iterator

from benchmarks.process import MeasurementError, measure
from benchmarks.tables import Row
from benchmarks.timing import Setting
from jetsc.datasets import ARCHIVE, select_datasets

RESAMPLES, GPUS = 30, 8

_ON_THE_CPU = {"JAX_PLATFORMS": "cpu"}


def programs(setting: Setting) -> Iterator[Row]:
    """Estimates for `jetsc sweep --datasets all` on H100s, from an empty cache. No GPU is used.

    Step counts come from simulating the scheduler on the archive's sizes, with one seed on one GPU.
    "Steps in turn" are sequential steps; networks that train side by side, in lanes, count once.
    Lane utilisation is for 30 resamples on 8 GPUs. Kernels, launches and memory are the maxima over
    {sizes.compiled_programs} of each model's programs, compiled by JAX's CUDA plugin if installed.
    Seconds are extrapolated from those programs and from the jobs of some real data sets.
    """
    sizes = setting.sizes
    sets = [(entry.train, entry.length, entry.classes) for entry in ARCHIVE.values()]
    sample = select_datasets(sizes.fit_sets, setting.data_dir), setting.data_dir, sizes.short_steps
    for name in ("convnet", "sinn"):
        counts = measure("workers.programs:count", name, sets)
        one = measure("workers.programs:schedule", name, 1, 1)
        many = measure("workers.programs:schedule", name, RESAMPLES, GPUS)
        host = measure("workers.host:seconds", name, *sample, env=_ON_THE_CPU)
        try:
            h100 = measure(
                "workers.h100:compile_sample", name, sizes.compiled_programs, env=_ON_THE_CPU
            )
        except MeasurementError as error:
            print(f"Nothing was compiled for an H100: {error}", file=sys.stderr)
            h100 = {}
        yield {
            "model": name,
            "training programs": counts["training"],
            "scoring programs": counts["scoring"],
            "steps of all replicas": one["steps"],
            "steps in turn": one["in_turn"],
            f"% of lanes at work, with {RESAMPLES} resamples on {GPUS} cards": 100
            * many["at_work"],
            "kernels a step": h100.get("kernels"),
            "launches a round of 10 steps": h100.get("graphs"),
            "device MB for a program": h100.get("memory_mb"),
            "compiling, CPU s (estimate)": h100.get("compile_s"),
            "host work, CPU s (estimate)": host["host_s"],
            "reading, once for all models, CPU s (estimate)": host["reading_s"],
        }
