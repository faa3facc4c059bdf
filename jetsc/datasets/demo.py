"""Small synthetic data sets for examples and tests, which are generated rather than downloaded."""

import numpy as np
from jaxtyping import Float, Real

from jetsc.series.arrays import Dataset
from jetsc.series.recordings import Recordings

_LENGTH = 64
_TRAIN_CASES, _TEST_CASES = 90, 180

DEMO_RECORDINGS = "DemoPump"
_PUMPS, _TRAIN_PUMPS, _PUMP_SECONDS = 12, 8, 3600


def _bell_funnel(rng: np.random.Generator) -> dict[str, np.ndarray]:
    """One series of each class of Saito's (1994) cylinder-bell-funnel task."""
    time = np.arange(_LENGTH) / _LENGTH

    def event(first: float, last: float) -> np.ndarray:
        start, duration = rng.uniform(1 / 8, 1 / 4), rng.uniform(1 / 4, 3 / 4)
        phase = (time - start) / duration
        shape = np.where((phase >= 0) & (phase <= 1), first + (last - first) * phase, 0)
        return rng.normal(6, 1) * shape + rng.normal(size=_LENGTH)

    return {"cylinder": event(1, 1), "bell": event(0, 1), "funnel": event(1, 0)}


def _control_charts(rng: np.random.Generator) -> dict[str, np.ndarray]:
    """One series of each of the six control chart patterns of Alcock and Manolopoulos (1999)."""
    time = np.arange(_LENGTH)

    def shift() -> np.ndarray:
        return rng.uniform(7.5, 20) * (time >= rng.uniform(1 / 3, 2 / 3) * _LENGTH)

    patterns = {
        "normal": np.zeros(_LENGTH),
        "cyclic": rng.uniform(10, 15) * np.sin(2 * np.pi * time / rng.uniform(10, 15)),
        "rising": rng.uniform(0.2, 0.5) * time,
        "falling": -rng.uniform(0.2, 0.5) * time,
        "step up": shift(),
        "step down": -shift(),
    }
    return {name: 30 + shape + rng.uniform(-6, 6, _LENGTH) for name, shape in patterns.items()}


_GENERATORS = {"DemoBellFunnel": _bell_funnel, "DemoControlCharts": _control_charts}
DEMO_SETS = tuple(_GENERATORS)


def make_demo(name: str) -> tuple[Dataset, Dataset]:
    """The training and test series of one of DEMO_SETS, with balanced classes and a fixed seed."""
    rng = np.random.default_rng(DEMO_SETS.index(name))

    def draw(cases: int) -> Dataset:
        drawn: list[tuple[str, np.ndarray]] = []
        while len(drawn) < cases:
            drawn += _GENERATORS[name](rng).items()
        labels, series = zip(*drawn, strict=True)
        return Dataset(np.array(series), np.array(labels), name=name, synthetic=True)

    return draw(_TRAIN_CASES), draw(_TEST_CASES)


def make_demo_recordings() -> tuple[Recordings, Recordings]:
    """Generate DemoPump, a set of recordings of simulated pumps for trying a monitor.

    Each recording is `(3, 3600)`: flow, pressure and vibration for an hour, at one sample a second.
    Its samples are labelled "normal", apart from two "blockage" and two "bearing" faults.

    Returns:
        train: The recordings of eight pumps.
        test: The recordings of four other pumps.
    """
    rng = np.random.default_rng(len(DEMO_SETS))
    x, y = zip(*(_pump(rng) for _ in range(_PUMPS)), strict=True)
    ids = np.array([f"pump-{number + 1}" for number in range(_PUMPS)])
    channels = ("flow", "pressure", "vibration")
    train, test = (
        Recordings(list(x[rows]), list(y[rows]), ids[rows], channels, 1.0, DEMO_RECORDINGS, True)
        for rows in (slice(_TRAIN_PUMPS), slice(_TRAIN_PUMPS, None))
    )
    return train, test


def _pump(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A recording (3, time) with two faults of each kind, and its labels (time,)."""
    labels = np.full(_PUMP_SECONDS, "normal", object)
    faults = {"blockage": np.zeros(len(labels)), "bearing": np.zeros(len(labels))}
    for number, kind in enumerate(rng.permutation([*faults] * 2).tolist()):
        start, length = 400 + 800 * number + rng.integers(300), rng.integers(120, 280)
        labels[start : start + length] = kind
        onset = np.minimum(np.arange(1, length + 1) / rng.uniform(5, 40), 1)
        faults[kind][start : start + length] = rng.uniform(0.6, 1.4) * onset
    return pump_signal(rng, **faults), labels


def pump_signal(
    rng: np.random.Generator,
    blockage: Real[np.ndarray, " time"],
    bearing: Real[np.ndarray, " time"],
) -> Float[np.ndarray, "3 time"]:
    """Simulate one pump with the given faults.

    Each pump has a random operating point, and a slow demand that moves flow and pressure together.

    Args:
        rng: The source of the operating point, the demand and the noise.
        blockage: `(time,)` the severity of a blockage, which lowers the flow and raises the
            pressure. 0 is no fault, and 1 is a typical one.
        bearing: `(time,)` the severity of a worn bearing, which adds a tone to the vibration.

    Returns:
        `(3, time)` flow, pressure and vibration.
    """
    time = np.arange(len(blockage))
    periods, phases = rng.uniform(300, 1500, (3, 1)), rng.uniform(0, 1, (3, 1))
    demand = np.sin(2 * np.pi * (time / periods + phases)).mean(axis=0)
    flow = rng.uniform(28, 34) + demand - 1.2 * blockage
    pressure = rng.uniform(2, 2.6) + 0.1 * demand + 0.12 * blockage
    vibration = 0.25 * bearing * np.sin(2 * np.pi * time / rng.uniform(4, 6))
    noise = np.array([[0.5], [0.05], [rng.uniform(0.15, 0.22)]]) * rng.normal(size=(3, len(time)))
    return (np.stack([flow, pressure, 1 + vibration]) + noise).round(3)
