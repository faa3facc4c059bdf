"""Messages and progress bars, all on standard error."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tqdm import tqdm


@dataclass(frozen=True)
class Progress:
    """Bars are drawn on a terminal only; a log file gets just the messages."""

    shown: bool

    def say(self, message: str) -> None:
        if self.shown:
            tqdm.write(message, file=sys.stderr)

    def reading(self, names: Sequence[str]) -> Iterable[str]:
        return tqdm(names, "Reading data", unit="set", leave=False, disable=self._disable)

    def jobs(self, total: int) -> tqdm:
        layout = "|{bar:16}| {n_fmt}/{total_fmt} jobs, {elapsed}{postfix}"
        return tqdm(
            total=total, bar_format=layout, leave=False, dynamic_ncols=True, disable=self._disable
        )

    @property
    def _disable(self) -> bool | None:
        return None if self.shown else True


def describe_time_left(seconds: float) -> str:
    if seconds < 90:
        return f"about {max(1, round(seconds / 5)) * 5} s left"
    if seconds < 90 * 60:
        return f"about {seconds / 60:.0f} min left"
    return f"about {seconds / 3600:.1f} h left"


def describe_error(error: BaseException) -> str:
    """One line. Faults in the input speak for themselves; others are given their type."""
    text = " ".join(str(error).split())[:500]
    if isinstance(error, ValueError | OSError) and text:
        return text
    return f"{type(error).__name__}: {text}".removesuffix(": ")
