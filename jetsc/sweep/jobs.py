"""The unit of work: fit and score some seeds of one model on one data set."""

import hashlib
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jetsc.classifier import Classifier, fit_seeds
from jetsc.compilation import compile_clock
from jetsc.evaluation import Evaluation, evaluate_rules
from jetsc.models import EAConvNet, Model, model_to_dict
from jetsc.series.arrays import Dataset
from jetsc.series.splits import FOLDS
from jetsc.stopping import ECDIRE, MinCost, Rule
from jetsc.sweep.results import COST_ALPHAS, Cell, Predictions, Result
from jetsc.sweep.store import Entry, digest
from jetsc.training.tuning import tune
from jetsc.version import __version__

NORMALISATION = {"archive": "global", "leak-free": "running"}  # by protocol
TUNING_SEED = 0  # fixed, so that a result does not depend on which other seeds were asked for


@dataclass(frozen=True)
class Recipe:
    """All that decides a result, besides the data, the protocol and the seed."""

    model: Model
    train_fraction: float = 1.0
    tune_budget: int | None = None
    rules: Mapping[str, Rule] = field(default_factory=dict)  # scored beside the default rule

    @property
    def candidates(self) -> int:
        """How many configurations tuning tries; 0 if this model is not tuned."""
        return (self.tune_budget or 0) if isinstance(self.model, EAConvNet) else 0

    def settings(self) -> dict[str, Any]:
        return {
            "model": model_to_dict(self.model),
            "train_fraction": float(self.train_fraction),
            "tune_budget": self.candidates or None,
            "rules": {name: repr(rule) for name, rule in self.rules.items()},
        }


class DataSummary(NamedTuple):
    """What planning keeps of a data set, so that the series themselves can be dropped."""

    train: int
    test: int
    length: int
    channels: int = 1
    digest: str = ""


@dataclass(frozen=True, eq=False)
class Job:
    """Seeds that train together, as replicas."""

    cell: Cell
    recipe: Recipe
    seeds: tuple[int, ...]
    data: DataSummary

    @property
    def replicas(self) -> int:
        """The most devices that the job can use."""
        return max(len(self.seeds), FOLDS * self.recipe.candidates)

    def entry(self, seed: int) -> Entry:
        key = digest([self.cell, self.recipe.settings(), self.data.digest, seed, __version__])
        return Entry(*self.cell, seed, key)


Outcome = list[tuple[Result, Predictions]]  # one pair for each seed of a job


def cap_steps(model: Model, steps: int) -> Model:
    """`model` with at most `steps` steps of gradient training, in it or in each of its members."""
    changes: dict[str, Any] = {}
    if hasattr(model, "members"):
        changes["members"] = tuple(cap_steps(member, steps) for member in model.members)
    if hasattr(model, "steps"):
        changes["steps"] = min(steps, model.steps or steps)
    return replace(model, **changes)


def summarise(train: Dataset, test: Dataset) -> DataSummary:
    content = hashlib.sha256()
    for part in (train, test):
        content.update(repr((part.x.shape, np.asarray(part.y).tolist())).encode())
        content.update(np.ascontiguousarray(part.x).data)
    channels = train.x.shape[1] if train.x.ndim == 3 else 1
    return DataSummary(
        len(train.x), len(test.x), train.x.shape[-1], channels, content.hexdigest()[:20]
    )


