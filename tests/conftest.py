"""Small data, and classifiers that are fitted to it once and shared."""

import functools

import jax
import numpy as np
import pytest

import jetsc
from jetsc.series.arrays import Dataset

jax.config.update("jax_numpy_rank_promotion", "raise")

SMALL = {
    "convnet": jetsc.EAConvNet(steps=60, pool=2, batch=16),
    "sinn": jetsc.SINN(steps=60, nodes=2, batch=16),
    "rocket": jetsc.CausalRocket(features=1500),
}
SMALL["ensemble"] = jetsc.Ensemble((SMALL["rocket"], SMALL["sinn"]))
LENGTH = 40


def make_toy(cases, seed, ragged=False):
    """Three classes that part at the eighth sample; if ragged, two channels with gaps."""
    rng = np.random.default_rng(seed)
    codes = np.arange(cases) % 3
    time = np.arange(LENGTH)
    shapes = np.stack([np.ones(LENGTH), np.sin(time / 2), -np.ones(LENGTH)]) * (time >= 7)
    x = 2 * shapes[codes] + rng.normal(0, 0.4, (cases, LENGTH))
    if ragged:
        x = np.stack([x, 100 + 5 * rng.normal(size=x.shape)], axis=1)
        x[rng.random(x.shape) < 0.05] = np.nan
        for series in x[1:]:
            series[:, rng.integers(LENGTH // 2, LENGTH + 1) :] = np.nan
            series[:, rng.integers(LENGTH)] = np.nan
        x[0, :, -1] = 2, 100
    return Dataset(x, np.array(["rise", "wave", "fall"])[codes])


@functools.cache
def toy_split(ragged):
    return make_toy(45, 0, ragged), make_toy(30, 1, ragged)


@pytest.fixture(scope="session")
def toy():
    return toy_split(False)


@pytest.fixture(scope="session")
def ragged_toy():
    return toy_split(True)


@pytest.fixture(scope="session")
def small():
    return SMALL


@functools.cache
def _fitted(name, ragged, normalise):
    train, _ = toy_split(ragged)
    return jetsc.fit(SMALL[name], train.x, train.y, normalise=normalise)


@pytest.fixture(scope="session")
def fitted():
    return lambda name, ragged=False, normalise="global": _fitted(name, ragged, normalise)
