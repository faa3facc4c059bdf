"""Small data, and classifiers that are fitted to it once and shared."""

import functools
import gc
from dataclasses import dataclass

import flax.linen as nn
import jax
import pytest

import jetsc
from jetsc.storage.digests import digest
from jetsc.storage.models import flatten_model
from jetsc.testing import toy_series

jax.config.update("jax_numpy_rank_promotion", "raise")


def pytest_collection_finish():
    gc.freeze()  # Otherwise every full collection walks all that the test modules imported.


@dataclass(frozen=True, kw_only=True)
class SmallLSTM(jetsc.Recurrent):
    """A model from outside jetsc."""

    def cell(self):
        return nn.OptimizedLSTMCell(8)


# The one list of models: a test that takes `name` runs for each.
SMALL = {
    "convnet": jetsc.EAConvNet(steps=60, pool=2, batch=16),
    "sinn": jetsc.SINN(steps=60, nodes=2, batch=16),
    "rocket": jetsc.CausalRocket(features=1500),
    "outside": SmallLSTM(steps=100, batch=16, learning_rate=0.03),
}
SMALL["ensemble"] = jetsc.Ensemble((SMALL["rocket"], SMALL["sinn"]))


@pytest.fixture(params=SMALL)
def name(request):
    return request.param


def make_toy(cases, seed, ragged=False):
    return toy_series(cases, seed, ragged)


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


def fingerprint(model):
    """A digest of all that a model holds."""
    return digest(*flatten_model(model))
