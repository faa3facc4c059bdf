"""Splitting training recordings into parts for cross-validation, and sampling from those parts."""

import itertools
import logging
from typing import Any, NamedTuple

import numpy as np

from jetsc.monitoring.events import NONE, Segments
from jetsc.series.fingerprints import fingerprints
from jetsc.series.groups import joined
from jetsc.series.splits import FOLDS, folds

_PARTS = 10  # A recording that cannot be held out whole is cut into about so many parts.
_SEGMENT_PARTS = 3  # A label's only segment is cut into so many.
# Random restarts are this many windows apart on average, and each part has at least so many.
_RESTART_WINDOWS, _MIN_RESTARTS = 32, 3
_COMPARED_SAMPLES = 4096  # Duplicate recordings are found from at most so many samples of each.

_log = logging.getLogger("jetsc")


class Parts(NamedTuple):
    """Recordings, or parts of them that count as recordings."""

    x: list[np.ndarray]
    labels: list[Segments]
    groups: np.ndarray  # (parts,) from 0
    original: np.ndarray  # (parts,) False for a copy of an earlier one

    @property
    def segments(self) -> tuple[Segments, np.ndarray]:
        """All the labelled segments, and the part that each is in."""
        counts = [len(segments.code) for segments in self.labels]
        return Segments.join(self.labels), np.repeat(np.arange(len(counts)), counts)

    def held_out(self, seed: int) -> np.ndarray:
        """(classes,): whether any fold holds out each class."""
        segments, part = self.segments
        return np.bincount(segments.code, self.folds(seed)[part] != NONE) > 0

    def folds(self, seed: int) -> np.ndarray:
        """(parts,): the fold, from 0, that holds out each part; -1 if it must always train."""
        segments, part = self.segments
        fold = np.full(len(self.x), NONE)
        splits = folds(segments.code, seed, groups=self.groups[part])
        for number, held_out in enumerate(test for _, test in splits if len(test)):
            fold[part[held_out]] = number
        return fold

    def with_restarts(self, window: int, rng: np.random.Generator) -> tuple["Parts", np.ndarray]:
        """Add each part again as pieces that begin at random. Also give each result's source part.

        Where events come at a set time in training, a head could otherwise learn a stream's age.
        """
        x, labels, sources = list(self.x), list(self.labels), list(range(len(self.x)))
        for source, (whole, segments) in enumerate(zip(self.x, self.labels, strict=True)):
            length = whole.shape[1]
            count = max(length // (_RESTART_WINDOWS * window), _MIN_RESTARTS)
            starts = rng.integers(length, size=count)
            for start, stop in itertools.pairwise(np.union1d(starts, length)):
                x.append(whole[:, start:stop])
                labels.append(segments.between(start, stop))
                sources.append(source)
        return Parts(x, labels, self.groups[sources], self.original[sources]), np.array(sources)

    def pick(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Pick `counts` (classes,) samples, evenly spread. Give their parts, times and codes."""
        segments, part = self.segments
        picked = []
        for code, count in enumerate(counts):
            rows = np.flatnonzero(segments.code == code)
            ends = np.cumsum(segments.lengths[rows])
            places = ((np.arange(count) + 0.5) * ends[-1] / count).astype(np.int64)
            which = np.searchsorted(ends, places, side="right")
            times = segments.stop[rows[which]] - (ends[which] - places)
            picked.append([part[rows[which]], times, np.full(count, code)])
        parts, times, codes = np.concatenate(picked, axis=1)
        order = np.lexsort((times, parts))
        return parts[order], times[order], codes[order]


def recording_fingerprints(x: list[np.ndarray]) -> np.ndarray:
    """Hash each recording from a bounded number of its samples, as (recordings,) uint64."""
    thinned = (whole[None, :, :: -(-whole.shape[1] // _COMPARED_SAMPLES)] for whole in x)
    return np.concatenate([fingerprints(samples.astype(float)) for samples in thinned])


def divide(
    x: list[np.ndarray],
    labels: list[Segments],
    names: np.ndarray | None,
    copies: np.ndarray,
    classes: np.ndarray,
    normal: int,
    seed: int,
) -> Parts:
    """Find the largest units that can be held out: groups, else recordings, else parts of them.

    `names` (recordings,) holds each recording's group, and `copies` holds its hash.
    """
    original = np.isin(np.arange(len(x)), np.unique(copies, return_index=True)[1])
    parts = Parts(x, labels, joined(names, copies), original)

    def can_validate(parts: Parts) -> bool:
        held_out = parts.held_out(seed)
        return held_out.sum() >= min(len(classes), 2) and (normal == NONE or held_out[normal])

    if not can_validate(parts):
        parts = whole = parts._replace(groups=joined(copies))
        unit = "single recordings"
        if not can_validate(parts):
            parts, unit = _cut(whole, normal, []), "parts of the recordings, cut between events,"
        if not can_validate(parts):
            untested = np.flatnonzero(~parts.held_out(seed))
            parts, unit = (
                _cut(whole, normal, untested),
                "parts of the recordings, even of one event,",
            )
        held_out = parts.held_out(seed)
        if not (held_out.any() if normal == NONE else held_out[normal]):
            raise ValueError("the recordings have too few labelled samples to hold any out")
        _log.warning(
            f"Too few {'recordings' if names is None else 'groups'} can be held out whole, so "
            f"{unit} are held out. Expect more false alarms on another machine, person or day."
        )
    if len(alone := classes[~parts.held_out(seed)]):
        _log.warning(
            "Some labels could not be held out, and need more recordings or groups, so nothing is "
            f"known of how well they are found: {', '.join(map(str, alone)):.200}."
        )
    return parts


def _cut(parts: Parts, normal: int, through: Any) -> Parts:
    """Cut each recording, but not its copies, so that each label is in several parts.

    The segments of the classes in `through` are themselves cut.
    """
    x, labels = [], []
    for number in np.flatnonzero(parts.original):
        whole, segments = parts.x[number], parts.labels[number]
        split = segments.take(np.isin(segments.code, through))
        inside = np.linspace(split.start, split.stop, _SEGMENT_PARTS + 1)[1:-1].astype(int)
        cuts = np.union1d(_cuts(segments, whole.shape[1], normal), inside)
        for start, stop in itertools.pairwise(cuts):
            x.append(whole[:, start:stop])
            labels.append(segments.between(start, stop))
    return Parts(x, labels, np.arange(len(x)), np.ones(len(x), bool))


def _cuts(labels: Segments, length: int, normal: int) -> list[int]:
    """Choose cuts halfway between events, so that each part starts at rest."""
    events = labels.take(labels.code != normal)
    if not len(events.code):
        return np.linspace(0, length, FOLDS + 1).astype(int).tolist()
    between = (events.stop[:-1] + events.start[1:]) // 2  # before each event but the first
    cuts = set(np.linspace(0, len(events.code), _PARTS + 1).astype(int))
    for code in np.unique(events.code):
        rows = np.flatnonzero(events.code == code)
        if len(rows) > 1 and not any(rows[0] < cut <= rows[-1] for cut in cuts):
            cuts.add(rows[len(rows) // 2])
    return np.r_[0, between, length][sorted(cuts)].tolist()
