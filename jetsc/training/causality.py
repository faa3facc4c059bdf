"""Catching a network whose answer for a prefix depends on anything but that prefix."""

import numpy as np
import scipy  # Its parts load on first use, and only fitting needs them.

from jetsc.training.network import Examples, Network, Variables
from jetsc.training.scoring import logit_chunks

_CUTS = 5
_ROUNDING = 1e-3  # In log probability, and as a share of it.


def check_causal(network: Network, variables: Variables, data: Examples) -> None:
    """Score one series with other futures, and beside other series: its past must not change."""
    name, horizon = type(network).__name__, network.shape.horizon
    series, rng = data.x[data.lengths.argmax()], np.random.default_rng(0)
    # Cuts at many places, since a look ahead may stay inside a pooling window.
    cuts = np.unique(np.r_[1, horizon // 2 + 1, rng.integers(horizon, size=_CUTS)])
    past = np.arange(horizon) < cuts[:, None]
    noise = 3 * rng.standard_normal((len(cuts), *series.shape), np.float32)

    def score(x: np.ndarray) -> np.ndarray:
        chunks = logit_chunks(network, variables, x)
        return scipy.special.log_softmax(np.concatenate([own for _, own in chunks]), axis=-1)

    (alone,) = score(series[None])
    together = score(np.concatenate([series[None], np.where(past[:, None], series, noise)]))
    changed = (np.abs(together - alone) > _ROUNDING * (1 + np.abs(alone))).any(axis=-1)
    if changed[0].any():
        raise ValueError(f"{name}'s answer for a series depends on the other series in its batch")
    if len(leaks := np.argwhere(changed[1:] & past)):
        cut, time = leaks[0]
        raise ValueError(
            f"{name} reads the future: its answer after {time + 1} sample(s) changed when "
            f"those after sample {cuts[cut]} did"
        )
