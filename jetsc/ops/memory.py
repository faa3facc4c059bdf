"""How much one compiled call may hold at once, which sizes blocks of work for each device."""

from typing import Any

_CACHE_FLOATS = 6_000_000  # On a CPU, larger blocks leave the cache and run no faster.
_SHARE_OF_MEMORY = 1 / 16  # Estimates are rough, and the data and other calls need room too.


def working_floats(device: Any) -> int:
    """The float32 values that one compiled call may use on `device`.

    It follows the device's capacity and not its free memory, so that shapes, and with them
    compilations, are the same from run to run.
    """
    stats = None if device.platform == "cpu" else device.memory_stats()
    capacity = (stats or {}).get("bytes_limit", 0)
    return max(_CACHE_FLOATS, int(capacity * _SHARE_OF_MEMORY) // 4)
