"""What models and rules share: checked, frozen settings that can be written as JSON and read back.

A stored class is found again by its name among the classes that the program has defined. Nothing
is ever imported for it.
"""

import base64
import dataclasses
import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np

HOME = "defined in"  # The key that names an outside class's module.

_BUILT_IN = "jetsc"

_classes: dict[tuple[str, str], type] = {}  # by name and home; the latest definition stands


class UnknownClassError(ValueError):
    """Stored settings belong to a class that this program has not defined."""


@dataclasses.dataclass(frozen=True, eq=False)
class Settings:
    """The base of frozen dataclasses whose fields are all that there is to know about them."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        _classes[cls.__name__, _home(cls)] = cls

    def __post_init__(self) -> None:
        """Keep numbers and lists as plain, hashable values, so that they compare and save."""
        for name, value in vars(self).items():
            if isinstance(value, np.generic | list):
                self._set(name, tuple(value) if isinstance(value, list) else value.item())

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _require(self, name: str, holds: Callable[[Any], bool], wanted: str) -> None:
        value = getattr(self, name)
        try:
            valid = holds(value)
        except TypeError:
            valid = False
        if not valid:
            raise ValueError(f"{type(self).__name__}: {name} must be {wanted}, not {value!r}")

    def _require_count(self, name: str, least: int = 1, optional: bool = False) -> None:
        self._require(
            name,
            lambda n: (optional and n is None) or (isinstance(n, int) and n >= least),
            f"a whole number from {least}",
        )

    def _require_number(self, name: str, low: float = 0, high: float = 1) -> None:
        """Also makes it a float."""
        self._require(
            name,
            lambda n: isinstance(n, Real) and math.isfinite(n) and low <= float(n) <= high,
            f"a finite number from {low} to {high}",
        )
        self._set(name, float(getattr(self, name)))

    def _require_chance(self, name: str) -> None:
        self._require_number(name)
        self._require(name, lambda chance: 0 < chance < 1, "above 0 and below 1")

    def _require_choice(self, name: str, choices: Sequence[str]) -> None:
        self._require(name, lambda value: value in choices, f"one of {', '.join(choices)}")


def describe(value: Any) -> Any:
    """Settings as JSON values: `{"kind": the class's name, **its fields}`.

    What JSON cannot hold, such as a function, is only named, and `rebuild` refuses it.
    """
    if isinstance(value, Settings):
        named = {"kind": type(value).__name__}
        if (home := _home(type(value))) != _BUILT_IN:
            named[HOME] = home
        return named | {name: describe(own) for name, own in _fields(value).items()}
    if isinstance(value, np.generic):
        return describe(value.item())
    if type(value) in (tuple, list):
        return [describe(part) for part in value]
    if type(value) is dict:
        return {"items": describe(list(value.items()))}
    if hasattr(value, "__array_namespace__") and value.dtype.kind in "biufU":
        array = np.asarray(value)
        content = base64.b64encode(array.tobytes()).decode()
        return {"dtype": array.dtype.str, "shape": list(array.shape), "base64": content}
    return value if type(value) in (type(None), bool, int, float, str) else {"opaque": repr(value)}


def rebuild(stored: Any) -> Any:
    """The inverse of `describe`."""
    if isinstance(stored, list):
        return tuple(map(rebuild, stored))
    if not isinstance(stored, dict):
        return stored
    if "kind" in stored:
        fields = dict(stored)
        kind = _find(fields.pop("kind"), fields.pop(HOME, _BUILT_IN))
        return kind(**{name: rebuild(own) for name, own in fields.items()})
    if "items" in stored:
        return dict(rebuild(stored["items"]))
    if "base64" in stored:
        content = bytearray(base64.b64decode(stored["base64"]))
        return np.frombuffer(content, stored["dtype"]).reshape(stored["shape"])
    raise ValueError(f"{stored['opaque']:.80} is not a number, text, array, tuple or dictionary")


def check_storable(settings: Settings) -> None:
    """Refuse settings that `describe` and `rebuild` would not bring back as they are."""
    kind = type(settings)
    try:
        fields = _fields(settings)
        if strays := sorted(vars(settings).keys() - fields.keys()):
            raise ValueError(f"{strays[0]!r} is not one of its dataclass fields")
        if "kind" in fields:
            raise ValueError("a field may not be named 'kind'")
        if _find(kind.__name__, _home(kind)) is not kind:
            raise ValueError("a later class of the same name has taken its place")
        for part in _parts(tuple(fields.values())):
            check_storable(part)
        if repr(describe(rebuild(describe(settings)))) != repr(describe(settings)):
            raise ValueError("making it again from its fields changes them")
    except (TypeError, ValueError) as error:
        raise ValueError(f"cannot save {kind.__name__}: {error}") from None


def _fields(settings: Settings) -> dict[str, Any]:
    return {field.name: getattr(settings, field.name) for field in dataclasses.fields(settings)}


def _parts(value: Any) -> list[Settings]:
    """The settings that a field holds."""
    if isinstance(value, dict | tuple | list):
        values = value.values() if isinstance(value, dict) else value
        return [part for own in values for part in _parts(own)]
    return [value] if isinstance(value, Settings) else []


def _home(kind: type) -> str:
    """A class's module. Ours all count as one, so that they can move."""
    return _BUILT_IN if kind.__module__.startswith(f"{_BUILT_IN}.") else kind.__module__


def _find(name: str, home: str) -> type:
    """An outside class may have moved, as from a training script into a module."""
    if (name, home) in _classes:
        return _classes[name, home]
    if home == _BUILT_IN:
        raise UnknownClassError(f"this jetsc has no {name}: upgrade jetsc")
    moved = [kind for key, kind in _classes.items() if key[0] == name and key[1] != _BUILT_IN]
    if len(moved) == 1:
        return moved[0]
    problem = "several other modules define one" if moved else "define or import it first"
    raise UnknownClassError(f"it needs the class {name}, which was in the module {home}: {problem}")
