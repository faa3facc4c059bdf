"""The sizes past which input is refused."""

MAX_BYTES = 2**30  # of one file, once decompressed
MAX_ROWS = 50_000_000
MAX_COLUMNS = 200_000
MAX_NAME_LENGTH = 1_000  # of a label or an id


def check_limit(found: int, limit: int, unit: str) -> None:
    """Refuse a file that is past one of the limits."""
    if found > limit:
        raise ValueError(f"past the limit of {limit:,} {unit}")
