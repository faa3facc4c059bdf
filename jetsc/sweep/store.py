"""The output folder: a file for each result, and a manifest of what each run asked for.

Every file appears whole or not at all, so a killed sweep leaves nothing half written.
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

FORMAT_VERSION = 3  # 2 kept no scores. 1 had no resamples, and its keys did not cover the code.
TABLE, RULE_TABLE, REPORT, TSML = "results.csv", "rules.csv", "report.html", "tsml"
LATEX, FIGURES = "report-tables", "report-figures"

_CURVES = ("prefix_curve", "threshold_curve")


class Entry(NamedTuple):
    """A result that a run asked for. `key` covers its data, settings, seed and source code."""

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
    """One run's share of a sweep. Shards of one sweep have the same `sweep` and `grid`."""

    sweep: str  # a digest of the whole request
    shard: int
    grid: list[Cell]  # of the whole sweep, in the order of the report
    entries: list[Entry]
    problems: list[Problem]
    started: float  # seconds since the epoch


def short_digest(value: Any) -> str:
    """A name for a JSON value, short enough to be part of a file's."""
    return digest(value)[:20]


def file_name(text: str) -> str:
    """`text` as one harmless component of a path."""
    return re.sub(r"[^\w.+=-]|^[.=+-]", "_", text)[:60]


def distinct_name(text: str) -> str:
    """A name fit for a path and an unquoted field, and distinct for distinct texts."""
    return text if file_name(text) == text else f"{file_name(text)}-{digest(text)[:6]}"


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(content)


@dataclass(frozen=True)
class Store:
    """Reads and writes one output folder."""

    folder: Path

    def claim(self) -> None:
        """Make the folder ready for writing, unless that would replace someone else's files."""
        if self.folder.exists() and not self.folder.is_dir():
            raise NotADirectoryError(f"{self.folder} is a file; the sweep writes a folder")
        if not self._manifests.is_dir():
            for name in (TABLE, RULE_TABLE, REPORT, TSML, LATEX, FIGURES):
                if (self.folder / name).exists():
                    raise FileExistsError(
                        f"{self.folder / name} was not written by a sweep; choose another folder"
                    )
        self.manifests()  # refuses a newer format
        self._manifests.mkdir(parents=True, exist_ok=True)

    @property
    def _manifests(self) -> Path:
        return self.folder / "manifests"

    def lock(self, name: Any) -> BaseFileLock:
        """The lock of this name, a JSON value, among all the processes that use the folder."""
        return FileLock(self.folder / "locks" / short_digest(name))

    def path(self, entry: Entry) -> Path:
        name = f"{entry.model}-{entry.protocol}-seed{entry.seed}"
        stem = f"{file_name(name)}-{file_name(entry.key)}"
        return self.folder / "jobs" / file_name(entry.dataset) / f"{stem}.npz"

    def save(self, entry: Entry, result: Result, arrays: dict[str, Any]) -> None:
        """`arrays` are the fields of its `Predictions`, and its packed `Scores`."""
        record = dataclasses.asdict(result)
        del record["rules"]
        curves: dict[str, Any] = {name: np.stack(record.pop(name)) for name in _CURVES}
        text = json.dumps({"format": FORMAT_VERSION, "result": record})
        content = io.BytesIO()
        np.savez(content, record=np.array(text), **arrays, **curves)
        write_atomically(self.path(entry), content.getvalue())

    def result(self, entry: Entry) -> Result | None:
        """The stored result; None if it is absent or damaged, and so must be run."""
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
        with np.load(self.path(entry)) as arrays:
            return Predictions(*(arrays[name] for name in Predictions._fields))

    def has_scores(self, entry: Entry) -> bool:
        with np.load(self.path(entry)) as arrays:
            return "test_scores" in arrays

    def scores(self, entry: Entry) -> Scores:
        with np.load(self.path(entry)) as arrays:
            return Scores.unpacked(arrays)

    def save_rule_runs(self, entry: Entry, runs: dict[str, RuleRun]) -> None:
        write_atomically(self.path(entry).with_suffix(".json"), json.dumps(runs).encode())

    def rule_runs(self, entry: Entry) -> dict[str, RuleRun]:
        """The rules scored on a result, the latest last; none if the file is absent or damaged."""
        try:
            runs = json.loads(self.path(entry).with_suffix(".json").read_bytes())
        except (FileNotFoundError, ValueError):
            return {}
        return {
            name: RuleRun(key, has_columns, [RuleScore(*score) for score in scores], error)
            for name, (key, has_columns, scores, error) in runs.items()
        }

    def save_manifest(self, manifest: Manifest) -> None:
        text = json.dumps({"format": FORMAT_VERSION, "manifest": dataclasses.asdict(manifest)})
        write_atomically(self._manifests / f"{manifest.sweep}-{manifest.shard}.json", text.encode())

    def manifests(self, sweep: str | None = None) -> list[Manifest]:
        """The shards' manifests of one sweep; by default, of the sweep that started last."""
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
