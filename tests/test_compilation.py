import os
import subprocess
import sys
import threading

import jax
import numpy as np
import pytest

from jetsc import compilation
from jetsc.compilation import CompileClock, compile_clock

# Clearing JAX's memory between calls stands for starting a new process.
CACHE_SCRIPT = """
import warnings, jax, numpy as np
from jetsc.compilation import compile_clock, enable_cache

assert not jax.config.jax_compilation_cache_dir, "importing must not turn the cache on"
hooks = warnings.showwarning, list(warnings.filters)
folder = enable_cache()
assert hooks == (warnings.showwarning, warnings.filters)

def call():
    jax.clear_caches()
    enable_cache()
    with compile_clock() as clock, warnings.catch_warnings(record=True) as caught:
        assert float(jax.jit(lambda x: 2 * x + 1)(np.float32(3))) == 7
    print(clock.count, clock.loaded, len(caught))

call()
call()
(entry,) = folder.glob("*-cache")
for size in (100, 0):
    entry.write_bytes(entry.read_bytes()[:size])
    call()
entry.unlink()
call()
call()
print(folder)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="moves the cache with XDG_CACHE_HOME")
def test_cache_is_private_holds_quick_programs_and_only_warns_of_a_damaged_entry(tmp_path):
    env = {k: v for k, v in os.environ.items() if not k.startswith("JAX_")}
    env |= {"XDG_CACHE_HOME": str(tmp_path), "JAX_PLATFORMS": "cpu"}
    done = subprocess.run(
        [sys.executable, "-c", CACHE_SCRIPT], env=env, capture_output=True, text=True
    )
    assert done.stderr == ""
    folder = tmp_path / "jetsc" / "compiled"
    compiled, loaded, warned = "1 0 0", "0 1 0", "1 0 1"
    wanted = [compiled, loaded, warned, warned, compiled, loaded, str(folder)]
    assert done.stdout.splitlines() == wanted
    assert folder.stat().st_mode & 0o777 == 0o700


def test_a_cache_folder_that_cannot_be_made_is_done_without(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(compilation.platformdirs, "user_cache_path", lambda _: tmp_path / "file")
    before = jax.config.jax_compilation_cache_dir
    jax.config.update("jax_compilation_cache_dir", None)
    try:
        assert compilation.enable_cache() is None
        assert jax.config.jax_compilation_cache_dir is None
    finally:
        jax.config.update("jax_compilation_cache_dir", before)


def test_pruning_keeps_the_newest_entries_and_other_files(tmp_path):
    for age, name in enumerate(["new-cache", "middle-cache", "old-cache", "notes"]):
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (1000 - age, 1000 - age))
    compilation._drop_oldest(tmp_path, 25)
    assert {path.name for path in tmp_path.iterdir()} == {"new-cache", "middle-cache", "notes"}


def test_clocks_nest_and_count_only_their_own_thread():
    double = jax.jit(lambda x: 2 * x)
    with compile_clock() as outer:
        double(np.ones(1))
        with compile_clock() as inner:
            double(np.ones(1))
            double(np.ones(2))
            other = threading.Thread(target=double, args=(np.ones(3),))
            other.start()
            other.join()
    double(np.ones(4))
    assert (outer.programs, inner.programs) == (2, 1)
    assert outer.seconds > inner.seconds > 0


def test_nested_stages_are_timed_once():
    assert CompileClock(spans=[(1, 2), (3, 4), (0, 5), (7, 8)]).seconds == 6


def test_the_blas_that_xla_loads_late_is_limited_too():
    code = """
from jetsc.ops.blas import one_blas_thread
import threadpoolctl
with one_blas_thread():
    import scipy.linalg
    assert {pool["num_threads"] for pool in threadpoolctl.threadpool_info()} == {1}
"""
    subprocess.run([sys.executable, "-c", code], check=True)
