"""The prefix lengths at which held-out scores are kept and CausalRocket has its heads."""

import numpy as np

from jetsc.metrics import prefix_times


def checkpoints(horizon: int) -> np.ndarray:
    """Every twentieth of the horizon, and more near the start, where answers change fastest."""
    early = np.ceil(horizon * np.array([0.005, 0.0125, 0.025, 0.0375, 0.075, 0.125, 0.175, 0.225]))
    return np.unique(np.concatenate([[1], early, prefix_times(horizon)])).astype(np.int64)


def held_out_times(horizon: int) -> np.ndarray:
    """The checkpoints and the points midway between them."""
    times = checkpoints(horizon)
    return np.union1d(times, (times[1:] + times[:-1]) // 2)
