"""Groups of series that are not independent: those of one subject or machine, and copies."""

from typing import NamedTuple

import numpy as np
import scipy  # Its submodules load on first use, and only fitting needs them.
from numpy.typing import ArrayLike

_PROJECTIONS = 48  # Long series are compared by this many random projections.
_BLOCK = 2000  # The most series that are clustered together.
_ROUNDING = 1e-5  # Distances below this fraction of the largest coordinate count as zero.

# A single-linkage cluster within a class is a set of near copies if it is isolated, and is either
# small and tight or unusually dense. A class with a few large, tight modes, such as a machine's set
# points, passes neither test. A cluster's height is the longest link inside it.
_ISOLATED_HEIGHT = 0.4  # As a fraction of the cluster's distance from any other series.
_TIGHT_HEIGHT = 0.15  # As a fraction of the median distance in the class.
_SMALL_SIZE, _SMALL_FRACTION = 4, 0.1  # A small cluster has at most 4 series, or 10% of the class.
_DENSE_HEIGHT = 0.5  # As a fraction of the median nearest-neighbour distance in other classes.
_DENSE_FRACTION = 0.4  # A dense cluster holds at most this fraction of its class.

# The weight, in groups, of the prior that the series of a group are perfectly correlated.
_PRIOR_GROUPS = 3.0


def group_names(groups: ArrayLike | None, cases: int) -> np.ndarray | None:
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
    """Merge groupings, each (cases,): series that share a group in any of them share a code.

    The codes (cases,) count from 0 in order of first appearance.
    """
    given = [grouping for grouping in groupings if grouping is not None]
    rows = np.arange(len(given[0]))
    # Link each series to the first member of each of its groups, and take connected components.
    found = (np.unique(grouping, return_index=True, return_inverse=True) for grouping in given)
    firsts = np.concatenate([first[codes] for _, first, codes in found])
    links = scipy.sparse.coo_array(
        (np.ones(len(firsts)), (np.tile(rows, len(given)), firsts)), (len(rows),) * 2
    )
    return scipy.sparse.csgraph.connected_components(links, directed=False)[1].astype(np.int32)


def find_copies(x: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Group exact and near copies within each class, so that a split can keep them together.

    `x` holds scaled series (cases, channels, time), and `codes` (cases,) their classes. The result
    (cases,) has the same number for series that are copies of each other.
    """
    flat = x.reshape(len(x), -1)
    directions = np.random.default_rng(0).standard_normal((flat.shape[1], _PROJECTIONS), np.float32)
    sketches = flat @ directions if flat.shape[1] > _PROJECTIONS else flat
    # Sorted along one projection, copies are neighbours, and so nearly always share a block.
    order = np.argsort(flat @ directions[:, 0])
    by_class = (order[codes[order] == code] for code in np.unique(codes))
    blocks = [
        b for rows in by_class for b in np.array_split(rows, -(-len(rows) // _BLOCK)) if len(b) > 1
    ]
    trees, nearest = [_Dendrogram.of(sketches[block]) for block in blocks], np.full(len(x), np.nan)
    for block, tree in zip(blocks, trees, strict=True):
        nearest[block] = tree.next_height[: len(block)]
    copies = np.arange(len(x))
    for block, tree in zip(blocks, trees, strict=True):
        others = nearest[(codes != codes[block[0]]) & ~np.isnan(nearest)]
        copies[block] = block[tree.copies(np.median(others) if len(others) else 0)]
    return copies


def effective_cases(values: np.ndarray, groups: np.ndarray) -> float:
    """The effective sample size of the mean of `values` (cases,), given their `groups` (cases,).

    It is the number of cases divided by the design effect, the factor by which correlation within
    groups inflates the variance of the mean. Where groups are few, the estimate of that factor is
    shrunk towards the worst case, in which each group is worth only one case.
    """
    if not len(values):
        return 0.0
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    worst = np.square(sizes).sum() / len(values)
    residuals = values - values.mean()
    if len(sizes) < 2 or not residuals.any():
        return len(values) / worst
    observed = np.square(np.bincount(codes, residuals)).sum() / np.square(residuals).sum()
    observed *= len(sizes) / (len(sizes) - 1)
    design_effect = (len(sizes) * observed + _PRIOR_GROUPS * worst) / (len(sizes) + _PRIOR_GROUPS)
    return float(len(values) / np.clip(design_effect, 1, worst))


class _Dendrogram(NamedTuple):
    """The single-linkage clustering of n points. As in SciPy, merge i makes cluster n + i."""

    merges: np.ndarray  # (n - 1, 4): two clusters, their distance, and their combined size
    next_height: np.ndarray  # (2n - 1,) each cluster's distance from the nearest point outside it
    median: float  # The median of all pairwise distances.

    @classmethod
    def of(cls, points: np.ndarray) -> "_Dendrogram":
        distances = scipy.spatial.distance.pdist(points)
        distances[distances < _ROUNDING * np.abs(points).max()] = 0
        merges = scipy.cluster.hierarchy.linkage(distances)
        next_height = np.zeros(2 * len(points) - 1)
        next_height[merges[:, :2].astype(int)] = merges[:, 2:3]
        return cls(merges, next_height, float(np.median(distances)))

    def copies(self, others_nearest: float) -> np.ndarray:
        """For each point (n,), the index of the first point in its set of copies.

        `others_nearest` is the median nearest-neighbour distance within the other classes.
        """
        count, heights, sizes = len(self.merges) + 1, self.merges[:, 2], self.merges[:, 3]
        small = sizes <= max(_SMALL_SIZE, _SMALL_FRACTION * count)
        tight = heights <= _TIGHT_HEIGHT * self.median
        dense = (heights <= _DENSE_HEIGHT * others_nearest) & (sizes <= _DENSE_FRACTION * count)
        isolated = heights <= _ISOLATED_HEIGHT * self.next_height[count:]
        near_copies = isolated & ((small & tight) | (dense & (sizes > _SMALL_SIZE)))
        are_copies = (heights == 0) | near_copies
        # From the root down, each cluster of copies passes its number on to all that it contains.
        cluster = np.arange(2 * count - 1)
        for merge in reversed(range(count - 1)):
            if are_copies[merge] or cluster[count + merge] != count + merge:
                cluster[self.merges[merge, :2].astype(int)] = cluster[count + merge]
        _, first, codes = np.unique(cluster[:count], return_index=True, return_inverse=True)
        return first[codes]
