"""The unit of work: fit and score some seeds of one model on one split of a data set."""

import contextlib
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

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
from jetsc.training.network import Shape
from jetsc.training.scaling import Normalisation
from jetsc.training.schedule import Workload
from jetsc.training.tuning import tune
from jetsc.version import __version__

NORMALISATION: dict[str, Normalisation] = {"archive": "global", "leak-free": "running"}
STANDARD_RULE = BestHarmonicMean()  # of the unprefixed columns, which compare with the literature
# Every result is scored under these too, in columns such as NAME_accuracy.
EXTRA_RULES: dict[str, Rule] = {
    "balanced_rule": Balanced(),
    "ecdire": ECDIRE(),
}
TUNING_SEED = 0  # fixed, so that a result does not depend on which other seeds were asked for

Outcome = list[tuple[Result, dict[str, np.ndarray]]]  # For each seed, what `Store.save` takes.
Loader = Callable[[str], tuple[Dataset, Dataset]]


@dataclass(frozen=True)
class Recipe:
    """All that decides a result, besides the data, the protocol, the resample and the seed."""

    model: Model
    train_fraction: float = 1.0
    tune_budget: int | None = None

    @property
    def candidates(self) -> int:
        """How many configurations tuning tries; 0 if this model is not tuned."""
        return (self.tune_budget or 0) if self.model.tuning_grid() else 0

    @cached_property
    def settings(self) -> dict[str, Any]:
        return {
            "model": describe(self.model),
            "train_fraction": float(self.train_fraction),
            "tune_budget": self.candidates or None,
        }

    @cached_property
    def source(self) -> Source:
        return identify(self.model)

    @property
    def description(self) -> list[Any]:
        """The same in every process: the source covers the settings, which may hold addresses."""
        asked = self.source.digest or self.settings
        return [asked, float(self.train_fraction), self.candidates]

    @cached_property
    def key(self) -> str:
        """Code that cannot be identified gets a key that no other run will have."""
        return short_digest(self.description if self.source.digest else secrets.token_hex())


class DataSummary(NamedTuple):
    """What planning keeps of a data set, so that the series themselves can be dropped."""

    train: int
    test: int
    channels: int
    length: int
    classes: int = 2
    digest: str = ""


@dataclass(frozen=True, eq=False)
class Job:
    """Seeds that train together, as replicas."""

    cell: Cell
    recipe: Recipe
    seeds: tuple[int, ...]
    data: DataSummary
    resample: int = 0

    @cached_property
    def guess(self) -> float:
        """Roughly how many seconds it takes, from sizes alone."""
        sizes = *self.data[:4], len(self.seeds) + self.recipe.candidates
        with contextlib.suppress(Exception):  # The fit will report what is wrong.
            return self.recipe.model.guess_seconds(*sizes)
        return Model.guess_seconds(self.recipe.model, *sizes)

    @cached_property
    def programs(self) -> frozenset[int]:
        """Names of the programs that it compiles, as far as its model can tell before the fit."""
        with contextlib.suppress(Exception):
            if not self.recipe.candidates:
                return frozenset(map(hash, self.recipe.model.programs(*self._sizes)))
        return frozenset()

    @cached_property
    def workload(self) -> Workload:
        """What each seed will ask of the lanes. Tuning asks for its own as it goes."""
        with contextlib.suppress(Exception):
            if self.programs:  # Lanes are found by their programs.
                return self.recipe.model.workload(*self._sizes)
        return []

    @property
    def lane_programs(self) -> set[Any]:
        return {program for stage in self.workload for program, _ in stage}

    def compile_ahead(self, devices: Sequence[Any]) -> None:
        with contextlib.suppress(Exception), jax.default_device(devices[0]):
            self.recipe.model.compile_ahead(*self._sizes, len(self.seeds), devices)

    @property
    def _sizes(self) -> tuple[Shape, int]:
        shape = Shape(self.data.channels, self.data.length, self.data.classes)
        return shape, max(shape.classes, round(self.data.train * self.recipe.train_fraction))

    @property
    def name(self) -> str:
        return ", ".join(self.cell) + (f", resample {self.resample}" if self.resample else "")

    def entry(self, seed: int) -> Entry:
        key = short_digest([self.cell, self.recipe.key, self.data.digest, self.resample, seed])
        return Entry(*self.cell, seed, key, self.resample)


def summarise(train: Dataset, test: Dataset) -> DataSummary:
    channels = train.x.shape[1] if train.x.ndim == 3 else 1
    content = short_digest([_data_digest(train), _data_digest(test)])
    classes = len(np.unique(np.asarray(train.y)))
    return DataSummary(len(train.x), len(test.x), channels, train.x.shape[-1], classes, content)


