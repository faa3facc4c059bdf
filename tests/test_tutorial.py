"""Runs docs/tutorial.md from top to bottom."""

import re
import shlex
import subprocess
from pathlib import Path

from tests.command_line import jetsc_command

TUTORIAL = Path(__file__).parents[1] / "docs" / "tutorial.md"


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


def test_the_tutorial_runs_and_its_stream_agrees_with_predict(tmp_path, monkeypatch, capsys):
    blocks = re.findall(r"```(sh|python)\n(.*?)```", TUTORIAL.read_text(), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    runs = {}
    for language, code in blocks:
        if language == "python":
            exec(code, {})
        else:
            runs |= {line: run_line(line) for line in code.replace("\\\n", "").splitlines()}

    def decisions(ran):
        return {row["id"]: (row["label"], row["time"]) for row in ran.rows}

    predicted = decisions(runs["jetsc predict model DemoBellFunnel-test.csv"])
    assert len(predicted) == 180
    assert decisions(runs["jetsc stream model < DemoBellFunnel-test.csv"]) == predicted
    assert capsys.readouterr().out.split() == ["test-0", *predicted["test-0"]]
    measures = runs[
        "jetsc evaluate model DemoBellFunnel-test.csv --threshold 0.95 --plot test.png"
    ].out
    assert float(re.search(r"^accuracy +(\S+)", measures, re.MULTILINE)[1]) > 0.8
    assert "of answers were right" in Path("model-report.html").read_text()
    pictures = re.findall(r"--plot (\S+)", " ".join(runs))
    assert len(pictures) >= 2
    assert all(Path(picture).read_bytes().startswith(b"\x89PNG") for picture in pictures)
