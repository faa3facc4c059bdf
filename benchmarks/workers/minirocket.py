"""Time the MiniRocket baseline: rerunning it on the prefixes of streams, and fitting it."""

from functools import partial

import numpy as np

from benchmarks.baseline import load_task
from benchmarks.minirocket import fit_and_score, fit_head, warm_up
from benchmarks.timing import once
from jetsc.metrics import prefix_times


def ticks(data_dir: str | None, streams: int, many_streams: int) -> dict:
    """The seconds to classify every stream's prefix at each of the 20 lengths that has a head."""
    task, compile_s = load_task("GunPoint", data_dir), warm_up(channels=1)
    lengths, calls = prefix_times(task.train.shape[-1]), []
    for length in lengths:
        head, _ = fit_head(np.ascontiguousarray(task.train[..., :length]), task.train_codes)
        prefixes = np.ascontiguousarray(task.test[:streams, :, :length])
        calls.append(partial(head.logits, prefixes))
        if length == lengths[len(lengths) // 2 - 1]:
            many_streams_tick = once(
                partial(head.logits, np.resize(prefixes, (many_streams, 1, length)))
            )
    times: list[float] = []
    rates = {"ticks": times, "per_second": many_streams / many_streams_tick}
    return {"call": lambda: times.extend(map(once, calls)), "compile_s": compile_s, **rates}


def fit_seconds(names: list[str], data_dir: str | None) -> dict[str, dict[str, float]]:
    """Fit the baseline to each set in turn, in one process. One test series is scored, apart."""
    tasks = {name: load_task(name, data_dir) for name in names}
    return {
        name: fit_and_score(task.train, task.train_codes, task.test[:1], task.test_codes[:1])[1]
        for name, task in tasks.items()
    }
