"""The arguments that name saved models and data files, and the functions that open them."""

import argparse
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jetsc.cli.monitors import chosen_budget, is_monitor, refuse_other_options
from jetsc.cli.output import note
from jetsc.cli.rules import chosen_rule
from jetsc.io.hints import OPTION_HELP, SECOND_TABLE_OPTIONS, read_hints

if TYPE_CHECKING:
    from jetsc import Dataset, Recordings

MODELS_HELP = (
    "rocket (CausalRocket), convnet (EA-ConvNet), sinn (Shepard interpolation network), ensemble, "
    "or a preset: convnet-paper, convnet-full, convnet-sinn or sinn-paper"
)
SETS_HELP = (
    "all (the UCR archive's 128 sets), paper (the 12 in the EA-ConvNets paper), demo (synthetic "
    "sets that need no download), local (those in --data-dir), or names joined by commas"
)
NEW_FILES_HELP = "files or folders of series, or of a monitor's recordings; any labels are ignored"
TEST_FILES_HELP = "files or folders of labelled series or recordings that were not used in training"

_Paths = Path | Sequence[Path]
_MAX_NAMES = 12


def add_model(parser: argparse.ArgumentParser) -> None:
    """Add the positional argument `args.model`, for `load_model`."""
    parser.add_argument(
        "model",
        type=Path,
        metavar="MODEL",
        help="the folder of a classifier or monitor that `jetsc fit` saved",
    )


def add_files(parser: argparse.ArgumentParser, about: str) -> None:
    """Add the positional argument `args.file`, a list of files and folders for `read_file`."""
    parser.add_argument("file", type=Path, nargs="+", metavar="FILE", help=about)


def add_data_dir(options: "argparse._ActionsContainer") -> None:
    options.add_argument(
        "--data-dir",
        type=Path,
        metavar="DIR",
        help="the folder that data sets are read from and downloaded to (default: $JETSC_DATA, or "
        "else the user's cache folder)",
    )


def add_file_options(parser: argparse.ArgumentParser, names: Collection[str] = OPTION_HELP) -> None:
    """Add the options with these `names`, which say how to read the input."""
    group = parser.add_argument_group("reading the input")
    group.description = (
        "Most of these are detected if they are not given, and a model remembers how its training "
        "data were read."
    )
    for name in names:
        group.add_argument(f"--{name.replace('_', '-')}", help=OPTION_HELP[name])
    if "events" in names:
        group.description += (
            " The tables given as --events and --labels have separate options, which put that name "
            "before --id, --ignore, --header, --skip-rows, --sep, --decimal, --time-format, "
            "--time-unit, --timezone, --encoding, --sheet or --member, as in --events-sep. Also, "
            "--labels-time, --events-start, --events-stop and --events-duration name columns, and "
            "--events-by says whether events are given in rows or in times."
        )
        for name in SECOND_TABLE_OPTIONS:
            group.add_argument(f"--{name.replace('_', '-')}", help=argparse.SUPPRESS)


def file_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the value of every reading option, with None for those not given."""
    return {name: vars(args).get(name) for name in (*OPTION_HELP, *SECOND_TABLE_OPTIONS)}


def load_model(args: argparse.Namespace) -> Any:
    """Load the classifier or monitor, with any stopping rule or alarm budget from the options."""
    from jetsc.compilation import enable_cache
    from jetsc.loading import load

    enable_cache()
    model = load(args.model)
    refuse_other_options(args, is_monitor(model))
    if is_monitor(model):
        model = replace(model, sample_seconds=args.interval or model.sample_seconds)
        budget = chosen_budget(args, model.sample_seconds)
        return model if budget is None else model.with_budget(budget)
    rule = chosen_rule(args, model.classes)
    return model if rule is None else model.with_rule(rule)


def read_for(model: Any, path: _Paths, args: argparse.Namespace, *, labelled: bool) -> Any:
    """Read a classifier's series or a monitor's recordings, as its training data were read."""
    how = {"labelled": labelled, "reading": model.reading, "recordings": is_monitor(model)}
    return read_file(path, args, model.channel_names, **how)


def read_file(
    path: _Paths,
    args: argparse.Namespace,
    channel_names: Sequence[str] | None,
    *,
    labelled: bool,
    reading: Mapping[str, Any] | None = None,
    recordings: bool = False,
    may_lack_labels: bool = False,
) -> Any:
    """Read files or folders under the reading options in `args`.

    Args:
        path: One file or folder, or several.
        args: The parsed arguments.
        channel_names: The channels to return, in order. None takes those of the file.
        labelled: Whether to read labels.
        reading: How a model's training data were read, to be applied here too.
        recordings: Whether to read a monitor's recordings, with a label for each sample.
        may_lack_labels: Whether data with no labels are accepted even if `labelled`.

    Returns:
        `Recordings` if `recordings`, and otherwise a `Dataset`.
    """
    from jetsc.io.recordings import read_recording_source
    from jetsc.io.series import read_source

    hints = read_hints(reading, channel_names, use_labels=labelled, **file_options(args))
    data = read_recording_source(path, hints) if recordings else read_source(path, hints)
    if labelled and data.y is None and not may_lack_labels:
        raise ValueError(
            f"{path if isinstance(path, Path) else path[0]} has no labels: name their column with "
            f"--label, or their file with --{'events' if recordings else 'labels'}"
        )
    if absent := data.columns.get("absent"):
        note(f"warning: these channels have no readings, so are missing: {', '.join(absent):.200}")
    return data


def describe_columns(data: "Dataset | Recordings") -> list[str]:
    """Return a line for each role, listing its columns. Long lists of samples are shortened."""
    shown = {
        role: (*names[:3], "...", names[-1]) if len(names) > _MAX_NAMES else names
        for role, names in data.columns.items()
        if role == "samples"
    }
    width = max(map(len, data.columns), default=0)
    return [
        f"  {role:{width}}  {', '.join(name or '(unnamed)' for name in names)}"
        for role, names in (data.columns | shown).items()
    ]


def series_ids(data: "Dataset | Recordings") -> list[str]:
    """Return the series' ids as text, or their positions from 0 if they have none."""
    return [str(name) for name in (range(len(data.x)) if data.ids is None else data.ids)]


def chosen_case(data: "Dataset | Recordings", name: str | None) -> int:
    """Return the position of the series that `--series` names, or else of the first."""
    ids = series_ids(data)
    if name is not None and name not in ids:
        raise ValueError(f"there is no series {name!r}: the ids start {ids[:3]}")
    if name is None and len(ids) > 1:
        note(f"Taking the first of {len(ids)} series; --series chooses another.")
    return 0 if name is None else ids.index(name)


def count(text: str, minimum: int = 1) -> int:
    """Parse a whole number, as the `type` of an option.

    Args:
        text: The option's value.
        minimum: The smallest number allowed.

    Returns:
        The number.
    """
    if not text.strip().isdecimal() or int(text) < minimum:
        raise argparse.ArgumentTypeError(f"needs a whole number from {minimum}, not {text!r}")
    return int(text)
