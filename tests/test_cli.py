import dataclasses
import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import jetsc
from jetsc.cli.rules import RULE_NAMES
from jetsc.series.arrays import as_batch
from jetsc.training.tuning import Tuning
from tests.command_line import assert_one_line_error, jetsc_command

COMMANDS = ["fit", "predict", "evaluate", "explain", "stream", "sweep", "datasets"]
CHANNELS = ("flow", "heat")


def long_table(data, channels=CHANNELS):
    batch = as_batch(data.x)
    case, time = np.indices((len(batch), batch.shape[2])).reshape(2, -1)
    values = dict(zip(channels, batch[case, :, time].T, strict=True))
    ids = [f"run-{number}" for number in case]
    return pd.DataFrame({"id": ids, "time": time, **values, "label": data.y[case]})


@pytest.fixture(scope="module")
def clf(fitted):
    return dataclasses.replace(fitted("sinn", ragged=True), channel_names=CHANNELS)


@pytest.fixture(scope="module")
def folder(clf, ragged_toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    clf.save(folder / "model")
    for name, data in zip(("train", "test"), ragged_toy, strict=True):
        long_table(data).to_csv(folder / f"{name}.csv", index=False)
    long_table(ragged_toy[0]).to_csv(folder / "copy.csv", index=False)
    long_table(ragged_toy[1]).drop(columns="label").to_csv(folder / "new.csv", index=False)
    long_table(ragged_toy[1], ("a", "b")).to_csv(folder / "renamed.csv", index=False)
    first, second, third = clf.classes.tolist()
    costs = f";{third};{first};{second}\n{second};30;30;0\n{first};1;0;1,5\n{third};0;2;1\n\n"
    (folder / "costs.csv").write_text(costs, encoding="utf-8-sig")
    return folder


@pytest.fixture(autouse=True)
def _in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


def assert_decisions(ran, expected):
    assert (ran.status, ran.err) == (0, "")
    assert ran.out.startswith("id,label,time,confidence,forced\n")
    table = pd.DataFrame(ran.rows)
    assert table["id"].tolist() == [f"run-{case}" for case in range(len(expected.label))]
    for column in ("label", "time", "forced"):
        assert table[column].tolist() == [str(one) for one in getattr(expected, column)]
    np.testing.assert_allclose(table["confidence"].astype(float), expected.confidence, atol=1e-5)


def test_help_imports_nothing_heavy():
    ran = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "jetsc", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.split("|")[-1].strip() for line in ran.stderr.splitlines()}
    assert "jetsc.cli.fit" in imported
    assert not imported & {"jax", "numpy", "scipy", "pandas", "matplotlib", "orbax"}
    assert all(command in ran.stdout for command in COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command):
    ran = jetsc_command(command, "--help")
    assert (ran.status, ran.err) == (0, "")
    assert ran.out.startswith(f"usage: jetsc {command}")


def test_the_options_name_every_rule():
    assert {*RULE_NAMES, "guarantee"} == set(jetsc.RULES)


