"""The arguments that name a saved model and a file of series, and how commands open them."""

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
    from jetsc.series.arrays import Dataset

_Paths = Path | Sequence[Path]
_MOST_NAMES = 12


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a folder that `jetsc fit` wrote")


def add_files(parser: argparse.ArgumentParser, about: str) -> None:
    """The positional argument `args.file`: a list of files and folders, for `read_file`."""
    parser.add_argument("file", type=Path, nargs="+", metavar="FILE", help=about)


def add_file_options(parser: argparse.ArgumentParser, names: Collection[str] = OPTION_HELP) -> None:
    group = parser.add_argument_group("reading the series (each is detected unless given)")
    for name in names:
        group.add_argument(f"--{name.replace('_', '-')}", help=OPTION_HELP[name])
    if "events" in names:
        group.description = (
            "A second table has options of its own, such as --events-sep or --labels-id. Events "
            "also have --events-by rows or times, --events-start, --events-stop and "
            "--events-duration."
        )
        for name in SECOND_TABLE_OPTIONS:
            group.add_argument(f"--{name.replace('_', '-')}", help=argparse.SUPPRESS)


def file_options(args: argparse.Namespace) -> dict[str, Any]:
    return {name: vars(args).get(name) for name in (*OPTION_HELP, *SECOND_TABLE_OPTIONS)}


def load_model(args: argparse.Namespace) -> Any:
    """The saved classifier or monitor, with the rule or budget that the options ask for."""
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
    """Files read as the model's own were: a classifier's series, or a monitor's recordings."""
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
    """The series or `recordings` in files or folders, with the named channels in that order."""
    from jetsc.io.recordings import read_logs
    from jetsc.io.series import read_source

    hints = read_hints(reading, channel_names, use_labels=labelled, **file_options(args))
    data = read_logs(path, hints) if recordings else read_source(path, hints)
    if labelled and data.y is None and not may_lack_labels:
        raise ValueError(
            f"{path if isinstance(path, Path) else path[0]} has no labels: name their column with "
            f"--label, or their file with --{'events' if recordings else 'labels'}"
        )
    if absent := data.columns.get("absent"):
        note(f"warning: these channels have no readings, so are missing: {', '.join(absent):.200}")
    return data


def describe_columns(data: "Dataset") -> list[str]:
    """What each column became, a line a role. Only a long run of samples is cut short."""
    shown = {
        role: (*names[:3], "...", names[-1]) if len(names) > _MOST_NAMES else names
        for role, names in data.columns.items()
        if role == "samples"
    }
    width = max(map(len, data.columns), default=0)
    return [
        f"  {role:{width}}  {', '.join(name or '(unnamed)' for name in names)}"
        for role, names in (data.columns | shown).items()
    ]


def series_ids(data: "Dataset") -> list[str]:
    """The file's ids, or else the series' positions from 0."""
    return [str(one) for one in (range(len(data.x)) if data.ids is None else data.ids)]


def chosen_case(data: "Dataset", name: str | None) -> int:
    """The position of the series that `--series` names, or else of the first."""
    ids = series_ids(data)
    if name is not None and name not in ids:
        raise ValueError(f"there is no series {name!r}: the ids start {ids[:3]}")
    if name is None and len(ids) > 1:
        note(f"Taking the first of {len(ids)} series; --series chooses another.")
    return 0 if name is None else ids.index(name)


def count(text: str, least: int = 1) -> int:
    """An option's type: a whole number."""
    if not text.strip().isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"needs a whole number from {least}, not {text!r}")
    return int(text)
