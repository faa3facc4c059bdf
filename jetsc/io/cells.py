"""What cells spell: text, numbers and two-state words.

These functions take a batch of cells, from a file or from live lines, and mark those that they
cannot read. The caller says where they are.
"""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jetsc.io.options import ReadOptions
from jetsc.io.sources import MAX_NAME_LENGTH, check_limit

Cells: TypeAlias = pa.Array | pa.ChunkedArray

# What stands for a missing sample, in any letter case. As a label, "NA" or "None" can be a class.
MISSING = ("", "nan", "na", "n/a", "#n/a", "<na>", "null", "none", "?")
FRACTION = re.compile(r"[+-]?\d*([.,])\d+([eE][+-]?\d+)?")
SAMPLE_LIKE = re.compile(r"\W*\d|(true|false|[+-]?inf(inity)?)$", re.IGNORECASE)
UNSTORED = "=(not stored)"  # stands for a workbook's formula that was saved without its value

_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_SWITCHES = [
    pair.split("/")
    for pair in ("off/on", "closed/open", "no/yes", "n/y", "low/high", "inactive/active")
]
_TRIAL = 64  # cells to try a cast on first: one that fails on every cell is slow


class Text(NamedTuple):
    """A column of text: `words[codes]`, with the words in order of first appearance."""

    codes: np.ndarray
    words: np.ndarray

    @classmethod
    def of(cls, codes: np.ndarray, spellings: Iterable[str]) -> "Text":
        """From spellings that may repeat or go unused."""
        merged, words = pd.factorize(np.array(list(spellings), dtype=object))
        codes, used = pd.factorize(merged[codes])
        return cls(codes, words[used])

    def at(self, rows: Any = slice(None)) -> Any:
        """The text in some rows."""
        return self.words[self.codes[rows]]

    @property
    def blank(self) -> np.ndarray:
        """Which rows are empty: (rows,)."""
        return (self.words == "")[self.codes]


def as_text(cells: Cells) -> Text:
    """Cells without the spaces around them, and with one spelling for each accent."""
    chunks = cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])
    coded = chunks.dictionary_encode().combine_chunks()
    words = [unicodedata.normalize("NFC", str(v).strip()) for v in coded.dictionary.to_pylist()]
    check_limit(max(map(len, words), default=0), MAX_NAME_LENGTH, "characters in a cell")
    codes = coded.indices.cast(pa.int64()).fill_null(len(words)).to_numpy()
    if is_text(cells) and not cells.null_count and len(set(words)) == len(words):
        return Text(codes, np.array(words, dtype=object))
    return Text.of(codes, [*words, ""])


def join_text(parts: Sequence[Text], joint: str = "/") -> Text:
    """The text of several columns as one."""
    text = parts[0]
    for part in parts[1:]:
        codes, pairs = pd.factorize(text.codes * len(part.words) + part.codes)
        left, right = np.divmod(pairs, len(part.words))
        text = Text.of(codes, text.words[left] + joint + part.words[right])
    return text


def is_text(cells: Cells) -> bool:
    """Whether the cells' type is plain text."""
    return cells.type in (pa.string(), pa.large_string())


def try_cast(cells: Cells, kind: pa.DataType) -> Cells | None:
    """The cells as another type, if every one converts."""
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        cells[:_TRIAL].cast(kind)
        return cells.cast(kind)
    return None


