"""Keeping NumPy's threads out of XLA's way."""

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
    import scipy.linalg  # noqa: F401  XLA's solves use its BLAS, which must be loaded to be limited.

    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Idle BLAS threads spin, which halves the speed of XLA calls made between small solves.

    The limit is the whole process's, so it is lifted only when the last thread leaves.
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
