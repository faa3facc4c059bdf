"""The commands that work on files: fit, predict, evaluate, report, explain and datasets."""

import argparse
import dataclasses
import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import jetsc
from jetsc.cli.measures import expected_measures, write_measures
from jetsc.cli.rules import RULE_NAMES, add_rule_options, chosen_rule
from jetsc.series.arrays import as_batch
from jetsc.training.preparation import prepare
from jetsc.training.tuning import Tuning
from tests.command_line import assert_one_line_error, jetsc_command

COMMANDS = [
    "fit",
    "predict",
    "evaluate",
    "report",
    "explain",
    "stream",
    "export",
    "sweep",
    "datasets",
]
CHANNELS = ("flow", "heat")
QUICK = ("--model", "sinn-paper", "--steps", 20, "--quiet")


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
    for name, data in zip(("train", "test"), ragged_toy, strict=True):
        table = long_table(data)
        table["pump"] = name + (table["id"].str[4:].astype(int) // 2).astype(str)
        table.to_csv(folder / f"grouped-{name}.csv", index=False)
    table.replace({"pump": {"test0": "train0"}}).to_csv(folder / "overlap.csv", index=False)
    first, second, third = clf.classes.tolist()
    costs = f";{third};{first};{second}\n{second};30;30;0\n{first};1;0;1,5\n{third};0;2;1\n\n"
    (folder / "costs.csv").write_text(costs, encoding="utf-8-sig")
    return folder


@pytest.fixture(autouse=True)
def _in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


def assert_decisions(ran, expected):
    assert (ran.status, ran.err) == (0, "")
    assert ran.out.startswith("id,label,time,confidence,forced,unfamiliar,reason,stamp\n")
    table = pd.DataFrame(ran.rows)
    assert table["id"].tolist() == [f"run-{case}" for case in range(len(expected.label))]
    for column in ("label", "time", "forced", "unfamiliar", "reason"):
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
        ("--rule balanced --alpha 0.6", jetsc.Balanced(0.6)),
        ("--alpha 0.6", jetsc.MinCost(0.6)),
        ("--rule best-hm", jetsc.BestHarmonicMean()),
        ("--alarm fall", jetsc.Alarm("fall")),
        ("--alarm wave --false-alarms 30%", jetsc.Alarm("wave", 0.3)),
        ("--threshold 0.8", jetsc.Threshold(0.8)),
        ("--rule threshold", jetsc.Threshold()),
        ("--rule ecdire", jetsc.ECDIRE()),
        ("--fixed-time 9", jetsc.FixedTime(9)),
        ("--fixed-time 50%", jetsc.FixedTime(fraction=0.5)),
        ("--margin 0.9 -0.5", jetsc.MarginTime(0.9, -0.5)),
        ("--rule min-cost --alpha 0.95", jetsc.MinCost(0.95)),
        ("--rule calimera --alpha 0.8", jetsc.CALIMERA(0.8)),
        (
            "--rule sr --costs costs.csv --delay 2",
            jetsc.SR(costs=[[0, 1.5, 1], [30, 0, 30], [2, 1, 0]], delay=2),
        ),
        (
            "--costs costs.csv --delay 2",
            jetsc.MinCost(costs=[[0, 1.5, 1], [30, 0, 30], [2, 1, 0]], delay=2),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_predict_gives_the_librarys_decisions(options, rule, clf, ragged_toy):
    parser = argparse.ArgumentParser()
    add_rule_options(parser)
    assert chosen_rule(parser.parse_args(options.split()), clf.classes) == rule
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
    assert measures["balanced_accuracy"] == pytest.approx(expected.balanced_accuracy)
    assert measures["majority_accuracy"] == pytest.approx(1 / 3)
    assert measures["expected_cost"] == pytest.approx(expected.expected.cost)
    assert [(row["label"], row["series"], row["recall"]) for row in measures["classes"]] == [
        (label, 10, recall) for label, recall in zip(clf.classes, expected.recall, strict=True)
    ]
    assert measures["average_cost"] == pytest.approx(expected.cost(0.8))
    assert (tmp_path / "e.png").read_bytes().startswith(b"\x89PNG")
    lines = [line.split() for line in jetsc_command(*command).out.splitlines()]
    assert ["earliness", f"{expected.earliness:.3f}"] in lines
    assert ["fall", "10", f"{expected.recall[0]:.3f}"] in [line[:3] for line in lines]


def test_evaluate_measures_an_alarm_and_a_cost_matrix(clf, ragged_toy):
    test = ragged_toy[1]
    command = ("evaluate", "model", "test.csv", "--json")
    alarm = json.loads(jetsc_command(*command, "--alarm", "wave", "--false-alarms", 0.3).out)
    decided = clf.decide(test.x, jetsc.Alarm("wave", 0.3))
    raised, is_case = decided.label == "wave", test.y == "wave"
    assert alarm["alarm_recall"] == raised[is_case].mean() > 0
    assert alarm["false_alarms"] == raised[~is_case].mean()
    assert alarm["alarm_time"] == decided.time[raised & is_case].mean()
    assert "average_cost" not in alarm

    costly = json.loads(jetsc_command(*command, "--costs", "costs.csv", "--delay", 2).out)
    rule = jetsc.MinCost(costs=[[0, 1.5, 1], [30, 0, 30], [2, 1, 0]], delay=2)
    assert costly["average_cost"] == jetsc.evaluate(clf, test.x, test.y, rule).rule_cost
    assert "alarm_recall" not in costly


def test_a_broken_sensor_is_named_in_every_output(ragged_toy, tmp_path):
    table, broken = long_table(ragged_toy[1]), tmp_path / "broken.csv"
    table.loc[table["id"].isin(["run-0", "run-4"]), "heat"] *= 1000
    table.to_csv(broken, index=False)
    reason = "heat is far outside its training range"
    rows = jetsc_command("predict", "model", broken).rows
    marked = {row["id"]: row["reason"] for row in rows if row["unfamiliar"] == "True"}
    assert marked == {"run-0": reason, "run-4": reason}
    row = jetsc_command("explain", "model", broken).rows[0]
    assert (row["unfamiliar"], row["reason"]) == ("True", reason)
    measures = json.loads(jetsc_command("evaluate", "model", broken, "--json").out)
    assert (measures["unfamiliar"], measures["unfamiliar_reasons"]) == (2, {reason: 2})
    assert f"{reason} (2)" in jetsc_command("evaluate", "model", broken).out
    assert jetsc_command("report", "model", broken, "--out", tmp_path / "r.html").status == 0
    assert f"{reason} (2)" in (tmp_path / "r.html").read_text()


def test_a_terminal_gets_the_weakest_of_many_classes_and_json_gets_all(capsys):
    labels = [f"\x1b[2J{'long ' * 20}\n{code}" for code in range(300)]
    by_class = {"label": labels, "recall": [np.nan, *np.linspace(1, 0, 299).tolist()]}
    write_measures({"accuracy": 0.5}, by_class, "recall", as_json=False)
    text = capsys.readouterr().out
    lines = text.splitlines()
    assert [line.split()[-2] for line in lines[3:-1]] == [str(n) for n in range(299, 289, -1)]
    assert max(map(len, lines)) <= 80
    assert "\x1b" not in text
    write_measures({"accuracy": np.nan}, by_class, "recall", as_json=True)
    whole = json.loads(capsys.readouterr().out)
    assert [row["label"] for row in whole["classes"]] == labels
    assert (whole["accuracy"], whole["classes"][0]["recall"]) == (None, None)


def test_expected_balanced_accuracy_is_not_drawn_towards_a_half(clf):
    tiny_classes = clf.expected()._replace(accuracy=0.01, recall=(0.25,) * 300)
    measures = expected_measures(tiny_classes, np.full(300, 1 / 300))
    assert measures["expected_balanced_accuracy"] == pytest.approx(0.01)
    rare_class = clf.expected()._replace(accuracy=0.9, recall=(1, 0, np.nan))
    measures = expected_measures(rare_class, np.array([0.81, 0.09, 0.1]))
    assert measures["expected_balanced_accuracy"] == pytest.approx(0.5)


def test_explain_gives_the_librarys_segments_and_both_plots(clf, ragged_toy, tmp_path):
    train, test = ragged_toy
    expected = jetsc.explain(clf, test.x[2], jetsc.FixedTime(15), background=train.x)
    ran = jetsc_command(
        *("explain", "model", "new.csv", "--series", "run-2", "--fixed-time", 15),
        *("--background", "train.csv"),
        *("--plot", tmp_path / "why.svg", "--model-plot", tmp_path / "model.svg"),
    )
    assert expected.stretches
    assert [(row["label"], int(row["start"]), int(row["stop"])) for row in ran.rows] == [
        (expected.label, segment.start, segment.stop) for segment in expected.stretches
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
    measures, estimate = json.loads(ran.out), saved.expected()
    assert measures["expected_accuracy"] == pytest.approx(estimate.accuracy)
    assert [row["recall_low"] for row in measures["classes"]] == pytest.approx(estimate.recall_low)
    assert (measures["normalise"], "expected_cost" in measures) == ("running", False)


def test_raw_logs_need_their_options_only_once(ragged_toy, tmp_path):
    """Each series is a file with one reading a row, uneven times and -1 for a missing value."""
    rng, outcomes = np.random.default_rng(0), ["record,ward,outcome"]
    for name, data in zip(("old", "new"), ragged_toy, strict=True):
        (tmp_path / name).mkdir()
        for case, series in enumerate(np.nan_to_num(data.x, nan=-1)):
            lines = ["Time,Parameter,Value"]
            for hour, values in enumerate(series.T):
                stamp = f"{max(hour - 1, 0):02}:{rng.integers(1, 60) * (hour > 0):02}"
                lines += [f"{stamp},{c},{v}" for c, v in zip(CHANNELS, values, strict=True)]
            (tmp_path / name / f"{name}{case:02}.txt").write_text("\n".join(lines))
            outcomes.append(f"{name}{case:02},{case % 4},{data.y[case]}")
    (tmp_path / "outcomes.csv").write_text("\n".join(outcomes))
    model, new, labels = (
        tmp_path / "model",
        tmp_path / "new",
        ("--labels", tmp_path / "outcomes.csv"),
    )

    ran = jetsc_command(
        *("fit", tmp_path / "old", *labels, "--label", "outcome", "--every", "1h", "--missing", -1),
        *(*QUICK, "--out", model, "--guarantee", new, "--gap", 0.3),
    )
    assert "certified on 30 series" in ran.out, ran.err
    printed = [line.split() for line in ran.err.splitlines()]
    assert all(line in printed for line in (["label", "outcome"], ["left", "out", "ward"]))

    expected = jetsc.load(model).decide(ragged_toy[1].x)
    rows = jetsc_command("predict", model, new).rows
    assert [(row["label"], int(row["time"])) for row in rows] == list(
        zip(*expected[:2], strict=True)
    )
    assert [row["stamp"] for row in rows] == [f"{time - 1:02}:00:00" for time in expected.time]
    assert jetsc_command("predict", model, new / "new01.txt", new / "new02.txt").rows == rows[1:3]
    why = jetsc_command(
        "explain", model, new, "--series", "new03", "--background", tmp_path / "old"
    )
    assert why.rows[0]["stamp"] == rows[3]["stamp"]
    measures = json.loads(jetsc_command("evaluate", model, new, *labels, "--json").out)
    assert measures["accuracy"] == np.mean(expected.label == ragged_toy[1].y)
    assert jetsc_command("report", model, new, *labels, "--out", tmp_path / "r.html").status == 0
    assert "a sample every 1h" in (tmp_path / "r.html").read_text()


def test_groups_reach_the_fit_the_guarantee_and_later_warnings(tmp_path):
    ran = jetsc_command(
        *("fit", "grouped-train.csv", "--group", "pump", *QUICK, "--out", tmp_path),
        *("--guarantee", "grouped-test.csv", "--gap", 0.1, "--per-class"),
    )
    assert "in 23 groups" in ran.err
    saved = jetsc.load(tmp_path)
    assert len(saved.seen_groups) == 23
    assert saved.policy.rule == jetsc.Guarantee(0.1, per_class=True)
    assert "2 series are from groups that" in jetsc_command("evaluate", tmp_path, "overlap.csv").err
    ran = jetsc_command("predict", tmp_path, "new.csv", "--guarantee", "overlap.csv")
    assert_one_line_error(ran, "the group train0 was given to fit")


def test_an_alarm_is_certified_when_fitted_or_later(clf, ragged_toy, tmp_path):
    alarm, test = jetsc.Alarm("wave", 0.4, delta=0.2), ragged_toy[1]
    options = ("--alarm", "wave", "--false-alarms", 0.4, "--guarantee", "test.csv", "--delta", 0.2)
    ran = jetsc_command("fit", "train.csv", *QUICK, "--out", tmp_path, *options)
    assert "certified on 20 other" in ran.out
    assert jetsc.load(tmp_path).policy.rule == alarm
    expected = clf.decide(test.x, clf.certify(alarm, test.x, test.y))
    assert_decisions(jetsc_command("predict", "model", "new.csv", *options), expected)


def test_a_full_disk_gives_one_line_and_keeps_the_earlier_model(clf, tmp_path):
    pytest.importorskip("resource")
    clf.save(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    program = """if True:
        import resource, sys, warnings, jetsc, jetsc.cli
        clf = jetsc.load(sys.argv[1])
        refusal = "Error writing persistent compilation cache"
        jetsc.fit = lambda *_, **__: warnings.warn(refusal) or clf
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
        sys.exit(jetsc.cli.main(["fit", "train.csv", "--out", sys.argv[1]]))
    """
    elsewhere = {"JAX_COMPILATION_CACHE_DIR": "cache", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", program, tmp_path]
    ran = subprocess.run(command, capture_output=True, text=True, env=os.environ | elsewhere)
    assert ran.returncode == 2
    assert "Traceback" not in ran.stderr
    assert "warning" not in ran.stderr
    assert ran.stderr.endswith(f"error: {tmp_path}: File too large, so the model is not saved\n")
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_fit_certifies_a_guarantee_or_says_how_many_series_it_needs(tmp_path):
    command = ("fit", "train.csv", "--model", "sinn-paper", "--steps", 20, "--quiet")
    command += ("--out", tmp_path / "model", "--guarantee", "test.csv")
    assert "certified on" in jetsc_command(*command, "--gap", 0.3, "--delta", 0.2).out
    assert jetsc.load(tmp_path / "model").policy.rule == jetsc.Guarantee(0.3, 0.2)
    ran = jetsc_command(*command, "--gap", 0.001)
    (warning,) = [line for line in ran.err.splitlines() if line.startswith("warning: ")]
    assert "needs at least 2302 series" in warning


def test_fit_trains_what_tuning_chose_and_says_each_note_once(ragged_toy, tmp_path, monkeypatch):
    calls = []

    def tune(model, x, y, **options):
        calls.append((model, options))
        prepare(as_batch(x), y, options["normalise"], options["groups"])
        return Tuning(jetsc.SINN.paper(steps=20), [])

    monkeypatch.setattr(jetsc, "tune", tune)
    table = pd.read_csv("grouped-train.csv")
    whole = table.groupby("id")[list(CHANNELS)].transform(lambda v: (v - v.mean()) / v.std())
    table.assign(**whole).to_csv(tmp_path / "standard.csv", index=False)
    command = ("fit", tmp_path / "standard.csv", "--group", "pump", "--tune-budget", 3, "--json")
    ran = jetsc_command(*command, "--out", tmp_path / "model")
    assert ran.err.count("z-normalised whole") == 1
    assert json.loads(ran.out)["normalise"] == "running"
    ((model, options),) = calls
    assert (model, options["budget"], len(set(options["groups"]))) == (jetsc.EAConvNet(), 3, 23)
    saved = jetsc.load(tmp_path / "model")
    assert (saved.model, saved.policy.rule) == (jetsc.SINN.paper(steps=20), jetsc.Balanced())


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
        ("fit train.csv --out new --per-class", "need --guarantee"),
        ("fit train.csv --out new --alarm fell", "one of the labels (fall, rise, wave)"),
        ("fit train.csv --out new --false-alarms 0.1", "needs --alarm"),
        ("fit train.csv --out new --rule alarm", "needs --alarm"),
        ("fit train.csv --out new --alarm fall --false-alarms 10", "false_alarms"),
        ("fit train.csv --out new --alarm fall --guarantee test.csv", "at least 45 series"),
        ("fit train.csv --out new --alarm fall --guarantee test.csv --gap 0.1", "do not go with"),
        ("fit grouped-train.csv --out new --group pump --guarantee overlap.csv", "new groups"),
        ("fit grouped-train.csv --out new --group pump --guarantee test.csv", "pump"),
        ("report model test.csv --out test.csv", "not a jetsc report"),
        ("report model test.csv --out model/report.html", "--out outside model"),
        ("report model test.csv --out absent/report.html", "no folder"),
        ("report model new.csv", "has no labels"),
        ("predict model new.csv --rule balanced --threshold 0.9", "does not go with"),
        ("predict absent new.csv", "no model at"),
        ("predict new.csv model", "not a jetsc model"),
        ("predict model renamed.csv", "the model takes flow, heat"),
        ("predict model new.csv --id absent", "no column is called"),
        ("predict model new.csv --threshold 0.9 --alpha 0.8", "not allowed with"),
        ("predict model new.csv --rule ecdire --alpha 0.8", "does not go with"),
        ("predict model new.csv --rule min-cost", "needs --alpha"),
        ("predict model new.csv --rule teaser", "needs --alpha"),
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
def test_a_mistake_gives_one_line_before_any_training(command, cause, folder, monkeypatch):
    monkeypatch.setattr(jetsc, "fit", lambda *_, **__: pytest.fail("the training began"))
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
