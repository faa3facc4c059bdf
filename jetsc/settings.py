"""`Settings`, the base class of models and rules: validated, frozen dataclasses that save as JSON.

When settings are loaded, their class is looked up by name among the subclasses that the program
has already defined. Loading never imports a module.
"""

import base64
import dataclasses
import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np

HOME = "defined in"  # The JSON key that holds the module of a class from outside jetsc.

_BUILT_IN = "jetsc"

# Every subclass of Settings, by name and module. A later definition replaces an earlier one.
_classes: dict[tuple[str, str], type] = {}


class UnknownClassError(ValueError):
    """Stored settings belong to a class that this program has not defined."""


@dataclasses.dataclass(frozen=True, eq=False)
class Settings:
    """The base of frozen dataclasses that can be rebuilt from their fields alone.

    Subclasses validate their fields in `__post_init__`, with the `_require` methods.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        _classes[cls.__name__, _module_of(cls)] = cls

    def __post_init__(self) -> None:
        """Convert NumPy scalars to Python's and lists to tuples, so that they hash and save."""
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

    def _require_count(self, name: str, minimum: int = 1, optional: bool = False) -> None:
        self._require(
            name,
            lambda n: (optional and n is None) or (isinstance(n, int) and n >= minimum),
            f"a whole number from {minimum}",
        )

    def _require_number(self, name: str, low: float = 0, high: float = 1) -> None:
        """Require a finite number from `low` to `high`, and convert the field to a float."""
        self._require(
            name,
            lambda n: isinstance(n, Real) and math.isfinite(n) and low <= float(n) <= high,
            f"a finite number from {low} to {high}",
        )
        self._set(name, float(getattr(self, name)))

    def _require_probability(self, name: str) -> None:
        self._require_number(name)
        self._require(name, lambda value: 0 < value < 1, "above 0 and below 1")

    def _require_choice(self, name: str, choices: Sequence[str]) -> None:
        self._require(name, lambda value: value in choices, f"one of {', '.join(choices)}")


def describe(value: Any) -> Any:
    """Convert settings, or a field's value, to JSON values: `{"kind": class name, **fields}`.

    A value that JSON cannot hold, such as a function, is kept as its repr, which `rebuild` refuses.
    """
    if isinstance(value, Settings):
        named = {"kind": type(value).__name__}
        if (module := _module_of(type(value))) != _BUILT_IN:
            named[HOME] = module
        return named | {name: describe(item) for name, item in _fields(value).items()}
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
    """Rebuild the settings or value that `describe` converted. Lists come back as tuples."""
    if isinstance(stored, list):
        return tuple(map(rebuild, stored))
    if not isinstance(stored, dict):
        return stored
    if "kind" in stored:
        fields = dict(stored)
        kind = _find(fields.pop("kind"), fields.pop(HOME, _BUILT_IN))
        return kind(**{name: rebuild(item) for name, item in fields.items()})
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
        if extra := sorted(vars(settings).keys() - fields.keys()):
            raise ValueError(f"{extra[0]!r} is not one of its dataclass fields")
        if "kind" in fields:
            raise ValueError("a field may not be named 'kind'")
        if _find(kind.__name__, _module_of(kind)) is not kind:
            raise ValueError("a later class of the same name has taken its place")
        for part in _nested_settings(tuple(fields.values())):
            check_storable(part)
        if repr(describe(rebuild(describe(settings)))) != repr(describe(settings)):
            raise ValueError("making it again from its fields changes them")
    except (TypeError, ValueError) as error:
        raise ValueError(f"cannot save {kind.__name__}: {error}") from None


def _fields(settings: Settings) -> dict[str, Any]:
    return {field.name: getattr(settings, field.name) for field in dataclasses.fields(settings)}


def _nested_settings(value: Any) -> list[Settings]:
    """The `Settings` objects in a field's value, looking inside tuples, lists and dictionaries."""
    if isinstance(value, dict | tuple | list):
        values = value.values() if isinstance(value, dict) else value
        return [part for item in values for part in _nested_settings(item)]
    return [value] if isinstance(value, Settings) else []


def _module_of(kind: type) -> str:
    """A class's module. All of jetsc's count as one, so that moving a class breaks no file."""
    return _BUILT_IN if kind.__module__.startswith(f"{_BUILT_IN}.") else kind.__module__


def _find(name: str, module: str) -> type:
    """Look up a stored class. A user's class may be in another module, if its name is unique."""
    if (name, module) in _classes:
        return _classes[name, module]
    if module == _BUILT_IN:
        raise UnknownClassError(f"this jetsc has no {name}: upgrade jetsc")
    moved = [kind for key, kind in _classes.items() if key[0] == name and key[1] != _BUILT_IN]
    if len(moved) == 1:
        return moved[0]
    problem = "several other modules define one" if moved else "define or import it first"
    raise UnknownClassError(
        f"it needs the class {name}, which was in the module {module}: {problem}"
    )
