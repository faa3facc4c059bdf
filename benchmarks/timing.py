"""Timing helpers, and the problem sizes of each benchmark."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

CLASSES = 10  # The number of classes in the random series that are timed.


@dataclass(frozen=True)
class Sizes:
    """The problem sizes and time budgets of `python -m benchmarks`.

    Attributes:
        seconds: How long a call is repeated for, to take its median time.
        lengths: Series lengths. Parts that need only one use the first.
        round_steps: Training steps in one timed call.
        step_seconds: `seconds` for the training step, so that a turn fits a whole timed call.
        torch_compile: Whether to time `torch.compile` too.
        prefix_cases: The batch size when scoring every prefix.
        models: The names of the models to time.
        many_streams: The number of streams when measuring throughput.
        usual_cases: The number of series from which `scaling` scales up.
        demo: Options for the demo sweep.
        race_sets: The data sets of the race against PyTorch.
        race_steps: Our step budgets in the race; None is the default budget.
        peer_allowance: PyTorch trains for at least this multiple of our time.
        peer_seconds: The limit on PyTorch's training time.
        fit_sets: The data sets on which fits are timed.
        memory_fits: The number of series and the checkpoints of each fit whose memory is measured.
        compiled_programs: How many of each model's programs are compiled for an H100.
        early_sets: The data sets on which early stopping is timed.
        early_steps: The limit on training steps for those.
        channels: The number of channels in the many-channel fit.
        short_steps: Training steps where only the overhead around training is of interest.
        inputs: The number and length of the series in the small and the large input.
    """

    seconds: float = 3.0
    lengths: tuple[int, ...] = (150, 300, 750)
    round_steps: int = 30
    step_seconds: float = 12.0
    torch_compile: bool = True
    prefix_cases: int = 8
    models: tuple[str, ...] = ("convnet", "sinn", "rocket", "ensemble")
    many_streams: int = 10_000
    usual_cases: int = 300
    demo: tuple[str, ...] = ()
    race_sets: str = "Adiac,CricketX,Fish"
    race_steps: tuple[int | None, ...] = (None, 50, 100, 200, 400)
    peer_allowance: int = 3
    peer_seconds: float = 240.0
    fit_sets: str = "paper"
    memory_fits: tuple[tuple[int, tuple[int, ...] | None], ...] = ((7500, None), (200_000, (50,)))
    compiled_programs: int = 3
    early_sets: str = "FreezerSmallTrain,TwoLeadECG"
    early_steps: int = 200
    channels: int = 1000
    short_steps: int = 20
    inputs: tuple[tuple[int, int], ...] = ((64, 60), (800, 400))


SMOKE = Sizes(
    seconds=0.0,
    lengths=(20,),
    round_steps=2,
    step_seconds=0.0,
    torch_compile=False,
    prefix_cases=2,
    models=("sinn",),
    many_streams=200,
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
