"""The Schema, under the name by which the reader's users import it."""

from jetsc.series.schema import NANOSECONDS, Schema

__all__ = ["NANOSECONDS", "Schema"]
