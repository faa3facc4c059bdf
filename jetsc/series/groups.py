"""Series that are not independent: those of one subject or machine, and copies of one another."""

from typing import Any, NamedTuple

import numpy as np
import scipy  # Its parts load on first use, and only fitting needs them.

_SKETCH = 48  # Random projections that stand in for a series.
_BLOCK = 2000  # Series compared with each other at once.
# Copies lie within a share of their distance from any other series. They are also either a few,
# within a share of their class's median distance; or far closer than other classes' neighbours.
# That leaves alone a class with several large, tight modes, as a machine with set points has.
_ISOLATED = 0.4
_NEAR, _FEW, _FEW_SHARE = 0.15, 4, 0.1
_CLOSER_THAN_OTHERS, _LARGEST_SHARE = 0.5, 0.4
_ROUNDING = 1e-5  # Of a projection, as a share of its size.
_DOUBT = 3.0  # The groups' worth of evidence behind the guess that a group's series are all alike.


def group_names(groups: Any, cases: int) -> np.ndarray | None:
    """Check a user's groups, one for each series, and return them as text."""
    if groups is None:
        return None
    names = np.asarray(groups, dtype=object)
    if names.shape != (cases,):
        raise ValueError(
            f"groups has shape {names.shape}: expected one for each series, ({cases},)"
        )
    text = np.array([str(int(n) if isinstance(n, float) and n.is_integer() else n) for n in names])
    if (missing := np.isin(text, ("", "None", "nan", "<NA>"))).any():
        raise ValueError(f"the group of series {missing.argmax()} is missing")
    return text


def joined(*groupings: np.ndarray | None) -> np.ndarray:
    """(cases,) codes, in order of first appearance, that keep every grouping's groups whole."""
    given = [grouping for grouping in groupings if grouping is not None]
    rows = np.arange(len(given[0]))
    found = (np.unique(own, return_index=True, return_inverse=True) for own in given)
    firsts = np.concatenate([first[codes] for _, first, codes in found])
    links = scipy.sparse.coo_array(
        (np.ones(len(firsts)), (np.tile(rows, len(given)), firsts)), (len(rows),) * 2
    )
    return scipy.sparse.csgraph.connected_components(links, directed=False)[1].astype(np.int32)


def find_copies(x: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """(cases,) the same number for exact or near copies within a class, of scaled series `x`."""
    flat = x.reshape(len(x), -1)
    directions = np.random.default_rng(0).standard_normal((flat.shape[1], _SKETCH), np.float32)
    sketches = flat @ directions if flat.shape[1] > _SKETCH else flat
    # Sorted along one projection, copies are neighbours, and so nearly always share a block.
    order = np.argsort(flat @ directions[:, 0])
    by_class = (order[codes[order] == code] for code in np.unique(codes))
    blocks = [
        b for own in by_class for b in np.array_split(own, -(-len(own) // _BLOCK)) if len(b) > 1
    ]
    trees, nearest = [_Tree.of(sketches[block]) for block in blocks], np.full(len(x), np.nan)
    for block, tree in zip(blocks, trees, strict=True):
        nearest[block] = tree.next_height[: len(block)]
    copies = np.arange(len(x))
    for block, tree in zip(blocks, trees, strict=True):
        others = nearest[(codes != codes[block[0]]) & ~np.isnan(nearest)]
        copies[block] = block[tree.copies(np.median(others) if len(others) else 0)]
    return copies


def effective_cases(values: np.ndarray, groups: np.ndarray) -> float:
    """How many independent cases would give the mean of `values` (cases,) the same variance.

    It lies between the numbers of groups and of cases, and nearer the first where groups are few
    or the values all alike.
    """
    if not len(values):
        return 0.0
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    all_alike = np.square(sizes).sum() / len(values)
    offsets = values - values.mean()
    if len(sizes) < 2 or not offsets.any():
        return len(values) / all_alike
    seen = np.square(np.bincount(codes, offsets)).sum() / np.square(offsets).sum()
    seen *= len(sizes) / (len(sizes) - 1)
    inflation = (len(sizes) * seen + _DOUBT * all_alike) / (len(sizes) + _DOUBT)
    return float(len(values) / np.clip(inflation, 1, all_alike))


class _Tree(NamedTuple):
    """The single linkage of n points. Clusters are numbered from n, in the order of `merges`."""

    merges: np.ndarray  # (n - 1, 4): two clusters, their distance, and their size together
    next_height: np.ndarray  # (2n - 1,) each cluster's distance from any other point
    median: float  # of all distances

    @classmethod
    def of(cls, points: np.ndarray) -> "_Tree":
        distances = scipy.spatial.distance.pdist(points)
        distances[distances < _ROUNDING * np.abs(points).max()] = 0
        merges, next_height = (
            scipy.cluster.hierarchy.linkage(distances),
            np.zeros(2 * len(points) - 1),
        )
        next_height[merges[:, :2].astype(int)] = merges[:, 2:3]
        return cls(merges, next_height, float(np.median(distances)))

    def copies(self, others_nearest: float) -> np.ndarray:
        """(n,): the point that stands for each point's copies."""
        count, heights, sizes = len(self.merges) + 1, self.merges[:, 2], self.merges[:, 3]
        are_few = (heights <= _NEAR * self.median) & (sizes <= max(_FEW, _FEW_SHARE * count))
        are_odd = (heights <= _CLOSER_THAN_OTHERS * others_nearest) & (
            sizes <= _LARGEST_SHARE * count
        )
        are_isolated = heights <= _ISOLATED * self.next_height[count:]
        are_copies = (heights == 0) | (are_isolated & (are_few | (are_odd & (sizes > _FEW))))
        cluster = np.arange(2 * count - 1)
        for merge in reversed(range(count - 1)):
            if are_copies[merge] or cluster[count + merge] != count + merge:
                cluster[self.merges[merge, :2].astype(int)] = cluster[count + merge]
        _, first, codes = np.unique(cluster[:count], return_index=True, return_inverse=True)
        return first[codes]
