"""Result files in the format of tsml and tsml-eval."""

import json
from pathlib import Path

import numpy as np

from jetsc.sweep.results import Predictions, Result
from jetsc.sweep.store import TSML, digest, file_name, write_atomically


def write_tsml(out: Path, result: Result, predictions: Predictions) -> None:
    """Write the full-length predictions, and beside them the early decisions.

    To tsml a resample is another split of the data. Every seed here uses the default split, so
    each is resample 0 of its own classifier.
    """
    classifier = f"{_name(result.model)}-{result.protocol}-seed{result.seed}"
    dataset = _name(result.dataset)
    classes, truth, proba = _with_every_class(predictions)
    predicted = proba.argmax(axis=1)
    accuracy = int((predicted == truth).sum()) / len(truth)
    fit_ms, score_ms = (round(1000 * result.measures[name]) for name in ("fit_s", "score_s"))
    labels = " ".join(f"{code}={json.dumps(label)}" for code, label in enumerate(classes))
    comment = f"jetsc {result.version}; full length; labels {labels}".replace(",", "\\u002c")
    lines = [
        f"{dataset},{classifier},TEST,0,MILLISECONDS,{comment}",
        json.dumps(result.fitted_model),
        f"{accuracy!r},{fit_ms},{score_ms},-1,-1,{len(classes)},,-1,-1",
    ]
    for true, guess, row in zip(truth, predicted, proba, strict=True):
        lines.append(f"{true},{guess},," + ",".join(f"{value:.9g}" for value in row))
    decisions = zip(truth, predictions.decision_codes, predictions.decision_times, strict=True)
    stops = ["true_index,decided_index,time", *(",".join(map(str, row)) for row in decisions)]
    for kind, content in (("Predictions", lines), ("Decisions", stops)):
        path = out / TSML / classifier / kind / dataset / "testResample0.csv"
        write_atomically(path, ("\n".join(content) + "\n").encode())


def _name(text: str) -> str:
    """A name fit for a folder and an unquoted field, and distinct for distinct texts."""
    return text if file_name(text) == text else f"{file_name(text)}-{digest(text)[:6]}"


def _with_every_class(predictions: Predictions) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Give labels that training never saw one more class, of probability 0."""
    classes, truth = predictions.classes.tolist(), predictions.true_codes
    proba = predictions.final_proba.astype(np.float64)
    if (truth < 0).any():
        truth = np.where(truth < 0, len(classes), truth)
        classes, proba = [*classes, "(not in training)"], np.pad(proba, ((0, 0), (0, 1)))
    return classes, truth, proba / proba.sum(axis=1, keepdims=True)
