"""What the scikit-learn and aeon adapters share: fitting from an estimator's parameters."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from jetsc.classifier import Classifier
from jetsc.fitting import fit
from jetsc.models import DEFAULT_MODEL, model_named
from jetsc.series.labels import Labels
from jetsc.training.model import Model


def resolve_model(model: Model | str | None) -> Model:
    """Look up a model that is given by name. None gives the default model."""
    model = DEFAULT_MODEL if model is None else model
    return model_named(model) if isinstance(model, str) else model


def fit_estimator(
    estimator: Any, x: ArrayLike, y: Labels, groups: ArrayLike | None = None
) -> Classifier:
    """Call `jetsc.fit` with the estimator's `model`, `rule`, `normalise` and `random_state`."""
    seed = estimator.random_state
    if not isinstance(seed, Integral):
        seed = check_random_state(seed).randint(2**31 - 1)
    model = resolve_model(estimator.model)
    return fit(
        model,
        x,
        y,
        seed=int(seed),
        groups=groups,
        normalise=estimator.normalise,
        rule=estimator.rule,
    )


def as_distributions(proba: np.ndarray) -> np.ndarray:
    """Renormalise probabilities in float64, as both libraries' metrics need rows that sum to 1."""
    proba = proba.astype(np.float64)
    return proba / proba.sum(axis=-1, keepdims=True)
