"""The benchmarks run, their peers compute what we do, and their ratios follow the figures."""

import importlib
import os
import subprocess

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.linear_model import RidgeClassifier

import jetsc
from benchmarks import baseline, commits, compare, minirocket, parts, rules, sweep
from benchmarks.__main__ import main
from benchmarks.process import MeasurementError, Task, in_turns, measure
from benchmarks.workers import programs
from benchmarks.workers.networks import export, random_examples
from jetsc.compilation import compile_clock
from jetsc.datasets.archive import DEMO_SETS, PAPER_SETS
from jetsc.metrics import harmonic_mean
from jetsc.models import MODELS
from jetsc.sweep import Cell, DataSummary, Job, Recipe
from jetsc.training import Shape, compiled_round, scoring


@pytest.mark.parametrize("name", ["convnet-paper", "convnet"])
def test_the_pytorch_network_gives_our_outputs_from_our_weights(name):
    # CI installs PyTorch, so there its absence is a failure.
    torch = (importlib.import_module if os.environ.get("CI") else pytest.importorskip)("torch")
    from benchmarks.workers.pytorch import prefix_logits
    from benchmarks.workers.torch_network import TorchConvNet

    model, shape, rng = MODELS[name], Shape(1, 77, 4), np.random.default_rng(0)
    network, x = model.network(shape), random_examples(3, shape.horizon).x
    variables = jax.tree.map(
        lambda blank: rng.normal(0, 0.2, blank.shape).astype(np.float32), network.blank_variables()
    )
    with jax.default_matmul_precision("highest"):
        ours = np.asarray(jax.jit(network.apply)(variables, x.transpose(2, 0, 1)))
    close = {"rtol": 0, "atol": 1e-4 * np.abs(ours).max()}
    times, lengths = np.array([1, 2, 3, 4, 9, 10, 38, 77]), np.array([1, 41, 77])
    for channels_last in (False, True):
        arrays = export(model, shape, variables) | {"device": "cpu"}
        peer = TorchConvNet(arrays, channels_last).eval()
        with torch.no_grad():
            sliced = prefix_logits(peer, torch.tensor(x), times)
            masked = peer(torch.tensor(x), torch.tensor(lengths)).numpy()
        np.testing.assert_allclose(sliced, ours[times - 1], **close)
        np.testing.assert_allclose(masked, ours[lengths - 1, np.arange(3)], **close)


def test_a_part_prints_its_table_and_replaces_only_its_own_results(tmp_path, capsys, monkeypatch):
    def with_slow_peers(tasks, seconds):
        return [*in_turns(tasks[:1], seconds), *({"seconds": s, "peak_mb": 1} for s in (3.0, 2.0))]

    monkeypatch.setattr(parts, "in_turns", with_slow_peers)
    (tmp_path / "machines.csv").write_text("part,hardware\nfit,older\nstep,older\n")
    assert main(["--smoke", "--only", "step", "--out", str(tmp_path)]) == 0
    assert "PyTorch eager, channels last" in capsys.readouterr().out
    fit, step = pd.read_csv(tmp_path / "machines.csv").itertuples()
    assert (fit.part, fit.hardware, step.part, step.smoke) == ("fit", "older", "step", True)
    assert f"jax {jax.__version__}" in step.versions
    ours = pd.read_csv(tmp_path / "step.csv", index_col="system").loc["jetsc"]
    assert ours["speed-up"] == pytest.approx(2000 / ours.ms, rel=0.01)
    assert ours[["GFLOP/s", "compile s", "peak MB"]].min() > 0


def test_a_timed_sweep_is_recorded_by_its_options_and_never_resumes(tmp_path, monkeypatch):
    out, asked = tmp_path / "out", []

    def run_sweep(function, arguments, env):
        asked.extend(arguments)
        out.mkdir()
        (out / "results.csv").write_text("dataset\nA\nA\nB\n")
        return {"compiled": 5, "peak_mb": 9.0}

    monkeypatch.setattr(sweep, "measure", run_sweep)
    command = ["--datasets", "paper", "--out", str(out), "--table", str(tmp_path / "sweeps.csv")]
    assert sweep.main(command) == 0
    assert asked == ["sweep", "--datasets", "paper", "--out", out]
    (row,) = pd.read_csv(tmp_path / "sweeps.csv").itertuples()
    assert (row.options, row.sets, row.compiled) == ("--datasets paper", 2, 5)
    with pytest.raises(SystemExit, match="2"):
        sweep.main(command)


SWEEP_OF_A_COMMIT = """
import os, pathlib, sys
assert not os.path.exists(os.environ["JAX_COMPILATION_CACHE_DIR"])
assert "OPENBLAS_CORETYPE" not in os.environ
print(sys.argv[4], file=open({log!r}, "a"))
os.mkdir(sys.argv[-1])
rows = "compilations,harmonic_mean,prefix_auc,full_error\\n2,{score},0,0\\n3,0,0,0"
pathlib.Path(sys.argv[-1], "results.csv").write_text(rows)
"""


