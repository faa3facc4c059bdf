"""The sweep in one process. Most tests replace training with an already fitted classifier."""

import csv
import dataclasses
import http.server
import io
import json
import logging
import os
import shutil
import signal
import socket
import threading
import warnings
import zipfile
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import jetsc
from jetsc import SINN, CausalRocket, EAConvNet, Ensemble
from jetsc.cli import main
from jetsc.datasets.archive import ARCHIVE
from jetsc.sweep import jobs, merge_sweeps, run_sweep, sources, store
from jetsc.sweep.cores import SpareCores
from jetsc.sweep.resampling import resample
from jetsc.sweep.rule_comparison import RuleTables

MODELS = {"one": SINN(nodes=1), "two": SINN(nodes=2)}
TIMINGS = ["fit_s", "compile_s", "score_s", "compilations"]


def as_tsv(x, y):
    return pd.DataFrame(x, index=y).to_csv(sep="\t", header=False)


def write_set(folder, name, train, test):
    (folder / name).mkdir(parents=True, exist_ok=True)
    for split, data in (("TRAIN", train), ("TEST", test)):
        (folder / name / f"{name}_{split}.tsv").write_text(as_tsv(data.x, data.y))


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    """Downloads go to a loopback port that refuses them; commands leave JAX's settings alone."""
    monkeypatch.setattr("jetsc.compilation.enable_cache", lambda: None)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setenv("JETSC_MIRRORS", f"http://{address}/{{name}}.zip")
        yield address


@pytest.fixture
def data(tmp_path, toy, monkeypatch):
    """The default data folder, with the sets A and B."""
    train, test = toy
    write_set(tmp_path / "data", "A", train, test)
    write_set(tmp_path / "data", "B", train, dataclasses.replace(test, x=test.x[:, ::-1]))
    monkeypatch.setenv("JETSC_DATA", str(tmp_path / "data"))
    return tmp_path / "data"


@pytest.fixture
def fits(monkeypatch, fitted):
    """Replace fitting by a stub, and return its calls. A model with 13 nodes fails."""
    clf, calls = fitted("sinn"), []

    def fit_seeds(model, x, y, seeds, **options):
        calls.append(SimpleNamespace(model=model, x=x, y=y, seeds=seeds, **options))
        if getattr(model, "nodes", None) == 13:
            raise MemoryError("<b>too big</b>")
        return [clf.with_rule(options["rule"])] * len(seeds)

    monkeypatch.setattr(jobs, "fit_seeds", fit_seeds)
    monkeypatch.setattr(jobs.Job, "compile_ahead", lambda *_: None)
    return calls


def command(line):
    return main(["sweep", *line.split()])


def rows(folder="runs/sweep"):
    return pd.read_csv(f"{folder}/results.csv")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.text += text

    def count(self, css_class):
        return sum(attributes.get("class") == css_class for _, attributes in self.tags)


def test_results_are_those_of_fit_and_evaluate_under_each_protocol(data, small):
    rules = {"half": jetsc.FixedTime(fraction=0.5)}
    sweep = run_sweep("A", {"sinn": small["sinn"]}, [3], protocol="both", rules=rules).complete()
    train, test = jetsc.load_ucr("A")
    assert rows().protocol.tolist() == ["archive", "leak-free"]
    for index, normalise in enumerate(["global", "running"]):
        result, row = sweep.results[index], rows().iloc[index]
        clf = jetsc.fit(
            small["sinn"],
            train.x,
            train.y,
            seed=3,
            normalise=normalise,
            rule=jetsc.BestHarmonicMean(),
        )
        direct = jetsc.evaluate(clf, test.x, test.y)
        names = "full_error prefix_auc threshold_auc accuracy earliness harmonic_mean"
        wanted = {name: getattr(direct, name) for name in names.split()}
        wanted["expected_accuracy"], wanted["expected_earliness"] = clf.expected()[:2]
        wanted["ecdire_earliness"] = jetsc.evaluate(clf, test.x, test.y, jetsc.ECDIRE()).earliness
        balanced = jetsc.evaluate(clf, test.x, test.y, jetsc.Balanced())
        for name in ("accuracy", "earliness", "harmonic_mean"):
            wanted[f"balanced_rule_{name}"] = getattr(balanced, name)
        wanted["half_earliness"] = 0.5
        for alpha in (0.5, 0.8, 0.95):
            rule = jetsc.MinCost(alpha=alpha)
            wanted[f"cost_{alpha}"] = jetsc.evaluate(clf, test.x, test.y, rule).cost(alpha)
        assert row[list(wanted)].to_dict() == pytest.approx(wanted, abs=1e-5)
        assert (row[TIMINGS] >= 0).all()
        np.testing.assert_allclose(result.prefix_curve, direct.prefix_curve)
        np.testing.assert_allclose(result.threshold_curve, direct.threshold_curve)


