"""Series that are not independent: those of one subject or machine, and copies of one another."""

from typing import Any

import numpy as np
import scipy  # Its parts load on first use, and only fitting needs them.

_SKETCH = 48  # Random projections that stand in for a series.
_BLOCK = 2000  # Series compared with each other at once.
_NEAR = 0.15  # Copies are within this share of their class's median distance,
_ISOLATED = 0.25  # and of their distance from any other series.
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
    copies = np.arange(len(x))
    # Sorted along one projection, copies are neighbours, and so nearly always share a block.
    order = np.argsort(sketches[:, 0] if sketches is not flat else flat @ directions[:, 0])
    for code in np.unique(codes):
        members = order[codes[order] == code]
        for block in np.array_split(members, -(-len(members) // _BLOCK)):
            copies[block] = block[_tight_clusters(sketches[block])]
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


def _tight_clusters(points: np.ndarray) -> np.ndarray:
    """(points,): each point's representative, by single linkage."""
    count = len(points)
    if count < 2:
        return np.arange(count)
    distances = scipy.spatial.distance.pdist(points)
    distances[distances < _ROUNDING * np.abs(points).max()] = 0
    merges, usual = scipy.cluster.hierarchy.linkage(distances), np.median(distances)
    children, heights = merges[:, :2].astype(int), merges[:, 2]
    next_height = np.zeros(2 * count - 1)
    next_height[children] = heights[:, None]
    is_tight = heights <= np.minimum(_NEAR * usual, _ISOLATED * next_height[count:])
    cluster = np.arange(2 * count - 1)
    for merge in reversed(range(count - 1)):
        if is_tight[merge] or cluster[count + merge] != count + merge:
            cluster[children[merge]] = cluster[count + merge]
    _, first, codes = np.unique(cluster[:count], return_index=True, return_inverse=True)
    return first[codes]
