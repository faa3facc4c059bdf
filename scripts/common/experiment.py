"""Run an experiment's jobs in a results folder shared by all the scripts, so none runs twice."""

import argparse
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from filelock import Timeout

import jetsc
from jetsc.datasets import PAPER_SETS, select_datasets
from jetsc.models import Model
from jetsc.series import Dataset
from jetsc.sweep import Result, Store, fit_once, run_sweep
from jetsc.training import Normalisation

_LARGER = tuple(name for name in PAPER_SETS if name.startswith("NonInvasive"))
_GROUPS = {"smaller": tuple(name for name in PAPER_SETS if name not in _LARGER), "larger": _LARGER}


class Variant(NamedTuple):
    """A model, and how the sweep trains it."""

    model: Model
    train_fraction: float = 1.0
    tune_budget: int | None = None


class ModelPlan(NamedTuple):
    """The data sets and number of seeds on which an experiment runs one model."""

    label: str
    datasets: list[str]
    seeds: int


def presets(*names: str) -> dict[str, Variant]:
    return {name: Variant(jetsc.MODELS[name]) for name in names}


@dataclass
class Experiment:
    """One run of a script: its options, and the jobs that failed."""

    args: argparse.Namespace
    problems: list[str] = field(default_factory=list)

    def datasets(self, spec: str = "") -> list[str]:
        """The sets that `spec` names; by default, those of --datasets."""
        words = (spec or self.args.datasets).split(",")
        names = [name for word in words for name in _GROUPS.get(word.strip().lower(), [word])]
        return select_datasets(",".join(names), self.args.data_dir)

    def load(self, dataset: str) -> tuple[Dataset, Dataset]:
        return jetsc.load_ucr(dataset, self.args.data_dir)

    def plan(self, labels: Sequence[str]) -> list[ModelPlan]:
        """Each of `labels` on --datasets with --seeds, unless --only says otherwise."""
        plans = []
        for text in self.args.only or labels:
            label, _, rest = text.partition(":")
            spec, _, seeds = rest.partition(":")
            if label not in labels:
                raise ValueError(f"--only: no model {label!r} here; use {', '.join(labels)}")
            if seeds and not (seeds.isdecimal() and int(seeds)):
                raise ValueError(f"--only: {text!r} must end in a number of seeds, from 1")
            plans.append(ModelPlan(label, self.datasets(spec), int(seeds or self.args.seeds)))
        return plans

    def run(self, variants: Mapping[str, Variant]) -> list[Result]:
        """The results of the whole plan, each with its variant's label as its `model`."""
        plans = self.plan(list(variants))
        return [result for plan in plans for result in self.sweep(variants[plan.label], plan)]

    def sweep(
        self, variant: Variant, plan: ModelPlan, data_dir: Path | None = None
    ) -> list[Result]:
        """Run one model's plan, reusing stored results, and return them in the plan's order."""
        # A result's key includes its model's name, so equal settings must have one name.
        names = {model: name for name, model in jetsc.MODELS.items()}
        name = names.get(variant.model, "variant")
        variant = variant._replace(model=self.capped(variant.model))
        results = []
        print(f"{plan.label}:", file=sys.stderr)
        for datasets in self._claim(variant, plan.datasets):
            sweep = run_sweep(
                datasets,
                {name: variant.model},
                plan.seeds,
                self.args.store,
                data_dir or self.args.data_dir,
                train_fraction=variant.train_fraction,
                tune_budget=variant.tune_budget,
                progress=True,
            )
            results += [replace(result, model=plan.label) for result in sweep.results]
            self.problems += [f"{plan.label} on {p.dataset}: {p.reason}" for p in sweep.problems]
        return sorted(results, key=lambda result: plan.datasets.index(result.dataset))

    def sweep_derived(
        self, variant: Variant, plan: ModelPlan, sets: Mapping[str, tuple[Dataset, Dataset]]
    ) -> list[Result]:
        """`sweep` on `sets`, which are pairs of training and test series that a script has made."""
        with TemporaryDirectory() as folder:  # A result's key covers the data, not their path.
            for name, pair in sets.items():
                for split, data in zip(("TRAIN", "TEST"), pair, strict=True):
                    np.savez(Path(folder, f"{name}_{split}.npz"), x=data.x, y=np.asarray(data.y))
            return self.sweep(variant, plan._replace(datasets=list(sets)), Path(folder))

    def fit(
        self, model: Model, train: Dataset, seed: int = 0, normalise: Normalisation = "global"
    ) -> jetsc.Classifier:
        """A classifier kept in the store, for experiments that need more than a sweep's scores."""
        return fit_once(self.capped(model), train, self.args.store, seed, normalise)

    def capped(self, model: Model) -> Model:
        """`model` with its training steps limited to --steps, if that was given."""
        return model.with_most_steps(self.args.steps) if self.args.steps else model

    def _claim(self, variant: Variant, datasets: Sequence[str]) -> Iterator[list[str]]:
        """Yield `datasets` in batches, each locked while in use. Sets locked elsewhere go last."""
        store = Store(self.args.store)
        waiting = {name: store.lock([repr(variant), name]) for name in datasets}
        while waiting:
            with ExitStack() as locks:
                batch = []
                for name, lock in waiting.items():
                    with suppress(Timeout):
                        locks.enter_context(lock.acquire(blocking=False))
                        batch.append(name)
                if not batch:
                    batch = [next(iter(waiting))]
                    print(f"Waiting for another script to finish {batch[0]}.", file=sys.stderr)
                    locks.enter_context(waiting[batch[0]])
                yield batch
            waiting = {name: lock for name, lock in waiting.items() if name not in batch}
