"""Opening a saved model of either kind."""

from os import PathLike
from typing import Any

from jetsc.classifier import Classifier
from jetsc.monitoring.monitor import Monitor
from jetsc.storage.models import read_model


def load(path: str | PathLike[str]) -> Any:
    """The `Classifier` or `Monitor` whose `save` wrote the folder `path`."""
    fields = read_model(path)
    return Monitor(**fields) if "window" in fields else Classifier(**fields)
