"""The scikit-learn and aeon adapters, against those libraries' checks and against jetsc."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from aeon.testing.estimator_checking import check_estimator as check_aeon_estimator
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator

import jetsc
from jetsc.integrations.aeon import AeonEarlyClassifier
from jetsc.integrations.sklearn import EarlyClassifier, early_scores, harmonic_mean_scorer
from jetsc.series.arrays import as_batch, series_lengths, time_last


def unpadded(x):
    return [series[:, :length] for series, length in zip(x, series_lengths(x), strict=True)]


def test_passes_scikit_learns_checks(small):
    results = check_estimator(EarlyClassifier(small["rocket"]), on_fail=None, on_skip=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    passed = {r["check_name"] for r in results if r["status"] == "passed"}
    assert not failed
    # A wrong input tag silently leaves a single check.
    assert len(passed) > 40
    assert {"check_classifiers_train", "check_estimators_pickle"} <= passed


def test_passes_aeons_checks():
    results = check_aeon_estimator(AeonEarlyClassifier)
    assert {name: result for name, result in results.items() if result != "PASSED"} == {}
    assert sum("check_early_classifier_output" in name for name in results) >= 4
    assert any("check_non_state_changing_method" in name for name in results)


def test_scikit_learn_estimator_equals_the_library(ragged_toy, small, fitted):
    (train, test), clf = ragged_toy, fitted("rocket", ragged=True)
    for form in (np.asarray, unpadded):
        estimator = EarlyClassifier(small["rocket"]).fit(form(train.x), train.y)
        estimator = pickle.loads(pickle.dumps(estimator))
        proba = estimator.predict_proba(form(test.x))
        np.testing.assert_allclose(proba, clf.predict_proba(test.x), atol=1e-6)
        np.testing.assert_array_equal(estimator.predict(form(test.x)), clf.predict(test.x))
        np.testing.assert_array_equal(estimator.decide(form(test.x)).time, clf.decide(test.x).time)


def test_prefixes_are_a_list_of_arrays_and_a_narrower_table_is_refused(toy, small):
    train, test = toy
    estimator = EarlyClassifier(small["rocket"]).fit(train.x, train.y)
    expected = estimator.classifier_.prefix_proba(test.x)[:, 11]
    np.testing.assert_allclose(estimator.predict_proba(list(test.x[:, :12])), expected, atol=1e-5)
    with pytest.raises(ValueError, match="12 features"):
        estimator.predict(test.x[:, :12])
    estimator.fit(list(train.x), train.y)
    assert not hasattr(estimator, "n_features_in_")


def test_a_search_over_a_pipeline_finds_the_better_stopping_time(toy, small):
    train, test = toy
    estimator = EarlyClassifier(small["rocket"], jetsc.FixedTime())
    pipeline = make_pipeline(FunctionTransformer(np.negative), estimator)
    grid = {"earlyclassifier__rule__samples": [2, 12, 38]}
    search = GridSearchCV(pipeline, grid, scoring=harmonic_mean_scorer, cv=2, error_score="raise")
    search.fit(train.x, train.y)
    assert search.best_estimator_[-1].rule == jetsc.FixedTime(12)
    result = jetsc.evaluate(search.best_estimator_[-1].classifier_, -test.x, test.y)
    assert search.score(test.x, test.y) == result.harmonic_mean > 0.7
    assert np.mean(search.predict(test.x) == test.y) > 0.9


def test_cross_validation_gives_the_librarys_measures(toy, small):
    train, _ = toy
    estimator, folds = EarlyClassifier(small["rocket"]), StratifiedKFold(2)
    fitted_on, scored_on = next(folds.split(train.x, train.y))
    clf = jetsc.fit(small["rocket"], train.x[fitted_on], train.y[fitted_on])
    result = jetsc.evaluate(clf, train.x[scored_on], train.y[scored_on])
    plain = cross_val_score(estimator, train.x, train.y, cv=folds)
    early = cross_validate(estimator, train.x, train.y, cv=folds, scoring=early_scores)
    assert plain[0] == pytest.approx(1 - result.full_error)
    assert early["test_accuracy"][0] == result.accuracy
    assert early["test_earliness"][0] == result.earliness


def test_settings_of_the_model_and_rule_are_parameters(toy):
    estimator = EarlyClassifier().set_params(model__nodes=3, model="sinn", normalise="running")
    assert clone(estimator).get_params()["model"] == jetsc.SINN(nodes=3)
    assert estimator.normalise == "running"
    with pytest.raises(ValueError, match="SINN has no setting 'depth'"):
        estimator.set_params(model__depth=3)
    with pytest.raises(ValueError, match="no model is named 'lstm'"):
        EarlyClassifier("lstm").fit(toy[0].x, toy[0].y)


def test_aeons_update_loop_reaches_the_librarys_decisions(toy, small, fitted):
    (train, test), rule = toy, jetsc.Threshold(0.9)
    estimator = AeonEarlyClassifier(small["rocket"], rule).fit(train.x, train.y)
    labels, times = np.empty_like(test.y), np.zeros(len(test.y), int)
    x, waiting = test.x[:, None], np.arange(len(test.y))
    for seen in range(2, x.shape[-1] + 1):
        answers, decided = estimator.update_predict(x[:, :, :seen])
        labels[waiting[decided]], times[waiting[decided]] = answers[decided], seen
        x, waiting, _ = estimator.split_indices_and_filter(x, waiting, decided)
        if not len(waiting):
            break

    expected = fitted("rocket").decide(test.x, rule)
    np.testing.assert_array_equal(labels, expected.label)
    np.testing.assert_array_equal(times, np.maximum(expected.time, 2))
    np.testing.assert_array_equal(estimator.decide(test.x).time, expected.time)
    proba, _ = estimator.predict_proba(test.x)
    np.testing.assert_allclose(proba.max(axis=1), expected.confidence, atol=1e-6)
    result = jetsc.evaluate(fitted("rocket"), test.x, test.y, rule)
    scores = result.harmonic_mean, result.accuracy, result.earliness
    assert estimator.score(test.x, test.y) == scores


def test_aeon_flags_a_forced_decision_only_at_the_trained_length(ragged_toy, small):
    train, test = ragged_toy
    estimator = AeonEarlyClassifier(small["rocket"], jetsc.FixedTime(fraction=1.0))
    estimator.fit(unpadded(train.x), train.y)
    whole = test.x[0].copy()
    whole[:, -1] = np.nan
    labels, decided = estimator.predict([whole[:, :30], whole])
    assert decided.tolist() == [False, True]
    assert labels.tolist() == [test.y[0]] * 2


@pytest.mark.parametrize("estimator", [EarlyClassifier, AeonEarlyClassifier])
@pytest.mark.parametrize("ragged", [False, True])
def test_time_last_lets_in_more_channels_than_samples(estimator, ragged, fitted, monkeypatch):
    def check_only(model, x, y, **options):
        assert as_batch(x).shape == (6, 5, 4)
        return fitted("rocket")

    monkeypatch.setattr("jetsc.integrations.settings.fit", check_only)
    x, y = np.random.default_rng(0).normal(size=(6, 5, 4)), np.arange(6) % 2
    x = [x[0, :, :3], *x[1:]] if ragged else x
    with pytest.raises(ValueError, match="time_last"):
        estimator().fit(x, y)
    estimator().fit(time_last(x), y)


def test_the_core_imports_without_the_extras():
    script = """
import importlib, pkgutil, sys
class NoExtras:
    def find_spec(self, name, path, target=None):
        if name in ("sklearn", "aeon", "ray", "torch"):
            raise ModuleNotFoundError(name, name=name)
sys.meta_path.insert(0, NoExtras())
import jetsc
for name in jetsc.__all__:
    getattr(jetsc, name)
for module in pkgutil.walk_packages(jetsc.__path__, "jetsc."):
    if not module.name.startswith("jetsc.integrations.") and "__main__" not in module.name:
        importlib.import_module(module.name)
assert "jetsc.plots.model" in sys.modules and "matplotlib.pyplot" not in sys.modules
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
