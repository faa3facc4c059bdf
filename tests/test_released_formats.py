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
from tests.command_line import Ran, jetsc_command

V1, V2 = (Path(__file__).parent / "released" / name for name in ("v1", "v2"))
INDEX = {v: json.loads((v / "answers" / "index.json").read_text()) for v in (V1, V2)}
STREAM_IDS = [tuple(one) if isinstance(one, list) else one for one in INDEX[V1]["stream_ids"]]
UPDATE_FIELDS = ("decided", "label", "time", "confidence", "forced", "proba")
AGREEMENT = 1e-4  # what the manual promises between batches and streams


def each_stored(kind):
    return [pytest.param(v, name, id=f"{v.name}-{name}") for v in INDEX for name in INDEX[v][kind]]


def answers(release, name):
    with np.load(release / "answers" / f"{name}.npz") as arrays:
        # A rule with no costs has a cost of None, which NumPy pickled. Nothing reads it.
        return {key: arrays[key] for key in arrays if not key.endswith(".cost")}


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


def assert_model_answers(clf, release, name):
    facts, wanted = INDEX[release]["models"][name], answers(release, f"model-{name}")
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


@pytest.mark.parametrize(("release", "name"), each_stored("models"))
def test_a_model_opens_unchanged_and_can_be_saved_over_itself(release, name, tmp_path):
    folder = shutil.copytree(release / "models" / name, tmp_path / "model")
    clf = jetsc.load(folder)
    assert contents(folder) == contents(release / "models" / name)
    assert_model_answers(clf, release, name)
    clf.save(folder)
    assert_model_answers(jetsc.load(folder), release, name)


@pytest.mark.parametrize("saved_again", ["neither", "streams", "model"])
@pytest.mark.parametrize(("release", "name"), each_stored("streams"))
def test_streams_go_on_from_where_they_were_saved(release, name, saved_again, tmp_path):
    facts, wanted = INDEX[release]["streams"][name], answers(release, f"streams-{name}")
    rule = facts["rule"] and getattr(jetsc, facts["rule"]["kind"])(**facts["rule"]["settings"])
    folder = shutil.copytree(release / "models" / facts["model"], tmp_path / "model")
    state = shutil.copy(release / "streams" / f"{name}.npz", tmp_path / "streams.npz")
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


def listed(notices):
    return [[notice.kind, notice.label, notice.time, notice.reason] for notice in notices]


def of_sensors(notices):
    return [notice for notice in notices if notice[1] is None]


def test_a_monitor_opens_unchanged_and_can_be_saved_over_itself(tmp_path):
    facts, wanted = INDEX[V2]["monitor"], answers(V2, "monitor")
    unheld = answers(V2, "monitor-without-hold")
    folder = shutil.copytree(V2 / "monitors" / "pump", tmp_path / "pump")
    opened = jetsc.load(folder)
    assert contents(folder) == contents(V2 / "monitors" / "pump")
    opened.save(folder)
    for monitor in (opened, jetsc.load(folder)):
        assert monitor.classes.tolist() == facts["classes"]
        assert (monitor.normal, monitor.window) == (facts["normal"], facts["window"])
        expected = {name: getattr(monitor.expected(), name) for name in facts["expected"]}
        assert expected == pytest.approx(facts["expected"])
        assert_same([monitor.proba(one) for one in wanted["x"]], unheld["proba"], "proba")
        first_alarms = [monitor.alarms(one).time[0] for one in wanted["x"]]
        assert first_alarms == unheld["first_alarms"].tolist()
        for one, notices in zip(wanted["x"], facts["notices"], strict=True):
            assert of_sensors(listed(monitor.notices(one))) == of_sensors(notices)


