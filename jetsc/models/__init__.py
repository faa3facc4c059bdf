"""The built-in models, and the names by which the command line and the sweep know them."""

import difflib

from jetsc.models.convnet import EAConvNet
from jetsc.models.convnet.literal import FILTERS
from jetsc.models.ensemble import Ensemble
from jetsc.models.recurrent import Recurrent
from jetsc.models.rocket import CausalRocket
from jetsc.models.sinn import SINN
from jetsc.training.model import Model

__all__ = [
    "DEFAULT_MODEL",
    "FILTERS",
    "MODELS",
    "SINN",
    "CausalRocket",
    "EAConvNet",
    "Ensemble",
    "Model",
    "Recurrent",
    "model_named",
]

MODELS: dict[str, Model] = {
    "convnet": EAConvNet(),
    "sinn": SINN(),
    "rocket": CausalRocket(),
    "ensemble": Ensemble(),
    "convnet-paper": EAConvNet.paper(),
    "convnet-full": EAConvNet(rho=None),
    "convnet-sinn": EAConvNet(head="sinn"),
    "sinn-paper": SINN.paper(),
}
"""The built-in models and their presets, by name."""

DEFAULT_MODEL = "rocket"
"""The name of the model that is used when none is given."""


def model_named(name: str) -> Model:
    """Look up a built-in model.

    Args:
        name: A key of `MODELS`.

    Returns:
        That model's settings.

    Raises:
        ValueError: If there is no such model. The message lists the names.
    """
    if name not in MODELS:
        near = difflib.get_close_matches(name, MODELS, n=1)
        hint = f"did you mean {near[0]}? " if near else ""
        raise ValueError(f"no model is named {name!r}; {hint}choose from {', '.join(MODELS)}")
    return MODELS[name]
