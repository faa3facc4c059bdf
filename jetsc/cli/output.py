"""Output helpers. Results go to standard output, and everything else to standard error."""

import argparse
import csv
import logging
import re
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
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
    """Return `text` on one line, with terminal control characters escaped."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], " ".join(text.splitlines()))


def note(message: str) -> None:
    """Print one line on standard error."""
    print(printable(message), file=sys.stderr, flush=True)


@contextmanager
def each_note_once() -> Iterator[None]:
    """Drop repeated log messages, as when tuning and fitting preprocess the same series."""
    logger, shown = logging.getLogger("jetsc"), set[str]()

    def is_new(record: logging.LogRecord) -> bool:
        new = record.getMessage() not in shown
        shown.add(record.getMessage())
        return new

    logger.addFilter(is_new)
    try:
        yield
    finally:
        logger.removeFilter(is_new)


def write_csv(rows: Iterable[Iterable[Any]], file: Any = None) -> None:
    """Write rows, by default to standard output. Text that looks like a formula is escaped."""
    csv.writer(file or sys.stdout, lineterminator="\n").writerows(map(as_cell, row) for row in rows)


def decision_row(
    series: Hashable,
    label: Any,
    time: int,
    confidence: float,
    forced: bool,
    unfamiliar: bool,
    reason: str,
    stamp: str | None,
) -> tuple[Any, ...]:
    """Return the cells under `DECISION_COLUMNS`. `stamp` is the decision's timestamp, if any."""
    return series, label, time, round(confidence, 6), forced, unfamiliar, reason, stamp or ""


def notice_rows(
    stream: Hashable, notices: Iterable["Notice"], stamp: Callable[[int], str | None], ends: bool
) -> list[tuple[Any, ...]]:
    """Return rows under `NOTICE_COLUMNS` for a monitor's alarms, anomalies and sensor faults.

    `stamp` gives a sample's timestamp. The notices that one is over are included only with `ends`.
    """
    rows = []
    for kind, label, time, confidence, reason, channels in notices:
        if ends or kind not in ("over", "recovered"):
            proba = None if label is None else round(confidence, 6)
            names = "; ".join(map(str, channels))
            rows.append((stream, kind, label, time, proba, reason, stamp(time) or "", names))
    return rows


def plot_path(text: str) -> Path:
    """Parse an image's path, as an option's `type`, so that a bad one fails before long work."""
    path = Path(text).expanduser()
    if path.suffix.lower() not in _PLOT_SUFFIXES:
        raise argparse.ArgumentTypeError(f"{text!r} must end in {', '.join(_PLOT_SUFFIXES)}")
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"there is no folder {path.parent}")
    return path


def check_outside(model: Path, path: Path | None, option: str) -> None:
    """Refuse a `path` inside a model's folder, as a stray file there would block the next save."""
    if path and model.resolve() in path.resolve().parents:
        raise ValueError(f"a model's folder holds nothing else: put {option} outside {model}")


def save_plot(figure: "Figure", path: Path) -> None:
    """Save a figure atomically, so that a failure leaves any earlier file intact."""
    with replacing(path.resolve()) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)
    note(f"Wrote {path}")
