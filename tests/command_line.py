"""Runs the `jetsc` command inside the test process."""

import contextlib
import csv
import io
from typing import NamedTuple
from unittest import mock

from jetsc.cli import main


class Ran(NamedTuple):
    """A finished command's exit status, standard output and standard error."""

    status: int
    out: str
    err: str

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.out)))


def jetsc_command(*argv, stdin=b""):
    """Run `jetsc` with these arguments. `stdin` is text, bytes, or an object with `read1`."""
    if isinstance(stdin, str):
        stdin = stdin.encode()
    source = mock.Mock(buffer=io.BytesIO(stdin) if isinstance(stdin, bytes) else stdin)
    source.isatty.return_value, source.encoding = False, "utf-8"  # pandas reads the encoding.
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch("sys.stdin", source),
        mock.patch("jetsc.compilation.enable_cache"),  # The cache would outlive the command.
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            status = main([str(argument) for argument in argv])
        except SystemExit as stop:
            status = stop.code
    return Ran(status, out.getvalue(), err.getvalue())


def assert_one_line_error(ran, cause):
    assert (ran.status, ran.out) == (2, "")
    (line,) = ran.err.splitlines()
    assert line.startswith("error: ")
    assert cause in line
