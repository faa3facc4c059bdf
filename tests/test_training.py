"""Splits, the truncation prior, early stopping, replicas, closed-form heads and tuning."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

import jetsc
from jetsc.compilation import compile_clock
from jetsc.models.convnet.model import GRID
from jetsc.models.rocket import fitting as rocket
from jetsc.models.rocket import ridge
from jetsc.series import HeldOut, as_batch, splits
from jetsc.training import Leg, Replicas, Task, Trained, augment, descent, prepare, step
from jetsc.training.scoring import held_out_logits


@pytest.fixture
def prepared(ragged_toy):
    train, _ = ragged_toy
    return prepare(as_batch(train.x), train.y, "global")


@pytest.mark.parametrize("seed", range(10))
def test_folds_are_disjoint_and_every_class_always_trains(seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, 12, size=6)
    codes = rng.permutation(np.repeat(np.arange(6), counts))
    folds = splits.folds(codes, seed)
    for train, held_out in folds:
        assert sorted([*train, *held_out]) == list(range(len(codes)))
        assert set(codes[train]) == set(range(6))
    held = sorted(np.concatenate([fold.held_out for fold in folds]))
    assert held == list(np.flatnonzero(counts[codes] > 1))


def test_the_expected_loss_weighs_windows_as_geometric_draws_fall():
    uniform = np.random.default_rng(0).random(50_000, np.float32)
    drawn = np.asarray(step.draw_truncation(uniform, 8.0, np.full(len(uniform), 18)))
    assert np.mean(drawn == 3) == pytest.approx((7 / 8) ** 2 / 8, abs=0.005)
    shares = np.asarray(step.window_shares(6, 4, 8.0, np.array([18])))[:, 0]
    observed = np.bincount((drawn - 1) // 4, minlength=6) / len(drawn)
    np.testing.assert_allclose(shares, observed, atol=0.01)


def test_without_a_prior_only_the_full_length_counts():
    mean = jetsc.EAConvNet(rho=None).knobs().rho * 24
    shares = step.window_shares(6, 4, mean, np.array([18]))
    np.testing.assert_allclose(shares[:, 0], [0, 0, 0, 0, 1, 0], atol=1e-6)


def test_jitter_reads_nothing_past_a_series_end():
    x = np.arange(20, dtype=np.float32)[:, None, None].repeat(8, axis=1)
    x[12:] = np.nan
    draws = np.random.default_rng(0).random((augment.DRAWS, 8), np.float32)
    jitter = jax.jit(lambda strength: augment.jitter(x, np.full(8, 12), draws, strength))
    assert np.isfinite(jitter(3.0)).all()
    assert not np.allclose(jitter(3.0)[:12], x[:12])
    np.testing.assert_allclose(jitter(0.0)[:12], x[:12])


def test_every_part_of_a_sinn_trains(prepared, small):
    data, shape, *_ = prepared
    run = descent.Run(small["sinn"], shape, data, splits.validation_split(data.codes, 0), 0)
    before = run.state.variables
    descent.search(Replicas(run.program, data, 1, jax.devices()), [run], lambda _: None)
    moved = jax.tree.map(lambda a, b: bool((a != b).any()), before, run.state.variables)
    assert jax.tree.leaves(moved) == [True] * 4


def test_early_stopping_keeps_the_best_weights(prepared, small, monkeypatch):
    data, shape, *_ = prepared
    scores = iter([0.5, 0.9] + [0.6] * 20)
    monkeypatch.setattr(descent, "prefix_auc", lambda held: next(scores))
    model = replace(small["sinn"], refit=False, steps=180)
    run = descent.Run(model, shape, data, splits.validation_split(data.codes, 0), 0)
    replicas, history = Replicas(run.program, data, 1, jax.devices()), []
    while not run.stopped:
        descent.search(replicas, [run], lambda _: None)
        history.append(run.state.variables)
    assert run.steps < 100
    assert run.result.variables is history[1]


def test_held_out_scores_owe_nothing_to_held_out_labels(prepared, small):
    data, shape, *_ = prepared
    split = splits.validation_split(data.codes, 0)
    wrong = data.codes.copy()
    wrong[split.held_out] = (wrong[split.held_out] + 1) % 3
    scores = []
    for examples in (data, data._replace(codes=wrong)):
        run = descent.Run(small["sinn"], shape, examples, split, 0)
        descent.search(Replicas(run.program, examples, 1, jax.devices()), [run], lambda _: None)
        scores.append(run.result.held_out.scores)
    np.testing.assert_array_equal(*scores)


def test_vectorised_replicas_equal_lone_ones(prepared, small):
    data, shape, *_ = prepared
    split = splits.validation_split(data.codes, 0)
    runs = [
        descent.Run(replace(small["sinn"], rho=0.3 * n), shape, data, split, n) for n in (1, 2, 3)
    ]
    plans = [
        run.plan(Leg(split.train, lambda steps: 0.01 / (1 + steps), range(2 + n)))
        for n, run in enumerate(runs)
    ]
    alone, together = (
        Replicas(runs[0].program, data, 3, jax.devices(), width).advance(
            [run.state for run in runs], plans
        )
        for width in (1, 2)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), alone, together)


FOUR_DEVICES = """
import jax, numpy as np, jetsc
from conftest import SMALL, make_toy
assert jax.local_device_count() == 4
x, y = make_toy(30, 0).x, make_toy(30, 0).y
for name in ("sinn", "rocket"):
    sharded = jetsc.fit_seeds(SMALL[name], x, y, range(5))
    for seed in (2, 4):
        alone = jetsc.fit(SMALL[name], x, y, seed=seed, devices=jax.devices()[:1])
        np.testing.assert_allclose(sharded[seed].prefix_proba(x), alone.prefix_proba(x), atol=1e-4)
    assert not np.allclose(sharded[0].prefix_proba(x), sharded[1].prefix_proba(x), atol=1e-4)
