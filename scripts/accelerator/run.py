"""Run the tests, the benchmarks or the sweep on an NVIDIA GPU, one part per call.

It needs no network and does not install jetsc. `scripts/gpu pack` gathers what it needs beforehand.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from scripts.accelerator.limit import Deadline, run_until
from scripts.accelerator.wheels import ROOT, SETS, WHEELS, absent, dependencies, unpack_absent

FAILED, MISTAKE, STOPPED, INTERRUPTED = 1, 2, 3, 130
PARTS = ("cold", "benchmarks", "tests", "sweep", "compiled")  # The most valuable figures first.
TESTS = ("test_contract", "test_lanes", "test_operators", "test_released_formats")
LENGTHS = (300, 150, 750)
# Besides jetsc's own dependencies.
NEEDS = {part: ["psutil"] for part in PARTS} | {"tests": ["pytest"], "sweep": []}
# JAX's "bfloat16" only names its default, which on a GPU is TF32.
PRECISIONS = {"float32": "highest", "tf32": "tensorfloat32", "bfloat16": "BF16_BF16_F32"}

_REHEARSED_LENGTH = 20
_DESCRIBE_JAX = "import jax; print('jax', jax.__version__, 'on', jax.default_backend())"
_QUERY_CARD = ("nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv")

Steps = dict[str, list[str]]  # a part's commands by name, each to follow `python -m`
Progress = dict[str, dict[str, int]]  # part -> step -> its exit status, once it ran to its end


class NotReady(Exception):
    """The machine lacks something."""


def plan(args: argparse.Namespace, out: Path) -> dict[str, Steps]:
    """Each part's steps. A step that is stopped starts again, and the sweep then resumes."""
    smoke, short = (["--smoke"], ["--steps", "10"]) if args.rehearse else ([], [])
    sweep = ["--datasets", args.datasets, *short, "--models", "convnet,sinn,rocket"]

    def each_length(part: str, title: str, *options: str) -> Steps:
        """One step for each length, so that each fits the time limit and saves its table."""
        lengths = (_REHEARSED_LENGTH,) if args.rehearse else LENGTHS
        command = ["benchmarks", *smoke, "--only", part, *options, "--out"]
        return {
            f"{title}-{n}": [*command, str(out / f"{title}-{n}"), "--lengths", str(n)]
            for n in lengths
        }

    return {
        "cold": {args.datasets: ["benchmarks.sweep", *sweep, "--table", str(out / "sweeps.csv")]},
        "benchmarks": each_length("step", "step", "--no-torch-compile")
        | each_length("prefixes", "prefixes"),
        "tests": {name: ["pytest", "-q", f"tests/{name}.py"] for name in TESTS},
        "sweep": {
            args.datasets: ["jetsc", "sweep", *sweep, "--seeds", "3", "--out", str(out / "sweep")]
        },
        "compiled": each_length("step", "step-compiled"),
    }