@pytest.mark.parametrize("name", ["balanced_rule", "ecdire", "expected"])
def test_a_rule_cannot_take_over_the_standard_columns(data, name):
    with pytest.raises(ValueError, match=f"{name}_accuracy"):
        run_sweep("A", MODELS, rules={name: jetsc.Threshold(0.9)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rules": {"mine": 0.9}}, "not a stopping rule"),
        ({"rules": {"mine": jetsc.Threshold}}, "from an alpha alone"),
        ({"alphas": [1.5]}, "alpha"),
        ({"alphas": []}, "one or more"),
        ({"rules": [jetsc.SR]}, "maps names"),
    ],
)
def test_an_unusable_rule_is_refused_before_any_fit(data, fits, options, message):
    with pytest.raises(ValueError, match=message):
        run_sweep("A", MODELS, **options)
    assert not fits


@pytest.mark.parametrize("renault", [False, True])
def test_rule_scores_match_a_direct_evaluation(data, fits, fitted, toy, renault):
    rules = {"calimera": jetsc.CALIMERA, "mine": jetsc.Balanced, "sure": jetsc.Threshold(0.7)}
    run_sweep("A", {"m": SINN()}, rules=rules, alphas=[0.9, 0.4], renault=renault).complete()
    clf, table = fitted("sinn"), pd.read_csv("runs/sweep/rules.csv")
    held, test = clf.held_out, clf.scores(toy[1].x, toy[1].y)
    if renault:
        times = np.unique(np.ceil(clf.horizon * np.arange(1, 21) / 20)).astype(int)
        held, test = held.at(times), test.at(times)
    assert len(table) == 3 * 2 * (1 + renault)
    for row in table.itertuples():
        anomaly = {"costs": jetsc.rare_class_costs(clf.priors), "delay": jetsc.ExponentialDelay()}
        cost = anomaly if row.setting == "anomaly" else {}
        rule = {"calimera": jetsc.CALIMERA(row.alpha, **cost), "mine": jetsc.Balanced(row.alpha)}
        direct = jetsc.evaluate_scores(rule.get(row.rule, rules["sure"]), held, test)
        wanted = direct.accuracy, direct.earliness, direct.cost(row.alpha, **cost)
        assert (row.accuracy, row.earliness, row.cost) == pytest.approx(wanted, rel=1e-4)


@dataclasses.dataclass(frozen=True)
class Noisy(jetsc.Rule):
    """A rule that prints whenever it is fitted."""

    alpha: float

    def fit(self, held):
        print("fitted at", self.alpha)
        return jetsc.Threshold(self.alpha).fit(held)


def test_a_new_rule_or_alpha_trains_nothing_and_fits_only_what_is_new(data, fits, capsys):
    run_sweep("A", {"m": SINN()})
    run_sweep("A", {"m": SINN()}, rules={"noisy": Noisy}, alphas=[0.5])
    merged = merge_sweeps(["runs/sweep"], rules={"noisy": Noisy}, alphas=[0.5, 0.9])
    assert len(fits) == 1
    assert capsys.readouterr().out == "fitted at 0.5\nfitted at 0.9\n"
    assert merged.rule_table().alpha.tolist() == [0.5, 0.9]
    assert merge_sweeps(["runs/sweep"], "elsewhere").rule_table().equals(merged.rule_table())
    assert run_sweep("A", {"m": SINN()}).rule_table().empty
    assert not Path("runs/sweep/rules.csv").exists()
    more = merge_sweeps("runs/sweep", rules={"sr": jetsc.SR}, alphas=[0.5, 0.9])
    assert list(more.results[0].rules) == ["noisy", "sr"]


