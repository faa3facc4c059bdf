"""Time jetsc and its competitors, and print and save a table for each part. Use an idle machine."""

import argparse
import inspect
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd
import psutil

from benchmarks.parts import PARTS
from benchmarks.process import ROOT, MeasurementError, measure
from benchmarks.tables import RESULTS, Row, hardware, record, save, show, versions
from benchmarks.timing import SMOKE, Setting, Sizes


def _part_names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if unknown := [name for name in names if name not in PARTS]:
        raise argparse.ArgumentTypeError(f"no part {unknown[0]!r}; choose from {', '.join(PARTS)}")
    return names


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add, parts = parser.add_argument, ", ".join(PARTS)
    add("--only", type=_part_names, default=list(PARTS), metavar="PART,...", help=f"of {parts}")
    add("--data-dir", metavar="DIR", help="where sets are read from and downloaded to")
    add("--out", type=Path, metavar="DIR", help="default: benchmarks/results")
    add("--peer-seconds", type=float, metavar="S", help="PyTorch's time on each set of the race")
    add("--lengths", type=int, nargs="+", metavar="N", help="of the series in step and prefixes")
    add("--no-torch-compile", action="store_true", help="leave out step's slowest peers to start")
    add("--smoke", action="store_true", help="tiny sizes, to check that everything runs")
    return parser


def _machine(sizes: Sizes) -> Row:
    """The hardware, package versions, JAX device, and GFLOP/s of a large matrix product."""
    found = measure("workers.networks:matrix_rate", sizes.seconds)
    jax = {key: found[key] for key in ("device", "precision", "gflops")}
    return {"hardware": hardware(), "versions": versions(), **jax}


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    sizes = SMOKE if args.smoke else Sizes()
    sizes = replace(sizes, peer_seconds=args.peer_seconds or sizes.peer_seconds)
    sizes = replace(sizes, lengths=tuple(args.lengths or sizes.lengths))
    sizes = replace(sizes, torch_compile=sizes.torch_compile and not args.no_torch_compile)
    out = args.out or (ROOT / "runs" / "smoke" if args.smoke else RESULTS)
    machine, failed = _machine(sizes), False
    for name in args.only:
        print(f"Measuring {name} ...", file=sys.stderr, flush=True)
        conditions = {"busy_percent": psutil.cpu_percent(0.5), "smoke": args.smoke}
        rows: list[Row] = []
        try:
            with tempfile.TemporaryDirectory() as scratch:
                setting = Setting(sizes, args.data_dir, Path(scratch), machine["device"] != "cpu")
                for row in PARTS[name](setting):
                    rows.append(row)
                    save(pd.DataFrame(rows), out / f"{name}.unfinished.csv")
        except MeasurementError as error:
            print(f"{name} failed: {error}", file=sys.stderr)
            failed = True
            continue
        table = pd.DataFrame(rows)
        about = (inspect.getdoc(PARTS[name]) or "").format(sizes=sizes)
        title = f"Benchmark: {name}" + " (a smoke test, not a timing)" * args.smoke
        show(f"{title}\n\n{about}\n\n{machine['hardware']}; {machine['versions']}", table)
        (out / f"{name}.unfinished.csv").replace(out / f"{name}.csv")
        record(
            pd.DataFrame([{"part": name} | machine | conditions]), out / "machines.csv", ["part"]
        )
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
