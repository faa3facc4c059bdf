"""`jetsc sweep`: benchmark models on many data sets. `python -m jetsc.sweep` runs it too."""

import argparse
import contextlib
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jetsc.cli.inputs import MODELS_HELP, SETS_HELP, add_data_dir, count
from jetsc.cli.output import note
from jetsc.cli.status import INCOMPLETE, resumable
from jetsc.cli.training import add_steps, add_tuning, tune_budget

if TYPE_CHECKING:
    from jetsc.models import Model
    from jetsc.sweep.results import Sweep

DESCRIPTION = (
    "Train and evaluate models on many data sets, and write results.csv and report.html. "
    "Results that are already in --out are reused, so the same command resumes an interrupted run."
)


class _StoreAndRecord(argparse.Action):
    """Stores an option's value, and records in `args.given` that the user gave the option."""

    def __call__(self, _: Any, args: argparse.Namespace, value: Any, option: Any = None) -> None:
        setattr(args, self.dest, value)
        args.given += (option,)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # Options with no explicit action are recorded, so that --merge can say which it ignores.
    parser.register("action", None, _StoreAndRecord)
    parser.set_defaults(given=())
    _add_what_to_run(parser.add_argument_group("what to run"))
    _add_rules(parser.add_argument_group("stopping rules to compare, with no retraining"))
    _add_where_to_run(parser.add_argument_group("where to run it"))
    _add_files(parser.add_argument_group("files"))


def _add_what_to_run(group: "argparse._ArgumentGroup") -> None:
    add = group.add_argument
    add("--datasets", default="demo", metavar="SETS", help=f"{SETS_HELP} (default: demo)")
    add(
        "--models",
        default="convnet,sinn",
        metavar="NAMES",
        help=f"the models, joined by commas: {MODELS_HELP} (default: %(default)s)",
    )
    add(
        "--seeds",
        type=count,
        default=1,
        metavar="N",
        help="train each model with the random seeds 0 to N-1 (default: 1)",
    )
    add(
        "--resamples",
        type=count,
        default=1,
        metavar="N",
        help="use each set's original train/test split, and N-1 stratified random splits of all "
        "its series (default: 1)",
    )
    add(
        "--protocol",
        choices=("archive", "leak-free", "both"),
        default="archive",
        help="archive uses the series as stored, where z-normalisation can leak a series' future "
        "into its prefixes; leak-free normalises by past samples only (default: archive)",
    )
    add_steps(group)
    add_tuning(group)


def _add_rules(group: "argparse._ArgumentGroup") -> None:
    add = group.add_argument
    add(
        "--rules",
        action="store",
        metavar="NAMES",
        help="the rules to compare in rules.csv, joined by commas: any of min-cost, calimera, "
        "economy, teaser, ecec, sr, balanced, best-hm, threshold, fixed-time, margin-time and "
        "ecdire (default: the first six if --alphas or --renault is given, and otherwise none)",
    )
    add(
        "--alphas",
        action="store",
        type=_alphas,
        metavar="A,B",
        help="the weights of error against delay at which to compare the rules, each from 0 to 1 "
        "(default: 0.5,0.8,0.95)",
    )
    add(
        "--renault",
        action="store_true",
        help="follow the benchmark of Renault et al. (2024): 20 checkpoints for every rule, both "
        "its standard and anomaly costs, and by default alphas from 0 to 1 in steps of 0.1",
    )


def _add_where_to_run(group: "argparse._ArgumentGroup") -> None:
    add = group.add_argument
    add(
        "--jobs-per-device",
        type=count,
        default=2,
        metavar="N",
        help="how many jobs run at once on each accelerator or group of CPU cores; use 1 for "
        "accurate timings (default: 2)",
    )
    add(
        "--ray", metavar="ADDRESS", help="run on the Ray cluster at this address: auto or HOST:PORT"
    )
    add(
        "--shard",
        type=_shard,
        metavar="I/N",
        help="run only the I-th of N parts of the sweep, where I may count from 0 or from 1. All "
        "the parts can write to the same --out",
    )
    add(
        "--merge",
        type=Path,
        nargs="*",
        metavar="DIR",
        help="train nothing, but collect the results in these folders into --out and write the "
        "report. With no DIR, report on the results already in --out",
    )


def _add_files(group: "argparse._ArgumentGroup") -> None:
    add_data_dir(group)
    add = group.add_argument
    add(
        "--out",
        type=Path,
        default="runs/sweep",
        metavar="DIR",
        help="the folder for the results and the report (default: %(default)s)",
    )
    add("--tsml", action="store_true", help="also write result files in the format of tsml-eval")
    add("--latex", action="store_true", help="also write the report's tables as LaTeX")
    add("--figures", action="store_true", help="also write the report's figures as SVG files")
    add(
        "--published",
        action="store_true",
        help="add the published full-length errors of other classifiers to the report",
    )


def run(args: argparse.Namespace) -> int:
    with resumable(), contextlib.redirect_stdout(sys.stderr):  # Ray prints to stdout.
        sweep = _run(args)
    _print(sweep)
    # Results that other shards have yet to finish do not make this one incomplete.
    excused = {"unfinished"} if args.shard and args.merge is None else set()
    return INCOMPLETE if {problem.kind for problem in sweep.problems} - excused else 0


def _run(args: argparse.Namespace) -> "Sweep":
    from jetsc.compilation import enable_cache
    from jetsc.sweep.runner import merge_sweeps, run_sweep

    reporting = ("alphas", "renault", "tsml", "latex", "figures", "published")
    extras = {name: vars(args)[name] for name in reporting}
    extras |= {"rules": None if args.rules is None else _rules(args.rules), "progress": True}
    if args.merge is not None:
        if unused := [flag for flag in args.given if flag not in ("--merge", "--out")]:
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
    """Print the summary table, and on standard error any problems and the files written."""
    from jetsc.sweep.store import REPORT, RULE_TABLE, TABLE
    from jetsc.sweep.tables import describe_problems, summary

    notes = describe_problems(sweep.problems)
    if sweep.results:
        print(summary(sweep), flush=True)
        totals = sweep.table()[["compilations", "compile_s"]].sum()
        notes.insert(0, "\nCompilations: {:.0f} ({:.0f} s, tracing included).".format(*totals))
    tables = [TABLE, RULE_TABLE] if any(result.rules for result in sweep.results) else [TABLE]
    paths = ", ".join(str(sweep.out / name) for name in tables)
    notes.append(f"Wrote {paths} and {sweep.out / REPORT}")
    print("\n".join(notes), file=sys.stderr)


def _models(text: str, steps: int | None) -> dict[str, "Model"]:
    from jetsc.models import model_named

    models = {name: model_named(name) for name in _words(text)}
    return {
        name: model.with_most_steps(steps) if steps else model for name, model in models.items()
    }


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
    """Split a list at commas and spaces. An empty list stays as one word, to be refused later."""
    return re.findall(r"[^,\s]+", text.lower()) or [text]


def _shard(text: str) -> tuple[int, int]:
    if not (parts := re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)):
        raise argparse.ArgumentTypeError(f"needs I/N, such as 3/8, not {text!r}")
    return int(parts[1]), int(parts[2])
