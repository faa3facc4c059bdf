"""Keeping users' text as text in CSV that a spreadsheet may open."""

import re
from typing import Any

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_SIGNED_NUMBER = re.compile(r"[+-]([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")


def as_cell(value: Any) -> Any:
    """Put an apostrophe before text that would run as a formula. Numbers stay as they are."""
    if isinstance(value, str) and _FORMULA.match(value) and not _SIGNED_NUMBER.fullmatch(value):
        return "'" + value
    return value