def test_two_commits_each_run_their_own_code_and_resume(tmp_path, monkeypatch):
    monkeypatch.setattr(commits, "ROOT", tmp_path)
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Haswell")
    (tmp_path / "jetsc").mkdir()
    (tmp_path / "jetsc/__init__.py").touch()
    git, log = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org"], tmp_path / "log"
    for score in (0.4, 0.8):
        source = SWEEP_OF_A_COMMIT.format(log=str(log), score=score)
        (tmp_path / "jetsc/sweep.py").write_text(source)
        for words in (["init"], ["add", "jetsc"], ["commit", "--no-gpg-sign", "-m", "Next"]):
            subprocess.run([*git, *words], cwd=tmp_path, check=True, capture_output=True)
    command = ["HEAD~", "--datasets", DEMO_SETS[0], "--table", str(tmp_path / "commits.csv")]
    monkeypatch.setenv("HOME", str(tmp_path))
    for models, folder in ((["a"], str(tmp_path / "sets")), (["a", "b,c"], "~/sets")):
        assert commits.main([*command, "--data-dir", folder, "--models", *models]) == 0
    assert log.read_text().split() == ["a", "a", "b,c", "b,c"]
    table = pd.read_csv(tmp_path / "commits.csv")
    assert table[["HM", "compiled"]].to_numpy().tolist() == [[0.2, 5], [0.4, 5]] * 2
    assert table["speed-up"][1] == pytest.approx(table.seconds[0] / table.seconds[1], rel=1e-4)


def test_a_failed_measurement_names_its_cause():
    with pytest.raises(MeasurementError, match="no attribute 'absent'"):
        measure("timing:absent")


def test_a_measurement_past_its_limit_is_stopped():
    with pytest.raises(MeasurementError, match="not finished"):
        measure("tables:hardware", limit_s=0.001)


def test_an_optional_task_may_fail_and_another_may_not(capsys):
    (found,) = in_turns([Task("timing:absent", optional=True)], 0.0)
    assert np.isnan(found["seconds"])
    assert "no attribute 'absent'" in capsys.readouterr().err
    with pytest.raises(MeasurementError, match="absent"):
        in_turns([Task("timing:absent")], 0.0)


def test_the_counted_programs_are_those_that_fitting_compiles():
    sets, model = [(4, 13, 2), (7, 15, 2)], jetsc.SINN(steps=2)
    # The small programs that every length shares are not counted.
    jetsc.fit(model, random_examples(4, 40).x, np.arange(4) % 2).predict(np.zeros((1, 40)))
    compiled_round.cache_clear()  # Other tests share these programs.
    scoring._compiled_logits(type(model.network(Shape(1, 13, 2)))).clear_cache()
    with compile_clock() as clock:
        for cases, length, classes in sets:
            x, *_ = random_examples(cases, length)
            jetsc.fit(model, x, np.arange(cases) % classes).predict(x)
    counted = programs.count("sinn", sets)
    assert clock.programs == counted["training"] + counted["scoring"] == counted["unshared"] / 2


def test_the_simulated_schedule_counts_steps_in_turn_and_idle_lanes():
    recipe, size = Recipe(jetsc.SINN(nodes=1, steps=80)), DataSummary(400, 9, 1, 30)
    jobs = [Job(Cell(name, "sinn", "archive"), recipe, (0,), size) for name in "abcd"]
    # Five lanes. Four searches of 40 steps; then four finishes of 40, and four folds of 20.
    assert programs.simulate(jobs, 1) == {"steps": 400, "in_turn": 100, "at_work": 0.8}


def test_the_archive_takes_under_60000_steps_in_turn_on_one_card():
    assert sum(programs.schedule(name, 1, 1)["in_turn"] for name in ("convnet", "sinn")) < 60_000


def test_a_part_that_fails_keeps_the_rows_that_it_had(tmp_path, monkeypatch):
    def failing(setting):
        yield {"length": setting.sizes.lengths[0]}
        raise MeasurementError("no more")

    machine = {"device": "cpu"}
    monkeypatch.setattr("benchmarks.__main__._machine", lambda _: machine)
    monkeypatch.setitem(parts.PARTS, "step", failing)
    (tmp_path / "step.csv").write_text("earlier")
    assert main(["--only", "step", "--lengths", "7", "--out", str(tmp_path)]) == 1
    assert (tmp_path / "step.unfinished.csv").read_text() == "length\n7\n"
    assert (tmp_path / "step.csv").read_text() == "earlier"


