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
CACHE_STORY = """
import jax, numpy as np
from jetsc.compilation import compile_clock, enable_cache

assert not jax.config.jax_compilation_cache_dir, "importing must not turn the cache on"
folder = enable_cache()

def call():
    jax.clear_caches()
    with compile_clock() as clock:
        assert float(jax.jit(lambda x: 2 * x + 1)(np.float32(3))) == 7
    print(clock.count, clock.loaded)

call()
call()
(entry,) = folder.glob("*-cache")
entry.write_bytes(entry.read_bytes()[:100])
call()
call()
print(folder)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="moves the cache with XDG_CACHE_HOME")
def test_cache_is_private_holds_quick_programs_and_repairs_a_truncated_entry(tmp_path):
    env = {k: v for k, v in os.environ.items() if not k.startswith("JAX_")}
    env |= {"XDG_CACHE_HOME": str(tmp_path), "JAX_PLATFORMS": "cpu"}
    done = subprocess.run(
        [sys.executable, "-c", CACHE_STORY], env=env, capture_output=True, text=True
    )
    assert done.stderr == ""
    folder = tmp_path / "jetsc" / "compiled"
    assert done.stdout.splitlines() == ["1 0", "0 1", "1 0", "0 1", str(folder)]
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
