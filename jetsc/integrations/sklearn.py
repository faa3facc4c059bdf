"""An adapter that makes any jetsc model a scikit-learn classifier, and early scorers for it."""

from dataclasses import fields, replace
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Shaped
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from jetsc.classifier import Decisions
from jetsc.evaluation import evaluate
from jetsc.integrations.settings import as_distributions, fit_estimator, resolve_model
from jetsc.series.arrays import TimeLast, time_last
from jetsc.series.labels import Labels
from jetsc.stopping import DEFAULT_RULE, Rule
from jetsc.training.model import Model
from jetsc.training.scaling import Normalisation

_ARRAY_CHECKS = {"allow_nd": True, "ensure_all_finite": "allow-nan", "dtype": np.float64}


class EarlyClassifier(ClassifierMixin, BaseEstimator):
    """Any jetsc model as a scikit-learn classifier.

    As in `jetsc.Classifier`, `predict` reads whole series and `decide` stops early. To score early
    decisions in a search, pass `scoring=harmonic_mean_scorer`.

    Args:
        model: A model such as `jetsc.SINN()`, or a name in `jetsc.MODELS`. None uses the default
            model.
        rule: The stopping rule. None uses `jetsc.Balanced()`.
        normalise: "global", "running" or None, as in `jetsc.fit`.
        random_state: An integer is the `seed` of `jetsc.fit`. With None or a `RandomState`, the
            seed is drawn at random.

    Attributes:
        classifier_: The fitted `jetsc.Classifier`, for streams, plots and saving.
        classes_: (classes,) the labels, in the order of the columns of `predict_proba`.
    """

    def __init__(
        self,
        model: Model | str | None = None,
        rule: Rule | None = None,
        normalise: Normalisation | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.model = model
        self.rule = rule
        self.normalise = normalise
        self.random_state = random_state

    def fit(self, X: Any, y: Labels, groups: ArrayLike | None = None) -> Self:
        """Train the model, and return this estimator.

        Args:
            X: (cases, time), (cases, channels, time), or a list of arrays of any lengths.
            y: (cases,) labels.
            groups: (cases,) the subject or machine of each series, as in `jetsc.fit`.
        """
        if _is_list_of_series(X):
            y = column_or_1d(y, warn=True)
            for name in ("n_features_in_", "feature_names_in_"):
                self.__dict__.pop(name, None)
        else:
            is_time_last = isinstance(X, TimeLast)  # Validation drops this marker.
            X, y = validate_data(self, X, y, ensure_min_samples=2, **_ARRAY_CHECKS)
            X = X[:, None] if X.ndim == 2 else X  # A table of one column has one sample a series.
            X = time_last(X) if is_time_last else X
        check_classification_targets(y)
        self.classifier_ = fit_estimator(self, X, y, groups)
        self.classes_ = self.classifier_.classes
        return self

    def predict(self, X: ArrayLike) -> Shaped[np.ndarray, " cases"]:
        """Give the most probable label (cases,) of each whole series in `X`."""
        series = self._checked(X)
        return self.classifier_.predict(series)

    def predict_proba(self, X: ArrayLike) -> Float[np.ndarray, "cases classes"]:
        """Give the class probabilities (cases, classes) of each whole series in `X`."""
        series = self._checked(X)
        return as_distributions(self.classifier_.predict_proba(series))

    def decide(self, X: ArrayLike) -> Decisions:
        """Classify each series in `X` as early as the rule allows."""
        series = self._checked(X)
        return self.classifier_.decide(series)

    def set_params(self, **params: Any) -> Self:
        """Set parameters, including those of the model and the rule, such as `model__features`."""
        nested: dict[str, dict[str, Any]] = {"model": {}, "rule": {}}
        for key in list(params):
            prefix, _, setting = key.partition("__")
            if prefix in nested and setting:
                nested[prefix][setting] = params.pop(key)
        super().set_params(**params)
        if nested["model"]:
            self.model = _with_settings(resolve_model(self.model), nested["model"])
        if nested["rule"]:
            self.rule = _with_settings(self.rule or DEFAULT_RULE, nested["rule"])
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.three_d_array = True
        return tags

    def _checked(self, X: ArrayLike) -> ArrayLike:
        check_is_fitted(self, "classifier_")
        return X if _is_list_of_series(X) else validate_data(self, X, reset=False, **_ARRAY_CHECKS)


def early_scores(
    estimator: EarlyClassifier | Pipeline, X: ArrayLike, y: Labels
) -> dict[str, float]:
    """Give the measures of `jetsc.evaluate`, as the `scoring` of `cross_validate` or a search.

    A search maximises its score, so do not `refit` on `earliness` or `full_error`, for which lower
    is better.

    Args:
        estimator: A fitted `EarlyClassifier`, or a pipeline that ends in one.
        X: (cases, time), (cases, channels, time), or a list of arrays of any lengths.
        y: (cases,) the true labels.

    Returns:
        `accuracy`, `earliness`, `harmonic_mean`, `prefix_auc`, `full_error` and
            `balanced_accuracy`, by name.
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


def harmonic_mean_scorer(estimator: EarlyClassifier | Pipeline, X: ArrayLike, y: Labels) -> float:
    """Give the harmonic mean of early accuracy and `1 - earliness`, as a `scoring` function.

    Args:
        estimator: A fitted `EarlyClassifier`, or a pipeline that ends in one.
        X: (cases, time), (cases, channels, time), or a list of arrays of any lengths.
        y: (cases,) the true labels.
    """
    return early_scores(estimator, X, y)["harmonic_mean"]


def _is_list_of_series(X: Any) -> bool:
    """Whether `X` is a list of series. Equally long lists of plain numbers count as a table."""
    if isinstance(X, list | tuple) or (getattr(X, "dtype", None) == "O" and np.ndim(X) == 1):
        lengths = {np.shape(one)[-1:] for one in X}
        return len(lengths) > 1 or any(isinstance(one, np.ndarray) for one in X)
    return False


def _with_settings(settings: Any, changes: dict[str, Any]) -> Any:
    known = [field.name for field in fields(settings)]
    for name in changes:
        if name not in known:
            raise ValueError(f"{type(settings).__name__} has no setting {name!r}: it has {known}")
    return replace(settings, **changes)
