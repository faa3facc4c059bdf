"""What commands write: results on standard output, and everything else on standard error."""

import argparse
import csv
import logging
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jetsc.io.spreadsheet import as_cell
from jetsc.storage.files import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from jetsc.monitoring.notices import Notice

DECISION_COLUMNS = ("id", "label", "time", "confidence", "forced", "unfamiliar", "reason", "stamp")
NOTICE_COLUMNS = ("id", "kind", "label", "time", "confidence", "reason", "stamp", "channels")

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """`text` on one line, with no character that a terminal would take as a command."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], " ".join(text.splitlines()))


def note(message: str) -> None:
    """One line on standard error."""
    print(printable(message), file=sys.stderr, flush=True)


@contextmanager
def each_note_once() -> Iterator[None]:
    """Drop repeats of the library's notes, as when tuning and fitting prepare the same series."""
    logger, said = logging.getLogger("jetsc"), set[str]()

    def is_new(record: logging.LogRecord) -> bool:
        new = record.getMessage() not in said
        said.add(record.getMessage())
        return new

    logger.addFilter(is_new)
    try:
        yield
    finally:
        logger.removeFilter(is_new)


def write_csv(rows: Iterable[Iterable[Any]], file: Any = None) -> None:
    """Write rows, by default on standard output. Text stays text in a spreadsheet."""
    csv.writer(file or sys.stdout, lineterminator="\n").writerows(map(as_cell, row) for row in rows)


def decision_row(
    series: Any,
    label: Any,
    time: int,
    confidence: float,
    forced: bool,
    unfamiliar: bool,
    reason: str,
    stamp: str | None,
) -> tuple[Any, ...]:
    """The cells under DECISION_COLUMNS. `stamp` is the source's time then, if it has times."""
    return series, label, time, round(confidence, 6), forced, unfamiliar, reason, stamp or ""


def notice_rows(
    stream: Any, notices: Iterable["Notice"], stamp: Callable[[int], str | None], ends: bool
) -> list[tuple[Any, ...]]:
    """The cells under NOTICE_COLUMNS for a monitor's alarms and faults, and maybe their `ends`."""
    rows = []
    for kind, label, time, confidence, reason, channels in notices:
        if ends or kind not in ("over", "recovered"):
            sure, where = (
                None if label is None else round(confidence, 6),
                "; ".join(map(str, channels)),
            )
            rows.append((stream, kind, label, time, sure, reason, stamp(time) or "", where))
    return rows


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
    with replacing(path.resolve()) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)
    note(f"Wrote {path}")
