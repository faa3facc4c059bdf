"""What a sweep returns."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jetsc.metrics import Curve, harmonic_mean

COST_ALPHAS = (0.5, 0.8, 0.95)
RULE_MEASURES = ("accuracy", "earliness", "harmonic_mean")
TIMINGS = ("fit_s", "compile_s", "score_s", "compilations")
_LONGEST_REASON = 500  # characters
_LABELS = ("dataset", "model", "seed", "protocol", "synthetic")
_RUN = ("dataset", "model", "seed", "protocol", "resample")
_MEASURES = (
    *("full_error", "prefix_auc", "threshold_auc", *RULE_MEASURES),
    *("expected_accuracy", "expected_earliness", *(f"cost_{alpha}" for alpha in COST_ALPHAS)),
)


class Predictions(NamedTuple):
    """One model's answers on a test set. Codes index `classes`; -1 is a label never trained on."""

    classes: np.ndarray  # (classes,) as text
    true_codes: np.ndarray  # (cases,)
    final_proba: np.ndarray  # (cases, classes), from the whole series
    decision_codes: np.ndarray  # (cases,)
    decision_times: np.ndarray  # (cases,) samples seen


class Cell(NamedTuple):
    """A place in the grid of a sweep. Each seed and resample adds one result to it."""

    dataset: str
    model: str
    protocol: str


class RuleScore(NamedTuple):
    """How one stopping rule did on one result's test series, at one cost."""

    setting: str  # "standard", or "anomaly" for Renault et al.'s second cost setting
    alpha: float
    accuracy: float
    earliness: float
    cost: float


class RuleRun(NamedTuple):
    """One stopping rule on one result, at every cost that was asked for."""

    key: str  # a digest of its code, settings and checkpoints; "" if they were not identified
    has_columns: bool  # It is the same rule at every cost, and has columns in results.csv.
    scores: list[RuleScore]  # with NaN figures where it failed
    error: str  # why it first failed, if it did

    @property
    def costs(self) -> tuple[tuple[str, float], ...]:
        return tuple((score.setting, score.alpha) for score in self.scores)

    @property
    def renault(self) -> bool:
        return any(score.setting == "anomaly" for score in self.scores)


@dataclass(frozen=True)
class Result:
    """One seed of one model on one split of a data set, under one protocol."""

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
    rule: str  # the fitted BestHarmonicMean rule, in words
    data: str  # a digest of the set's training and test files
    devices: list[str]
    version: str
    # Format 1 lacks these two.
    resample: int = 0  # 0 is the set's own split
    source: str | None = None  # a digest of the code that made it; "" if it was not identified
    rules: dict[str, RuleRun] = field(default_factory=dict)  # by name; stored apart

    @property
    def cell(self) -> Cell:
        return Cell(self.dataset, self.model, self.protocol)

    def with_rules(self, rules: dict[str, RuleRun]) -> "Result":
        """The same with these rules' figures."""
        measures = dict(self.measures)
        for name, (_, has_columns, (score, *_), _) in rules.items():
            if has_columns:
                pair = score.accuracy, score.earliness
                columns = (f"{name}_{measure}" for measure in RULE_MEASURES)
                measures |= zip(columns, (*pair, harmonic_mean(*pair)), strict=True)
        return replace(self, measures=measures, rules=rules)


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

    @classmethod
    def failure(cls, error: BaseException, *place: str) -> "Problem":
        """With a one-line reason. Faults in the input speak for themselves; others are named."""
        text = " ".join(str(error).split())[:_LONGEST_REASON]
        if not (isinstance(error, ValueError | OSError) and text):
            text = f"{type(error).__name__}: {text}".removesuffix(": ")
        return cls("failed", *place)._replace(reason=text)


@dataclass(frozen=True)
class Sweep:
    """The results of a sweep, reused and new alike, and whatever is absent from them."""

    out: Path
    results: list[Result]
    problems: list[Problem]

    def table(self) -> pd.DataFrame:
        """The rows of results.csv: one for each data set, model, protocol, resample and seed."""
        rows = [
            {label: getattr(result, label) for label in _LABELS}
            | result.measures
            | {name: result.settings[name] for name in ("train_fraction", "tune_budget")}
            | {"steps": result.fitted_model.get("steps"), "resample": result.resample}
            for result in self.results
        ]
        names = [*_LABELS, *_MEASURES, *TIMINGS, *(name for row in rows for name in row)]
        return pd.DataFrame(rows, columns=list(dict.fromkeys(names)))

    def rule_table(self) -> pd.DataFrame:
        """The rows of rules.csv: one for each result, rule, cost setting and alpha.

        A result with no held-out series has none, since it could fit no rule.
        """
        rows = [
            (*(getattr(result, label) for label in _RUN), name, *score, run.renault)
            for result in self.results
            if not np.isnan(result.measures["expected_accuracy"])
            for name, run in result.rules.items()
            for score in run.scores
        ]
        return pd.DataFrame(rows, columns=[*_RUN, "rule", *RuleScore._fields, "renault"])

    def complete(self) -> "Sweep":
        """This sweep, or a ValueError that names the first problem, for callers that need all."""
        if self.problems:
            first = self.problems[0]
            more = f" (and {len(self.problems) - 1} more)" if len(self.problems) > 1 else ""
            raise ValueError(f"{first.subject}: {first.kind}: {first.reason}{more}")
        return self