@dataclasses.dataclass(frozen=True)
class Odds(jetsc.Rule):
    """A rule that fails at alpha 0."""

    alpha: float

    def fit(self, held):
        return jetsc.Threshold(min(1, 1 / self.alpha)).fit(held)


def test_a_rule_that_fails_loses_no_result_and_no_other_figure(data, fits):
    rules = {"odds": Odds, "good": jetsc.Threshold(0.9)}
    ran = run_sweep("A", {"m": SINN()}, rules=rules, alphas=[0, 0.5])
    for sweep in (ran, merge_sweeps([ran.out])):
        assert "good_accuracy" in sweep.results[0].measures
        assert sweep.rule_table().cost.isna().tolist() == [True, False, False, False]
        with pytest.raises(ValueError, match="rule odds: at alpha 0: ZeroDivisionError"):
            sweep.complete()


def test_rules_that_were_scored_differently_are_not_compared(data, fits, caplog):
    for name, threshold in {"A": 0.6, "B": 0.9}.items():
        run_sweep(name, {"m": SINN()}, out=name, rules={"sure": jetsc.Threshold(threshold)})
    assert merge_sweeps(["A", "B"]).rule_table().empty
    assert "the rule sure is left out" in caplog.text
    assert len(merge_sweeps(["A", "B"], rules={"sure": jetsc.Threshold(0.9)}).rule_table()) == 6


def test_a_result_with_no_held_out_series_has_no_rule_scores(data, fits, fitted, monkeypatch):
    clf = fitted("sinn")
    unscored = dataclasses.replace(clf, held_out=clf.held_out.take(slice(0)))
    monkeypatch.setattr(jobs, "fit_seeds", lambda *_, **__: [unscored])
    assert run_sweep("A", {"m": SINN()}, alphas=[0.5]).complete().rule_table().empty


@dataclasses.dataclass(frozen=True)
class ThirdSample(jetsc.Policy):
    """A policy with memory, which stops at the third sample that it is shown."""

    def start(self, classes):
        return 0

    def step(self, seen, proba, time):
        return seen + 1, proba.argmax(), seen == 2


def test_a_rule_with_memory_sees_every_sample_or_only_checkpoints(data, fits, fitted, monkeypatch):
    def earliness(**options):
        sweep = run_sweep("A", {"m": SINN()}, rules={"third": ThirdSample()}, **options)
        return sweep.complete().results[0].measures["third_earliness"]

    horizon = fitted("sinn").horizon
    assert earliness() == pytest.approx(3 / horizon)
    assert earliness(renault=True) == pytest.approx(np.ceil(3 * horizon / 20) / horizon)
    monkeypatch.setattr(jobs, "kept_times", lambda times, *_: times[1::2])
    with pytest.raises(ValueError, match="must see every sample"):
        earliness(out="thinned")


def test_a_pareto_front_leaves_out_dominated_points():
    earliness, accuracy = (pd.DataFrame({"r": v}) for v in ([0.5, 0.1, 0.3], [0.9, 0.6, 0.5]))
    fronts = RuleTables(None, None, None, accuracy, earliness).pareto_fronts()
    assert [front["r"].tolist() for front in fronts] == [[0.1, 0.1, 0.5], [0.6, 0.6, 0.9]]


def test_stored_scores_are_bounded_and_keep_every_class(data, fits, monkeypatch):
    monkeypatch.setattr("jetsc.sweep.scores.MAX_STORED_VALUES", 1000)
    folder = store.Store(run_sweep("A", {"m": SINN()}).out)
    for part in folder.scores(folder.manifests()[0].entries[0])[:2]:
        classes = part.scores.shape[2]
        assert part.scores[classes:].size <= 1000  # Each class's count is rounded up.
        assert set(part.codes) == set(range(classes))


