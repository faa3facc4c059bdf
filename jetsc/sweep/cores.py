"""A process pool for Python-heavy work that the sweep's threads would serialise on the GIL."""

import contextlib
import signal
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from typing import Any, TypeVar

from joblib.externals.loky import ProcessPoolExecutor

_IDLE_SECONDS = 30  # An idle process exits after this, so none outlives a killed sweep for long.
_ENVIRONMENT = {"JAX_PLATFORMS": "cpu", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

T = TypeVar("T")


class SpareCores:
    """Calls functions in a pool of CPU-only processes, or in the caller's thread if it has none.

    The pool is loky's, which unlike multiprocessing does not rerun the user's script in each
    process.

    Args:
        count: The number of processes.
    """

    def __init__(self, count: int = 0) -> None:
        ignore_ctrl_c = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
        self._pool = count and ProcessPoolExecutor(
            count, timeout=_IDLE_SECONDS, env=_ENVIRONMENT, **ignore_ctrl_c
        )

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Return `function(*arguments)`, computed in the pool if there is a working one."""
        if self._pool:
            with contextlib.suppress(BrokenExecutor):  # One killed process breaks the whole pool.
                return self._pool.submit(function, *arguments).result()
        return function(*arguments)

    def close(self) -> None:
        """Kill the processes."""
        if self._pool:
            self._pool.shutdown(kill_workers=True)
