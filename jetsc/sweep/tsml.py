"""Result files in the format of tsml and tsml-eval."""

import json
from collections.abc import Iterator

import numpy as np

from jetsc.sweep.results import Predictions, Result
from jetsc.sweep.store import TSML, distinct_name


def tsml_files(result: Result, predictions: Predictions) -> Iterator[tuple[str, str]]:
    """Yield the path and text of two files: the full-length predictions and the early decisions.

    tsml has one file for each resample and no notion of a seed, so each seed is written as a
    separate classifier.
    """
    classifier = f"{distinct_name(result.model)}-{result.protocol}-seed{result.seed}"
    dataset = distinct_name(result.dataset)
    classes, truth, proba = _with_every_class(predictions)
    predicted = proba.argmax(axis=1)
    accuracy = int((predicted == truth).sum()) / len(truth)
    fit_ms, score_ms = (round(1000 * result.measures[name]) for name in ("fit_s", "score_s"))
    labels = " ".join(f"{code}={json.dumps(label)}" for code, label in enumerate(classes))
    comment = f"jetsc {result.version}; full length; labels {labels}".replace(",", "\\u002c")
    lines = [
        f"{dataset},{classifier},TEST,{result.resample},MILLISECONDS,{comment}",
        json.dumps(result.fitted_model),
        f"{accuracy!r},{fit_ms},{score_ms},-1,-1,{len(classes)},,-1,-1",
    ]
    for true, prediction, row in zip(truth, predicted, proba, strict=True):
        lines.append(f"{true},{prediction},," + ",".join(f"{value:.9g}" for value in row))
    decisions = zip(truth, predictions.decision_codes, predictions.decision_times, strict=True)
    stops = ["true_index,decided_index,time", *(",".join(map(str, row)) for row in decisions)]
    for kind, content in (("Predictions", lines), ("Decisions", stops)):
        path = f"{TSML}/{classifier}/{kind}/{dataset}/testResample{result.resample}.csv"
        yield path, "\n".join(content) + "\n"


def _with_every_class(predictions: Predictions) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The classes, true codes and probabilities, with one extra class for unseen test labels."""
    classes, truth = predictions.classes.tolist(), predictions.true_codes
    proba = predictions.final_proba.astype(np.float64)
    if (truth < 0).any():
        truth = np.where(truth < 0, len(classes), truth)
        classes, proba = [*classes, "(not in training)"], np.pad(proba, ((0, 0), (0, 1)))
    return classes, truth, proba / proba.sum(axis=1, keepdims=True)
