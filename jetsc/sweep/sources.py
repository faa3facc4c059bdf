"""Digests of the code that makes a result, so that no result of other code is reused.

jetsc is read from its files. Anyone else's model or rule is read from memory, since a class in a
notebook has no file, and a file may have changed since it was imported.
"""

import copyreg
import dataclasses
import dis
import functools
import importlib.util
import logging
import site
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from jetsc.settings import Settings
from jetsc.storage.digests import digest

PACKAGE = Path(__file__).parents[1]
# These parts only show or carry results. What `io` and `datasets` read is digested as data.
_NO_EFFECT = {"cli", "datasets", "integrations", "io", "plots", "sweep"}
_SWEEP_FILES_WITH_EFFECT = {f"sweep/{own}.py" for own in ("jobs", "resampling", "rules", "scores")}

_HEAP_TYPE = 1 << 9  # the flag of every class but those built into Python
_METHODS = (FunctionType, staticmethod, classmethod)

_log = logging.getLogger(__name__)


class Source(NamedTuple):
    """The code behind some models and rules."""

    digest: str  # of all of it; empty if it cannot be identified
    imported: dict[str, str]  # of each part that another process would import, by name


def package_digest() -> str:
    """Of those of jetsc's files that can affect a result, as they are on disk now."""
    paths = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("[!.]*.py")}
    return digest(
        {
            name: path.read_text(encoding="utf-8")
            for name, path in paths.items()
            if name.split("/")[0] not in _NO_EFFECT or name in _SWEEP_FILES_WITH_EFFECT
        }
    )


_AS_IMPORTED = package_digest()


def identify(*parts: Any) -> Source:
    """The source of jetsc, of the models and rules in `parts`, and of whatever they refer to."""
    reader = _Reader()
    try:
        if package_digest() != _AS_IMPORTED:
            raise ValueError("jetsc's files have changed since it was imported")
        whole = digest([_AS_IMPORTED, reader.read(parts)])
    except Exception as error:  # reading an object runs its own pickling code
        names = ", ".join(type(part).__name__ for part in parts)
        _log.warning("cannot identify the code of %s, so no result is reused: %s", names, error)
        return Source("", {"jetsc": _AS_IMPORTED})
    return Source(whole, {"jetsc": _AS_IMPORTED} | reader.imported)


class _Reader:
    """Turns objects into JSON values that change whenever their behaviour can.

    Installed libraries count by name and version, except for those that define a model or a rule.
    """

    def __init__(self) -> None:
        self.imported: dict[str, str] = {}
        self._own: set[str] = set()
        self._definitions: dict[Any, str] = {}

    def read(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, complex, str, bytes):
            return repr(value)
        if isinstance(value, type | FunctionType | ModuleType):
            return self._definition(value)
        if isinstance(value, Settings):
            kinds = [kind for kind in type(value).__mro__ if issubclass(kind, Settings)]
            self._own |= {kind.__module__.partition(".")[0] for kind in kinds} - {"jetsc"}
        return [self._definition(type(value)), self._content(value)]

    def _content(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self.read(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(digest(self.read(item)) for item in value)
        if isinstance(value, Mapping):
            return self.read(list(value.items()))
        if isinstance(value, CodeType):  # without its file and line numbers
            body = value.co_code, value.co_exceptiontable, value.co_consts
            return self.read([*body, value.co_names, value.co_varnames])
        if isinstance(value, property):
            return self.read([value.fget, value.fset])
        if isinstance(value, functools.cached_property):
            return self.read(value.func)
        if "__dataclass_fields__" in vars(type(value)):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            # A Flax module's private attributes count how many modules have been made.
            others = {k: v for k, v in getattr(value, "__dict__", {}).items() if k[0] != "_"}
            return self.read(fields | others)
        if hasattr(value, "__wrapped__"):  # such as by staticmethod, jax.jit or jax.custom_vjp
            held = [item for item in vars(value).values() if isinstance(item, FunctionType)]
            return self.read([value.__wrapped__, *held])
        if hasattr(value, "__array__") and (array := np.asarray(value)).dtype.kind in "biufc":
            return digest(None, {"": array})
        # Else what pickle would store.
        reduced = copyreg.dispatch_table.get(type(value), lambda _: value.__reduce_ex__(4))(value)
        return self.read([list(part) if isinstance(part, Iterator) else part for part in reduced])

    def _definition(self, value: Any) -> str:
        """The digest of a class, function or module; its name alone where it refers to itself."""
        if value not in self._definitions:
            is_module = isinstance(value, ModuleType)
            module = value.__name__ if is_module else value.__module__ or ""
            name = module if is_module else f"{module}.{value.__qualname__}"
            self._definitions[value] = name
            importable = is_module or _is_importable(value)
            body = self._version(module) if importable else None
            self._definitions[value] = digest([name, body or self._body(value)])
            if importable and not body and module != "__main__":
                self.imported[name] = self._definitions[value]
        return self._definitions[value]

    def _body(self, value: Any) -> Any:
        if not isinstance(value, FunctionType):
            members = {
                name: member
                for name, member in sorted(vars(value).items())
                if not name.startswith(("__", "_abc_")) or isinstance(member, _METHODS)
            }
            return self.read([getattr(value, "__bases__", ()), members])
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        parts = [value.__code__, value.__defaults__, value.__kwdefaults__, closure]
        if not self._version(value.__globals__.get("__name__", "")):  # else a library's wrapper
            parts += self._used_by(value.__code__, value.__globals__)
        return self.read(parts)

    def _used_by(self, code: CodeType, namespace: dict[str, Any]) -> Iterator[Any]:
        """The globals and the imports of a function, and of the functions inside it."""
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for index, step in enumerate(steps):
            if isinstance(step.argval, CodeType):
                yield from self._used_by(step.argval, namespace)
            elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                yield self._follow(namespace.get(step.argval), steps[index + 1 :])
            elif step.opname == "IMPORT_NAME":
                if not (version := self._version(step.argval)):
                    raise ValueError(f"{code.co_qualname} imports {step.argval} as it runs")
                yield version

    def _follow(self, value: Any, steps: list[dis.Instruction]) -> Any:
        """Of `helpers.scale`, only `scale` is used, not all of the module."""
        for step in steps:
            is_read = isinstance(value, ModuleType) and not self._version(value.__name__)
            if not (is_read and step.opname in ("LOAD_ATTR", "LOAD_METHOD")):
                break
            value = getattr(value, step.argval, None)
        return value

    def _version(self, module: str) -> str | None:
        """What stands for a module of jetsc, Python or an installed library; None for any other."""
        package = module.partition(".")[0]
        if package in ("", "__main__", *self._own):
            return None
        return _library_version(package)


@functools.cache
def _library_version(package: str) -> str | None:
    if package == "jetsc" or package in sys.stdlib_module_names:
        return package
    try:
        spec = importlib.util.find_spec(package)
    except ValueError:  # a module made in memory
        return None
    places = [*(spec.submodule_search_locations or [spec.origin or ""])] if spec else [""]
    folders = [*site.getsitepackages(), site.getusersitepackages()]
    if not all(any(Path(place).is_relative_to(f) for f in folders) for place in places):
        return None
    return f"{package} {getattr(importlib.import_module(package), '__version__', '')}"


def _is_importable(value: Any) -> bool:
    """Whether a class or function is found under its name, and is not made as a program runs."""
    if isinstance(value, type) and not value.__flags__ & _HEAP_TYPE:
        return True
    found = sys.modules.get(value.__module__)
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value