def test_the_command_compares_rules_in_the_report_and_its_files(data, fits, capsys):
    line = "--datasets A,B --models sinn --rules Min-Cost,sr,ecdire --alphas 0.3,0.9"
    assert command(line) == command("--merge --latex --figures") == 0
    out, table = Path("runs/sweep"), pd.read_csv("runs/sweep/rules.csv")
    page, printed = Page(out / "report.html"), capsys.readouterr().out
    latex = (out / "report-tables/archive-rules-sinn-standard-cost.tex").read_text()
    for cost in table.groupby(["rule", "alpha"]).cost.mean():
        assert all(f"{cost:.3f}" in text for text in (page.text, printed, latex))
    assert (page.count("lines"), page.count("ranks")) == (2, 1)
    for name in ("alpha", "pareto", "ranks"):
        figure = ElementTree.parse(out / f"report-figures/archive-rules-sinn-standard-{name}.svg")
        assert len(figure.findall("{*}polyline")) == 3
    assert command("--merge --rules alarm") == 2


def test_a_tilde_in_the_output_folder_is_the_home_folder(data, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    run_sweep("A", MODELS, out="~/sweep")
    assert (tmp_path / "home" / "sweep" / "results.csv").exists()


def test_a_rerun_fits_only_the_new_seeds(data, fits):
    first = run_sweep("A", MODELS, 2).table()
    assert run_sweep("A", MODELS, 2).table().equals(first)
    assert run_sweep("A", MODELS, 3).table().seed.tolist() == [0, 1, 2] * 2
    assert [call.seeds for call in fits] == [(0, 1), (0, 1), (2,), (2,)]


@pytest.mark.parametrize(
    "change",
    [
        {"models": {"one": SINN(nodes=1, steps=7)}},
        {"seeds": [1]},
        {"protocol": "leak-free"},
        {"train_fraction": 0.5},
    ],
    ids=lambda change: next(iter(change)),
)
def test_other_settings_are_run_afresh_and_the_old_result_is_kept(data, fits, change):
    usual = {"datasets": "A", "models": {"one": SINN(nodes=1)}}
    for settings, total in ((usual, 1), (usual | change, 2), (usual, 2)):
        assert len(run_sweep(**settings).results) == 1
        assert len(fits) == total


def test_other_data_is_run_afresh(data, fits, toy, monkeypatch):
    train, test = toy
    x = train.x.copy()
    x[-1, -1] += 1e-6
    versions = [
        (train, test),
        (dataclasses.replace(train, x=x), test),
        (train, dataclasses.replace(test, y=np.roll(test.y, 1))),
    ]
    for count, version in enumerate(versions, 1):
        write_set(data, "A", *version)
        run_sweep("A", {"one": SINN()})
        assert len(fits) == count


def test_other_source_code_is_run_afresh_unless_it_only_shows_results(data, fits, monkeypatch):
    package = shutil.copytree(sources.PACKAGE, data.parent / "copy")
    monkeypatch.setattr(sources, "PACKAGE", package)

    def fits_after_editing(name, restart=True):
        before = len(fits)
        with (package / name).open("a") as file:
            file.write("EDITED = True\n")
        if restart:
            monkeypatch.setattr(sources, "_AS_IMPORTED", sources.package_digest())
        run_sweep("A", {"one": SINN()}).complete()
        return len(fits) - before

    run_sweep("A", {"one": SINN()})
    for name in ("cli/fit.py", "plots/style.py", "sweep/report.py"):
        assert fits_after_editing(name) == 0
    for name in ("metrics.py", "version.py", "ops/pooling.py", "sweep/jobs.py"):
        assert fits_after_editing(name) == 1
    assert [fits_after_editing("metrics.py", restart=False) for _ in range(2)] == [1, 1]


def test_a_log_message_from_a_fit_names_its_job(data, fits, monkeypatch, caplog):
    fit, both, logger = jobs.fit_seeds, threading.Barrier(2, timeout=30), logging.getLogger("jetsc")

    def noisy(model, *arguments, **options):
        both.wait()
        logger.warning("%d nodes", model.nodes)
        both.wait()
        return fit(model, *arguments, **options)

    monkeypatch.setattr(jobs, "fit_seeds", noisy)
    run_sweep("A", MODELS).complete()
    logger.warning("done")
    assert {"A, one, archive: 1 nodes", "A, two, archive: 2 nodes", "done"} <= {*caplog.messages}


def test_code_that_cannot_be_identified_is_never_reused(data, fits, caplog):
    lock = threading.Lock()

    class Locking(SINN):
        def held(self):
            return lock

    for total in (1, 2):
        assert run_sweep("A", {"mine": Locking()}).complete().results[0].source == ""
        assert len(fits) == total
    assert "cannot identify the code of Locking" in caplog.text


def test_a_sweep_of_format_1_merges_with_a_new_one_of_the_same_set(tmp_path, small):
    old = shutil.copytree(Path(__file__).parent / "released/v1/sweep", tmp_path / "old")
    (first, *_) = before = merge_sweeps([old], old).results
    run_sweep(first.dataset, {"new": small["rocket"]}, out="new", protocol=first.protocol)
    merged = merge_sweeps([old, "new"], latex=True, figures=True).complete()
    assert [result.source is None for result in merged.results] == [True] * len(before) + [False]
    assert "nan" not in Page(merged.out / "report.html").text


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_damaged_result_is_run_again(data, fits, kept):
    out = run_sweep("A", MODELS).out
    (path,) = out.glob("jobs/A/two-*")
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    assert len(run_sweep("A", MODELS).complete().results) == 2
    assert [call.model for call in fits[2:]] == [MODELS["two"]]


def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path, monkeypatch):
    def disk_full(_):
        raise OSError("disk full")

    store.write_atomically(tmp_path / "file", b"old")
    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(OSError, match="disk full"):
        store.write_atomically(tmp_path / "file", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_newer_format_is_refused(data, fits):
    (path,) = run_sweep("A", MODELS).out.glob("manifests/*")
    path.write_text(json.dumps({"format": store.FORMAT_VERSION + 1}))
    with pytest.raises(ValueError, match="upgrade jetsc"):
        run_sweep("A", MODELS)


def test_someone_elses_results_are_not_overwritten(data, tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(FileExistsError, match="not written by a sweep"):
        run_sweep("A", MODELS, out=tmp_path)
    assert (tmp_path / "results.csv").read_text() == "mine"


def test_each_seed_trains_on_a_different_subsample(data, fits, toy):
    run_sweep("A", {"one": SINN()}, 2, train_fraction=0.5)
    whole = np.unique(toy[0].y, return_counts=True)[1]
    assert sorted(call.seeds for call in fits) == [(0,), (1,)]
    assert not np.array_equal(fits[0].x, fits[1].x)
    for call in fits:
        assert np.unique(call.y, return_counts=True)[1].tolist() == np.ceil(whole / 2).tolist()


def test_failures_are_reported_and_the_rest_go_on(data, fits, monkeypatch, capsys):
    (data / "B" / "B_TEST.tsv").write_text("")
    monkeypatch.setitem(jetsc.MODELS, "big", SINN(nodes=13))
    assert command("--datasets B,A --models big,sinn") == 1
    printed = capsys.readouterr()
    assert "Failed: B: " in printed.err
    assert "Failed: A, big, archive: MemoryError: <b>too big</b>" in printed.err
    assert rows()[["dataset", "model"]].to_numpy().tolist() == [["A", "sinn"]]
    assert f"{rows().harmonic_mean[0]:.3f}" in printed.out
    assert "<b>too big</b>" in Page(data.parent / "runs/sweep/report.html").text
    with pytest.raises(ValueError, match="too big"):
        run_sweep("A", {"big": SINN(nodes=13)}).complete()


def test_a_model_that_has_no_network_for_a_set_fails_alone(data):
    class Picky(SINN):
        def network(self, shape):
            raise ValueError("too short for me")

    sweep = run_sweep("A", {"picky": Picky(), "sinn": SINN(steps=2)})
    assert [result.model for result in sweep.results] == ["sinn"]
    assert [problem.reason for problem in sweep.problems] == ["too short for me"]


def test_a_killed_process_pool_leaves_the_work_to_the_caller():
    cores, caller = SpareCores(1), os.getpid()
    os.kill(cores.call(os.getpid), signal.SIGKILL)
    assert cores.call(os.getpid) == caller
    cores.close()


def test_being_offline_is_reported_once_and_the_sets_on_disk_run(data, fits, capsys):
    assert command("--datasets Adiac,A,Fish,Trace --models sinn") == 1
    printed = capsys.readouterr().err
    assert printed.count("cannot download") == 1
    assert "Not downloaded (3): Adiac, Fish, Trace" in printed
    assert rows().dataset.tolist() == ["A"]


def test_a_sweep_with_no_results_still_reports(data, capsys):
    assert command("--datasets Adiac --tsml") == 1
    assert capsys.readouterr().out == ""
    assert rows().empty
    assert "Adiac" in Page(data.parent / "runs/sweep/report.html").text


def test_all_attempts_the_128_sets(data, fits, toy, monkeypatch):
    entry, archive, asked = ARCHIVE["SmoothSubspace"], io.BytesIO(), []
    with zipfile.ZipFile(archive, "w") as members:
        for split, cases in (("TRAIN", entry.train), ("TEST", entry.test)):
            kept = np.arange(cases) % len(toy[0].y)
            text = as_tsv(toy[0].x[kept, : entry.length], toy[0].y[kept])
            members.writestr(f"SmoothSubspace_{split}.tsv", text)

    class Mirror(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200 if self.path == "/SmoothSubspace.zip" else 404)
            self.end_headers()
            self.wfile.write(archive.getvalue() if self.path == "/SmoothSubspace.zip" else b"")

    with http.server.HTTPServer(("127.0.0.1", 0), Mirror) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("JETSC_MIRRORS", f"http://127.0.0.1:{server.server_port}/{{name}}.zip")
        sweep = run_sweep("all", {"one": SINN()})
        server.shutdown()
    assert len(asked) == 128
    assert set(asked) == {f"/{name}.zip" for name in ARCHIVE}
    assert [result.dataset for result in sweep.results] == ["SmoothSubspace"]
    assert [problem.kind for problem in sweep.problems] == ["failed"] * 127


def test_shards_in_one_folder_or_merged_equal_one_run(data, fits, capsys):
    line = "--datasets A,B --models sinn,rocket --seeds 2"
    assert command(f"{line} --out whole") == 0
    for index in (1, 2, 3):
        assert command(f"{line} --shard {index}/3 --out shared") == 0
        assert command(f"{line} --shard {index - 1}/3 --out part{index}") == 0
        assert 0 < len(rows(f"part{index}")) < 8
    assert len(fits) == 3 * 4
    assert command("--merge part1 part2 --out merged") == 1
    assert "Unfinished" in Page(data.parent / "merged/report.html").text
    assert command("--merge merged part3 --out merged") == 0
    assert "ignores" not in capsys.readouterr().err
    assert command("--merge --seeds 1 --out shared") == 0
    assert "ignores --seeds" in capsys.readouterr().err
    for folder in ("shared", "merged"):
        assert rows(folder).drop(columns=TIMINGS).equals(rows("whole").drop(columns=TIMINGS))
    assert command(f"{line} --out merged") == 0
    assert len(fits) == 3 * 4


def test_different_sweeps_merge_unless_they_disagree(data, fits, toy):
    run_sweep("A", {"one": SINN(nodes=1)}, out="first")
    run_sweep("A", {"two": SINN(nodes=2)}, out="second")
    assert merge_sweeps(["first", "second"]).complete().table().model.tolist() == ["one", "two"]
    run_sweep("A", {"one": SINN(nodes=2)}, out="second")
    with pytest.raises(ValueError, match="different data, settings or source code"):
        merge_sweeps(["first", "second"])
    write_set(data, "A", toy[1], toy[0])
    run_sweep("A", {"two": SINN(nodes=2)}, out="second")
    with pytest.raises(ValueError, match="different data"):
        merge_sweeps(["first", "second"])


def test_the_report_is_one_file_with_both_curves_and_escaped_names(data, fits, toy):
    write_set(data, "=1+1", *toy)
    name = "../<script>alert(1)</script>,\"'"
    sweep = run_sweep(["A", "=1+1"], {name: SINN(), "two": SINN()}, protocol="both", tsml=True)
    page = Page(sweep.out / "report.html")
    assert name in page.text
    assert "Balanced rule: earliness" in page.text
    assert not {tag for tag, _ in page.tags} & {"script", "link", "img"}
    assert all(attributes.get("href", "#").startswith("#") for _, attributes in page.tags)
    assert page.count("prefix_curve") == page.count("threshold_curve") == 2 * 2
    assert page.count("ranks") == 2 * 3
    with (sweep.out / "results.csv").open(newline="") as file:
        assert {row["dataset"] for row in csv.DictReader(file)} == {"A", "'=1+1"}
    assert len(list(sweep.out.glob("tsml/*/Predictions/*/testResample0.csv"))) == 8


def test_tsml_files_follow_the_format(data, fits, fitted, toy):
    train, test = toy
    unseen = np.where(np.arange(len(test.y)) == 0, "99", test.y.astype(str))
    write_set(data, "A", train, dataclasses.replace(test, y=unseen))
    sweep = run_sweep("A", {"one": SINN()}, tsml=True).complete()
    folder = sweep.out / "tsml/one-archive-seed0"
    lines = (folder / "Predictions/A/testResample0.csv").read_text().splitlines()
    first, _, third, *cases = (line.split(",") for line in lines)
    assert first[:5] == ["A", "one-archive-seed0", "TEST", "0", "MILLISECONDS"]
    assert (len(first), len(third), third[5]) == (6, 9, "4")
    assert cases[0][0] == "3"
    assert float(third[0]) == sum(int(case[0]) == int(case[1]) for case in cases) / len(test.y)
    assert float(third[0]) == pytest.approx(1 - sweep.results[0].measures["full_error"])
    proba = np.array([case[3:] for case in cases], float)
    np.testing.assert_allclose(proba.sum(axis=1), 1, atol=1e-7)
    np.testing.assert_allclose(proba[:, :3], fitted("sinn").predict_proba(test.x), atol=1e-5)
    stops = pd.read_csv(folder / "Decisions/A/testResample0.csv")
    assert (
        stops.time.tolist()
        == fitted("sinn").with_rule(jetsc.BestHarmonicMean()).decide(test.x).time.tolist()
    )


@pytest.mark.parametrize("number", [1, 2, 29])
def test_a_resample_is_the_one_that_aeon_draws(number):
    theirs = pytest.importorskip("aeon.benchmarking.resampling").stratified_resample_data_indices
    y = np.random.default_rng(number).permutation(np.repeat([1, 2, 10], [20, 30, 40]))
    x = np.arange(90.0)[:, None].repeat(5, axis=1)
    ours = resample(jetsc.Dataset(x[:50], y[:50]), jetsc.Dataset(x[50:], y[50:]), number)
    wanted = theirs(y[:50].astype(str), y[50:].astype(str), number)
    for side, rows in zip(ours, wanted, strict=True):
        assert side.x[:, 0, 0].tolist() == rows.tolist()
        assert side.y.tolist() == y[rows].tolist()


def test_a_resample_pools_files_of_different_lengths_and_classes():
    train = jetsc.Dataset(np.ones((4, 2)), np.array(list("aabb")))
    test = jetsc.Dataset(np.ones((3, 5)), np.array(list("abc")))
    sides = resample(train, test, 1)
    assert ["".join(side.y) for side in sides] == ["aabb", "abc"]
    assert sum(np.nansum(side.x) for side in sides) == 4 * 2 + 3 * 5


def test_resamples_resume_and_reach_the_table_the_spread_and_tsml(data, fits):
    assert command("--datasets A --models sinn") == 0
    assert command("--datasets A --models sinn --resamples 3 --tsml --latex") == 0
    train, test = jetsc.load_ucr("A")
    np.testing.assert_array_equal(fits[0].x, train.x)
    drawn = [resample(train, test, number)[0].x for number in (1, 2)]
    assert sorted(call.x.tobytes() for call in fits[1:]) == sorted(x.tobytes() for x in drawn)
    assert rows()["resample"].tolist() == [0, 1, 2]
    out, auc = Path("runs/sweep"), rows().prefix_auc
    assert auc.nunique() > 1
    assert f"{auc.mean():.3f}±{auc.std():.3f}" in Page(out / "report.html").text
    latex = (out / "report-tables/archive-prefix_auc.tex").read_text()
    assert rf"A & {auc.mean():.3f} $\pm$ {auc.std():.3f} \\" in latex
    for number in range(3):
        path = out / f"tsml/sinn-archive-seed0/Predictions/A/testResample{number}.csv"
        assert path.read_text().split(",")[3] == str(number)


def test_published_errors_stand_beside_results_on_the_same_split_only(data, fits, toy):
    for name in ("Adiac", "ArrowHead"):
        write_set(data, name, toy[0], dataclasses.replace(toy[1], y=np.roll(toy[1].y, 1)))
    options = {"resamples": 2, "protocol": "both", "latex": True}
    sweep = run_sweep("Adiac,A,ArrowHead", {"one": SINN()}, published=True, **options)
    (path,) = sweep.out.glob("report-tables/*published*")
    heading, adiac, _, mean = (r.split(" & ") for r in path.read_text().splitlines() if "&" in r)
    default_split, resampled = (result.measures["full_error"] for result in sweep.results[:2])
    assert default_split != resampled
    assert heading[2] == r"\rotatebox{90}{HIVE-COTE 2 (published)}"
    assert adiac[:3] == ["Adiac", f"{default_split:.3f}", "0.194"]
    assert mean[:3] == ["Mean of 2 sets", f"{default_split:.3f}", "0.163"]
    assert Page(sweep.out / "report.html").text.count("HIVE-COTE 2 (published)") == 1
    for plain in ({}, {"published": True, "train_fraction": 0.5}):
        run_sweep("Adiac", {"one": SINN()}, **plain)
        assert "(published)" not in Page(sweep.out / "report.html").text


def test_names_are_escaped_in_latex_and_in_figure_files(data, fits):
    name = r"[a]_\input{x}%<&"
    sweep = run_sweep("A,B", {name: SINN(), "Data set": SINN()}, latex=True, figures=True)
    escaped = r"{[}a]\_\textbackslash{}input\{x\}\%\textless{}\&"
    tables = {path.stem: path.read_text() for path in sweep.out.glob("report-tables/*")}
    assert {"archive-means", "archive-accuracy", "archive-pairs-prefix_auc"} <= tables.keys()
    assert all(escaped in text for text in tables.values())
    figures = [ElementTree.parse(path).getroot() for path in sweep.out.glob("report-figures/*")]
    assert len(figures) == 2 * 2 + 3
    for figure in figures:
        assert any(name in label.text for label in figure.findall("{*}text"))


def test_tuning_is_for_convnets_and_follows_the_protocol(data, fits, monkeypatch):
    asked = []

    def tune(model, x, y, **options):
        asked.append((options["budget"], options["normalise"], model.steps))
        return SimpleNamespace(model=dataclasses.replace(model, pool=5))

    monkeypatch.setattr(jobs, "tune", tune)
    assert command("--datasets A --tune-budget 4 --steps 9 --protocol leak-free") == 0
    assert asked == [(4, "running", 9)]
    assert {call.model for call in fits} == {EAConvNet(pool=5, steps=9), SINN(steps=9)}


def test_a_step_cap_reaches_members_and_never_raises_a_limit():
    ensemble = Ensemble(members=(EAConvNet(), SINN(steps=5), CausalRocket()))
    capped = (EAConvNet(steps=9), SINN(steps=5), CausalRocket())
    assert ensemble.with_most_steps(9).members == capped


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--models sin", "did you mean sinn"),
        ("--datasets GunPiont", "GunPoint"),
        ("--shard 4/3", "shard I/N"),
        ("--seeds 1000000000000", "1000 seeds"),
        ("--seeds 40 --resamples 30", "1000 seeds"),
        ("--models rocket --tune", "can be tuned"),
        ("--merge nowhere", "holds no sweep"),
        ("--out data/A/A_TEST.tsv", "is a file"),
        ("--ray local", "HOST:PORT"),
        ("--ray {closed}", "no Ray cluster answers"),
    ],
)
def test_a_mistake_gives_one_line_and_writes_nothing(data, offline, capsys, line, cause):
    assert command(line.format(closed=offline)) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message
    assert not (data.parent / "runs").exists()


def test_a_command_prints_each_message_as_one_line_and_leaves_showwarning_alone(
    monkeypatch, capsys
):
    logger, show = logging.getLogger("jetsc.somewhere"), warnings.showwarning

    def run(_):
        logger.debug("not for users")
        logger.info("two\nlines")
        logger.warning("%d copies", 3)
        warnings.warn("too few", stacklevel=1)
        return int(warnings.showwarning is not show)

    monkeypatch.setattr("jetsc.cli.sweep.run", run)
    assert command("") == 0
    logger.info("after the command")
    assert capsys.readouterr().err == "two lines\nwarning: 3 copies\nwarning: too few\n"
