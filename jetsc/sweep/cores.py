"""The host's spare cores, for work that would otherwise queue for one interpreter lock."""

import contextlib
import signal
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from typing import Any, TypeVar

from joblib.externals.loky import ProcessPoolExecutor

_IDLE_SECONDS = 30  # Before a process ends, as it must if the sweep was killed.
_ENVIRONMENT = {"JAX_PLATFORMS": "cpu", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

Result = TypeVar("Result")


class SpareCores:
    """Calls functions in `count` other processes; with none left, in the caller's thread.

    Unlike multiprocessing, loky does not run the user's script again in each process.
    """

    def __init__(self, count: int = 0) -> None:
        ignore_ctrl_c = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
        self._pool = count and ProcessPoolExecutor(
            count, timeout=_IDLE_SECONDS, env=_ENVIRONMENT, **ignore_ctrl_c
        )

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        if self._pool:
            with contextlib.suppress(BrokenExecutor):  # One killed process ends them all.
                return self._pool.submit(function, *arguments).result()
        return function(*arguments)

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=True)
