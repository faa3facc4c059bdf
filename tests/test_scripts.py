"""The experiment scripts, on a tiny set and a few training steps."""

import dataclasses
import importlib
import io
import shutil
import threading

import numpy as np
import pandas as pd
import pytest
import scipy

import jetsc
from jetsc.datasets.archive import PAPER_SETS
from jetsc.series import Dataset, HeldOut
from scripts import compare_rules, differences, normalisation, stopping_constants, table2
from scripts.common import command, experiment, tables
from scripts.common.nearest import nearest_accuracy
from scripts.common.validation import validation_split


@pytest.fixture(scope="module")
def folder(tmp_path_factory, toy):
    """Holds the shared store, and the toy set under a name that has published figures."""
    folder = tmp_path_factory.mktemp("scripts")
    for split, data in zip(("TRAIN", "TEST"), toy, strict=True):
        np.savez(folder / f"GunPoint_{split}.npz", x=data.x, y=data.y)
    return folder


@pytest.fixture
def run(folder, tmp_path, monkeypatch):
    """Run a script's command, and return its table if it writes one."""
    monkeypatch.setattr(command, "enable_cache", lambda: None)

    def run(name, *words):
        shared = ["--data-dir", folder, "--store", folder / "store", "--out", tmp_path]
        words = [name, *shared, "--datasets", "GunPoint", "--steps", 4, *words]
        monkeypatch.setattr("sys.argv", list(map(str, words)))
        script = importlib.import_module(f"scripts.{name}")
        command.main(script.parser, script.run)
        table = tmp_path / f"{name}.csv"
        return pd.read_csv(table) if table.exists() else None

    return run


def forbid_training(monkeypatch):
    monkeypatch.setattr(f"{jetsc.fit_seeds.__module__}.prepare", lambda *_: 1 / 0)


def test_table2_reports_what_ran_and_other_scripts_reuse_it(run, toy, tmp_path, monkeypatch):
    (row,) = run("table2", "--only", "convnet:GunPoint:2").itertuples()
    train, test = toy
    fits = jetsc.fit_seeds(jetsc.EAConvNet(steps=4), train.x, train.y, [0, 1])
    scored = [jetsc.evaluate(clf, test.x, test.y, jetsc.ECDIRE()) for clf in fits]
    errors = [result.full_error for result in scored]
    assert (row.seeds, row.step_cap, row.published_error) == (2, 4, 0.005)
    assert row.gap == pytest.approx(np.mean(errors) - 0.005, abs=1e-4)
    assert row.full_error_std == pytest.approx(np.std(errors, ddof=1), abs=1e-4)

    forbid_training(monkeypatch)
    figure2 = run("figure2", "--only", "convnet::1")
    assert figure2.ecdire_earliness.item() == pytest.approx(scored[0].earliness, abs=1e-4)
    for script, words in {
        "figure4": ["--rho", jetsc.EAConvNet().rho, "--seeds", 2],
        "tuning": ["--only", "untuned::2"],
        "sinn_head": ["--only", "convnet::2", "--keep", 100],
    }.items():
        assert run(script, *words).prefix_auc.item() == row.prefix_auc
    figure5 = run("figure5", "--only", "convnet::2").set_index(["model", "percent_seen"]).accuracy
    assert figure5["convnet", 100] == pytest.approx(1 - row.full_error, abs=2e-4)
    assert figure5["1-NN", 10] == pytest.approx(nearest_accuracy(train, test, 4), abs=1e-4)
    assert {path.stem for path in tmp_path.glob("*.png")} == {"figure2", "figure4", "figure5"}
    curve = pd.read_csv(tmp_path / "figure4_curves.csv")
    seeds = np.array([result.prefix_curve.accuracy for result in scored])
    wanted = np.transpose([seeds.mean(axis=0), seeds.min(axis=0), seeds.max(axis=0)])
    np.testing.assert_allclose(curve[["accuracy", "worst", "best"]], wanted, atol=1e-4)


def test_table2_sets_each_model_beside_its_own_published_column(run, monkeypatch):
    errors = {"convnet": 0.05, "convnet-full": 0.04, "convnet-paper": 0.05}
    rows = [{"dataset": "GunPoint", "model": m, "full_error": e} for m, e in errors.items()]
    monkeypatch.setattr(experiment.Experiment, "run", lambda *_: [])
    monkeypatch.setattr(table2, "over_seeds", lambda *_: pd.DataFrame(rows))
    table = run("table2")
    assert table.gap.tolist() == [0.045, 0.04, 0.045]


