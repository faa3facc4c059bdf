"""`jetsc export`: write a saved model as an ONNX file."""

import argparse
from pathlib import Path

from jetsc.cli.guarantee import add_model_options, certified_model
from jetsc.cli.inputs import add_model
from jetsc.cli.output import check_outside, note

DESCRIPTION = (
    "Write a model as one ONNX file, which runs without JAX or jetsc. "
    "The exported function takes one raw sample and a state, and returns the class probabilities, "
    "the decision and the next state."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "--out",
        type=Path,
        metavar="ONNX",
        help="the file to write or replace (default: MODEL.onnx in the current folder)",
    )
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    out = args.out or Path(f"{args.model.resolve().name}.onnx")
    check_outside(args.model, out, "--out")
    certified_model(args).export(out)
    note(f"Wrote {out}")
    return 0
