"""Where the pages and the result files are, and how a sweep's rows join them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from benchmarks.compare import read_sweeps
from benchmarks.tables import record, save
from jetsc.sweep import rule_tables


class Files(NamedTuple):
    """The manual of the checkout at `root`."""

    root: Path

    @property
    def results(self) -> Path:
        return self.root / "docs" / "results"

    def pages(self) -> list[Path]:
        return [self.root / "README.md", *sorted((self.root / "docs").rglob("*.md"))]

    def result(self, name: str) -> pd.DataFrame:
        """docs/results/NAME.csv."""
        return _read(self.results / f"{name}.csv")

    def benchmark(self, name: str) -> pd.DataFrame:
        """benchmarks/results/NAME.csv."""
        return _read(self.root / "benchmarks" / "results" / f"{name}.csv")

    def take_sweeps(self, folders: Sequence[Path]) -> None:
        """Put sweeps' rows in sweep.csv, in place of all for the same model, protocol and set."""
        rows = read_sweeps(folders)
        rows = rows[~rows.synthetic & rows.tune_budget.isna()]
        if rows.empty:
            raise ValueError("the sweeps have no untuned result on a whole, real data set")
        timings = [*rows.filter(regex="_s$"), "compilations"]
        rows = rows.drop(columns=[*timings, "synthetic", "train_fraction", "tune_budget"])
        record(rows, self.results / "sweep.csv", ["model", "protocol", "dataset"])

    def take_rules(self, folder: Path) -> None:
        """Replace rules.csv with the means of a sweep that compared rules over CausalRocket."""
        parts = []
        for (*key, setting), tables in rule_tables(_read(folder / "rules.csv")):
            if key == ["archive", "rocket"]:
                measures = ("cost", "rank", "accuracy", "earliness")
                means = pd.DataFrame({name: getattr(tables, name).stack() for name in measures})
                parts.append(means.reset_index().assign(setting=setting, sets=len(tables.by_set)))
        if not parts:
            raise ValueError(f"{folder} compares no rules over CausalRocket")
        save(pd.concat(parts), self.results / "rules.csv")


def _read(path: Path) -> pd.DataFrame:
    table = pd.read_csv(path, dtype={"dataset": str, "commit": str})
    if "step_cap" in table or ("smoke" in table and table.smoke.any()):
        raise ValueError(f"{path} records a trial with --steps or --smoke: run it again in full")
    return table
