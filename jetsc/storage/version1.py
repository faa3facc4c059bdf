"""Migration of a saved classifier from format version 1 to the current format."""

from typing import Any

import numpy as np

from jetsc.series.scores import FORMAT_1_RIVAL_WEIGHT
from jetsc.settings import describe, rebuild
from jetsc.storage.folder import Arrays
from jetsc.training.familiarity import TrainingLimits

_OLD_CALIBRATION_KEY, _CALIBRATION_KEY = "calibration.sharpness", "calibration.inverse_temperature"
_TABLES = ("times", "thresholds", "costs")
_RULE_KINDS = {
    "best-hm": "BestHarmonicMean",
    "threshold": "Threshold",
    "fixed-time": "FixedTime",
    "ecdire": "ECDIRE",
    "margin-time": "MarginTime",
    "min-cost": "MinCost",
    "guarantee": "Guarantee",
}
# Settings added after version 1, at the values that reproduce its networks.
_LATER_SETTINGS: dict[str, dict[str, Any]] = {
    "EAConvNet": {"round_length": False},
    "CausalRocket": {"gated": False},
}


def upgrade_model(description: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """Convert a version 1 model, whose policy was always threshold tables among the arrays."""
    old = description["policy"]
    policy = {
        "kind": "Thresholds",
        "rule": {"kind": _RULE_KINDS[old["rule"]], **old["settings"]},
        "summary": old["summary"],
        "certified": old["rule"] == "guarantee",
        "rival_weight": old["rival_weight"],
        **{name: describe(arrays.get(f"policy.{name}")) for name in _TABLES},
    }
    new = {"model": _upgrade_settings(description["model"]), "policy": policy, "reading": None}
    arrays = arrays | _added_arrays(arrays)
    arrays[_CALIBRATION_KEY] = arrays.pop(_OLD_CALIBRATION_KEY)
    return description | new, arrays


def downgrade_model(description: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """The inverse of `upgrade_model`. Version 1 stream state holds a digest of this form."""
    new = description["policy"]
    settings = dict(new["rule"] or {})
    settings.pop("per_class", None)
    names = {kind: name for name, kind in _RULE_KINDS.items()}
    policy = {
        "rule": names.get(settings.pop("kind", "")),
        "settings": settings,
        "summary": new["summary"],
        "rival_weight": new.get("rival_weight"),
    }
    tables = {f"policy.{name}": rebuild(new[name]) for name in _TABLES if new.get(name)}
    kept = {key: value for key, value in description.items() if key != "reading"}
    kept["model"] = _downgrade_settings(kept["model"])
    added = _added_arrays(arrays)
    arrays = {name: array for name, array in arrays.items() if name not in added} | tables
    arrays[_OLD_CALIBRATION_KEY] = arrays.pop(_CALIBRATION_KEY)
    return kept | {"policy": policy}, arrays


def _upgrade_settings(model: dict[str, Any]) -> dict[str, Any]:
    if "members" in model:
        return model | {"members": [_upgrade_settings(member) for member in model["members"]]}
    return model | _LATER_SETTINGS.get(model["kind"], {})


def _downgrade_settings(model: dict[str, Any]) -> dict[str, Any]:
    if "members" in model:
        return model | {"members": [_downgrade_settings(member) for member in model["members"]]}
    later = _LATER_SETTINGS.get(model["kind"], {})
    return {name: value for name, value in model.items() if name not in later}


def _added_arrays(arrays: Arrays) -> Arrays:
    """The arrays that version 1 lacked, at values that keep its behaviour.

    It had no groups, fill values or limits for unfamiliar series, and its rules gave the runner-up
    class a fixed weight.
    """
    channels = len(arrays["scaler.centre"])
    familiar = TrainingLimits.anything(channels)._asdict()
    return {
        "held_out.groups": np.arange(len(arrays["held_out.codes"]), dtype=np.int32),
        "held_out.withheld": np.zeros(len(arrays["held_out.codes"]), np.float32),
        "held_out.rival_weight": np.array(FORMAT_1_RIVAL_WEIGHT),
        "seen_groups": np.zeros(0, np.uint64),
        "scaler.fills": np.zeros((0, channels)),
        "scaler.used": np.ones(channels, bool),
        **{f"familiar.{name}": limits for name, limits in familiar.items()},
    }
