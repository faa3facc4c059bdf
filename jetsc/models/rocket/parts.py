"""Laying training series out for the ridge, in parts of a round size that data sets can share.

A large set has several parts, whose heads are averaged, so time stays linear in its size.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jetsc.models.rocket.ridge import Cases
from jetsc.training.padding import pad_to, round_up

_MOST_SOLVED_TOGETHER = 2560
_ROUND_ROWS = (128, 256, *range(512, _MOST_SOLVED_TOGETHER + 1, 128))
_ROUND_GROUPED_ROWS = (0, 128, 512)
_ROUND_CLASSES = (64, 256)
_PENALTY_ROWS = 256


class Part(NamedTuple):
    rows: np.ndarray  # of the training series
    cases: Cases
    picked: np.ndarray  # the places of the cases that choose the penalty
    picked_cases: Cases
    # (rows, classes): how far leaving a case's group out lowers the mean of the targets.
    missing_share: np.ndarray


def part_size(cases: int) -> int:
    """The rows of each part, with its padding."""
    return round_up(math.ceil(cases / math.ceil(cases / _MOST_SOLVED_TOGETHER)), _ROUND_ROWS)


def divide(codes: np.ndarray, groups: np.ndarray, chunk: int) -> Iterator[Part]:
    """Parts that are padded to one size, a multiple of `chunk`. Few groups are split."""
    turn = np.random.default_rng(0).permutation(groups.max() + 1)[groups]
    lots = np.array_split(np.argsort(turn, kind="stable"), -(-len(codes) // _MOST_SOLVED_TOGETHER))
    size = -(-part_size(len(codes)) // chunk) * chunk
    return (_part(rows, codes, groups, size) for rows in lots)


def _part(rows: np.ndarray, codes: np.ndarray, groups: np.ndarray, size: int) -> Part:
    rows = rows[np.argsort(np.bincount(groups[rows])[groups[rows]] > 1, kind="stable")]
    targets = np.eye(codes.max() + 1, dtype=np.float32)[codes[rows]]
    starts = np.flatnonzero(np.diff(groups[rows], prepend=-1))
    sizes = np.diff(starts, append=len(rows))
    # Groups weigh the same: a ridge heeds many copies of a series hardly more than one.
    means = np.add.reduceat(targets, starts) / sizes[:, None]
    missing = ((means - means.mean(axis=0)) / max(len(sizes) - 1, 1)).repeat(sizes, axis=0)

    # The penalty's cases are spread over the groups. Padding is picked last.
    place_in_group = np.r_[np.arange(len(rows)) - starts.repeat(sizes), [size] * (size - len(rows))]
    picked = np.sort(np.argsort(place_in_group, kind="stable")[:_PENALTY_ROWS]).astype(np.int32)
    targets = pad_to(targets, (size, round_up(targets.shape[1], _ROUND_CLASSES)))
    own = np.r_[groups[rows], -1 - np.arange(size - len(rows))].astype(np.int32)
    return Part(rows, _cases(targets, own), picked, _cases(targets[picked], own[picked]), missing)


def _cases(targets: np.ndarray, groups: np.ndarray) -> Cases:
    first = int(np.append(np.diff(groups) == 0, True).argmax())
    needed = len(groups) - first if first < len(groups) - 1 else 0
    last = min(round_up(needed, (*_ROUND_GROUPED_ROWS, len(groups))), len(groups))
    return Cases(targets, groups[len(groups) - last :])
