"""The persistent compilation cache, and a clock for the time that JAX spends compiling."""

import contextlib
import functools
import math
import os
import re
import threading
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import platformdirs

CACHE_LIMIT_BYTES = 2**30

_ENTRY_SUFFIX = "-cache"
_UNREADABLE_ENTRY = re.compile(r"Error reading persistent compilation cache entry for '(.+?)':")
_COMPILE_STAGES = "/jax/core/compile/"
_BACKEND_STAGE = "/jax/core/compile/backend_compile_duration"
_CACHE_HIT = "/jax/compilation_cache/cache_hits"


def enable_cache() -> Path | None:
    """Keep compiled programs on disk, so that later processes load them; call it before JAX runs.

    Returns the folder: `$JAX_COMPILATION_CACHE_DIR` if set, else one in the user's cache folder.
    Returns None, and caches nothing, if that folder cannot be made private to this user.
    """
    own_folder = platformdirs.user_cache_path("jetsc") / "compiled"
    folder = Path(jax.config.values["jax_compilation_cache_dir"] or own_folder)
    if folder == own_folder:
        if not _make_private(folder):
            return None
        _drop_oldest(folder, CACHE_LIMIT_BYTES)
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    _repair_damaged_entries(folder)
    return folder


def _make_private(folder: Path) -> bool:
    """Entries are executable code, so nobody else may be able to write them."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if hasattr(os, "getuid") and folder.stat().st_uid != os.getuid():
            return False
        folder.chmod(0o700)
    except OSError:
        return False
    return True


def _drop_oldest(folder: Path, limit_bytes: int) -> None:
    """Bound the cache once. JAX's own bound rereads the whole folder at every write."""
    entries = []
    for path in folder.glob(f"*{_ENTRY_SUFFIX}"):
        with contextlib.suppress(FileNotFoundError):  # another process is pruning too
            status = path.stat()
            entries.append((max(status.st_atime, status.st_mtime), status.st_size, path))
    kept_bytes = 0
    for _, size, path in sorted(entries, reverse=True):
        kept_bytes += size
        if kept_bytes > limit_bytes:
            path.unlink(missing_ok=True)


@functools.cache
def _repair_damaged_entries(folder: Path) -> None:
    """Replace entries that a killed process left half written.

    JAX warns of such an entry, compiles the program, and then keeps the damaged file for ever.
    Deleting it during the warning lets JAX store the fresh program. The warning names only the
    function, so the function's entries for other shapes go too.
    """
    show = warnings.showwarning

    def repair_or_show(message: Warning | str, *details: Any, **named: Any) -> None:
        unreadable = _UNREADABLE_ENTRY.match(str(message))
        if not unreadable:
            return show(message, *details, **named)
        for path in folder.glob(f"*{_ENTRY_SUFFIX}"):
            if path.name.startswith(f"{unreadable[1]}-"):
                path.unlink(missing_ok=True)

    warnings.filterwarnings("always", message=_UNREADABLE_ENTRY.pattern)
    warnings.showwarning = repair_or_show


@dataclass
class CompileClock:
    """What one thread has compiled inside a `compile_clock` block."""

    programs: int = 0  # compiled or loaded
    loaded: int = 0  # found in the persistent cache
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
    """Count and time the compilations of the calling thread. Blocks may nest."""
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
    if _listening.acquire(blocking=False):  # never released: only the first caller registers
        jax.monitoring.register_event_time_span_listener(_record_stage)
        jax.monitoring.register_event_listener(_record_hit)