@pytest.mark.parametrize(
    ("options", "rule"),
    [
        ("", None),
        ("--threshold 0.8", jetsc.Threshold(0.8)),
        ("--rule threshold", jetsc.Threshold()),
        ("--rule ecdire", jetsc.ECDIRE()),
        ("--fixed-time 9", jetsc.FixedTime(9)),
        ("--fixed-time 50%", jetsc.FixedTime(fraction=0.5)),
        ("--margin 0.9 -0.5", jetsc.MarginTime(0.9, -0.5)),
        ("--rule min-cost --alpha 0.95", jetsc.MinCost(0.95)),
        (
            "--costs costs.csv --delay 2",
            jetsc.MinCost(costs=[[0, 1.5, 1], [30, 0, 30], [2, 1, 0]], delay=2),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_predict_gives_the_librarys_decisions(options, rule, clf, ragged_toy):
    ran = jetsc_command("predict", "model", "new.csv", *options.split())
    assert_decisions(ran, clf.decide(ragged_toy[1].x, rule))


def test_channels_are_matched_by_name(clf, ragged_toy, tmp_path):
    table = long_table(ragged_toy[1]).assign(spare=lambda rows: rows["time"] % 7)
    table[["id", "heat", "spare", "time", "flow"]].to_csv(tmp_path / "moved.csv", index=False)
    expected = clf.decide(ragged_toy[1].x)
    assert_decisions(jetsc_command("predict", "model", tmp_path / "moved.csv"), expected)
    assert_decisions(jetsc_command("predict", "model", "renamed.csv", "--values", "a,b"), expected)


def test_ids_and_labels_stay_text_in_a_spreadsheet(clf, tmp_path):
    dataclasses.replace(clf, classes=np.array(["=A1", "=A2", "=A3"])).save(tmp_path / "model")
    lines = 'id,time,flow,heat\n"=1+1, ok",0,1,2\n"=1+1, ok",1,2,3\n'
    (tmp_path / "runs.csv").write_text(lines)
    for ran in (
        jetsc_command("predict", tmp_path / "model", tmp_path / "runs.csv"),
        jetsc_command("stream", tmp_path / "model", stdin=lines),
        jetsc_command("explain", tmp_path / "model", tmp_path / "runs.csv"),
    ):
        assert (ran.rows[0]["id"], ran.rows[0]["label"][:3]) == ("'=1+1, ok", "'=A")


def test_evaluate_gives_the_librarys_measures_and_a_plot(clf, ragged_toy, tmp_path):
    expected = jetsc.evaluate(clf, ragged_toy[1].x, ragged_toy[1].y, jetsc.MinCost(0.8))
    command = ("evaluate", "model", "test.csv", "--alpha", "0.8")
    measures = json.loads(jetsc_command(*command, "--json", "--plot", tmp_path / "e.png").out)
    for name in ("accuracy", "earliness", "harmonic_mean", "full_error", "prefix_auc"):
        assert measures[name] == pytest.approx(getattr(expected, name))
    assert measures["average_cost"] == pytest.approx(expected.cost(0.8))
    assert (tmp_path / "e.png").read_bytes().startswith(b"\x89PNG")
    lines = [line.split() for line in jetsc_command(*command).out.splitlines()]
    assert ["earliness", f"{expected.earliness:.3f}"] in lines


def test_explain_gives_the_librarys_stretches_and_both_plots(clf, ragged_toy, tmp_path):
    train, test = ragged_toy
    expected = jetsc.explain(clf, test.x[2], jetsc.FixedTime(15), background=train.x)
    ran = jetsc_command(
        *("explain", "model", "new.csv", "--series", "run-2", "--fixed-time", 15),
        *("--background", "train.csv"),
        *("--plot", tmp_path / "why.svg", "--model-plot", tmp_path / "model.svg"),
    )
    assert expected.stretches
    assert [(row["label"], int(row["start"]), int(row["stop"])) for row in ran.rows] == [
        (expected.label, stretch.start, stretch.stop) for stretch in expected.stretches
    ]
    assert all("<svg" in (tmp_path / name).read_text() for name in ("why.svg", "model.svg"))


def test_fit_saves_the_librarys_model_with_its_rule_and_channels(ragged_toy, tmp_path):
    train, test = ragged_toy
    ran = jetsc_command(
        *("fit", "train.csv", "--model", "sinn-paper", "--steps", 20, "--seed", 3, "--json"),
        *("--normalise", "running", "--threshold", 0.7, "--out", tmp_path / "model"),
    )
    assert ran.status == 0, ran.err
    assert f"Read {len(train.x)} series" in ran.err
    saved = jetsc.load(tmp_path / "model")
    expected = jetsc.fit(jetsc.SINN.paper(steps=20), train.x, train.y, seed=3, normalise="running")
    np.testing.assert_allclose(saved.prefix_proba(test.x), expected.prefix_proba(test.x), atol=1e-4)
    assert (saved.policy.rule, saved.channel_names) == (jetsc.Threshold(0.7), CHANNELS)
    assert json.loads(ran.out)["expected_accuracy"] == pytest.approx(saved.expected().accuracy)


def test_fit_certifies_a_guarantee_or_says_how_many_series_it_needs(tmp_path):
    command = ("fit", "train.csv", "--model", "sinn-paper", "--steps", 20, "--quiet")
    command += ("--out", tmp_path / "model", "--guarantee", "test.csv")
    assert "certified on" in jetsc_command(*command, "--gap", 0.3, "--delta", 0.2).out
    assert jetsc.load(tmp_path / "model").policy.rule == jetsc.Guarantee(0.3, 0.2)
    ran = jetsc_command(*command, "--gap", 0.001)
    (warning,) = [line for line in ran.err.splitlines() if line.startswith("warning: ")]
    assert "needs at least 2302 series" in warning


def test_fit_trains_the_settings_that_tuning_chose(tmp_path, monkeypatch):
    calls = []

    def tune(model, x, y, **options):
        calls.append((model, options))
        return Tuning(jetsc.SINN.paper(steps=20), [])

    monkeypatch.setattr(jetsc, "tune", tune)
    assert jetsc_command("fit", "train.csv", "--tune-budget", 3, "--out", tmp_path).status == 0
    ((model, options),) = calls
    assert (model, options["budget"]) == (jetsc.EAConvNet(), 3)
    assert jetsc.load(tmp_path).model == jetsc.SINN.paper(steps=20)


def test_datasets_lists_sets_and_exports_files_that_read_back(tmp_path):
    listed = {row["name"]: row for row in jetsc_command("datasets", "--data-dir", tmp_path).rows}
    assert sum(row["source"] == "UCR" for row in listed.values()) == 128
    assert (listed["GunPoint"]["length"], listed["GunPoint"]["local"]) == ("150", "False")
    assert listed["DemoBellFunnel"]["source"] == "synthetic"

    assert jetsc_command("datasets", "DemoBellFunnel", "--export", tmp_path).status == 0
    exported, (_, test) = tmp_path / "DemoBellFunnel-test.csv", jetsc.load_ucr("DemoBellFunnel")
    np.testing.assert_allclose(jetsc.read_series(exported).x, test.x)
    np.testing.assert_array_equal(jetsc.read_series(exported).y, test.y)
    again = jetsc_command("datasets", "DemoBellFunnel", "--export", tmp_path)
    assert_one_line_error(again, "File exists")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("", "required: command"),
        ("predikt", "invalid choice"),
        ("fit train.csv", "--out"),
        ("fit absent.csv --out new", "absent.csv: No such file"),
        ("fit new.csv --out new", "has no labels"),
        ("fit train.csv --out .", "not part of a jetsc model"),
        ("fit train.csv --out new --model lstm", "choose from"),
        ("fit train.csv --out new --model sinn --tune", "--tune is for"),
        ("fit train.csv --out new --seed -1", "--seed"),
        ("fit train.csv --out new --threshold 90", "from 0 to 1"),
        ("fit train.csv --out new --plot curve.txt", "must end in"),
        ("fit train.csv --out new --plot absent/curve.png", "no folder"),
        ("fit train.csv --out model --plot model/curve.png", "--plot outside model"),
        ("fit train.csv --out train.csv/new", "not a folder"),
        ("fit train.csv --out new --gap 0.1", "need --guarantee"),
        ("fit train.csv --out new --guarantee train.csv", "not trained on"),
        ("fit train.csv --out new --guarantee copy.csv", "no fitting step has seen"),
        ("fit train.csv --out new --guarantee new.csv", "has no labels"),
        ("fit train.csv --out new --guarantee test.csv --alpha 0.8", "leave out the other"),
        ("predict absent new.csv", "no model at"),
        ("predict new.csv model", "not a jetsc model"),
        ("predict model renamed.csv", "the model takes flow, heat"),
        ("predict model new.csv --id absent", "no column is called"),
        ("predict model new.csv --threshold 0.9 --alpha 0.8", "not allowed with"),
        ("predict model new.csv --rule ecdire --alpha 0.8", "does not go with"),
        ("predict model new.csv --rule min-cost", "needs --alpha"),
        ("predict model new.csv --fixed-time 0.3", "needs samples"),
        ("predict model new.csv --costs costs.csv", "go together"),
        ("predict model new.csv --costs new.csv --delay 1", "table of costs"),
        ("evaluate model new.csv", "has no labels"),
        ("explain model new.csv --series absent", "no series"),
        ("sweep --models lstm", "no model is named"),
        ("datasets GunPiont", "did you mean GunPoint"),
        ("datasets --download", "say which sets"),
    ],
)
def test_a_mistake_gives_one_line_before_any_training(command, cause, folder):
    assert_one_line_error(jetsc_command(*command.split()), cause)
    assert not (folder / "new").exists()


def test_ctrl_c_while_fitting_keeps_the_previous_model(monkeypatch):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(jetsc, "fit", interrupted)
    ran = jetsc_command("fit", "train.csv", "--out", "model")
    assert (ran.status, ran.err.splitlines()[-1]) == (130, "interrupted")
    assert jetsc.load("model").channel_names == CHANNELS


def test_a_closed_pipe_ends_the_command_quietly():
    command = [sys.executable, "-m", "jetsc", "datasets", "paper"]
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes, env=buffered) as child:
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", 141)


def test_evaluate_warns_of_series_that_were_trained_on(ragged_toy):
    ran = jetsc_command("evaluate", "model", "train.csv")
    assert f"{len(ragged_toy[0].x)} series are in the training set" in ran.err
    assert jetsc_command("evaluate", "model", "test.csv").err == ""
