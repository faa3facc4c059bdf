"""The packages that jetsc needs, and a folder of wheels that supplies those a Python lacks."""

import importlib.metadata
import re
import tomllib
import zipfile
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WHEELS, SETS = ROOT / "data" / "gpu" / "wheels", ROOT / "data" / "gpu" / "sets"


def dependencies() -> list[str]:
    """The names of the packages that jetsc itself asks for."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    return [re.split(r"[^\w.-]", requirement)[0] for requirement in project["dependencies"]]


def absent(names: Iterable[str], site: Path | None = None) -> list[str]:
    """Those of `names` that neither this Python nor the folder `site` has."""

    def is_present(name: str) -> bool:
        in_site = importlib.metadata.distributions(name=name, path=[str(site)] if site else [])
        return bool([*importlib.metadata.distributions(name=name), *in_site])

    return [name for name in names if not is_present(name)]


def unpack_absent(folder: Path, site: Path) -> list[str]:
    """Unpack into `site` each wheel whose package this Python lacks, and return their names.

    An installed package is never shadowed by another version, and pip is not needed.
    """
    wheels = {wheel.name.split("-")[0]: wheel for wheel in sorted(folder.glob("*.whl"))}
    names = absent(wheels)
    for name in names:
        with zipfile.ZipFile(wheels[name]) as wheel:
            wheel.extractall(site)
    return names
