"""A sweep's unit of work: fit and evaluate some seeds of one model on one split of a data set."""

import contextlib
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from jetsc.classifier import Classifier
from jetsc.compilation import compile_clock
from jetsc.evaluation import Evaluation, evaluate_and_score
from jetsc.fitting import fit_seeds
from jetsc.loading import load
from jetsc.series.arrays import Dataset
from jetsc.series.scores import HeldOut
from jetsc.series.splits import cut_each_class
from jetsc.settings import describe
from jetsc.stopping import ECDIRE, Balanced, BestHarmonicMean, MinCost, Rule
from jetsc.stopping.expectation import Expectation, expected_outcome
from jetsc.stopping.policy import Policy, fit_policy
from jetsc.storage.digests import digest
from jetsc.sweep.cores import SpareCores
from jetsc.sweep.resampling import resample
from jetsc.sweep.results import COST_ALPHAS, RULE_MEASURES, Cell, Predictions, Result
from jetsc.sweep.scores import Scores, kept_times
from jetsc.sweep.sources import Source, identify
from jetsc.sweep.store import Entry, Store, short_digest
from jetsc.training import Model
from jetsc.training.descent import GradientModel
from jetsc.training.network import Shape
from jetsc.training.scaling import Normalisation
from jetsc.training.schedule import Workload
from jetsc.training.step import Program
from jetsc.training.tuning import tune
from jetsc.version import __version__

# The normalisation that each protocol fits with.
NORMALISATION: dict[str, Normalisation] = {"archive": "global", "leak-free": "running"}
# The columns accuracy, earliness and harmonic_mean use this rule, as the literature does.
STANDARD_RULE = BestHarmonicMean()
# Every result is also scored under these rules, in columns such as NAME_accuracy.
EXTRA_RULES: dict[str, Rule] = {
    "balanced_rule": Balanced(),
    "ecdire": ECDIRE(),
}
TUNING_SEED = 0  # Fixed, so that a result does not depend on which other seeds were requested.

# For each seed, the result and the arrays to store with it.
JobOutput = list[tuple[Result, dict[str, np.ndarray]]]
Loader = Callable[[str], tuple[Dataset, Dataset]]


@dataclass(frozen=True)
class Recipe:
    """A model and how a sweep trains it.

    Together with the data, protocol, resample and seed, this determines a result.

    Attributes:
        model: The model's configuration.
        train_fraction: The fraction of each class's training series to train on.
        tune_budget: The number of configurations to try in tuning, or None for no tuning.
    """

    model: Model
    train_fraction: float = 1.0
    tune_budget: int | None = None

    @property
    def candidates(self) -> int:
        """How many configurations tuning tries; 0 if this model is not tuned."""
        return (self.tune_budget or 0) if self.model.tuning_grid() else 0

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The recipe as plain JSON, which is recorded in each result."""
        return {
            "model": describe(self.model),
            "train_fraction": float(self.train_fraction),
            "tune_budget": self.candidates or None,
        }

    @cached_property
    def source(self) -> Source:
        """Digests of the model's code and settings."""
        return identify(self.model)

    @property
    def description(self) -> list[Any]:
        """A JSON value that identifies the recipe, and is the same in every process.

        The source digest is preferred to the settings, whose text may contain memory addresses.
        """
        identity = self.source.digest or self.settings
        return [identity, float(self.train_fraction), self.candidates]

    @cached_property
    def key(self) -> str:
        """A digest of `description`; random if the code is unidentified, to prevent reuse."""
        return short_digest(self.description if self.source.digest else secrets.token_hex())


class DataSummary(NamedTuple):
    """The sizes and digest of a data set, so that jobs can be planned without holding its series.

    Attributes:
        train: The number of training series.
        test: The number of test series.
        channels: The number of channels.
        length: The length of the longest training series.
        classes: The number of classes in the training set.
        digest: A digest of the series and labels of both splits.
    """

    train: int
    test: int
    channels: int
    length: int
    classes: int = 2
    digest: str = ""


