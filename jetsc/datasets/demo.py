"""Small synthetic sets that need no download. They are not the archive's sets."""

import numpy as np

from jetsc.series.arrays import Dataset

_LENGTH = 64
_TRAIN_CASES, _TEST_CASES = 90, 180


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
