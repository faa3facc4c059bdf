"""Escaping text in CSV output, so that a spreadsheet does not run it as a formula."""

import re
from typing import TypeVar

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_SIGNED_NUMBER = re.compile(r"[+-]([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")

_Value = TypeVar("_Value")


def as_cell(value: _Value) -> _Value | str:
    """Make a value safe to write in a CSV file that a spreadsheet may open.

    Args:
        value: The contents of one cell.

    Returns:
        The value, with an apostrophe in front if it is text that would run as a formula. Numbers,
            and text such as "-1" that is only a number, are unchanged.
    """
    if isinstance(value, str) and _FORMULA.match(value) and not _SIGNED_NUMBER.fullmatch(value):
        return "'" + value
    return value