@dataclass(frozen=True, eq=False)
class Job:
    """Some seeds of one model on one split of a data set, which are trained together.

    Scheduling asks the model about its run time and compiled programs. Any exception from those
    queries is ignored, so that a faulty model fails only its own job, when it is fitted.

    Attributes:
        cell: The data set, model name and protocol.
        recipe: The model and how to train it.
        seeds: The seeds to fit.
        data: The sizes and digest of the data set.
        resample: The number of the split; 0 is the default split.
    """

    cell: Cell
    recipe: Recipe
    seeds: tuple[int, ...]
    data: DataSummary
    resample: int = 0

    @cached_property
    def estimated_seconds(self) -> float:
        """A rough estimate of the run time, from the data's sizes alone."""
        sizes = *self.data[:4], len(self.seeds) + self.recipe.candidates
        with contextlib.suppress(Exception):
            return self.recipe.model.guess_seconds(*sizes)
        return Model.guess_seconds(self.recipe.model, *sizes)

    @cached_property
    def programs(self) -> frozenset[int]:
        """Hashes of the programs that the job will compile; empty if unknown, as when tuning."""
        with contextlib.suppress(Exception):
            if not self.recipe.candidates:
                return frozenset(map(hash, self.recipe.model.programs(*self._sizes)))
        return frozenset()

    @cached_property
    def workload(self) -> Workload:
        """The stages of one seed's gradient training, each a list of (program, steps).

        It is empty if `programs` is, since training capacity is reserved by program.
        """
        with contextlib.suppress(Exception):
            if self.programs:
                return self.recipe.model.workload(*self._sizes)
        return []

    @property
    def lane_programs(self) -> set[Program]:
        """The training programs in `workload`, which run side by side with other jobs'."""
        return {program for stage in self.workload for program, _ in stage}

    def compile_ahead(self, devices: Sequence[jax.Device]) -> None:
        """Compile the job's programs for `devices`, so that it need not wait for them later."""
        with contextlib.suppress(Exception), jax.default_device(devices[0]):
            self.recipe.model.compile_ahead(*self._sizes, len(self.seeds), devices)

    @property
    def _sizes(self) -> tuple[Shape, int]:
        """The shape of the task and the number of training series that the fit will have."""
        shape = Shape(self.data.channels, self.data.length, self.data.classes)
        return shape, max(shape.classes, round(self.data.train * self.recipe.train_fraction))

    @property
    def name(self) -> str:
        """The job's name in progress messages."""
        return ", ".join(self.cell) + (f", resample {self.resample}" if self.resample else "")

    def entry(self, seed: int) -> Entry:
        """The identity under which one seed's result is stored."""
        key = short_digest([self.cell, self.recipe.key, self.data.digest, self.resample, seed])
        return Entry(*self.cell, seed, key, self.resample)


def summarise(train: Dataset, test: Dataset) -> DataSummary:
    """Measure and digest a data set.

    Args:
        train: The labelled training split.
        test: The labelled test split.
    """
    channels = train.x.shape[1] if train.x.ndim == 3 else 1
    content = short_digest([_data_digest(train), _data_digest(test)])
    classes = len(np.unique(np.asarray(train.y)))
    return DataSummary(len(train.x), len(test.x), channels, train.x.shape[-1], classes, content)


def _data_digest(data: Dataset) -> str:
    return digest(repr(np.asarray(data.y).tolist()), {"x": data.x})


def fit_once(
    model: Model, train: Dataset, out: Path, seed: int = 0, normalise: Normalisation = "global"
) -> Classifier:
    """Fit a classifier as a sweep does, or load it if the same fit has been saved before.

    A saved classifier is reused if its model, source code, data, seed and normalisation all match.

    Args:
        model: The model's configuration.
        train: The labelled training series.
        out: A sweep's output folder. Classifiers are saved in its subfolder `classifiers`.
        seed: The seed of the fit.
        normalise: The normalisation, as for `jetsc.fit`.

    Returns:
        The classifier, with the stopping rule `BestHarmonicMean`.
    """
    key = short_digest([Recipe(model).key, _data_digest(train), seed, normalise])
    path = out / "classifiers" / key
    with Store(out).lock(key):
        if not path.exists():
            options: dict[str, Any] = {"normalise": normalise, "rule": STANDARD_RULE}
            (clf,) = fit_seeds(model, train.x, train.y, [seed], progress=True, **options)
            path.parent.mkdir(exist_ok=True)
            clf.save(path)
    return load(path)


