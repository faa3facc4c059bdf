"""Splits, the truncation prior, optimiser masks, early stopping, shared programs and tuning."""

from dataclasses import replace
from types import SimpleNamespace

import flax.linen as nn
import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

import jetsc
from jetsc.compilation import compile_clock
from jetsc.datasets.catalogue import ARCHIVE
from jetsc.models.convnet.model import GRID
from jetsc.series import HeldOut, as_batch, splits
from jetsc.training import (
    Examples,
    Lanes,
    Shape,
    Task,
    Trained,
    augment,
    descent,
    padding,
    prepare,
    step,
)
from jetsc.training.network import prefix_logits
from jetsc.training.optimisers import optimiser_masks
from jetsc.training.scoring import chunk_size, logit_chunks, prefix_auc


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
    expected = np.asarray(step.window_probabilities(6, 4, 8.0, np.array([18])))[:, 0]
    observed = np.bincount((drawn - 1) // 4, minlength=6) / len(drawn)
    np.testing.assert_allclose(expected, observed, atol=0.01)


def test_without_a_prior_only_the_full_length_counts():
    mean = jetsc.EAConvNet(rho=None).hyperparameters().rho * 24
    probabilities = step.window_probabilities(6, 4, mean, np.array([18]))
    np.testing.assert_allclose(probabilities[:, 0], [0, 0, 0, 0, 1, 0], atol=1e-6)


def test_jitter_reads_nothing_past_a_series_end():
    x = np.arange(20, dtype=np.float32)[:, None, None].repeat(8, axis=1)
    x[12:] = np.nan
    draws = np.random.default_rng(0).random((augment.DRAWS, 8), np.float32)
    jitter = jax.jit(lambda strength: augment.jitter(x, np.full(8, 12), draws, strength))
    assert np.isfinite(jitter(3.0)).all()
    assert not np.allclose(jitter(3.0)[:12], x[:12])
    np.testing.assert_allclose(jitter(0.0)[:12], x[:12])


def masked_names(network):
    """The names of the parameters that weight decay applies to, and those that Muon does."""
    return [
        {name for name, chosen in flatten_dict(mask, sep="/").items() if chosen}
        for mask in optimiser_masks(network)
    ]


def test_built_in_models_decay_their_linear_maps_and_give_muon_their_kernels(small):
    shape = Shape(1, 30, 3)
    kernels = {f"trunk/kernel_{layer}_{branch}" for layer, branch in np.ndindex(3, 3)}
    assert masked_names(jetsc.EAConvNet().network(shape)) == [kernels | {"head/weights"}, kernels]
    assert masked_names(jetsc.EAConvNet(head="sinn").network(shape)) == [kernels, kernels]
    assert masked_names(jetsc.SINN().network(shape)) == [set(), set()]
    kernels = {f"cell/{source}{gate}/kernel" for source in "ih" for gate in "ifgo"}
    assert masked_names(small["outside"].network(shape)) == [kernels | {"Dense_0/kernel"}] * 2


def test_an_outside_networks_masks_follow_rank_and_not_names():
    class OddlyNamed(jetsc.Network):
        @nn.compact
        def __call__(self, x):
            projection = self.param("projection", nn.initializers.zeros, (1, 3))
            return x @ projection + self.param("kernel_width", nn.initializers.zeros, ())

    assert masked_names(OddlyNamed(Shape(1, 5, 3))) == [{"projection"}] * 2


def searched(model, prepared, data=None, seeds=(0,)):
    """Runs that have finished their search on the first split."""
    data, split = data or prepared.data, splits.validation_split(prepared.data.codes, 0)
    runs = [descent.Run(model, prepared.shape, data, split, seed) for seed in seeds]
    descent.search(Lanes(jax.devices()), runs)
    return runs


def test_every_part_of_a_sinn_trains(prepared, small):
    (before,) = searched(replace(small["sinn"], learning_rate=1e-30), prepared)
    (after,) = searched(small["sinn"], prepared)
    moved = jax.tree.map(
        lambda a, b: np.abs(a - b).max() > 1e-3, before.best.variables, after.best.variables
    )
    assert jax.tree.leaves(moved) == [True] * 4


@pytest.mark.parametrize("rho", [1.0, None])
def test_early_stopping_is_that_of_a_plain_loop(prepared, small, rho):
    data, shape, *_ = prepared
    model = replace(small["sinn"], refit=False, steps=360, rho=rho, learning_rate=0.3)
    (run,) = searched(model, prepared)

    plain, scores, history = descent.Run(model, shape, data, run.split, 0), [], []
    for rates in np.split(model.search_rates(), 18):
        (plain.state,) = Lanes(jax.devices()).train([plain.replica(rates)])
        history.append(plain.scored(plain.state.weights.average))
        held = history[-1].held_out
        whole = np.mean(held.scores[:, -1].argmax(axis=-1) == held.codes)
        scores.append(prefix_auc(held) if rho else whole)
        if len(scores) - 1 - np.argmax(scores) == 12:
            break
    assert run.steps == 20 * len(scores) < 360
    assert run.best_score == max(scores)
    latest_best = history[np.flatnonzero(scores == np.max(scores))[-1]]
    jax.tree.map(np.testing.assert_array_equal, run.best.variables, latest_best.variables)


@pytest.mark.parametrize("cases", [45, 400])
def test_a_fit_trains_its_whole_workload_though_validation_sees_no_progress(
    cases, small, monkeypatch
):
    """Stopping on the plateau at the start would leave a network at chance."""
    x, codes = np.random.default_rng(0).normal(size=(cases, 1, 40)), np.arange(cases) % 3
    data, shape, *_ = prepare(x, codes, "global")
    model, stages, train = replace(small["sinn"], learning_rate=1e-30), [], Lanes.train

    def noting(lanes, replicas, progress):
        stages.append([(replica.program, len(replica.rates)) for replica in replicas])
        return train(lanes, replicas, progress)

    monkeypatch.setattr(Lanes, "train", noting)
    model.fit(Task(shape, data, jax.devices(), lambda _: None), [0])
    assert stages == model.workload(shape, cases)
    steps = sum(steps for stage in stages for _, steps in stage)
    assert steps == {45: 3.25, 400: 1.25}[cases] * model.steps


def test_held_out_labels_change_no_weight(prepared, small):
    wrong = prepared.data.codes.copy()
    held = splits.validation_split(wrong, 0).held_out
    wrong[held] = (wrong[held] + 1) % 3
    model = replace(small["sinn"], steps=6)
    (honest,) = searched(model, prepared)
    (misled,) = searched(model, prepared, prepared.data._replace(codes=wrong))
    assert honest.best_score > misled.best_score
    jax.tree.map(np.testing.assert_array_equal, honest.state.weights, misled.state.weights)


@pytest.mark.parametrize("name", ["convnet", "sinn"])
def test_padding_changes_no_loss_gradient_or_logit(name, small):
    rng, shape, model = np.random.default_rng(0), Shape(1, 21, 3), small[name]
    network, program = model.network(shape), replace(model.program(shape), augments=True)
    assert program.network.shape == Shape(1, 32, 16)
    x, rows = rng.normal(size=(4, 1, 21)).astype(np.float32), np.arange(4, dtype=np.int32)
    data = Examples(x, np.int32([21, 21, 13, 1]), rows % 3, rows)
    variables = jax.tree.map(
        lambda blank: rng.normal(0, 0.1, blank.shape).astype(np.float32), network.blank_variables()
    )
    padded = padding.pad_variables(network, variables)
    settings = replace(model, label_smoothing=0.2, dropout=0.3, rho=0.5).hyperparameters()

    def gradient(program, variables, data):
        def loss(params):
            both = variables | {"params": params}
            return step.loss(program, both, data, settings, jax.random.key(0))

        return jax.device_get(jax.jit(jax.value_and_grad(loss))(variables["params"]))

    wanted, plain = gradient(replace(program, network=network), padded | variables, data)
    loss, found = gradient(program, padded, data._replace(x=padding.pad_to(x, (4, 1, 32))))
    assert loss == pytest.approx(wanted, rel=1e-5)
    for in_padded, in_plain in zip(jax.tree.leaves(found), jax.tree.leaves(plain), strict=True):
        tolerance = 1e-4 * np.abs(in_plain).max()  # The padding's own gradient must be zero.
        np.testing.assert_allclose(
            in_padded, padding.pad_to(in_plain, in_padded.shape), atol=tolerance
        )
    ((_, logits),) = logit_chunks(network, variables, x)
    exact = jax.jit(prefix_logits, static_argnums=0)(network, variables, x)
    np.testing.assert_allclose(logits, exact, atol=1e-4)


def test_what_is_compiled_ahead_serves_sets_of_other_sizes(toy):
    model, (train, _) = jetsc.SINN(steps=12, batch=16), toy
    model.compile_ahead(Shape(1, 60, 2), 300, 1, jax.devices())
    data, shape, *_ = prepare(as_batch(train.x), train.y, "global")
    assert len(model.candidates(shape, data.codes)) == 3
    done = []
    with compile_clock() as clock, jax.default_device(jax.devices()[0]):
        (fit,) = model.fit(Task(shape, data, jax.devices(), done.append), [0])
    assert clock.programs == 0
    assert sum(done) == pytest.approx(1)
    assert fit.variables["params"]["centres"].shape == (40, 1, 3 * fit.model.nodes)


def test_the_whole_archive_needs_at_most_100_programs():
    programs = set()
    for entry in ARCHIVE.values():
        for model in (jetsc.EAConvNet(), jetsc.SINN()):
            programs |= model.programs(Shape(1, entry.length, entry.classes), entry.train)
    assert 50 < len(programs) <= 100


def test_an_accelerator_scores_larger_chunks_by_its_memory():
    def card(gigabytes):
        stats = {"bytes_limit": gigabytes * 2**30}
        return SimpleNamespace(platform="gpu", memory_stats=lambda: stats)

    network = jetsc.EAConvNet().network(Shape(1, 2709, 2))
    cpu, small, large = (chunk_size(network, d) for d in (jax.devices("cpu")[0], card(8), card(64)))
    assert cpu == 1 < small
    assert large == pytest.approx(8 * small, abs=8)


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
