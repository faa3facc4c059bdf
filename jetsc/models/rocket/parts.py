"""Dividing training series into parts for the ridge regression, padded to rounded sizes.

A large set has several parts, whose heads are averaged, so that the time to fit grows linearly. The
rounded sizes let data sets share compilations.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jetsc.models.rocket.ridge import Cases
from jetsc.training.padding import pad_to, round_up

_MAX_SOLVED_TOGETHER = 2560
_ROUND_ROWS = (128, 256, *range(512, _MAX_SOLVED_TOGETHER + 1, 128))
_ROUND_GROUPED_ROWS = (0, 128, 512)
_ROUND_CLASSES = (64, 256)
_PENALTY_ROWS = 256


class Part(NamedTuple):
    """The training series that are solved together.

    Attributes:
        rows: Their indices in the training data. Series that share a group come last.
        cases: Their targets and groups, padded.
        picked: The positions in `cases` of a small sample, on which the penalty is chosen.
        picked_cases: That sample's targets and groups.
        target_shift: How much leaving out each series' group lowers the mean target (rows,
            classes).
    """

    rows: np.ndarray
    cases: Cases
    picked: np.ndarray
    picked_cases: Cases
    target_shift: np.ndarray


def part_size(cases: int) -> int:
    """The number of rows in each part of a set of `cases` series, with padding."""
    return round_up(math.ceil(cases / math.ceil(cases / _MAX_SOLVED_TOGETHER)), _ROUND_ROWS)


def divide(codes: np.ndarray, groups: np.ndarray, chunk: int) -> Iterator[Part]:
    """Divide series into parts, all padded to one multiple of `chunk`. Few groups are split."""
    group_order = np.random.default_rng(0).permutation(groups.max() + 1)[groups]
    pieces = np.array_split(
        np.argsort(group_order, kind="stable"), -(-len(codes) // _MAX_SOLVED_TOGETHER)
    )
    size = -(-part_size(len(codes)) // chunk) * chunk
    return (_part(rows, codes, groups, size) for rows in pieces)


def _part(rows: np.ndarray, codes: np.ndarray, groups: np.ndarray, size: int) -> Part:
    rows = rows[np.argsort(np.bincount(groups[rows])[groups[rows]] > 1, kind="stable")]
    targets = np.eye(codes.max() + 1, dtype=np.float32)[codes[rows]]
    starts = np.flatnonzero(np.diff(groups[rows], prepend=-1))
    sizes = np.diff(starts, append=len(rows))
    # Groups weigh equally, since many copies of a series move a ridge little more than one does.
    means = np.add.reduceat(targets, starts) / sizes[:, None]
    shift = ((means - means.mean(axis=0)) / max(len(sizes) - 1, 1)).repeat(sizes, axis=0)

    # The sample takes a series from every group before it takes a second, and padding last.
    place_in_group = np.r_[np.arange(len(rows)) - starts.repeat(sizes), [size] * (size - len(rows))]
    picked = np.sort(np.argsort(place_in_group, kind="stable")[:_PENALTY_ROWS]).astype(np.int32)
    targets = pad_to(targets, (size, round_up(targets.shape[1], _ROUND_CLASSES)))
    padded_groups = np.r_[groups[rows], -1 - np.arange(size - len(rows))].astype(np.int32)
    return Part(
        rows,
        _cases(targets, padded_groups),
        picked,
        _cases(targets[picked], padded_groups[picked]),
        shift,
    )


def _cases(targets: np.ndarray, groups: np.ndarray) -> Cases:
    """Keep the `groups` of only the last rows: a rounded number that covers all shared groups."""
    first = int(np.append(np.diff(groups) == 0, True).argmax())
    needed = len(groups) - first if first < len(groups) - 1 else 0
    last = min(round_up(needed, (*_ROUND_GROUPED_ROWS, len(groups))), len(groups))
    return Cases(targets, groups[len(groups) - last :])
