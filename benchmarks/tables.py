"""Result tables, their targets, and the machine that they came from."""

import importlib.metadata
import operator
import os
import platform
import re
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import psutil

from benchmarks.process import ROOT

RESULTS = ROOT / "benchmarks" / "results"
SCORES = ROOT / "runs" / "baseline"

Row = dict[str, Any]

_PACKAGES = ("jetsc", "jax", "flax", "numpy", "torch", "aeon", "numba", "scikit-learn")
_RELATIONS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


def target(value: float, relation: str, bound: float | None) -> Row:
    """The `target` and `result` cells for a value, which is NaN if it could not be measured."""
    if bound is None:
        return {}
    result = "met" if _RELATIONS[relation](value, bound) else "missed"
    return {
        "target": f"{relation} {bound:.4g}",
        "result": "unmeasured" if pd.isna(value) else result,
    }


def cores() -> int:
    """The processor cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def hardware() -> str:
    """The processor, memory and any NVIDIA cards, in one line."""
    listing = Path("/proc/cpuinfo")
    named = listing.exists() and re.search(r"model name\s*: (.+)", listing.read_text())
    processor = named[1] if named else platform.machine()
    parts = [processor, f"{cores()} cores", f"{psutil.virtual_memory().total / 2**30:.0f} GiB"]
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=name,memory.total", "--format=csv,noheader"]
        cards = subprocess.run(query, capture_output=True, text=True)
        parts += [] if cards.returncode else cards.stdout.splitlines()
    return ", ".join(parts)


def versions() -> str:
    """Python's version, and those of the installed packages that affect a result."""
    found = (d for name in _PACKAGES for d in importlib.metadata.distributions(name=name))
    packages = dict.fromkeys(f"{package.name} {package.version}" for package in found)
    return ", ".join([f"Python {platform.python_version()}", *packages])


def markdown(table: pd.DataFrame) -> str:
    """An aligned Markdown table, with absent values left empty."""
    cells = [list(table.columns), *([_text(v) for v in row] for row in table.to_numpy(object))]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def publish(path: Path, title: str, note: str, tables: Mapping[str, pd.DataFrame]) -> None:
    """Print a page of tables, each under its heading if it has one, and save it."""
    blocks = [f"# {title}", note]
    for heading, table in tables.items():
        blocks += [f"## {heading}", markdown(table)] if heading else [markdown(table)]
    page = "\n\n".join(blocks) + "\n"
    print(page, flush=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, encoding="utf-8")


def _text(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return str(value).replace("|", r"\|")
