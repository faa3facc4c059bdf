"""Each part of the package imports only from its own layer and earlier ones, with no cycle."""

import ast
import graphlib
import importlib
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = [
    {"version", "settings", "series", "metrics"},
    {"ops", "compilation"},
    {"training"},
    {"models"},
    {"stopping"},
    {"pipeline", "fitted", "storage", "streaming", "classifier", "fitting"}
    | {"evaluation", "explanation", "testing", "monitoring", "loading", "export"},
    {"io", "datasets"},
    {"live"},
    {"plots", "reporting", "sweep", "cli", "integrations", "__init__", "__main__"},
]
# Their `plot` methods import `plots` when called.
DRAW_THEMSELVES = {"evaluation", "explanation", "monitoring"}

JAX = {"jax", "flax", "optax", "orbax", "tensorstore"}
INPUT_OUTPUT = {"io", "logging", "orbax", "os", "pathlib", "pickle", "shutil", "sys", "tqdm"}
INPUT_OUTPUT |= {"tensorstore"}


def imports_of(path, nested=True):
    """The full name of everything that a file imports: if `nested`, in functions and `if`s too."""
    package, tree = ".".join(path.parent.relative_to(ROOT).parts), ast.parse(path.read_bytes())
    for node in ast.walk(tree) if nested else tree.body:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def files_of(part):
    return [*ROOT.glob(f"jetsc/{part}.py"), *ROOT.glob(f"jetsc/{part}/**/*.py")]


def imports(part):
    return [name for path in files_of(part) for name in imports_of(path)]


def source_of(name):
    """The file that an imported name of jetsc's comes from, through the lazy lists of names."""
    place = ROOT.joinpath(*name.split("."))
    stub = place.parent / "__init__.pyi"
    files = [place.with_suffix(".py"), place / "__init__.py"]
    if path := next(filter(Path.is_file, files), None):
        return path
    if stub.is_file():
        return source_of(next(own for own in imports_of(stub) if own.endswith(f".{place.name}")))
    return source_of(name.rpartition(".")[0])


def test_importing_a_module_never_leads_back_to_it():
    graph = {
        path: {
            source_of(name) for name in imports_of(path, nested=False) if name.startswith("jetsc.")
        }
        for path in ROOT.glob("jetsc/**/*.py")
    }
    assert ROOT / "jetsc/classifier.py" in graph[ROOT / "jetsc/evaluation.py"]
    graphlib.TopologicalSorter(graph).prepare()


def test_no_code_asks_which_model_or_rule_it_has():
    import jetsc

    kinds = {type(model).__name__ for model in jetsc.MODELS.values()}
    kinds |= {rule.__name__ for rule in jetsc.RULES.values()} | {"GradientModel", "Thresholds"}
    for path in ROOT.glob("jetsc/**/*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            is_check = isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance"
            if is_check or isinstance(node, ast.MatchClass):
                assert not any(kind in ast.unparse(node) for kind in kinds), path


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
    [(part, JAX) for part in ("series", "metrics", "io", "datasets")]
    + [(part, INPUT_OUTPUT) for part in ("ops", "models", "stopping", "pipeline")],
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
        assert part.count(".") <= 1 or part.startswith("jetsc.integrations.")
        assert not name.startswith("_")
        assert name in getattr(module, "__all__", vars(module)) or (part, name) == ("jetsc", "cli")
