"""The digest of code from outside jetsc changes with the code, and with nothing else."""

import os
import subprocess
import sys
import types

import pytest

import jetsc
from jetsc.sweep import sources

HELPERS = """
GAIN = 2
def scale(x): return GAIN * x
def unused(): return 1
"""

NOTEBOOK = """
import dataclasses, enum, functools, logging, re, typing
import flax.linen as nn, jax, jax.numpy as jnp, numpy as np, optax
import helpers

TABLE, NAMES, WEIGHTS = np.arange(3), {"a", "b", "c"}, jnp.ones(4)
OPTIMISER, PATTERN, LOG = optax.adam(0.01), re.compile("x+"), logging.getLogger("mine")
first, second = (lambda: 1), (lambda: 2)

class Side(enum.Enum):
    LEFT = 5

class State(typing.NamedTuple):
    count: int = 6

@jax.jit
def squash(x): return jnp.tanh(x)

@jax.custom_vjp
def clip(x): return x
clip.defvjp(lambda x: (x, None), lambda _, g: (7 * g,))

def again(n): return again(n - 1) if n else 8

def adder(n): return lambda x: x + n

class Cell(nn.Module):
    width: int = 9
    activation: typing.Callable = nn.relu
    @nn.compact
    def __call__(self, x): return nn.Dense(self.width)(x) + 10

class Base:
    @property
    def offset(self): return 11
    @staticmethod
    def fixed(by=12): return by

@dataclasses.dataclass(frozen=True)
class Mine(Base):
    cell: nn.Module
    shift: typing.Callable
    def run(self, x):
        import scipy.special
        used = TABLE, NAMES, WEIGHTS, OPTIMISER, PATTERN, LOG, Side.LEFT, State(), first, second
        return [squash(clip(helpers.scale(v))) for v in x], again(1), used

model = Mine(Cell(), functools.partial(adder(13), 14))
"""


def identify(monkeypatch, old="", new="", name="__main__"):
    """Run the two texts, edited, as a notebook runs its cells: with no file behind them."""
    assert old in HELPERS + NOTEBOOK
    for module, text in (("helpers", HELPERS), (name, NOTEBOOK)):
        monkeypatch.setitem(sys.modules, module, types.ModuleType(module))
        exec(text.replace(old, new), vars(sys.modules[module]))
    return sources.identify(sys.modules[name].model)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("GAIN = 2", "GAIN = 3"),
        ("GAIN * x", "GAIN + x"),
        ("arange(3)", "arange(1, 4)"),
        ('"c"}', '"d"}'),
        ("ones(4)", "zeros(4)"),
        ("adam(0.01)", "adam(0.02)"),
        ('"x+"', '"y+"'),
        ("first, second =", "second, first ="),
        ("tanh", "sin"),
        ("nn.relu", "nn.gelu"),
        ("LEFT = 5", "LEFT = 0"),
        ("int = 6", "int = 0"),
        ("7 * g", "0 * g"),
        ("else 8", "else 0"),
        ("Cell()", "Cell(3)"),
        *((str(number), "0") for number in range(10, 15)),
    ],
)
def test_an_edit_to_anything_that_a_model_uses_changes_the_digest(monkeypatch, old, new):
    before, after = identify(monkeypatch).digest, identify(monkeypatch, old, new).digest
    assert "" != before != after != ""


@pytest.mark.parametrize(
    ("old", "new"),
    [("class Base:", "# A comment.\n\nclass Base:"), ("unused(): return 1", "unused(): pass")],
)
def test_comments_and_unused_code_do_not_change_the_digest(monkeypatch, old, new):
    assert identify(monkeypatch).digest == identify(monkeypatch, old, new).digest != ""


def test_another_process_finds_the_same_digest(monkeypatch, tmp_path):
    (tmp_path / "helpers.py").write_text(HELPERS)
    script = NOTEBOOK + "from jetsc.sweep.sources import identify\nprint(identify(model).digest)"
    path = os.pathsep.join([str(tmp_path), str(sources.PACKAGE.parent)])
    env = os.environ | {"PYTHONHASHSEED": "1", "PYTHONPATH": path}
    printed = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
    assert printed.strip() == identify(monkeypatch).digest != ""


def test_a_module_imported_only_as_the_model_runs_cannot_be_identified(monkeypatch, caplog):
    assert identify(monkeypatch, "import scipy.special", "import more_helpers").digest == ""
    assert "Mine.run imports more_helpers as it runs" in caplog.text


def test_what_a_worker_would_import_is_listed_by_name(monkeypatch):
    assert identify(monkeypatch).imported.keys() == {"jetsc", "helpers.scale"}
    assert {"mine.Mine", "mine.Cell"} < identify(monkeypatch, name="mine").imported.keys()


def test_an_installed_model_is_digested_by_its_code_even_inside_an_ensemble(monkeypatch):
    monkeypatch.setattr(sources, "_library_version", lambda package: f"{package} 1.0")
    text = "import jetsc\nclass Theirs(jetsc.SINN):\n    def width(self): return {}"
    found = []
    for width in (1, 2, 1):
        monkeypatch.setitem(sys.modules, "theirs", module := types.ModuleType("theirs"))
        exec(text.format(width), vars(module))
        found.append(sources.identify(jetsc.Ensemble((jetsc.SINN(), module.Theirs()))).digest)
    assert found[0] == found[2] != found[1] != ""
