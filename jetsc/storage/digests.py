"""SHA-256 digests that identify data and models by their content."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np


def digest(description: Any, arrays: Mapping[str, np.ndarray] | None = None) -> str:
    """Hash a JSON value together with some arrays.

    Saved files contain these digests, so the result for a given input must never change.

    Args:
        description: Any value that `json.dumps` accepts.
        arrays: Numeric arrays by name. Their names, dtypes and shapes are hashed too.

    Returns:
        The SHA-256 digest, in hexadecimal.
    """
    content = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name, array in sorted((arrays or {}).items()):
        content.update(f"{name} {array.dtype.str} {array.shape}".encode())
        content.update(np.ascontiguousarray(array).data)
    return content.hexdigest()


def owner_digest(about: Any, weights: list[Any]) -> str:
    """The digest by which saved stream state identifies the model that it belongs to."""
    return digest(about, {str(number): np.asarray(leaf) for number, leaf in enumerate(weights)})