def environment(args: argparse.Namespace, site: Path) -> dict[str, str]:
    """The steps' environment, which finds this checkout and the packages in `site`."""
    env = {**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false", "PYTHONUNBUFFERED": "1"}
    paths = [str(ROOT), env.get("PYTHONPATH"), str(site)]
    env["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    env.pop("JAX_DEFAULT_MATMUL_PRECISION", None)
    if args.precision:
        env["JAX_DEFAULT_MATMUL_PRECISION"] = PRECISIONS[args.precision]
    if args.data_dir:
        env["JETSC_DATA"] = str(args.data_dir.resolve())
    elif SETS.is_dir():
        env.setdefault("JETSC_DATA", str(SETS))
    return env


def describe_machine(env: Mapping[str, str], needs_gpu: bool) -> str:
    """Describe the GPU and JAX. JAX starts in a subprocess, so that this one holds no GPU."""
    try:
        card = subprocess.check_output(_QUERY_CARD, text=True, timeout=30)
    except (OSError, subprocess.SubprocessError):
        if needs_gpu:
            raise NotReady("nvidia-smi finds no GPU; --rehearse runs without one") from None
        card = "no card\n"
    try:
        command = [sys.executable, "-c", _DESCRIBE_JAX]
        jax = subprocess.check_output(command, env=env, text=True, timeout=120).strip()
    except subprocess.SubprocessError:
        raise NotReady(f"JAX does not start in {sys.executable}") from None
    if needs_gpu and not jax.endswith("on gpu"):
        raise NotReady(f"JAX does not see the GPU ({jax}): install the cuda13 or cuda12 extra")
    return f"{card}Python {sys.version.split()[0]}, {jax}"


def supply_packages(part: str, wheels: Path, site: Path) -> None:
    """Fill `site` with what this Python lacks."""
    if unpacked := unpack_absent(wheels, site):
        print(f"Using {', '.join(unpacked)} from {wheels}", flush=True)
    if missing := " ".join(absent([*dependencies(), *NEEDS[part]], site)):
        raise NotReady(
            f"{sys.executable} lacks {missing}, and {wheels} has no wheel: run `scripts/setup dev "
            f"bench cuda13`, or `scripts/gpu pack --also {missing}` where there is a network"
        )


def run_steps(
    part: str, steps: Steps, env: Mapping[str, str], out: Path, deadline: Deadline
) -> int:
    """Go on with a part that was stopped, or else run it afresh. Returns the exit status.

    A step that cannot resume and does not fit in a whole call fails, so it blocks no other.
    """
    progress = _read_progress(out)
    if _is_over(progress, part, steps):
        del progress[part]
    ended = progress.setdefault(part, {})
    for number, name in enumerate([name for name in steps if name not in ended]):
        _write_progress(out, progress)
        started, command = time.monotonic(), [sys.executable, "-m", *steps[name]]
        status = run_until(deadline, command, env, ROOT, out / f"{part}.log")
        outcomes = {0: "finished", None: "stopped at the time limit"}
        outcome = outcomes.get(status, f"failed with status {status}")
        _note(out / "times.txt", f"{part}, {name}: {outcome} in {time.monotonic() - started:.0f} s")
        if status is None:
            if not number and part != "sweep":
                ended[name] = STOPPED
                _write_progress(out, progress)
            return STOPPED
        ended[name] = status
    _write_progress(out, progress)
    return FAILED if any(ended[name] for name in steps) else 0


def _is_over(progress: Progress, part: str, steps: Steps) -> bool:
    return steps.keys() <= progress.get(part, {}).keys()


def _unfinished(out: Path, parts: Mapping[str, Steps]) -> list[str]:
    progress = _read_progress(out)
    return [part for part, steps in parts.items() if not _is_over(progress, part, steps)]


def _read_progress(out: Path) -> Progress:
    path = out / "progress.json"
    return json.loads(path.read_text()) if path.exists() else {}


def _write_progress(out: Path, progress: Progress) -> None:
    partial = out / "progress.partial"
    partial.write_text(json.dumps(progress))
    partial.replace(out / "progress.json")


def _note(path: Path, text: str) -> None:
    print(text, flush=True)
    with path.open("a") as file:
        print(text, file=file)


def _run_part(part: str, steps: Steps, args: argparse.Namespace, out: Path) -> int:
    deadline = Deadline.within(args.minutes)
    with tempfile.TemporaryDirectory() as site:
        supply_packages(part, args.wheels, Path(site))
        env = environment(args, Path(site))
        machine = describe_machine(env, needs_gpu=not args.rehearse)
        out.mkdir(parents=True, exist_ok=True)
        _note(out / "card.txt", f"{part}, at {args.precision or 'default'} precision:\n{machine}")
        return run_steps(part, steps, env, out, deadline)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("scripts/gpu", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (default: the next one left)")
    add("--precision", choices=PRECISIONS, help="of products in training (default: JAX's own)")
    add("--datasets", default="paper", metavar="SETS", help="for the sweep (default: paper)")
    add("--data-dir", type=Path, metavar="DIR", help="default: $JETSC_DATA, else the packed sets")
    add("--wheels", type=Path, default=WHEELS, metavar="DIR", help="default: the packed wheels")
    add("--out", type=Path, default=ROOT / "runs" / "gpu", metavar="DIR", help="default: runs/gpu")
    add("--minutes", type=float, default=10, metavar="N", help="for a part, in all (default: 10)")
    add("--rehearse", action="store_true", help="tiny sizes on any device, to check the set-up")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    args = parser.parse_intermixed_args(argv)
    if unknown := [part for part in args.parts if part not in PARTS]:
        parser.error(f"no part {unknown[0]!r}; choose from {', '.join(PARTS)}")
    if not 0 < args.minutes < float("inf"):
        parser.error("--minutes must be above 0")
    # A sweep reuses results whatever their precision, so each precision has a separate folder.
    out = args.out.resolve() / ((args.precision or "default") + "-rehearsal" * args.rehearse)
    parts = plan(args, out)
    try:
        chosen = args.parts or _unfinished(out, parts)[:1]
        statuses = [_run_part(part, parts[part], args, out) for part in chosen]
    except NotReady as error:
        parser.exit(MISTAKE, f"error: {error}\n")
    except KeyboardInterrupt:
        return INTERRUPTED
    progress = _read_progress(out)
    failed = [part for part, ended in progress.items() if any(ended.values())]
    print(f"Results are in {out}.", f"Left: {', '.join(_unfinished(out, parts)) or 'nothing'}.")
    if failed:
        print(f"Failed: {', '.join(failed)}. Name a part to run it again.")
    return max(statuses, default=FAILED if failed else 0)


if __name__ == "__main__":
    # Raise KeyboardInterrupt on these signals, so that the running step is stopped too. Setting a
    # handler also stops the steps from inheriting a background job's ignored SIGINT.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    sys.exit(main())
