"""The records that a sweep returns: its results, the scores of stopping rules, and its failures."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Shaped

from jetsc.metrics import Curve, harmonic_mean

COST_ALPHAS = (0.5, 0.8, 0.95)
"""The default values of alpha in the cost `alpha * error + (1 - alpha) * earliness`."""

RULE_MEASURES = ("accuracy", "earliness", "harmonic_mean")
TIMINGS = ("fit_s", "compile_s", "score_s", "compilations")
_MAX_REASON_CHARACTERS = 500
_RESULT_ID_COLUMNS = ("dataset", "model", "seed", "protocol", "synthetic")
_RULE_ID_COLUMNS = ("dataset", "model", "seed", "protocol", "resample")
_MEASURE_COLUMNS = (
    *("full_error", "prefix_auc", "threshold_auc", *RULE_MEASURES),
    *("expected_accuracy", "expected_earliness", *(f"cost_{alpha}" for alpha in COST_ALPHAS)),
)


class Predictions(NamedTuple):
    """One model's predictions on a test set. A code is an index into `classes`.

    Attributes:
        classes: The training labels, as text.
        true_codes: Each series' true class, or -1 for a label that training never saw.
        final_proba: The class probabilities after each whole series.
        decision_codes: The class that was predicted at the stopping time.
        decision_times: The number of samples seen at the stopping time.
    """

    classes: Shaped[np.ndarray, " classes"]
    true_codes: Int[np.ndarray, " cases"]
    final_proba: Float[np.ndarray, "cases classes"]
    decision_codes: Int[np.ndarray, " cases"]
    decision_times: Int[np.ndarray, " cases"]


class Cell(NamedTuple):
    """One combination in a sweep's grid. It has a result for each seed and resample.

    Attributes:
        dataset: The name of the data set.
        model: The name of the model in the sweep.
        protocol: "archive" (series as stored) or "leak-free" (running normalisation).
    """

    dataset: str
    model: str
    protocol: str


class RuleScore(NamedTuple):
    """One stopping rule's performance on one result's test series, at one cost setting and alpha.

    Attributes:
        setting: "standard", or "anomaly" for the second cost setting of Renault et al. (2024).
        alpha: The weight of the misclassification cost; the delay cost has weight 1 - alpha.
        accuracy: The accuracy of the early decisions.
        earliness: The mean fraction of a series seen before the decision.
        cost: The mean cost of the decisions.
    """

    setting: str
    alpha: float
    accuracy: float
    earliness: float
    cost: float


class RuleRun(NamedTuple):
    """One stopping rule's scores on one result, at every cost setting and alpha requested.

    Attributes:
        key: A digest of the rule's code, settings and checkpoints, which decides whether stored
            scores can be reused. It is empty if the code could not be identified.
        has_columns: Whether the rule is the same at every cost and adds columns to results.csv.
        scores: One for each cost setting and alpha, with NaN where the rule failed.
        error: The reason for the first failure, or an empty string.
    """

    key: str
    has_columns: bool
    scores: list[RuleScore]
    error: str

    @property
    def costs(self) -> tuple[tuple[str, float], ...]:
        """The cost setting and alpha of each score."""
        return tuple((score.setting, score.alpha) for score in self.scores)

    @property
    def renault(self) -> bool:
        """Whether the rule was scored under the protocol of Renault et al. (2024)."""
        return any(score.setting == "anomaly" for score in self.scores)


@dataclass(frozen=True)
class Result:
    """The test performance of one model with one seed, on one split of a set, under one protocol.

    Attributes:
        dataset: The name of the data set.
        model: The name of the model in the sweep.
        protocol: "archive" (series as stored) or "leak-free" (running normalisation).
        seed: The seed of the fit.
        synthetic: Whether jetsc generated the data set.
        measures: The numbers in this result's row of results.csv, by column name.
        prefix_curve: Accuracy at fixed prefix lengths.
        threshold_curve: Accuracy against earliness as the stopping threshold varies.
        settings: The requested model configuration, `train_fraction` and `tune_budget`.
        fitted_model: The model configuration after tuning and data-dependent choices.
        rule: A description of the fitted `BestHarmonicMean` rule.
        data: A digest of the data set's training and test series.
        devices: The kind and id of each device that the job could use.
        version: The version of jetsc that made the result.
        resample: The number of the split; 0 is the default split.
        source: A digest of the code that made the result. It is empty if the code could not be
            identified, and None in a result of storage format 1.
        rules: The scores of the stopping rules that were compared, by name.
    """

    dataset: str
    model: str
    protocol: str
    seed: int
    synthetic: bool
    measures: dict[str, float]
    prefix_curve: Curve
    threshold_curve: Curve
    settings: dict[str, Any]
    fitted_model: dict[str, Any]
    rule: str
    data: str
    devices: list[str]
    version: str
    resample: int = 0
    source: str | None = None
    rules: dict[str, RuleRun] = field(default_factory=dict)

    @property
    def cell(self) -> Cell:
        """The data set, model and protocol."""
        return Cell(self.dataset, self.model, self.protocol)

    def with_rules(self, rules: dict[str, RuleRun]) -> "Result":
        """Attach the scores of stopping rules, which are stored in a separate file.

        Args:
            rules: The scores of each rule, by name.

        Returns:
            A copy with these `rules`. Each rule that is the same at every cost adds NAME_accuracy,
            NAME_earliness and NAME_harmonic_mean to `measures`.
        """
        measures = dict(self.measures)
        for name, run in rules.items():
            if run.has_columns:
                pair = run.scores[0].accuracy, run.scores[0].earliness
                columns = (f"{name}_{measure}" for measure in RULE_MEASURES)
                measures |= zip(columns, (*pair, harmonic_mean(*pair)), strict=True)
        return replace(self, measures=measures, rules=rules)


class Problem(NamedTuple):
    """The reason why some of a sweep's results are missing.

    Attributes:
        kind: "failed", "not downloaded" or "unfinished".
        dataset: The name of the data set.
        model: The name of the model, or an empty string if the whole data set is affected.
        protocol: The protocol, or an empty string if the whole data set is affected.
        reason: A one-line explanation.
    """

    kind: str
    dataset: str
    model: str = ""
    protocol: str = ""
    reason: str = ""

    @property
    def subject(self) -> str:
        """The affected data set, model and protocol, as text for a message."""
        return f"{self.dataset}, {self.model}, {self.protocol}" if self.model else self.dataset

    @classmethod
    def failure(cls, error: BaseException, *where: str) -> "Problem":
        """Describe an exception as a problem of kind "failed".

        Args:
            error: The exception. The reason starts with its type, unless it is a `ValueError` or
                an `OSError`, whose messages are written for users.
            *where: The data set, optionally followed by the model and the protocol.
        """
        text = " ".join(str(error).split())[:_MAX_REASON_CHARACTERS]
        if not (isinstance(error, ValueError | OSError) and text):
            text = f"{type(error).__name__}: {text}".removesuffix(": ")
        return cls("failed", *where)._replace(reason=text)


@dataclass(frozen=True)
class Sweep:
    """The results of a sweep, both new and reused, and the reasons for any that are missing.

    Attributes:
        out: The output folder.
        results: One result for each data set, model, protocol, resample and seed that finished.
        problems: What failed, could not be downloaded or has not finished.
    """

    out: Path
    results: list[Result]
    problems: list[Problem]

    def table(self) -> pd.DataFrame:
        """Return results.csv: a row for each data set, model, protocol, resample and seed."""
        rows = [
            {label: getattr(result, label) for label in _RESULT_ID_COLUMNS}
            | result.measures
            | {name: result.settings[name] for name in ("train_fraction", "tune_budget")}
            | {"steps": result.fitted_model.get("steps"), "resample": result.resample}
            for result in self.results
        ]
        names = [
            *_RESULT_ID_COLUMNS,
            *_MEASURE_COLUMNS,
            *TIMINGS,
            *(name for row in rows for name in row),
        ]
        return pd.DataFrame(rows, columns=list(dict.fromkeys(names)))

    def rule_table(self) -> pd.DataFrame:
        """Return rules.csv: a row for each result, stopping rule, cost setting and alpha.

        A result with no held-out series has no rows, since no rule could be fitted to it.
        """
        rows = [
            (*(getattr(result, label) for label in _RULE_ID_COLUMNS), name, *score, run.renault)
            for result in self.results
            if not np.isnan(result.measures["expected_accuracy"])
            for name, run in result.rules.items()
            for score in run.scores
        ]
        return pd.DataFrame(
            rows, columns=[*_RULE_ID_COLUMNS, "rule", *RuleScore._fields, "renault"]
        )

    def complete(self) -> "Sweep":
        """Return this sweep, after checking that no result is missing.

        Raises:
            ValueError: If there are `problems`. The message describes the first.
        """
        if self.problems:
            first = self.problems[0]
            more = f" (and {len(self.problems) - 1} more)" if len(self.problems) > 1 else ""
            raise ValueError(f"{first.subject}: {first.kind}: {first.reason}{more}")
        return self
