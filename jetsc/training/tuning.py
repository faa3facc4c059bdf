"""The paper's search: five-fold cross-validation on prefix AUC, with successive halving."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jetsc.series.arrays import as_batch
from jetsc.series.splits import folds
from jetsc.training.descent import GradientModel, Run, search
from jetsc.training.lanes import Lanes
from jetsc.training.preparation import check_model, check_seeds, prepare, progress_bar
from jetsc.training.scaling import Normalisation
from jetsc.training.scoring import prefix_auc

_RUNGS = (1 / 3, 2 / 3, 1)  # Shares of training after which all but the best third are dropped.


class Tuning(NamedTuple):
    """The best settings, to pass to `fit`, and a row for each candidate, best first."""

    model: GradientModel
    table: list[dict[str, Any]]


def tune(
    model: Any,
    x: Any,
    y: Any,
    *,
    budget: int = 12,
    seed: int = 0,
    groups: Any = None,
    normalise: Normalisation | None = None,
    progress: bool = False,
    devices: Sequence[Any] | None = None,
) -> Tuning:
    """Compare `budget` candidates: `model` itself, and random points of its `tuning_grid`.

    Candidates with the same network share one compilation, and the lanes on `devices`.
    `table` gives each candidate's settings, its mean `prefix_auc` over the folds, and the share of
    training it was `trained` for.
    """
    check_model(model)
    if not model.tuning_grid():
        raise ValueError(f"{type(model).__name__} has no settings to tune; an EAConvNet has")
    if budget < 1:
        raise ValueError(f"budget is the number of candidates, at least 1, not {budget}")
    (seed,), devices = check_seeds([seed]), devices or jax.local_devices()
    data, shape, *_ = prepare(as_batch(x), y, normalise, groups)
    splits = [split for split in folds(data.codes, seed, groups=data.groups) if len(split.held_out)]
    if not splits:
        raise ValueError("tuning needs a class with at least two series or groups, to hold one out")
    alive = {
        candidate: [
            Run(candidate.candidates(shape, data.codes)[0], shape, data, s, seed) for s in splits
        ]
        for candidate in _draw_candidates(model, budget, seed)
    }
    lanes = Lanes.on(devices)
    rows: dict[GradientModel, dict[str, Any]] = {}
    with progress_bar("Tuning", progress) as advance, jax.default_device(devices[0]):
        for rung in _RUNGS:
            search(lanes, list(itertools.chain(*alive.values())), rung)
            advance(1 / len(_RUNGS))
            for candidate, own in alive.items():
                settings = {name: getattr(candidate, name) for name in model.tuning_grid()}
                score = float(np.mean([prefix_auc(run.best.held_out) for run in own]))
                rows[candidate] = {**settings, "prefix_auc": score, "trained": rung}
            ranked = sorted(alive, key=lambda candidate: -rows[candidate]["prefix_auc"])
            alive = {candidate: alive[candidate] for candidate in ranked[: -(-len(ranked) // 3)]}
    table = sorted(rows.values(), key=lambda row: (-row["trained"], -row["prefix_auc"]))
    return Tuning(ranked[0], table)


def _draw_candidates(model: GradientModel, budget: int, seed: int) -> list[GradientModel]:
    grid = model.tuning_grid()
    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    drawn = (
        replace(model, **points[i]) for i in np.random.default_rng(seed).permutation(len(points))
    )
    return list(dict.fromkeys([model, *drawn]))[:budget]
