"""How many programs a sweep compiles, worked out from the sizes of its sets."""

from jetsc.models import MODELS
from jetsc.training import Network, Shape


def count(name: str, sets: list[tuple[int, int, int]]) -> dict[str, int]:
    """The distinct programs of a model on one device, for sets of (series, length, classes)."""
    each = [MODELS[name].programs(Shape(1, length, classes), n) for n, length, classes in sets]
    distinct = set().union(*each)
    scoring = sum(isinstance(program, Network) for program in distinct)
    unshared = sum(map(len, each))
    return {"training": len(distinct) - scoring, "scoring": scoring, "unshared": unshared}
