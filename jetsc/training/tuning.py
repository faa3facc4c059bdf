"""The paper's search: five-fold cross-validation on prefix AUC, with successive halving."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jetsc.models import EAConvNet
from jetsc.series.arrays import as_batch
from jetsc.series.splits import folds
from jetsc.training.descent import Run, search
from jetsc.training.preparation import check_seeds, prepare, progress_bar
from jetsc.training.replicas import Replicas
from jetsc.training.scaling import Normalisation

GRID: dict[str, tuple[Any, ...]] = {
    "rho": (0.25, 0.5, 1.0, 2.0),
    "pool": (2, 3, 5),
    "dropout": (0.4, 0.5, 0.6),
    "weight_decay": (0.0, 1e-6, 1e-5, 1e-4),
}
_DIRECT_DECAYS = (0.0, 0.005, 0.05, 0.5)  # Adam decays weights directly, on another scale.
_RUNGS = (1 / 3, 2 / 3, 1)  # Shares of training after which all but the best third are dropped.


class Tuning(NamedTuple):
    """The best settings, to pass to `fit`, and a row for each candidate, best first."""

    model: EAConvNet
    table: list[dict[str, Any]]


def tune(
    model: EAConvNet,
    x: Any,
    y: Any,
    *,
    budget: int = 12,
    seed: int = 0,
    normalise: Normalisation = "global",
    progress: bool = False,
    devices: Sequence[Any] | None = None,
) -> Tuning:
    """Compare `budget` candidates: `model` itself, and random points of the paper's grid.

    Candidates with the same pooling share one compilation, and their folds shard over `devices`.
    A model with `rho=None` stays untruncated. `table` gives each candidate's settings, its mean
    `prefix_auc` over the folds, and the share of training it was `trained` for.
    """
    if not isinstance(model, EAConvNet):
        raise ValueError(f"only an EAConvNet can be tuned, not {type(model).__name__}")
    if budget < 1:
        raise ValueError(f"budget is the number of candidates, at least 1, not {budget}")
    (seed,), devices = check_seeds([seed]), devices or jax.local_devices()
    data, shape, _, _ = prepare(as_batch(x), y, normalise)
    splits = [split for split in folds(data.codes, seed) if len(split.held_out)]
    if not splits:
        raise ValueError("tuning needs a class with at least two series, to hold one out")
    alive = {
        candidate: [
            Run(candidate.candidates(shape, data.codes)[0], shape, data, s, seed) for s in splits
        ]
        for candidate in _draw_candidates(model, budget, seed)
    }
    rows: dict[EAConvNet, dict[str, Any]] = {}
    with progress_bar("Tuning", progress) as advance, jax.default_device(devices[0]):
        for rung in _RUNGS:
            runs = list(itertools.chain(*alive.values()))
            for program in dict.fromkeys(run.program for run in runs):
                alike = [run for run in runs if run.program == program]
                _train_to(rung, alike, Replicas(program, data, len(alike), devices))
                advance(len(alike) / len(runs) / len(_RUNGS))
            for candidate, own in alive.items():
                settings = {name: getattr(candidate, name) for name in GRID}
                score = float(np.mean([run.best_score for run in own]))
                rows[candidate] = {**settings, "prefix_auc": score, "trained": rung}
            ranked = sorted(alive, key=lambda candidate: -rows[candidate]["prefix_auc"])
            alive = {candidate: alive[candidate] for candidate in ranked[: -(-len(ranked) // 3)]}
    table = sorted(rows.values(), key=lambda row: (-row["trained"], -row["prefix_auc"]))
    return Tuning(ranked[0], table)


def _draw_candidates(model: EAConvNet, budget: int, seed: int) -> list[EAConvNet]:
    grid = dict(GRID)
    if model.rho is None:
        grid["rho"] = (None,)
    if model.optimiser == "adam":
        grid["weight_decay"] = _DIRECT_DECAYS
    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    drawn = (
        replace(model, **points[i]) for i in np.random.default_rng(seed).permutation(len(points))
    )
    return list(dict.fromkeys([model, *drawn]))[:budget]


def _train_to(share: float, runs: list[Run], replicas: Replicas) -> None:
    while behind := [r for r in runs if not r.stopped and r.steps < share * r.most_steps]:
        search(replicas, behind, lambda _: None)
