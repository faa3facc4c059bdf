"""Fitting any model, for any number of seeds."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any

import jax

from jetsc.models import CausalRocket, Ensemble
from jetsc.models.base import Examples, GradientModel, Model, Shape
from jetsc.training.descent import Progress, fit_by_descent
from jetsc.training.ensemble import combine
from jetsc.training.rocket import fit_rocket
from jetsc.training.scoring import Trained


def train(
    model: Model,
    shape: Shape,
    data: Examples,
    seeds: Sequence[int],
    devices: Sequence[Any],
    progress: Progress,
) -> list[Trained]:
    """One fitted network for each seed."""
    if isinstance(model, GradientModel):
        return fit_by_descent(model, shape, data, seeds, devices, progress)
    if isinstance(model, Ensemble):
        share = 1 / len(model.members)
        members = [
            train(member, shape, data, seeds, devices, lambda done: progress(share * done))
            for member in model.members
        ]
        return [combine(for_seed) for for_seed in zip(*members, strict=True)]
    assert isinstance(model, CausalRocket)

    def fit_one(number: int) -> Trained:
        with jax.default_device(devices[number % len(devices)]):
            return fit_rocket(
                model, shape, data, seeds[number], lambda done: progress(done / len(seeds))
            )

    if len(seeds) == 1 or len(devices) == 1:
        return [fit_one(number) for number in range(len(seeds))]
    with ThreadPoolExecutor(len(devices)) as pool:
        fits = [pool.submit(copy_context().run, fit_one, n) for n in range(len(seeds))]
        return [fit.result() for fit in fits]
