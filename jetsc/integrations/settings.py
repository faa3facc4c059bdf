"""From an estimator's parameters to a fitted classifier, for both adapters."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from jetsc.classifier import Classifier
from jetsc.fitting import fit
from jetsc.models import DEFAULT_MODEL, model_named
from jetsc.training.model import Model


def resolve_model(model: Model | str | None) -> Model:
    """A model from its settings or its name; None is the default one."""
    model = DEFAULT_MODEL if model is None else model
    return model_named(model) if isinstance(model, str) else model


def fit_estimator(estimator: Any, x: Any, y: Any, groups: Any = None) -> Classifier:
    """Fit as the estimator's `model`, `rule`, `normalise` and `random_state` say."""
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
    """float64 rows that sum to one at that precision, as both libraries' measures require."""
    proba = proba.astype(np.float64)
    return proba / proba.sum(axis=-1, keepdims=True)
