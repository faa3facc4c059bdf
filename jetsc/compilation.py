"""JAX's persistent compilation cache, and a clock for the time that JAX spends compiling."""

import contextlib
import math
import os
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

import jax
import platformdirs

CACHE_LIMIT_BYTES = 2**30

_ENTRY_SUFFIX = "-cache"
_COMPILE_STAGES = "/jax/core/compile/"
_BACKEND_STAGE = "/jax/core/compile/backend_compile_duration"
_CACHE_HIT = "/jax/compilation_cache/cache_hits"


def enable_cache() -> Path | None:
    """Keep compiled programs on disk, so that later processes can load them.

    Call this before JAX compiles anything. The cache is `$JAX_COMPILATION_CACHE_DIR` if that is
    set. Otherwise it is `jetsc/compiled` in the user's cache folder, which is made private to the
    user and pruned to 1 GiB.

    If an entry is damaged, JAX warns and compiles that program again each time it is needed. The
    folder can be deleted at any time to clear such entries.

    Returns:
        The cache's folder, or None if jetsc's folder cannot be made private. Nothing is then
            cached.
    """
    default_folder = platformdirs.user_cache_path("jetsc") / "compiled"
    folder = Path(jax.config.values["jax_compilation_cache_dir"] or default_folder)
    if folder == default_folder:
        if not _make_private(folder):
            return None
        _drop_oldest(folder, CACHE_LIMIT_BYTES)
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    return folder


def _make_private(folder: Path) -> bool:
    """Create `folder` for this user alone, since entries are executable. False if that fails."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if hasattr(os, "getuid") and folder.stat().st_uid != os.getuid():
            return False
        folder.chmod(0o700)
    except OSError:
        return False
    return True


def _entries(folder: Path) -> list[tuple[Path, os.stat_result]]:
    entries = []
    for path in folder.glob(f"*{_ENTRY_SUFFIX}"):
        with contextlib.suppress(FileNotFoundError):  # Another process may be pruning too.
            entries.append((path, path.stat()))
    return entries


def _drop_oldest(folder: Path, limit_bytes: int) -> None:
    """Delete the least recently used entries until the rest fit in `limit_bytes`.

    JAX can limit the size itself, but it then reads the whole folder at every write.
    """
    kept_bytes = 0
    for path, status in sorted(_entries(folder), key=lambda e: -max(e[1].st_atime, e[1].st_mtime)):
        kept_bytes += status.st_size
        if kept_bytes > limit_bytes:
            path.unlink(missing_ok=True)


@dataclass
class CompileClock:
    """The compilations that one thread has made inside a `compile_clock` block.

    Attributes:
        programs: The number of programs that were compiled or loaded from the persistent cache.
        loaded: The number of those that were loaded.
        spans: The start and end times of each stage of tracing, lowering and compiling.
    """

    programs: int = 0
    loaded: int = 0
    spans: list[tuple[float, float]] = field(default_factory=list, repr=False)

    @property
    def count(self) -> int:
        """The number of programs that XLA had to compile."""
        return self.programs - self.loaded

    @property
    def seconds(self) -> float:
        """Time spent tracing, lowering, and compiling or loading. Nested traces count once."""
        total, reached = 0.0, -math.inf
        for start, end in sorted(self.spans):
            total += max(0.0, end - max(start, reached))
            reached = max(reached, end)
        return total


_running_clocks: ContextVar[tuple[CompileClock, ...]] = ContextVar("clocks", default=())


@contextlib.contextmanager
def compile_clock() -> Iterator[CompileClock]:
    """Count and time the compilations of the calling thread. Blocks may be nested.

    Yields:
        A `CompileClock`, which is updated until the block ends.
    """
    _listen()
    clock = CompileClock()
    token = _running_clocks.set((*_running_clocks.get(), clock))
    try:
        yield clock
    finally:
        _running_clocks.reset(token)


def _record_stage(event: str, start_time: float, end_time: float, **_: str | int) -> None:
    if event.startswith(_COMPILE_STAGES):
        for clock in _running_clocks.get():
            clock.spans.append((start_time, end_time))
            clock.programs += event == _BACKEND_STAGE


def _record_hit(event: str, **_: str | int) -> None:
    if event == _CACHE_HIT:
        for clock in _running_clocks.get():
            clock.loaded += 1


_listening = threading.Lock()


def _listen() -> None:
    if _listening.acquire(blocking=False):  # It is never released, so only one caller registers.
        jax.monitoring.register_event_time_span_listener(_record_stage)
        jax.monitoring.register_event_listener(_record_hit)
