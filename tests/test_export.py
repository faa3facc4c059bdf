"""Exported files in onnxruntime, against streams."""

import json
import re
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import jetsc
from jetsc import export
from tests.command_line import assert_one_line_error, jetsc_command

onnxruntime = pytest.importorskip("onnxruntime")

MANUAL = Path(__file__).parents[1] / "docs" / "export.md"
LOOP, MONITORS_LOOP = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
WITHOUT_JAX = "import sys; sys.modules.update(dict.fromkeys(['jax', 'jaxlib', 'flax', 'jetsc']))\n"


class Exported:
    def __init__(self, path):
        self.session = onnxruntime.InferenceSession(path)
        metadata = self.session.get_modelmeta().custom_metadata_map
        self.about = {key: json.loads(value) for key, value in metadata.items()}

    def steps(self, series):
        """The outputs by name after each sample of `series` (channels, time)."""
        names = [output.name for output in self.session.get_outputs()]
        found = {"next_state": np.zeros(self.session.get_inputs()[1].shape)}
        for sample in series.T.astype(np.float64):
            feed = {"sample": sample, "state": found["next_state"]}
            yield (found := dict(zip(names, self.session.run(None, feed), strict=True)))


def assert_as_streams(clf, rule, x, path):
    clf.export(path, rule)
    exported, live, ends = Exported(path), clf.streams(rule), []
    labels, reasons = exported.about["classes"], exported.about["reasons"]
    assert json.loads(next(exported.steps(x[0]))["about"].tobytes()) == exported.about
    for number, series in enumerate(x):
        for sample, found in zip(series.T, exported.steps(series), strict=True):
            update = live.push({number: sample})[number]
            np.testing.assert_allclose(found["proba"], update.proba, atol=1e-4)
            assert found["confidence"] == pytest.approx(update.confidence, abs=1e-4)
            assert (labels[found["answer"]], found["decided"], found["time"]) == update[:3]
            assert (found["forced"], reasons[max(found["doubt"], 0)]) == (
                update.forced,
                update.reason,
            )
        ends.append(last := live.close(number))
        assert last.time == found["time" if found["decided"] else "length"]
    return ends


def test_every_model_steps_as_its_streams_do(name, fitted, ragged_toy, tmp_path, capfd):
    clf, x = fitted(name, True), np.tile(ragged_toy[1].x[:6], 2)[..., :44]  # past the horizon
    x[1, :, :3] = x[1, 0, 9] = x[2, :, 2:] = np.nan
    x[3, 1, 1], x[4, :, 1:6] = 1e6, np.nan
    ends = assert_as_streams(clf, None, x, tmp_path / "model.onnx")
    assert {end.forced for end in ends} == {end.unfamiliar for end in ends} == {True, False}
    assert "has lost more readings" in ends[4].reason
    assert capfd.readouterr() == ("", "")
    assert str(Path(jetsc.__file__).parent).encode() not in (tmp_path / "model.onnx").read_bytes()


@dataclass(frozen=True)
class SameAnswer(jetsc.Policy):
    def start(self, classes):
        return {"answer": -1, "run": 0}

    def step(self, memory, proba, time):
        answer = proba.argmax()
        run = memory["run"] * (answer == memory["answer"]) + 1
        return {"answer": answer, "run": run}, answer, run >= 5


@pytest.mark.parametrize("kind", ["alarm", "own"])
def test_other_rules_and_a_signal_far_smaller_than_its_offset(kind, fitted, ragged_toy, tmp_path):
    clf = fitted("sinn", True, normalise="running")
    alarm = jetsc.Alarm(clf.classes[0], false_alarms=0.3)
    rule = {"alarm": alarm, "own": SameAnswer()}[kind]
    ends = assert_as_streams(
        clf, rule, ragged_toy[1].x[:6].astype(float) + 1e9, tmp_path / "model.onnx"
    )
    assert not all(end.forced for end in ends)


