"""Run each measurement in a fresh process, to isolate its compilation and peak memory."""

import contextlib
import json
import multiprocessing
import os
import pkgutil
import resource
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.timing import repeat

ROOT = Path(__file__).resolve().parent.parent
TURNS = 9

_SETTINGS = {
    "JAX_ENABLE_COMPILATION_CACHE": "false",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # Several processes share a GPU.
}


class MeasurementError(RuntimeError):
    """A measuring process failed or ran out of time."""


class Task(NamedTuple):
    """A measurement to run in a subprocess. Its arguments and result travel as JSON.

    Attributes:
        function: "module:name" of a function in this package that returns a dict. To be timed by
            `in_turns`, the dict holds a warmed-up function under "call".
        arguments: The function's arguments.
        env: Extra environment variables. JAX's compilation cache is off unless they turn it on.
        optional: Whether to carry on if the function fails.
    """

    function: str
    arguments: Sequence[Any] = ()
    env: Mapping[str, str] = {}
    optional: bool = False


def measure(
    function: str, *arguments: Any, env: Mapping[str, str] = {}, limit_s: float | None = None
) -> dict[str, Any]:
    """Run `function` in a fresh process, and return its dict with `peak_mb` added."""
    with _started(Task(function, arguments, env), limit_s) as process:
        return process.ask(None)


def in_turns(tasks: Sequence[Task], seconds: float) -> list[dict[str, Any]]:
    """Time each task's `call`, and return its dict with the median time added as `seconds`.

    A shared machine's speed drifts, so the tasks are set up one by one and then timed in short
    alternating turns, for `seconds` each in total. A slow call gets fewer turns. An optional task
    that failed to start gets NaN.
    """
    with contextlib.ExitStack() as stack:
        turns: dict[int, tuple[_Process, list[list[float]]]] = {}
        for number, task in enumerate(tasks):
            try:
                turns[number] = stack.enter_context(_started(task, None)), []
            except MeasurementError as error:
                if not task.optional:
                    raise
                print(error, file=sys.stderr)
        for _ in range(TURNS):
            for process, taken in turns.values():
                if sum(map(sum, taken)) <= 4 * seconds:
                    taken.append(process.ask(seconds / TURNS))
        found = [{"seconds": float("nan"), "peak_mb": float("nan")} for _ in tasks]
        for number, (process, taken) in turns.items():
            found[number] = process.ask(None)
            found[number]["seconds"] = statistics.median(map(statistics.median, taken))
        return found


class _Process(NamedTuple):
    name: str
    child: subprocess.Popen[bytes]
    pipe: Connection
    log: Path

    def ask(self, seconds: float | None) -> Any:
        """Time the call for `seconds` and return the times, or for None return the result."""
        with contextlib.suppress(BrokenPipeError):  # `reply` then reports why it died.
            self.pipe.send(seconds)
        return self.reply()

    def reply(self, limit_s: float | None = None) -> Any:
        if not self.pipe.poll(limit_s):
            raise MeasurementError(f"not finished after {limit_s:g} s")
        try:
            return json.loads(self.pipe.recv())
        except (EOFError, ConnectionResetError):
            heading = f"{self.name} ended with status {self.child.wait()}"
            log_tail = self.log.read_text(errors="replace").strip().splitlines()[-12:]
            raise MeasurementError("\n".join([heading, *log_tail])) from None


@contextlib.contextmanager
def _started(task: Task, limit_s: float | None) -> Iterator[_Process]:
    """Start a task's process, and yield it once the task's function has returned."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    env = {**unpinned_environment(), "PYTHONPATH": path, **_SETTINGS, **task.env}
    ours, theirs = multiprocessing.Pipe()
    request = [f"{__package__}.{task.function}", task.arguments, theirs.fileno()]
    command = [sys.executable, "-m", __name__, json.dumps(request, default=str)]
    with ours, tempfile.NamedTemporaryFile() as log:
        with theirs:
            child = subprocess.Popen(
                command, env=env, stdout=log, stderr=log, pass_fds=[theirs.fileno()]
            )
        try:
            process = _Process(task.function, child, ours, Path(log.name))
            process.reply(limit_s)
            yield process
        except BaseException:
            child.kill()
            raise
        finally:
            child.wait()


def unpinned_environment() -> dict[str, str]:
    """This process's environment, without variables that tune BLAS for a particular processor."""
    pins = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    return {name: value for name, value in os.environ.items() if name not in pins}


def cache_in(folder: Path | str) -> dict[str, str]:
    """The environment that keeps a task's compiled programs in `folder`."""
    return {"JAX_ENABLE_COMPILATION_CACHE": "true", "JAX_COMPILATION_CACHE_DIR": str(folder)}


def peak_mb() -> float:
    """The most host memory that this process has held."""
    if sys.platform == "linux":  # There `getrusage` inherits the parent's peak.
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    return megabytes(resource.getrusage(resource.RUSAGE_SELF))


def megabytes(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def _serve(function: str, arguments: list[Any], pipe: Connection) -> None:
    """In the subprocess: run the task, time its call on request, and then send its result."""
    result = pkgutil.resolve_name(function)(*arguments)
    call = result.pop("call", None)
    pipe.send("null")
    while (seconds := pipe.recv()) is not None:
        pipe.send(json.dumps(repeat(call, seconds)))
    pipe.send(json.dumps({"peak_mb": peak_mb(), **result}, default=float))


if __name__ == "__main__":
    name, values, handle = json.loads(sys.argv[1])
    os.set_inheritable(handle, False)  # A compiler's subprocess must not hold the pipe open.
    _serve(name, values, Connection(handle))
