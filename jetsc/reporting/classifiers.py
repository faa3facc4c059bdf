"""What a report says of a classifier."""

from typing import Any

import numpy as np

from jetsc.classifier import Classifier
from jetsc.evaluation import Evaluation, evaluate_rules
from jetsc.reporting import findings
from jetsc.reporting.channels import channel_effects
from jetsc.series.arrays import as_batch
from jetsc.series.groups import group_names
from jetsc.stopping import Alarm, FixedTime, Rule, Threshold

_FIXED_TIMES = (0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1)
_THRESHOLDS = (0, 0.1, 0.2, 0.35, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.995, 0.999)
_ALARM_BUDGETS = (0.01, 0.02, 0.05, 0.1, 0.2)
_MOST_MIX_UPS = 10


def classifier_facts(
    clf: Classifier, x: Any, y: Any, groups: Any
) -> tuple[Evaluation, dict[str, Any]]:
    """The evaluation, and what its page shows."""
    batch = as_batch(x, clf.shape.channels)
    names = group_names(groups, len(batch))
    result, rivals = _evaluate(clf, batch, y)
    units = np.arange(len(batch)) if names is None else names
    effects, swapped = channel_effects(clf, batch, result)
    classes, reading = findings.class_rows(result, units), clf.reading or {}
    return result, {
        "clf": clf,
        "accuracy": findings.Share.of(result.decision_codes == result.true_codes, units),
        "classes": classes,
        "may_be_guessing": findings.may_be_guessing(classes),
        "mix_ups": findings.mix_ups(result, _MOST_MIX_UPS),
        "reliability": findings.reliability(result, units),
        "reasons": findings.reason_counts(result),
        "caveats": findings.caveats(clf, batch, names, result),
        "effects": effects,
        "swapped": swapped,
        "groups": None if names is None else len(set(names)),
        "step": _step(reading),
        "label_columns": reading.get("label") or [],
        "model": type(clf.model).__name__,
        **rivals,
    }


def _evaluate(clf: Classifier, batch: np.ndarray, y: Any) -> tuple[Evaluation, dict[str, Any]]:
    """The classifier's own rule, and the rules that it is shown beside, from one scoring pass."""
    watched = (clf.policy.rule or clf.policy).watched_class(clf.classes)
    budgets = () if watched is None else _ALARM_BUDGETS
    families: dict[str, list[Rule]] = {
        "by_time": [FixedTime(fraction=share) for share in _FIXED_TIMES],
        "by_threshold": [Threshold(value) for value in _THRESHOLDS],
        "by_budget": [Alarm(clf.classes.tolist()[watched or 0], budget) for budget in budgets],
    }
    rules = [rule for family in families.values() for rule in family]
    result, *others = evaluate_rules(clf, batch, y, [None, *rules])
    results = iter(others)
    rivals = {name: [next(results) for _ in family] for name, family in families.items()}
    return result, {**rivals, "watched": watched}


def _step(reading: dict[str, Any]) -> str | None:
    """The time between samples, if the training files gave it with a unit."""
    step = reading.get("step") if reading.get("every") in (None, "none") else reading["every"]
    return step if step and step[-1].isalpha() else None