def _data_digest(data: Dataset) -> str:
    return digest(repr(np.asarray(data.y).tolist()), {"x": data.x})


def fit_once(
    model: Model, train: Dataset, out: Path, seed: int = 0, normalise: Normalisation = "global"
) -> Classifier:
    """Fit as a sweep does, and keep the classifier in its folder `out` to reuse on its terms."""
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
    job: Job, train: Dataset, test: Dataset, devices: Sequence[Any], cores: SpareCores
) -> Outcome:
    """Fit the job's seeds on `devices` and score each. Seeds share the fitting time equally."""
    if summarise(train, test) != job.data:
        raise ValueError("its files changed during the sweep")
    train, test = resample(train, test, job.resample)
    outcome = []
    with jax.default_device(devices[0]):
        started = time.perf_counter()
        with compile_clock() as fitting:
            classifiers = _fit(job, train, devices)
        fit_seconds = time.perf_counter() - started - fitting.seconds
        for seed, clf in zip(job.seeds, classifiers, strict=True):
            started = time.perf_counter()
            with compile_clock() as scoring:
                scored, measures, scores = _score(clf, test, cores)
            measures |= {
                "fit_s": fit_seconds / len(job.seeds),
                "compile_s": fitting.seconds / len(job.seeds) + scoring.seconds,
                "score_s": time.perf_counter() - started - scoring.seconds,
                # The fit's are counted with the first seed, so that the column sums.
                "compilations": scoring.count + fitting.count * (seed == job.seeds[0]),
            }
            result = _result(job, seed, test.synthetic, measures, scored, clf, devices)
            answers = (getattr(scored, name) for name in Predictions._fields[1:])
            predictions = Predictions(np.array(list(map(str, clf.classes))), *answers)
            outcome.append((result, predictions._asdict() | scores.packed()))
    return outcome


def _fit(job: Job, train: Dataset, devices: Sequence[Any]) -> list[Classifier]:
    recipe, x, y = job.recipe, train.x, np.asarray(train.y)
    if recipe.train_fraction < 1:
        (seed,) = job.seeds  # each seed draws its own cut
        rows = cut_each_class(y, recipe.train_fraction, seed)
        x, y = x[rows], y[rows]
    model = recipe.model
    options: dict[str, Any] = {"normalise": NORMALISATION[job.cell.protocol], "devices": devices}
    if recipe.candidates:
        model = tune(model, x, y, budget=recipe.candidates, seed=TUNING_SEED, **options).model
    return fit_seeds(model, x, y, job.seeds, rule=STANDARD_RULE, **options)


def _score(
    clf: Classifier, test: Dataset, cores: SpareCores
) -> tuple[Evaluation, dict[str, float], Scores]:
    """The evaluation under the classifier's own rule, the measures under all, and the scores."""
    expected, policies = cores.call(_fit_standard_rules, clf.policy, clf.evidence)
    output_times = clf.network.output_times
    times = kept_times(output_times, len(test.x), len(clf.classes))
    (scored, *others), tested = evaluate_and_score(clf, test.x, test.y, [None, *policies], times)
    standard = ("full_error", "prefix_auc", "threshold_auc", *RULE_MEASURES)
    measures = {name: getattr(scored, name) for name in standard}
    measures["expected_accuracy"] = expected.accuracy
    measures["expected_earliness"] = expected.earliness
    for alpha, evaluation in zip(COST_ALPHAS, others, strict=False):
        measures[f"cost_{alpha}"] = evaluation.cost(alpha)
    for rule, evaluation in zip(EXTRA_RULES, others[len(COST_ALPHAS) :], strict=True):
        measures |= {f"{rule}_{name}": getattr(evaluation, name) for name in RULE_MEASURES}
    figures = {name: float(value) for name, value in measures.items()}
    return scored, figures, Scores(clf.held_out, tested, len(times) < len(output_times))


def _fit_standard_rules(own: Policy, held: HeldOut) -> tuple[Expectation, list[Policy]]:
    """What to expect of the classifier's `own` policy, and the others that every result has."""
    rules = [*(MinCost(alpha=alpha) for alpha in COST_ALPHAS), *EXTRA_RULES.values()]
    return expected_outcome(own, held), [fit_policy(rule, held) for rule in rules]


def _result(
    job: Job,
    seed: int,
    synthetic: bool,
    measures: dict[str, float],
    scored: Evaluation,
    clf: Classifier,
    devices: Sequence[Any],
) -> Result:
    return Result(
        *job.cell,
        seed=seed,
        synthetic=synthetic,
        measures=measures,
        prefix_curve=scored.prefix_curve,
        threshold_curve=scored.threshold_curve,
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
