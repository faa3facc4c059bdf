"""A sweep's output folder: a file for each result, and a manifest of what each run requested.

Every file is written atomically, so a killed sweep leaves nothing half written.
"""

import dataclasses
import io
import json
import re
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import BaseFileLock, FileLock

from jetsc.metrics import Curve
from jetsc.storage.digests import digest
from jetsc.storage.files import check_version, replacing
from jetsc.sweep.results import Cell, Predictions, Problem, Result, RuleRun, RuleScore
from jetsc.sweep.scores import Scores

# Format 2 stored no probabilities. Format 1 also had no resamples and no digest of the code.
FORMAT_VERSION = 3
TABLE, RULE_TABLE, REPORT, TSML = "results.csv", "rules.csv", "report.html", "tsml"
LATEX, FIGURES = "report-tables", "report-figures"

_CURVES = ("prefix_curve", "threshold_curve")


class Entry(NamedTuple):
    """The identity of one result. `key` is a digest of its data, settings, seed and source code."""

    dataset: str
    model: str
    protocol: str
    seed: int
    key: str
    resample: int = 0

    @property
    def cell(self) -> Cell:
        return Cell(self.dataset, self.model, self.protocol)


@dataclass
class Manifest:
    """The record of what one shard of a sweep was asked to compute.

    Attributes:
        sweep: A digest of the whole request, which is the same for all of its shards.
        shard: The index of this shard, from 0.
        grid: The cells of the whole sweep, in the order of the report.
        entries: The results that this shard should produce.
        problems: The failures that it has met so far.
        started: When it started, in seconds since the epoch.
    """

    sweep: str
    shard: int
    grid: list[Cell]
    entries: list[Entry]
    problems: list[Problem]
    started: float


def short_digest(value: Any) -> str:
    """A digest of a JSON value, short enough to be part of a file name."""
    return digest(value)[:20]


def file_name(text: str) -> str:
    """`text` with unsafe characters replaced, so that it is one safe component of a path."""
    return re.sub(r"[^\w.+=-]|^[.=+-]", "_", text)[:60]


def distinct_name(text: str) -> str:
    """`file_name`, with a hash appended if it changed `text`, so that names cannot collide."""
    return text if file_name(text) == text else f"{file_name(text)}-{digest(text)[:6]}"


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(content)


@dataclass(frozen=True)
class Store:
    """Reads and writes a sweep's output folder.

    Each result is one file, `jobs/DATASET/*.npz`, and is addressed by an entry of one of the
    `manifests`. The scores of stopping rules are in a JSON file beside it.

    Attributes:
        folder: The output folder.
    """

    folder: Path

    def claim(self) -> None:
        """Prepare the folder for writing, and refuse one with outputs that no sweep wrote."""
        if self.folder.exists() and not self.folder.is_dir():
            raise NotADirectoryError(f"{self.folder} is a file; the sweep writes a folder")
        if not self._manifests.is_dir():
            for name in (TABLE, RULE_TABLE, REPORT, TSML, LATEX, FIGURES):
                if (self.folder / name).exists():
                    raise FileExistsError(
                        f"{self.folder / name} was not written by a sweep; choose another folder"
                    )
        self.manifests()  # This raises if the folder has a newer format.
        self._manifests.mkdir(parents=True, exist_ok=True)

    @property
    def _manifests(self) -> Path:
        return self.folder / "manifests"

    def lock(self, name: Any) -> BaseFileLock:
        """Return a file lock, shared by all processes on the folder. `name` is any JSON value."""
        return FileLock(self.folder / "locks" / short_digest(name))

    def path(self, entry: Entry) -> Path:
        """Return the path of a result's file."""
        name = f"{entry.model}-{entry.protocol}-seed{entry.seed}"
        stem = f"{file_name(name)}-{file_name(entry.key)}"
        return self.folder / "jobs" / file_name(entry.dataset) / f"{stem}.npz"

    def save(self, entry: Entry, result: Result, arrays: dict[str, Any]) -> None:
        """Write a result, with `arrays` that hold its predictions and packed probabilities."""
        record = dataclasses.asdict(result)
        del record["rules"]
        curves: dict[str, Any] = {name: np.stack(record.pop(name)) for name in _CURVES}
        text = json.dumps({"format": FORMAT_VERSION, "result": record})
        content = io.BytesIO()
        np.savez(content, record=np.array(text), **arrays, **curves)
        write_atomically(self.path(entry), content.getvalue())

    def result(self, entry: Entry) -> Result | None:
        """Read a result, or return None if its file is missing or damaged."""
        path = self.path(entry)
        try:
            with path.open("rb") as file, np.load(file) as arrays:
                record = json.loads(arrays["record"].item())
                curves = {name: Curve(*arrays[name]) for name in _CURVES}
        except (FileNotFoundError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error):
            return None
        check_version(record["format"], FORMAT_VERSION, str(path))
        return Result(**(record["result"] | curves))

    def predictions(self, entry: Entry) -> Predictions:
        """Read a result's predictions and stopping times on the test series."""
        with np.load(self.path(entry)) as arrays:
            return Predictions(*(arrays[name] for name in Predictions._fields))

    def has_scores(self, entry: Entry) -> bool:
        """Return whether a result has stored probabilities, which formats 1 and 2 lack."""
        with np.load(self.path(entry)) as arrays:
            return "test_scores" in arrays

    def scores(self, entry: Entry) -> Scores:
        """Read a result's probabilities on the held-out and test series."""
        with np.load(self.path(entry)) as arrays:
            return Scores.unpacked(arrays)

    def save_rule_runs(self, entry: Entry, runs: dict[str, RuleRun]) -> None:
        """Replace the stored scores of stopping rules on a result."""
        write_atomically(self.path(entry).with_suffix(".json"), json.dumps(runs).encode())

    def rule_runs(self, entry: Entry) -> dict[str, RuleRun]:
        """Read the rules' scores on a result, oldest first; empty if missing or damaged."""
        try:
            runs = json.loads(self.path(entry).with_suffix(".json").read_bytes())
        except (FileNotFoundError, ValueError):
            return {}
        return {
            name: RuleRun(key, has_columns, [RuleScore(*score) for score in scores], error)
            for name, (key, has_columns, scores, error) in runs.items()
        }

    def save_manifest(self, manifest: Manifest) -> None:
        """Write a shard's manifest, replacing any earlier one of the same sweep and shard."""
        text = json.dumps({"format": FORMAT_VERSION, "manifest": dataclasses.asdict(manifest)})
        write_atomically(self._manifests / f"{manifest.sweep}-{manifest.shard}.json", text.encode())

    def manifests(self, sweep: str | None = None) -> list[Manifest]:
        """Read the manifests of one sweep's shards; by default, of the sweep that started last."""
        found = [_read_manifest(path) for path in sorted(self._manifests.glob("*.json"))]
        if found and sweep is None:
            sweep = max(found, key=lambda manifest: manifest.started).sweep
        return [manifest for manifest in found if manifest.sweep == sweep]


def _read_manifest(path: Path) -> Manifest:
    try:
        record = json.loads(path.read_bytes())
        version = int(record["format"])
        if version <= FORMAT_VERSION:
            manifest = Manifest(**record["manifest"])
            manifest.grid = [Cell(*cell) for cell in manifest.grid]
            manifest.entries = [Entry(*entry) for entry in manifest.entries]
            manifest.problems = [Problem(*problem) for problem in manifest.problems]
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged; delete it and run the sweep again") from error
    check_version(version, FORMAT_VERSION, str(path))
    return manifest
