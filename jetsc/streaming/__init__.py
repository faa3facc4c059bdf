"""Live decisions on many streams at once. docs/streams.md is the guide."""

from jetsc.streaming.streams import Streams, Update, Updates

__all__ = ["Streams", "Update", "Updates"]
