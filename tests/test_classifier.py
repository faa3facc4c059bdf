"""`fit` and `Classifier` on awkward input, and on real data."""

import importlib.util
import json
import tracemalloc
from dataclasses import replace
from pathlib import Path

import jax.extend
import numpy as np
import pytest

import jetsc
from jetsc.series.fingerprints import check_unseen, fingerprints
from jetsc.settings import describe, rebuild
from jetsc.stopping import decide_chunk
from jetsc.training import Shape
from jetsc.training.familiarity import TrainingLimits
from jetsc.training.preprocessor import Preprocessor
from jetsc.training.scaling import Scaler


@pytest.mark.parametrize("labels", [["07A", "07B", "banana"], ["A", "a", "b"], [-1, 1, 8]])
def test_labels_come_back_as_given(labels, toy, small):
    train, _ = toy
    y = np.array(labels)[np.arange(len(train.y)) % 3]
    clf = jetsc.fit(small["rocket"], train.x, list(y))
    assert clf.classes.tolist() == sorted(labels)
    assert clf.predict(train.x).tolist() == y.tolist()
    assert set(clf.decide(train.x).label.tolist()) == set(labels)


@pytest.mark.parametrize("rows", [[0, 1, 2], [0, 1, 2, 3, 4, 6, 7]], ids=["all", "one"])
def test_classes_with_one_series_keep_their_columns(name, rows, ragged_toy, small):
    train, test = ragged_toy
    clf = jetsc.fit(small[name], train.x[rows], train.y[rows])
    proba = clf.prefix_proba(test.x)
    assert proba.shape[-1] == 3
    assert np.isfinite(proba).all()
    assert jetsc.evaluate(clf, test.x, test.y, jetsc.MinCost(alpha=0.8)).full_error < 0.4


def test_very_short_ragged_series(name, small):
    x = [[1, 2, 3, 4], [3, 2, 1], [5, 5, 5, 5, 5, 5], [7]]
    clf = jetsc.fit(small[name], x, [0, 1, 0, 1])
    together = clf.predict_proba(x)
    assert np.isfinite(together).all()
    np.testing.assert_allclose(clf.predict_proba(x[1:2]), together[1:2], atol=1e-4)
    decided = clf.decide(x, jetsc.FixedTime(5))
    assert decided.time.tolist() == [4, 3, 5, 1]
    assert decided.forced.tolist() == [True, True, False, True]


@pytest.mark.parametrize(("gain", "offset"), [(1e9, 0), (1e-9, 0), (1, 1e9)])
def test_scale_does_not_matter(name, gain, offset, ragged_toy, small, fitted):
    train, test = ragged_toy
    clf = jetsc.fit(small[name], gain * train.x + offset, train.y)
    usual = fitted(name, ragged=True).predict(test.x)
    assert (clf.predict(gain * test.x + offset) == usual).all()
    assert np.isfinite(clf.prefix_proba(np.full((1, 2, 40), 1e300))).all()


