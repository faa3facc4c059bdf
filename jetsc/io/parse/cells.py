"""What cells spell: text, numbers, numbers with a unit, and two-state words.

These functions take a batch of cells, from a file or from live lines, and mark those that they
cannot read. The caller says where they are.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jetsc.io.limits import MAX_NAME_LENGTH, check_limit
from jetsc.series.schema import Schema

Cells: TypeAlias = pa.Array | pa.ChunkedArray

# What stands for a missing sample, in any letter case. As a label, "NA" or "None" can be a class.
MISSING = ("", "nan", "na", "n/a", "#n/a", "<na>", "null", "none", "?")
SAMPLE_LIKE = re.compile(r"\W*\d|(true|false|[+-]?inf(inity)?)$", re.IGNORECASE)
UNSTORED = "=(not stored)"  # stands for a workbook's formula that was saved without its value

_PLAIN_NUMBER = re.compile(r"-?[\d.]+")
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


class Samples(NamedTuple):
    """Cells as numbers. Each field is (rows,).

    Attributes:
        values: float64, with NaN where there is no number.
        unreadable: which cells are neither a number nor missing.
        outage: which cells are a stated missing value. On a grid, it ends the held reading.
    """

    values: np.ndarray
    unreadable: np.ndarray
    outage: np.ndarray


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


def as_mask(flags: Cells) -> np.ndarray:
    """Arrow's flags as NumPy's, with false for null."""
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def try_cast(cells: Cells, kind: pa.DataType) -> Cells | None:
    """The cells as another type, if every one converts."""
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        cells[:_TRIAL].cast(kind)
        return cells.cast(kind)
    return None


def parse_number(cell: str, decimal: str | None) -> float | None:
    """The number that a cell spells; NaN for a missing sample; None for other text."""
    if cell.lower() in MISSING:
        return np.nan
    if "_" in cell or (decimal == "," and "." in cell):
        return None
    try:
        return float(cell.replace(decimal or ".", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return {"true": 1.0, "false": 0.0}.get(cell.lower())


def any_number(cell: str) -> float | None:
    """`parse_number` with either decimal mark, before a table has shown its own."""
    return parse_number(cell, "," if "," in cell else ".")


def parse_numbers(cells: Cells, decimal: str | None, missing: Sequence[str] = ()) -> Samples:
    """`parse_number` of each cell. One that is in `missing`, as a number or a word, gives NaN."""
    numbers, (unreadable, outage) = None, np.zeros((2, len(cells)), dtype=bool)
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    words = [word.lower() for word in missing if not _PLAIN_NUMBER.fullmatch(word)]
    if words and is_text(cells):
        stated = pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(cells)), pa.array(words))
        cells, outage = pc.if_else(stated, None, cells), as_mask(stated)
    if pa.types.is_primitive(cells.type) and not pa.types.is_temporal(cells.type):
        numbers = cells.cast(pa.float64(), safe=False)
    elif is_text(cells):
        numbers = None if decimal == "," else try_cast(cells, pa.float64())
        numbers = try_cast(_tidied(cells, decimal), pa.float64()) if numbers is None else numbers
    if numbers is not None:
        values = numbers.to_numpy(zero_copy_only=False)
    else:
        text = as_text(cells)
        parsed = [parse_number(word, decimal) for word in text.words]
        unreadable = np.array([number is None for number in parsed], dtype=bool)[text.codes]
        values = np.array(parsed, dtype=np.float64)[text.codes]
    if not missing:
        return Samples(values, unreadable, outage)
    kept = without(values, missing)
    return Samples(kept, unreadable, outage | (np.isnan(kept) & ~np.isnan(values)))


def without(samples: np.ndarray, missing: Sequence[str]) -> np.ndarray:
    """Samples with NaN for each number in `missing`, even if it was stored as float32."""
    numbers = np.array([parse_number(word, ".") for word in missing], dtype=np.float64)
    with np.errstate(over="ignore"):
        numbers = np.r_[numbers, numbers.astype(np.float32)]
    return np.where(np.isin(samples, numbers), np.nan, samples) if missing else samples


def _tidied(cells: Cells, decimal: str | None) -> Cells:
    cells = pc.ascii_trim_whitespace(cells)
    if decimal == ",":  # A point is then no part of a number.
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "!"), ",", ".")
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(MISSING)), None, cells)


def parse_samples(cells: Cells, channel: Text, schema: Schema) -> Samples:
    """`parse_numbers`, with the schema's states and units for each row's channel."""
    return with_words(parse_numbers(cells, schema.decimal, schema.missing), cells, channel, schema)


def with_words(numbers: Samples, cells: Cells, channel: Text, schema: Schema) -> Samples:
    """The cells' `numbers`, with those that are a state's word or have their channel's unit."""
    if not ((schema.states or schema.units) and numbers.unreadable.any()):
        return numbers

    def meaning(name: str, word: str) -> str:
        if word.lower() in (pair := schema.states.get(name, ())):
            return str(pair.index(word.lower()))
        return word.removesuffix(schema.units.get(name, "")).strip() or word

    text, rows = as_text(cells), np.flatnonzero(numbers.unreadable)
    codes, pairs = pd.factorize(channel.codes[rows] * len(text.words) + text.codes[rows])
    names, words = np.divmod(pairs, len(text.words))
    meanings = pa.array(map(meaning, channel.words[names], text.words[words]), pa.string())
    samples = Samples(*(part.copy() for part in numbers))
    for part, found in zip(
        samples, parse_numbers(meanings, schema.decimal, schema.missing), strict=True
    ):
        part[rows] = found[codes]
    return samples