def test_a_failing_set_is_named_and_the_rest_are_reported(run, folder, tmp_path, capsys):
    shutil.copy(folder / "GunPoint_TEST.npz", folder / "Broken_TEST.npz")
    (folder / "Broken_TRAIN.npz").write_text("not an archive")
    for split in ("TRAIN", "TEST"):
        shutil.copy(folder / f"GunPoint_{split}.npz", folder / f"Trace_{split}.npz")
    with pytest.raises(SystemExit, match="1"):
        run("sinn_errors", "--only", "sinn-paper:Broken,GunPoint,Trace:1")
    printed = capsys.readouterr()
    assert "Left out: sinn-paper on Broken" in printed.err
    assert "0.0465" in printed.out  # DTW's mean over the two sets
    row, _ = pd.read_csv(tmp_path / "sinn_errors.csv").itertuples()
    assert (row.dataset, row.seeds, row.published_DTW) == ("GunPoint", 1, 0.093)


def test_running_normalisation_ignores_the_offset_and_resumes(run, monkeypatch):
    monkeypatch.setitem(jetsc.MODELS, "sinn", jetsc.SINN.paper())  # Already compiled.
    table = run("normalisation", "--only", "sinn")
    scores = table.set_index(["protocol", "test_series"]).prefix_auc
    assert scores["leak-free", "offset"] == scores["leak-free", "as stored"]
    assert scores["archive", "offset"] < scores["archive", "as stored"]
    forbid_training(monkeypatch)
    pd.testing.assert_frame_equal(run("normalisation", "--only", "sinn"), table)


def test_drift_grows_from_zero_to_one_deviation(toy):
    train, test = toy
    drift = normalisation.disturbed(train, test)["drift"][:, 0] - test.x
    wanted = np.linspace(0, train.x.std(), drift.shape[1])
    np.testing.assert_allclose(abs(drift), np.broadcast_to(wanted, drift.shape), atol=1e-9)


@pytest.mark.parametrize(
    ("script", "words", "message"),
    [
        ("table2", ["--only", "convnot"], "use convnet, convnet-full"),
        ("table2", ["--only", "convnet:GunPoint:0"], "number of seeds"),
        ("sinn_little_data", ["--datasets", "GunPiont"], "did you mean GunPoint"),
        ("sinn_prototypes", ["--steps", "none"], "whole number"),
        ("tradeoff", ["--datasets", "GunPoint,Trace"], "shows one set"),
        ("figure3", ["--series", 30], "0 to 29"),
    ],
)
def test_mistakes_are_named(run, capsys, script, words, message):
    with pytest.raises(SystemExit, match="2"):
        run(script, *words)
    assert message in capsys.readouterr().err


def test_a_script_takes_free_sets_first_and_waits_for_held_ones(tmp_path):
    args = table2.parser.parse_args(["--store", str(tmp_path)])
    variant = experiment.Variant(jetsc.SINN())
    first, second = (
        experiment.Experiment(args)._claim(variant, sets) for sets in (["A"], ["A", "B"])
    )
    assert next(first) == ["A"]
    lots = []
    other = threading.Thread(target=lambda: lots.extend(second), daemon=True)
    other.start()
    while other.is_alive() and not lots:
        other.join(0.01)
    assert lots == [["B"]]
    first.close()
    other.join()
    assert lots == [["B"], ["A"]]


def test_differences_cover_the_whole_recipe_and_hold_out_each_class(toy):
    default, paper = (dataclasses.asdict(jetsc.MODELS[n]) for n in ("convnet", "convnet-paper"))
    changed = {name for names in differences.CHANGES.values() for name in names}
    assert changed >= {name for name in default if default[name] != paper[name]}
    kept, held = validation_split(toy[0])
    assert np.unique(held.y, return_counts=True)[1].tolist() == [5, 5, 5]
    assert sorted([*kept.x[:, 0], *held.x[:, 0]]) == sorted(toy[0].x[:, 0])


