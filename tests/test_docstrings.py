"""Runs the examples in the package's docstrings."""

import doctest
import importlib
from pathlib import Path

import numpy as np
import pytest

import jetsc

PACKAGE = Path(jetsc.__file__).parent
WITH_EXAMPLES = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(PACKAGE.rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_examples_print_what_they_show(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = doctest.testmod(importlib.import_module(module), globs={"jetsc": jetsc, "np": np})
    assert result.attempted > 0
    assert result.failed == 0
