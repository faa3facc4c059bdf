"""CausalRocket's fast paths, each against a plain float64 form."""

import re
from dataclasses import replace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jetsc
from jetsc.compilation import compile_clock
from jetsc.models.rocket import features, fitting, parts, ridge
from jetsc.models.rocket.kernels import TAPS, draw_bank
from jetsc.series import validation_split
from jetsc.testing import check_classifier
from jetsc.training import Examples, Shape, Task
from jetsc.training.scoring import held_out_logits


def noise(cases, channels, length):
    x = np.random.default_rng(0).standard_normal((cases, channels, length), np.float32)
    return Examples(x, np.full(cases, length), np.arange(cases) % 2, np.arange(cases))


def plain_outputs(bank, series):
    """(time, groups, kernels) for one series (channels, time)."""
    outputs = np.zeros((series.shape[1], *bank.biases.shape[::2]))
    for group, lags in enumerate(bank.lags):
        inputs = series if bank.channels is None else series[bank.channels[group]]
        inputs = np.diff(inputs, prepend=inputs[:, :1]) if bank.differenced[group] else inputs
        for lag, weights in zip(lags, np.split(bank.kernels[group], TAPS), strict=True):
            outputs[lag:, group] += inputs[:, : inputs.shape[1] - lag].T.astype(float) @ weights
    return outputs


