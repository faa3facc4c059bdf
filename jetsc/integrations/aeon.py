"""An adapter that makes any jetsc model an aeon early classifier."""

from typing import Any, ClassVar, Self

import numpy as np
from aeon.classification.early_classification import BaseEarlyClassifier
from numpy.typing import ArrayLike

from jetsc.classifier import Decisions
from jetsc.evaluation import evaluate
from jetsc.integrations.settings import as_distributions, fit_estimator
from jetsc.models import CausalRocket
from jetsc.pipeline import decide_on_host
from jetsc.series.arrays import as_batch
from jetsc.stopping import Rule, decide_chunk
from jetsc.training.model import Model
from jetsc.training.scaling import Normalisation


class AeonEarlyClassifier(BaseEarlyClassifier):
    """Any jetsc model behind aeon's early classification interface.

    `predict` takes prefixes of any length and returns labels, each with a flag. The flag is set
    once the rule has stopped, or the prefix has reached the longest training length, and the label
    is then the one given at that moment. Until then, the label is the best guess so far.

    A decision depends on its prefix alone, so `update_predict` equals `predict`, cases may come
    in any order, and `state_info` stays empty. `decide` gives the times of the decisions.

    Args:
        model: A model such as `jetsc.SINN()`, or a name in `jetsc.MODELS`. None uses the default
            model.
        rule: The stopping rule. None uses `jetsc.Balanced()`.
        normalise: "global", "running" or None, as in `jetsc.fit`.
        random_state: An integer is the `seed` of `jetsc.fit`. With None or a `RandomState`, the
            seed is drawn at random.

    Attributes:
        classifier_: The fitted `jetsc.Classifier`, for streams, plots and saving.
    """

    _tags: ClassVar[dict[str, Any]] = {
        "capability:multivariate": True,
        "capability:unequal_length": True,
        "capability:missing_values": True,
        "X_inner_type": ["numpy3D", "np-list"],
    }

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
        super().__init__()

    def decide(self, X: ArrayLike) -> Decisions:
        """Classify each whole series as early as the rule allows.

        Args:
            X: (cases, channels, time), or any other collection of series that aeon accepts.

        Returns:
            The label, the time and the confidence of each decision, as arrays (cases,).
        """
        self._check_is_fitted()
        return self.classifier_.decide(self._preprocess_collection(X))

    def _fit(self, X: Any, y: np.ndarray) -> Self:
        self.classifier_ = fit_estimator(self, X, y)
        # `network` is cached on first use, and aeon forbids a prediction to change the estimator.
        _ = self.classifier_.network
        self.state_info = np.empty((0, 0))
        return self

    def _predict(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        clf = self.classifier_
        stop = decide_on_host(clf.pipeline, clf.policy, as_batch(X, clf.shape.channels))
        return self.classes_[stop.answer], self._are_decided(X, stop.forced)

    def _predict_proba(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        clf, parts = self.classifier_, []
        for chunk in clf.score_chunks(X):
            stop = decide_chunk(clf.policy, chunk, clf.horizon)
            at = np.arange(len(stop.time)), np.maximum(stop.time, 1) - 1
            parts.append((chunk.proba[at], stop.forced))
        proba, forced = map(np.concatenate, zip(*parts, strict=True))
        return as_distributions(proba), self._are_decided(X, forced)

    _update_predict = _predict
    _update_predict_proba = _predict_proba

    def _score(self, X: Any, y: np.ndarray) -> tuple[float, float, float]:
        result = evaluate(self.classifier_, X, y)
        return result.harmonic_mean, result.accuracy, result.earliness

    def _are_decided(self, X: Any, forced: np.ndarray) -> np.ndarray:
        """Whether each decision is final. A prefix shorter than the horizon may still continue."""
        return ~forced | (np.array([one.shape[-1] for one in X]) >= self.classifier_.horizon)

    @classmethod
    def _get_test_params(cls, parameter_set: str = "default") -> dict[str, Any]:
        """The small model that aeon's estimator checks fit."""
        return {"model": CausalRocket(features=1000)}
