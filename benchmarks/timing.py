"""The clock, and the size of each measurement."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

CLASSES = 10  # of the random series that are timed


@dataclass(frozen=True)
class Sizes:
    """What `python -m benchmarks` measures."""

    seconds: float = 3.0  # of repeats behind each median
    lengths: tuple[int, ...] = (150, 300, 750)
    round_steps: int = 30
    step_seconds: float = 12.0  # so that a peer's turn lasts about as long as our round
    torch_compile: bool = True
    prefix_cases: int = 8
    models: tuple[str, ...] = ("convnet", "sinn", "rocket", "ensemble")
    fleet: int = 10_000
    usual_cases: int = 300
    demo: tuple[str, ...] = ()  # options of the demo sweep
    race_sets: str = "Adiac,CricketX,Fish"
    race_steps: tuple[int | None, ...] = (None, 50, 100, 200, 400)  # None: the default
    peer_allowance: int = 3  # PyTorch trains for at least this many times our seconds
    peer_seconds: float = 240.0
    fit_sets: str = "paper"
    memory_fits: tuple[tuple[int, tuple[int, ...] | None], ...] = ((7500, None), (200_000, (50,)))
    compiled_programs: int = 3  # of each model's, for an H100
    early_sets: str = "FreezerSmallTrain,TwoLeadECG"
    early_steps: int = 200
    channels: int = 1000
    short_steps: int = 20  # of a network whose fit is timed for all that surrounds its steps
    inputs: tuple[tuple[int, int], ...] = ((64, 60), (800, 400))  # cases and length: small, large


SMOKE = Sizes(
    seconds=0.0,
    lengths=(20,),
    round_steps=2,
    step_seconds=0.0,
    torch_compile=False,
    prefix_cases=2,
    models=("sinn",),
    fleet=200,
    usual_cases=10,
    demo=("--steps", "2", "--models", "sinn-paper"),
    race_sets="ItalyPowerDemand",
    race_steps=(2,),
    peer_seconds=1.0,
    fit_sets="ItalyPowerDemand",
    memory_fits=((100, (50,)),),
    compiled_programs=1,
    early_sets="ItalyPowerDemand",
    early_steps=2,
    channels=10,
    short_steps=2,
    inputs=((64, 20), (64, 20)),
)


@dataclass(frozen=True)
class Setting:
    """What every part is given. `scratch` is an empty folder for its processes to share."""

    sizes: Sizes
    data_dir: str | None
    scratch: Path
    on_gpu: bool


def once(call: Callable[[], object]) -> float:
    """The seconds that `call` takes. It must wait for its own result."""
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def repeat(call: Callable[[], object], seconds: float) -> list[float]:
    """The times of `call`, repeated for `seconds`, and at least once."""
    times = [once(call)]
    while sum(times) < seconds:
        times.append(once(call))
    return times
