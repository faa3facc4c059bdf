"""Limiting BLAS to one thread, so that NumPy and SciPy do not compete with XLA for cores."""

import functools
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limit = ExitStack()
_users = 0


@functools.cache
def _controller() -> ThreadpoolController:
    # XLA's solvers use SciPy's BLAS, which can be limited only after it has been loaded.
    import scipy.linalg  # noqa: F401

    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread inside this block.

    Idle BLAS threads spin, which halves the speed of XLA calls that alternate with small solves.
    The limit applies to the whole process, so it is lifted when the last thread leaves its block.
    """
    global _users
    with _lock:
        if not _users:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()
