"""Conversion between a classifier or monitor and its stored form: JSON, and named arrays."""

import os
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from flax.traverse_util import unflatten_dict

# A stored model or rule is looked up by name among the classes that have been imported.
from jetsc import models  # noqa: F401
from jetsc.monitoring.tally import Tally
from jetsc.series.scores import HeldOut
from jetsc.settings import check_storable, describe, rebuild
from jetsc.stopping import rules  # noqa: F401
from jetsc.stopping.calibration import Calibration
from jetsc.storage import version1, version2
from jetsc.storage.folder import Arrays, read_folder, write_folder
from jetsc.training.familiarity import TrainingLimits
from jetsc.training.network import Shape, Variables
from jetsc.training.scaling import Scaler

if TYPE_CHECKING:
    from jetsc.classifier import Classifier
    from jetsc.monitoring.monitor import Monitor

# Fields that are stored as arrays: single arrays first, then pytrees of them.
_PLAIN_PARTS = ("priors", "seen", "seen_groups")
_SHARED_PARTS = ("variables", "scaler", "familiar", "calibration", "held_out")
_MONITOR_PARTS = ("held_out_anomalies", "biases", "anomaly_levels")
# A monitor's fields that are stored as JSON.
_MONITOR_SETTINGS = (
    *("window", "alarm_window", "normal", "budget", "sample_seconds", "off_delay"),
    *("anomaly_weight", "pauses", "stream_owner"),
)


def write_model(clf: "Classifier", path: str | os.PathLike[str]) -> None:
    """Save a classifier, after checking that loading would be able to rebuild it."""
    check_storable(clf.model)
    check_storable(clf.policy)
    description, arrays = flatten_model(clf)
    try:
        _assemble(description, arrays)
    except ValueError as error:
        raise ValueError(f"cannot save {type(clf.model).__name__}: {error}") from None
    write_folder(path, description, arrays)


def write_monitor(monitor: "Monitor", path: str | os.PathLike[str]) -> None:
    write_folder(path, *flatten_model(monitor))


def read_model(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a folder of any released format, as the arguments of `Classifier` or `Monitor`."""

    def assemble(version: int, description: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
        if version == 1:
            description, arrays = version1.upgrade_model(description, arrays)
        if version == 2:
            description, arrays = version2.upgrade_model(description, arrays)
        return _assemble(description, arrays)

    return read_folder(path, assemble)


def flatten_model(model: Any) -> tuple[dict[str, Any], Arrays]:
    """Split a classifier or monitor into a JSON description, and NumPy arrays by dotted name."""
    parts = {part: getattr(model, part) for part in (*_SHARED_PARTS, *_PLAIN_PARTS)}
    description = {
        "shape": {axis: int(size) for axis, size in model.shape._asdict().items()},
        "classes": model.classes.tolist(),
        "classes_dtype": model.classes.dtype.str,
        "channel_names": model.channel_names,
        "normalise": model.scaler.kind,
        "reading": model.reading,
    }
    if hasattr(model, "window"):
        settings = {name: describe(getattr(model, name)) for name in _MONITOR_SETTINGS}
        parts |= {part: getattr(model, part) for part in _MONITOR_PARTS}
        return description | {"monitor": settings}, _by_name(parts)
    parts["held_out"] = model.held_out._replace(classes=None, priors=None)
    description |= {"model": describe(model.model), "policy": describe(model.policy)}
    return description, _by_name(parts)


def _assemble(description: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
    """The inverse of `flatten_model`, which gives the model's fields by name."""

    def part(name: str) -> dict[str, Any]:
        prefix = f"{name}."
        return {k.removeprefix(prefix): a for k, a in arrays.items() if k.startswith(prefix)}

    names = description["channel_names"]
    shared: dict[str, Any] = {
        "classes": np.array(description["classes"], dtype=description["classes_dtype"]),
        **{name: arrays[name] for name in _PLAIN_PARTS},
        "scaler": Scaler(kind=description["normalise"], **part("scaler")),
        # Formats before version 3 lack the limits on missing readings, which stay infinite.
        "familiar": TrainingLimits.anything(description["shape"]["channels"])._replace(
            **part("familiar")
        ),
        "calibration": Calibration(**part("calibration")),
        "channel_names": None if names is None else tuple(names),
        "reading": description["reading"],
    }
    if "monitor" in description:
        anomalies = part("held_out_anomalies")
        return dict(
            variables=unflatten_dict(part("variables"), sep="."),
            held_out=Tally(**part("held_out")),
            held_out_anomalies=Tally(**anomalies) if anomalies else None,
            biases=arrays["biases"],
            anomaly_levels=arrays["anomaly_levels"],
            **{name: rebuild(description["monitor"][name]) for name in _MONITOR_SETTINGS},
            **shared,
        )
    model, shape = rebuild(description["model"]), Shape(**description["shape"])
    return dict(
        model=model,
        shape=shape,
        variables=_restore_variables(model.network(shape).blank_variables(), part("variables")),
        held_out=HeldOut(**part("held_out")),
        policy=rebuild(description["policy"]),
        **shared,
    )


def _restore_variables(template: Variables, weights: Arrays) -> Variables:
    """Arrange stored weights like `template`, checking their shapes, which Orbax does not."""
    needed = {name: leaf.shape for name, leaf in _by_name(template).items()}
    found = {name: array.shape for name, array in weights.items()}
    for name in sorted(needed.keys() | found.keys()):
        if needed.get(name) != found.get(name):
            raise ValueError(
                f"its weight {name} has shape {found.get(name)} "
                f"where the network needs {needed.get(name)}"
            )
    return jax.tree.unflatten(jax.tree.structure(template), [weights[name] for name in needed])


def _by_name(tree: Any) -> Arrays:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): np.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