def parse_number(cell: str, decimal: str) -> float | None:
    """The number that a cell spells; NaN for a missing sample; None for other text."""
    if cell.lower() in MISSING:
        return np.nan
    if "_" in cell or (decimal == "," and "." in cell):
        return None
    try:
        return float(cell.replace(decimal, ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return {"true": 1.0, "false": 0.0}.get(cell.lower())


def any_number(cell: str) -> float | None:
    """`parse_number` with either decimal mark, before a table has shown its own."""
    return parse_number(cell, "," if "," in cell else ".")


def parse_numbers(
    cells: Cells, decimal: str, missing: Sequence[str] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """`parse_number` of each cell as float64, and which cells are other text: both (rows,).

    A cell that is one of `missing`, as a number or as a word, gives NaN.
    """
    numbers, unreadable = None, np.zeros(len(cells), dtype=bool)
    if pa.types.is_primitive(cells.type) and not pa.types.is_temporal(cells.type):
        numbers = cells.cast(pa.float64(), safe=False)
    elif is_text(cells):
        numbers = try_cast(cells, pa.float64()) if decimal == "." else None
        numbers = try_cast(_tidied(cells, decimal), pa.float64()) if numbers is None else numbers
    if numbers is not None:
        return without(numbers.to_numpy(zero_copy_only=False), missing), unreadable
    text, words = as_text(cells), {word.lower() for word in missing}
    parsed = [np.nan if w.lower() in words else parse_number(w, decimal) for w in text.words]
    unreadable = np.array([number is None for number in parsed], dtype=bool)[text.codes]
    return without(np.array(parsed, dtype=np.float64)[text.codes], missing), unreadable


def without(samples: np.ndarray, missing: Sequence[str]) -> np.ndarray:
    """Samples with NaN for each number in `missing`, even if it was stored as float32."""
    numbers = np.array([parse_number(word, ".") for word in missing], dtype=np.float64)
    with np.errstate(over="ignore"):
        numbers = np.r_[numbers, numbers.astype(np.float32)]
    return np.where(np.isin(samples, numbers), np.nan, samples) if missing else samples


def _tidied(cells: Cells, decimal: str) -> Cells:
    cells = pc.ascii_trim_whitespace(cells)
    if decimal == ",":  # A point is then no part of a number.
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "!"), ",", ".")
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(MISSING)), None, cells)


def find_decimal(cells: Iterable[str], sep: str, options: ReadOptions) -> str | None:
    """The decimal mark that is stated, or that the cells show; None if they have no fractions."""
    if options.decimal:
        return options.decimal
    fractions = list(islice(filter(None, (FRACTION.fullmatch(c.strip()) for c in cells)), 10_000))
    mark = "," if 2 * sum(match[1] == "," for match in fractions) > len(fractions) else "."
    marked = [match[0] for match in fractions if match[1] == mark]
    in_doubt = (mark == "," or sep == ";") and mark != options.known.decimal
    if marked and in_doubt and all(map(_THOUSANDS.fullmatch, marked)):
        raise ValueError(
            f"the {mark!r} in {marked[0]} may mark decimals or thousands: give --decimal {mark!r} "
            "for decimals, or save the file without thousands separators"
        )
    return mark if marked else None


def two_states(words: Collection[str], any_words: bool) -> list[str] | None:
    """The word for 0 and the word for 1, if the words are a usual pair, or else `any_words` two."""
    found = {word.lower() for word in words} - set(MISSING)
    if usual := [pair for pair in _SWITCHES if found and found <= set(pair)]:
        return usual[0]
    if any_words and len(found) == 2 and not any(map(SAMPLE_LIKE.match, found)):
        return sorted(found, key=lambda word: (word not in dict(_SWITCHES), word))
    return None


def parse_samples(
    cells: Cells,
    channel: Text,
    decimal: str,
    missing: Sequence[str],
    states: Mapping[str, Sequence[str]],
) -> tuple[np.ndarray, np.ndarray]:
    """`parse_numbers`, with the `states` of each row's channel as 0 and 1."""
    samples, unreadable = parse_numbers(cells, decimal, missing)
    if unreadable.any() and states:
        text, rows = as_text(cells), np.flatnonzero(unreadable)
        codes, pairs = pd.factorize(channel.codes[rows] * len(text.words) + text.codes[rows])
        names, words = np.divmod(pairs, len(text.words))
        meanings = {(n, word): i for n, pair in states.items() for i, word in enumerate(pair)}
        keys = zip(channel.words[names], map(str.lower, text.words[words]), strict=True)
        samples[rows] = np.array([meanings.get(key, np.nan) for key in keys])[codes]
        unreadable[rows] = np.isnan(samples[rows])
    return samples, unreadable
