"""The models: frozen settings that describe pure Flax networks."""

import difflib
from dataclasses import fields
from typing import Any

from jetsc.models.base import Examples, GradientModel, Model, Network, Shape, Variables
from jetsc.models.convnet import EAConvNet
from jetsc.models.ensemble import Ensemble
from jetsc.models.rocket import CausalRocket
from jetsc.models.sinn import SINN
from jetsc.models.trunk import FILTERS

__all__ = [
    "DEFAULT_MODEL",
    "FILTERS",
    "MODELS",
    "SINN",
    "CausalRocket",
    "EAConvNet",
    "Ensemble",
    "Examples",
    "GradientModel",
    "Model",
    "Network",
    "Shape",
    "Variables",
    "model_from_dict",
    "model_named",
    "model_to_dict",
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
DEFAULT_MODEL = "rocket"


def model_named(name: str) -> Model:
    """The entry of `MODELS`, or an error that lists them."""
    if name not in MODELS:
        near = difflib.get_close_matches(name, MODELS, n=1)
        hint = f"did you mean {near[0]}? " if near else ""
        raise ValueError(f"no model is named {name!r}; {hint}choose from {', '.join(MODELS)}")
    return MODELS[name]


def model_to_dict(model: Model) -> dict[str, Any]:
    """Every setting, as JSON values."""
    settings = {field.name: getattr(model, field.name) for field in fields(model)}
    if isinstance(model, Ensemble):
        settings["members"] = [model_to_dict(member) for member in model.members]
    return {"kind": type(model).__name__, **settings}


def model_from_dict(stored: dict[str, Any]) -> Model:
    """The inverse of `model_to_dict`."""
    kinds = {type(model).__name__: type(model) for model in MODELS.values()}
    try:
        settings = dict(stored)
        kind = kinds[settings.pop("kind")]
        if kind is Ensemble:
            settings["members"] = [model_from_dict(member) for member in settings["members"]]
        return kind(**settings)
    except (KeyError, TypeError) as error:
        raise ValueError(f"the stored model's settings are not valid: {error!r}") from error