@pytest.mark.parametrize("saved_again", [False, True])
def test_a_monitors_streams_go_on_from_where_they_were_saved(saved_again, tmp_path):
    facts, wanted = INDEX[V2]["monitor"], answers(V2, "monitor")
    monitor, ids = jetsc.load(V2 / "monitors" / "pump"), facts["ids"]
    state = shutil.copy(V2 / "streams" / "monitor.npz", tmp_path)
    if saved_again:
        monitor.streams().restore(state).save(state)
    live = monitor.streams().restore(state)
    saved = {stream: live[stream] for stream in ids}
    rest = zip(ids, wanted["x"], wanted["sent"], strict=True)
    continued = live.push({stream: samples[:, sent:] for stream, samples, sent in rest})
    assert [saved[stream].active for stream in ids] == facts["active"]
    for field in ("label", "time", "proba", "confidence", "broken", "reason"):
        name = f"saved.{field}"
        assert_same([getattr(saved[stream], field) for stream in ids], wanted[name], name)
    # No hold had begun when these were saved, so they go on as if there had never been one.
    proba = answers(V2, "monitor-without-hold")["proba"][:, -1]
    assert_same([continued[stream].proba for stream in ids], proba, "proba")
    for stream, samples, sent in zip(ids, wanted["x"], wanted["sent"], strict=True):
        later = [notice for notice in listed(monitor.notices(samples)) if notice[2] > sent]
        assert [n[:2] for n in listed(continued[stream].notices)] == [n[:2] for n in later]


@pytest.mark.parametrize("kind", ["classifier", "monitor"])
def test_how_a_models_files_were_read_becomes_a_schema(kind, tmp_path):
    folder = shutil.copytree(V2 / "commands" / kind / "model", tmp_path / kind)
    stored = json.loads((folder / "jetsc-model.json").read_text())["classifier"]["reading"]
    jetsc.load(folder).save(folder)
    reading = json.loads((folder / "jetsc-model.json").read_text())["classifier"]["reading"]
    assert reading == jetsc.load(V2 / "commands" / kind / "model").reading
    assert {role: reading[role] for role in stored["roles"]} == stored["roles"]
    assert reading["header"] is stored["headed"]
    for name in ("layout", "width", "mark", "channels", "step", "decimal"):
        assert reading[name] == stored[name]


@pytest.mark.parametrize("source", ["resumed", "replayed"])
@pytest.mark.parametrize("kind", ["classifier", "monitor"])
def test_the_stream_command_goes_on_from_its_state(kind, source, tmp_path):
    folder = shutil.copytree(V2 / "commands" / kind, tmp_path / kind)
    lines, said = (V2 / "answers" / f"{kind}-{source}-{end}.csv" for end in ("in", "out"))
    state = "--state", folder / "state.npz"
    ran = jetsc_command("stream", folder / "model", *state, stdin=lines.read_bytes())
    assert ran.status == 0, ran.err
    for found, wanted in zip(ran.rows, Ran(0, said.read_text(), "").rows, strict=True):
        confidence = float(wanted.pop("confidence"))
        if kind == "monitor":  # It was saved under a hold, which moves the next alarm a little.
            assert int(found["time"]) == pytest.approx(int(wanted.pop("time")), abs=10)
            del wanted["stamp"]
        else:
            assert float(found["confidence"]) == pytest.approx(confidence, abs=AGREEMENT)
        assert {name: found[name] for name in wanted} == wanted


@pytest.mark.parametrize("out", ["sweep", "elsewhere"])
@pytest.mark.parametrize("release", [V1, V2], ids=["v1", "v2"])
def test_a_sweep_keeps_its_table_curves_and_predictions(release, out, tmp_path):
    folder = shutil.copytree(release / "sweep", tmp_path / "sweep")
    shutil.rmtree(folder / "tsml")
    table, curves = pd.read_csv(release / "answers" / "sweep.csv"), answers(release, "sweep")
    for source in (folder, tmp_path / out):  # the second time, as this jetsc saved it
        sweep = merge_sweeps([source], tmp_path / out, tsml=True).complete()
        found = sweep.table()[table.columns].astype(table.dtypes)
        pd.testing.assert_frame_equal(found, table)
        for result in sweep.results:
            run = f"{result.model}.{result.protocol}.{result.seed}"
            run += "" if release == V1 else f".{result.resample}"
            for name in ("prefix_curve", "threshold_curve"):
                wanted = curves[f"{run}.{name}"]
                assert_array_equal(np.stack(getattr(result, name)), wanted)
    assert predictions(tmp_path / out) == predictions(release / "sweep")


@pytest.mark.parametrize("release", [V1, V2], ids=["v1", "v2"])
def test_a_released_sweep_says_why_it_cannot_score_rules(release, tmp_path):
    with pytest.raises(ValueError, match="have no scores to fit rules to"):
        merge_sweeps([release / "sweep"], tmp_path, alphas=[0.5])


def predictions(sweep):
    """The rows of each tsml file, without the three lines of free text and timings above them."""
    files = {path: text.splitlines()[3:] for path, text in contents(sweep / "tsml").items()}
    assert files
    return files
