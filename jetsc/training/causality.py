"""A test that a network's logits for a prefix depend on nothing but that prefix."""

import numpy as np
import scipy  # SciPy loads its submodules on first use, so this import is cheap.

from jetsc.training.network import Examples, Network, Variables
from jetsc.training.scoring import logit_chunks

_CUTS = 5
_TOLERANCE = 1e-3  # The absolute and relative tolerance on a log probability.


def check_causal(network: Network, variables: Variables, data: Examples) -> None:
    """Raise ValueError if a prefix's logits change with later samples, or with other series.

    The longest series is scored alone, and then in a batch with copies of itself whose later
    samples are replaced by noise.
    """
    name, horizon = type(network).__name__, network.shape.horizon
    series, rng = data.x[data.lengths.argmax()], np.random.default_rng(0)
    # Several cuts are tried, because a network might look ahead only within a pooling window.
    cuts = np.unique(np.r_[1, horizon // 2 + 1, rng.integers(horizon, size=_CUTS)])
    past = np.arange(horizon) < cuts[:, None]
    noise = 3 * rng.standard_normal((len(cuts), *series.shape), np.float32)

    def score(x: np.ndarray) -> np.ndarray:
        chunks = logit_chunks(network, variables, x)
        return scipy.special.log_softmax(np.concatenate([logits for _, logits in chunks]), axis=-1)

    (alone,) = score(series[None])
    together = score(np.concatenate([series[None], np.where(past[:, None], series, noise)]))
    changed = (np.abs(together - alone) > _TOLERANCE * (1 + np.abs(alone))).any(axis=-1)
    if changed[0].any():
        raise ValueError(f"{name}'s answer for a series depends on the other series in its batch")
    if len(leaks := np.argwhere(changed[1:] & past)):
        cut, time = leaks[0]
        raise ValueError(
            f"{name} reads the future: its answer after {time + 1} sample(s) changed when "
            f"those after sample {cuts[cut]} did"
        )
