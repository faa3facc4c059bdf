"""Models and rules from outside: the manual's page, and each way to get one wrong."""

import re
import subprocess
import sys
import types
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import SmallLSTM

import jetsc
from jetsc.plots import plot_model
from jetsc.testing import check_model, check_rule

PAGE = Path(__file__).parents[1] / "docs" / "extending.md"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    module = sys.modules["my_models"] = types.ModuleType("my_models")
    module.folder = tmp_path_factory.mktemp("page")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(module.folder)
        for code in re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL):
            exec(code, vars(module))
    return module


def test_the_manuals_gru_learns_and_its_rule_is_scored_in_a_sweep(page):
    assert page.result.full_error < 0.2
    assert page.live.policy == page.SameAnswer(times=5)
    wanted = jetsc.evaluate(page.clf, page.test.x, page.test.y, page.Patient())
    assert page.sweep.table().patient_earliness.item() == pytest.approx(wanted.earliness, abs=0.02)
    assert plot_model(page.clf, page.test.x).axes


def test_the_manuals_probabilities_go_in_and_come_out(page):
    assert page.scored.accuracy > 0.7
    assert page.same.accuracy == page.result.accuracy
    assert page.same.earliness == page.result.earliness
    assert page.at_ten.decision_times.min() >= page.times[0]
    again = jetsc.evaluate_scores(jetsc.Balanced(), page.held, page.tested)
    np.testing.assert_array_equal(again.decision_times, page.same.decision_times)


def test_a_rule_with_memory_stops_where_a_plain_loop_does(page, fitted, ragged_toy):
    clf, x = fitted("sinn", ragged=True), ragged_toy[1].x
    decisions = clf.decide(x, page.SameAnswer(3, 0.5))
    for series, proba, time in zip(x, clf.prefix_proba(x), decisions.time, strict=True):
        heard = np.flatnonzero(~np.isnan(series).all(axis=0))
        answers = [
            row.argmax() if row.max() >= 0.5 else -t - 1 for t, row in enumerate(proba[heard])
        ]
        third = next(n for n in range(2, len(heard)) if len(set(answers[n - 2 : n + 1])) == 1)
        assert time == heard[third] + 1


def test_a_rules_memory_survives_a_restart(page, fitted, toy, tmp_path):
    clf, x = fitted("sinn").with_rule(page.SameAnswer(12)), toy[1].x
    live = clf.streams()
    live.push_array(range(len(x)), x[:, :15])
    live.save(tmp_path / "state")
    updates = clf.streams().restore(tmp_path / "state").push_array(range(len(x)), x[:, 15:])
    np.testing.assert_array_equal(updates.time, clf.decide(x).time)


def test_expected_is_of_the_rule_that_was_asked_about(page):
    for rule in (page.SameAnswer(2), page.SameAnswer(25)):
        found = jetsc.evaluate(page.clf, page.test.x, page.test.y, rule)
        assert found.expected.earliness == pytest.approx(found.earliness, abs=0.1)


def test_loading_imports_nothing_and_names_the_class_that_it_needs(page):
    (page.folder / "my_models.py").write_text("raise SystemExit('imported')")
    command = [sys.executable, "-c", "import jetsc; jetsc.load('gru-model')"]
    done = subprocess.run(command, cwd=page.folder, capture_output=True, text=True)
    assert "needs the class GRU, which was in the module my_models" in done.stderr
    assert "damaged" not in done.stderr


@dataclass(frozen=True)
class Threshold(jetsc.Policy):
    """It has a built-in rule's name, and any setting."""

    level: Any = 0.9

    def step(self, memory, proba, time):
        return memory, proba.argmax(), time > 4


class Undeclared(Threshold):
    def __init__(self):
        super().__init__()
        object.__setattr__(self, "patience", 3)


@dataclass(frozen=True)
class Doubling(Threshold):
    def __post_init__(self):
        object.__setattr__(self, "level", 2 * self.level)


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        (Threshold(np.tanh), "not a number"),
        (Undeclared(), "'patience' is not one of"),
        (Doubling(), "changes them"),
    ],
)
def test_what_would_not_come_back_the_same_is_not_saved(rule, cause, fitted, tmp_path):
    with pytest.raises(ValueError, match=f"cannot save.*{cause}"):
        fitted("sinn").with_rule(rule).save(tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_an_outside_class_does_not_take_a_built_in_ones_place(fitted, tmp_path):
    table = {"levels": np.array([0.5, np.inf]), 3: ("a", None)}
    for number, rule in enumerate([jetsc.Threshold(0.5), Threshold(table)]):
        fitted("sinn").with_rule(rule).save(tmp_path / str(number))
    assert jetsc.load(tmp_path / "0").policy.rule == jetsc.Threshold(0.5)
    np.testing.assert_equal(jetsc.load(tmp_path / "1").policy.level, table)


class Faulty(jetsc.Network):
    fault: str

    @nn.compact
    def __call__(self, x):
        features = {
            "whole series": x - x.mean(axis=0, keepdims=True),
            "next sample": jnp.roll(x, -1, axis=0),
            "batch": x - x.mean(axis=1, keepdims=True),
            "step": x.cumsum(axis=0) / 10,
        }
        return nn.Dense(self.shape.classes)(features[self.fault])

    @nn.nowrap
    def start(self, cases):
        return ()

    def step(self, state, sample, time):
        return state, self(sample[None])[0]


@dataclass(frozen=True, kw_only=True)
class FaultyModel(jetsc.GradientModel):
    fault: str

    def network(self, shape):
        return Faulty(shape, self.fault)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("whole series", "reads the future"), ("next sample", "reads the future"), ("batch", "batch")],
)
def test_fit_catches_a_network_that_reads_more_than_the_prefix(fault, cause, toy):
    with pytest.raises(ValueError, match=cause):
        jetsc.fit(FaultyModel(fault=fault, steps=2), toy[0].x, toy[0].y)


def test_the_suite_catches_a_step_that_disagrees():
    with pytest.raises(AssertionError, match="step differs"):
        check_model(FaultyModel(fault="step", steps=2))


def test_the_suite_catches_a_replay_that_disagrees():
    @dataclass(frozen=True)
    class Boastful(Threshold):
        def replay(self, held):
            return held.codes, np.ones(held.cases, int)

    with pytest.raises(AssertionError, match="replay differs"):
        check_rule(Boastful())


def test_memory_that_would_be_rounded_is_refused(fitted, toy):
    class Summing(jetsc.Policy):
        def start(self, classes):
            return 0

        def step(self, memory, proba, time):
            return memory + proba.max(), proba.argmax(), memory > 3

    with pytest.raises(ValueError, match="turns int32 into float32"):
        fitted("sinn").decide(toy[1].x, Summing())


@pytest.mark.parametrize("rule", [jetsc.ECDIRE(), jetsc.MinCost(0.9)], ids=str)
def test_built_in_rules_pass_the_suite(rule):
    check_rule(rule)


def test_an_outside_model_can_join_an_ensemble(small):
    check_model(jetsc.Ensemble((SmallLSTM(steps=4), small["rocket"])))
