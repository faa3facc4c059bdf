"""What a sweep returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jetsc.metrics import Curve

if TYPE_CHECKING:
    import pandas as pd

COST_ALPHAS = (0.5, 0.8, 0.95)


class Predictions(NamedTuple):
    """One model's answers on a test set. Codes index `classes`; -1 is a label never trained on."""

    classes: np.ndarray  # (classes,) as text
    true_codes: np.ndarray  # (cases,)
    final_proba: np.ndarray  # (cases, classes), from the whole series
    decision_codes: np.ndarray  # (cases,)
    decision_times: np.ndarray  # (cases,) samples seen


class Cell(NamedTuple):
    """A place in the grid of a sweep. Each seed fills it with one result."""

    dataset: str
    model: str
    protocol: str


@dataclass(frozen=True)
class Result:
    """One seed of one model on one data set, under one protocol."""

    dataset: str
    model: str  # its name in the sweep
    protocol: str
    seed: int
    synthetic: bool
    measures: dict[str, float]  # the numbers of its row in results.csv, by column
    prefix_curve: Curve  # accuracy at fixed prefixes
    threshold_curve: Curve  # accuracy against earliness as the threshold moves
    settings: dict[str, Any]  # what was asked for
    fitted_model: dict[str, Any]  # the configuration after tuning and data-driven choices
    rule: str  # the default stopping rule, in words
    data: str  # a digest of the training and test data
    devices: list[str]
    version: str

    @property
    def cell(self) -> Cell:
        return Cell(self.dataset, self.model, self.protocol)


class Problem(NamedTuple):
    """Why results are absent. `model` and `protocol` are empty if the whole set is affected."""

    kind: str  # "failed", "not downloaded" or "unfinished"
    dataset: str
    model: str = ""
    protocol: str = ""
    reason: str = ""

    @property
    def subject(self) -> str:
        return f"{self.dataset}, {self.model}, {self.protocol}" if self.model else self.dataset


@dataclass(frozen=True)
class Sweep:
    """The results of a sweep, reused and new alike, and whatever is absent from them."""

    out: Path
    results: list[Result]
    problems: list[Problem]

    def table(self) -> "pd.DataFrame":
        """The rows of results.csv: one for each data set, model, protocol and seed."""
        from jetsc.sweep.tables import results_table

        return results_table(self.results)

    def complete(self) -> "Sweep":
        """This sweep, or a ValueError that names the first problem, for callers that need all."""
        if self.problems:
            first = self.problems[0]
            more = f" (and {len(self.problems) - 1} more)" if len(self.problems) > 1 else ""
            raise ValueError(f"{first.subject}: {first.kind}: {first.reason}{more}")
        return self
