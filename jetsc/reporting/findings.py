"""What a report says of one evaluation, as numbers."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv

from jetsc.classifier import Classifier
from jetsc.results import Measures
from jetsc.series.arrays import as_batch
from jetsc.series.fingerprints import fingerprints, name_fingerprints
from jetsc.series.groups import effective_cases

_TAIL = 0.05  # At each end of a 90% interval.
_CONFIDENCE_BINS = 10


class Share(NamedTuple):
    """`hits` of `cases`, with a 90% interval for the share among more series like them."""

    hits: int
    cases: int
    low: float
    high: float

    @classmethod
    def of(cls, flags: np.ndarray, groups: np.ndarray) -> "Share":
        """Clopper and Pearson's interval for `flags` (N,), on as many cases as are independent."""
        hits, worth = int(flags.sum()), effective_cases(flags.astype(float), groups)
        wins = worth * hits / max(len(flags), 1)
        low = betaincinv(wins, worth - wins + 1, _TAIL) if hits else 0
        high = betaincinv(wins + 1, worth - wins, 1 - _TAIL) if hits < len(flags) else 1
        return cls(hits, len(flags), float(low), float(high))

    @property
    def value(self) -> float:
        return self.hits / self.cases


class ClassRow(NamedTuple):
    """The series of one true class."""

    code: int
    label: Any
    recall: Share
    full_recall: float
    times: tuple[int, int, int]  # samples seen at the decision: the 10%, 50% and 90% points


class MixUp(NamedTuple):
    truth: Any
    answer: Any
    series: int
    of: int  # the series of the true class


def class_sizes(result: Measures) -> np.ndarray:
    """(classes,): how many series each has."""
    return result.confusion.sum(axis=1)


def class_rows(result: Measures, groups: np.ndarray) -> list[ClassRow]:
    """A row for each class that has series."""
    rows, labels, full_recall = [], result.classes.tolist(), result.full_recall
    for code in np.flatnonzero(class_sizes(result)).tolist():
        own = result.true_codes == code
        recall = Share.of(result.decision_codes[own] == code, groups[own])
        times = np.quantile(result.decision_times[own], (0.1, 0.5, 0.9), method="inverted_cdf")
        rows.append(ClassRow(code, labels[code], recall, full_recall[code], tuple(times.tolist())))
    return rows


def may_be_guessing(rows: list[ClassRow]) -> bool:
    """Whether the mean recall is within its interval of what any constant answer gets."""
    recall, low = np.array([(row.recall.value, row.recall.low) for row in rows]).T
    return len(rows) > 1 and bool(recall.sum() - np.linalg.norm(recall - low) <= 1)


def mix_ups(result: Measures, most: int) -> list[MixUp]:
    """The commonest mistakes, the commonest first."""
    wrong, labels, sizes = result.confusion, result.classes.tolist(), class_sizes(result)
    np.fill_diagonal(wrong, 0)
    cells = np.unravel_index(np.argsort(-wrong, axis=None, kind="stable")[:most], wrong.shape)
    return [
        MixUp(labels[truth], labels[answer], int(wrong[truth, answer]), int(sizes[truth]))
        for truth, answer in zip(*cells, strict=True)
        if wrong[truth, answer]
    ]


def reliability(result: Measures, groups: np.ndarray) -> list[tuple[float, Share]]:
    """For each tenth of confidence that has decisions: their mean, and how many were right."""
    right = result.decision_codes == result.true_codes
    bins = np.minimum(result.confidence * _CONFIDENCE_BINS, _CONFIDENCE_BINS - 1).astype(int)
    return [
        (float(result.confidence[own].mean()), Share.of(right[own], groups[own]))
        for own in (bins == number for number in np.unique(bins))
    ]


def reason_counts(result: Measures) -> dict[str, int]:
    """How many series were unfamiliar for each reason, the commonest first."""
    return dict(Counter(result.reason[result.unfamiliar].tolist()).most_common())


def caveats(clf: Classifier, x: Any, groups: np.ndarray | None, result: Measures) -> list[str]:
    """What makes the series `x`, of the named `groups`, an unfair test."""
    reused = np.isin(fingerprints(as_batch(x, clf.shape.channels)), clf.seen).sum()
    related = np.isin(name_fingerprints(groups), clf.seen_groups).sum()
    counts = {
        "have labels that the model lacks, and count as errors": (result.true_codes < 0).sum(),
        "are in the training set, which flatters the results": reused,
        "are from groups that were trained on: new groups may do worse": related,
    }
    return [f"{count} series {what}" for what, count in counts.items() if count]