def run_job(
    job: Job, train: Dataset, test: Dataset, devices: Sequence[jax.Device], cores: SpareCores
) -> JobOutput:
    """Fit a job's seeds, and evaluate each on the test series.

    Args:
        job: The job to run.
        train: The data set's default training split, before any resampling.
        test: Its default test split.
        devices: The devices to train on. Work that needs only one uses the first.
        cores: The process pool in which to fit stopping rules.

    Returns:
        For each seed, its result and the arrays to store with it. The time of the fit is divided
        equally among the seeds.
    """
    if summarise(train, test) != job.data:
        raise ValueError("its files changed during the sweep")
    train, test = resample(train, test, job.resample)
    output = []
    with jax.default_device(devices[0]):
        started = time.perf_counter()
        with compile_clock() as fitting:
            classifiers = _fit(job, train, devices)
        fit_seconds = time.perf_counter() - started - fitting.seconds
        for seed, clf in zip(job.seeds, classifiers, strict=True):
            started = time.perf_counter()
            with compile_clock() as scoring:
                evaluation, measures, scores = _score(clf, test, cores)
            measures |= {
                "fit_s": fit_seconds / len(job.seeds),
                "compile_s": fitting.seconds / len(job.seeds) + scoring.seconds,
                "score_s": time.perf_counter() - started - scoring.seconds,
                # The fit's compilations go to the first seed, so the column's sum is the total.
                "compilations": scoring.count + fitting.count * (seed == job.seeds[0]),
            }
            result = _result(job, seed, test.synthetic, measures, evaluation, clf, devices)
            arrays = (getattr(evaluation, name) for name in Predictions._fields[1:])
            predictions = Predictions(np.array(list(map(str, clf.classes))), *arrays)
            output.append((result, predictions._asdict() | scores.packed()))
    return output


def _fit(job: Job, train: Dataset, devices: Sequence[jax.Device]) -> list[Classifier]:
    recipe, x, y = job.recipe, train.x, np.asarray(train.y)
    if recipe.train_fraction < 1:
        (seed,) = job.seeds  # Each seed draws a different subsample, so it is a job by itself.
        rows = cut_each_class(y, recipe.train_fraction, seed)
        x, y = x[rows], y[rows]
    model = recipe.model
    options: dict[str, Any] = {"normalise": NORMALISATION[job.cell.protocol], "devices": devices}
    if recipe.candidates:
        tunable = cast(GradientModel, model)  # Only such a model has candidates.
        model = tune(tunable, x, y, budget=recipe.candidates, seed=TUNING_SEED, **options).model
    return fit_seeds(model, x, y, job.seeds, rule=STANDARD_RULE, **options)


def _score(
    clf: Classifier, test: Dataset, cores: SpareCores
) -> tuple[Evaluation, dict[str, float], Scores]:
    """Return the evaluation under the classifier's rule, all measures, and the probabilities."""
    expected, policies = cores.call(_fit_standard_rules, clf.policy, clf.held_out)
    output_times = clf.network.output_times
    times = kept_times(output_times, len(test.x), len(clf.classes))
    (evaluation, *others), test_scores = evaluate_and_score(
        clf, test.x, test.y, [None, *policies], times
    )
    standard = ("full_error", "prefix_auc", "threshold_auc", *RULE_MEASURES)
    measures = {name: getattr(evaluation, name) for name in standard}
    measures["expected_accuracy"] = expected.accuracy
    measures["expected_earliness"] = expected.earliness
    for alpha, other in zip(COST_ALPHAS, others, strict=False):
        measures[f"cost_{alpha}"] = other.cost(alpha)
    for rule, other in zip(EXTRA_RULES, others[len(COST_ALPHAS) :], strict=True):
        measures |= {f"{rule}_{name}": getattr(other, name) for name in RULE_MEASURES}
    as_floats = {name: float(value) for name, value in measures.items()}
    return evaluation, as_floats, Scores(clf.held_out, test_scores, len(times) < len(output_times))


def _fit_standard_rules(policy: Policy, held: HeldOut) -> tuple[Expectation, list[Policy]]:
    """Estimate how `policy` will do, and fit the other rules that every result is scored under."""
    rules = [*(MinCost(alpha=alpha) for alpha in COST_ALPHAS), *EXTRA_RULES.values()]
    return expected_outcome(policy, held), [fit_policy(rule, held) for rule in rules]


def _result(
    job: Job,
    seed: int,
    synthetic: bool,
    measures: dict[str, float],
    evaluation: Evaluation,
    clf: Classifier,
    devices: Sequence[jax.Device],
) -> Result:
    return Result(
        *job.cell,
        seed=seed,
        synthetic=synthetic,
        measures=measures,
        prefix_curve=evaluation.prefix_curve,
        threshold_curve=evaluation.threshold_curve,
        settings=job.recipe.settings,
        fitted_model=describe(clf.model),
        rule=clf.policy.describe(),
        data=job.data.digest,
        devices=[
            f"{device.device_kind}:{device.id}" for device in sorted(devices, key=lambda d: d.id)
        ],
        version=__version__,
        resample=job.resample,
        source=job.recipe.source.digest,
    )