"""


def test_five_seeds_on_four_devices_equal_one_device():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", FOUR_DEVICES]
    done = subprocess.run(command, env=environment, cwd=Path(__file__).parent, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def test_nothing_recompiles_for_a_prefix_a_short_batch_or_a_new_fit(
    name, fitted, small, ragged_toy
):
    train, test = ragged_toy
    clf = fitted(name, ragged=True)
    with compile_clock() as cold:
        jax.jit(lambda x: x + 1)(np.zeros(3))
        jetsc.fit(small[name], train.x, train.y).decide(test.x)
    changes = {"rho": 0.3, "weight_decay": 1e-4} if hasattr(small[name], "rho") else {}
    with compile_clock() as warm:
        for cases, seen in [(1, 3), (7, 19), (30, 40)]:
            clf.decide(np.tile(test.x, (3, 1, 1))[: 3 * cases, :, :seen])
        jetsc.fit(replace(clf.model, **changes), train.x[:-4], train.y[:-4], seed=1)
    assert cold.programs > 0
    assert warm.programs == 0


@pytest.mark.parametrize("sizes", [[1] * 12, [3, 1, 3, 5]])
def test_ridge_leaves_a_group_out_exactly(sizes):
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    features, targets = rng.normal(size=(12, 20)) / 4, np.eye(3)[np.arange(12) % 3]
    fit = ridge.solve_ridge(features @ features.T, targets, groups, 0.3)
    for case in range(12):
        others = groups != groups[case]
        design = np.c_[features, np.full(12, np.sqrt(10))]
        normal = design[others].T @ design[others] + 0.3 * np.eye(21)
        weights = np.linalg.solve(normal, design[others].T @ targets[others])
        plain = design[case] @ weights
        shift = plain.sum() * (targets.mean(axis=0) - targets[others].mean(axis=0))
        np.testing.assert_allclose(fit.left_out[case], plain + shift, atol=1e-3)


@pytest.mark.parametrize("kind", ["noise", "constant"])
def test_rocket_is_not_fooled_by_series_that_say_nothing(kind, small):
    x = np.random.default_rng(0).normal(size=(60, 40)) * (kind == "noise")
    x[:, -1] = np.random.default_rng(1).normal(size=60)  # Or they would all be copies.
    held = jetsc.fit(small["rocket"], x, np.arange(60) % 2).held_out
    assert np.mean(held.scores.argmax(axis=-1) == held.codes[:, None]) < 0.62
    assert held.scores.max(axis=-1).mean() < 0.62


def test_rocket_solves_a_large_set_in_parts(prepared, small, monkeypatch):
    data, shape, *_ = prepared
    data = data.take(np.arange(300) % len(data.x))
    monkeypatch.setattr(rocket, "_MOST_CHUNKS_SOLVED_TOGETHER", 2)
    fit = small["rocket"].fit_seed(Task(shape, data, jax.devices(), lambda _: None), 0)
    scored = held_out_logits(
        fit.model.network(shape), fit.variables, data, fit.rows, fit.held_out.times
    )
    assert (fit.held_out.codes == data.codes[fit.rows]).all()
    for held in (fit.held_out, scored):
        assert np.mean(held.scores[:, -1].argmax(axis=-1) == held.codes) > 0.9


def test_an_ensemble_weighs_up_the_member_that_knows():
    rng = np.random.default_rng(0)
    codes, times = np.arange(90) % 3, np.array([1, 5, 10])

    def member(signal, rows):
        scores = 2 * rng.normal(size=(len(rows), 3, 3)) + signal * np.eye(3)[codes[rows], None]
        held = HeldOut(times, scores, codes[rows], np.full(len(rows), 10), rows, 0 * rows)
        return Trained(jetsc.SINN(), {"params": {}}, held, rows)

    fit = jetsc.Ensemble().combine([member(0, np.arange(20, 90)), member(4, rng.permutation(80))])
    useless, useful = fit.variables["params"]["weights"]
    assert useful > 3 * useless
    assert (fit.rows == np.arange(20, 80)).all()


def test_tuning_drops_poor_candidates_and_shares_one_compilation(
    ragged_toy, fitted, small, monkeypatch
):
    train, _ = ragged_toy
    model = replace(small["convnet"], steps=12)
    jetsc.fit(model, train.x, train.y)
    monkeypatch.setitem(GRID, "pool", (model.pool,))
    with compile_clock() as clock:
        best, table = jetsc.tune(model, train.x, train.y, budget=4)
    assert clock.programs == 0
    assert [row["trained"] for row in table] == [1, 2 / 3, 1 / 3, 1 / 3]
    assert all(getattr(best, name) == table[0][name] for name in GRID)
