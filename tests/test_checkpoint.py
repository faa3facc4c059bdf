"""Saving and loading classifiers, including failed saves and damaged folders."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from conftest import fingerprint

import jetsc
from jetsc.storage import folder as storage
from jetsc.storage.folder import MANIFEST


@pytest.fixture
def clf(fitted):
    return fitted("sinn")


@pytest.fixture
def saved(clf, tmp_path):
    clf.save(tmp_path / "model")
    return tmp_path / "model"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def edit_manifest(folder, change):
    manifest = json.loads((folder / MANIFEST).read_text())
    change(manifest)
    (folder / MANIFEST).write_text(json.dumps(manifest))


def assert_same_decisions(one, other, x):
    np.testing.assert_array_equal(one.prefix_proba(x), other.prefix_proba(x))
    for mine, theirs in zip(one.decide(x), other.decide(x), strict=True):
        np.testing.assert_array_equal(mine, theirs)


def test_every_model_comes_back_the_same(name, fitted, ragged_toy, tmp_path):
    clf = fitted(name, ragged=True)
    clf.save(tmp_path / "model")
    loaded = jetsc.load(tmp_path / "model")
    assert loaded.model == clf.model
    assert fingerprint(loaded) == fingerprint(clf)
    assert_same_decisions(loaded, clf, ragged_toy[1].x)
    assert loaded.expected(jetsc.MinCost(0.8)) == clf.expected(jetsc.MinCost(0.8))


@pytest.mark.parametrize(
    "rule",
    [
        jetsc.Threshold(0.9),
        jetsc.FixedTime(7),
        jetsc.ECDIRE(),
        jetsc.MarginTime(),
        jetsc.MinCost(costs=[[0, 1, 1], [9, 0, 9], [1, 1, 0]], delay=0.5),
    ],
    ids=lambda rule: type(rule).__name__,
)
def test_the_rule_is_saved(rule, clf, toy, tmp_path):
    ruled = clf.with_rule(rule)
    ruled.save(tmp_path / "model")
    loaded = jetsc.load(tmp_path / "model")
    assert loaded.policy.rule == rule
    assert_same_decisions(loaded, ruled, toy[1].x)


@pytest.mark.parametrize(
    "classes",
    [
        np.array(["007", "07A", "07B"]),
        np.array(["A", "a", 'bänana "🍌"']),
        np.array([-1, 1, 2**62 + 1]),
        np.array([3, 5, 8], np.uint8),
        np.array([0.1, 1.0, 2.5], np.float32),
    ],
    ids=str,
)
def test_labels_come_back_as_given(classes, clf, toy, tmp_path):
    dataclasses.replace(clf, classes=classes, channel_names=("débit",)).save(tmp_path / "model")
    loaded = jetsc.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.classes, classes, strict=True)
    assert loaded.channel_names == ("débit",)
    expected = classes[np.searchsorted(clf.classes, clf.decide(toy[1].x).label)]
    live = loaded.streams()
    live.push(dict(enumerate(toy[1].x)))
    assert [update.label for update in live.close_all().values()] == expected.tolist()


def test_a_model_with_no_held_out_series_is_saved(clf, tmp_path):
    empty = clf.held_out.take(slice(0))
    dataclasses.replace(clf, held_out=empty).save(tmp_path / "model")
    np.testing.assert_array_equal(
        jetsc.load(tmp_path / "model").held_out.scores, empty.scores, strict=True
    )


def test_a_relative_path_works_and_a_model_can_move(clf, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clf.save("new folder/50% #1")
    shutil.move("new folder/50% #1", "moved")
    assert fingerprint(jetsc.load("moved")) == fingerprint(clf)


def test_a_save_replaces_a_model_and_leaves_one_set_of_arrays(clf, saved):
    (saved / ".DS_Store").write_bytes(b"icons")
    clf.with_rule(jetsc.FixedTime(3)).save(saved)
    assert jetsc.load(saved).policy.rule == jetsc.FixedTime(3)
    assert len(list(saved.glob("jetsc-arrays-*"))) == 1


@pytest.mark.parametrize("beside_a_model", [False, True])
def test_a_folder_with_other_files_is_refused_and_left_intact(beside_a_model, clf, tmp_path):
    if beside_a_model:
        clf.save(tmp_path)
    (tmp_path / "thesis.tex").write_text("only copy")
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match=r"thesis\.tex"):
        clf.save(tmp_path)
    with pytest.raises(FileExistsError, match="is a file"):
        clf.save(tmp_path / "thesis.tex")
    assert contents(tmp_path) == before


def test_a_failed_save_keeps_the_previous_model(clf, saved, monkeypatch):
    def disk_full(*_):
        raise OSError("No space left on device")

    before = contents(saved)
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        clf.with_rule(jetsc.FixedTime(3)).save(saved)
    assert contents(saved) == before


def test_saves_and_loads_at_once_always_meet_a_whole_model(clf, saved):
    versions = [clf, clf.with_rule(jetsc.FixedTime(3))]

    def save_then_load(turn):
        versions[turn % 2].save(saved)
        return fingerprint(jetsc.load(saved))

    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(save_then_load, range(6))) <= set(map(fingerprint, versions))


KILLED_WHILE_SAVING = """
import logging, os, pathlib, signal, sys
import numpy as np
import jetsc

