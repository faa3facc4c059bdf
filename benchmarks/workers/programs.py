"""How many programs a sweep compiles, worked out from the sizes of its sets."""

import numpy as np

from jetsc.models import MODELS
from jetsc.training import GradientModel, Shape, padded_cases


def count(name: str, sets: list[tuple[int, int, int]]) -> dict[str, int]:
    """The distinct programs of a model on one device, for sets of (series, length, classes)."""
    model, training, scoring = MODELS[name], [], []
    assert isinstance(model, GradientModel)
    for cases, length, classes in sets:
        shape = Shape(1, length, classes)
        for candidate in model.candidates(shape, np.arange(cases) % classes):
            program = candidate.program(shape)
            training.append((program, padded_cases(cases, length)))
            scoring.append(program.network)
    distinct = {"training": len(set(training)), "scoring": len(set(scoring))}
    return {**distinct, "unshared": len(training) + len(scoring)}
