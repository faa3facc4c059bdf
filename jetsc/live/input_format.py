"""What has been inferred about the format of live input. It is saved, so restarts read alike."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class InputFormat:
    """The format of the lines so far. Each field is empty until some line determines it.

    The field names are keys of the saved state.

    Attributes:
        decimal: The decimal mark, "." or ",".
        keys: The JSON keys that had each role (id, time, channel, values) in the first sample.
        usual: The usual interval between samples, in the unit of the parsed times.
        stamp: An example timestamp, from which the time format is inferred again at a restart.
        name: The name of that timestamp's column, which may imply a unit, as `time_ms` does.
        time_format: The latest format that fixed the order of day and month, or else the example's.
        time_unit: The `--time-unit` under which the example was read.
        timezone: The `--timezone` under which the example was read.
    """

    decimal: str | None = None
    keys: dict[str, list[str]] = field(default_factory=dict)
    usual: float | None = None
    stamp: str = ""
    name: str = ""
    time_format: str | None = None
    time_unit: str | None = None
    timezone: str | None = None
