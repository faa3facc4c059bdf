"""What live lines have shown of how they are written. It outlasts a restart."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class Form:
    """A field is empty until the lines show it."""

    decimal: str | None = None
    keys: dict[str, list[str]] = field(default_factory=dict)  # the first JSON sample's, by role
    usual: float | None = None  # the gap between samples
    stamp: str = ""  # one that was read, with its column's name, its unit and zone
    name: str = ""
    time_format: str | None = None  # the last to settle the day's place, or else the stamp's
    time_unit: str | None = None
    timezone: str | None = None
