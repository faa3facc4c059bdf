"""The manual agrees with the result files, and follows them when they change."""

import io
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from benchmarks.process import ROOT
from scripts.manual import accuracy, pictures, timings
from scripts.manual.__main__ import main
from scripts.manual.files import Files
from scripts.manual.pages import filled, markdown

MOST_PICTURE_BYTES = 100_000


@pytest.fixture
def files(tmp_path, monkeypatch):
    """A copy of the manual and its result files, with no slow picture to draw."""
    shutil.copy(ROOT / "README.md", tmp_path)
    for folder in ("docs", "benchmarks/results"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.setattr(pictures, "FROM_RESULTS", {"figure4": pictures.FROM_RESULTS["figure4"]})
    (tmp_path / "docs/results/figure4_curves.csv").unlink(missing_ok=True)
    return Files(tmp_path)


def write_sweep(folder, rows):
    folder.mkdir()
    usual = {"synthetic": False, "train_fraction": 1, "tune_budget": None, "compilations": 0}
    absent = {name: value for name, value in usual.items() if name not in rows}
    rows.assign(fit_s=1.0, **absent).to_csv(folder / "results.csv", index=False)
    return folder


def test_the_committed_pages_are_up_to_date():
    assert main(["--check"]) == 0


def test_every_picture_is_small_and_shown_and_every_result_link_leads_somewhere():
    linked = {
        (page.parent / link).resolve()
        for page in Files(ROOT).pages()
        for link in re.findall(r"\]\(([^):#]*results[^)#]*)", page.read_text(encoding="utf-8"))
    }
    assert [path for path in linked if not path.exists()] == []
    drawn = set(Files(ROOT).results.glob("*.png"))
    assert drawn == {path for path in linked if path.suffix == ".png"}
    assert [path for path in drawn if path.stat().st_size > MOST_PICTURE_BYTES] == []


def test_a_changed_result_makes_pages_stale_until_they_are_rewritten(files, capsys):
    readme = files.root / "README.md"
    before = readme.read_text(encoding="utf-8")
    fits = files.benchmark("fit").assign(CausalRocket=2.0, baseline=154.0)
    fits.to_csv(files.root / "benchmarks/results/fit.csv", index=False)
    assert main(["--check"], files.root) == 1
    assert "README.md is out of date" in capsys.readouterr().err
    assert readme.read_text(encoding="utf-8") == before

    assert main([], files.root) == 0
    after = readme.read_text(encoding="utf-8")
    (changed,) = set(after.splitlines()) - set(before.splitlines())
    assert changed.endswith(f"| {2 * len(fits)}.0 s | the MiniRocket baseline | 77 |")


def test_a_sweep_replaces_every_seed_of_its_own_cells_and_no_others(files, tmp_path):
    before = files.result("sweep")
    cell = (before.model == "rocket") & (before.dataset == "Fish") & (before.protocol == "archive")
    row = before[cell].head(1)
    files.take_sweeps([write_sweep(tmp_path / "old", row.assign(seed=7))])
    rows = [row.assign(seed=seed, harmonic_mean=0.2 * seed, accuracy=0.5) for seed in (1, 2)]
    rows = pd.concat([*rows, row.assign(dataset="Demo")]).assign(synthetic=[False, False, True])
    assert main(["--sweep", str(write_sweep(tmp_path / "new", rows))], files.root) == 0

    after = files.result("sweep")
    assert list(after) == list(before)
    assert len(after) == sum(~cell) + 2
    assert len(before[~cell].merge(after)) == sum(~cell)
    assert "| Fish | 0.300 (0.50) |" in (files.results / "sets.md").read_text(encoding="utf-8")


def test_the_default_rules_loss_is_shown_for_the_sets_that_record_it(files):
    rows = """dataset,model,protocol,full_error,balanced_rule_accuracy,balanced_rule_earliness
        A,sinn,archive,0.1,0.9,0.2
        A,sinn,archive,0.1,0.7,0.4
        B,sinn,archive,0.2,0.5,0.5
        B,sinn,leak-free,0.2,0.0,0.5
        C,sinn,archive,0.2,,
        C,rocket,archive,0.2,,"""
    sweep = pd.read_csv(io.StringIO(rows), skipinitialspace=True)
    sweep.to_csv(files.results / "sweep.csv", index=False)
    _, table = accuracy.default_rule(files)
    assert markdown(table).splitlines()[2:] == ["| SINN | 2 | 0.200 | 0.300 | B | 0.400 |"]
    sweep.iloc[:, :4].to_csv(files.results / "sweep.csv", index=False)
    assert accuracy.default_rule(files) == []


def test_a_peer_that_could_not_run_gives_no_ratio(files):
    steps = files.benchmark("step").assign(**{"speed-up": np.nan})
    steps.to_csv(files.root / "benchmarks/results/step.csv", index=False)
    _, table = timings.headline(files)
    assert "| PyTorch's best | unmeasured / " in markdown(table)


def test_a_picture_is_drawn_from_its_curves_and_is_kept_without_them(files, capsys):
    path = files.results / "figure4.png"
    before = path.read_bytes()
    pictures.draw(files)
    assert "python -m scripts.figure4" in capsys.readouterr().err
    assert path.read_bytes() == before

    drawn = []
    for end in (0.5, 1.0):
        points = pd.DataFrame({"earliness": [0, 1], "accuracy": [0, end], "worst": 0, "best": 1})
        curves = files.result("figure4")[["dataset", "model"]].merge(points, how="cross")
        curves.to_csv(files.results / "figure4_curves.csv", index=False)
        pictures.draw(files)
        drawn.append(path.read_bytes())
    assert len({before, *drawn}) == 3
    assert Image.open(io.BytesIO(drawn[0])).mode == "P"


def test_a_trial_run_is_not_published(files, capsys):
    files.result("tuning").assign(step_cap=4).to_csv(files.results / "tuning.csv", index=False)
    with pytest.raises(SystemExit, match="2"):
        main([], files.root)
    assert "tuning.csv records a trial" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("page", "message"),
    [
        ("<!-- generated: timings.absent -->\n<!-- end -->", "asks for timings.absent"),
        (
            "<!-- generated: timings.fit -->\nProse.\n" * 2 + "<!-- end -->",
            "needs a later line",
        ),
    ],
)
def test_a_faulty_marker_is_named(page, message):
    with pytest.raises(ValueError, match=message):
        filled(page, Files(ROOT))
