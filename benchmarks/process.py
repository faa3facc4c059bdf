"""One measurement in a fresh process, so that its compilation and peak memory are its own."""

import json
import os
import pkgutil
import resource
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent


class MeasurementError(RuntimeError):
    """A measuring process failed or ran out of time."""


def measure(
    function: str,
    *arguments: Any,
    env: Mapping[str, str] | None = None,
    limit_s: float | None = None,
) -> dict[str, Any]:
    """The dict that `function` ("module:name", in this package) returns, with `peak_mb` added.

    Arguments and results travel as JSON. JAX's compilation cache is off unless `env` turns it on.
    """
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    settings = {"PYTHONPATH": path, "JAX_ENABLE_COMPILATION_CACHE": "false", **(env or {})}
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.json")
        request = json.dumps([f"{__package__}.{function}", arguments, str(result)], default=str)
        try:
            done = subprocess.run(
                [sys.executable, "-m", __name__, request],
                env=os.environ | settings,
                timeout=limit_s,
                capture_output=True,
                text=True,
            )
        except subprocess.TimeoutExpired:
            raise MeasurementError(f"not finished after {limit_s:g} s") from None
        if done.returncode:
            last_words = done.stderr.strip().splitlines()[-12:]
            heading = f"{function} ended with status {done.returncode}"
            raise MeasurementError("\n".join([heading, *last_words]))
        return json.loads(result.read_text())


def peak_mb() -> float:
    """The most host memory that this process has held; on Linux, no less than its parent's."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def _serve(request: str) -> None:
    function, arguments, destination = json.loads(request)
    result = pkgutil.resolve_name(function)(*arguments)
    Path(destination).write_text(json.dumps({"peak_mb": peak_mb(), **result}, default=float))


if __name__ == "__main__":
    _serve(sys.argv[1])
