"""Labels as segments of a recording, and the validation of recordings and their labels."""

import itertools
import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jetsc.series.arrays import as_batch
from jetsc.series.labels import encode_labels, label_codes, plain_label, usual_spellings

NONE = -1  # Stands for no class, in place of a class's code.

_CHECKED_AT_ONCE = 2**16  # In samples.
_RESTING = {"0", "0.0", "false", "normal", "ok", "none", "no", "good", "healthy", "rest", "idle"}
_RESTING |= {"nominal", "baseline", "background"}

_log = logging.getLogger("jetsc")


class Segments(NamedTuple):
    """The labelled segments of one recording, in order: from `start` up to but not `stop`."""

    start: np.ndarray
    stop: np.ndarray
    code: np.ndarray  # -1 for a label that the monitor lacks

    @property
    def lengths(self) -> np.ndarray:
        return self.stop - self.start

    def take(self, rows: np.ndarray) -> "Segments":
        return Segments(*(part[rows] for part in self))

    def between(self, start: int, stop: int) -> "Segments":
        """Crop to a part of the recording, and count from the start of that part."""
        inside = self.take((self.stop > start) & (self.start < stop))
        first, last = (np.clip(end, start, stop) - start for end in (inside.start, inside.stop))
        return Segments(first, last, inside.code)

    def at(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whether each position is labelled, and its code if it is."""
        row = np.searchsorted(self.stop, times, side="right")
        return np.append(self.start, np.inf)[row] <= times, np.append(self.code, -1)[row]

    @staticmethod
    def join(parts: Sequence["Segments"]) -> "Segments":
        return Segments(*map(np.concatenate, zip(*parts, strict=True)))

    @staticmethod
    def of(y: Any, lengths: Sequence[int], classes: Any = None) -> tuple[list["Segments"], Any]:
        """Check the labels of recordings. Give their segments, and `classes` or those found."""
        if y is None:
            raise ValueError("the recordings have no labels")
        if not hasattr(y, "__len__") or len(y) != len(lengths):
            raise ValueError(
                f"y must hold an array of labels (time,) for each of the {len(lengths)} "
                "recording(s); for one recording, pass [x] and [y]"
            )
        runs = [_runs(*pair, number) for number, pair in enumerate(zip(y, lengths, strict=True))]
        labels = [label for *_, names in runs for label in names]
        if not labels:
            raise ValueError("no sample of the recordings has a label")
        if classes is not None:
            codes = codes_among(classes, labels)
        elif len(set(labels := _spelled_alike(labels))) == 1:
            classes, codes = np.array(labels[:1]), np.zeros(len(labels), np.int64)
        else:
            classes, codes = encode_labels(labels, len(labels))
        by_recording = np.split(codes, np.cumsum([len(names) for *_, names in runs])[:-1])
        found = zip(runs, by_recording, strict=True)
        return [Segments(start, stop, code) for (start, stop, _), code in found], classes


def named_for_rest(labels: Iterable[Any]) -> list[int]:
    """The positions of the labels that are usual names for rest, such as 0 or "ok"."""
    return [n for n, label in enumerate(labels) if plain_label(str(label)) in _RESTING]


def codes_among(classes: np.ndarray, labels: list[Any]) -> np.ndarray:
    """Each label's position in `classes`, whatever its capitals; or -1.

    If the only class has a usual name for rest, as after fitting with no labels, any such name
    matches it.
    """
    if len(classes) == 1 and named_for_rest(classes):
        resting = set(named_for_rest(labels))
        if resting:
            return np.array([0 if n in resting else -1 for n in range(len(labels))])
    known = {plain_label(label): label for label in classes.tolist() if isinstance(label, str)}
    spelled = [known.get(plain_label(one), one) if isinstance(one, str) else one for one in labels]
    return label_codes(classes, spelled, len(labels))


def lacked_labels(y: Any, recordings: Sequence[np.ndarray], classes: np.ndarray) -> list[Any]:
    """The distinct labels of the recordings that are not among `classes`."""
    runs = (_runs(row, x.shape[1], n) for n, (row, x) in enumerate(zip(y, recordings, strict=True)))
    labels = list(dict.fromkeys(label for *_, names in runs for label in names))
    return list(itertools.compress(labels, codes_among(classes, labels) < 0))


def _spelled_alike(labels: list[Any]) -> list[Any]:
    """Give each word its commonest spelling, or else `Normal` would be an event beside `normal`."""
    if not all(isinstance(label, str) for label in labels):
        return labels
    chosen = usual_spellings(Counter(labels))
    if respelled := [f"{old!r} as {new!r}" for old, new in chosen.items() if old != new]:
        _log.warning(f"Labels that differ only in capitals are one: {', '.join(respelled):.200}.")
    return [chosen[label] for label in labels]


def as_recordings(x: Any, channels: int | None = None) -> list[np.ndarray]:
    """Check a list of recordings; return each as (channels, time), copied only if it must be."""
    if hasattr(x, "interval"):
        raise ValueError("expected a list of recordings, not a Recordings: pass its .x")
    if hasattr(x, "columns") or not hasattr(x, "__len__") or len(x) == 0:
        raise ValueError("x must be a list of recordings, each (channels, time) or (time,)")
    recordings = []
    for number, recording in enumerate(x):
        try:
            recordings.append(as_recording(recording, channels))
        except ValueError as error:
            raise ValueError(f"recording {number}: {error}") from None
        channels = len(recordings[0])
    return recordings


def as_recording(recording: Any, channels: int | None) -> np.ndarray:
    """Check one recording, a piece at a time; return it as (channels, time)."""
    if hasattr(recording, "columns"):
        raise ValueError(
            "it is a table: pass jetsc.read_recordings(table).x, or table.to_numpy().T"
        )
    array = recording if np.ma.isMaskedArray(recording) else np.asarray(recording)
    if array.ndim not in (1, 2) or array.size == 0:
        raise ValueError(
            f"a recording must be (channels, time) or (time,), not {array.shape}; a function that "
            "takes several takes a list, even of one"
        )
    array = array[None] if array.ndim == 1 else array
    if len(array) != channels if channels else len(array) > array.shape[1]:
        raise ValueError(
            f"its shape is {array.shape}: expected ({channels or 'channels'}, time)"
            + ", so transpose it" * (channels in (None, array.shape[1]))
        )
    if type(array) is not np.ndarray or array.dtype.kind not in "biuf":
        array = np.asarray(as_batch([array])[0])
    for start in range(0, array.shape[1], _CHECKED_AT_ONCE):
        if (infinite := np.isinf(array[:, start : start + _CHECKED_AT_ONCE]).any(axis=0)).any():
            raise ValueError(
                f"sample {start + infinite.argmax()} (counting from 0) is infinite: "
                "use NaN for a missing sample"
            )
    return array


def _runs(y: Any, length: int, number: int) -> tuple[np.ndarray, np.ndarray, list[Any]]:
    """Where each run of one label starts and stops, and its label."""
    if hasattr(y, "isna"):  # pandas' NA cannot be compared.
        y = y.to_numpy(dtype=object, na_value=None)
    labels = np.asarray(y) if hasattr(y, "dtype") else np.array(y, dtype=object)
    if labels.shape != (length,):
        raise ValueError(
            f"recording {number} has {length:,} samples, but its labels have shape {labels.shape}: "
            "expected one for each sample, with None where there is none"
        )
    is_nan = labels != labels
    differs = (labels[1:] != labels[:-1]) & ~(is_nan[1:] & is_nan[:-1])
    starts = np.r_[0, np.flatnonzero(differs) + 1]
    words = [plain_label(label) for label in labels[starts].tolist()]
    edges = np.r_[starts[[True, *(a != b for a, b in itertools.pairwise(words))]], length]
    firsts = labels[edges[:-1]].tolist()
    kept = np.flatnonzero(
        [plain_label(label) not in (None, "") and label == label for label in firsts]
    )
    return edges[kept], edges[kept + 1], [firsts[run] for run in kept]