def test_long_series_need_nothing_of_size_time_by_time(small):
    x = np.random.default_rng(0).normal(size=(12, 20_000)) + np.arange(12)[:, None] % 2
    tracemalloc.start()
    clf = jetsc.fit(replace(small["sinn"], steps=2, nodes=1, batch=2), x, np.arange(12) % 2)
    answers = clf.predict(x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (answers == np.arange(12) % 2).all()
    assert peak < 200e6


def test_compiled_memory_grows_with_length_and_no_faster(name, small):
    def largest_array(horizon):
        network = jetsc.MODELS.get(name, small[name]).network(Shape(1, horizon, 2))
        x = np.zeros((horizon, 1, 1), np.float32)
        pending, largest = [jax.make_jaxpr(network.apply)(network.blank_variables(), x).jaxpr], 0
        while pending:
            for equation in pending.pop().eqns:
                largest = max(largest, *(out.aval.size for out in equation.outvars), 0)
                pending += jax.extend.core.jaxprs_in_params(equation.params)
        return largest

    assert largest_array(20_000) <= 11 * largest_array(2_000)


def test_bad_arguments_name_their_cause(toy, small, fitted):
    (train, _), model = toy, small["rocket"]
    with pytest.raises(TypeError, match="CausalRocket"):
        jetsc.fit(jetsc.SINN, train.x, train.y)
    with pytest.raises(ValueError, match="series 1 has no samples"):
        jetsc.fit(model, [[1.0], [np.nan]], [0, 1])
    with pytest.raises(ValueError, match="'global' or 'running'"):
        jetsc.fit(model, train.x, train.y, normalise="z")
    with pytest.raises(ValueError, match="are they ids"):
        jetsc.fit(model, np.zeros((2000, 2)), np.arange(2000))
    with pytest.raises(ValueError, match="dropout must be"):
        jetsc.EAConvNet(dropout=1)
    with pytest.raises(ValueError, match="given to fit"):
        fitted("rocket").certify(jetsc.Guarantee(0.1, 0.1), train.x.astype(np.float32), train.y)


@pytest.mark.parametrize("name", jetsc.MODELS)
def test_settings_survive_json(name):
    assert rebuild(describe(jetsc.MODELS[name])) == jetsc.MODELS[name]


@pytest.mark.parametrize("kind", ["global", "running"])
def test_the_scaler_against_a_sample_by_sample_oracle(kind):
    rng = np.random.default_rng(0)
    batch = rng.normal(50, 3, (70, 2, 70))
    batch[rng.random(batch.shape) < 0.3] = np.nan
    scaler = Scaler.fit(batch, np.arange(70), kind)
    expected = np.zeros(batch.shape)
    for case, channel, time in np.ndindex(batch.shape):
        past = batch[case, channel, : time + 1]
        past = past[~np.isnan(past)]
        source = past if kind == "running" else batch[:, channel]
        if len(past) and np.nanstd(source):
            expected[case, channel, time] = (past[-1] - np.nanmean(source)) / np.nanstd(source)
    np.testing.assert_allclose(
        Preprocessor(scaler, TrainingLimits.anything(2)).take(batch, on_host=True)[0],
        expected,
        atol=1e-5,
    )


@pytest.mark.parametrize(
    ("name", "model"),
    [("ItalyPowerDemand", jetsc.SINN(nodes=2)), ("JapaneseVowels", jetsc.CausalRocket())],
)
def test_real_data_from_aeons_wheel(name, model):
    folder = Path(importlib.util.find_spec("aeon").origin).parent / "datasets" / "data"
    train, test = (jetsc.read_series(folder / name / f"{name}_{s}.ts") for s in ("TRAIN", "TEST"))
    clf = jetsc.fit(model, train.x, train.y, normalise="global", rule=jetsc.BestHarmonicMean())
    result = jetsc.evaluate(clf, test.x, test.y)
    assert result.full_error < 0.1
    assert result.harmonic_mean > 0.6


def test_short_series_are_read_whole_beside_a_very_long_one(small):
    x, y = np.random.default_rng(0).normal(size=(40, 22)), np.arange(40) % 2
    x[:, 15:] += 4 * y[:, None]
    clf = jetsc.fit(small["rocket"], [*x[:-1], np.zeros(1000)], y)
    assert (clf.predict(x[:-1]) == y[:-1]).all()


def test_one_outlier_in_training_does_no_harm(name, ragged_toy, small):
    train, test = ragged_toy
    x = train.x.copy()
    x[0, 0, 20] = 9.97e36
    assert np.mean(jetsc.fit(small[name], x, train.y).predict(test.x) == test.y) >= 0.9


def test_fresh_series_are_not_mistaken_for_training_ones():
    rng = np.random.default_rng(0)
    for draw in (
        lambda n: 1e9 + rng.normal(size=(n, 1, 9)),
        lambda n: rng.integers(2, size=(n, 1, 9)),
    ):
        train = draw(200).astype(float)
        check_unseen(draw(200).astype(float), fingerprints(train))
        with pytest.raises(ValueError, match="given to fit"):
            check_unseen(train, fingerprints(train))


def test_numpy_settings_become_plain_ones():
    model = jetsc.SINN(nodes=np.int64(4), dropout=np.float32(0.5), refit=np.True_)
    assert json.dumps(describe(model)) == json.dumps(describe(jetsc.SINN(nodes=4, dropout=0.5)))


def test_a_bad_rule_is_refused_before_training(toy, monkeypatch):
    monkeypatch.setattr(jetsc.SINN, "fit", lambda *_: pytest.fail("it trained"))
    with pytest.raises(ValueError, match="certify"):
        jetsc.fit(jetsc.SINN(), toy[0].x, toy[0].y, rule=jetsc.Guarantee(0.1, 0.1))


def test_a_program_that_enables_float64_still_works(toy, small):
    train, test = toy
    with jax.enable_x64():
        clf = jetsc.fit(jetsc.Ensemble((small["rocket"], small["convnet"])), train.x, train.y)
        update = clf.streams().push({"a": test.x[0, :20]})["a"]
        np.testing.assert_allclose(update.proba, clf.prefix_proba(test.x)[0, 19], atol=1e-4)


@pytest.mark.parametrize("name", ["rocket", "sinn", "ensemble"])
def test_one_series_a_class_still_gives_early_and_right_answers(toy, small, name):
    train, test = toy
    result = jetsc.evaluate(jetsc.fit(small[name], train.x[:3], train.y[:3]), test.x, test.y)
    assert result.accuracy > 0.8
    assert result.earliness < 0.65


def test_sinn_trusts_a_short_series_that_has_ended(small):
    rng = np.random.default_rng(0)
    x = [rng.normal(1, 0.1, 400), rng.normal(-1, 0.1, 10)]
    clf = jetsc.fit(small["sinn"], x, ["long", "short"])
    proba = clf.prefix_proba([rng.normal(-1, 0.1, 10)])[0, :, 1]
    assert proba[0] < proba[-1]
    assert proba[-1] > 0.95


def test_decide_stops_scoring_series_that_have_been_decided(name, fitted, ragged_toy, monkeypatch):
    clf, x = fitted(name, ragged=True), np.resize(ragged_toy[1].x, (70, 2, 40))
    x[-1] = np.nan
    monkeypatch.setattr("jetsc.training.scoring._WORTH_COMPILING", 0)
    monkeypatch.setattr("jetsc.training.scoring._RESTARTS", (0.4, 1))
    scored, take = [], Preprocessor.take

    def counting_take(self, x, **options):
        scored.append(x.size)
        return take(self, x, **options)

    monkeypatch.setattr(Preprocessor, "take", counting_take)
    for rule in (jetsc.Alarm("wave", 0.1), jetsc.Threshold(0.9), jetsc.FixedTime(3)):
        policy = clf.policy_for(rule)
        whole = [decide_chunk(policy, chunk, clf.horizon) for chunk in clf.score_chunks(x)]
        answer, time, confidence, forced, _ = map(np.concatenate, zip(*whole, strict=True))
        scored.clear()
        found = clf.decide(x, rule)
        np.testing.assert_array_equal(found.label, clf.classes[answer])
        np.testing.assert_array_equal([found.time, found.forced], [time, forced])
        np.testing.assert_allclose(found.confidence, confidence, atol=1e-4)
    assert sum(scored) < x.size / 2
