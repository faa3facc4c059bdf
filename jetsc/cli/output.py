"""What commands write: results on standard output, and everything else on standard error."""

import argparse
import csv
import json
import math
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from jetsc.io.spreadsheet import as_cell

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from jetsc.stopping import Expectation

DECISION_COLUMNS = ("id", "label", "time", "confidence", "forced", "unfamiliar", "reason", "stamp")

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def note(message: str) -> None:
    """One line on standard error."""
    print(" ".join(message.splitlines()), file=sys.stderr, flush=True)


def write_csv(rows: Iterable[Iterable[Any]], file: TextIO | None = None) -> None:
    """Write rows, by default on standard output. Text stays text in a spreadsheet."""
    csv.writer(file or sys.stdout, lineterminator="\n").writerows(map(as_cell, row) for row in rows)


def decision_row(
    series: Any,
    label: Any,
    time: int,
    confidence: float,
    forced: bool,
    unfamiliar: bool = False,
    reason: str = "",
    stamp: str | None = None,
) -> tuple[Any, ...]:
    """The cells under DECISION_COLUMNS. `stamp` is the source's time then, if it has times."""
    return series, label, time, round(confidence, 6), forced, unfamiliar, reason, stamp or ""


def write_measures(measures: dict[str, Any], as_json: bool) -> None:
    """Write named results as aligned lines, or as one JSON object. NaN is an unknown value."""
    known = {
        name: None if isinstance(value, float) and math.isnan(value) else value
        for name, value in measures.items()
    }
    if as_json:
        print(json.dumps(known))
        return
    width = max(map(len, known))
    for name, value in known.items():
        text = f"{value:.3f}" if isinstance(value, float) else "unknown" if value is None else value
        print(f"{name:{width}}  {text}")


def expected_measures(expected: "Expectation") -> dict[str, float]:
    """What the held-out training series predict, by the names that commands print."""
    fields = ("accuracy", "accuracy_low", "accuracy_high", "earliness")
    return {f"expected_{field}": float(getattr(expected, field)) for field in fields}


def plot_path(text: str) -> Path:
    """An option's type: a picture's file name, checked before any long work."""
    path = Path(text).expanduser()
    if path.suffix.lower() not in _PLOT_SUFFIXES:
        raise argparse.ArgumentTypeError(f"{text!r} must end in {', '.join(_PLOT_SUFFIXES)}")
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"there is no folder {path.parent}")
    return path


def check_outside(model: Path, path: Path | None, option: str) -> None:
    """Refuse to write into a model's folder, which could then not be saved over."""
    if path and model.resolve() in path.resolve().parents:
        raise ValueError(f"a model's folder holds nothing else: put {option} outside {model}")


def save_plot(figure: "Figure", path: Path) -> None:
    figure.savefig(path, dpi=150)
    note(f"Wrote {path}")