@pytest.mark.parametrize(("gated", "channels"), [(True, 2), (True, 100), (False, 2)])
def test_totals_are_sums_of_ramps_and_gates(gated, channels):
    data, lengths = noise(3, channels, 30), np.array([30, 17, 1], np.int32)
    bank = draw_bank(4, data, np.random.default_rng(0), gated=gated)
    blank = features.Totals.blank(3, bank.biases.size, gated * bank.biases.size // 2)
    segment = data.x.swapaxes(1, 2), lengths, (np.int32(0), np.int32(30), np.float32(0.5))
    totals = jax.jit(features.advance)(bank, blank, *segment)
    for case, length in enumerate(lengths):
        outputs = plain_outputs(bank, data.x[case])[:length, :, None]
        ramps = np.clip(outputs - bank.biases[None], 0 if gated else -1, 1)
        if gated:
            partners = np.concatenate([np.roll(outputs, -n, axis=1) for n in (1, 2)], axis=2)
            ramps *= np.clip(partners - bank.gates[None], 0, 1)
            peaks = outputs[:, :, 0].max(axis=0) * bank.peak_gains
            assert_allclose(totals.peaks[case], peaks.ravel(), atol=1e-3)
        assert_allclose(totals.plain[case], ramps.sum(axis=0).ravel(), atol=1e-3)
        assert_allclose(totals.recent[case], totals.plain[case] / 2)
    assert 0.15 < np.abs(totals.plain[0]).mean() / 30 < 0.6  # Biases lie among the outputs.


def test_an_accelerator_adds_the_same_segment_with_no_loop():
    data = noise(3, 2, 30)
    bank = draw_bank(3, data, np.random.default_rng(0), gated=True)
    segment = bank, data.x.swapaxes(1, 2), np.int32(5), np.array([30, 17, 5], np.int32)
    for pair in zip(
        *(jax.tree.leaves(jax.jit(f)(*segment)) for f in (features._looped, features._vectorised)),
        strict=True,
    ):
        assert_allclose(*pair, atol=1e-3)
    (part,) = parts.divide(data.codes, data.groups, 64)
    gram = np.zeros((128, 128), np.float32)
    blank = features.Totals.blank(3, bank.biases.size, bank.biases.size // 2)
    for function, arguments in {
        features.advance: (bank, blank, segment[1], segment[3], (0, 30, 1.0)),
        ridge.next_penalty: (gram, 3, part.picked_cases),
        ridge.solve: (gram, 3, part.cases),
    }.items():
        traced = jax.jit(function).trace(*arguments)
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
        assert "stablehlo.while" not in text
        assert "callback" not in text
        # A batch of LAPACK calls can deadlock two fits on two cores.
        on_cpu = traced.lower(lowering_platforms=("cpu",)).as_text()
        assert ("@lapack" in on_cpu) == (function is not features.advance)
        assert not re.search(r"@lapack.*tensor<\d+x\d+x\d+x", on_cpu)


@pytest.mark.parametrize(
    ("sizes", "rank"),
    [([1] * 12, 30), ([3, 1, 3, 5], 30), ([1] * 290 + [4] * 5, 400), ([1] * 90, 2)],
)
def test_the_ridge_on_bfloat16_features_leaves_groups_out_as_float64_refits_do(sizes, rank):
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    (part,) = parts.divide(np.arange(len(groups)) % 3, groups, 64)
    size, cases, least = len(part.cases.targets), len(groups), len(ridge.PENALTIES) - 1
    strengths = 1 / np.arange(1, rank + 1)  # As with real features, a few directions dominate.
    x = (rng.normal(size=(size, rank)) * strengths) @ rng.normal(size=(rank, 400)) / 20
    x = x.astype(jax.numpy.bfloat16)

    @jax.jit
    def solve(x):
        panels, products = ridge.inner_products(list(x.reshape(-1, 64, 400)), 1.0, 0.0)
        fit = ridge.solve(products, least, part.cases)
        return fit, ridge.primal_weights(panels, fit.dual)

    (fit, weights), groups = jax.device_get(solve(x)), groups[part.rows]
    design = np.c_[x[:cases].astype(float), np.full(cases, np.sqrt(ridge._INTERCEPT / cases))]
    gram, targets = design @ design.T, part.cases.targets[:cases, :3]
    system = gram + np.diag(np.diag(gram) * ridge._JITTER * cases + ridge.PENALTIES[least])

    def scores(kept):
        return gram[:, kept] @ np.linalg.solve(system[kept][:, kept], targets[kept])

    fitted = design[:, :-1] @ weights[:3].T + fit.intercept[:3]
    assert_allclose(fit.fitted[:cases, :3], fitted, atol=5e-3)
    assert_allclose(fitted, scores(np.full(cases, True)), atol=5e-3)
    for case in np.linspace(0, cases - 1, 12).astype(int):
        others = groups != groups[case]
        assert_allclose(fit.left_out[case, :3], scores(others)[case], atol=5e-3)
        means = np.array([targets[groups == group].mean(axis=0) for group in range(len(sizes))])
        missing = means.mean(axis=0) - np.delete(means, groups[case], axis=0).mean(axis=0)
        assert_allclose(part.target_shift[case], missing, atol=1e-6)


@pytest.mark.parametrize("kind", ["noise", "constant"])
def test_it_is_not_fooled_by_series_that_say_nothing(kind, small):
    x = np.random.default_rng(0).normal(size=(60, 40)) * (kind == "noise")
    x[:, -1] = np.random.default_rng(1).normal(size=60)  # Or they would all be copies.
    held = jetsc.fit(small["rocket"], x, np.arange(60) % 2).held_out
    assert np.mean(held.scores.argmax(axis=-1) == held.codes[:, None]) < 0.62
    assert held.scores.max(axis=-1).mean() < 0.62


def test_a_sample_of_many_series_keeps_rare_classes_and_what_networks_hold_out(monkeypatch):
    monkeypatch.setattr(fitting, "_MAX_HELD_OUT", 100)
    data = noise(3000, 1, 2)
    data.codes[:5] = 2
    rows = fitting._held_rows(data, 0, np.random.default_rng(0))
    assert set(rows) >= {*range(5), *validation_split(data.codes, 0).held_out}
    assert len(rows) < 800


def fitted_heads(model, data):
    task = Task(Shape(*data.x.shape[1:], 2), data, jax.devices(), lambda _: None)
    with jax.transfer_guard("disallow"):
        return model.fit(task, [0])[0]


def drifting(cases, group_size):
    data = noise(cases, 1, 12)
    data.x[:] += np.linspace(0, 2, 12, dtype=np.float32) * data.codes[:, None, None]
    return data._replace(groups=data.groups // group_size)


@pytest.mark.parametrize("group_size", [1, 60])
def test_parts_are_averaged_and_no_score_comes_from_a_series_own_group(
    group_size, small, monkeypatch
):
    monkeypatch.setattr(parts, "_MAX_SOLVED_TOGETHER", 128)
    monkeypatch.setattr(fitting, "_MAX_HELD_OUT", 200)
    model, data = replace(small["rocket"], times=(2,)), drifting(300, group_size)
    fit = fitted_heads(model, data)
    network, times = fit.model.network(Shape(1, 12, 2)), fit.held_out.times
    assert 200 <= len(fit.rows) < 260
    assert (fit.held_out.codes == data.codes[fit.rows]).all()
    for held in (fit.held_out, held_out_logits(network, fit.variables, data, fit.rows, times)):
        assert np.mean(held.scores[:, -1].argmax(axis=-1) == held.codes) > 0.9

    def ridge_scores(codes):
        bank = draw_bank(network.groups, data, np.random.default_rng(0), gated=True)
        fitter = fitting._Fitter(network, data._replace(codes=codes), bank, can_validate=False)
        return fitter.fit_parts(np.arange(300), lambda _: None)[1]

    # This group lies in two parts, if groups are large.
    monkeypatch.setattr(fitting, "_without_bias", lambda scores, _: scores)
    in_group = data.groups == data.groups[next(parts.divide(data.codes, data.groups, 64)).rows[-1]]
    change = np.abs(ridge_scores(data.codes) - ridge_scores(data.codes ^ in_group))
    assert change[:, in_group].max() < 1e-3 < 1e-2 < change[:, ~in_group].max()


@pytest.mark.parametrize(("cases", "group_size"), [(50, 1), (150, 1), (150, 10)])
def test_an_accelerators_chunks_give_the_same_model(cases, group_size, small, monkeypatch):
    model, data = replace(small["rocket"], times=(2,)), drifting(cases, group_size)
    usual = fitted_heads(model, data)
    monkeypatch.setattr(fitting, "chunk_size", lambda *_: 256)
    wide = fitted_heads(model, data)
    assert_allclose(wide.held_out.scores, usual.held_out.scores, atol=0.02)
    weights = usual.variables["params"]["weights"]
    assert_allclose(wide.variables["params"]["weights"], weights, atol=0.01 * np.abs(weights).max())
    read = (weights != 0).any(axis=-1).mean(axis=1)
    assert read[:2].max() <= 0.5 < 0.9 < read[2]  # Early heads read half of the features.


@pytest.mark.parametrize(("length", "longest"), [(24, 2), (150, 8), (600, 32), (3000, 64)])
def test_an_accelerator_computes_no_longer_a_segment_than_it_needs(length, longest):
    network = jetsc.CausalRocket().network(Shape(1, length, 2))
    assert (
        max(segment.stop - segment.start for segment in network.segments)
        <= network.longest_segment
        == longest
    )


def test_sets_of_other_sizes_share_the_programs_of_a_fit(small):
    for cases, length in ((20, 30), (90, 200)):
        data = noise(cases, 1, length)
        with compile_clock() as clock:
            jetsc.fit(small["rocket"], data.x, data.codes).decide(data.x)
    assert clock.programs == 0


def test_compiling_ahead_leaves_a_fit_nothing_to_compile(small):
    data, shape = noise(200, 1, 30), Shape(1, 30, 5)
    data = data._replace(codes=np.arange(200) % 5)
    small["rocket"].compile_ahead(shape, 200, 1, jax.devices())
    with compile_clock() as clock:
        (fit,) = small["rocket"].fit(Task(shape, data, jax.devices(), lambda _: None), [0])
        held_out_logits(fit.model.network(shape), fit.variables, data, fit.rows, fit.held_out.times)
    assert clock.programs == 0


def test_readings_that_go_missing_can_tell_the_class(small):
    data = noise(120, 2, 40)
    gone = np.random.default_rng(1).random((120, 40)) < np.where(data.codes, 0.6, 0.1)[:, None]
    data.x[:, 1][gone] = np.nan
    clf = jetsc.fit(small["rocket"], data.x[:80], data.codes[:80])
    assert np.mean(clf.predict(data.x[80:]) == data.codes[80:]) > 0.85


def test_every_channel_is_assigned_to_kernels_of_shape_and_of_level():
    bank = draw_bank(18, noise(4, 252, 10), np.random.default_rng(0), gated=True)
    of_level = np.abs(bank.kernels.reshape(18, 9, -1).sum(axis=1)).max(axis=1) > 0.1
    assert of_level.sum() == 6
    assert (
        len(np.unique(bank.channels[of_level])) == len(np.unique(bank.channels[~of_level])) == 252
    )


def test_many_channels_and_long_segments_keep_the_contract():
    data = noise(12, 90, 70)
    model = jetsc.CausalRocket(features=1000, times=(3,))
    clf = jetsc.fit(model, jetsc.series.time_last(data.x), data.codes)
    assert clf.network.channels_read < 90
    assert len(clf.network.segments) > len(clf.network.times)
    check_classifier(clf, data.x[:2])


@pytest.mark.parametrize("channels", [85, 600, 1100])
def test_every_channel_has_a_kernel_of_shape_and_one_of_level(channels):
    data = noise(4, channels, 10)
    groups = jetsc.CausalRocket().network(jetsc.training.Shape(channels, 10, 2)).groups
    bank = draw_bank(groups, data, np.random.default_rng(0), gated=True)
    kernels = bank.kernels.reshape(groups, 9, 84, 84)
    of_level = np.abs(kernels.sum(axis=1)).max(axis=(1, 2)) > 0.1
    for kind in (of_level, ~of_level):
        read = bank.channels[kind][kernels[kind].any(axis=(1, 3))]
        assert len(np.unique(read)) == channels
