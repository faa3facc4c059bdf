"""Digests of the source code behind a result, so that results are not reused after it changes.

jetsc itself is digested from its files. A user's model or rule is digested from the objects in
memory, since a class in a notebook has no file, and a file may have changed since its import.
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
# These subpackages cannot change a result, apart from the four files of the sweep listed below.
# `io` and `datasets` can, but only through the data, which have a separate digest.
_NO_EFFECT = {"cli", "datasets", "integrations", "io", "plots", "sweep"}
_SWEEP_FILES_WITH_EFFECT = {
    f"sweep/{name}.py" for name in ("jobs", "resampling", "rules", "scores")
}

_HEAP_TYPE = 1 << 9  # Py_TPFLAGS_HEAPTYPE, which Python's built-in classes lack.
_METHODS = (FunctionType, staticmethod, classmethod)

_log = logging.getLogger(__name__)


class Source(NamedTuple):
    """Digests of the code behind some models and rules.

    Attributes:
        digest: A digest of all of the code, or an empty string if it cannot be identified.
        imported: By name, a digest of each part that another process would import instead of
            receiving it pickled. A Ray worker checks these against what it has installed.
    """

    digest: str
    imported: dict[str, str]


def package_digest() -> str:
    """A digest of those of jetsc's files that can affect a result, as they are on disk now."""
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
    """Digest jetsc, the models and rules in `parts`, and everything that they refer to."""
    reader = _Reader()
    try:
        if package_digest() != _AS_IMPORTED:
            raise ValueError("jetsc's files have changed since it was imported")
        whole = digest([_AS_IMPORTED, reader.read(parts)])
    except Exception as error:  # An object's pickling code may raise anything.
        names = ", ".join(type(part).__name__ for part in parts)
        _log.warning("cannot identify the code of %s, so no result is reused: %s", names, error)
        return Source("", {"jetsc": _AS_IMPORTED})
    return Source(whole, {"jetsc": _AS_IMPORTED} | reader.imported)


class _Reader:
    """Converts objects to JSON values that change whenever the objects' behaviour could.

    An installed library is represented by its name and version, unless it defines one of the models
    or rules, in which case its code is read like the user's.
    """

    def __init__(self) -> None:
        self.imported: dict[str, str] = {}
        self._user_packages: set[str] = set()
        self._definitions: dict[Any, str] = {}

    def read(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, complex, str, bytes):
            return repr(value)
        if isinstance(value, type | FunctionType | ModuleType):
            return self._definition(value)
        if isinstance(value, Settings):
            kinds = [kind for kind in type(value).__mro__ if issubclass(kind, Settings)]
            self._user_packages |= {kind.__module__.partition(".")[0] for kind in kinds} - {"jetsc"}
        return [self._definition(type(value)), self._content(value)]

    def _content(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self.read(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(digest(self.read(item)) for item in value)
        if isinstance(value, Mapping):
            return self.read(list(value.items()))
        if isinstance(value, CodeType):  # File names and line numbers are left out.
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
        if hasattr(value, "__wrapped__"):  # As from staticmethod, jax.jit or jax.custom_vjp.
            functions = [item for item in vars(value).values() if isinstance(item, FunctionType)]
            return self.read([value.__wrapped__, *functions])
        if hasattr(value, "__array__") and (array := np.asarray(value)).dtype.kind in "biufc":
            return digest(None, {"": array})
        # For any other object, read what pickle would store.
        reduced = copyreg.dispatch_table.get(type(value), lambda _: value.__reduce_ex__(4))(value)
        return self.read([list(part) if isinstance(part, Iterator) else part for part in reduced])

    def _definition(self, value: Any) -> str:
        """The digest of a class, function or module. A recursive reference gets only its name."""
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
        """The members of a class or module, or a function's code and the values that it uses."""
        if not isinstance(value, FunctionType):
            members = {
                name: member
                for name, member in sorted(vars(value).items())
                if not name.startswith(("__", "_abc_")) or isinstance(member, _METHODS)
            }
            return self.read([getattr(value, "__bases__", ()), members])
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        parts = [value.__code__, value.__defaults__, value.__kwdefaults__, closure]
        # The globals of a wrapper that a library made are covered by that library's version.
        if not self._version(value.__globals__.get("__name__", "")):
            parts += self._used_by(value.__code__, value.__globals__)
        return self.read(parts)

    def _used_by(self, code: CodeType, namespace: dict[str, Any]) -> Iterator[Any]:
        """Yield the globals and imports that a function and its nested functions use."""
        ops = [op for op in dis.get_instructions(code) if op.opname != "EXTENDED_ARG"]
        for index, op in enumerate(ops):
            if isinstance(op.argval, CodeType):
                yield from self._used_by(op.argval, namespace)
            elif op.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                yield self._follow(namespace.get(op.argval), ops[index + 1 :])
            elif op.opname == "IMPORT_NAME":
                if not (version := self._version(op.argval)):
                    raise ValueError(f"{code.co_qualname} imports {op.argval} as it runs")
                yield version

    def _follow(self, value: Any, ops: list[dis.Instruction]) -> Any:
        """Resolve `helpers.scale` to `scale`, so that the rest of a user's module is ignored."""
        for op in ops:
            is_user_module = isinstance(value, ModuleType) and not self._version(value.__name__)
            if not (is_user_module and op.opname in ("LOAD_ATTR", "LOAD_METHOD")):
                break
            value = getattr(value, op.argval, None)
        return value

    def _version(self, module: str) -> str | None:
        """The name and version that represent a library's module; None for the user's code."""
        package = module.partition(".")[0]
        if package in ("", "__main__", *self._user_packages):
            return None
        return _library_version(package)


@functools.cache
def _library_version(package: str) -> str | None:
    """The name of jetsc or a standard module, "NAME VERSION" if installed, and otherwise None."""
    if package == "jetsc" or package in sys.stdlib_module_names:
        return package
    try:
        spec = importlib.util.find_spec(package)
    except ValueError:  # The module was created in memory, so it has no spec.
        return None
    paths = [*(spec.submodule_search_locations or [spec.origin or ""])] if spec else [""]
    folders = [*site.getsitepackages(), site.getusersitepackages()]
    if not all(any(Path(path).is_relative_to(f) for f in folders) for path in paths):
        return None
    return f"{package} {getattr(importlib.import_module(package), '__version__', '')}"


def _is_importable(value: Any) -> bool:
    """Whether a class or function can be imported by its name, unlike a local or a lambda."""
    if isinstance(value, type) and not value.__flags__ & _HEAP_TYPE:
        return True
    found = sys.modules.get(value.__module__)
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value