@pytest.mark.parametrize(
    ("score", "speed_up", "equalled"), [(0.6, 2, True), (0.7, 4, True), (0.9, 6, False)]
)
def test_the_race_times_the_peer_to_our_score(score, speed_up, equalled):
    peer = {"seconds": [20, 40, 60], "prefix_auc": [0.6, 0.8, 0.7]}
    row = parts.race_row(None, {"prefix_auc": score, "seconds": 10, "peak_mb": 1}, peer)
    assert (row["speed-up"], row["equalled"]) == (speed_up, equalled)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_baselines_leave_one_out_scores_equal_real_refits(classes):
    codes = np.arange(15) % classes
    x = np.random.default_rng(0).normal(size=(15, 1, 6)) + codes[:, None, None]
    head, logits = minirocket.fit_head(x, codes)
    features = head.scaler.transform(x[:, 0].copy())
    for case in range(len(x)):
        rest = np.arange(len(x)) != case
        ridge = RidgeClassifier(head.ridge.alpha_).fit(features[rest], codes[rest])
        refit = ridge.decision_function(features[[case]]).ravel()
        np.testing.assert_allclose(
            logits[case, -len(refit) :] / head.inverse_temperature, refit, atol=1e-4
        )


def simulated_scores():
    rng, times, codes = np.random.default_rng(0), np.arange(2, 41, 2), np.arange(60) % 3
    evidence = np.eye(3)[codes][:, None] * times[None, :, None] / 8
    train, test = evidence[None] + rng.normal(size=(2, *evidence.shape))
    return minirocket.Scores(times, train, codes, test, codes)


def test_the_baselines_threshold_is_chosen_on_training_scores_alone():
    scores = simulated_scores()

    def replay(logits, level):
        proba = softmax(logits, axis=-1)
        stops = [next((p for p in range(20) if row[p].max() >= level), 19) for row in proba]
        answers = proba[np.arange(60), stops].argmax(axis=-1)
        return np.mean(answers == scores.train_codes), scores.times[stops].mean() / 40

    level = max(rules.THRESHOLDS, key=lambda at: harmonic_mean(*replay(scores.train_logits, at)))
    own, ours = rules.with_threshold(scores), rules.with_our_rule(scores)
    assert (own["accuracy"], own["earliness"]) == pytest.approx(replay(scores.test_logits, level))
    assert ours["harmonic_mean"] > 0.7
    assert ours["prefix_auc"] == pytest.approx(own["prefix_auc"], abs=0.02)


def test_the_baseline_resumes_and_records_its_cap(tmp_path, monkeypatch):
    fitted = []

    def fit_and_score(train, codes, *_):
        fitted.append(np.bincount(codes).tolist())
        return simulated_scores(), {"fit_s": 1.0}

    monkeypatch.setattr(baseline, "fit_and_score", fit_and_score)
    command = ["--datasets", DEMO_SETS[0], "--out", str(tmp_path), "--scores", str(tmp_path)]
    for cap in ([], [], ["--most-train", "12"]):
        assert baseline.main(command + cap) == 0
    whole, capped = fitted
    assert capped == [12 // len(whole)] * len(whole)
    table = pd.read_csv(tmp_path / "baseline.csv")
    assert table[["train_used", "train_total"]].to_numpy().tolist() == [[12, sum(whole)]] * 2


def test_a_lead_is_over_the_same_default_splits_with_capped_sets_apart(tmp_path):
    def rows(sets, value, **labels):
        return pd.DataFrame({"dataset": sets, **dict.fromkeys(compare.MEASURES, value), **labels})

    sets = [*PAPER_SETS, "Other", "Huge"]
    ours = [
        rows([*sets, "Ragged"], 0.8, model="whole", protocol="archive", resample=0),
        rows(sets, 0.1, model="whole", protocol="archive", resample=1),
        rows(sets, 0.1, model="whole", protocol="leak-free", resample=0),
        rows(sets[1:], 0.9, model="partial", protocol="archive", resample=0),
    ]
    pd.concat(ours).assign(seed=0, train_fraction=1).to_csv(tmp_path / "results.csv")
    peer = rows(sets, [0.25] + [0.85] * 11 + [0.7, 0.0], method="minirocket", train_used=9)
    peer.assign(train_total=[9] * 13 + [99]).to_csv(tmp_path / "baseline.csv")

    paths = ["--sweep", tmp_path, "--baseline", tmp_path / "baseline.csv", "--out", tmp_path]
    assert compare.main(list(map(str, paths))) == 0
    groups = pd.read_csv(tmp_path / "accuracy.csv").groupby("group")
    twelve = compare.means(groups.get_group(compare.TWELVE)).loc[["whole", "partial"]]
    np.testing.assert_allclose(twelve.lead, [0, 0.05], atol=1e-9)
    assert twelve["wins/losses"].tolist() == ["1/11", "11/0"]
    assert set(groups.get_group(compare.OTHERS).dataset) == {"Other"}
    assert set(groups.get_group(compare.CAPPED).dataset) == {"Huge"}
