"""Naming things by their content."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np


def digest(description: Any, arrays: Mapping[str, np.ndarray] | None = None) -> str:
    """The SHA-256, in hex, of a JSON value and named numeric arrays. Stored formats rely on it."""
    content = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name, array in sorted((arrays or {}).items()):
        content.update(f"{name} {array.dtype.str} {array.shape}".encode())
        content.update(np.ascontiguousarray(array).data)
    return content.hexdigest()


def owner_digest(about: Any, weights: list[Any]) -> str:
    """What a file of streams knows its model by."""
    return digest(about, {str(number): np.asarray(leaf) for number, leaf in enumerate(weights)})
