"""Runs the overview and the tutorials from top to bottom, and checks that the reference is whole.

Blocks marked `sh` or `python` are run. Those marked `console` need a network or the reader's files.
"""

import ast
import contextlib
import csv
import io
import re
import shlex
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.command_line import jetsc_command

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
MOST_PICTURE_BYTES = 100_000


class Followed(NamedTuple):
    """What a page's code left behind."""

    commands: dict  # the result of each shell line
    names: dict  # the Python blocks' variables
    printed: str  # by the Python blocks

    def command(self, start):
        """The result of the first shell line that begins with `start`."""
        return next(ran for line, ran in self.commands.items() if line.startswith(start))


def run_line(line):
    """Run `[SHELL |] jetsc ARGUMENTS [< FILE]`, with jetsc in this process."""
    upstream, command, source = re.fullmatch(
        r"(?:(.*) \| )?jetsc (.*?)(?: < (\S+))?", line
    ).groups()
    stdin = Path(source).read_bytes() if source else b""
    if upstream:
        stdin = subprocess.run(upstream, shell=True, check=True, capture_output=True).stdout
    ran = jetsc_command(*shlex.split(command), stdin=stdin)
    assert ran.status == 0, f"{line}\n{ran.err}"
    return ran


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Runs a page's code in an empty folder, which must then hold each picture that it shows."""
    monkeypatch.chdir(tmp_path)

    def follow(page):
        text = (DOCS / page).read_text(encoding="utf-8")
        commands, names, printed = {}, {"__name__": __name__}, io.StringIO()
        for language, code in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
            if language == "python":
                with contextlib.redirect_stdout(printed):
                    exec(code, names)
            else:
                commands |= {line: run_line(line) for line in code.splitlines()}
        for picture in re.findall(r"\]\(images/(.*?)\)", text):
            (drawn,) = tmp_path.rglob(picture)
            assert drawn.read_bytes().startswith((b"\x89PNG", b"<svg"))
        return Followed(commands, names, printed.getvalue())

    return follow


def measure(ran, name):
    return float(re.search(rf"^{name} +(\S+)", ran.out, re.MULTILINE)[1])


def test_the_overview_runs_and_its_stream_agrees_with_decide(follow):
    names = follow("index.md").names
    update, decisions = names["update"], names["decisions"]
    assert (update.label, update.time) == (decisions.label[0], decisions.time[0])
    assert {"alarm", "over"} <= {n.kind for n in names["monitor"].notices(names["new_pumps"].x[0])}


def test_the_classifier_tutorial_runs_and_its_stream_agrees_with_predict(follow):
    page = follow("tutorial.md")

    def decisions(ran):
        return {row["id"]: (row["label"], row["time"]) for row in ran.rows}

    predicted = decisions(page.command("jetsc predict"))
    assert len(predicted) == 180
    assert decisions(page.command("jetsc stream")) == predicted
    assert page.printed.split() == ["test-0", *predicted["test-0"]]
    at_threshold = page.command("jetsc evaluate model DemoBellFunnel-test.csv --threshold")
    assert measure(at_threshold, "accuracy") > 0.8
    assert "of answers were right" in Path("model-report.html").read_text(encoding="utf-8")


def test_the_monitor_tutorial_finds_faults_with_labels_and_an_anomaly_without(follow):
    page = follow("tutorial-monitor.md")
    scored = page.command("jetsc evaluate")
    assert measure(scored, "found") >= 0.8 * measure(scored, "events")
    first = page.command("jetsc predict").rows[0]
    assert (first["id"], first["kind"], first["channels"]) == ("pump-9", "alarm", "vibration")
    assert page.command("jetsc explain").rows[0]["channel"] == "vibration"
    (streamed,) = page.command("head").rows
    assert (streamed["label"], streamed["time"]) == (first["label"], first["time"])

    assert re.search(r"^12\d\d anomaly \('pressure',\)$", page.printed, re.MULTILINE)
    assert "the present was accepted as normal" in page.printed
    assert not page.names["update"].anomaly


def test_the_sweep_tutorial_runs_on_the_demo_sets(follow):
    page = follow("tutorial-sweep.md")
    assert page.names["scores"].shape == (2, 2)
    assert page.names["scores"].min(axis=None) > 0.6
    with Path("runs/demo/rules.csv").open(newline="") as file:
        assert {row["rule"] for row in csv.DictReader(file)} == {"min-cost", "calimera", "ecec"}
    assert list(Path("runs/demo/report-tables").glob("*.tex"))


def manual():
    """The text of every page."""
    return "\n".join(page.read_text(encoding="utf-8") for page in sorted(DOCS.rglob("*.md")))


def test_every_picture_is_small_and_shown():
    pictures = list((DOCS / "images").iterdir())
    assert {path.name for path in pictures} == set(re.findall(r"\]\(images/(.*?)\)", manual()))
    assert [path for path in pictures if path.stat().st_size > MOST_PICTURE_BYTES] == []


def test_the_api_reference_has_every_public_name_and_each_that_the_manual_uses():
    text, stub = manual(), ast.parse((ROOT / "jetsc/__init__.pyi").read_bytes())
    imports = [node for node in stub.body if isinstance(node, ast.ImportFrom) and node.module]
    wanted = {f"jetsc.{alias.name}" for node in imports for alias in node.names}
    package = r"jetsc\.(?:sweep|plots|testing|datasets|training|integrations\.\w+)"
    wanted |= set(re.findall(rf"\b{package}\.\w+", text))
    for module, names in re.findall(rf"from ({package}) import (.+)", text):
        wanted |= {f"{module}.{name}" for name in re.findall(r"\w+", names)}
    assert {"jetsc.fit", "jetsc.sweep.run_sweep", "jetsc.testing.check_rule"} <= wanted
    assert wanted - set(re.findall(r"^::: (\S+)", text, re.MULTILINE)) == {"jetsc.__version__"}


def test_the_command_reference_has_every_option_of_every_command():
    pytest.importorskip("mkdocs")
    from scripts.site_hooks import command_reference

    sections = dict(part.split("\n", 1) for part in command_reference().split("## jetsc ")[1:])
    assert list(sections) == re.findall(r"^    (\w+)", jetsc_command("--help").out, re.MULTILINE)
    for name, section in sections.items():
        help_text = jetsc_command(name, "--help").out
        options = re.findall(r"^  (--[\w-]+)(?: [A-Z{[]|  |$)", help_text, re.MULTILINE)
        assert re.findall(r"^\| `(--[\w-]+)", section, re.MULTILINE) == options