def cut_each_class(y: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Sorted rows that keep `fraction` of each class, rounded up. Smaller cuts nest in larger."""
    order = np.random.default_rng(seed).permutation(len(y))
    by_class = [order[y[order] == label] for label in np.unique(y)]
    kept = [rows[: max(1, math.ceil(round(fraction * len(rows), 9)))] for rows in by_class]
    return np.sort(np.concatenate(kept))


def run_job(job: Job, train: Dataset, test: Dataset, devices: Sequence[Any]) -> Outcome:
    """Fit the job's seeds on `devices` and score each. Seeds share the fitting time equally."""
    if summarise(train, test) != job.data:
        raise ValueError("its files changed during the sweep")
    with jax.default_device(devices[0]):
        started = time.perf_counter()
        with compile_clock() as clock:
            classifiers = _fit(job, train, devices)
        fitting = {
            "fit_s": (time.perf_counter() - started - clock.seconds) / len(job.seeds),
            "compile_s": clock.seconds / len(job.seeds),
            "compilations": clock.count,
        }
        outcome = []
        for seed, clf in zip(job.seeds, classifiers, strict=True):
            outcome.append(_score(job, seed, clf, test, fitting, devices))
            fitting["compilations"] = 0  # counted with the first seed, so that the column sums
        return outcome


def _fit(job: Job, train: Dataset, devices: Sequence[Any]) -> list[Classifier]:
    recipe, x, y = job.recipe, train.x, np.asarray(train.y)
    if recipe.train_fraction < 1:
        (seed,) = job.seeds  # each seed draws its own cut
        rows = cut_each_class(y, recipe.train_fraction, seed)
        x, y = x[rows], y[rows]
    model = recipe.model
    options: dict[str, Any] = {"normalise": NORMALISATION[job.cell.protocol], "devices": devices}
    if recipe.candidates and isinstance(model, EAConvNet):
        model = tune(model, x, y, budget=recipe.candidates, seed=TUNING_SEED, **options).model
    return fit_seeds(model, x, y, job.seeds, **options)


def _score(
    job: Job,
    seed: int,
    clf: Classifier,
    test: Dataset,
    fitting: Mapping[str, float],
    devices: Sequence[Any],
) -> tuple[Result, Predictions]:
    named = {"ecdire": ECDIRE(), **job.recipe.rules}
    rules = [None, *(MinCost(alpha=alpha) for alpha in COST_ALPHAS), *named.values()]
    started = time.perf_counter()
    with compile_clock() as clock:
        scored, *others = evaluate_rules(clf, test.x, test.y, rules)
    timings = {
        "fit_s": fitting["fit_s"],
        "compile_s": fitting["compile_s"] + clock.seconds,
        "score_s": time.perf_counter() - started - clock.seconds,
        "compilations": fitting["compilations"] + clock.count,
    }
    result = Result(
        *job.cell,
        seed=seed,
        synthetic=test.synthetic,
        measures=_measures(scored, others, list(named)) | timings,
        prefix_curve=scored.prefix_curve,
        threshold_curve=scored.threshold_curve,
        settings=job.recipe.settings(),
        fitted_model=model_to_dict(clf.model),
        rule=clf.policy.describe(),
        data=job.data.digest,
        devices=[f"{device.device_kind}:{device.id}" for device in devices],
        version=__version__,
    )
    return result, _predictions(clf, scored)


def _measures(
    scored: Evaluation, others: Sequence[Evaluation], rule_names: Sequence[str]
) -> dict[str, float]:
    of_rule = ("accuracy", "earliness", "harmonic_mean")
    measures = {
        name: getattr(scored, name)
        for name in ("full_error", "prefix_auc", "threshold_auc", *of_rule)
    }
    measures["expected_accuracy"] = scored.expected.accuracy
    measures["expected_earliness"] = scored.expected.earliness
    for alpha, evaluation in zip(COST_ALPHAS, others, strict=False):
        measures[f"cost_{alpha}"] = evaluation.cost(alpha)
    for rule, evaluation in zip(rule_names, others[len(COST_ALPHAS) :], strict=True):
        measures |= {f"{rule}_{name}": getattr(evaluation, name) for name in of_rule}
    return {name: float(value) for name, value in measures.items()}


def _predictions(clf: Classifier, scored: Evaluation) -> Predictions:
    return Predictions(
        classes=np.array([str(label) for label in clf.classes]),
        true_codes=scored.true_codes,
        final_proba=scored.final_proba,
        decision_codes=scored.decision_codes,
        decision_times=scored.decision_times,
    )
