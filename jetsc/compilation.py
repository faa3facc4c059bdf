"""The persistent compilation cache, and a clock for the time that JAX spends compiling."""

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
CHECK_LIMIT_BYTES = 2**24  # of new entries, at each start: a fraction of a second

_ENTRY_SUFFIX = "-cache"
_LEDGER = "jetsc-checked"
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
    # The user's folder may be read-only, and a later JAX may move its decompressor.
    with contextlib.suppress(OSError, ImportError):
        _drop_damaged(folder, CHECK_LIMIT_BYTES)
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


def _entries(folder: Path) -> list[tuple[Path, os.stat_result]]:
    entries = []
    for path in folder.glob(f"*{_ENTRY_SUFFIX}"):
        with contextlib.suppress(FileNotFoundError):  # another process is pruning too
            entries.append((path, path.stat()))
    return entries


def _drop_oldest(folder: Path, limit_bytes: int) -> None:
    """Bound the cache once. JAX's own bound rereads the whole folder at every write."""
    kept_bytes = 0
    for path, status in sorted(_entries(folder), key=lambda e: -max(e[1].st_atime, e[1].st_mtime)):
        kept_bytes += status.st_size
        if kept_bytes > limit_bytes:
            path.unlink(missing_ok=True)


def _drop_damaged(folder: Path, limit_bytes: int) -> None:
    """Delete entries that a killed process left half written, which JAX would warn of for ever.

    A list of the entries found whole saves reading any twice. The newest are read first, and past
    `limit_bytes` the rest wait for a later call.
    """
    ledger, whole = folder / _LEDGER, set()
    known = set(ledger.read_bytes().splitlines()) if ledger.exists() else set()
    for path, status in sorted(_entries(folder), key=lambda entry: -entry[1].st_mtime):
        line = os.fsencode(f"{path.name} {status.st_size} {status.st_mtime_ns}")
        if line in known:
            whole.add(line)
        elif limit_bytes > 0:
            limit_bytes -= status.st_size
            if _decompresses(path):
                whole.add(line)
            else:
                path.unlink(missing_ok=True)
    if whole != known:
        ledger.write_bytes(b"\n".join(whole))


def _decompresses(entry: Path) -> bool:
    # Private, but only JAX knows which of its codecs it uses here.
    from jax._src.compilation_cache import decompress_executable

    try:
        return bool(decompress_executable(entry.read_bytes()))
    except Exception:  # each codec has its own error
        return False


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
