"""What released versions stored opens whole and gives the answers that it gave then.

Each folder of `released/` was written once, by the release that its `write.py` names. Its files
stand for users' files: make the code read them, and never write them again.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jetsc
from jetsc.sweep import merge_sweeps

V1 = Path(__file__).parent / "released" / "v1"
INDEX = json.loads((V1 / "answers" / "index.json").read_text())
STREAM_IDS = [tuple(one) if isinstance(one, list) else one for one in INDEX["stream_ids"]]
UPDATE_FIELDS = ("decided", "label", "time", "confidence", "forced", "proba")
AGREEMENT = 1e-4  # what the manual promises between batches and streams


def answers(name):
    with np.load(V1 / "answers" / f"{name}.npz") as arrays:
        return dict(arrays)


def contents(folder):
    return {
        path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def assert_same(found, wanted, name):
    if wanted.dtype.kind == "f":
        assert_allclose(found, wanted, rtol=0, atol=AGREEMENT, err_msg=name)
    else:
        assert_array_equal(found, wanted, err_msg=name)


def assert_record(record, wanted, prefix):
    names = [name for name in wanted if name.startswith(f"{prefix}.")]
    assert names
    for name in names:
        assert_same(getattr(record, name.rpartition(".")[2]), wanted[name], name)


def assert_updates(updates, wanted, moment):
    for field in UPDATE_FIELDS:
        name = f"{moment}.{field}"
        assert_same([getattr(update, field) for update in updates], wanted[name], name)


def assert_model_answers(clf, name):
    facts, wanted = INDEX["models"][name], answers(f"model-{name}")
    assert isinstance(clf.model, getattr(jetsc, facts["kind"]))
    assert list(clf.channel_names or ()) == (facts["channel_names"] or [])
    assert_array_equal(clf.classes, wanted["classes"], strict=True)
    assert_same(clf.prefix_proba(wanted["x"]), wanted["prefix_proba"], "prefix_proba")
    for key, rule in {"own": None, "threshold": jetsc.Threshold(0.8)}.items():
        assert_record(clf.decide(wanted["x"], rule), wanted, key)
    # A given threshold's estimates read every held-out score, and depend on no fitting.
    expected = clf.expected(jetsc.Threshold(0.8))
    for field in ("accuracy", "earliness", "cases"):
        assert_same(getattr(expected, field), wanted[f"expected.threshold.{field}"], field)
    with pytest.raises(ValueError, match="fit"):
        clf.certify(jetsc.Guarantee(), wanted["trained_on"], wanted["trained_labels"])


@pytest.mark.parametrize("name", INDEX["models"])
def test_a_model_opens_unchanged_and_can_be_saved_over_itself(name, tmp_path):
    folder = shutil.copytree(V1 / "models" / name, tmp_path / "model")
    clf = jetsc.load(folder)
    assert contents(folder) == contents(V1 / "models" / name)
    assert_model_answers(clf, name)
    clf.save(folder)
    assert_model_answers(jetsc.load(folder), name)


@pytest.mark.parametrize("saved_again", ["neither", "streams", "model"])
@pytest.mark.parametrize("name", INDEX["streams"])
def test_streams_go_on_from_where_they_were_saved(name, saved_again, tmp_path):
    facts, wanted = INDEX["streams"][name], answers(f"streams-{name}")
    rule = facts["rule"] and getattr(jetsc, facts["rule"]["kind"])(**facts["rule"]["settings"])
    folder = shutil.copytree(V1 / "models" / facts["model"], tmp_path / "model")
    state = shutil.copy(V1 / "streams" / f"{name}.npz", tmp_path / "streams.npz")
    if saved_again == "model":
        jetsc.load(folder).save(folder)
    clf = jetsc.load(folder)
    if saved_again == "streams":
        clf.streams(rule).restore(state).save(state)

    live = clf.streams(rule).restore(state)
    assert set(live) == set(STREAM_IDS)
    assert_updates([live[stream] for stream in STREAM_IDS], wanted, "saved")
    rest = zip(STREAM_IDS, wanted["x"], wanted["sent"], strict=True)
    live.push({stream: series[..., sent:] for stream, series, sent in rest})
    assert_updates([live[stream] for stream in STREAM_IDS], wanted, "continued")
    assert_updates([live.close(stream) for stream in STREAM_IDS], wanted, "closed")


def test_streams_are_still_refused_by_another_model_or_rule():
    state = V1 / "streams" / "sinn.npz"
    for model, rule in [("min-cost", None), ("sinn", jetsc.Threshold(0.123))]:
        with pytest.raises(ValueError, match="another"):
            jetsc.load(V1 / "models" / model).streams(rule).restore(state)


@pytest.mark.parametrize("out", ["sweep", "elsewhere"])
def test_a_sweep_keeps_its_table_curves_and_predictions(out, tmp_path):
    folder = shutil.copytree(V1 / "sweep", tmp_path / "sweep")
    shutil.rmtree(folder / "tsml")
    table, curves = pd.read_csv(V1 / "answers" / "sweep.csv"), answers("sweep")
    for source in (folder, tmp_path / out):  # the second time, as this jetsc saved it
        sweep = merge_sweeps([source], tmp_path / out, tsml=True).complete()
        found = sweep.table()[table.columns].astype(table.dtypes)
        pd.testing.assert_frame_equal(found, table)
        for result in sweep.results:
            for name in ("prefix_curve", "threshold_curve"):
                wanted = curves[f"{result.model}.{result.protocol}.{result.seed}.{name}"]
                assert_array_equal(np.stack(getattr(result, name)), wanted)
    assert predictions(tmp_path / out) == predictions(V1 / "sweep")


def predictions(sweep):
    """The rows of each tsml file, without the three lines of free text and timings above them."""
    files = {path: text.splitlines()[3:] for path, text in contents(sweep / "tsml").items()}
    assert files
    return files
