"""`load`, which opens a saved classifier or monitor."""

from os import PathLike
from typing import Any

from jetsc.classifier import Classifier
from jetsc.monitoring.monitor import Monitor
from jetsc.storage.models import read_model


def load(path: str | PathLike[str]) -> Any:
    """Load a classifier or a monitor that this or an earlier release saved.

    Args:
        path: The folder that `save` wrote.

    Returns:
        (Classifier | Monitor): Whichever was saved.

    Raises:
        FileNotFoundError: If `path` does not exist.
        ValueError: If the folder is not a model, is damaged, or comes from a newer jetsc.

    Examples:
        >>> train, test = jetsc.load_ucr("DemoBellFunnel")
        >>> jetsc.fit(jetsc.CausalRocket(), train.x, train.y).save("model")
        >>> jetsc.load("model").classes.tolist()
        ['bell', 'cylinder', 'funnel']
    """
    fields = read_model(path)
    return Monitor(**fields) if "window" in fields else Classifier(**fields)
