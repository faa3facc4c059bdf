"""The statistics in a classifier's report: intervals, results by class, calibration and caveats."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from jetsc.classifier import Classifier
from jetsc.evaluation import Evaluation
from jetsc.series.arrays import as_batch
from jetsc.series.fingerprints import fingerprints, name_fingerprints
from jetsc.series.groups import effective_cases

_TAIL = 0.05  # The probability in each tail of a 90% interval.
_CONFIDENCE_BINS = 10


class Proportion(NamedTuple):
    """`hits` out of `cases`, with a 90% confidence interval from `low` to `high`."""

    hits: int
    cases: int
    low: float
    high: float

    @classmethod
    def of(cls, flags: np.ndarray, groups: np.ndarray) -> "Proportion":
        """The Clopper-Pearson interval for the mean of the booleans `flags` (cases,).

        It uses the effective sample size, which is smaller where the series of a group agree.
        """
        hits, size = int(flags.sum()), effective_cases(flags.astype(float), groups)
        successes = size * hits / max(len(flags), 1)
        low = betaincinv(successes, size - successes + 1, _TAIL) if hits else 0
        high = betaincinv(successes + 1, size - successes, 1 - _TAIL) if hits < len(flags) else 1
        return cls(hits, len(flags), float(low), float(high))

    @property
    def value(self) -> float:
        return self.hits / self.cases


class ClassRow(NamedTuple):
    """The results on the series of one true class."""

    code: int
    label: Any
    recall: Proportion
    full_recall: float  # The recall on whole series, with no early stopping.
    times: tuple[int, int, int]  # The 10th, 50th and 90th percentiles of the decision time.


class Mistake(NamedTuple):
    """An off-diagonal cell of the confusion matrix."""

    truth: Any
    answer: Any
    series: int
    class_size: int  # The number of series in the true class.


def class_sizes(result: Evaluation) -> np.ndarray:
    """The number of series (classes,) in each true class."""
    return result.confusion.sum(axis=1)


def class_rows(result: Evaluation, groups: np.ndarray) -> list[ClassRow]:
    """A row for each class that has series."""
    rows, labels, full_recall = [], result.classes.tolist(), result.full_recall
    for code in np.flatnonzero(class_sizes(result)).tolist():
        in_class = result.true_codes == code
        recall = Proportion.of(result.decision_codes[in_class] == code, groups[in_class])
        times = np.quantile(result.decision_times[in_class], (0.1, 0.5, 0.9), method="inverted_cdf")
        rows.append(ClassRow(code, labels[code], recall, full_recall[code], tuple(times.tolist())))
    return rows


def may_be_guessing(rows: list[ClassRow]) -> bool:
    """Whether the balanced accuracy is not significantly above chance.

    The recalls of any constant prediction sum to 1. The classes' margins of error are combined in
    quadrature.
    """
    recall, low = np.array([(row.recall.value, row.recall.low) for row in rows]).T
    return len(rows) > 1 and bool(recall.sum() - np.linalg.norm(recall - low) <= 1)


def commonest_mistakes(result: Evaluation, most: int) -> list[Mistake]:
    """Up to `most` of the largest off-diagonal cells of the confusion matrix, largest first."""
    wrong, labels, sizes = result.confusion, result.classes.tolist(), class_sizes(result)
    np.fill_diagonal(wrong, 0)
    cells = np.unravel_index(np.argsort(-wrong, axis=None, kind="stable")[:most], wrong.shape)
    return [
        Mistake(labels[truth], labels[answer], int(wrong[truth, answer]), int(sizes[truth]))
        for truth, answer in zip(*cells, strict=True)
        if wrong[truth, answer]
    ]


def reliability(result: Evaluation, groups: np.ndarray) -> list[tuple[float, Proportion]]:
    """A reliability diagram: the mean confidence and the accuracy in each non-empty bin of ten."""
    correct = result.decision_codes == result.true_codes
    bins = np.minimum(result.confidence * _CONFIDENCE_BINS, _CONFIDENCE_BINS - 1).astype(int)
    return [
        (float(result.confidence[in_bin].mean()), Proportion.of(correct[in_bin], groups[in_bin]))
        for in_bin in (bins == number for number in np.unique(bins))
    ]


def reason_counts(result: Evaluation) -> dict[str, int]:
    """How many series were unfamiliar for each reason, the commonest first."""
    return dict(Counter(result.reason[result.unfamiliar].tolist()).most_common())


def caveats(
    clf: Classifier, x: ArrayLike, groups: np.ndarray | None, result: Evaluation
) -> list[str]:
    """Warnings about test series `x`: unknown labels, and series or groups seen in training."""
    reused = np.isin(fingerprints(as_batch(x, clf.shape.channels)), clf.seen).sum()
    related = np.isin(name_fingerprints(groups), clf.seen_groups).sum()
    counts = {
        "have labels that the model lacks, and count as errors": (result.true_codes < 0).sum(),
        "are in the training set, which flatters the results": reused,
        "are from groups that were trained on: new groups may do worse": related,
    }
    return [f"{count} series {what}" for what, count in counts.items() if count]