folder = pathlib.Path(sys.argv[1])
clf, x = jetsc.load(folder / "model"), np.load(folder / "x.npy")
assert not logging.root.handlers, "loading configured the root logger"
np.savez(folder / "answers.npz", proba=clf.prefix_proba(x), **clf.decide(x)._asdict())
pathlib.Path.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
clf.with_rule(jetsc.FixedTime(3)).save(folder / "model")
"""


def test_a_new_process_gets_the_same_answers_and_its_death_costs_no_model(clf, toy, saved):
    x = toy[1].x
    np.save(saved.parent / "x.npy", x)
    child = subprocess.run(
        [sys.executable, "-c", KILLED_WHILE_SAVING, saved.parent], capture_output=True, text=True
    )
    assert child.returncode == -9, child.stderr
    answers = np.load(saved.parent / "answers.npz")
    np.testing.assert_allclose(answers["proba"], clf.prefix_proba(x), atol=1e-6)
    np.testing.assert_array_equal(answers["label"], clf.decide(x).label)
    np.testing.assert_array_equal(answers["time"], clf.decide(x).time)

    assert len(list(saved.glob("jetsc-arrays-*"))) == 2
    assert fingerprint(jetsc.load(saved)) == fingerprint(clf)
    clf.save(saved)
    assert len(list(saved.glob("jetsc-arrays-*"))) == 1
    assert not list(saved.glob("*.tmp"))


def test_damage_to_any_file_is_reported(saved):
    parts = {path: whole for path, whole in contents(saved).items() if whole}
    assert len(parts) > 3
    for path, whole in parts.items():
        middle = len(whole) // 2
        for damaged in (whole[:middle], whole[:middle] + b"\x07\x07" + whole[middle + 2 :], None):
            path.unlink() if damaged is None else path.write_bytes(damaged)
            with pytest.raises(ValueError, match=r"^.*(is damaged|is not a jetsc model).*$"):
                jetsc.load(saved)
        path.write_bytes(whole)


def test_a_damaged_model_can_be_saved_over(clf, saved):
    (saved / MANIFEST).write_text("{")
    clf.save(saved)
    assert fingerprint(jetsc.load(saved)) == fingerprint(clf)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest: manifest.update(format_version=99), "version 99, from a newer jetsc"),
        (lambda manifest: manifest.pop("format_version"), "damaged: its format version"),
        (lambda manifest: manifest.pop("classifier"), "damaged: it lacks 'classifier'"),
        (lambda manifest: manifest["classifier"]["classes"].reverse(), "damaged.*checksum"),
    ],
)
def test_a_changed_manifest_is_refused(change, message, saved):
    edit_manifest(saved, change)
    with pytest.raises(ValueError, match=message):
        jetsc.load(saved)


def test_weights_of_the_wrong_shape_are_refused(clf, tmp_path):
    stacked = jax.tree.map(lambda weight: weight[None], clf.variables)
    with pytest.raises(ValueError, match=r"cannot save SINN.*where the network needs"):
        dataclasses.replace(clf, variables=stacked).save(tmp_path / "model")


def test_what_is_not_a_model_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="no model at"):
        jetsc.load(tmp_path / "absent")
    with pytest.raises(ValueError, match="not a jetsc model"):
        jetsc.load(tmp_path)


def test_a_model_does_not_hold_the_path_that_it_was_saved_at(saved):
    assert not any(saved.parent.name.encode() in whole for whole in contents(saved).values())


def test_arrays_are_read_as_orbax_reads_them(tmp_path):
    arrays = {"a/b.c": np.array(3, np.float32), "é x": np.arange(5, dtype=np.uint64)}
    arrays |= {"zeros": np.zeros((2, 3), bool), "gaps": np.array([np.nan, 0.0])}
    storage.write_folder(tmp_path / "a %20 #é", {}, arrays)
    (place,) = tmp_path.glob("*/jetsc-arrays-*")
    with storage._checkpointer() as orbax:
        theirs = orbax.restore(place)
    ours = storage.read_folder(place.parent, lambda version, description, found: found)
    assert ours.keys() == theirs.keys() == arrays.keys()
    for name, array in ours.items():
        np.testing.assert_array_equal(array, theirs[name], strict=True)
