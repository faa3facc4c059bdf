"""Gather the wheels and data sets that `scripts/gpu` needs on a machine with no network."""

import argparse
import gzip
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import jetsc
from jetsc.datasets import ARCHIVE
from scripts.accelerator.wheels import ROOT, SETS, WHEELS, dependencies

# These are large or tied to the version of JAX, so the target machine is assumed to have them.
ASSUMED = {
    *("jax", "flax", "optax", "chex", "orbax-checkpoint", "tensorstore"),
    *("numpy", "scipy", "pandas", "pyarrow", "matplotlib"),
}
PLATFORMS = ("manylinux_2_28", "manylinux_2_27", "manylinux_2_17", "manylinux2014")


def pack_wheels(names: Sequence[str], python_version: str, machine: str, folder: Path) -> None:
    """Replace the wheels in `folder` by those of `names` and of what they need."""
    platforms = [f"--platform={platform}_{machine}" for platform in PLATFORMS]
    with tempfile.TemporaryDirectory() as scratch:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"]
        target = [f"--python-version={python_version}", *platforms]
        lock = f"--constraint={ROOT / 'requirements.lock'}"
        subprocess.run([*pip, *target, lock, "--dest", scratch, *names], check=True)
        folder.mkdir(parents=True, exist_ok=True)
        for old in folder.glob("*.whl"):
            old.unlink()
        for wheel in Path(scratch).iterdir():
            shutil.move(wheel, folder)


def pack_set(name: str, data_dir: Path | None, folder: Path) -> None:
    """Write one of the archive's sets as NAME_TRAIN.tsv.gz and NAME_TEST.tsv.gz, losing nothing."""
    folder.mkdir(parents=True, exist_ok=True)
    for split, data in zip(("TRAIN", "TEST"), jetsc.load_ucr(name, data_dir), strict=True):
        rows = zip(np.asarray(data.y).tolist(), data.x.tolist(), strict=True)
        text = "".join("\t".join(map(str, [label, *series])) + "\n" for label, series in rows)
        (folder / f"{name}_{split}.tsv.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("scripts/gpu pack", description=__doc__)
    add = parser.add_argument
    add("--datasets", default="paper", metavar="SETS", help="of the archive (default: paper)")
    add("--data-dir", type=Path, metavar="DIR", help="where sets are read from and downloaded to")
    add("--python-version", default="3.12", metavar="X.Y", help="of that machine (default: 3.12)")
    add("--machine", default="x86_64", choices=("x86_64", "aarch64"), help="default: x86_64")
    add("--also", nargs="+", default=[], metavar="PACKAGE", help="more that it lacks")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    args = parser.parse_args(argv)
    try:
        names = jetsc.select_datasets(args.datasets, args.data_dir)
        if others := [name for name in names if name not in ARCHIVE]:
            raise ValueError(f"{others[0]} is not one of the archive's sets")
        packages = [name for name in dependencies() if name not in ASSUMED] + args.also
        pack_wheels(packages, args.python_version, args.machine, WHEELS)
        for name in names:
            pack_set(name, args.data_dir, SETS)
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        parser.exit(2, f"error: {error}\n")
    for folder in (WHEELS, SETS):
        sizes = [path.stat().st_size for path in folder.iterdir()]
        print(f"{folder}: {len(sizes)} files, {sum(sizes) / 1e6:.1f} MB")
    return 0


if __name__ == "__main__":
    sys.exit(main())
