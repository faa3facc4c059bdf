"""Checking class labels, and converting them to codes: indices into the array of classes."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal, InvalidOperation
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Int, Shaped
from numpy.typing import ArrayLike

# Labels (cases,). None is refused at run time. The type allows it so that `Dataset.y`, which is
# None for an unlabelled file, can be passed without a check.
Labels: TypeAlias = ArrayLike | Sequence[Any] | None

# Matches 7, -1, 7.0 and the UCR archive's 7.0000000e+00, but not identifiers such as 007 or 1E3.
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+([eE][+-]?0*[0-9])?)?")


def encode_labels(
    y: Labels, cases: int
) -> tuple[Shaped[np.ndarray, " classes"], Int[np.ndarray, " cases"]]:
    """Check training labels, and convert them to codes.

    Args:
        y: `(cases,)` labels, all numbers or all text.
        cases: The number of series.

    Returns:
        classes: `(classes,)` the distinct labels, sorted.
        codes: `(cases,)` each label's index in `classes`.

    Raises:
        ValueError: A label is missing, there is only one class, or the labels look like
            continuous measurements.
    """
    classes, codes = np.unique(_as_labels(y, cases), return_inverse=True)
    if len(classes) < 2:
        raise ValueError(
            f"every series has the label {classes[0].item()!r}: training needs at least 2 classes"
        )
    numbers = filter(None, map(_number, classes.tolist()))
    if len(classes) > max(3, cases / 2) and any(n != n.to_integral_value() for n in numbers):
        raise ValueError(
            f"the labels ({_preview(classes.tolist())}) look like measurements, and would make "
            f"{len(classes)} classes of {cases} series: pass classes, such as y > a threshold"
        )
    return classes, codes


def plain_label(label: Any) -> Any:
    """Strip and case-fold a text label. Single letters keep their case, so `A` and `a` differ."""
    if not isinstance(label, str):
        return label
    word = label.strip()
    return word.casefold() if len(word) > 1 else word


def usual_spellings(counts: Counter[Any]) -> dict[Any, Any]:
    """Map each label to the most common spelling among those with the same `plain_label`."""
    usual: dict[Any, Any] = {}
    return {label: usual.setdefault(plain_label(label), label) for label, _ in counts.most_common()}


def label_codes(classes: ArrayLike, y: Labels, cases: int) -> Int[np.ndarray, " cases"]:
    """Convert labels to the codes of a fitted model's classes.

    Files do not record types, so a number matches the text that spells it: 1, 1.0 and "1" are the
    same label. Text matches other text only exactly.

    Args:
        classes: `(classes,)` the model's labels.
        y: `(cases,)` the labels to convert.
        cases: The number of series.

    Returns:
        `(cases,)` each label's index in `classes`, or -1 if it is not among them.

    Raises:
        ValueError: A label is missing, or no label is among `classes`.
    """
    found, inverse = np.unique(_as_labels(y, cases), return_inverse=True)
    known = np.asarray(classes).tolist()
    by_text = {str(label): code for code, label in enumerate(known)}
    by_number: dict[Decimal | None, int] = {}
    if not (found.dtype.kind == "U" and isinstance(known[0], str)):
        for code, number in enumerate(map(_number, known)):
            by_number[number] = -1 if number is None or number in by_number else code
    codes = np.array(
        [by_text.get(str(label), by_number.get(_number(label), -1)) for label in found.tolist()]
    )
    if (codes < 0).all():
        raise ValueError(
            f"none of the labels ({_preview(found.tolist())}) is one of the model's classes "
            f"({_preview(known)})"
        )
    return codes[inverse]


def column_codes(y: Any, classes: Any, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Match labels `y` (cases,) to a probability array that has `columns` columns.

    Returns the label of each column, and the column of each label in `y`. If `classes` is None,
    the columns are taken to be the distinct labels in `y`, sorted.
    """
    labels = _as_labels(y, len(y))
    classes = np.unique(labels) if classes is None else _as_labels(classes, len(classes))
    known = _preview(classes.tolist())
    if not len(classes) == len(np.unique(classes)) == columns:
        raise ValueError(
            f"proba has {columns} columns for the classes {known}: give classes=, a different "
            "label for each column, such as a scikit-learn classifier's classes_"
        )
    codes = label_codes(classes, labels, len(labels))
    if (codes < 0).any():
        raise ValueError(
            f"the label {labels[codes.argmin()].item()!r} is not among the classes {known}: "
            "y and classes must use the same labels, and not count one from 1 and the other from 0"
        )
    return classes, codes


def parse_labels(texts: Iterable[str]) -> np.ndarray:
    """Parse labels from a file: as integers if all are plain whole numbers, else as text."""
    spellings, inverse = np.unique(np.array(list(texts), dtype=object), return_inverse=True)
    numbers = [Decimal(text) for text in spellings if _PLAIN_NUMBER.fullmatch(text)]
    if len(numbers) == len(spellings) and all(abs(n) < 2**63 and n == int(n) for n in numbers):
        return np.array([int(number) for number in numbers], dtype=np.int64)[inverse]
    return spellings.astype(str)[inverse]


def _as_labels(y: Any, cases: int) -> np.ndarray:
    """Check that each case has one label, and return them as numbers, booleans or text."""
    if y is None:
        raise ValueError("the series have no labels")
    labels = np.asarray(y) if hasattr(y, "dtype") else np.array(y, dtype=object)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise ValueError(f"y has shape {labels.shape}: expected one label a series, ({cases},)")
    if len(labels) != cases:
        raise ValueError(f"there are {cases} series but {len(labels)} labels")
    if labels.dtype.kind in "OT":
        labels = _as_typed_array(labels.tolist())
    if labels.dtype.kind == "S":
        labels = np.char.decode(labels, "utf-8")
    if labels.dtype.kind not in "biufU":
        raise ValueError(f"labels must be numbers or text, not {labels.dtype}")
    missing = labels == "" if labels.dtype.kind == "U" else ~np.isfinite(labels)
    if missing.any():
        raise ValueError(f"the label of series {missing.argmax()} is missing")
    return labels


def _as_typed_array(labels: list[Any]) -> np.ndarray:
    """Convert Python objects, which must be all numbers or all text, to a typed array."""
    for case, label in enumerate(labels):
        if not isinstance(label, str | bytes | Real | np.bool_) or label != label:
            raise ValueError(f"the label of series {case} is missing or not usable: {label!r}")
        if isinstance(label, str | bytes) != isinstance(labels[0], str | bytes):
            raise ValueError(f"labels mix numbers and text, such as {labels[0]!r} and {label!r}")
    return np.array(labels)


def _number(label: Any) -> Decimal | None:
    try:
        number = Decimal(int(label) if isinstance(label, bool) else str(label))
    except InvalidOperation:
        return None
    return number if number.is_finite() else None


def _preview(labels: list[Any]) -> str:
    return ", ".join(map(repr, labels[:5])) + (", ..." if len(labels) > 5 else "")
