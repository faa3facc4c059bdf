"""A scikit-learn classifier, and a scorer of its early decisions."""

from dataclasses import fields, replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from jetsc.classifier import Decisions
from jetsc.evaluation import evaluate
from jetsc.integrations.settings import as_distributions, fit_estimator, resolve_model
from jetsc.series.arrays import TimeLast, time_last
from jetsc.stopping import DEFAULT_RULE, Rule
from jetsc.training.model import Model
from jetsc.training.scaling import Normalisation

_ARRAY_CHECKS = {"allow_nd": True, "ensure_all_finite": "allow-nan", "dtype": np.float64}


class EarlyClassifier(ClassifierMixin, BaseEstimator):
    """Any jetsc model as a scikit-learn classifier.

    `X` is (cases, time), (cases, channels, time) or a list of arrays of any lengths. As in
    `jetsc.Classifier`, `predict` uses all that was observed and `decide` stops early. To score
    early decisions in a search, pass `scoring=harmonic_mean_scorer`.

    Args:
        model: Such as `jetsc.SINN()`, or a name in `jetsc.MODELS`; None is the default model.
        rule: The stopping rule; None is `jetsc.Balanced()`.
        normalise: "global", "running" or None, as in `jetsc.fit`.
        random_state: A whole number is the `seed` of `jetsc.fit`.

    Attributes:
        classifier_: The fitted `jetsc.Classifier`, for streams, plots and saving.
    """

    def __init__(
        self,
        model: Model | str | None = None,
        rule: Rule | None = None,
        normalise: Normalisation | None = None,
        random_state: Any = 0,
    ) -> None:
        self.model = model
        self.rule = rule
        self.normalise = normalise
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Train on series `X` with labels `y` and, as in `jetsc.fit`, `groups`, both (cases,)."""
        if _is_list_of_series(X):
            y = column_or_1d(y, warn=True)
            for name in ("n_features_in_", "feature_names_in_"):
                self.__dict__.pop(name, None)
        else:
            vouched = isinstance(X, TimeLast)  # which validation forgets
            X, y = validate_data(self, X, y, ensure_min_samples=2, **_ARRAY_CHECKS)
            X = X[:, None] if X.ndim == 2 else X  # A table of one column has one sample a series.
            X = time_last(X) if vouched else X
        check_classification_targets(y)
        self.classifier_ = fit_estimator(self, X, y, groups)
        self.classes_ = self.classifier_.classes
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest labels (cases,), from all that was observed."""
        series = self._checked(X)
        return self.classifier_.predict(series)

    def predict_proba(self, X: Any) -> np.ndarray:
        """(cases, classes), from all that was observed."""
        series = self._checked(X)
        return as_distributions(self.classifier_.predict_proba(series))

    def decide(self, X: Any) -> Decisions:
        """Stop each series as early as the rule allows."""
        series = self._checked(X)
        return self.classifier_.decide(series)

    def set_params(self, **params: Any) -> Self:
        """Also takes the model's and the rule's settings, such as `model__features`."""
        nested: dict[str, dict[str, Any]] = {"model": {}, "rule": {}}
        for key in list(params):
            owner, _, setting = key.partition("__")
            if owner in nested and setting:
                nested[owner][setting] = params.pop(key)
        super().set_params(**params)
        if nested["model"]:
            self.model = _changed(resolve_model(self.model), nested["model"])
        if nested["rule"]:
            self.rule = _changed(self.rule or DEFAULT_RULE, nested["rule"])
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.three_d_array = True
        return tags

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self, "classifier_")
        return X if _is_list_of_series(X) else validate_data(self, X, reset=False, **_ARRAY_CHECKS)


def early_scores(estimator: EarlyClassifier | Pipeline, X: Any, y: Any) -> dict[str, float]:
    """The measures of `jetsc.evaluate`, as a `scoring` for `cross_validate` or a search.

    A search maximises, so `earliness` and `full_error` are for reading, not for `refit`.
    """
    while isinstance(estimator, Pipeline):
        X = estimator[:-1].transform(X) if len(estimator) > 1 else X
        estimator = estimator[-1]
    series = estimator._checked(X)
    result = evaluate(estimator.classifier_, series, y)
    names = (
        "accuracy",
        "earliness",
        "harmonic_mean",
        "prefix_auc",
        "full_error",
        "balanced_accuracy",
    )
    return {name: getattr(result, name) for name in names}


def harmonic_mean_scorer(estimator: EarlyClassifier | Pipeline, X: Any, y: Any) -> float:
    """The harmonic mean of early accuracy and 1 - earliness, as a `scoring`."""
    return early_scores(estimator, X, y)["harmonic_mean"]


def _is_list_of_series(X: Any) -> bool:
    """Whether `X` holds series of any lengths. Equal rows of plain numbers are a table."""
    if isinstance(X, list | tuple) or (getattr(X, "dtype", None) == "O" and np.ndim(X) == 1):
        lengths = {np.shape(one)[-1:] for one in X}
        return len(lengths) > 1 or any(isinstance(one, np.ndarray) for one in X)
    return False


def _changed(settings: Any, changes: dict[str, Any]) -> Any:
    known = [field.name for field in fields(settings)]
    for name in changes:
        if name not in known:
            raise ValueError(f"{type(settings).__name__} has no setting {name!r}: it has {known}")
    return replace(settings, **changes)
