"""Limits on the size of input, which are checked before memory is allocated."""

MAX_BYTES = 2**30  # of one file, once decompressed
MAX_ROWS = 50_000_000
MAX_COLUMNS = 200_000
MAX_NAME_LENGTH = 1_000  # of a label or an id


def check_limit(found: int, limit: int, unit: str) -> None:
    """Raise ValueError if the count `found` exceeds `limit`."""
    if found > limit:
        raise ValueError(f"past the limit of {limit:,} {unit}")
