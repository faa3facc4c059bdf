"""The values that the template of a classifier's report shows."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jetsc.classifier import Classifier
from jetsc.evaluation import Evaluation, evaluate_rules
from jetsc.reporting import findings
from jetsc.reporting.channels import channel_effects
from jetsc.series.arrays import as_batch
from jetsc.series.groups import group_names
from jetsc.series.labels import Labels
from jetsc.stopping import Alarm, FixedTime, Rule, Threshold

_FIXED_TIMES = (0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1)
_THRESHOLDS = (0, 0.1, 0.2, 0.35, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.995, 0.999)
_ALARM_BUDGETS = (0.01, 0.02, 0.05, 0.1, 0.2)
_MAX_MISTAKES = 10


def classifier_context(
    clf: Classifier, x: ArrayLike, y: Labels, groups: ArrayLike | None
) -> tuple[Evaluation, dict[str, Any]]:
    """Evaluate a classifier. Returns the evaluation, and the variables for `classifier.html`."""
    batch = as_batch(x, clf.shape.channels)
    names = group_names(groups, len(batch))
    result, comparisons = _evaluate(clf, batch, y)
    group_ids = np.arange(len(batch)) if names is None else names
    effects, swapped = channel_effects(clf, batch, result)
    classes, reading = findings.class_rows(result, group_ids), clf.reading or {}
    return result, {
        "clf": clf,
        "accuracy": findings.Proportion.of(result.decision_codes == result.true_codes, group_ids),
        "classes": classes,
        "may_be_guessing": findings.may_be_guessing(classes),
        "mistakes": findings.commonest_mistakes(result, _MAX_MISTAKES),
        "reliability": findings.reliability(result, group_ids),
        "reasons": findings.reason_counts(result),
        "caveats": findings.caveats(clf, batch, names, result),
        "effects": effects,
        "swapped": swapped,
        "groups": None if names is None else len(set(names)),
        "step": _sampling_interval(reading),
        "label_columns": reading.get("label") or [],
        "model": type(clf.model).__name__,
        **comparisons,
    }


def _evaluate(clf: Classifier, batch: np.ndarray, y: Labels) -> tuple[Evaluation, dict[str, Any]]:
    """Evaluate the default rule, and families of simple rules to compare it with, in one pass."""
    alarm_class = (clf.policy.rule or clf.policy).watched_class(clf.classes)
    budgets = () if alarm_class is None else _ALARM_BUDGETS
    families: dict[str, list[Rule]] = {
        "by_time": [FixedTime(fraction=fraction) for fraction in _FIXED_TIMES],
        "by_threshold": [Threshold(value) for value in _THRESHOLDS],
        "by_budget": [Alarm(clf.classes.tolist()[alarm_class or 0], budget) for budget in budgets],
    }
    rules = [rule for family in families.values() for rule in family]
    result, *others = evaluate_rules(clf, batch, y, [None, *rules])
    results = iter(others)
    comparisons = {name: [next(results) for _ in family] for name, family in families.items()}
    return result, {**comparisons, "alarm_class": alarm_class}


def _sampling_interval(reading: dict[str, Any]) -> str | None:
    """The time between samples, if the training files gave it with a unit."""
    step = reading.get("step") if reading.get("every") in (None, "none") else reading["every"]
    return step if step and step[-1].isalpha() else None
