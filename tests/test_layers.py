"""Each part of the package imports only from its own layer and those listed before it."""

import ast
import importlib
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = [
    {"version", "data", "metrics"},
    {"models"},
    {"training", "stopping", "compilation"},
    {"classifier", "streaming", "evaluation", "explanation", "checkpoint"},
    {"plots", "sweep", "cli", "integrations", "__init__", "__main__"},
]
DRAW_THEMSELVES = {"evaluation", "explanation"}  # Their `plot` methods import `plots` when called.

JAX = {"jax", "flax", "optax", "orbax"}
INPUT_OUTPUT = {"io", "logging", "orbax", "os", "pathlib", "pickle", "shutil", "sys", "tqdm"}


def imports(part):
    """The full name of everything that a part imports, inside functions too."""
    for path in [*ROOT.glob(f"jetsc/{part}.py"), *ROOT.glob(f"jetsc/{part}/**/*.py")]:
        package = ".".join(path.parent.relative_to(ROOT).parts)
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{module}.{alias.name}" for alias in node.names)


def test_every_part_has_a_layer():
    files = [*ROOT.glob("jetsc/*.py"), *(path.parent for path in ROOT.glob("jetsc/*/__init__.py"))]
    assert {path.stem for path in files} == set().union(*LAYERS)


@pytest.mark.parametrize("part", sorted(set().union(*LAYERS[:-1])))
def test_no_part_imports_from_a_later_layer(part):
    depth = next(depth for depth, layer in enumerate(LAYERS) if part in layer)
    allowed = set().union(*LAYERS[: depth + 1], ["plots"] if part in DRAW_THEMSELVES else [])
    # A bare `import jetsc` reaches every layer, through the public names.
    own = [f"{name}.__init__".split(".") for name in imports(part)]
    assert {name[1] for name in own if name[0] == "jetsc"} <= allowed


@pytest.mark.parametrize(
    ("part", "barred"),
    [("data", JAX), ("metrics", JAX), ("stopping", JAX), ("models", INPUT_OUTPUT)],
)
def test_the_core_keeps_to_its_libraries(part, barred):
    libraries = {name.split(".")[0] for name in imports(part)}
    assert "numpy" in libraries
    assert not libraries & barred


@pytest.mark.parametrize("folder", ["benchmarks", "scripts"])
def test_the_tools_use_only_the_names_that_each_part_exports(folder):
    used = [name.rpartition(".") for name in imports(f"../{folder}") if name.startswith("jetsc.")]
    assert used
    for part, _, name in used:
        module = importlib.import_module(part)
        assert part.count(".") <= 1
        assert not name.startswith("_")
        assert name in getattr(module, "__all__", vars(module)) or (part, name) == ("jetsc", "cli")
