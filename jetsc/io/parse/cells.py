"""Converting cells to text or numbers, including numbers with units and states such as ON/OFF.

The functions take a batch of cells, from a file or from live input. They flag the cells that they
cannot read, and leave it to the caller to report where those are.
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

# These mean a missing sample, in any letter case. Labels differ, as "NA" or "None" can be a class.
MISSING = ("", "nan", "na", "n/a", "#n/a", "<na>", "null", "none", "?")
# This matches the start of text that may be meant as a number, even if it cannot be parsed.
SAMPLE_LIKE = re.compile(r"\W*\d|(true|false|[+-]?inf(inity)?)$", re.IGNORECASE)
# This placeholder marks a workbook formula that was saved without its value.
UNSTORED_FORMULA = "=(not stored)"

_PLAIN_NUMBER = re.compile(r"-?[\d.]+")
# A cast is tried on this many cells first, because a cast that fails on every cell is slow.
_TRIAL_CELLS = 64


class Text(NamedTuple):
    """A dictionary-encoded column of text, whose cells are `words[codes]`.

    Attributes:
        codes: (rows,) indices into `words`.
        words: The distinct strings, in order of first appearance.
    """

    codes: np.ndarray
    words: np.ndarray

    @classmethod
    def of(cls, codes: np.ndarray, strings: Iterable[str]) -> "Text":
        """Build one from codes into `strings`, merging duplicates and dropping unused strings."""
        merged, words = pd.factorize(np.array(list(strings), dtype=object))
        codes, used = pd.factorize(merged[codes])
        return cls(codes, words[used])

    def at(self, rows: Any = slice(None)) -> Any:
        """The text at an index, slice or mask of the rows; by default, that of every row."""
        return self.words[self.codes[rows]]

    @property
    def blank(self) -> np.ndarray:
        """A mask (rows,) of the empty cells."""
        return (self.words == "")[self.codes]


class Samples(NamedTuple):
    """Cells parsed as numbers. Each field has shape (rows,).

    Attributes:
        values: The numbers as float64, with NaN where there is none.
        unreadable: A mask of the cells that are neither a number nor missing.
        outage: A mask of the cells that match the user's `missing` option. When resampling, these
            stop the previous reading from being carried forward, which an empty cell does not.
    """

    values: np.ndarray
    unreadable: np.ndarray
    outage: np.ndarray


def as_text(cells: Cells) -> Text:
    """Cells as text, stripped of surrounding spaces and normalised to Unicode NFC."""
    chunks = cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])
    encoded = chunks.dictionary_encode().combine_chunks()
    words = [unicodedata.normalize("NFC", str(v).strip()) for v in encoded.dictionary.to_pylist()]
    check_limit(max(map(len, words), default=0), MAX_NAME_LENGTH, "characters in a cell")
    codes = encoded.indices.cast(pa.int64()).fill_null(len(words)).to_numpy()
    if is_text(cells) and not cells.null_count and len(set(words)) == len(words):
        return Text(codes, np.array(words, dtype=object))
    return Text.of(codes, [*words, ""])


def join_text(parts: Sequence[Text], separator: str = "/") -> Text:
    """Join several columns of text, row by row."""
    text = parts[0]
    for part in parts[1:]:
        codes, pairs = pd.factorize(text.codes * len(part.words) + part.codes)
        left, right = np.divmod(pairs, len(part.words))
        text = Text.of(codes, text.words[left] + separator + part.words[right])
    return text


def is_text(cells: Cells) -> bool:
    """Whether the cells' type is plain text."""
    return cells.type in (pa.string(), pa.large_string())


def as_mask(flags: Cells) -> np.ndarray:
    """Arrow Booleans as a NumPy mask, with False for null."""
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def try_cast(cells: Cells, kind: pa.DataType) -> Cells | None:
    """The cells as another type, or None unless every one converts."""
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        cells[:_TRIAL_CELLS].cast(kind)
        return cells.cast(kind)
    return None


def parse_number(cell: str, decimal: str | None) -> float | None:
    """A cell's number, with 1 and 0 for true and false; NaN if it is missing; otherwise None."""
    if cell.lower() in MISSING:
        return np.nan
    if "_" in cell or (decimal == "," and "." in cell):
        return None
    try:
        return float(cell.replace(decimal or ".", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return {"true": 1.0, "false": 0.0}.get(cell.lower())


def any_number(cell: str) -> float | None:
    """`parse_number` with either decimal mark, for use before the table's mark is known."""
    return parse_number(cell, "," if "," in cell else ".")


def parse_numbers(cells: Cells, decimal: str | None, missing: Sequence[str] = ()) -> Samples:
    """Vectorised `parse_number`. The numbers and words in `missing` also give NaN."""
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
        if numbers is None:
            numbers = try_cast(_normalise_numbers(cells, decimal), pa.float64())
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
    """Replace each number in `missing` with NaN, even if it was rounded to float32."""
    numbers = np.array([parse_number(word, ".") for word in missing], dtype=np.float64)
    with np.errstate(over="ignore"):
        numbers = np.r_[numbers, numbers.astype(np.float32)]
    return np.where(np.isin(samples, numbers), np.nan, samples) if missing else samples


def _normalise_numbers(cells: Cells, decimal: str | None) -> Cells:
    """Prepare text for Arrow's cast to float: trim it, fix its decimal mark, null missing cells."""
    cells = pc.ascii_trim_whitespace(cells)
    # With a decimal comma, a cell that contains a point must fail to parse.
    if decimal == ",":
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "!"), ",", ".")
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(MISSING)), None, cells)


def parse_samples(cells: Cells, channel: Text, schema: Schema) -> Samples:
    """`parse_numbers`, also reading the states and units that the schema gives each `channel`."""
    numbers = parse_numbers(cells, schema.decimal, schema.missing)
    return with_states_and_units(numbers, cells, channel, schema)


def with_states_and_units(numbers: Samples, cells: Cells, channel: Text, schema: Schema) -> Samples:
    """Fill in the unreadable `numbers` whose cells are states, such as ON, or end in a unit."""
    if not ((schema.states or schema.units) and numbers.unreadable.any()):
        return numbers

    def meaning(name: str, word: str) -> str:
        if word.lower() in (pair := schema.states.get(name, ())):
            return str(pair.index(word.lower()))
        return word.removesuffix(schema.units.get(name, "")).strip() or word

    # Each distinct pair of channel and word is converted only once.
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
