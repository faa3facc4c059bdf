"""`jetsc sweep`, which `python -m jetsc.sweep` runs too."""

import argparse
import contextlib
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jetsc.cli.budget import add_steps, add_tuning, tune_budget
from jetsc.cli.inputs import count
from jetsc.cli.output import note
from jetsc.cli.status import INCOMPLETE, resumable

if TYPE_CHECKING:
    from jetsc.models import Model
    from jetsc.sweep.results import Sweep

DESCRIPTION = (
    "Fit and score models on many data sets, and write results.csv and report.html. "
    "Running it again resumes."
)


class _Noted(argparse.Action):
    """Stores a value, and notes that its option was `given`, even at its default."""

    def __call__(self, _: Any, args: argparse.Namespace, value: Any, option: Any = None) -> None:
        setattr(args, self.dest, value)
        args.given += (option,)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.register("action", None, _Noted)
    parser.set_defaults(given=())
    _add_what_to_run(parser.add_argument_group("what to run"))
    _add_rules(parser.add_argument_group("stopping rules to compare, with no retraining"))
    _add_where_to_run(parser.add_argument_group("where to run it"))
    add = parser.add_argument_group("files").add_argument
    add(
        "--data-dir",
        type=Path,
        metavar="DIR",
        help="where data sets are, or are downloaded to (default: $JETSC_DATA, else the cache)",
    )
    add("--out", type=Path, default="runs/sweep", metavar="DIR", help="(default: %(default)s)")
    add("--tsml", action="store_true", help="also write result files in tsml's format")
    add("--latex", action="store_true", help="also write the report's tables as LaTeX")
    add("--figures", action="store_true", help="also write the report's figures as SVG files")
    add("--published", action="store_true", help="report published full-length errors beside ours")


def _add_what_to_run(group: "argparse._ArgumentGroup") -> None:
    add = group.add_argument
    add(
        "--datasets",
        default="demo",
        metavar="SETS",
        help="all (the UCR archive's 128), paper (the EA-ConvNets paper's 12), demo (synthetic; "
        "the default), local (those in --data-dir), or Name,Name",
    )
    add(
        "--models",
        default="convnet,sinn",
        metavar="NAMES",
        help="any of convnet, sinn, rocket, ensemble and the presets (default: %(default)s)",
    )
    add("--seeds", type=count, default=1, metavar="N", help="seeds 0 to N-1 (default: 1)")
    add(
        "--resamples",
        type=count,
        default=1,
        metavar="N",
        help="each set's own split, and N-1 stratified splits of its pooled series (default: 1)",
    )
    add(
        "--protocol",
        choices=("archive", "leak-free", "both"),
        default="archive",
        help="leak-free normalises each series from its past samples only (default: archive)",
    )
    add_steps(group)
    add_tuning(group)


def _add_rules(group: "argparse._ArgumentGroup") -> None:
    add = group.add_argument
    add(
        "--rules",
        action="store",
        metavar="NAMES",
        help="such as min-cost,calimera,economy,teaser,ecec,sr, which --alphas or --renault alone "
        "compares; the figures go to rules.csv",
    )
    add(
        "--alphas",
        action="store",
        type=_alphas,
        metavar="A,B",
        help="weights of error against delay, from 0 to 1 (default: 0.5,0.8,0.95)",
    )
    add(
        "--renault",
        action="store_true",
        help="Renault et al.'s benchmark: 20 checkpoints, both cost settings, and alphas in tenths",
    )


def _add_where_to_run(group: "argparse._ArgumentGroup") -> None:
    add = group.add_argument
    add(
        "--jobs-per-device",
        type=count,
        default=2,
        metavar="N",
        help="jobs at once for each device or lane (default: 2); use 1 for clean timings",
    )
    add("--ray", metavar="ADDRESS", help="run on a Ray cluster: auto or HOST:PORT")
    add(
        "--shard",
        type=_shard,
        metavar="I/N",
        help="run the I-th of N shares, counting from 0 or 1; shards can write to one --out",
    )
    add(
        "--merge",
        type=Path,
        nargs="*",
        metavar="DIR",
        help="run nothing: gather the sweeps in these folders into --out, and report on them",
    )


def run(args: argparse.Namespace) -> int:
    with resumable(), contextlib.redirect_stdout(sys.stderr):  # Ray prints notices on stdout
        sweep = _run(args)
    _print(sweep)
    # A shard does not answer for the shards that are still running.
    excused = {"unfinished"} if args.shard and args.merge is None else set()
    return INCOMPLETE if {problem.kind for problem in sweep.problems} - excused else 0


def _run(args: argparse.Namespace) -> "Sweep":
    from jetsc.compilation import enable_cache
    from jetsc.sweep.runner import merge_sweeps, run_sweep

    reporting = ("alphas", "renault", "tsml", "latex", "figures", "published")
    extras = {name: vars(args)[name] for name in reporting}
    extras |= {"rules": None if args.rules is None else _rules(args.rules), "progress": True}
    if args.merge is not None:
        if unused := [own for own in args.given if own not in ("--merge", "--out")]:
            note(
                f"warning: --merge gathers all that its folders hold: it ignores {' '.join(unused)}"
            )
        return merge_sweeps(args.merge or [args.out], args.out, **extras)
    models = _models(args.models, args.steps)
    enable_cache()
    return run_sweep(
        args.datasets,
        models,
        args.seeds,
        args.out,
        args.data_dir,
        args.protocol,
        resamples=args.resamples,
        tune_budget=tune_budget(args),
        shard=args.shard or (1, 1),
        ray=args.ray,
        jobs_per_device=args.jobs_per_device,
        **extras,
    )


def _print(sweep: "Sweep") -> None:
    from jetsc.sweep.store import REPORT, RULE_TABLE, TABLE
    from jetsc.sweep.tables import describe_problems, summary

    notes = describe_problems(sweep.problems)
    if sweep.results:
        print(summary(sweep), flush=True)
        totals = sweep.table()[["compilations", "compile_s"]].sum()
        notes.insert(0, "\nCompilations: {:.0f} ({:.0f} s, tracing included).".format(*totals))
    tables = [TABLE, RULE_TABLE] if any(own.rules for own in sweep.results) else [TABLE]
    paths = ", ".join(str(sweep.out / name) for name in tables)
    notes.append(f"Wrote {paths} and {sweep.out / REPORT}")
    print("\n".join(notes), file=sys.stderr)


def _models(text: str, steps: int | None) -> dict[str, "Model"]:
    from jetsc.models import model_named

    models = {name: model_named(name) for name in _words(text)}
    return {name: one.with_most_steps(steps) if steps else one for name, one in models.items()}


def _rules(text: str) -> dict[str, Any]:
    from jetsc.sweep.rules import NAMED_RULES

    if unknown := [name for name in _words(text) if name not in NAMED_RULES]:
        raise ValueError(f"--rules takes {', '.join(NAMED_RULES)}, not {unknown[0]!r}")
    return {name: NAMED_RULES[name] for name in _words(text)}


def _alphas(text: str) -> list[float]:
    try:
        return [float(word) for word in _words(text)]
    except ValueError:
        raise argparse.ArgumentTypeError(f"needs numbers, such as 0.5,0.8, not {text!r}") from None


def _words(text: str) -> list[str]:
    return re.findall(r"[^,\s]+", text.lower()) or [text]


def _shard(text: str) -> tuple[int, int]:
    if not (parts := re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)):
        raise argparse.ArgumentTypeError(f"needs I/N, such as 3/8, not {text!r}")
    return int(parts[1]), int(parts[2])
