"""Filling in the generated blocks of a Markdown page."""

import pkgutil
import re
import textwrap
from collections.abc import Sequence
from typing import TypeAlias

import pandas as pd

from scripts.manual.files import Files

Block: TypeAlias = str | pd.DataFrame

_OPENING = "<!-- generated:"
_BLOCK = re.compile(rf"^({_OPENING} ([\w.]+) -->\n)(?:(?!{_OPENING}).*\n)*?(<!-- end -->)", re.M)
_WIDTH = 105

# What the manual calls the result files' models and measures.
NAMES = {
    "rocket": "CausalRocket",
    "ensemble": "Ensemble",
    "convnet": "EA-ConvNet",
    "sinn": "SINN",
    "convnet-paper": "EA-ConvNet, preset",
    "convnet-full": "EA-ConvNet, Full",
    "convnet-sinn": "EA-ConvNet, SINN head",
    "sinn-paper": "SINN, one node a class",
    "minirocket": "MiniRocket baseline",
    "minirocket+our-rule": "MiniRocket, jetsc's rule",
    "teaser": "TEASER",
    "monitor": "a monitor",
    "dataset": "set",
    "harmonic_mean": "HM",
    "prefix_auc": "prefix AUC",
    "full_error": "full-length error",
}


def filled(page: str, files: Files) -> str:
    """`page` with each of its generated blocks written afresh."""

    def fill(found: re.Match[str]) -> str:
        opening, name, closing = found.groups()
        try:
            write = pkgutil.resolve_name(f"{__package__}.{name}")
        except (AttributeError, ImportError) as error:
            raise ValueError(f"a page asks for {name}, but {error}") from error
        try:
            made: Block | Sequence[Block] = write(files)
        except FileNotFoundError:
            made = "This is unmeasured."
        blocks = [made] if isinstance(made, Block) else made
        return opening + "".join(f"\n{markdown(block)}\n" for block in blocks) + f"\n{closing}"

    text, count = _BLOCK.subn(fill, page)
    if count != len(re.findall(f"^{_OPENING}", page, re.M)):
        raise ValueError(f"each line `{_OPENING} NAME -->` needs a later line `<!-- end -->`")
    return text


def markdown(block: Block) -> str:
    """A wrapped paragraph, or a table with its index if that is named, and three decimals."""
    if isinstance(block, str):
        return textwrap.fill(block, _WIDTH, break_long_words=False, break_on_hyphens=False)
    table = block.reset_index() if any(block.index.names) else block
    cells = table.astype(object).map(_cell)
    rows = [map(_cell, table.columns), ["---"] * table.shape[1], *cells.to_numpy()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def in_order(table: pd.DataFrame, column: str = "model") -> pd.DataFrame:
    """The rows with their models in the order of NAMES, and any other model last."""
    place = {name: place for place, name in enumerate(NAMES)}
    return table.sort_values(column, key=lambda names: names.map(place), kind="stable")


def signed(values: pd.Series) -> pd.Series:
    return values.map("{:+z.3f}".format, na_action="ignore")


def _cell(value: object) -> str:
    if pd.isna(value):
        return ""
    text = f"{value:z.3f}" if isinstance(value, float) else str(value)
    return NAMES.get(text, text).replace("|", r"\|")
