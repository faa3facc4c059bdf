"""Migration of a saved classifier or monitor from format version 2 to the current format."""

from typing import Any

import jax
import numpy as np
from flax.traverse_util import unflatten_dict

from jetsc.series.schema import Schema
from jetsc.storage.digests import owner_digest
from jetsc.storage.folder import Arrays

_INVERSE_TEMPERATURE = "calibration.inverse_temperature"
# A version 2 monitor's parameters that are no longer used.
_DROPPED = tuple(f"variables.params.{name}" for name in ("holds", "climbs", "reaches"))


def upgrade_model(description: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """Rename the calibration's inverse temperature, and convert `reading` to a `Schema`."""
    arrays = dict(arrays)
    arrays[_INVERSE_TEMPERATURE] = arrays.pop("calibration.sharpness")
    if description["reading"] is not None:
        description = description | {"reading": Schema.from_dict(description["reading"]).as_dict()}
    return (
        _upgrade_monitor(description, arrays) if "monitor" in description else (description, arrays)
    )


def _upgrade_monitor(description: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """Keep a monitor's classifier head and alarm thresholds, and turn off the later features.

    It gets no anomaly detector, and its baseline is not frozen during events. `stream_owner`
    records its version 2 digest, so that the stream state it saved can still be restored.
    """
    old, parts = description["monitor"], unflatten_dict(arrays, sep=".")
    weights = parts["variables"], arrays["scaler.centre"], arrays[_INVERSE_TEMPERATURE]
    about = [description["classes"], description["normalise"], old["normal"]]
    monitor = old | {
        "budget": old["budget"] | {"time_on": 1.0},
        "alarm_window": old["window"],
        "off_delay": old["patience"],
        "anomaly_weight": 0.0,
        "pauses": True,
        "stream_owner": owner_digest(about, jax.tree.leaves(weights)),
    }
    levels = len(arrays["held_out.false_alarms"])
    added = {
        "held_out.detections": arrays["held_out.delays"],
        "held_out.overdue": arrays["held_out.wrongly_on"].sum(axis=1),
        "variables.params.profiles": arrays["variables.params.head.measures"].T,
        "biases": np.zeros(levels, np.float32),
        "anomaly_levels": np.zeros(0, np.float32),
    }
    kept = {name: array for name, array in arrays.items() if name not in _DROPPED}
    return description | {"monitor": monitor}, kept | added
