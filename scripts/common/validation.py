"""Scoring on training series, so that a comparison may guide a choice of defaults."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from jetsc.series import Dataset, folds
from scripts.common.experiment import Experiment, Variant
from scripts.common.tables import over_seeds, with_change

COMPARED = ("prefix_auc", "full_error", "harmonic_mean")


def validation_split(train: Dataset, seed: int = 0) -> tuple[Dataset, Dataset]:
    """The series to train on, and a random third of each class to score."""
    y = np.asarray(train.y)
    kept, held = folds(np.unique(y, return_inverse=True)[1], seed, count=3)[0]
    if not len(held):
        raise ValueError(f"{train.name} cannot be split: no class has two training series")
    return Dataset(train.x[kept], y[kept]), Dataset(train.x[held], y[held])


def against_default(experiment: Experiment, models: Mapping[str, Variant]) -> pd.DataFrame:
    """Each model's scores on validation splits, and their changes from the one called default."""
    plans = experiment.plan(list(models))
    names = dict.fromkeys(name for plan in plans for name in plan.datasets)
    splits = {f"{name}-validation": validation_split(experiment.load(name)[0]) for name in names}
    results = []
    for plan in plans:
        sets = {f"{name}-validation": splits[f"{name}-validation"] for name in plan.datasets}
        results += experiment.sweep_derived(models[plan.label], plan, sets)
    table = with_change(over_seeds(results, COMPARED), COMPARED, model="default")
    return table.assign(series_scored=[len(splits[name][1].x) for name in table.dataset])
