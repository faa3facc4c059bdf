"""Read and write result tables, and describe the machine that produced them."""

import importlib.metadata
import os
import platform
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import psutil

from benchmarks.process import ROOT

RESULTS = ROOT / "benchmarks" / "results"
SCORES = ROOT / "runs" / "baseline"

Row = dict[str, Any]

_PACKAGES = (
    "jetsc",
    "jax",
    "flax",
    "numpy",
    "torch",
    "aeon",
    "numba",
    "scikit-learn",
    "onnxruntime",
)


def cores() -> int:
    """The processor cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def hardware() -> str:
    """The processor, memory and any NVIDIA GPUs, in one line."""
    listing = Path("/proc/cpuinfo")
    named = listing.exists() and re.search(r"model name\s*: (.+)", listing.read_text())
    processor = named[1] if named else platform.machine()
    parts = [processor, f"{cores()} cores", f"{psutil.virtual_memory().total / 2**30:.0f} GiB"]
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=name,memory.total", "--format=csv,noheader"]
        gpus = subprocess.run(query, capture_output=True, text=True)
        parts += [] if gpus.returncode else gpus.stdout.splitlines()
    return ", ".join(parts)


def versions() -> str:
    """Python's version, and those of the installed packages that affect a result."""
    found = (d for name in _PACKAGES for d in importlib.metadata.distributions(name=name))
    packages = dict.fromkeys(f"{package.name} {package.version}" for package in found)
    return ", ".join([f"Python {platform.python_version()}", *packages])


def save(table: pd.DataFrame, path: Path) -> None:
    """Write a CSV file whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".part")
    table.to_csv(unfinished, index=False, float_format="%.7g", lineterminator="\n")
    unfinished.replace(path)


def record(rows: pd.DataFrame, path: Path, keys: Sequence[str]) -> None:
    """Add `rows` to the table at `path`, in place of all its rows with the same `keys`."""
    keys = list(keys)
    if path.exists():
        earlier = pd.read_csv(path, dtype=dict.fromkeys([*keys, "commit"], str))
        replaced = earlier.set_index(keys).index.isin(rows.set_index(keys).index)
        rows = pd.concat([earlier[~replaced], rows])
    save(rows.sort_values(keys, kind="stable"), path)


def show(title: str, table: pd.DataFrame) -> None:
    """Print a table under its title."""
    text = table.to_string(index=False, na_rep="", float_format="{:.5g}".format)
    print(f"{title}\n\n{text}\n", flush=True)