def test_a_monitor_steps_as_its_streams_do(tmp_path, capfd, monkeypatch):
    rng, y = np.random.default_rng(0), np.tile(np.repeat(["normal", "high"], [90, 30]), 3)
    *x, new = rng.normal(size=(4, 2, len(y))) + 3 * (y == "high")
    new[0, 130:230] = new[:, 300] = new[:, 322:328] = np.nan
    new = np.c_[new, rng.normal(size=(2, 70)) - [[5], [0]]]
    monitor = jetsc.fit_monitor(x, [y] * 3, window=16, budget=jetsc.Budget(1, per=100))
    monitor.export(tmp_path / "model.onnx")
    exported, live, kinds = Exported(tmp_path / "model.onnx"), monitor.streams(), set()
    labels, reasons = [*exported.about["classes"], None], exported.about["reasons"]
    for sample, found in zip(new.T, exported.steps(new), strict=True):
        update = live.push({0: sample})[0]
        np.testing.assert_allclose(found["proba"], update.proba, atol=1e-4)
        raised = {notice.kind: notice.label for notice in update.notices}
        assert (labels[found["alarm"]], labels[found["active"]]) == (
            raised.get("alarm"),
            update.active,
        )
        assert (found["seen"], reasons[max(found["doubt"], 0)]) == (update.time, update.reason)
        assert found["anomaly"] == update.anomaly
        assert found["score"] == pytest.approx(update.score, abs=0.01)
        kinds |= raised.keys()
        if update.time == 385:
            assert (found["anomaly"], live.accept(0).anomaly) == (True, False)
            found["next_state"][0] = 3
    assert kinds == {"alarm", "anomaly", "over", "broken", "recovered"}
    assert capfd.readouterr().err == ""

    monkeypatch.chdir(tmp_path)
    pd.DataFrame(new.T, columns=["flow", "heat"]).to_csv("run.csv", index=False)
    exec(LOOP.split("with ")[0] + MONITORS_LOOP, {})
    said = [n for n in monitor.notices(new) if n.kind in ("alarm", "broken")]
    lines = [f"{notice.label or notice.reason} {notice.time}" for notice in said]
    assert capfd.readouterr().out.splitlines() == lines


def test_the_manuals_loop_runs_without_jax_on_the_commands_file(
    fitted, ragged_toy, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    clf, series = (
        replace(fitted("sinn", True), channel_names=("débit", "heat")),
        ragged_toy[1].x[0].copy(),
    )
    clf.save("model")
    series[0, 1] = np.nan
    pd.DataFrame({"heat": series[1], "débit": series[0]}).to_csv("run.csv", index=False)
    assert jetsc_command("export", "model", "--threshold", "0.8") == (0, "", "Wrote model.onnx\n")
    printed = subprocess.check_output([sys.executable, "-X", "utf8", "-c", WITHOUT_JAX + LOOP])
    decision = clf.decide(series[None], jetsc.Threshold(0.8))
    assert printed.decode().split() == [str(decision.label[0]), str(decision.time[0]), "decided"]
    for out, cause in {
        "run.csv": ".onnx",
        "no/m.onnx": "no folder",
        "model/m.onnx": "outside",
    }.items():
        assert_one_line_error(jetsc_command("export", "model", "--out", out), cause)


@dataclass(frozen=True)
class AsksTheHost(jetsc.Policy):
    def step(self, memory, proba, time):
        stop = jax.pure_callback(lambda time: time > 3, jax.ShapeDtypeStruct((), bool), time)
        return memory, proba.argmax(), stop


def test_a_step_that_does_not_convert_or_differs_leaves_the_old_file(fitted, tmp_path, monkeypatch):
    clf, path = fitted("sinn", True), tmp_path / "model.onnx"
    path.write_text("old")
    with pytest.raises(ValueError, match=r"cannot convert.*pure_callback"):
        clf.export(path, AsksTheHost())
    replace(clf, variables=jax.tree.map(np.negative, clf.variables)).export(
        other := tmp_path / "other.onnx"
    )
    monkeypatch.setattr(export, "_convert", lambda *_: other.read_bytes())
    with pytest.raises(ValueError, match="probabilities differ"):
        clf.export(path)
    assert path.read_text() == "old"