def test_gates_are_compared_on_a_validation_third(run):
    table = run("gates", "--seeds", 1).set_index("model")
    assert table.series_scored.tolist() == [15, 15]
    change = table.prefix_auc["ungated"] - table.prefix_auc["default"]
    assert table.prefix_auc_change["ungated"] == pytest.approx(change, abs=2e-4)


def test_gaps_are_studied_with_the_limit_on_lost_readings_and_without(run, tmp_path):
    run("trust", "gaps", "--only", "sinn")
    table = pd.read_csv(tmp_path / "trust_gaps.csv").set_index(["lost", "limit"])
    pd.testing.assert_series_equal(*(row for _, row in table[:2].iterrows()), check_names=False)
    assert table.unfamiliar["from 0% to 20%"].tolist() == [0, 1]


def test_each_stopping_constant_is_really_varied():
    rng, codes = np.random.default_rng(0), np.arange(60) % 4
    logits = (rng.normal(size=(60, 20, 4)) + 0.4 * np.eye(4)[codes][:, None]).cumsum(axis=1)
    proba = scipy.special.softmax(logits / 2, axis=-1).astype(np.float32)
    each = codes, np.full(60, 20), np.arange(60), np.zeros(60)
    own = [(HeldOut(np.arange(1, 21), proba, *each, np.arange(4), np.full(4, 0.25)),) * 2]
    usual = {name: values[0] for name, (values, _) in stopping_constants.CANDIDATES.items()}
    found = stopping_constants.measure(usual, own)
    for name in usual:
        assert (stopping_constants.measure(usual | {name: 0.01}, own) != found).any(), name


def test_rules_are_compared_on_training_series_alone(folder, toy, fitted, monkeypatch, capsys):
    clf, fitted_to = fitted("sinn"), []
    monkeypatch.setattr(jetsc, "fit", lambda model, x, y, **_: fitted_to.append(x) or clf)
    monkeypatch.setattr("sys.argv", ["", "--datasets", "GunPoint", "--data-dir", str(folder)])
    compare_rules.main()
    table = pd.read_csv(io.StringIO(capsys.readouterr().out), index_col="rule")
    kept, held = validation_split(toy[0])
    np.testing.assert_array_equal(fitted_to, [kept.x])
    for name, rule in compare_rules.RULES.items():
        wanted = jetsc.evaluate(clf, held.x, held.y, rule).harmonic_mean
        assert table.harmonic_mean[name] == pytest.approx(wanted, abs=1e-4)


def test_nearest_neighbour_matches_a_plain_search():
    rng = np.random.default_rng(0)
    known, queries = 50 + rng.normal(size=(20, 2, 9)), 50 + rng.normal(size=(300, 2, 12))
    queries[rng.random(queries.shape) < 0.1] = np.nan
    filled = np.where(np.isnan(queries), known[..., :6].mean(axis=(0, 2))[None, :, None], queries)
    labels = [
        np.square(known - query[None, :, :9])[..., :6].sum((1, 2)).argmin() for query in filled
    ]
    train, test = Dataset(known, np.arange(20)), Dataset(queries, np.array(labels))
    assert nearest_accuracy(train, test, 6) == 1
    assert nearest_accuracy(train, test) < 0.9


def test_changes_pair_like_with_like_and_means_skip_incomplete_columns():
    errors = {("A", 50): 0.3, ("A", 100): 0.1, ("B", 50): 0.9, ("B", 100): 0.5, ("C", 50): 0.3}
    rows = [{"dataset": d, "kept": k, "seed": 0, "error": e} for (d, k), e in errors.items()]
    table = tables.summarise(rows, ["dataset", "kept"], ["error"])
    table = tables.with_change(table, ["error"], kept=100)
    np.testing.assert_allclose(table.error_change, [0.2, 0, 0.4, 0, np.nan])
    half = tables.means(table, ["kept"]).loc[50]
    assert (half["sets"], half["error"]) == (3, pytest.approx(0.5))
    assert np.isnan(half["error_change"])


def test_published_figures_name_the_papers_sets():
    assert set(tables.published("table2").dataset) == set(PAPER_SETS)
    assert set(tables.published("early").dataset) == set(PAPER_SETS)
    assert set(tables.published("sinn_rivals").dataset) >= set(PAPER_SETS)
