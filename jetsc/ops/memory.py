"""The memory budget of one compiled call, from which chunks of work are sized for each device."""

import jax

_CACHE_FLOATS = 6_000_000  # On a CPU, larger blocks leave the cache and run no faster.
_MEMORY_FRACTION = 1 / 16  # Estimates are rough, and the data and other calls need room too.


def working_floats(device: jax.Device) -> int:
    """The number of float32 values that one compiled call may use on `device`.

    It depends on the device's capacity and not on its free memory, so that array shapes, and hence
    compilations, are the same from run to run.
    """
    stats = None if device.platform == "cpu" else device.memory_stats()
    capacity = (stats or {}).get("bytes_limit", 0)
    return max(_CACHE_FLOATS, int(capacity * _MEMORY_FRACTION) // 4)
